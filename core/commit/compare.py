"""Compares a source and a spec with the dataset that is already there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.commit.refusals import Ids
from shardmill.features.inferred import covering
from shardmill.format.entries import origins_of
from shardmill.format.info import DatasetInfo, FunctionInfo
from shardmill.format.published import Positions, Published
from shardmill.model.fetch import (
    columns_to_load,
    contents_differ,
    stamps_differ,
    unpacked,
    with_copies,
)
from shardmill.model.samples import Origin
from shardmill.model.stamps import confirmed
from shardmill.sources.inheriting import model_dataset
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.spec.model import default_of, stored_form
from shardmill.spec.options import FREE_ON_APPEND, IN_ROWS, STORED_IF_GIVEN, keys_with
from shardmill.splits.known import BY_CELLS, PLACE_COLUMNS, Hashes, RowKeys, placed_otherwise
from shardmill.tables.cells import Flags, to_flags
from shardmill.wording import first_few

_BATCH_ROWS = 1 << 16
_MAYBE_OUT_OF_MEMORY = (
    "Insufficient memory|Out of memory|decoder error -[29]|could not create decoder object"
    "|failed to read next frame|Decoding of color planes failed"
)


@dataclass(frozen=True)
class RowChanges:
    """The rows that differ.

    Attributes:
        mended: were rejects, and are not what they were.
        misplaced: are in another split or fold than --splits-from has them in.
        records: for each row, the position of the record that is still true to it, or -1.
        is_mended, has_record: for each row. The record need not be true to it.
    """

    added: Ids
    changed: Ids
    mended: Ids
    vanished: Ids
    misplaced: Ids
    reordered: bool
    records: Positions
    is_mended: Flags
    has_record: Flags


class _Entries(NamedTuple):
    """What is compared of a dataset's records and rejects, as a few numbers each."""

    names: Hashes
    cells: Hashes
    stamps: Hashes
    has_stamp: Flags
    numbers: Positions
    strata: NDArray[np.int32]

    @classmethod
    def of(cls, published: Published, strata: pa.Array) -> "_Entries":
        columns = [*BY_CELLS[0], "stamp", "row", "stratum"]
        batches = [
            (
                *RowKeys.of(batch),
                batch["stamp"].fill_null(0).to_numpy(),
                pc.is_valid(batch["stamp"]).to_numpy(),
                batch["row"].to_numpy(),
                _codes(batch["stratum"], strata),
            )
            for batch in published.entry_batches(columns)
        ]
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


def spec_differences(info: DatasetInfo, spec: Spec, appending: bool) -> list[str]:
    ignored = keys_with(IN_ROWS, FREE_ON_APPEND) if appending else keys_with(IN_ROWS)
    # A key that a later release added counts as having had its default.
    defaults = stored_form(Spec()) | {key: default_of(key) for key in keys_with(STORED_IF_GIVEN)}
    was, now = defaults | info.spec, defaults | stored_form(spec)
    return [
        f"{key} was {_shown(was[key])} and is now {_shown(value)}"
        for key, value in now.items()
        if key not in ignored and was[key] != value
    ]


def _shown(value: object) -> str:
    return "not set" if value in (None, {}, []) else repr(value)


def function_differences(was: Sequence[FunctionInfo], now: Sequence[FunctionInfo]) -> list[str]:
    if [(f.role, f.identity) for f in was] == [(f.role, f.identity) for f in now]:
        return []
    before, after = ([f"the {each.role} {each.name}" for each in side] for side in (was, now))
    if before != after:
        before_text, after_text = (", ".join(s) or "no code of your own" for s in (before, after))
        return [f"its records went through {before_text}, and would now go through {after_text}"]
    return [
        f"{name} has changed: its code, or a value that it uses"
        for name, old, new in zip(after, was, now, strict=True)
        if old.identity != new.identity
    ]


def layout_differences(info: DatasetInfo, manifest: Manifest, appending: bool) -> list[str]:
    assert manifest.layout is not None
    was, now = info.layout.describe(), manifest.layout.describe()
    if appending and manifest.copying:
        # A description that was inferred may loosen, as long as it fits the old records.
        old = {field.key: field for field in info.layout.fields}
        looser = (
            f for f in manifest.layout.fields if f.key in old and covering(old[f.key], f) == f
        )
        was |= {field.key: now[field.key] for field in looser}
    differences = [
        f"the feature {key!r} was {was.get(key, 'absent')} and is now {now.get(key, 'absent')}"
        for key in was | now
        if was.get(key) != now.get(key)
    ]
    if info.label_type != manifest.label_type:
        differences.append(
            f"labels were of type {info.label_type} and are now {manifest.label_type}"
        )
    numbers = info.class_numbers
    names = numbers if appending else numbers | manifest.classes
    if moved := [name for name in names if numbers.get(name) != manifest.classes.get(name)]:
        differences.append(f"classes are new, gone or numbered differently: {first_few(moved)}")
    return differences


