"""Notices cells that are read as classes, and look like another type of label or like none."""

import itertools
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping

from shardmill.errors import UsageError
from shardmill.features.precision import NUMBER
from shardmill.sources.labels import multilabel
from shardmill.sources.locate import ImageNames
from shardmill.sources.numbers import MISSING, whole_number
from shardmill.wording import counted, quoted, words_of

_SAMPLE = 20_000
# A sample with one image of each class is as small as this, and sentences give themselves away.
_LEAST_ROWS, _LEAST_SENTENCES = 20, 4
_UNIQUE_SHARE = 0.9
_SENTENCE_WORDS = 4
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")
_OTHER_FILE = re.compile(r"\.(txt|xml|json|npy|npz|mat|h5|nii|nii\.gz|dcm)\Z", re.IGNORECASE)
_QUANTITIES = {"age", "boneage", "price", "count", "score", "weight", "area", "angle", "distance"}
_MAX_GRADES = 20
_IF_CLASSES = "If they are classes, give --label-type class."


def refuse_fractions(column: str, spellings: Collection[str]) -> None:
    others = sorted(text for text in spellings if whole_number(text) is None)
    present = [text for text in others if not re.match(MISSING, text)]
    if not (present and all(map(_FRACTION.fullmatch, present))):
        return
    if flags := doubt_flags(column, multilabel.cut_cells(spellings, ",")):
        raise UsageError(flags)
    raise UsageError(
        f"The label column {column!r} holds fractions, such as {quoted(present, 3)}. Give "
        "--label-type float for numbers, class for names, or multi for several classes per cell."
    )


def doubt_classes(
    column: str, rows: Counter[str], known: Collection[str], *, has_header: bool
) -> str | None:
    """Says what else the column seems to hold.

    Args:
        rows: how many rows have each label.
        known: labels that are classes for certain.
    """
    sample = list(itertools.islice((text for text in rows if text not in known), _SAMPLE))
    if not sample:
        return None
    cut = multilabel.cut_cells(sample, multilabel.find_separator(sample))
    is_unique = sum(text not in known for text in rows) >= _UNIQUE_SHARE * rows.total()
    evidence = (
        f"The label column {column!r} has {counted(len(rows), 'different value')} in "
        f"{counted(rows.total(), 'row')}, such as {quoted(sample, 2)}, and each becomes a class."
    )
    if advice := _for_files(column, sample):
        return f"{evidence} {advice} {_IF_CLASSES}"
    if doubt := doubt_flags(column, cut) or _doubt_numbers(column, cut, has_header):
        return doubt
    several = multilabel.holding_several(sample, {*rows, *known})
    as_text = _for_texts(column, sample, several) if is_unique else None
    if advice := _for_quantities(column, sample, is_unique) or as_text:
        return f"{evidence} {advice} {_IF_CLASSES}"
    if several:
        return (
            f"Some cells of {column!r} look like several labels: {quoted(several, 3)}. To store "
            "their parts, give --label-type multi. If each is one class, give --label-type class."
        )
    return None


def doubt_flags(column: str, items: Mapping[str, list[str]]) -> str | None:
    """Rows of 0 and 1 mark classes by their places. As class numbers, all would be 0 and 1."""
    rows = {cell: each for cell, each in items.items() if each}
    values = {whole_number(item) for each in rows.values() for item in each}
    if not (values <= {-1, 0, 1} and (width := _common_width(rows.values()))):
        return None
    return (
        f"Every cell of {column!r} is a row of {width} flags, such as "
        f"{multilabel.shown(next(iter(rows)))}, and not of classes. To store one for each class, "
        "give --label-type vector."
    )


def _doubt_numbers(column: str, items: Mapping[str, list[str]], has_header: bool) -> str | None:
    numbers = [item for each in items.values() for item in each]
    width = _common_width(items.values())
    if not width or any(map(_FRACTION.fullmatch, items)):
        return None
    if not all(re.match(NUMBER, item) for item in numbers):
        return None
    advice = ["If they are scores or coordinates, give --label-type vector."]
    if all(item.isdecimal() for item in numbers):
        advice.append("If they are the numbers of classes, give --label-type multi.")
    if not has_header:
        header = ",".join(["image", "label", *(f"extra{at}" for at in range(1, width))])
        advice.append(f"If only the first is the class, give --header {header}.")
    return (
        f"Every cell of {column!r} holds {width} numbers, such as {quoted(list(items), 1)}, "
        f"which are treated as one class's name. {' '.join(advice)}"
    )


def _common_width(rows: Collection[list[str]]) -> int | None:
    widths = set(map(len, rows))
    return max(widths) if len(widths) == 1 and max(widths) > 1 else None


def _for_files(column: str, sample: list[str]) -> str | None:
    name = shlex.quote(column)
    if _is_most(sum(map(ImageNames(has_decoder=False).has_extension, sample)), sample):
        return (
            f"If they name masks, give --label-type none --mask-column {name}. If they name "
            f"additional images, add {{type: image, column: {column}}} to a spec's features."
        )
    if _is_most(sum(bool(_OTHER_FILE.search(text)) for text in sample), sample):
        return f"They name files. To store the names, give --label-type none --columns {name}."
    return None


def _for_quantities(column: str, sample: list[str], is_unique: bool) -> str | None:
    numbers = [text for text in sample if re.match(NUMBER, text) or _FRACTION.fullmatch(text)]
    has_fractions = any(whole_number(text) is None for text in numbers)
    is_named_so = len(sample) > _MAX_GRADES and _QUANTITIES.intersection(words_of(column))
    is_varied = is_unique and len(sample) >= _LEAST_ROWS
    if _is_most(len(numbers), sample) and (has_fractions or is_named_so or is_varied):
        return "If they are measurements, give --label-type float."
    return None


def _for_texts(column: str, sample: list[str], several: list[str]) -> str | None:
    if any(text[0] == "[" or "|" in text or ";" in text for text in several[:1]):
        return None
    are_sentences = _is_most(sum(len(text.split()) >= _SENTENCE_WORDS for text in sample), sample)
    if len(sample) < (_LEAST_SENTENCES if are_sentences else _LEAST_ROWS):
        return None
    advice = (
        f"To store them as text, such as captions, give --label-type none --columns "
        f"{shlex.quote(column)}."
    )
    return f"{advice} If they are tags, give --label-type multi." if several else advice


def _is_most(count: int, sample: Collection[str]) -> bool:
    return count * 2 > len(sample)
