"""Whole-column operations on text cells."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.ChunkedArray
Flags: TypeAlias = npt.NDArray[np.bool_]

# Parts the items of a list cell, once it is text.
ITEM_SEPARATOR = "\x1e"
_BATCH_ROWS = 16_384


def repeated(value: object, count: int, kind: pa.DataType) -> Cells:
    """Makes a constant column, whose chunks share their memory."""
    chunk = pa.repeat(pa.scalar(value, kind), min(count, _BATCH_ROWS))
    return pa.chunked_array([chunk[: count - at] for at in range(0, count, _BATCH_ROWS)], kind)


def chained(columns: Sequence[Cells]) -> Cells:
    chunks = [chunk for column in columns for chunk in column.chunks]
    return pa.chunked_array(chunks, columns[0].type)


def from_rows(rows: Iterable[Sequence[str | None]], width: int) -> list[Cells]:
    """Turns rows into columns, without holding them all as Python objects."""
    remaining = iter(rows)
    batches = []
    while batch := list(itertools.islice(remaining, _BATCH_ROWS)):
        batches.append([pa.array(column, pa.string()) for column in zip(*batch, strict=True)])
    return [pa.chunked_array([batch[at] for batch in batches], pa.string()) for at in range(width)]


def to_flags(flags: Cells) -> Flags:
    return np.asarray(pc.fill_null(flags, False), dtype=np.bool_)


def matches(cells: Cells, pattern: str) -> Flags:
    return to_flags(pc.match_substring_regex(cells, pattern))


def is_empty(cells: Cells) -> Flags:
    return to_flags(pc.equal(cells, ""))


def trimmed(cells: Cells) -> Cells:
    """Strips spaces. Chunks that have none are kept, not copied."""
    pairs = ((chunk, pc.utf8_trim_whitespace(chunk)) for chunk in cells.chunks)
    return pa.chunked_array([old if old.equals(new) else new for old, new in pairs], cells.type)


def tally(cells: Cells) -> Counter[str]:
    """Counts the rows of each value."""
    values, counts = (each.to_pylist() for each in pc.value_counts(cells).flatten())
    return Counter(dict(zip(values, counts, strict=True)))


def spread(cells: Cells, count: int) -> list[str]:
    """Samples up to `count` cells evenly, without the empty ones."""
    positions = np.unique(np.linspace(0, len(cells) - 1, min(count, len(cells)), dtype=np.int64))
    return [text for at in positions if (text := cells[int(at)].as_py())]


class Distinct:
    """A column as its distinct values, so that Python code runs once a value and not once a row."""

    def __init__(self, cells: Cells) -> None:
        unique = pc.unique(cells)
        self.values: list[str] = unique.to_pylist()
        self._codes = pc.index_in(cells, value_set=unique)

    def map(self, function: Callable[[str], Any], kind: pa.DataType) -> Cells:
        results = pa.array([function(value) for value in self.values], kind)
        return pa.chunked_array([results.take(codes) for codes in self._codes.chunks], kind)
