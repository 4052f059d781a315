"""The one kind of change to a dataset's records, and its commit."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from itertools import chain
from typing import Any, Self

import pyarrow as pa

from shardmill import hashing
from shardmill.commit.departures import forget_exported_images, warn_of_moves, without_shards
from shardmill.commit.duplicates import stage_duplicates, stage_near_duplicates
from shardmill.commit.exports import carry_exports
from shardmill.commit.journal import attempts, settle
from shardmill.commit.publish import publish, remove_report
from shardmill.errors import DataError, refuse_warnings
from shardmill.format import runs
from shardmill.format.info import (
    MIXED,
    ClassInfo,
    DatasetInfo,
    FileInfo,
    ObjectCounts,
    ShardInfo,
    SplitInfo,
)
from shardmill.format.losses import add_up, is_harmful, loss_warnings
from shardmill.format.objects import RECORD_COLUMNS, REJECTED, account_for_objects, count_given
from shardmill.format.published import Published, read_tables
from shardmill.format.snapshot import Replaced, Snapshot
from shardmill.format.staging import StagedFile, StagedShard, stage_file
from shardmill.format.workspace import News, Workspace
from shardmill.images.libraries import codec_versions
from shardmill.spec.model import stored_form
from shardmill.splits.assign import ALGORITHM_VERSION
from shardmill.wording import first_few
from shardmill.write.plan import Plan, split_order
from shardmill.write.rejects import stage_rejects


@dataclass(frozen=True)
class Revision:
    """Keeps these shards and adds those, on top of one generation.

    A build, an overwrite, an append and a sync differ only in what they keep and what they
    replace. A sync keeps all but the shards that it has `dropped`.
    """

    replaces: Replaced
    kept: DatasetInfo | None
    added: Sequence[StagedShard]
    plan: Plan

    @classmethod
    def of(cls, plan: Plan, shards: Iterable[StagedShard], replaces: int = 0) -> Self:
        """`replaces` is the generation, for a plan that does not say what it replaces."""
        added = sorted(shards, key=lambda shard: (split_order(shard.split), shard.info.index))
        generation = replaces or (plan.published.generation if plan.published else 0)
        return cls(plan.replaces or Replaced(generation), plan.published, added, plan)

    @property
    def generation(self) -> int:
        return self.replaces.generation + 1

    @property
    def dropped(self) -> frozenset[str]:
        return self.plan.sync.dropped if self.plan.sync else frozenset()

    @property
    def spec(self) -> dict[str, Any]:
        """A key that an append changed is true of only some of the files, so it matches no spec."""
        spec = stored_form(self.plan.spec)
        old = {"near_duplicates": None} | self.kept.spec if self.kept else {}
        return {key: now if old.get(key, now) == now else MIXED for key, now in spec.items()}

    def applies_to(self, base: Snapshot) -> bool:
        has_its_shards = not self.kept or _contents(base.info) == _contents(self.kept)
        return base.generation == self.replaces.generation and has_its_shards

    def led_to(self, info: DatasetInfo) -> bool:
        """Whether this very commit has been made, by another attempt or by another run like it."""
        plan, ours = self.plan, {_identity(shard.info.file, shard.info) for shard in self.added}
        kept = {each for each in _contents(self.kept) if each[0] not in self.dropped}
        return (
            (info.generation, info.records + info.rejected) == (self.generation, plan.dataset_rows)
            and _contents(info) == ours | kept
            and info.class_numbers == plan.classes
            and (info.spec, tuple(info.functions)) == (self.spec, plan.functions)
        )


def commit(revision: Revision, workspace: Workspace) -> DatasetInfo:
    """Safe to repeat, also at the same time."""
    workspace.post(is_committing=True)
    now = settle(workspace)
    for _ in attempts(workspace):
        if now.info and revision.led_to(now.info):
            _require_whole(now)
            # An attempt that comes second may have staged its side files anew.
            runs.discard([workspace])
            return now.info
        try:
            now = _commit_onto(now, revision)
        except (DataError, FileNotFoundError):
            # Another attempt may have taken the names, or cleared the work, by succeeding.
            if now.is_settled():
                raise
            now = settle(workspace)
    raise AssertionError


def _commit_onto(base: Snapshot, revision: Revision) -> Snapshot:
    workspace, old = base.workspace, base.info
    runs.require_ticket(workspace)
    if not revision.applies_to(base):
        if revision.plan.replaces or revision.kept:
            raise runs.OvertakenError.at(workspace.out)
        raise runs.OvertakenError(
            f"{workspace.out} is at generation {base.generation}, and CommitDataset has "
            f"replaces={revision.replaces.generation}. Unless this run was overtaken by another, "
            f"give replaces={base.generation}, or use BuildDataset with overwrite=True."
        )
    if revision.kept:
        _require_whole(base)
        # The plan may have seen it in the middle of a commit, with files where they were staged.
        assert old is not None
        kept = Published(workspace.out, old).recounted()
        if revision.dropped:
            kept = without_shards(Published(workspace.out, kept), revision.dropped)
        revision = dataclasses.replace(revision, kept=kept)
    info, staged = _describe(revision, workspace)
    tables = _tables(info.splits, staged)
    warnings = _new_loss_warnings(old if revision.kept else None, info)
    if old:
        info, lost_exports = carry_exports(old, info, staged, workspace)
        warnings += lost_exports
        if not revision.kept:
            warnings += warn_of_moves(Published(workspace.out, old), tables)
        elif emptied := [name for name in old.splits if name not in info.splits]:
            warnings.append(f"No record is left in {first_few(emptied)}.")
    if revision.plan.strict:
        refuse_warnings(warnings)
    _warn(warnings, workspace)
    # First, so that no kill leaves what shows the old records beside the new ones.
    remove_report(base)
    drops_records = revision.dropped or not revision.kept
    if old and drops_records and revision.plan.spec.export_images and base.is_settled():
        forget_exported_images(revision.plan, Published(workspace.out, old), tables)
    return publish(info, staged, base, revision.replaces)


def _require_whole(settled: Snapshot) -> None:
    if settled.info and (pending := settled.info.pending_renames):
        raise DataError(
            f"Files of the dataset in {settled.workspace.out} were lost or damaged in the middle "
            f"of a commit, among {first_few(pending.values())}. Build it again with --overwrite."
        )


def _new_loss_warnings(old: DatasetInfo | None, info: DatasetInfo) -> list[str]:
    """An append or a sync does not repeat those to which it has added nothing."""
    harmful = [each for each in old.conversions if is_harmful(each, old.records)] if old else []
    known = {(each.key, each.kind): each.records for each in harmful}
    grown = (
        each for each in info.conversions if each.records > known.get((each.key, each.kind), 0)
    )
    return [*loss_warnings(grown, info.records)]


def _warn(warnings: Sequence[str], workspace: Workspace) -> None:
    if warnings:
        earlier = (workspace.news() or News()).late_warnings
        workspace.post(late_warnings=tuple(dict.fromkeys((*earlier, *warnings))))


def _contents(info: DatasetInfo | None) -> set[tuple[str, ...]]:
    return {_identity(info.final_name(shard), shard) for shard in info.shards} if info else set()


def _identity(name: str, shard: ShardInfo) -> tuple[str, ...]:
    return name, shard.crc32, shard.table.crc32


def _describe(revision: Revision, workspace: Workspace) -> tuple[DatasetInfo, dict[str, str]]:
    plan, old, shards = revision.plan, revision.kept, revision.added
    rejects, side_files = stage_rejects(workspace)
    splits, rows = _splits(revision), plan.rows + len(plan.rejected)
    records, rejected = sum(split.records for split in splits.values()), len(rejects)
    if lost := plan.dataset_rows - records - rejected:
        raise DataError(
            f"{rows:,} rows went in, but {rows - rejected - lost:,} records and "
            f"{rejected:,} rejects came out, so nothing was committed. Between PlanShards and "
            "WriteShards, mark a row as a reject instead of dropping it, "
            'with sample.rejected(shardmill.Reject("why")).'
        )
    staged = {name: place for shard in shards for name, place in shard.staged.items()}
    tables = _tables(splits, staged)
    duplicates, listing = stage_duplicates(tables, plan.label_type, workspace)
    near_duplicates = None
    if plan.likeness:
        found = stage_near_duplicates(plan.likeness, tables, rejects, plan.label_type, workspace)
        near_duplicates, listing = found[0], [*listing, *found[1]]
    objects, object_files = _stage_objects(revision, tables, rejects, workspace)
    side_files += [*listing, *object_files]
    source_sum = sum(shard.source_sum for shard in shards)
    source_sum += int(old.fingerprints["source"], 16) if old else 0
    spec, features = revision.spec, plan.layout.describe()
    info = DatasetInfo(
        format_version=plan.layout.format_version,
        generation=revision.generation,
        compression="gzip" if plan.spec.gzip else "none",
        records=records,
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
        near_duplicates=near_duplicates,
        objects=objects,
        conversions=add_up(chain(old.conversions if old else (), *(s.losses for s in shards))),
        side_files=[file.info for file in side_files],
        appends=old.appends + (not revision.dropped) if old else 0,
        syncs=old.syncs + bool(revision.dropped) if old else 0,
        spec=spec,
        functions=list(plan.functions),
        fingerprints={
            "spec": hashing.fingerprint([spec, features]),
            "source": f"{source_sum % 2**64:016x}",
        },
        versions={
            "shardmill": metadata.version("shardmill"),
            "splits": str(ALGORITHM_VERSION),
            "zlib-ng": metadata.version("zlib-ng"),
            **codec_versions(antialias=plan.spec.antialias),
        },
    )
    info.fingerprints["description"] = info.checksum
    return info, staged | {file.info.file: file.staged for file in side_files}


def _tables(splits: Mapping[str, SplitInfo], staged: Mapping[str, str]) -> list[FileInfo]:
    """The records tables, by where they lie."""
    tables = (shard.table for split in splits.values() for shard in split.shards)
    return [each.model_copy(update={"file": staged.get(each.file, each.file)}) for each in tables]


def _stage_objects(
    revision: Revision, tables: Sequence[FileInfo], rejects: pa.Table, workspace: Workspace
) -> tuple[ObjectCounts | None, list[StagedFile]]:
    plan, old = revision.plan, revision.kept.objects if revision.kept else None
    if plan.label_type != "objects":
        return None, []
    # An append has read the earlier rejects again.
    given = plan.objects + (old.given - old.dropped.get(REJECTED, 0) if old else 0)
    if plan.sync:
        given -= count_given(plan.sync.dataset.departing(RECORD_COLUMNS))
    records = read_tables(workspace.out, tables, RECORD_COLUMNS)
    counts, files = account_for_objects(given, records, rejects, plan.classes)
    dropped = sum(counts.dropped.values())
    if counts.written + dropped != given:
        raise DataError(
            f"{given:,} objects went in, but {counts.written:,} were written and {dropped:,} "
            "dropped, so nothing was committed. No step of your own may add or remove any."
        )
    if given and not counts.written:
        fix = "Check the boxes' coordinates, --box-format and --fit."
        if REJECTED in counts.dropped:
            fix = f"The first reject is {rejects['id'][0]}: {rejects['detail'][0]}."
        raise DataError(f"No object is left, so nothing was committed: {counts}. {fix}")
    return counts, [stage_file(name, data, workspace) for name, data in files.items()]


def _splits(revision: Revision) -> dict[str, SplitInfo]:
    """The kept splits, if any, with the new shards among theirs."""
    plan, old, shards = revision.plan, revision.kept.splits if revision.kept else {}, revision.added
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
            shards=sorted(files, key=lambda file: file.index),
        )
    return splits
