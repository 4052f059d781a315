"""Says a split's file names in the only way that TFDS knows: a template and a list of counts."""

import re
from collections.abc import Iterator, Mapping

from shardmill.exports.rendering import CannotExportError
from shardmill.wording import first_few

_DIGITS = 5  # TFDS pads a shard's number to this many, while there are fewer than 10**5


def check_split_name(name: str) -> None:
    if name == "all" or not re.fullmatch(r"[\w-]*[^\W_][\w-]*", name):
        raise CannotExportError(
            f"TFDS cannot have a split named {name!r}: it keeps 'all' for itself, and takes only "
            "letters, digits, '_' and '-'. Build with another name."
        )


def fit_template(files: Mapping[int, str]) -> tuple[str, list[str | None]]:
    """Takes each file's name by its number. Returns a template, and the names that TFDS will try.

    TFDS counts from 0 and never opens a shard of no records, so an unused number is a None.
    """
    names = list(files.values())
    if len(names) == 1:
        return _literal(names[0]), [names[0]]
    if max(files) + 1 < 10**_DIGITS:
        for template in _candidates(names[0]):
            if all(template.format(SHARD_INDEX=f"{n:0{_DIGITS}d}") == files[n] for n in files):
                return template, [files.get(number) for number in range(max(files) + 1)]
    raise CannotExportError(
        f"TFDS cannot find files named {first_few(names, 3)}: a split's names may differ only in "
        f"one number of a fixed width, below {10**_DIGITS - 1:,}, and not in a count of records. "
        "Build with --file-name '{split}-{index:05d}.tfrecord', or with one file a split."
    )


def _candidates(name: str) -> Iterator[str]:
    """Puts the number in place of each run of digits in turn."""
    # TFDS fills a template with str.format, so a narrower number can be had digit by digit.
    digits = [f"{{SHARD_INDEX[{at}]}}" for at in range(_DIGITS)]
    for width in range(_DIGITS, 0, -1):
        number = "{SHARD_INDEX}" if width == _DIGITS else "".join(digits[-width:])
        for start in range(len(name) - width + 1):
            if name[start : start + width].isdecimal():
                yield _literal(name[:start]) + number + _literal(name[start + width :])


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
