"""Works out whether numbered labels count a list of names from 0 or from 1."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from shardmill.sources.labels.classes import NameList, as_json
from shardmill.sources.numbers import whole_number
from shardmill.wording import counted, folded

# Folded names, of a class 0 that no row need have, and of a line that heads the list.
_BACKGROUNDS = {"background", "bg", "none", "void", "null", "unknown", "other", "unlabeled"}
_BACKGROUNDS |= {"unlabelled", "ignore", "empty", "blank", "dummy", "n/a"}
_HEADINGS = {"name", "names", "label", "labels", "class", "classes", "classname", "category"}
_OWN_NUMBER = re.compile(r"([0-9]{1,9})[\s,;:.]")


class Numbering(NamedTuple):
    """`note` says why the classes are not numbered by their places, and `doubt` why perhaps not."""

    classes: Mapping[str, int]
    note: str | None = None
    doubt: str | None = None


def fit_to_labels(
    given: Mapping[str, int], labels: Counter[str], known: Mapping[str, int]
) -> Numbering:
    """Numbers the names as the labels do, where those leave no doubt.

    Args:
        labels: how many rows have each.
        known: the classes of the dataset that is being appended to.
    """
    rows: Counter[int] = Counter()
    for text, count in labels.items():
        if (number := whole_number(text)) is not None and number >= 0:
            rows[number] += count
    are_names = any(text in given for text in (*labels, *map(str, rows)))
    if not isinstance(given, NameList) or are_names or not rows:
        return Numbering(given)
    first, size = next(iter(given)), len(given)
    from_one = {name: place + 1 for name, place in given.items()}
    own = _own_numbers(list(given))
    if known:
        # A batch of new rows says less than the dataset does.
        fitting = (each for each in (own, from_one) if each and known.items() <= each.items())
        return Numbering(next(fitting, given))
    if own and rows.keys() <= set(own.values()):
        return Numbering(own, None if own == given else "--classes numbers its own lines")
    has_background = folded(first) in _BACKGROUNDS
    # A single row past the end may be a slip.
    if not (has_background or rows[0] or rows[size + 1]) and rows[size] > 1:
        note = f"the labels run up to {size} and none is 0, so 1 is {first!r}, the first class"
        return Numbering(from_one, note)
    return Numbering(given, doubt=_doubt(given, from_one, rows, has_background))


def _doubt(
    given: NameList, from_one: Mapping[str, int], rows: Counter[int], has_background: bool
) -> str | None:
    first, size, lowest, highest = next(iter(given)), len(given), min(rows), max(rows)
    evidence = (
        f"The labels run from {lowest} to {highest}, and --classes lists "
        f"{counted(size, 'name')}, of which {first!r} is treated as 0."
    )
    if lowest == 0 and highest == size - 2 and folded(first) in _HEADINGS:
        return f"{evidence} If that line is a heading, remove it, or every name is off by one."
    if lowest == 0 and highest == size and (rows[size] > 1 or len(rows) > size > 2):
        return (
            f"{evidence} If 0 is a class that the list lacks, such as the background, every name "
            f"is off by one: put it first. If {size} is the one that it lacks, put that last."
        )
    if lowest > 0 and not has_background and (highest == size or (lowest == 1 and len(rows) > 1)):
        return (
            f"{evidence} If the labels count from 1, every name is off by one: give --classes a "
            f"JSON file such as {as_json(from_one)}. If they count from 0, write {as_json(given)}."
        )
    return None


def _own_numbers(lines: list[str]) -> dict[str, int] | None:
    """Of lines such as "1 albatross", perhaps under a heading. The names stay as they are."""
    found = {line: int(match[1]) for line in lines if (match := _OWN_NUMBER.match(line))}
    numbers = list(found.values())
    if list(found) not in (lines, lines[1:]) or len(found) < 2 or numbers[0] > 1:
        return None
    return found if numbers == list(range(numbers[0], numbers[0] + len(found))) else None
