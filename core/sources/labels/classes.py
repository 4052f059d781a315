"""Class names and their numbers."""

import itertools
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from shardmill.errors import DataError, UsageError
from shardmill.sources.labels.colours import given_colours
from shardmill.sources.numbers import whole_number
from shardmill.spec import Spec
from shardmill.storage import storage_for
from shardmill.tables.table import Remarks
from shardmill.tables.text import read_text
from shardmill.wording import composed, excerpt, folded, quoted

_SHOWN_CLASSES = 5
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_LABEL_MAP = re.compile(r"^item\s*:?\s*\{", re.MULTILINE)
# What is nested in an item, such as its keypoints, has ids of its own and is left out.
_ITEM = re.compile(rf"""^[^#\n]*?\bitem\s*:?\s*\{{((?:{_QUOTED}|[^{{}}'"])*)""", re.MULTILINE)
_KEY = re.compile(rf"(\w+)\s*:\s*({_QUOTED}|-?\d+)")


class NameList(dict[str, int]):
    """Classes that were given without numbers, and have their places from 0."""


def given_classes(options: Spec, remarks: Remarks) -> dict[str, int] | None:
    """Reads --classes: a name a line, a JSON list, a JSON map either way round, or a label map."""
    if options.classes is None or (options.has_masks and given_colours(options)):
        return None
    given: Any = options.classes
    place = given if isinstance(given, str) else "classes"
    if isinstance(given, str):
        given = _read_classes_file(given, options.encoding, remarks)
    pairs = [(composed(name.strip()), number) for name, number in _pairs(place, given)]
    for what, values in zip(("name", "number"), zip(*pairs, strict=True), strict=True):
        if twice := [str(value) for value, count in Counter(values).items() if count > 1]:
            raise DataError(f"{place} has the class {what} {quoted(twice)} twice. Give each once.")
    return dict(pairs) if isinstance(given, dict) else NameList(pairs)


def as_json(classes: Mapping[str, int]) -> str:
    """The start of a --classes file that gives these numbers, for a message."""
    text = json.dumps(dict(itertools.islice(classes.items(), _SHOWN_CLASSES)), ensure_ascii=False)
    return text if len(classes) <= _SHOWN_CLASSES else text[:-1] + ", ...}"


def likeness(name: str) -> str:
    """What is left of a name without its case, its spacing and the like."""
    return folded(unicodedata.normalize("NFKC", name)).rstrip(".")


def number_classes(
    spellings: Collection[str],
    given: Mapping[str, int] | None,
    known: Mapping[str, int],
    remarks: Remarks,
) -> tuple[dict[str, int], dict[str, str]]:
    """Gives each class's number by its name, and the class that each valid spelling means.

    `known` are the classes of the dataset that is being appended to.
    """
    wholes = {text: number for text in spellings if (number := whole_number(text)) is not None}
    if given is not None:
        _check_agreement(given, known)
        return _by_number({**known, **given}), _match_given(spellings, wholes, given)
    if len(wholes) == len(spellings) and all(name == str(known[name]) for name in known):
        meanings = {text: str(number) for text, number in wholes.items() if number >= 0}
        return _by_number({**known, **{n: int(n) for n in meanings.values()}}), meanings
    words = sorted(set(spellings) - wholes.keys())
    if len(wholes) >= len(words) > 0:
        kept = {str(number): number for number in sorted(wholes.values()) if number >= 0}
        remarks.warnings.append(
            f"Most labels are whole numbers, but not {quoted(words)}, so all are numbered as names "
            "and the numbers do not keep their values. Fix those labels; or give --classes a JSON "
            f"file such as {as_json(kept)}, which rejects any label that it lacks."
        )
    return with_new_classes(known, spellings, 0, remarks), {text: text for text in spellings}


def with_new_classes(
    known: Mapping[str, int], names: Collection[str], first: int, remarks: Remarks
) -> dict[str, int]:
    """Numbers the unknown names in sorted order: after the known ones, or else from `first`."""
    fresh = sorted(set(names) - known.keys())
    start = max(known.values(), default=first - 1) + 1
    classes = {**known, **{name: number for number, name in enumerate(fresh, start)}}
    _report_lookalikes(classes, remarks)
    return _by_number(classes)


