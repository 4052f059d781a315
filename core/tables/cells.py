"""Whole-column operations on text cells. They go a batch at a time, since a column may be long."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import hashing
from shardmill.spill import drop_pages, paced, spilled

Cells: TypeAlias = pa.ChunkedArray
Flags: TypeAlias = npt.NDArray[np.bool_]
Rows = TypeVar("Rows", bound=pa.Table | pa.ChunkedArray | pa.Array)

# Parts the items of a list cell, once it is text.
ITEM_SEPARATOR = "\x1e"
_BATCH_ROWS = 65_536
# Of those that are Python objects for a while.
_PYTHON_ROWS = 16_384
# Each takes a pass over the rows, so a fixed number of them keeps the time linear.
_SHARES = 16


def spans(count: int) -> Iterator[slice]:
    """Cuts a pass over `count` rows into batches."""
    return (slice(at, min(at + _BATCH_ROWS, count)) for at in paced(range(0, count, _BATCH_ROWS)))


def batches(rows: Rows) -> Iterator[Rows]:
    """There is always one, so that what is made of them has a type."""
    return (rows[span] for span in spans(len(rows))) if len(rows) else iter([rows])


def from_batches(pieces: Iterable[Sequence[Cells | pa.Array]]) -> list[Cells]:
    """Chains batches of columns, in a temporary file if they are large."""
    tables = spilled(pa.table(list(piece), [""] * len(piece)) for piece in pieces)
    return [chained(each) for each in zip(*(table.columns for table in tables), strict=True)]


def collected(pieces: Iterable[Cells | pa.Array]) -> Cells:
    """Like `from_batches`, for one column and at least one piece."""
    return from_batches([piece] for piece in pieces)[0]


def mapped(function: Callable[..., Cells | pa.Array], *columns: Cells) -> Cells:
    """Makes a column of others, by a function that takes a batch of each."""
    return collected(map(function, *(map(_detached, batches(each)) for each in columns)))


def _detached(batch: Cells) -> Cells:
    """What is made of a slice may share all of its buffers, and would be pickled with them."""
    own = [pa.concat_arrays([chunk]) if chunk.offset else chunk for chunk in batch.chunks]
    return pa.chunked_array(own, batch.type)


def as_type(cells: Cells, kind: pa.DataType) -> Cells:
    return cells if cells.type == kind else mapped(lambda batch: batch.cast(kind), cells)


def replaced(cells: Cells, flags: Flags, others: Cells | str | None) -> Cells:
    """Puts one value, or the cells of another column, where the flags are set."""
    if isinstance(others, str | None):
        others = repeated(others, len(cells), cells.type)
    return mapped(pc.if_else, pa.chunked_array([flags]), others, cells)


def marked(test: Callable[[Cells], Cells], cells: Cells) -> Flags:
    flags = np.empty(len(cells), np.bool_)
    for span in spans(len(cells)):
        flags[span] = to_flags(test(cells[span]))
    return flags


def hashes(rows: pa.Table, columns: Sequence[str]) -> npt.NDArray[np.uint64]:
    """Like `hashing.hash_rows`."""
    found = np.empty(len(rows), np.uint64)
    for span in spans(len(rows)):
        found[span] = hashing.hash_rows(rows[span], columns)
    return found


def kept(rows: pa.Table, flags: Flags) -> pa.Table:
    """Like `filter`."""
    if flags.all():
        return rows
    parts = (rows[span].filter(flags[span]) for span in spans(len(rows)) if flags[span].any())
    return pa.concat_tables(spilled(parts) or [rows.schema.empty_table()])


def taken(rows: pa.Table, positions: npt.NDArray[Any]) -> pa.Table:
    """Like `take`, which would first copy each column into one chunk."""
    order = np.argsort(positions, kind="stable")
    rising, parts = positions[order].astype(np.int64), [rows.schema.empty_table()]
    for span in spans(len(rows)):
        first, last = np.searchsorted(rising, [span.start, span.stop])
        if first < last:
            parts.append(rows[span].take(rising[first:last] - span.start))
    return pa.concat_tables(parts).take(np.argsort(order))


def in_order(rows: pa.Table, order: npt.NDArray[Any]) -> Iterator[pa.Table]:
    """Like `taken`, a share at a time. There is always one."""
    size = max(_BATCH_ROWS, len(order) // _SHARES + 1)
    return (taken(rows, order[at : at + size]) for at in range(0, len(order) or 1, size))


def repeated(value: object, count: int, kind: pa.DataType) -> Cells:
    """Makes a constant column, whose chunks share their memory."""
    chunk = pa.repeat(pa.scalar(value, kind), min(count, _BATCH_ROWS))
    return pa.chunked_array([chunk[: count - at] for at in range(0, count, _BATCH_ROWS)], kind)


def counting(count: int) -> Cells:
    """The numbers from 1."""
    numbers = (np.arange(span.start, span.stop) + 1 for span in spans(count))
    return collected(map(pa.array, numbers)) if count else repeated(0, 0, pa.int64())


def chained(columns: Sequence[Cells]) -> Cells:
    chunks = [chunk for column in columns for chunk in column.chunks]
    return pa.chunked_array(chunks, columns[0].type)


def from_rows(rows: Iterable[Sequence[str | None]], width: int) -> list[Cells]:
    """Turns rows into columns, without holding them all as Python objects."""
    turned = (zip(*batch, strict=True) for batch in in_lists(rows))
    columns = from_batches([pa.array(each, pa.string()) for each in batch] for batch in turned)
    return columns or [repeated("", 0, pa.string())] * width


def in_lists(rows: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(rows)
    while batch := list(itertools.islice(remaining, _PYTHON_ROWS)):
        yield batch


def to_flags(flags: Cells) -> Flags:
    return np.asarray(pc.fill_null(flags, False), dtype=np.bool_)


def matches(cells: Cells, pattern: str) -> Flags:
    return marked(lambda batch: pc.match_substring_regex(batch, pattern), cells)


def is_empty(cells: Cells) -> Flags:
    return marked(lambda batch: pc.equal(batch, ""), cells)


def trimmed(cells: Cells) -> Cells:
    """Strips spaces. A column that has none is kept, not copied."""
    if all(batch.equals(pc.utf8_trim_whitespace(batch)) for batch in batches(cells)):
        return cells
    return mapped(pc.utf8_trim_whitespace, cells)


def tally(cells: Cells) -> Counter[str]:
    """Counts the rows of each value."""
    values, counts = (each.to_pylist() for each in pc.value_counts(cells).flatten())
    return Counter(dict(zip(values, counts, strict=True)))


def spread(cells: Cells, count: int) -> list[str]:
    """Samples up to `count` cells evenly, without the empty ones."""
    positions = np.unique(np.linspace(0, len(cells) - 1, min(count, len(cells)), dtype=np.int64))
    return [text for at in paced(positions.tolist()) if (text := cells[at].as_py())]


class Distinct:
    """A column as its distinct values, so that Python code runs once a value and not once a row."""

    def __init__(self, cells: Cells) -> None:
        unique = pc.unique(cells)
        self.values: list[str] = unique.to_pylist()
        self._codes = pc.index_in(cells, value_set=unique)
        drop_pages()

    def map(self, function: Callable[[str], Any], kind: pa.DataType) -> Cells:
        results = pa.array([function(value) for value in self.values], kind)
        if results.null_count == len(results):
            return repeated(None, len(self._codes), kind)
        return mapped(results.take, self._codes)
