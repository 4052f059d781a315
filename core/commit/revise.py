"""Describes a run's staged shards in dataset.json, and publishes them."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import metadata
from typing import Any

from shardmill import hashing
from shardmill.commit.exports import carry_exports
from shardmill.commit.journal import attempts, settle
from shardmill.commit.publish import publish, remove_report
from shardmill.errors import DataError
from shardmill.format import runs
from shardmill.format.info import ClassInfo, DatasetInfo, ShardInfo, SplitInfo
from shardmill.format.snapshot import Snapshot
from shardmill.format.staging import StagedShard
from shardmill.format.workspace import News, Workspace
from shardmill.images.libraries import codec_versions
from shardmill.spec.model import stored_form
from shardmill.splits.assign import ALGORITHM_VERSION
from shardmill.splits.duplicates import stage_duplicates
from shardmill.wording import first_few
from shardmill.write.plan import Plan, split_order
from shardmill.write.rejects import stage_rejects


def commit_dataset(
    plan: Plan, shards: Iterable[StagedShard], workspace: Workspace, replaces: int
) -> DatasetInfo:
    """Safe to repeat, also at the same time.

    Args:
        replaces: the generation that the run started from; 0 for none.
    """
    ordered = sorted(shards, key=lambda shard: (split_order(shard.split), shard.info.index))
    workspace.post(is_committing=True)
    now = settle(workspace)
    for _ in attempts(workspace):
        if now.info and _is_result(now.info, plan, ordered, replaces):
            _require_whole(now)
            # An attempt that comes second may have staged its side files anew.
            runs.discard([workspace])
            return now.info
        try:
            now = _commit_onto(now, plan, ordered, replaces)
        except (DataError, FileNotFoundError):
            # Another attempt may have taken the names, or cleared the work, by succeeding.
            if now.is_settled():
                raise
            now = settle(workspace)
    raise AssertionError


def _commit_onto(
    base: Snapshot, plan: Plan, shards: Sequence[StagedShard], replaces: int
) -> Snapshot:
    workspace, old = base.workspace, base.info
    runs.require_ticket(workspace)
    lost_its_shards = plan.published and not (old and _contents(old) == _contents(plan.published))
    if base.generation != replaces or lost_its_shards:
        raise runs.OvertakenError.at(workspace.out)
    if plan.published:
        _require_whole(base)
        # The plan may have seen it in the middle of a commit, with files where they were staged.
        plan = dataclasses.replace(plan, published=old)
    info, staged = _describe(plan, shards, workspace, replaces + 1)
    if old:
        info, warnings = carry_exports(old, info, staged, workspace)
        _warn(warnings, workspace)
    # First, so that no kill leaves the old dataset's report beside the new one.
    remove_report(base)
    return publish(info, staged, base)


def _require_whole(settled: Snapshot) -> None:
    if settled.info and (pending := settled.info.pending_renames):
        raise DataError(
            f"Files of the dataset in {settled.workspace.out} were lost or damaged in the middle "
            f"of a commit, among {first_few(pending.values())}. Build it again with --overwrite."
        )


def _warn(warnings: Sequence[str], workspace: Workspace) -> None:
    if warnings:
        earlier = (workspace.news() or News()).late_warnings
        workspace.post(late_warnings=tuple(dict.fromkeys((*earlier, *warnings))))


def _is_result(info: DatasetInfo, plan: Plan, shards: Sequence[StagedShard], replaces: int) -> bool:
    """Whether this very commit has been made, by another attempt or by another run like it."""
    ours = {_identity(shard.info.file, shard.info) for shard in shards}
    kept = _contents(plan.published) if plan.published else set()
    return (
        (info.generation, info.records + info.rejected) == (replaces + 1, plan.dataset_rows)
        and _contents(info) == ours | kept
        and {each.name: each.number for each in info.classes} == plan.classes
        and info.spec == _spec_of(plan)
    )


def _contents(info: DatasetInfo) -> set[tuple[str, ...]]:
    return {_identity(info.final_name(shard), shard) for shard in info.shards}


def _identity(name: str, shard: ShardInfo) -> tuple[str, ...]:
    return name, shard.crc32, shard.table.crc32


def _spec_of(plan: Plan) -> dict[str, Any]:
    """A key that an append changed is true of only some of the files, so it matches no spec."""
    spec = stored_form(plan.spec)
    old = plan.published.spec if plan.published else {}
    return {
        key: value if old.get(key, value) == value else "(mixed)" for key, value in spec.items()
    }


def _describe(
    plan: Plan, shards: Sequence[StagedShard], workspace: Workspace, generation: int
) -> tuple[DatasetInfo, dict[str, str]]:
    old = plan.published
    rejected, side_files = stage_rejects(workspace)
    written = sum(shard.info.records for shard in shards)
    if written + rejected != plan.rows + len(plan.rejects):
        raise DataError(
            f"{plan.rows + len(plan.rejects):,} rows went in, but {written:,} records and "
            f"{rejected:,} rejects came out, so nothing was committed. Between PlanShards and "
            "WriteShards, mark a row as a reject instead of dropping it."
        )
    staged = {name: place for shard in shards for name, place in shard.staged.items()}
    splits = _splits(plan, shards)
    tables = [
        shard.table.model_copy(update={"file": staged.get(shard.table.file, shard.table.file)})
        for split in splits.values()
        for shard in split.shards
    ]
    duplicates, listing = stage_duplicates(tables, workspace)
    side_files += listing
    source_sum = sum(shard.source_sum for shard in shards)
    source_sum += int(old.fingerprints["source"], 16) if old else 0
    spec, features = _spec_of(plan), plan.layout.describe()
    info = DatasetInfo(
        generation=generation,
        compression="gzip" if plan.spec.gzip else "none",
        records=sum(split.records for split in splits.values()),
        rejected=rejected,
        reencoded=sum(shard.reencoded for shard in shards) + (old.reencoded if old else 0),
        features=features,
        label_type=plan.label_type,
        classes=[
            ClassInfo(
                name=name,
                number=number,
                records=sum(s.classes.get(name, 0) for s in splits.values()),
            )
            for name, number in plan.classes.items()
        ],
        splits=splits,
        duplicates=duplicates,
        side_files=[file.info for file in side_files],
        appends=old.appends + 1 if old else 0,
        spec=spec,
        fingerprints={
            "spec": hashing.fingerprint([spec, features]),
            "source": f"{source_sum % 2**64:016x}",
        },
        versions={
            "shardmill": metadata.version("shardmill"),
            "splits": str(ALGORITHM_VERSION),
            "zlib-ng": metadata.version("zlib-ng"),
            **codec_versions(),
        },
    )
    info.fingerprints["description"] = info.checksum
    return info, staged | {file.info.file: file.staged for file in side_files}


def _splits(plan: Plan, shards: Sequence[StagedShard]) -> dict[str, SplitInfo]:
    """The published splits, if any, with the new shards after theirs."""
    old = plan.published.splits if plan.published else {}
    class_names = {number: name for name, number in plan.classes.items()}
    splits = {}
    for name in sorted({*old, *(shard.split for shard in shards)}, key=split_order):
        files = list(old[name].shards) if name in old else []
        classes = Counter(old[name].classes if name in old else {})
        for shard in (shard for shard in shards if shard.split == name):
            files.append(shard.info)
            classes.update({class_names[number]: count for number, count in shard.classes.items()})
        splits[name] = SplitInfo(
            records=sum(file.records for file in files),
            classes={each: classes[each] for each in plan.classes if each in classes},
            shards=files,
        )
    return splits
