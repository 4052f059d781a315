"""Cuts cells that hold several labels, and tells them from names of several words."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from shardmill.sources.numbers import whole_number
from shardmill.tables.cells import ITEM_SEPARATOR
from shardmill.wording import composed, counted, excerpt, quoted

# The strongest first, so that names may hold weaker ones. With none of them, spaces part the names.
_SEPARATORS = {ITEM_SEPARATOR: "", "|": "bars", ";": "semicolons", ",": "commas"}
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)", re.DOTALL)
_QUOTED = re.compile(r"""(['"])(.+?)\1""")
_OTHER_JOINTS = re.compile(r"\s*[;,+/&]\s*")


def find_separator(values: Collection[str]) -> str | None:
    return next((mark for mark in _SEPARATORS if any(mark in cell for cell in values)), None)


def cut_cells(
    values: Collection[str], separator: str | None, classes: Collection[str] = ()
) -> dict[str, list[str]]:
    """Gives each cell's items. The name of one of `classes` stays whole."""
    return {cell: _cut(composed(cell.strip()), separator, classes) for cell in values}


def describe_cuts(column: str, items: Mapping[str, list[str]], separator: str | None) -> str:
    """Says how the cells were read, with an example."""
    if (cell := next((cell for cell, each in items.items() if len(each) > 1), None)) is None:
        return f"no cell of {column!r} holds more than one class"
    if separator == ITEM_SEPARATOR or _BRACKETED.fullmatch(cell.strip()):
        return f"the cells of {column!r} are lists of classes, such as {quoted(items[cell])}"
    marks = _SEPARATORS[separator] if separator else "spaces"
    return f"the cells of {column!r} were split at {marks}: {shown(cell)} is {quoted(items[cell])}"


def doubt_cuts(
    column: str, items: Mapping[str, list[str]], separator: str | None, classes: Collection[str]
) -> Iterator[str]:
    """Yields warnings of names that were cut in two, or left joined. `classes` are beyond doubt."""
    found = {item for each in items.values() for item in each}
    bare = [each for cell, each in items.items() if not _QUOTED.search(cell)]
    if separator in (None, ",") and (pairs := _severed_names(bare, separator, classes)):
        yield (
            f"The cells of {column!r} were split at {'commas' if separator else 'spaces'}, which "
            f"seems to cut names in two: {quoted(pairs, 3)}. List the whole names in --classes, "
            "one name per line; or, if each cell is one class, give --label-type class."
        )
    joined = [
        item
        for item in sorted(found)
        if item not in classes and len(parts := _OTHER_JOINTS.split(item)) > 1
        if found.issuperset(parts)
    ]
    if joined:
        yield (
            f"In {column!r}, {counted(len(joined), 'class', 'classes')} seem to be several: "
            f"{quoted(joined, 3)}. Separate the labels in every cell with '|'; or, if these are "
            "classes of their own, list all classes in --classes."
        )


def holding_several(values: Sequence[str], whole: Collection[str]) -> list[str]:
    """The cells that seem to hold several labels. `whole` are labels that occur alone."""
    separator = find_separator(values)
    cut = cut_cells(values, separator)
    several = {cell: items for cell, items in cut.items() if len(items) > 1}
    if separator in ("|", ";") or _are_tags(list(several.values()), whole):
        return list(several)
    return [cell for cell, items in several.items() if cell[0] == "[" or _are_numbers(items)]


def shown(cell: str) -> str:
    """A cell for a message, with a list as it was written."""
    items = cell.split(ITEM_SEPARATOR)
    return excerpt(f"[{', '.join(items)}]" if len(items) > 1 else cell)


def _cut(text: str, separator: str | None, classes: Collection[str]) -> list[str]:
    if text in classes:
        return [text]
    if bracketed := _BRACKETED.fullmatch(text):
        text = bracketed[1] or bracketed[2] or ""
        if in_quotes := _QUOTED.findall(text):
            return [item for _, item in in_quotes]
    items = [item.strip() for item in text.split(separator) if item.strip()]
    if not classes or all(item in classes for item in items):
        return items
    return list(_rejoined(items, _joint(separator), classes))


def _rejoined(items: list[str], joint: str, classes: Collection[str]) -> Iterator[str]:
    """Puts neighbours together again where they spell a class, the longest first."""
    start = 0
    while start < len(items):
        ends = range(len(items), start + 1, -1)
        end = next((end for end in ends if joint.join(items[start:end]) in classes), start + 1)
        yield joint.join(items[start:end])
        start = end


def _joint(separator: str | None) -> str:
    return ", " if separator == "," else separator or " "


def _severed_names(
    cells: Sequence[list[str]], separator: str | None, classes: Collection[str]
) -> list[str]:
    """Neighbours that are never seen apart or, in a column that is no list of tags, any."""
    several = [items for items in cells if len(items) > 1 and not _are_numbers(items)]
    # Whoever writes "leaf_spot" keeps spaces for parting names.
    if not separator and any("_" in item for items in cells for item in items):
        return []
    before, after = defaultdict(set), defaultdict(set)
    for items in cells:
        for left, right in itertools.pairwise(["", *items, ""]):
            after[left].add(right)
            before[right].add(left)
    are_tags = bool(separator) or _are_tags(several, after[""] & before[""])
    pairs = dict.fromkeys(pair for items in several for pair in itertools.pairwise(items))
    return [
        _joint(separator).join((left, right))
        for left, right in pairs
        if not (left in classes and right in classes)
        if not are_tags or (after[left], before[right]) == ({right}, {left})
    ]


def _are_tags(several: Sequence[list[str]], whole: Collection[str]) -> bool:
    """A tag also stands alone, or both first and later. The words of names keep their places."""
    mobile = {items[0] for items in several} & {item for items in several for item in items[1:]}
    telling = sum(any(item in whole or item in mobile for item in items) for items in several)
    return telling * 2 > len(several)


def _are_numbers(items: Sequence[str]) -> bool:
    return all(whole_number(item) is not None for item in items)
