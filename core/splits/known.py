"""Recognizes the rows that a dataset has already, and gives them the places that they have there.

A row is known by its content before its id. A label is mended by moving a file to another folder,
and an array's rows are numbered anew when one is deleted. Neither may move a test row into train.
"""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill import hashing
from shardmill.errors import DataError
from shardmill.format.published import Positions, Published, Remainder
from shardmill.model.rows import with_column
from shardmill.sources.inheriting import model_dataset, with_inherited_splits
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.wording import counted, first_few

Flags = NDArray[np.bool_]

BY_ID = (["source", "id"],)
BY_CELLS = (["source", "id", "row_digest"], *BY_ID)
BY_CONTENT = (["source", "id", "digest"], ["digest"], *BY_ID)
PLACE_COLUMNS = ["source", "id", "digest", "split", "fold"]

# The columns that rows gain: whether `split` and `fold` are settled; and in a sync, the position
# of the record that the row succeeds, and whether that has the same content.
IS_PINNED, REPLACES, IS_SAME = "is_pinned", "replaces", "is_same"


def match_rows(rows: pa.Table, known: pa.Table, keys: Sequence[list[str]]) -> Positions:
    """Gives each row's position in `known`, or -1. Rows that agree in the first key pair first."""
    matches = np.full(len(rows), -1)
    free = np.ones(len(known), bool)
    for columns in (key for key in keys if set(key) <= set(rows.column_names)):
        ours = np.flatnonzero((matches < 0) & _are_filled(rows, columns))
        theirs = np.flatnonzero(free & _are_filled(known, columns))
        if len(ours) and len(theirs):
            hashes = _numbered(hashing.hash_rows(rows, columns)[ours])
            known_hashes = _numbered(hashing.hash_rows(known, columns)[theirs])
            _, at, known_at = np.intersect1d(hashes, known_hashes, return_indices=True)
            matches[ours[at]] = theirs[known_at]
            free[theirs[known_at]] = False
    return matches


def matched(known: pa.Table, matches: Positions) -> pa.Table:
    """A row of `known` for each match, and one of nulls for -1."""
    return known.take(pa.array(matches, mask=matches < 0))


def _are_filled(rows: pa.Table, columns: Sequence[str]) -> Flags:
    return np.asarray(np.all([pc.is_valid(rows[name]).to_numpy() for name in columns], axis=0))


