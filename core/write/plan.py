"""Orders the rows and cuts them into files and units."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill import hashing
from shardmill.errors import DataError, UsageError, suggest
from shardmill.features.layout import Layout
from shardmill.format.entries import entries_of_rows
from shardmill.format.info import STEP, DatasetInfo, FunctionInfo
from shardmill.format.published import Remainder
from shardmill.format.snapshot import Replaced
from shardmill.images.libraries import codec_versions
from shardmill.model.blobs import Blobs
from shardmill.model.columns import LabelKind
from shardmill.model.rows import LargeTable, Likeness, store_rows
from shardmill.model.units import Unit, UnitHead
from shardmill.sources.labels.columns import Remedy
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec, file_names
from shardmill.spec.model import record_settings
from shardmill.splits.assign import dealt_splits, sorted_codes
from shardmill.splits.known import REPLACES
from shardmill.tables import cells
from shardmill.tfrecord.segments import DEFAULT_GZIP_LEVEL, Compression, segment_bytes_for
from shardmill.wording import counted
from shardmill.write.counts import count_files, even_parts
from shardmill.write.merging import with_file_options

# Enough units to keep many workers even, and few enough that each one's files cost little.
_UNITS_WANTED = 128
_MIN_UNIT_ROWS, _MAX_UNIT_ROWS = 8, 512
_ARRAY_UNIT_BYTES, _MAX_ARRAY_UNIT_ROWS = 8 << 20, 4096
# With this many files to a worker, one file more or less hardly unbalances them.
_FILES_PER_WORKER = 16


@dataclass(frozen=True)
class SplitPlan:
    """A split's new files.

    Attributes:
        parts: rows per file, or all rows as one part. No unit straddles two.
        is_fixed: whether each part is one file; if not, files are cut by size.
    """

    parts: tuple[int, ...]
    is_fixed: bool
    template: str
    first_index: int


@dataclass(frozen=True, eq=False)
class Sync:
    """What a sync does besides writing its rows.

    Attributes:
        successors: the `source` and `row` of each row that `replaces` a record.
        dropped: the published shards that go, once the files have been regrouped.
    """

    dataset: Remainder
    successors: LargeTable
    dropped: frozenset[str] = frozenset()

    def stored_in(self, folder: str | None) -> "Sync":
        return Sync(self.dataset.stored_in(folder), self.successors.stored_in(folder), self.dropped)


@dataclass(frozen=True, eq=False)
class Plan:
    """What a run will write, without the rows themselves.

    Attributes:
        spec: The spec, with the source's defaults filled in.
        layout: The keys of a record.
        label_type: The kind of label, as in `--label-type`, or "objects".
        classes: Each class's number, by its name.
        splits: How each split is divided into shards.
        rows: The number of rows to read.
        rejects: The rows that were rejected before any file was read. This may be read from a
            file, which the commit deletes.
        published: The description of the dataset that the rows are added to, if any.
        compression: How the shards are compressed.
        notes: What was detected automatically.
        warnings: The warnings about the source and the splits.
        unit_keys: The fingerprints of the `Unit`s, by which an interrupted run's work is found.

    Internal:
        rejected: where `rejects` are kept.
        replaces: None if that is left to `CommitDataset`'s argument.
        functions: the user's code that the records go through.
        strict: whether a warning fails the run.
        objects: how many the rows have, rejects included.
        likeness: which images look alike, if they were searched.
    """

    spec: Spec
    layout: Layout
    label_type: LabelKind
    classes: Mapping[str, int]
    splits: Mapping[str, SplitPlan]
    rejects: pa.Table
    published: DatasetInfo | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    unit_keys: frozenset[str] = frozenset()
    _: KW_ONLY
    replaces: Replaced | None = None
    functions: tuple[FunctionInfo, ...] = ()
    strict: bool = False
    remedy: Remedy | None = None
    objects: int = 0
    sync: Sync | None = None
    likeness: Likeness | None = None

    if TYPE_CHECKING:
        rejected: LargeTable = field(init=False)

    @property
    def rows(self) -> int:
        """How many rows are to be read."""
        return sum(sum(split.parts) for split in self.splits.values())

    @property
    def dataset_rows(self) -> int:
        """How many records and rejects the dataset will have, with those that an append keeps."""
        kept = self.published.records if self.published else 0
        leaving = len(self.sync.dataset.departures) if self.sync else 0
        return self.rows + len(self.rejected) + kept - leaving

    @property
    def compression(self) -> Compression:
        if not self.spec.gzip:
            return Compression()
        if self.spec.gzip_level is not None:
            return Compression(self.spec.gzip_level)
        return Compression(DEFAULT_GZIP_LEVEL, probe=self.layout.has_encoded_images)

    def stored_in(self, folder: str | None) -> "Plan":
        """With all that grows with the rows in files, so that it can be an element."""
        sync = self.sync and self.sync.stored_in(folder)
        return replace(self, rejects=self.rejected.stored_in(folder), sync=sync)

    def changed(self, **fields: Any) -> "Plan":
        """Unlike `dataclasses.replace`, this leaves the rejects where they are."""
        return replace(self, rejects=self.rejected, **fields)


def _keep_rejects(plan: Plan, rejects: pa.Table | LargeTable) -> None:
    vars(plan)["rejected"] = rejects if isinstance(rejects, LargeTable) else LargeTable.of(rejects)


Plan.rejects = property(lambda plan: plan.rejected.read(), _keep_rejects)


def plan_shards(manifest: Manifest, spec: Spec) -> Plan:
    """Plans the files of a manifest whose splits are assigned."""
    assert manifest.layout is not None
    rejected = cells.marked(pc.is_valid, manifest.rows["reason"])
    splits = cells.kept(manifest.rows.select(["split"]), ~rejected)["split"]
    if splits.null_count:
        raise UsageError("These rows have no split yet. Put AssignSplits before PlanShards.")
    if spec.duplicates != "report" and "digest" not in manifest.rows.column_names:
        raise UsageError(
            f"The spec has duplicates={spec.duplicates!r}, but nothing has looked for any. "
            "Put FindDuplicates before AssignSplits."
        )
    if spec.near_duplicates and manifest.likeness is None:
        raise UsageError(
            f"The spec has near_duplicates={spec.near_duplicates!r}, but nothing has looked for "
            "any. Put FindDuplicates before AssignSplits."
        )
    found = {each["values"]: each["counts"] for each in pc.value_counts(splits).to_pylist()}
    sizes = {split: found[split] for split in sorted(found, key=split_order)}
    published = manifest.published.info if manifest.published else None
    old = published.splits if published else {}
    every_split = list(dict.fromkeys([*old, *sizes]))
    _check_split_names(spec, [*every_split, *dealt_splits(spec)])
    if sync := _sync_of(manifest):
        check_removals(sync.dataset, len(sync.dataset.departures) - len(sync.successors))
        spec = with_file_options(spec, sync.dataset.info)

    largest = {name: max(shard.records for shard in each.shards) for name, each in old.items()}
    files, warnings = count_files(sizes, spec, largest)
    plans = {}
    for split, parts in files.items():
        after = [shard.index + 1 for shard in old[split].shards] if split in old else []
        plans[split] = SplitPlan(
            parts=tuple(parts or [sizes[split]]),
            is_fixed=parts is not None and not spec.max_shard_size,
            template=file_names.template_for(split, every_split, spec.file_name, spec.gzip),
            first_index=max([spec.first_index, *after]),
        )
    if published and not (sync and spec.file_name == published.spec["file_name"]):
        _refuse_totals(spec, published)
    # A sync names its files once it has regrouped them.
    _check_names(plans, None if sync else published)
    return Plan(
        spec=spec,
        layout=manifest.layout,
        label_type=manifest.label_type,
        classes=manifest.classes,
        splits=plans,
        rejects=entries_of_rows(cells.kept(manifest.rows, rejected), manifest.label_type),
        published=published,
        notes=manifest.notes,
        warnings=(*manifest.warnings, *warnings),
        replaces=manifest.replaces,
        functions=manifest.functions,
        strict=manifest.strict,
        remedy=manifest.remedy,
        objects=manifest.object_count,
        sync=sync,
        likeness=manifest.likeness,
    )


def _sync_of(manifest: Manifest) -> Sync | None:
    if not isinstance(manifest.published, Remainder):
        return None
    rows = manifest.rows
    if REPLACES not in rows.column_names:
        rows = rows.append_column(REPLACES, pa.nulls(len(rows), pa.int64()))
    is_successor = pc.and_(pc.is_valid(rows[REPLACES]), pc.is_null(rows["reason"]))
    successors = rows.select(["source", "row", REPLACES]).filter(is_successor)
    return Sync(manifest.published, LargeTable.of(successors))


def check_removals(dataset: Remainder, count: int) -> None:
    if count > dataset.max_removed:
        raise DataError(
            f"--sync would remove at least {count:,} of the "
            f"{counted(dataset.info.records, 'record')} in {dataset.folder}, and --max-removed "
            f"allows {dataset.max_removed:,}, so nothing was changed. Check that the source is "
            "complete, and its disk mounted. If they are meant to go, give --max-removed 100%."
        )


def cut_units(
    manifest: Manifest, plan: Plan, folder: str | None = None, salt: str = ""
) -> list[Unit]:
    """Returns the plan's units in order. Nothing about them depends on how the job is run.

    Args:
        folder: where their rows are stored. With none, they hold their rows themselves.
        salt: whatever else decides their bytes.
    """
    rows = manifest.rows
    order = _writing_order(rows, plan)
    unit_rows = _unit_rows(manifest.blobs, plan)
    segment_bytes = segment_bytes_for(plan.spec.max_shard_size)
    codecs = codec_versions(antialias=plan.spec.antialias)
    settings = hashing.fingerprint(
        {
            "record": [record_settings(plan.spec), plan.layout.describe(), codecs],
            "labels": [plan.label_type, plan.classes],
            "storage": [plan.compression, segment_bytes],
            "code": [salt, *((each.role, each.identity) for each in plan.functions)],
        }
    )
    telling = ["row", "source", "id", "row_digest", "stratum", "fold", "source_id"]
    hashes = cells.hashes(rows, [name for name in telling if name in rows.column_names])
    has_own_steps = any(each.role == STEP for each in plan.functions)
    shared = plan.layout, plan.label_type, plan.compression, segment_bytes, has_own_steps
    heads: list[UnitHead] = []
    start = 0
    for name, split in plan.splits.items():
        for part in split.parts:
            file = len(heads) if split.is_fixed else None
            for size in even_parts(part, math.ceil(part / unit_rows)):
                chosen = order[start : start + size]
                key = hashing.digest(f"{settings}{name}".encode(), hashes[chosen].tobytes())
                heads.append(UnitHead(key, len(heads), size, name, file, *shared))
                start += size
    stored = store_rows(_rows_of(heads, rows, order), folder)
    return [
        Unit(head, its_rows, range(head.size), manifest.arrays, images=manifest.images)
        for head, its_rows in zip(heads, stored, strict=True)
    ]


def _rows_of(heads: list[UnitHead], rows: pa.Table, order: NDArray[Any]) -> Iterator[pa.Table]:
    ahead, rest = rows.schema.empty_table(), cells.in_order(rows, order)
    for head in heads:
        while len(ahead) < head.size:
            ahead = pa.concat_tables([ahead, next(rest)])
        yield ahead[: head.size].combine_chunks()
        ahead = ahead[head.size :]


def split_order(name: str) -> tuple[int, list[Any]]:
    """Sorts train, the folds by number, val, test, and then any others."""
    rank = 1 if re.fullmatch(r"fold\d+", name) else {"train": 0, "val": 2, "test": 3}.get(name, 4)
    return rank, [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _writing_order(rows: pa.Table, plan: Plan) -> NDArray[Any]:
    codes, names = sorted_codes(rows["split"])
    usable = np.flatnonzero(cells.marked(pc.is_null, rows["reason"]))
    planned = list(plan.splits)
    ranks = np.array([planned.index(name) if name in planned else -1 for name in names], np.int32)
    keys: list[NDArray[Any]] = [ranks[codes[usable]]]
    if plan.spec.shuffle:
        luck = hashing.draw(cells.hashes(rows, ["source", "id"]), plan.spec.seed, "shuffle")
        keys = [rows["row_digest"].to_numpy()[usable], luck[usable], *keys]
    if REPLACES in rows.column_names:
        # After the new rows, and in the order in which the old shards will ask for them.
        keys.insert(-1, rows[REPLACES].fill_null(-1).to_numpy()[usable])
    return usable[np.lexsort(keys)]


def _unit_rows(blobs: Blobs, plan: Plan) -> int:
    if blobs.has_files:
        return min(max(_MIN_UNIT_ROWS, math.ceil(plan.rows / _UNITS_WANTED)), _MAX_UNIT_ROWS)
    return min(max(1, _ARRAY_UNIT_BYTES // max(blobs.array_bytes, 1)), _MAX_ARRAY_UNIT_ROWS)


def _check_split_names(spec: Spec, splits: list[str]) -> None:
    usual = {"train", "val", "test", file_names.OTHER_SPLITS, file_names.ONLY_SPLIT}
    named = {
        "--shards": set(spec.shards) if isinstance(spec.shards, dict) else set(),
        "--file-name": set(spec.file_name) - usual,
    }
    for flag, names in named.items():
        if splits and (unknown := sorted(names - set(splits))):
            raise UsageError(
                f"{flag} names the split {unknown[0]!r}, which has no rows. "
                + suggest(unknown[0], dict.fromkeys(splits))
            )


def _refuse_totals(spec: Spec, published: DatasetInfo) -> None:
    old = published.spec["file_name"]
    for template in (*spec.file_name.values(), *(old.values() if isinstance(old, dict) else ())):
        if "total" in file_names.placeholders(template):
            raise UsageError(
                f"--file-name {template} has {{total}} in it, so additional files would make the "
                "published names wrong. --sync renames them, if --file-name is what it was."
            )


def _check_names(plans: Mapping[str, SplitPlan], published: DatasetInfo | None) -> None:
    """Tries out every name that the run could need. Counts cannot tell files apart."""
    names = [shard.file for shard in published.shards] if published else []
    for name, split in plans.items():
        total = len(split.parts) if split.is_fixed else min(sum(split.parts), 1000)
        indexes = range(split.first_index, split.first_index + total)
        names += [file_names.file_name(split.template, name, index, 1, total) for index in indexes]
    file_names.check_distinct(names)


def deal_units(
    units: Iterable[Unit], plan: Plan, workers: int | None
) -> Iterator[tuple[int, Unit]]:
    """Gives one number to the units that should go to one worker. The bytes do not depend on it."""
    largest_file = max((max(split.parts) for split in plan.splits.values()), default=0)
    rows, rows_before = plan.rows, 0
    has_small_files = workers and largest_file * _FILES_PER_WORKER * workers <= rows
    for unit in units:
        head = unit.head
        # Parts of a manifest's own order may differ widely in cost, so they need the shuffle.
        if workers and plan.spec.shuffle:
            yield (rows_before + head.size // 2) * workers // rows, unit
        elif has_small_files and head.file is not None:
            yield head.file, unit
        else:
            yield head.index, unit
        rows_before += head.size
