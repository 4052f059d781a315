"""Reads --classes where it gives the colours of masks."""

import contextlib
import csv
import itertools
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from shardmill.errors import DataError
from shardmill.model.settings import parse_colour
from shardmill.spec.options import SourceOptions
from shardmill.storage import storage_for
from shardmill.tables.table import Remarks
from shardmill.tables.text import read_text
from shardmill.wording import excerpt, folded

_GAP = r"[\s,;:]+"
_COLOUR = rf"(?P<colour>#[0-9a-fA-F]{{6}}|[(\[]?\d{{1,3}}{_GAP}\d{{1,3}}{_GAP}\d{{1,3}}[)\]]?)"
# As in CamVid's label_colors.txt; and in a table of name, r, g, b, or CVAT's labelmap.txt.
_LINES = (
    re.compile(rf"{_COLOUR}{_GAP}(?P<name>\D.*)"),
    re.compile(rf"(?P<name>.*?[^\s\d,;:].*?){_GAP}{_COLOUR}(?:::|[,;]*)"),
)
_COLUMNS = {
    "name": ("name", "classname", "labelname", "class", "label", "category"),
    "number": ("id", "index", "idx", "classid", "labelid", "number"),
    "red": ("r", "red"),
    "green": ("g", "green"),
    "blue": ("b", "blue"),
    "colour": ("colour", "color", "rgb", "hex"),
}
_MOST_TITLE_LINES = 5


class MaskColours(NamedTuple):
    """The class number of each "#rrggbb", and the classes' names by number, if they have any."""

    colours: dict[str, int]
    names: tuple[str, ...] | None


def given_colours(options: SourceOptions) -> MaskColours | None:
    """None if --classes is something else, such as a list of names."""
    given: Any = options.classes
    place = given if isinstance(given, str) else "classes"
    if isinstance(given, str) and storage_for(given).stat(given):
        text = read_text(given, options.encoding, Remarks(), head=False).decode().strip()
        if table := _headed_rows(text):
            return _table_colours(table, place)
        pairs = _json_pairs(text) if text.startswith(("{", "[")) else _line_pairs(text, place)
    else:
        pairs = _pairs(given.items()) if isinstance(given, dict) else []
    return _numbered(pairs, place) if pairs else None


def _json_pairs(text: str) -> list[tuple[str, Any]]:
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        return []  # the reader of class names says what is wrong
    return _pairs(given.items()) if isinstance(given, dict) else []


def _pairs(items: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Gives (colour, class) from a map in either direction."""
    items = list(items)
    for pairs in ([(value, key) for key, value in items], items):
        try:
            return [(parse_colour(colour), name) for colour, name in pairs]
        except ValueError:
            continue
    return []


def _headed_rows(text: str) -> list[dict[str, str]]:
    """The rows of a table whose header names a name and a colour, by the keys of `_COLUMNS`."""
    lines = text.split("\n")
    for start, delimiter in itertools.product(range(_MOST_TITLE_LINES), ",;\t"):
        rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        with contextlib.suppress(csv.Error):  # then it is no such table
            header = [folded(cell) for cell in next(rows, [])]
            places = {
                role: header.index(found[0])
                for role, names in _COLUMNS.items()
                if (found := [name for name in names if name in header])
            }
            if "name" in places and ("colour" in places or {"red", "green", "blue"} <= {*places}):
                return [_by_role(row, places, len(header)) for row in rows if "".join(row).strip()]
    return []


def _by_role(row: list[str], places: dict[str, int], width: int) -> dict[str, str]:
    # A colour in the last column may have commas and no quotes. pandas writes 128 as 128.0.
    cells = [*row[: width - 1], " ".join(row[width - 1 :]), *[""] * width]
    found = {role: cells[at].strip() for role, at in places.items()}
    whole = {role: cell.removesuffix(".0") for role, cell in found.items()}
    return whole | {"name": found["name"], "line": ",".join(row)}


def _table_colours(rows: list[dict[str, str]], place: str) -> MaskColours:
    pairs = []
    for row in rows:
        text = row["colour"] if "colour" in row else "{red} {green} {blue}".format_map(row)
        pairs.append((_colour(text if row["name"] else "", row["line"], place), row["name"]))
    named = _numbered(pairs, place)
    if "number" not in rows[0]:
        return named
    numbers = [_number(row, place) for row in rows]
    colours = [colour for colour, _ in pairs]
    given = _numbered(list(zip(colours, numbers, strict=True)), place)
    names = dict(zip(numbers, (row["name"] for row in rows), strict=True))
    return given._replace(names=tuple(names.get(at, str(at)) for at in range(max(numbers) + 1)))


def _number(row: dict[str, str], place: str) -> int:
    if re.fullmatch(r"[0-9]{1,5}", row["number"]) and int(row["number"]) < 2**16:
        return int(row["number"])
    raise DataError(
        f"{place}: the line {excerpt(row['line'])} has no class number from 0 to 65535. "
        "Give it one, or remove that column."
    )


def _line_pairs(text: str, place: str) -> list[tuple[str, Any]]:
    lines = [line.replace('"', "").strip() for line in text.split("\n")]
    lines = [line for line in lines if line.strip(",;") and not line.startswith("# ")]
    for pattern in _LINES:
        found = [pattern.fullmatch(line) for line in lines]
        if sum(map(bool, found)) * 2 < max(len(lines), 2):
            continue
        has_header = not found[0] and not re.search(r"\d", lines[0])
        rows = zip(lines[has_header:], found[has_header:], strict=True)
        return [_line_pair(line, match, place) for line, match in rows]
    return []


def _line_pair(line: str, match: re.Match[str] | None, place: str) -> tuple[str, str]:
    colour = _colour(match["colour"] if match else "", line, place)
    assert match
    if re.match(r"\d+[,;\t]", match["name"]):
        raise DataError(
            f"{place}: the line {excerpt(line)} has a number besides its name and colour. "
            "Add a first line that names the columns, such as 'id,name,r,g,b'."
        )
    return colour, match["name"].strip()


def _colour(text: str, line: str, place: str) -> str:
    try:
        return parse_colour(re.sub(_GAP, " ", text))
    except ValueError:
        raise DataError(
            f"{place} lists colours, but not in the line {excerpt(line)}. Write a name and a "
            "colour, as in 'road,128,64,128'."
        ) from None


def _numbered(pairs: list[tuple[str, Any]], place: str) -> MaskColours:
    """Names are numbered in their order. Several colours may stand for one class."""
    meanings: dict[str, Any] = {}
    for colour, meaning in pairs:
        if meanings.setdefault(colour, meaning) != meaning:
            raise DataError(
                f"{place} gives the colour {colour} to {meanings[colour]!r} and to {meaning!r}. "
                "Give it to one."
            )
    if all(type(each) is int and 0 <= each < 2**16 for each in meanings.values()):
        return MaskColours(meanings, None)
    if not all(isinstance(each, str) for each in meanings.values()):
        raise DataError(f"{place} must give every colour a name, or a number from 0 to 65535.")
    numbers = {name: at for at, name in enumerate(dict.fromkeys(meanings.values()))}
    return MaskColours({colour: numbers[name] for colour, name in meanings.items()}, (*numbers,))
