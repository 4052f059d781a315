"""Reads text as numbers, and finds where float32 would lose digits of them that matter."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Numbers = NDArray[Any]

NUMBER = r"^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity))$"

_YES, _NO = ["true", "yes", "t", "y"], ["false", "no", "f", "n"]
# How R, pandas and databases write a missing one.
_UNKNOWN = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"]

_SAMPLED = 200
# Beyond this many digits, a number is a computation's result and not something that was written.
_WRITTEN_DIGITS = 13
# Past this, float64 holds only whole numbers, so being whole says nothing.
_WHOLE_IN_FLOAT64 = 2**53


def to_numbers(text: pa.ChunkedArray) -> Numbers:
    """Gives NaN for every cell that is no number."""
    numeric = pc.if_else(pc.match_substring_regex(text, NUMBER), text, None)
    return np.asarray(pc.fill_null(numeric.cast(pa.float64()), np.nan), dtype=np.float64)


def flags_as_digits(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Spells yes as 1 and no as 0. None unless the column has such words, and no other number."""
    distinct = pc.unique(text)
    words = pc.ascii_lower(distinct)
    if not pc.any(pc.is_in(words, pa.array([*_YES, *_NO], text.type))).as_py():
        return None
    numbers = to_numbers(distinct)
    if not np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
        return None
    digits = pc.if_else(np.isnan(numbers), distinct, pa.array(numbers).cast(text.type))
    for spellings, digit in ((_YES, "1"), (_NO, "0"), (_UNKNOWN, "")):
        is_so = pc.is_in(words, pa.array(spellings, text.type))
        digits = pc.if_else(is_so, pa.scalar(digit, text.type), digits)
    return digits.take(pc.index_in(text, distinct))


def float32_overflow(values: Numbers) -> str | None:
    """Gives the evidence as a phrase, if there is any."""
    beyond = values[np.isfinite(values) & np.isinf(_as_float32(values))]
    return f"{beyond[0]} is beyond float32's range" if len(beyond) else None


def float32_loss(values: Numbers) -> str | None:
    """The same for distinct values that merge, and for a change in the whole part."""
    exact = np.unique(values[np.isfinite(_as_float32(values))])
    stored = _as_float32(exact).astype(np.float64)
    errors = np.abs(stored - exact)
    if not errors.any():
        return None
    is_computed, spread = _are_computed(exact), float(exact[-1]) - float(exact[0])

    apart = np.diff(exact) > np.abs(stored[1:]) * 10.0**-_WRITTEN_DIGITS
    merged = np.flatnonzero(apart & (np.diff(stored) == 0))
    # Among many numbers, a few are neighbours by chance.
    by_chance = min(len(exact) ** 2 / 2**16, len(exact) / 10)
    if len(merged) > by_chance and (not is_computed or errors.max() > spread / 1000):
        at = merged[0]
        return f"{exact[at]} and {exact[at + 1]} both become {stored[at]}"

    changed = np.flatnonzero((errors >= 1) & (np.abs(stored) < _WHOLE_IN_FLOAT64))
    # 1.5e10 has no exact float32, but is printed back as it was written.
    printed = pa.array(_as_float32(exact[changed])).cast(pa.string()).cast(pa.float64())
    changed = changed[printed.to_numpy() != exact[changed]]
    if len(changed) and (not is_computed or spread < np.abs(stored).max() / 2):
        return f"{exact[changed[0]]} becomes {stored[changed[0]]}"
    return None


def _as_float32(values: Numbers) -> Numbers:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _are_computed(values: Numbers) -> bool:
    """Such numbers' last digits mean nothing, unless they are all that tells them apart."""
    sample = values[:: max(len(values) // _SAMPLED, 1)].tolist()
    long = sum(float(f"{value:.{_WRITTEN_DIGITS}g}") != value for value in sample)
    return long * 2 > len(sample) and bool((values % 1).any())