def _numbered(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Makes equal hashes distinct, by adding how many came before."""
    order = np.argsort(hashes, kind="stable")
    ordered = hashes[order]
    numbered = np.empty_like(hashes)
    numbered[order] = ordered + (np.arange(len(hashes)) - np.searchsorted(ordered, ordered)).astype(
        np.uint64
    )
    return numbered


def has_known_rows(manifest: Manifest, spec: Spec) -> bool:
    """Whether any of the rows may have a place already."""
    dataset = manifest.published
    return bool(spec.splits_from or (isinstance(dataset, Remainder) and len(dataset.leaving)))


def pin_known_rows(manifest: Manifest, spec: Spec) -> Manifest:
    """Sets their `split` and `fold`. Rows without a `digest` are known by their ids alone."""
    if IS_PINNED in manifest.rows.column_names or not has_known_rows(manifest, spec):
        return manifest
    spec = with_inherited_splits(spec)
    rows = with_column(manifest.rows, IS_PINNED, pa.repeat(False, len(manifest.rows)))
    if isinstance(manifest.published, Remainder):
        rows = _as_successors(rows, manifest.published, spec)
    manifest = dataclasses.replace(manifest, rows=rows)
    return _as_in_dataset(manifest, model_dataset(spec), spec) if spec.splits_from else manifest


def _as_successors(rows: pa.Table, dataset: Remainder, spec: Spec) -> pa.Table:
    """What the source itself says about a row comes first."""
    departing = dataset.departing(PLACE_COLUMNS).append_column(REPLACES, pa.array(dataset.leaving))
    was = matched(departing, match_rows(rows, departing, BY_CONTENT))
    is_dealt = pc.equal(rows["split"].fill_null("train"), "train").to_numpy()
    is_dealt &= ~rows["train_only"].fill_null(False).to_numpy()
    was_dealt = pc.is_in(_outer_splits(was), pa.array(["train", *spec.splits])).to_numpy()
    folds = rows["fold"] if spec.fold_column else was["fold"]
    rows = _pinned(rows, is_dealt & was_dealt, _outer_splits(was), folds)
    is_same = pc.equal(rows["digest"], was["digest"]).fill_null(False)
    return rows.append_column(REPLACES, was[REPLACES]).append_column(IS_SAME, is_same)


def _as_in_dataset(manifest: Manifest, dataset: Published, spec: Spec) -> Manifest:
    rows, known = manifest.rows, dataset.records(PLACE_COLUMNS)
    matches = match_rows(rows, known, BY_CONTENT)
    is_known, was = matches >= 0, matched(known, matches)
    place = f"--splits-from {dataset.folder}"
    if not (is_known.any() or manifest.published):
        raise DataError(
            f"{place} has none of the source's rows, by id or by content. Its ids are like "
            f"{known['id'][0]}, and the source's like {rows['id'][0]}. Check both paths."
        )
    # The dataset's own rejects are no news.
    is_new = ~is_known & pc.is_null(rows["reason"]).to_numpy()
    if (rejects := dataset.rejects(["source", "id"])) is not None:
        is_new &= match_rows(rows, rejects, BY_ID) < 0
    splits, warnings = _outer_splits(was), []
    is_overruled = pc.not_equal(rows["split"], splits).fill_null(False).to_numpy()
    is_overruled &= pc.not_equal(rows["split"], "train").fill_null(False).to_numpy()
    is_overruled &= ~rows[IS_PINNED].to_numpy()
    if ids := rows["id"].filter(is_overruled).to_pylist():
        warnings.append(
            f"The source puts {counted(len(ids), 'row')} in another split than {place} does, "
            f"which is followed: {first_few(ids)}."
        )
    if ids := rows["id"].filter(is_new).to_pylist():
        warnings += _unfollowed_columns(dataset, spec, f"{counted(len(ids), 'row')} ({ids[0]}...)")
    note = f"{is_known.sum():,} of {counted(len(rows), 'row')} keep their splits in {place}"
    return dataclasses.replace(
        manifest,
        rows=_pinned(rows, is_known, splits, pc.coalesce(was["fold"], rows["fold"])),
        notes=(*manifest.notes, note),
        warnings=(*manifest.warnings, *warnings),
    )


def _unfollowed_columns(dataset: Published, spec: Spec, new_rows: str) -> list[str]:
    """The source need not have the columns that the dataset's splits were made by."""
    was = dataset.info.spec
    start = f"--splits-from {dataset.folder} lacks {new_rows}, and was made with"
    if was["fold_column"] and not spec.has_folds:
        raise DataError(f"{start} --fold-column {was['fold_column']}. Give that too.")
    keys = [key for key in ("split_column", "group", "train_only") if was[key]]
    flags = ["--" + key.replace("_", "-") for key in keys if not getattr(spec, key)]
    return [f"{start} {flag}. Give that too, or they are placed without it." for flag in flags]


def _outer_splits(records: pa.Table) -> pa.ChunkedArray:
    """With the folds as parts of train, whatever they are written as."""
    return pc.if_else(pc.is_valid(records["fold"]), "train", records["split"])


def _pinned(rows: pa.Table, chosen: Flags, splits: Any, folds: Any) -> pa.Table:
    folds = pc.if_else(pc.equal(splits, "train"), folds, None)
    for name, values in (("split", splits), ("fold", folds), (IS_PINNED, True)):
        rows = with_column(rows, name, pc.if_else(chosen, values, rows[name]))
    return rows


def placed_otherwise(records: pa.Table, dataset: Published) -> Flags:
    """Which of the records `dataset` has in another split or fold."""
    known = dataset.records(PLACE_COLUMNS)
    was = matched(known, match_rows(records, known, BY_CONTENT))
    splits = pc.not_equal(_outer_splits(records), _outer_splits(was))
    folds = pc.not_equal(records["fold"].fill_null(-1), was["fold"])
    return np.asarray(splits.fill_null(False).to_numpy() | folds.fill_null(False).to_numpy())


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
