"""What a build would write, worked out without writing anything."""

import contextlib
import dataclasses
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.commit.decide import decide, rows_to_write
from shardmill.commit.job import Job
from shardmill.commit.journal import settle
from shardmill.format.class_counts import count_by_split
from shardmill.format.entries import Entry
from shardmill.format.losses import count_losses, loss_warnings
from shardmill.model.fetch import load_rows, unpack
from shardmill.model.functions import Functions
from shardmill.model.units import Slot, UnitHead
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits.assign import assign_splits
from shardmill.splits.duplicates import digest_rows, handle_duplicates, needs_content
from shardmill.tables import cells
from shardmill.tfrecord.framing import FRAME_OVERHEAD
from shardmill.wording import counted
from shardmill.write.calls import decode_with
from shardmill.write.counts import DEFAULT_FILE_BYTES
from shardmill.write.looks import look_for
from shardmill.write.plan import Plan, plan_shards
from shardmill.write.records import serialize_sample

_SAMPLED_ROWS = 32
# Protobuf's tags and lengths around one key.
_KEY_OVERHEAD = 16


@dataclass(frozen=True)
class SplitPreview:
    """`bytes` is before compression. It is an estimate, as `files` is unless `files_are_exact`."""

    rows: int
    classes: dict[str, int]
    bytes: int
    files: int
    files_are_exact: bool
    objects: dict[str, int] | None = None


@dataclass(frozen=True)
class Preview:
    plan: Plan
    splits: dict[str, SplitPreview]


def with_beam_shards(job: Job) -> Job:
    """The stock transform takes one prefix and one count, so the graph depends on the splits."""
    if job.spec.sharding == "planned":
        return job
    splits = {}
    if (decision := decide(job, settle(job.workspace))).has_work:
        splits = preview(rows_to_write(job, decision), job.spec, job.functions).splits
    return dataclasses.replace(job, beam_shards={name: each.files for name, each in splits.items()})


def preview(manifest: Manifest, spec: Spec, functions: Functions) -> Preview:
    """Reads only a sample of the images, unless their content decides the splits."""
    manifest = placed(manifest, spec, functions)
    plan = plan_shards(manifest, spec)
    tried = _try_rows(manifest, plan, functions) if manifest.blobs.has_files else []
    if functions.in_order:
        plan = dataclasses.replace(plan, notes=(*plan.notes, _trial_note(tried, functions)))
    plan = dataclasses.replace(plan, warnings=(*plan.warnings, *_trial_warnings(tried)))
    record_bytes = _record_bytes(manifest, plan, tried)
    names = {number: name for name, number in plan.classes.items()}
    has_objects = plan.label_type == "objects"
    counts = count_by_split(cells.batches(manifest.rows), objects=has_objects)

    def by_name(numbered: Mapping[int, int]) -> dict[str, int]:
        return {names[number]: numbered[number] for number in sorted(numbered)}

    splits = {}
    for name, split in plan.splits.items():
        rows = sum(split.parts)
        size = round(rows * record_bytes)
        by_size = math.ceil(size / (spec.max_shard_size or DEFAULT_FILE_BYTES))
        splits[name] = SplitPreview(
            rows=rows,
            classes=by_name(counts[name].classes),
            bytes=size,
            files=len(split.parts) if split.is_fixed else min(rows, max(len(split.parts), by_size)),
            files_are_exact=split.is_fixed,
            objects=by_name(counts[name].objects) if has_objects else None,
        )
    return Preview(plan, splits)


def placed(manifest: Manifest, spec: Spec, functions: Functions) -> Manifest:
    """The stages up to `AssignSplits`, in this process."""
    if needs_content(manifest, spec):
        contents = read_contents(manifest, spec, functions)
        manifest = handle_duplicates(manifest, contents, spec)
    return assign_splits(manifest, spec)


def read_contents(manifest: Manifest, spec: Spec, functions: Functions) -> pa.Table:
    with _readable(manifest) as readable:
        return digest_rows(readable.rows, readable.blobs, look_for(spec, functions))


def _record_bytes(manifest: Manifest, plan: Plan, tried: Sequence[Entry]) -> float:
    if not manifest.blobs.has_files:
        keys = sum(len(field.key) + _KEY_OVERHEAD for field in plan.layout.fields)
        return FRAME_OVERHEAD + keys + manifest.blobs.array_bytes
    # Rejects take no room, and a build lists them.
    sizes = [entry["length"] for entry in tried if "length" in entry]
    return float(sum(sizes) / max(len(sizes), 1))


def _try_rows(manifest: Manifest, plan: Plan, functions: Functions) -> list[Entry]:
    """Makes records of a few rows, spread over the source."""
    usable = np.flatnonzero(pc.is_null(manifest.rows["reason"]).to_numpy())
    chosen = usable[:: math.ceil(len(usable) / _SAMPLED_ROWS) or 1]
    rows = cells.taken(manifest.rows, chosen)
    options = plan.spec.image_settings._replace(export_images=None)
    head = UnitHead("", 0, len(rows), "", None, plan.layout, plan.label_type, plan.compression, 0)
    with _readable(dataclasses.replace(manifest, rows=rows)) as readable:
        slots = (Slot(head, at) for at in range(len(rows)))
        samples = load_rows(readable.rows.to_pylist(), readable.blobs, slots)
        decoded = (decode_with(sample, options, functions) for sample in samples)
        return [serialize_sample(sample, options).entry for sample in decoded]


def _trial_warnings(tried: Sequence[Entry]) -> Iterable[str]:
    made = [entry for entry in tried if "length" in entry]
    entries = pa.Table.from_pylist(made, pa.schema({"id": pa.string(), "losses": pa.string()}))
    return loss_warnings(count_losses(entries), len(made), "sampled row")


def _trial_note(tried: Sequence[Entry], functions: Functions) -> str:
    names = ", ".join(each.name for each in functions.in_order)
    refused = [entry for entry in tried if entry.get("reason")]
    first = f" ({refused[0]['id']}: {refused[0]['detail']})" if refused else ""
    return f"Tried {names} on {counted(len(tried), 'row')}: {len(refused)} rejected{first}."


@contextlib.contextmanager
def _readable(manifest: Manifest) -> Iterator[Manifest]:
    with tempfile.TemporaryDirectory() as folder:
        yield unpack(manifest, folder)
