"""Finds stored numbers that are places in the picture, which a resize leaves behind."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from shardmill.sources.source import Parts
from shardmill.spec import Spec
from shardmill.tables import cells
from shardmill.wording import quoted, words_of

_SAMPLE_ROWS = 1000
# Words that name a place across the picture, each with the one that names it down the picture.
_PARTNERS = {
    across: across.replace("x", "y")
    for across in ("x", "xs", "cx", "xc", "xmin", "xmax", "minx", "maxx", "xcenter", "centerx")
}
_PARTNERS |= {"left": "top", "right": "bottom", "xtl": "ytl", "xbr": "ybr"}
_SHAPES = re.compile(r"b?box(es)?|keypoints?|landmarks?|polygons?|points")
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?")
# A box may reach a little past the edge.
_LARGEST_FRACTION = 1.5


def stranded_coordinates(parts: Parts, columns: Sequence[str], spec: Spec) -> Iterator[str]:
    """Yields a warning if any of the columns, which are stored as they are, would be wrong."""
    if not spec.resize:
        return
    paired = _paired(columns)
    shapes = [name for name in columns if any(map(_SHAPES.fullmatch, words_of(name)))]
    found, largest = [], 0.0
    for name in (name for name in columns if name in paired or name in shapes):
        rows = _first_numbers(parts, name)
        # One number under such a name is a count or a score, unless it is one of a series.
        is_series = words_of(name)[-1].isdecimal() and len(shapes) > 1
        if rows and (name in paired or is_series or max(map(len, rows)) > 1):
            found.append(name)
            largest = max(largest, np.abs(np.concatenate(rows)).max())
    if not found:
        return
    if largest > _LARGEST_FRACTION:
        yield (
            f"The columns {quoted(found, 8)} seem to be pixel coordinates, up to {largest:g}. They "
            f"are stored as they are, and do not follow --resize {spec.resize}. Leave out "
            "--resize; or write them as fractions of the width and height, and give --fit stretch. "
            "Boxes follow their image with --preset detection."
        )
    elif spec.fit in ("crop", "pad"):
        yield (
            f"The columns {quoted(found, 8)} seem to be coordinates, as fractions of the image. "
            f"They are stored as they are, and --resize with --fit {spec.fit} moves what they "
            "point at. Give --fit stretch, which keeps them true."
        )


def named_as_places(names: Sequence[str], lists: Collection[str]) -> list[str]:
    """For a reader, which has only names to go by. `lists` are those that hold several numbers."""
    paired = _paired(names)
    shapes = [name for name in names if any(map(_SHAPES.fullmatch, words_of(name)))]
    series = [name for name in shapes if words_of(name)[-1].isdecimal() and len(shapes) > 1]
    several = [name for name in shapes if name in lists or name in series]
    return [name for name in names if name in paired or name in several]


def _paired(columns: Sequence[str]) -> set[str]:
    """The columns such as nose_x that stand beside one such as nose_y, and those."""
    by_words = {tuple(words_of(name)): name for name in columns}
    paired = set()
    for words, name in by_words.items():
        for at, word in enumerate(words):
            partner = (*words[:at], _PARTNERS.get(word, ""), *words[at + 1 :])
            if partner in by_words:
                paired |= {name, by_words[partner]}
    return paired


def _first_numbers(parts: Parts, column: str) -> list[list[float]]:
    table = parts.main
    if table.is_list(name := table.require(column, "--columns")):
        sample = list(map(str, table.columns[name][:_SAMPLE_ROWS].to_pylist()))
    else:
        text = table.text(name)
        sample = cells.spread(text.filter(pc.not_equal(text, "")), _SAMPLE_ROWS)
    if parts.decimal == "comma" or parts.main.decimal_comma:
        sample = [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell) for cell in sample]
    return [row for cell in sample if (row := list(map(float, _NUMBER.findall(cell))))]