def _read_classes_file(location: str, encoding: str | None, remarks: Remarks) -> Any:
    if storage_for(location).stat(location) is None:
        raise UsageError(f"--classes: there is no file {location}. Check the path.")
    text = read_text(location, encoding, remarks, head=False).decode().strip()
    if _LABEL_MAP.search(text):
        return _read_label_map(location, text)
    if not (text.startswith(("[", "{")) or location.lower().endswith(".json")):
        return [line for line in text.split("\n") if line.strip()]
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{location} is not valid JSON ({error}). Fix it.") from None


def _read_label_map(location: str, text: str) -> dict[str, int]:
    """The Object Detection API's. A class goes by its `name`, as it does in that API's records."""
    classes: dict[str, int] = {}
    for item in _ITEM.findall(text):
        keys = dict(_KEY.findall(item))
        try:
            # The escapes stand for bytes, and what is not escaped is UTF-8.
            quoted_name = keys["name"][1:-1].encode().decode("unicode_escape")
            name, number = quoted_name.encode("latin-1").decode(), int(keys["id"])
        except (KeyError, ValueError):
            raise DataError(
                f"{location}: the item {excerpt(item.strip())} lacks an id or a name. Fix it."
            ) from None
        if classes.setdefault(name, number) != number:
            raise DataError(f"{location} has the class name {name!r} twice. Give each once.")
    return classes


def _pairs(place: str, given: Any) -> list[tuple[str, int]]:
    pairs: list[tuple[Any, Any]]
    if not isinstance(given, dict | list | tuple):
        pairs = []
    elif not isinstance(given, dict):
        pairs = [(str(name) if type(name) is int else name, at) for at, name in enumerate(given)]
    elif all(isinstance(value, str) for value in given.values()) and all(map(str.isdecimal, given)):
        pairs = [(name, whole_number(number)) for number, name in given.items()]
    else:
        pairs = [(name, whole_number(str(number))) for name, number in given.items()]
    named = all(isinstance(name, str) and name.strip() for name, _ in pairs)
    numbered = all(number is not None and number >= 0 for _, number in pairs)
    if not (pairs and named and numbered):
        raise DataError(
            f'{place} does not list classes. Write a name a line, or JSON such as ["cat", "dog"], '
            '{"cat": 0, "dog": 1} or {"0": "cat", "1": "dog"}.'
        )
    return pairs


def _match_given(
    spellings: Collection[str], wholes: Mapping[str, int], given: Mapping[str, int]
) -> dict[str, str]:
    """Labels are the classes' names or, if none is, their numbers."""
    plain = {text: text if text in given else str(wholes.get(text, text)) for text in spellings}
    if by_name := {text: name for text, name in plain.items() if name in given}:
        return by_name
    name_of = {number: name for name, number in given.items()}
    return {text: name_of[number] for text, number in wholes.items() if number in name_of}


def _check_agreement(given: Mapping[str, int], known: Mapping[str, int]) -> None:
    name_of = {number: name for name, number in known.items()}
    for name, number in given.items():
        if known.get(name, number) != number or name_of.get(number, name) != name:
            raise UsageError(
                f"--classes gives {name!r} the number {number}, which does not fit the dataset's "
                f"classes, {as_json(known)}. Keep their order and numbers, and put new ones last."
            )


def _by_number(classes: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(classes.items(), key=lambda item: item[1]))


def _report_lookalikes(classes: Collection[str], remarks: Remarks) -> None:
    alike = defaultdict(list)
    for name in classes:
        alike[likeness(name)].append(name)
    if sets := [" / ".join(each) for each in alike.values() if len(each) > 1]:
        remarks.warnings.append(
            f"These separate classes differ only in case, spacing or the like: {quoted(sets)}. "
            "If they are one class, spell them alike."
        )
