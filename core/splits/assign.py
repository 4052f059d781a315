"""Gives every row its split and fold."""

import dataclasses
import functools
from collections.abc import Iterator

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
from shardmill.spill import spilled
from shardmill.splits import links
from shardmill.splits.balancing import deal_by_classes
from shardmill.splits.dealing import Values, deal, narrowest, tally
from shardmill.splits.known import IS_PINNED, pin_known_rows
from shardmill.splits.links import Codes
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags
from shardmill.wording import counted, first_few

# Raise this with any change that moves a row.
ALGORITHM_VERSION = 1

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
    usable = cells.marked(pc.is_null, manifest.rows["reason"])
    if not usable.any():
        return manifest
    wanted = [*_COLUMNS, "path", "mask_path", IS_PINNED]
    rows = manifest.rows.select([name for name in wanted if name in manifest.rows.column_names])
    rows = cells.kept(rows, usable)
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

    def spread(values: Values) -> Iterator[pa.Array]:
        everywhere = np.full(len(usable), -1, values.dtype)
        everywhere[usable] = values[: len(rows)]
        for span in cells.spans(len(usable)):
            yield pa.array(everywhere[span], pa.int32(), mask=everywhere[span] < 0)

    named = cells.collected(map(pa.array(names).take, spread(splits)))
    assigned = with_column(manifest.rows, "split", named)
    assigned = with_column(assigned, "fold", cells.collected(spread(board.folds)))
    return dataclasses.replace(manifest, rows=assigned, warnings=(*manifest.warnings, *warnings))


def dealt_splits(spec: Spec) -> list[str]:
    """The splits that the options ask for, as opposed to those that the source gives."""
    folds = [f"fold{fold}" for fold in range(spec.folds or 0)]
    return [*(folds if spec.val_fold is None else ["train", "val"]), *spec.splits]


