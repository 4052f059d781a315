"""Recognizes the rows that a dataset has already, and gives them the places that they have there.

A row is known by its content before its id. A label is mended by moving a file to another folder,
and an array's rows are numbered anew when one is deleted. Neither may move a test row into train.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.errors import DataError
from shardmill.format.published import Positions, Published, Remainder
from shardmill.model.rows import with_column
from shardmill.sources.inheriting import model_dataset, with_inherited_splits
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.tables.cells import Flags, kept, to_flags
from shardmill.tables.cells import hashes as hashes_of
from shardmill.wording import counted, first_few

Hashes = NDArray[np.uint64]

BY_ID = (["source", "id"],)
BY_CELLS = (["source", "id", "row_digest"], *BY_ID)
_BY_DIGESTS = (
    ["source", "id", "digest"],
    ["digest"],
    ["source", "id", "main_digest"],
    ["main_digest"],
)
BY_CONTENT = (*_BY_DIGESTS, *BY_ID)
PLACE_COLUMNS = ["source", "id", "digest", "main_digest", "split", "fold", "train_only"]

# The columns that rows gain: whether `split` and `fold` are settled; and in a sync, the position
# of the record that the row succeeds, and whether that has the same content.
IS_PINNED, REPLACES, IS_SAME = "is_pinned", "replaces", "is_same"


def match_rows(rows: pa.Table, known: pa.Table, keys: Sequence[list[str]]) -> Positions:
    """Gives each row's position in `known`, or -1. Rows that agree in the first key pair first."""
    matches = np.full(len(rows), -1)
    free = np.ones(len(known), bool)
    shared = set(rows.column_names) & set(known.column_names)
    for columns in (key for key in keys if set(key) <= shared):
        ours = (matches < 0) & _are_filled(rows, columns)
        theirs = free & _are_filled(known, columns)
        if ours.any() and theirs.any():
            found = pair_hashes(_hashes(rows, columns, ours), _hashes(known, columns, theirs))
            partners = np.flatnonzero(theirs)[found[found >= 0]]
            matches[np.flatnonzero(ours)[found >= 0]] = partners
            free[partners] = False
    return matches


class RowKeys(NamedTuple):
    """All that it takes to match rows by their cells, in 16 bytes each."""

    names: Hashes
    cells: Hashes

    @classmethod
    def of(cls, rows: pa.Table) -> "RowKeys":
        return cls(hashes_of(rows, BY_ID[0]), rows["row_digest"].to_numpy())

    def first(self, count: int) -> "RowKeys":
        return RowKeys(self.names[:count], self.cells[:count])

    def positions_in(self, known: "RowKeys") -> Positions:
        """What `match_rows` gives with BY_CELLS."""
        matches = pair_hashes(self.names ^ self.cells, known.names ^ known.cells)
        is_free = np.ones(len(known.names), np.bool_)
        is_free[matches[matches >= 0]] = False
        ours, theirs = np.flatnonzero(matches < 0), np.flatnonzero(is_free)
        found = pair_hashes(self.names[ours], known.names[theirs])
        matches[ours[found >= 0]] = theirs[found[found >= 0]]
        return matches


def pair_hashes(hashes: Hashes, known: Hashes) -> Positions:
    """Gives each hash's position in `known`, or -1. Equal ones pair in their order."""
    matches = np.full(len(hashes), -1)
    if len(hashes) and len(known):
        (order, ours), (known_order, theirs) = _sorted(hashes), _sorted(known)
        places = np.searchsorted(theirs, ours)
        if (ours[1:] == ours[:-1]).any():
            places += np.arange(len(ours)) - np.searchsorted(ours, ours)
        is_found = (places < len(theirs)) & (theirs.take(places, mode="clip") == ours)
        matches[order[is_found]] = known_order[places[is_found]]
    return matches


def _sorted(hashes: Hashes) -> tuple[Positions, Hashes]:
    """A stable sort takes several times as long, and matters only if some are equal."""
    order = np.argsort(hashes)
    ordered = hashes[order]
    if (ordered[1:] == ordered[:-1]).any():
        order = np.argsort(hashes, kind="stable")
    return order, ordered


def _hashes(rows: pa.Table, columns: list[str], chosen: Flags) -> Hashes:
    """A later key is often left with only a few rows."""
    if chosen.sum() * 4 < len(chosen):
        return hashes_of(kept(rows.select(columns), chosen), columns)
    return hashes_of(rows, columns)[chosen]


def matched(known: pa.Table, matches: Positions) -> pa.Table:
    """A row of `known` for each match, and one of nulls for -1."""
    return known.take(pa.array(matches, mask=matches < 0))


