"""Gives every row its split and fold."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill import hashing
from shardmill.errors import DataError, UsageError
from shardmill.model.rows import with_column
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits import links
from shardmill.splits.coverage import coverage_warnings
from shardmill.splits.dealing import deal, tally
from shardmill.wording import counted, first_few

# Raise this with any change that moves a row.
ALGORITHM_VERSION = 1

Array = NDArray[Any]

_COLUMNS = ["id", "source", "stratum", "group", "split", "fold", "train_only", "digest"]


def assign_splits(manifest: Manifest, spec: Spec) -> Manifest:
    """Sets `split` and `fold`, in a way that does not depend on the order of the rows.

    A split that the source gives is kept, except that `splits` and `folds` deal out the rows of
    train. When rows are appended, the published ones keep their places and count toward the
    fractions.
    """
    usable = pc.is_null(manifest.rows["reason"]).to_numpy()
    rows = manifest.rows if usable.all() else manifest.rows.filter(usable)
    if not len(rows):
        return manifest
    board = _Board(rows, manifest, spec)
    if spec.duplicates == "together":
        board.gather_duplicates()
    board.follow_published_rows()
    board.deal_fractions()
    board.deal_folds()
    names, splits = board.final_splits()
    warnings = board.check_links(names, splits)
    warnings += coverage_warnings(spec, names, splits, board.strata, board.stratum_names, manifest)

    def spread(values: Array) -> pa.Array:
        everywhere = np.full(len(usable), -1, np.int32)
        everywhere[usable] = values[: len(rows)]
        return pa.array(everywhere, mask=everywhere < 0)

    assigned = with_column(manifest.rows, "split", pa.array(names).take(spread(splits)))
    assigned = with_column(assigned, "fold", spread(board.folds))
    return dataclasses.replace(manifest, rows=assigned, warnings=(*manifest.warnings, *warnings))


class _Board:
    """The rows to place, followed by the published ones. A row of any fold is in train here."""

    def __init__(self, rows: pa.Table, manifest: Manifest, spec: Spec) -> None:
        self.spec, self.new_count = spec, len(rows)
        self.table = table = rows.select([n for n in _COLUMNS if n in rows.column_names])
        if manifest.published:
            known = manifest.published.records(_COLUMNS)
            self.table = table = pa.concat_tables([table, known], promote_options="permissive")
        self.published = np.arange(len(table)) >= len(rows)

        given, given_names = links.sorted_codes(table["split"].fill_null("train"))
        self.names = list(dict.fromkeys(["train", *spec.splits, *given_names]))
        self.splits = np.array([self.names.index(name) for name in given_names], np.int32)[given]
        self.folds = table["fold"].fill_null(-1).to_numpy().copy()
        self.splits[self.published & (self.folds >= 0)] = 0
        strata, self.stratum_names = links.sorted_codes(table["stratum"])
        self.strata = strata + 1

        id_hashes = hashing.hash_rows(table, ["source", "id"])
        self.luck = hashing.draw(id_hashes, spec.seed, "split")
        self.groups = links.group_columns(table["group"], len(spec.group))
        self.group_links = [links.text_codes(column) for column in self.groups]
        self.path_links = np.full(len(table), -1, np.int32)
        if manifest.kind == "images":
            self.path_links[: len(rows)] = links.hash_codes(hashing.hash_rows(rows, ["path"]))
        every_link = [*self.group_links, self.path_links]
        if manifest.published:
            every_link.append(links.hash_codes(id_hashes))
        if spec.duplicates == "together":
            every_link.append(links.text_codes(table["digest"]))
        self.sets = links.connect(len(table), every_link)

        train_only = table["train_only"].fill_null(False).to_numpy()
        self.splits[train_only & ~self.published] = 0
        self.train_only = np.isin(self.sets, self.sets[train_only])
        self.open = (self.splits == 0) & ~self.published & ~self.train_only

    def gather_duplicates(self) -> None:
        """Where the source puts copies in several splits, moves them to the held-out one."""
        copies = links.text_codes(self.table["digest"])
        by_name = np.argsort(np.argsort(self.names))[self.splits]
        keys = self.folds, by_name, self.splits == 0, ~self.train_only, ~self.published
        leader = _first_by(copies, keys)
        moved = (copies >= 0) & ~self.published
        self.splits[moved], self.folds[moved] = (
            self.splits[leader[moved]],
            self.folds[leader[moved]],
        )
        self.open &= self.splits == 0

    def follow_published_rows(self) -> None:
        if not self.published.any():
            return
        leader = _first_by(self.sets, (~self.published,))
        follows = self.open & self.published[leader]
        if self.spec.splits or not self.spec.split_column:
            self.splits[follows] = self.splits[leader[follows]]
        if self.spec.folds:
            self.folds[follows] = self.folds[leader[follows]]
        self.open &= ~follows

    def deal_fractions(self) -> None:
        fractions = dict(self.spec.splits)
        if fractions and self.spec.has_folds:
            fractions["train"] = 1 - sum(fractions.values())
        if fractions:
            codes = np.array([self.names.index(name) for name in sorted(fractions)])
            shares = np.array([fractions[name] for name in sorted(fractions)])
            self._deal(self.splits, codes, shares, self.luck)
        self.open &= self.splits == 0

    def deal_folds(self) -> None:
        self.folds[~self.published & ((self.splits != 0) | self.train_only)] = -1
        if count := self.spec.folds:
            luck = hashing.draw(self.luck, self.spec.seed, "fold")
            self._deal(self.folds, np.arange(count), np.ones(count), luck)

    def final_splits(self) -> tuple[list[str], Array]:
        """Turns folds into splits of their own, or into train and val."""
        names, splits = list(self.names), self.splits.copy()
        folds = np.unique(self.folds[self.folds >= 0]).tolist()
        val_fold = self.spec.val_fold
        if self.spec.fold_column and val_fold is not None and val_fold not in folds:
            raise UsageError(f"--val-fold is {val_fold}, but the folds are {first_few(folds, 20)}.")
        for fold in folds:
            name = f"fold{fold}" if val_fold is None else "val" if fold == val_fold else "train"
            if name not in names:
                names.append(name)
            splits[self.folds == fold] = names.index(name)
        return names, splits

    def check_links(self, names: list[str], splits: Array) -> list[str]:
        """Refuses a group that the source itself divides, and warns of images named twice."""
        for name, column, codes in zip(self.spec.group, self.groups, self.group_links, strict=True):
            if len(rows := links.divided(codes, splits)):
                places = sorted(names[split] for split in set(splits[codes == codes[rows[0]]]))
                values = first_few(map(repr, pc.unique(column.take(rows)).to_pylist()))
                cause = "the source"
                if self.spec.duplicates == "together":
                    cause += ", with --duplicates together,"
                raise DataError(
                    f"--group {name}: {cause} puts {values} in more than one split (the first "
                    f"is in {' and '.join(places)}). Mend those rows, or leave out --group."
                )
        paths = self.path_links[: self.new_count]
        repeats = np.flatnonzero((paths >= 0) & (np.bincount(paths + 1)[paths + 1] > 1))
        if not len(repeats):
            return []
        ids = first_few(pc.unique(self.table["id"].take(repeats)).to_pylist())
        outcome = "Each image's rows stay in one split."
        if len(links.divided(paths, splits[: self.new_count])):
            outcome = "The source puts some in different splits; --duplicates together moves them."
        return [
            f"{counted(len(repeats), 'row')} name an image that another names: {ids}. {outcome}"
        ]

    def _deal(self, places: Array, codes: Array, fractions: Array, luck: Array) -> None:
        """Sets `places` of the open rows to one of `codes`."""
        if not self.open.any():
            return
        settled = ~self.open & ~self.train_only & np.isin(places, codes)
        order = np.argsort(codes)
        positions = order[np.searchsorted(codes[order], places[settled])]
        counts = tally(positions, self.strata[settled], (len(codes), len(self.stratum_names) + 1))
        chosen = deal(
            self.strata[self.open], self.sets[self.open], luck[self.open], counts, fractions
        )
        places[self.open] = codes[chosen]


def _first_by(codes: Array, keys: tuple[Array, ...]) -> Array:
    """For each row, the row with its code that sorts first by `keys` (the last key leads)."""
    order = np.lexsort((*keys, codes))
    return np.asarray(order[np.searchsorted(codes[order], codes)])
