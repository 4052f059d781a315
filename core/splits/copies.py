"""Finds the sets of rows that are copies of each other, with no Python object for any row."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill import hashing
from shardmill.model.columns import LabelKind
from shardmill.model.rows import Likeness
from shardmill.spill import spilled
from shardmill.splits.links import equal_rows, repeats
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags, to_flags

_COLUMNS = ["digest", "id", "row", "source", "label_name", "split"]
_SEARCHES = 8


def columns_of_copies(label_type: LabelKind) -> list[str]:
    return [*_COLUMNS, "label"] if label_type == "objects" else _COLUMNS


def suspects(columns: Iterable[Cells]) -> list[Flags]:
    """Flags each value that is there twice among all the columns, and hardly any other.

    It keeps a hash of each, and sorts a share of those at a time: some 10 bytes a row.
    """
    hashes = [hashing.hash_rows(pa.table({"value": column}), ["value"]) for column in columns]
    repeated = np.concatenate([_repeated(hashes, share) for share in range(_SEARCHES)])
    if not len(repeated):
        return [np.zeros(len(each), bool) for each in hashes]
    repeated.sort()
    return [repeated.take(np.searchsorted(repeated, each), mode="clip") == each for each in hashes]


def _repeated(hashes: list[NDArray[np.uint64]], share: int) -> NDArray[np.uint64]:
    some = np.concatenate([np.empty(0, np.uint64), *(h[h % _SEARCHES == share] for h in hashes)])
    some.sort()
    return np.unique(some[1:][some[1:] == some[:-1]])


@dataclass(frozen=True, eq=False)
class Copies:
    """Sets of two or more rows, one after another, in an order that the rows' own does not affect.

    Attributes:
        sizes: the rows of each set.
    """

    rows: pa.Table
    sizes: NDArray[np.int64]

    @classmethod
    def among(cls, rows: pa.Table, likeness: Likeness | None = None) -> Self:
        """Those that are identical or, with `likeness`, that look alike."""
        leaders = likeness.leaders_of(rows["digest"]) if likeness else rows["digest"]
        rows = rows.append_column("leader", leaders)
        is_copy = repeats(equal_rows(rows, ["leader"])) & cells.marked(pc.is_valid, leaders)
        order, sizes = _arranged(rows := cells.kept(rows, is_copy))
        arranged = spilled(cells.in_order(rows.drop_columns("leader"), order))
        return cls(pa.concat_tables(arranged), sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.sizes) - self.sizes

    def by_row(self, of_sets: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(of_sets, self.sizes)

    def only(self, sets: Flags) -> Self:
        if sets.all():
            return self
        return type(self)(cells.kept(self.rows, self.by_row(sets)), self.sizes[sets])

    def have_any(self, rows: Flags) -> Flags:
        return np.asarray(np.logical_or.reduceat(rows, self.starts))

    def differ_in(self, column: str) -> Flags:
        """Nulls do not count."""
        return self._differ(_codes(self.rows[column]))

    def differ_in_labels(self) -> Flags:
        """In their classes, or in their numbers of objects. Unlabelled rows do not count."""
        is_labelled = to_flags(pc.is_valid(self.rows["label_name"]))
        counts = np.where(is_labelled, self.object_counts(), -1)
        return self.differ_in("label_name") | self._differ(counts)

    def object_counts(self) -> NDArray[np.int32]:
        if "label" not in self.rows.column_names:
            return np.zeros(len(self.rows), np.int32)
        return np.asarray(pc.list_value_length(self.rows["label"]).to_numpy())

    def _differ(self, codes: NDArray[np.int32]) -> Flags:
        highest = self.by_row(np.maximum.reduceat(codes, self.starts))
        return self.have_any((codes >= 0) & (codes != highest))


def _arranged(rows: pa.Table) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The order of the rows, and the sets' sizes. Sets go by their first rows."""
    labels = cells.mapped(lambda names: names.fill_null(""), rows["label_name"])
    keys = rows.select(["source", "id", "leader"]).append_column("label", labels)
    named = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    sets = equal_rows(rows, ["leader"])[named]
    firsts = np.full(len(rows), len(rows), np.int32)
    np.minimum.at(firsts, sets, np.arange(len(rows), dtype=np.int32))
    ranks = firsts[sets]
    return named[np.argsort(ranks, kind="stable")], np.unique(ranks, return_counts=True)[1]


def _codes(texts: Cells) -> NDArray[np.int32]:
    """Numbers the distinct values from 0. Null is -1.

    `links.narrow_codes` would sort and list them too, and digests can be nearly as many as rows.
    """
    codes = [chunk.indices for chunk in pc.dictionary_encode(texts).chunks]
    return np.asarray(pa.chunked_array(codes, pa.int32()).fill_null(-1).to_numpy())