def _are_filled(rows: pa.Table, columns: Sequence[str]) -> Flags:
    return np.asarray(np.all([pc.is_valid(rows[name]).to_numpy() for name in columns], axis=0))


def has_known_rows(manifest: Manifest, spec: Spec) -> bool:
    """Whether any of the rows may have a place already."""
    dataset = manifest.published
    return bool(spec.splits_from or (isinstance(dataset, Remainder) and len(dataset.departures)))


def pin_known_rows(manifest: Manifest, spec: Spec) -> Manifest:
    """Sets their `split` and `fold`. Rows without a `digest` are known by their ids alone."""
    if IS_PINNED in manifest.rows.column_names or not has_known_rows(manifest, spec):
        return manifest
    spec = with_inherited_splits(spec)
    rows = with_column(manifest.rows, IS_PINNED, pa.repeat(False, len(manifest.rows)))
    manifest = dataclasses.replace(manifest, rows=rows)
    if isinstance(manifest.published, Remainder):
        manifest = _as_successors(manifest, manifest.published, spec)
    return _as_in_dataset(manifest, model_dataset(spec), spec) if spec.splits_from else manifest


def _as_successors(manifest: Manifest, dataset: Remainder, spec: Spec) -> Manifest:
    """What the source itself says about a row comes first."""
    rows = manifest.rows
    departing = dataset.departing(PLACE_COLUMNS).append_column(REPLACES, pa.array(dataset.leaving))
    was = matched(departing, match_rows(rows, departing, BY_CONTENT))
    splits = _outer_splits(was)
    # The rows that the source calls train are dealt, and may be in any split that is.
    was_dealt = to_flags(pc.is_in(splits, pa.array(["train", *spec.splits])))
    stays = to_flags(pc.equal(rows["split"].fill_null("train"), "train")) & was_dealt
    stays |= to_flags(pc.is_null(rows["split"])) & to_flags(pc.equal(was["source"], ""))
    stays &= ~to_flags(rows["train_only"])
    rows = _pinned(
        rows,
        stays,
        split=splits,
        fold=rows["fold"] if spec.fold_column else was["fold"],
        train_only=rows["train_only"] if spec.train_only else was["train_only"],
    )
    is_same = pa.array(to_flags(pc.equal(rows["digest"], was["digest"])))
    rows = rows.append_column(REPLACES, was[REPLACES]).append_column(IS_SAME, is_same)
    warnings = (*manifest.warnings, *_doubt_positions(manifest, was))
    return dataclasses.replace(manifest, rows=rows, warnings=warnings)


def _as_in_dataset(manifest: Manifest, dataset: Published, spec: Spec) -> Manifest:
    rows, known = manifest.rows, dataset.records(PLACE_COLUMNS)
    matches, place = match_rows(rows, known, BY_CONTENT), f"--splits-from {dataset.folder}"
    if "digest" in rows.column_names and "drop" not in (spec.duplicates, spec.near_duplicates):
        # A copy that the dataset dropped, or never had, goes where its twin is.
        twins = pc.index_in(rows["digest"], known["digest"], skip_nulls=True).fill_null(-1)
        matches = np.where(matches < 0, twins.to_numpy(), matches)
    is_known, was = matches >= 0, matched(known, matches)
    if not (is_known.any() or manifest.published):
        raise DataError(
            f"{place} has none of the source's rows, by id or by content. Its ids are like "
            f"{known['id'][0]}, and the source's like {rows['id'][0]}. Check both paths."
        )
    splits, warnings = _outer_splits(was), [*_doubt_positions(manifest, was)]
    is_overruled = to_flags(pc.not_equal(rows["split"], splits)) & ~to_flags(rows[IS_PINNED])
    is_overruled &= to_flags(pc.not_equal(rows["split"], "train"))
    if ids := rows["id"].filter(is_overruled).to_pylist():
        warnings.append(
            f"The source puts {counted(len(ids), 'row')} in another split than {place} does, "
            f"which takes precedence: {first_few(ids)}."
        )
    lacks_fold = to_flags(pc.equal(was["split"], "train")) & to_flags(pc.is_null(was["fold"]))
    has_folds = known["fold"].null_count < len(known)
    train_only = to_flags(was["train_only"]) | (lacks_fold & has_folds)
    is_dealt = _are_news(rows, is_known, dataset) | (lacks_fold & ~train_only & bool(spec.folds))
    if ids := rows["id"].filter(is_dealt).to_pylist():
        warnings += _unfollowed_options(dataset, spec, ids)
    folds = pc.coalesce(was["fold"], rows["fold"])
    rows = _pinned(rows, is_known, split=splits, fold=folds, train_only=pa.array(train_only))
    note = f"{is_known.sum():,} of {counted(len(rows), 'row')} keep their splits in {place}"
    return dataclasses.replace(
        manifest, rows=rows, notes=(*manifest.notes, note), warnings=(*manifest.warnings, *warnings)
    )