class _Board:
    """The rows to place, followed by the published ones. A row of any fold is in train here.

    What it holds of each row is the limit on rows, so every array is as narrow as can be.
    """

    def __init__(self, rows: pa.Table, manifest: Manifest, spec: Spec) -> None:
        self.spec, self.new_count = spec, len(rows)
        self.table = table = _with_published(rows, manifest, spec)
        self.pinned = np.zeros(len(table), bool)
        if IS_PINNED in rows.column_names:
            self.pinned[: len(rows)] = rows[IS_PINNED].to_numpy()
        self.fixed = self.pinned.copy()
        self.fixed[len(rows) :] = True

        self.folds = _folds_of(table["fold"], spec)
        given, given_names = links.narrow_codes(table["split"])
        self.names = list(dict.fromkeys(["train", *spec.splits, *given_names]))
        numbers = [*map(self.names.index, given_names), 0]  # the last is for null
        self.splits = np.array(numbers, narrowest(len(self.names)))[given]
        self.splits[self.fixed & (self.folds >= 0)] = 0
        self.strata, self.stratum_names = links.narrow_codes(table["stratum"])
        self.strata += 1  # 0 is for a row that has none

        # Such as a competition's test set: no score on it can be flattered, and nobody can mend it.
        self.unscored = (self.splits != 0) & ~cells.is_empty(table["source"])
        if self.unscored.any():
            self.unscored &= cells.marked(pc.is_null, table["label_name"])
            self.unscored[: len(rows)] &= cells.marked(pc.is_null, rows["mask_path"])
        self.repeated_paths = _repeated(rows, ["path"]) if manifest.blobs.has_files else None
        self.groups = _group_columns(table["group"], len(spec.group))
        self.group_codes = [links.equal_texts(column) for column in self.groups]
        self.copies = _copies(table, manifest, spec)
        every_link = [*map(self._scored, self.group_codes), self.repeated_paths, self.copies]
        if manifest.published:
            every_link.append(_repeated(table, ["source", "id"]))
        if manifest.label_type == "objects":
            photos = pc.extract_regex(table["id"], _ROBOFLOW_COPY)
            every_link.append(links.equal_texts(pc.struct_field(photos, "photo")))
        self.by_classes = manifest.label_type == "objects" and not spec.stratify
        self.sets = links.connect(len(table), [each for each in every_link if each is not None])

        train_only = cells.to_flags(table["train_only"])
        self.splits[train_only & ~self.fixed] = 0
        self.train_only = links.linked_to(self.sets, train_only)
        self.open = (self.splits == 0) & ~self.fixed & ~self.train_only
        self._luck = np.empty(0, np.uint64)

    def gather_duplicates(self) -> None:
        """Where the source puts copies in several splits, moves them to the held-out one."""
        if (copies := self.copies) is None:
            return
        by_name = np.argsort(np.argsort(self.names)).astype(self.splits.dtype)[self.splits]
        keys = self.folds, by_name, self.splits == 0, ~self.train_only, self.pinned, ~self.fixed
        leader = links.first_by(copies, keys)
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
        leader = links.first_by(self.sets, [~self.fixed])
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
            self._deal(self.splits, codes, shares)
        self.open &= self.splits == 0

    def deal_folds(self) -> None:
        has_no_fold = (self.splits != 0) | self.train_only
        self.folds[~self.fixed & has_no_fold] = -1
        if count := self.spec.folds:
            # A row that is known to be in train may never have had a fold.
            lacking = ~has_no_fold & (self.folds < 0)
            self.open |= lacking & links.linked_to(self.sets, lacking & self.pinned)
            self._draw_luck()
            self._luck = hashing.draw(self._luck, self.spec.seed, "fold")
            self._deal(self.folds, np.arange(count), np.ones(count))
        self._luck = self._luck[:0].copy()

    def final_splits(self) -> tuple[list[str], Values]:
        """Turns folds into splits of their own, or into train and val."""
        folds = np.unique(self.folds[self.folds >= 0]).tolist()
        names = list(self.names)
        splits = self.splits.astype(narrowest(len(names) + len(folds)))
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
        for name, column, codes in zip(self.spec.group, self.groups, self.group_codes, strict=True):
            scored = self._scored(codes)
            if (astray := links.divided(scored, splits)).any():
                first_group = scored == scored[astray.argmax()]
                places = sorted(names[split] for split in np.unique(splits[first_group]))
                values = first_few(map(repr, _distinct(column, astray)))
                where = f"in more than one split (the first is in {' and '.join(places)})"
                if self.pinned[first_group].any():
                    raise DataError(
                        f"--group {name}: known rows keep their splits, which leaves {values} "
                        f"{where}. Take the rows that must move out of the source for one run, or "
                        "reassign all rows with --overwrite and no --splits-from."
                    )
                cause = "the source"
                if self.copies is not None:
                    near = "near-" if self.spec.near_duplicates == "together" else ""
                    cause += f", with --{near}duplicates together,"
                raise DataError(
                    f"--group {name}: {cause} puts {values} {where}. Fix those rows, or leave "
                    "out --group."
                )
            if not self.unscored.any():
                continue
            shared = self.unscored & links.linked_to(codes, links.divided(codes, splits))
            if shared.any():
                values = first_few(map(repr, _distinct(column, shared)))
                sources = first_few(_distinct(self.table["source"], shared))
                warnings.append(
                    f"--group {name}: the unlabelled --source {sources} shares {values} with "
                    f"other splits, in {counted(shared.sum(), 'row')}. Those rows stay where they "
                    "are, and the groups are kept whole among the others."
                )
        return warnings

    def check_repeats(self, splits: Values) -> list[str]:
        """Warns of images that are named twice."""
        if (paths := self.repeated_paths) is None:
            return []
        repeats = paths >= 0
        ids = first_few(_distinct(self.table["id"][: self.new_count], repeats))
        outcome = "Each image's rows stay in one split."
        if links.divided(paths, splits).any():
            outcome = "The source puts some in different splits; --duplicates together moves them."
        return [
            f"{counted(repeats.sum(), 'row')} name an image that another names: {ids}. {outcome}"
        ]

    def check_copies(self, splits: Values) -> list[str]:
        """Warns of this run's rows that were to stay together with their copies, and cannot."""
        if (copies := self.copies) is None:
            return []
        apart = links.linked_to(copies, links.divided(copies, splits))[: self.new_count]
        if not apart.any():
            return []
        ids = first_few(cells.kept(self.table.select(["id"])[: len(apart)], apart)[0].to_pylist())
        return [
            f"Known rows keep their splits, so copies of {counted(apart.sum(), 'row')} stay in "
            f"other splits: {ids}. To take them out, build with drop in place of together, and "
            "with --overwrite and --splits-from."
        ]

    def check_coverage(self, names: list[str], splits: Values, manifest: Manifest) -> list[str]:
        """Warns of splits that are empty, and of classes that do not reach them all."""
        if not (wanted := dealt_splits(self.spec)):
            return []
        by_stratum = tally(splits, self.strata, (len(names), len(self.stratum_names) + 1))
        rows = by_stratum.sum(axis=1)
        filled = [name for name in wanted if name in names and rows[names.index(name)]]
        warnings = []
        if empty := [name for name in wanted if name not in filled]:
            parts = "groups" if self.spec.group else "rows"
            warnings.append(f"There are too few {parts} to fill {first_few(empty)}.")
        if _has_several_classes(manifest, self.spec):
            # Their strata are sets of classes, or one class of several, which nobody asks about.
            present, counts = self._class_counts(splits, len(names))
            name_of = {number: name for name, number in manifest.classes.items()}
            kinds = [name_of.get(number, str(number)) for number in present.tolist()]
        else:
            kinds, counts = self.stratum_names, by_stratum[:, 1:]
        reached, sizes = counts[[names.index(name) for name in filled]], counts.sum(axis=0)
        if rare := np.flatnonzero(~reached.all(axis=0)).tolist():
            noun = self.spec.stratify or ("label" if manifest.label_type == "float" else "class")
            listed = (f"{kinds[at]!r} ({counted(sizes[at], 'row')})" for at in rare)
            warnings.append(f"Not every split has rows of {noun} {first_few(listed, 20)}.")
        return warnings

    def _class_counts(self, splits: Values, split_count: int) -> tuple[Values, Values]:
        """The classes that any row has, and each split's rows of each."""
        batches = (np.unique(memberships(batch)[1]) for batch in cells.batches(self.table))
        present = functools.reduce(np.union1d, batches)
        counts = np.zeros((split_count, len(present)), np.int64)
        for span in cells.spans(len(splits)):
            positions, numbers = memberships(self.table[span])
            np.add.at(counts, (splits[span][positions], np.searchsorted(present, numbers)), 1)
        return present, counts

    def _scored(self, codes: Codes) -> Codes:
        return np.where(self.unscored, -1, codes) if self.unscored.any() else codes

    def _draw_luck(self) -> None:
        """Only as far as rows are open, which the published ones seldom are."""
        count = len(self.open) if self.open[self.new_count :].any() else self.new_count
        if self.open.any() and len(self._luck) < count:
            hashes = cells.hashes(self.table[:count], ["source", "id"])
            self._luck = hashing.draw(hashes, self.spec.seed, "split")

    def _deal(self, places: Values, codes: Values, fractions: Values) -> None:
        """Sets `places` of the open rows to one of `codes`."""
        if not self.open.any():
            return
        self._draw_luck()
        highest = int(max(places.max(), codes.max()))
        position_of = np.full(highest + 2, -1, places.dtype)  # and of -1
        position_of[codes] = np.arange(len(codes))
        settled = ~self.open & ~self.train_only & (position_of >= 0)[places]
        positions = position_of[places[settled]]
        count = len(self._luck)
        is_open, sets = self.open[:count], self.sets[:count]
        if self.by_classes:
            members, classes, held = self._classes(settled, positions, len(codes))
            luck = self._luck[is_open]
            chosen = deal_by_classes(members, classes, sets[is_open], luck, held, fractions)
        else:
            shape = len(codes), len(self.stratum_names) + 1
            held = tally(positions, self.strata[settled], shape)
            chosen = deal(is_open, self.strata[:count], sets, self._luck, held, fractions)
        places[self.open] = codes.astype(places.dtype)[chosen]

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


