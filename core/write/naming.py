"""Names a sync's files once they are made, so that the numbers and counts in the names are true."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardmill.format.info import ShardInfo
from shardmill.format.published import read_tables
from shardmill.format.staging import ShardName, StagedShard, stage_shard
from shardmill.format.workspace import Workspace
from shardmill.spec import file_names
from shardmill.storage import map_ahead
from shardmill.write.plan import Plan

# Published, or made by this run.
_Shard = ShardInfo | StagedShard


class Made(NamedTuple):
    """A file that waits for its name. Those without a `place` go in the order of `rank`."""

    shard: StagedShard
    place: ShardInfo | None
    rank: tuple[int, int]


def name_files(
    plan: Plan, made: Iterable[Made], workspace: Workspace
) -> tuple[Plan, list[StagedShard]]:
    """Stages every file under the name that is true of it, a published one too if that changes."""
    if not plan.sync:
        return plan, [each.shard for each in made]
    old, dropped = plan.sync.dataset.info, plan.sync.dropped
    made = sorted(made, key=lambda each: each.rank)
    named: list[tuple[ShardName, _Shard]] = []
    for split in dict.fromkeys([*old.splits, *(each.shard.split for each in made)]):
        published = old.splits[split].shards if split in old.splits else []
        kept = [shard for shard in published if old.final_name(shard) not in dropped]
        named += _named(split, kept, [each for each in made if each.shard.split == split], plan)
    file_names.check_distinct(name.file for name, _ in named)
    renamed = [(name, shard) for name, shard in named if not _is_published_as(name, shard)]
    dropped |= {old.final_name(shard) for _, shard in renamed if isinstance(shard, ShardInfo)}
    threads = workspace.storage.concurrency
    staged = list(map_ahead(lambda pair: _staged_as(*pair, workspace), renamed, threads))
    sync = dataclasses.replace(plan.sync, dropped=dropped)
    return plan.changed(sync=sync), staged


def _named(
    split: str, kept: list[ShardInfo], made: list[Made], plan: Plan
) -> Iterator[tuple[ShardName, _Shard]]:
    placed: list[tuple[ShardInfo, _Shard]] = [(shard, shard) for shard in kept]
    placed += [(each.place, each.shard) for each in made if each.place]
    placed.sort(key=lambda pair: pair[0].index)
    further = [each.shard for each in made if not each.place]
    template, total = template_of(split, plan), len(placed) + len(further)
    has_total = "total" in file_names.placeholders(template)
    index = plan.spec.first_index - 1
    for place, shard in placed:
        records = shard.records if isinstance(shard, ShardInfo) else shard.info.records
        # Beside a total, the numbers can have no gaps.
        index = index + 1 if has_total else place.index
        file = place.file
        if has_total or records != place.records:
            file = file_names.file_name(
                template_of(split, plan, as_built=True), split, index, records, total
            )
        yield ShardName(split, index, file), shard
    for number, each in enumerate(further, max(index + 1, plan.spec.first_index)):
        file = file_names.file_name(template, split, number, each.info.records, total)
        yield ShardName(split, number, file), each


def template_of(split: str, plan: Plan, *, as_built: bool = False) -> str:
    assert plan.published
    was, splits = plan.published.spec["file_name"], {*plan.published.splits, *plan.splits}
    templates = was if as_built and isinstance(was, dict) else plan.spec.file_name
    return file_names.template_for(split, splits, templates, plan.spec.gzip)


def _is_published_as(name: ShardName, shard: _Shard) -> bool:
    return isinstance(shard, ShardInfo) and (shard.index, shard.file) == (name.number, name.file)


def _staged_as(name: ShardName, shard: _Shard, workspace: Workspace) -> StagedShard:
    if isinstance(shard, ShardInfo):
        found, place = shard, f"{workspace.staged}/{name.split}-{name.number}-{shard.crc32}"
        workspace.storage.link(workspace.path(shard.file), workspace.path(place))
    elif (shard.info.index, shard.info.file) == (name.number, name.file):
        return shard
    else:
        found = shard.where_it_lies
        place = found.file
    entries = next(read_tables(workspace.out, [found.table]))
    return stage_shard(name, place, found.bytes, int(found.crc32, 16), entries, workspace)
