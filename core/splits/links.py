"""Finds the sets of rows that belong together."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.model.rows import GROUP_SEPARATOR

# A number per row, from 0. Rows with the same number are linked; -1 links nothing.
Codes = NDArray[Any]


def sorted_codes(cells: pa.ChunkedArray) -> tuple[Codes, list[str]]:
    """Numbers the distinct values in sorted order, and lists them. Null is -1."""
    values = pc.unique(cells).drop_null().sort()
    return pc.index_in(cells, values).fill_null(-1).to_numpy().copy(), values.to_pylist()


def text_codes(cells: pa.ChunkedArray) -> Codes:
    """Links equal values, but not empty ones."""
    values = pc.unique(cells).drop_null()
    values = values.filter(pc.not_equal(values, ""))
    return np.asarray(pc.index_in(cells, values).fill_null(-1).to_numpy())


def hash_codes(hashes: NDArray[np.uint64]) -> Codes:
    return np.unique(hashes, return_inverse=True)[1].astype(np.int32)


def group_columns(groups: pa.ChunkedArray, count: int) -> list[pa.ChunkedArray]:
    """Takes `group` apart into the values of its `count` columns."""
    if count <= 1:
        return [groups] * count
    parts = pc.split_pattern(groups, GROUP_SEPARATOR, max_splits=count - 1)
    return [pc.list_element(parts, position) for position in range(count)]


def connect(row_count: int, links: Iterable[Codes]) -> Codes:
    """Gives each row the position of the first row that any chain of links leads to."""
    edges = [_edges(codes) for codes in links]
    sets = np.arange(row_count, dtype=np.int32)
    settled = False
    while not settled:
        settled = True
        for rows, firsts in edges:
            ours, theirs = sets[rows], sets[firsts]
            if (ours != theirs).any():
                settled = False
                np.minimum.at(sets, np.maximum(ours, theirs), np.minimum(ours, theirs))
                while ((roots := sets[sets]) != sets).any():
                    sets = roots
    return sets


def divided(codes: Codes, places: Codes) -> Codes:
    """Returns the rows whose place differs from that of the first row they are linked to."""
    rows, firsts = _edges(codes)
    return np.asarray(rows[places[rows] != places[firsts]])


def _edges(codes: Codes) -> tuple[Codes, Codes]:
    """Pairs each linked row, other than the first, with that first one."""
    rows = np.flatnonzero(codes >= 0).astype(np.int32)
    first_of_code = np.full(codes.max(initial=0) + 1, len(codes), np.int32)
    np.minimum.at(first_of_code, codes[rows], rows)
    firsts = first_of_code[codes[rows]]
    return rows[rows != firsts], firsts[rows != firsts]