def _has_several_classes(manifest: Manifest, spec: Spec) -> bool:
    return manifest.label_type in ("multi", "vector", "objects") and not spec.stratify


def _with_published(rows: pa.Table, manifest: Manifest, spec: Spec) -> pa.Table:
    unused = set() if _has_several_classes(manifest, spec) else {"label"}
    unused |= set() if "together" in (spec.duplicates, spec.near_duplicates) else {"digest"}
    columns = [name for name in _COLUMNS if name not in unused]
    table = rows.select([name for name in columns if name in rows.column_names])
    if not manifest.published:
        return table
    known = spilled(each.combine_chunks() for each in manifest.published.record_batches(columns))
    return pa.concat_tables([table, *known], promote_options="permissive")


def _folds_of(given: Cells, spec: Spec) -> Values:
    folds = np.empty(len(given), narrowest(max(pc.max(given).as_py() or 0, spec.folds or 0)))
    for span in cells.spans(len(given)):
        folds[span] = given[span].fill_null(-1).to_numpy()
    return folds


def _repeated(table: pa.Table, columns: list[str]) -> Codes | None:
    """Links the rows that agree in the columns, if any do. The others have -1."""
    codes = links.equal_rows(table, columns)
    repeats = links.repeats(codes)
    return np.where(repeats, codes, -1) if repeats.any() else None


def _copies(table: pa.Table, manifest: Manifest, spec: Spec) -> Codes | None:
    """Links the copies that are to stay together, if any are."""
    if spec.near_duplicates == "together" and manifest.likeness:
        return links.equal_texts(manifest.likeness.leaders_of(table["digest"]))
    return links.equal_texts(table["digest"]) if spec.duplicates == "together" else None


def sorted_codes(texts: Cells) -> tuple[Codes, list[str]]:
    """Numbers the distinct values in sorted order, and lists them. Null is -1."""
    codes, values = links.narrow_codes(texts)
    return codes.astype(np.int32), values


def _distinct(column: Cells, chosen: Flags) -> list[str]:
    values: list[str] = pc.unique(cells.kept(pa.table([column], [""]), chosen)[0]).to_pylist()
    return values


def _group_columns(groups: Cells, count: int) -> list[Cells]:
    """Takes `group` apart into the values of its `count` columns."""
    if count <= 1:
        return [groups] * count

    def cut(batch: Cells) -> list[Cells]:
        parts = pc.split_pattern(batch, GROUP_SEPARATOR, max_splits=count - 1)
        return [pc.list_element(parts, position) for position in range(count)]

    return cells.from_batches(map(cut, cells.batches(groups)))
