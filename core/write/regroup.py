"""Decides which record goes into which file after a sync.

The sync's own rows have been written to new files, as an append's are. A changed row now takes its
old record's place, records that are gone leave theirs, and small files are merged.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.format.info import ShardInfo
from shardmill.format.published import Positions, joined, read_tables
from shardmill.format.staging import StagedShard
from shardmill.format.workspace import Workspace
from shardmill.model.rows import LargeTable
from shardmill.spec import file_names
from shardmill.splits.known import REPLACES, match_rows, matched
from shardmill.tfrecord.segments import Compression
from shardmill.write.merging import FileSize, files_to_merge
from shardmill.write.naming import Made, template_of
from shardmill.write.plan import Plan, check_removals, split_order

_ROW_KEY = ["source", "row"]


@dataclass(frozen=True)
class Draft:
    """A file to be made of other files' records.

    Attributes:
        place: the published shard whose number it takes. With none, it comes after them all.
        sources: the shards that have its records, by where they lie.
        picks: for each record, its `home` among those, and its `position` in that.
        rank: its turn among the files that have no place.
        cap: the most bytes that a file may have.
    """

    split: str
    place: ShardInfo | None
    sources: tuple[ShardInfo, ...]
    picks: LargeTable
    rank: int
    compression: Compression
    cap: int | None


class Regrouping(NamedTuple):
    plan: Plan
    drafts: list[Draft]
    as_written: list[Made]


class _File(NamedTuple):
    """`records` are counted through the published shards, and then through the new ones."""

    place: ShardInfo | None
    records: Positions
    size: int


def regroup(plan: Plan, written: Iterable[StagedShard], workspace: Workspace) -> Regrouping:
    new = sorted(written, key=lambda shard: (split_order(shard.split), shard.info.index))
    if not plan.sync:
        return Regrouping(plan, [], [Made(shard, None, (0, 0)) for shard in new])
    old = plan.sync.dataset.info
    shards = [*old.shards, *(shard.where_it_lies for shard in new)]
    splits = [name for name, split in old.splits.items() for _ in split.shards]
    splits += [shard.split for shard in new]
    starts = np.cumsum([0, *(shard.records for shard in shards)])
    occupants, changed = _occupants(plan, shards, np.array(splits), starts, workspace)
    removed = len(plan.sync.dataset.departures) - changed
    check_removals(plan.sync.dataset, removed)

    files: dict[str, list[_File]] = {}
    for at, (split, shard) in enumerate(zip(splits, shards, strict=True)):
        own = occupants[starts[at] : starts[at + 1]]
        if len(own := own[own >= 0]):
            place = shard if at < len(old.shards) else None
            size = shard.bytes * len(own) // shard.records
            files.setdefault(split, []).append(_File(place, own, size))
    merged = _merge(files, plan)
    workspace.post(changed=changed, removed=removed, merged=merged)

    drafts, as_written, dropped = [], [], {old.final_name(shard) for shard in old.shards}
    for rank, (split, file) in enumerate((s, file) for s, each in files.items() for file in each):
        homes = np.searchsorted(starts, file.records, "right") - 1
        first = homes[0]
        if not np.array_equal(file.records, np.arange(starts[first], starts[first + 1])):
            used, numbers = np.unique(homes, return_inverse=True)
            sources = tuple(shards[home] for home in used)
            places = pa.table({"home": numbers, "position": file.records - starts[homes]})
            picks = LargeTable.of(places).stored_in(workspace.rows)
            storing = plan.compression, plan.spec.max_shard_size
            drafts.append(Draft(split, file.place, sources, picks, rank, *storing))
        elif first < len(old.shards):
            dropped.remove(old.final_name(shards[first]))
        else:
            as_written.append(Made(new[first - len(old.shards)], file.place, (rank, 0)))
    sync = dataclasses.replace(plan.sync, dropped=frozenset(dropped))
    return Regrouping(plan.changed(sync=sync), drafts, as_written)


def _occupants(
    plan: Plan,
    shards: Sequence[ShardInfo],
    splits: NDArray[np.str_],
    starts: Positions,
    workspace: Workspace,
) -> tuple[Positions, int]:
    """Which record will be in each record's place, or -1; and how many have a successor."""
    assert plan.sync
    dataset, successors = plan.sync.dataset, plan.sync.successors.read()
    occupants = np.arange(starts[-1])
    occupants[dataset.leaving] = -1
    tables = [shard.table for shard in shards[len(dataset.info.shards) :]]
    if not (tables and len(successors)):
        return occupants, 0
    rows = joined(read_tables(workspace.out, tables, _ROW_KEY))
    replaced = matched(successors, match_rows(rows, successors, [_ROW_KEY]))[REPLACES]
    new = dataset.info.records + np.flatnonzero(replaced.is_valid().to_numpy())
    old = replaced.drop_null().to_numpy()
    old_splits, new_splits = (splits[np.searchsorted(starts, at, "right") - 1] for at in (old, new))
    stays = old_splits == new_splits
    occupants[old[stays]], occupants[new[stays]] = new[stays], -1
    return occupants, len(new)


def _merge(files: dict[str, list[_File]], plan: Plan) -> int:
    """Changes `files`, and returns how many fewer they are."""
    assert plan.published
    sizes = {s: [FileSize(len(f.records), f.size) for f in each] for s, each in files.items()}
    before = sum(map(len, files.values()))
    for split, groups in files_to_merge(sizes, plan.spec, plan.published).items():
        each = files[split]
        if split in plan.splits and "index" not in file_names.placeholders(
            template_of(split, plan)
        ):
            groups = [list(range(len(each)))]
        kept = dict(enumerate(each))
        merged = [np.concatenate([kept.pop(at).records for at in group]) for group in groups]
        # The lowest numbers stay in use, unless that would change the order of the records.
        places = itertools.chain(*groups) if plan.spec.shuffle else (group[0] for group in groups)
        for at, records in zip(places, merged, strict=False):
            kept[at] = each[at]._replace(records=records)
        files[split] = [kept[at] for at in sorted(kept)]
    return before - sum(map(len, files.values()))
