"""Gives every row its split and fold."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import hashing
from shardmill.errors import DataError, UsageError
from shardmill.format.class_counts import LABEL_COLUMNS, memberships
from shardmill.model.rows import GROUP_SEPARATOR, with_column
from shardmill.sources.inheriting import with_inherited_splits
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits.balancing import deal_by_classes
from shardmill.splits.dealing import Values, deal, tally
from shardmill.splits.known import IS_PINNED, pin_known_rows
from shardmill.wording import counted, first_few

# Raise this with any change that moves a row.
ALGORITHM_VERSION = 1

# A number per row, from 0. Rows with the same number are linked; -1 links nothing.
Codes = Values

_COLUMNS = ["id", "source", "stratum", "group", "split", "fold", "train_only", "digest"]
_COLUMNS += LABEL_COLUMNS
# Roboflow calls each augmented copy of photo.jpg photo_jpg.rf.HASH.jpg.
_ROBOFLOW_COPY = r"(?P<photo>[^/]+)\.rf\.[0-9A-Za-z]+(?:\.\w+)?$"


def assign_splits(manifest: Manifest, spec: Spec) -> Manifest:
    """Sets `split` and `fold`, in a way that does not depend on the order of the rows.

    A split that the source gives is kept, except that `splits` and `folds` deal out the rows of
    train. Published and known rows keep their places, and count toward the fractions.
    """
    if manifest.is_placed:
        return manifest
    spec = with_inherited_splits(spec)
    manifest = pin_known_rows(manifest, spec)
    usable = pc.is_null(manifest.rows["reason"]).to_numpy()
    rows = manifest.rows if usable.all() else manifest.rows.filter(usable)
    if not len(rows):
        return manifest
    board = _Board(rows, manifest, spec)
    board.gather_duplicates()
    board.follow_fixed_rows()
    board.deal_fractions()
    board.deal_folds()
    names, splits = board.final_splits()
    warnings = board.check_groups(names, splits)
    warnings += board.check_repeats(splits)
    warnings += board.check_copies(splits)
    warnings += board.check_coverage(names, splits, manifest)

    def spread(values: Values) -> pa.Array:
        everywhere = np.full(len(usable), -1, np.int32)
        everywhere[usable] = values[: len(rows)]
        return pa.array(everywhere, mask=everywhere < 0)

    assigned = with_column(manifest.rows, "split", pa.array(names).take(spread(splits)))
    assigned = with_column(assigned, "fold", spread(board.folds))
    return dataclasses.replace(manifest, rows=assigned, warnings=(*manifest.warnings, *warnings))


def dealt_splits(spec: Spec) -> list[str]:
    """The splits that the options ask for, as opposed to those that the source gives."""
    folds = [f"fold{fold}" for fold in range(spec.folds or 0)]
    return [*(folds if spec.val_fold is None else ["train", "val"]), *spec.splits]


class _Board:
    """The rows to place, followed by the published ones. A row of any fold is in train here."""

    def __init__(self, rows: pa.Table, manifest: Manifest, spec: Spec) -> None:
        self.spec, self.new_count = spec, len(rows)
        self.table = table = rows.select([n for n in _COLUMNS if n in rows.column_names])
        if manifest.published:
            known = manifest.published.records(_COLUMNS)
            self.table = table = pa.concat_tables([table, known], promote_options="permissive")
        self.pinned = np.zeros(len(table), bool)
        if IS_PINNED in rows.column_names:
            self.pinned[: len(rows)] = rows[IS_PINNED].to_numpy()
        self.fixed = self.pinned | (np.arange(len(table)) >= len(rows))

        given, given_names = sorted_codes(table["split"].fill_null("train"))
        self.names = list(dict.fromkeys(["train", *spec.splits, *given_names]))
        self.splits = np.array([self.names.index(name) for name in given_names], np.int32)[given]
        self.folds = table["fold"].fill_null(-1).to_numpy().copy()
        self.splits[self.fixed & (self.folds >= 0)] = 0
        strata, self.stratum_names = sorted_codes(table["stratum"])
        self.strata = strata + 1  # 0 is for a row that has none

        id_hashes = hashing.hash_rows(table, ["source", "id"])
        self.luck = hashing.draw(id_hashes, spec.seed, "split")
        self.groups = _group_columns(table["group"], len(spec.group))
        self.group_codes = [_text_codes(column) for column in self.groups]
        # Such as a competition's test set: no score on it can be flattered, and nobody can mend it.
        self.unscored = (self.splits != 0) & pc.not_equal(table["source"], "").to_numpy()
        self.unscored &= pc.is_null(table["label_name"]).to_numpy()
        self.unscored[: len(rows)] &= pc.is_null(rows["mask_path"]).to_numpy()
        self.group_links = [np.where(self.unscored, -1, codes) for codes in self.group_codes]
        self.path_links = np.full(len(table), -1, np.int32)
        if manifest.blobs.has_files:
            self.path_links[: len(rows)] = _hash_codes(hashing.hash_rows(rows, ["path"]))
        every_link = [*self.group_links, self.path_links]
        if manifest.published:
            every_link.append(_hash_codes(id_hashes))
        self.copies = _copies(table, manifest, spec)
        if self.copies is not None:
            every_link.append(self.copies)
        if manifest.label_type == "objects":
            photos = pc.extract_regex(table["id"], _ROBOFLOW_COPY)
            every_link.append(_text_codes(pc.struct_field(photos, "photo")))
        self.by_classes = manifest.label_type == "objects" and not spec.stratify
        self.sets = _connect(len(table), every_link)

        train_only = table["train_only"].fill_null(False).to_numpy()
        self.splits[train_only & ~self.fixed] = 0
        self.train_only = np.isin(self.sets, self.sets[train_only])
        self.open = (self.splits == 0) & ~self.fixed & ~self.train_only

    def gather_duplicates(self) -> None:
        """Where the source puts copies in several splits, moves them to the held-out one."""
        if (copies := self.copies) is None:
            return
        by_name = np.argsort(np.argsort(self.names))[self.splits]
        keys = self.folds, by_name, self.splits == 0, ~self.train_only, self.pinned, ~self.fixed
        leader = _first_by(copies, keys)
        moved = (copies >= 0) & ~self.fixed
        self.splits[moved] = self.splits[leader[moved]]
        self.folds[moved] = self.folds[leader[moved]]
        if self.spec.fold_column and not self.spec.splits_from:
            # A changed row has the source's fold again, and may have been moved out of it before.
            moved = (copies >= 0) & self.pinned & (self.splits == 0) & (self.splits[leader] == 0)
            self.folds[moved] = self.folds[leader[moved]]
        self.open &= self.splits == 0

    def follow_fixed_rows(self) -> None:
        if not self.fixed.any():
            return
        leader = _first_by(self.sets, (~self.fixed,))
        follows = self.open & self.fixed[leader]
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
        has_no_fold = (self.splits != 0) | self.train_only
        self.folds[~self.fixed & has_no_fold] = -1
        if count := self.spec.folds:
            # A row that is known to be in train may never have had a fold.
            lacking = ~has_no_fold & (self.folds < 0)
            self.open |= lacking & np.isin(self.sets, self.sets[lacking & self.pinned])
            luck = hashing.draw(self.luck, self.spec.seed, "fold")
            self._deal(self.folds, np.arange(count), np.ones(count), luck)

    def final_splits(self) -> tuple[list[str], Values]:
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

    def check_groups(self, names: list[str], splits: Values) -> list[str]:
        """Refuses a group that the source itself divides, unless only unscored rows do."""
        warnings = []
        each_column = zip(
            self.spec.group, self.groups, self.group_codes, self.group_links, strict=True
        )
        for name, column, codes, links in each_column:
            if len(rows := _divided(links, splits)):
                places = sorted(names[split] for split in set(splits[links == links[rows[0]]]))
                values = first_few(map(repr, pc.unique(column.take(rows)).to_pylist()))
                where = f"in more than one split (the first is in {' and '.join(places)})"
                if self.pinned[links == links[rows[0]]].any():
                    raise DataError(
                        f"--group {name}: known rows keep their splits, which leaves {values} "
                        f"{where}. Take the rows that must move out of the source for one run, or "
                        "deal all anew with --overwrite and no --splits-from."
                    )
                cause = "the source"
                if self.copies is not None:
                    near = "near-" if self.spec.near_duplicates == "together" else ""
                    cause += f", with --{near}duplicates together,"
                raise DataError(
                    f"--group {name}: {cause} puts {values} {where}. Mend those rows, or leave "
                    "out --group."
                )
            if not self.unscored.any():
                continue
            shared = self.unscored & np.isin(codes, codes[_divided(codes, splits)])
            if shared.any():
                values = first_few(map(repr, pc.unique(column.filter(shared)).to_pylist()))
                sources = first_few(pc.unique(self.table["source"].filter(shared)).to_pylist())
                warnings.append(
                    f"--group {name}: the unlabelled --source {sources} shares {values} with "
                    f"other splits, in {counted(shared.sum(), 'row')}. Those rows stay where they "
                    "are, and the groups are kept whole among the others."
                )
        return warnings

    def check_repeats(self, splits: Values) -> list[str]:
        """Warns of images that are named twice."""
        paths = self.path_links[: self.new_count]
        repeats = np.flatnonzero((paths >= 0) & (np.bincount(paths + 1)[paths + 1] > 1))
        if not len(repeats):
            return []
        ids = first_few(pc.unique(self.table["id"].take(repeats)).to_pylist())
        outcome = "Each image's rows stay in one split."
        if len(_divided(paths, splits[: self.new_count])):
            outcome = "The source puts some in different splits; --duplicates together moves them."
        return [
            f"{counted(len(repeats), 'row')} name an image that another names: {ids}. {outcome}"
        ]

    def check_copies(self, splits: Values) -> list[str]:
        """Warns of this run's rows that were to stay together with their copies, and cannot."""
        if (copies := self.copies) is None:
            return []
        apart = np.flatnonzero(np.isin(copies, copies[_divided(copies, splits)])[: self.new_count])
        if not len(apart):
            return []
        ids = first_few(self.table["id"].take(apart).to_pylist())
        return [
            f"Known rows keep their splits, so copies of {counted(len(apart), 'row')} stay in "
            f"other splits: {ids}. To take them out, build with drop in place of together, and "
            "with --overwrite and --splits-from."
        ]

    def check_coverage(self, names: list[str], splits: Values, manifest: Manifest) -> list[str]:
        """Warns of splits that are empty, and of classes that do not reach them all."""
        if not (wanted := dealt_splits(self.spec)):
            return []
        rows = np.bincount(splits, minlength=len(names))
        filled = [name for name in wanted if name in names and rows[names.index(name)]]
        warnings = []
        if empty := [name for name in wanted if name not in filled]:
            parts = "groups" if self.spec.group else "rows"
            warnings.append(f"There are too few {parts} to fill {first_few(empty)}.")
        if manifest.label_type in ("multi", "vector", "objects") and not self.spec.stratify:
            # Their strata are sets of classes, or one class of several, which nobody asks about.
            positions, numbers = memberships(self.table)
            present, codes = np.unique(numbers, return_inverse=True)
            name_of = {number: name for name, number in manifest.classes.items()}
            kinds = [name_of.get(number, str(number)) for number in present.tolist()]
            counts = tally(splits[positions], codes, (len(names), len(kinds)))
        else:
            kinds = self.stratum_names
            counts = tally(splits, self.strata, (len(names), len(kinds) + 1))[:, 1:]
        reached, sizes = counts[[names.index(name) for name in filled]], counts.sum(axis=0)
        if rare := np.flatnonzero(~reached.all(axis=0)).tolist():
            noun = self.spec.stratify or ("label" if manifest.label_type == "float" else "class")
            listed = (f"{kinds[at]!r} ({counted(sizes[at], 'row')})" for at in rare)
            warnings.append(f"Too rare to reach every split: {noun} {first_few(listed, 20)}.")
        return warnings

    def _deal(self, places: Values, codes: Values, fractions: Values, luck: Values) -> None:
        """Sets `places` of the open rows to one of `codes`."""
        if not self.open.any():
            return
        settled = ~self.open & ~self.train_only & np.isin(places, codes)
        order = np.argsort(codes)
        positions = order[np.searchsorted(codes[order], places[settled])]
        sets, luck = self.sets[self.open], luck[self.open]
        if self.by_classes:
            members, classes, held = self._classes(settled, positions, len(codes))
            chosen = deal_by_classes(members, classes, sets, luck, held, fractions)
        else:
            shape = len(codes), len(self.stratum_names) + 1
            held = tally(positions, self.strata[settled], shape)
            chosen = deal(self.strata[self.open], sets, luck, held, fractions)
        places[self.open] = codes[chosen]

    def _classes(self, settled: Values, positions: Values, count: int) -> tuple[Values, ...]:
        """The open rows' classes, and those that each split holds."""
        members, numbers = memberships(self.table)
        bare = np.setdiff1d(np.arange(len(self.table)), members)
        # A few images of nothing are spread like a class. Many are what evens out the sizes.
        if len(bare) * 10 < len(self.table):
            members, numbers = np.append(members, bare), np.append(numbers, np.full(len(bare), -1))
        present, classes = np.unique(numbers, return_inverse=True)
        is_held, is_open = settled[members], self.open[members]
        splits = positions[(np.cumsum(settled) - 1)[members[is_held]]]
        held = tally(splits, classes[is_held], (count, len(present)))
        held = np.column_stack([held, np.bincount(positions, minlength=count)])
        return (np.cumsum(self.open) - 1)[members[is_open]], classes[is_open], held