def compare_rows(manifest: Manifest, published: Published, spec: Spec, scratch: str) -> RowChanges:
    """Looks at sizes and times first, and reads only the files where those differ."""
    rows, record_count = manifest.rows, published.info.records
    keys, strata = RowKeys.of(rows), pc.unique(rows["stratum"])
    known = _Entries.of(published, strata)
    known_keys = RowKeys(known.names, known.cells)
    # A row without a match has -1, which is a position too. So each use goes with `is_known`.
    matches = keys.positions_in(known_keys)
    is_known = matches >= 0
    was_record = has_record = is_known & (matches < record_count)
    if (is_known & ~was_record).any():
        has_record = keys.positions_in(known_keys.first(record_count)) >= 0
    is_gone = np.ones(len(known.names), np.bool_)
    is_gone[matches[is_known]] = False

    differs = is_known & (keys.cells != known.cells[matches])
    first_build = published.info.is_as_built
    if first_build and is_known.all() and not is_gone.any():
        if not differs.any():
            differs = _codes(rows["stratum"], strata) != known.strata[matches]
        if manifest.label_type == "objects":
            # Tools number their images anew in each export, which must not hinder an append.
            numbers = published.records(["source_id"])["source_id"].to_numpy()
            now = rows["source_id"].to_numpy()[was_record]
            differs[was_record] |= now != numbers[matches[was_record]]
    keeps_order = first_build and not spec.shuffle
    reordered = (
        keeps_order and (is_known & (rows["row"].to_numpy() != known.numbers[matches])).any()
    )
    stamps, has_stamp = known.stamps[matches], is_known & known.has_stamp[matches]
    del keys, known, known_keys

    suspects = _with_other_stamps(manifest, stamps, has_stamp)
    differs |= _with_other_contents(manifest, suspects, published, matches, scratch)
    is_misplaced = np.zeros(len(rows), np.bool_)
    if spec.splits_from:
        elsewhere = placed_otherwise(published.records(PLACE_COLUMNS), model_dataset(spec))
        is_misplaced[was_record] = elsewhere[matches[was_record]] & ~differs[was_record]
    is_true = was_record & ~differs & ~is_misplaced & pc.is_null(rows["reason"]).to_numpy()
    return RowChanges(
        added=_ids(rows, ~is_known),
        changed=_ids(rows, differs & was_record),
        mended=_ids(rows, differs & ~was_record),
        vanished=_ids_of_entries(published, is_gone),
        misplaced=_ids(rows, is_misplaced),
        reordered=bool(reordered),
        records=np.where(is_true, matches, -1),
        is_mended=differs & ~was_record,
        has_record=has_record,
    )


def doubtful_rejects(published: Published) -> Ids:
    """The ids of images that the first release may have called corrupt when memory ran out."""
    if not published.info.is_from_first_release:
        return Ids()
    if (rejects := published.rejects(["id", "detail"])) is None:
        return Ids()
    doubtful = pc.match_substring_regex(rejects["detail"], _MAYBE_OUT_OF_MEMORY)
    return _ids(rejects, to_flags(doubtful))


def _codes(cells: pa.ChunkedArray, values: pa.Array) -> NDArray[np.int32]:
    """Null is a value like any other."""
    return np.asarray(pc.index_in(cells.cast(values.type), values).fill_null(-1).to_numpy())


def _ids(rows: pa.Table, chosen: Flags) -> Ids:
    positions = np.flatnonzero(chosen)
    return Ids(len(positions), [rows["id"][at].as_py() for at in positions[: Ids.SHOWN].tolist()])


def _ids_of_entries(published: Published, chosen: Flags) -> Ids:
    if not len(positions := np.flatnonzero(chosen)):
        return Ids()
    return Ids(
        len(positions), published.entries_at(positions[: Ids.SHOWN], ["id"])["id"].to_pylist()
    )


def _batches(rows: pa.Table, chosen: Flags) -> Iterator[tuple[Positions, pa.Table]]:
    """The chosen rows with their positions. To take them from the whole table would copy it."""
    for start in range(0, len(rows), _BATCH_ROWS):
        if len(own := np.flatnonzero(chosen[start : start + _BATCH_ROWS])):
            yield start + own, rows.slice(start, _BATCH_ROWS).take(own)


def _with_other_stamps(manifest: Manifest, stamps: Hashes, has_stamp: Flags) -> Flags:
    blobs, suspects = manifest.blobs, np.zeros(len(stamps), np.bool_)
    rows = manifest.rows.select(blobs.columns)
    for positions, batch in _batches(rows, has_stamp & ~confirmed(rows, stamps, has_stamp, blobs)):
        origins = list(map(Origin, stamps[positions].tolist()))
        suspects[positions[stamps_differ(batch.to_pylist(), origins, blobs)]] = True
    return suspects


def _with_other_contents(
    manifest: Manifest, suspects: Flags, published: Published, matches: Positions, scratch: str
) -> Flags:
    """Those of the suspects that have not only been touched or copied."""
    differs = np.zeros(len(suspects), np.bool_)
    if not suspects.any():
        return differs
    blobs, wanted = manifest.blobs, np.sort(matches[suspects])
    entries = published.entries_at(wanted, Origin._fields).combine_chunks()
    readable = unpacked(blobs, scratch)
    for positions, batch in _batches(columns_to_load(manifest.rows, blobs), suspects):
        were = origins_of(entries.take(np.searchsorted(wanted, matches[positions])))
        rows = with_copies(batch, blobs, scratch).to_pylist()
        differs[positions[contents_differ(rows, were, readable, range(len(rows)))]] = True
    return differs