def _are_news(rows: pa.Table, is_known: Flags, dataset: Published) -> Flags:
    """The unknown rows, but for those that will be rejected here as they were there."""
    is_new = ~is_known & to_flags(pc.is_null(rows["reason"]))
    if (rejects := dataset.rejects(["source", "id", "reason"])) is not None:
        bad = rejects.filter(pc.not_equal(rejects["reason"], "duplicate"))
        is_new &= match_rows(rows, bad, BY_ID) < 0
    return is_new


def _unfollowed_options(dataset: Published, spec: Spec, ids: list[str]) -> list[str]:
    """The source need not have the columns that the dataset's splits were made by."""
    was = dataset.info.spec
    start = (
        f"--splits-from {dataset.folder} has no place for {counted(len(ids), 'row')} "
        f"({first_few(ids, 2)}), and was made with"
    )
    if was["fold_column"] and not spec.has_folds:
        raise DataError(f"{start} --fold-column {was['fold_column']}. Give that too.")
    keys = ("split_column", "group", "train_only", "near_duplicates")
    lacking = [
        key
        for key in keys
        if was.get(key) not in (None, [], {}, "report") and not getattr(spec, key)
    ]
    flags = ["--" + key.replace("_", "-") for key in lacking]
    return [f"{start} {flag}. Give that too, or they are placed without it." for flag in flags]


def _doubt_positions(manifest: Manifest, was: pa.Table) -> Iterator[str]:
    """Once an array's rows have moved, a position says little about which row it is."""
    rows = manifest.rows
    if manifest.blobs.has_files or not to_flags(pc.not_equal(rows["id"], was["id"])).any():
        return
    digests = {"digest", "main_digest"} & set(rows.column_names) & set(was.column_names)
    is_sure = np.any([to_flags(pc.equal(rows[name], was[name])) for name in digests], axis=0)
    if ids := rows["id"].filter(~is_sure & to_flags(pc.is_valid(was["id"]))).to_pylist():
        yield (
            f"Rows of the arrays have moved, and {counted(len(ids), 'row')} with new content took "
            f"the split of whatever was at that position: {first_few(ids)}. To be sure of their "
            "splits, delete rows in one run and change them in another."
        )


def _outer_splits(records: pa.Table) -> pa.ChunkedArray:
    """With the folds as parts of train, whatever they are written as."""
    return pc.if_else(pc.is_valid(records["fold"]), "train", records["split"])


def _pinned(rows: pa.Table, chosen: Flags, **cells: Any) -> pa.Table:
    cells["fold"] = pc.if_else(pc.equal(cells["split"], "train"), cells["fold"], None)
    for name, values in (cells | {IS_PINNED: True}).items():
        rows = with_column(rows, name, pc.if_else(chosen, values, rows[name]))
    return rows


def placed_otherwise(records: pa.Table, dataset: Published) -> Flags:
    """Which of the records `dataset` has in another split or fold."""
    known = dataset.records(PLACE_COLUMNS)
    was = matched(known, match_rows(records, known, BY_CONTENT))
    splits = pc.not_equal(_outer_splits(records), _outer_splits(was))
    folds = pc.not_equal(records["fold"].fill_null(-1), was["fold"])
    return to_flags(splits) | to_flags(folds)


@dataclasses.dataclass(frozen=True)
class Moves:
    """Of the `known` rows that two datasets share, those that go from one split to another."""

    known: int
    ways: Counter[tuple[str, str]]

    @classmethod
    def between(cls, old: pa.Table, new: pa.Table) -> "Moves":
        matches = match_rows(new, old, BY_CONTENT)
        ways = pa.table({"was": matched(old, matches)["split"], "now": new["split"]})
        ways = ways.filter(pc.not_equal(ways["was"], ways["now"]))
        counts = ways.group_by(["was", "now"]).aggregate([([], "count_all")]).to_pylist()
        found = sorted(((each["was"], each["now"]), each["count_all"]) for each in counts)
        return cls(int((matches >= 0).sum()), Counter(dict(found)))

    def __str__(self) -> str:
        ways = (f"{count:,} from {was} to {now}" for (was, now), count in self.ways.most_common())
        moved = f"{self.ways.total():,} of {counted(self.known, 'known row')} to another split"
        return f"{moved} ({first_few(ways, 6)})" if self.ways else moved