def _copies(table: pa.Table, manifest: Manifest, spec: Spec) -> Codes | None:
    """Links the copies that are to stay together, if any are."""
    if spec.near_duplicates == "together" and manifest.likeness:
        return _text_codes(manifest.likeness.leaders_of(table["digest"]))
    return _text_codes(table["digest"]) if spec.duplicates == "together" else None


def _first_by(codes: Values, keys: tuple[Values, ...]) -> Values:
    """For each row, the row with its code that sorts first by `keys` (the last key leads)."""
    order = np.lexsort((*keys, codes))
    return np.asarray(order[np.searchsorted(codes[order], codes)])


def sorted_codes(cells: pa.ChunkedArray) -> tuple[Codes, list[str]]:
    """Numbers the distinct values in sorted order, and lists them. Null is -1."""
    values = pc.unique(cells).drop_null().sort()
    return pc.index_in(cells, values).fill_null(-1).to_numpy().copy(), values.to_pylist()


def _text_codes(cells: pa.ChunkedArray) -> Codes:
    """Links equal values, but not empty ones."""
    values = pc.unique(cells).drop_null()
    values = values.filter(pc.not_equal(values, ""))
    return np.asarray(pc.index_in(cells, values).fill_null(-1).to_numpy())


def _hash_codes(hashes: Values) -> Codes:
    return np.unique(hashes, return_inverse=True)[1].astype(np.int32)


def _group_columns(groups: pa.ChunkedArray, count: int) -> list[pa.ChunkedArray]:
    """Takes `group` apart into the values of its `count` columns."""
    if count <= 1:
        return [groups] * count
    parts = pc.split_pattern(groups, GROUP_SEPARATOR, max_splits=count - 1)
    return [pc.list_element(parts, position) for position in range(count)]


def _connect(row_count: int, links: Iterable[Codes]) -> Codes:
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


def _divided(codes: Codes, places: Codes) -> Codes:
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
