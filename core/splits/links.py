"""Finds the rows that have a value in common, in a few bytes a row however long the values are."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import hashing
from shardmill.splits.dealing import Values, narrowest
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags

# A number per row, from 0 and below the number of rows. Rows with the same number are linked;
# -1 links nothing.
Codes = Values

_HALF = np.uint64(32)


def narrow_codes(column: Cells) -> tuple[Codes, list[Any]]:
    """Numbers the few values of a column in sorted order, and lists them. Null is -1."""
    values = pc.unique(column).drop_null().sort()
    positions = pc.index_in(column, values)
    codes = np.empty(len(column), narrowest(len(values)))
    for span in cells.spans(len(column)):
        codes[span] = positions[span].fill_null(-1).to_numpy()
    return codes, values.to_pylist()


def equal_rows(table: pa.Table, columns: Sequence[str]) -> Codes:
    """Gives each row the position of the first that has the same cells, by 96 bits of a hash."""
    # A sort of 32 of the bits, with the position beside them, is quick and needs no further room.
    keys, checks = np.empty(len(table), np.uint64), np.empty(len(table), np.uint64)
    for span in cells.spans(len(table)):
        halves = hashing.hash_rows_widely(table[span], columns)
        keys[span] = halves[:, 0] << _HALF | np.arange(span.start, span.stop, dtype=np.uint64)
        checks[span] = halves[:, 1]
    keys.sort()
    firsts = _first_of_each_run(keys)
    del keys
    is_stray = np.empty(len(table), np.bool_)
    for span in cells.spans(len(table)):
        is_stray[span] = checks[span] != checks[firsts[span]]
    strays = np.flatnonzero(is_stray)
    _, first, inverse = np.unique(checks[strays], return_index=True, return_inverse=True)
    firsts[strays] = strays[first][inverse]
    return firsts


def _first_of_each_run(keys: Values) -> Codes:
    """Takes sorted keys, which have a value in the high half and a row in the low one."""
    firsts, run_start = np.empty(len(keys), np.int32), 0
    for span in cells.spans(len(keys)):
        values = keys[span] >> _HALF
        is_start = np.diff(values, prepend=keys[run_start] >> _HALF) != 0
        positions = np.arange(span.start, span.stop)
        starts = np.maximum.accumulate(np.where(is_start, positions, run_start))
        firsts[keys[span].astype(np.uint32)] = keys[starts].astype(np.uint32)
        run_start = starts[-1]
    return firsts


def equal_texts(texts: Cells) -> Codes:
    """Like `equal_rows`. An empty cell links nothing."""
    codes = equal_rows(pa.table({"text": texts}), ["text"])
    codes[~cells.marked(lambda batch: pc.not_equal(batch, ""), texts)] = -1
    return codes


def repeats(firsts: Codes) -> Flags:
    """Takes what `equal_rows` gives, and marks the rows that are linked to another."""
    flags = firsts != np.arange(len(firsts), dtype=np.int32)
    flags[firsts[flags]] = True
    return np.asarray(flags)


def connect(row_count: int, links: Sequence[Codes]) -> Codes:
    """Gives each row the position of the first row that any chain of links leads to.

    Codes may be of the first rows only.
    """
    sets = np.arange(row_count, dtype=np.int32)
    settled = False
    while not settled:
        settled = True
        for codes in links:
            for rows, firsts in _edges(codes):
                ours, theirs = sets[rows], sets[firsts]
                if (ours != theirs).any():
                    settled = False
                    np.minimum.at(sets, np.maximum(ours, theirs), np.minimum(ours, theirs))
            while not settled and ((roots := sets[sets]) != sets).any():
                sets = roots
    return sets


def divided(codes: Codes, places: Values) -> Flags:
    """Marks the rows whose place differs from that of the first row they are linked to."""
    flags = np.zeros(len(codes), np.bool_)
    for rows, firsts in _edges(codes):
        flags[rows] = places[rows] != places[firsts]
    return flags


def linked_to(codes: Codes, marked: Flags) -> Flags:
    """Marks the rows that have the code of a marked row."""
    has_mark = np.zeros(len(codes) + 1, np.bool_)
    has_mark[codes[marked]] = True
    has_mark[-1] = False
    return np.asarray(has_mark[codes])


def first_by(codes: Codes, keys: Sequence[Values]) -> Codes:
    """For each row, the row with its code that sorts first by `keys` (the last key leads)."""
    leads = np.ones(len(codes), np.bool_)
    for key in reversed(keys):
        numbers = key.view(np.int8) if key.dtype == np.bool_ else key
        if numbers.min() < numbers.max():
            leads &= numbers == _least(codes, numbers, leads)[codes]
    return np.asarray(_least(codes, np.arange(len(codes), dtype=np.int32), leads)[codes])


def _least(codes: Codes, values: Values, among: Flags) -> Values:
    """By code, with one more for -1."""
    least = np.full(len(codes) + 1, values.max(), values.dtype)
    for span in cells.spans(len(codes)):
        np.minimum.at(least, codes[span][among[span]], values[span][among[span]])
    return least


def _edges(codes: Codes) -> Iterator[tuple[Codes, Codes]]:
    """Pairs each linked row with the first that has its code, a batch at a time."""
    first_of_code = np.full(codes.max(initial=0) + 1, len(codes), np.int32)
    for span in cells.spans(len(codes)):
        rows = span.start + np.flatnonzero(codes[span] >= 0).astype(np.int32)
        own = codes[rows]
        np.minimum.at(first_of_code, own, rows)
        yield rows, first_of_code[own]
