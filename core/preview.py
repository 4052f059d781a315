"""What a build would write, worked out without writing anything."""

import contextlib
import math
import tempfile
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from shardmill.commit.compare import skip_known_rows
from shardmill.errors import BadRowError
from shardmill.format.published import Published
from shardmill.format.staging import count_classes
from shardmill.model.fetch import load_rows, unpack
from shardmill.sources.loading import load_source
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits.assign import assign_splits
from shardmill.splits.duplicates import digest_rows, handle_duplicates
from shardmill.tfrecord.framing import FRAME_OVERHEAD
from shardmill.write.counts import DEFAULT_FILE_BYTES
from shardmill.write.plan import Plan, plan_shards
from shardmill.write.records import decode_sample, resize_sample, serialize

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


@dataclass(frozen=True)
class Preview:
    plan: Plan
    splits: dict[str, SplitPreview]


def preview(
    source: str, spec: Spec, out: str | None = None, published: Published | None = None
) -> Preview:
    """Reads the whole manifest, but only a sample of the images unless `spec.duplicates` acts."""
    manifest = load_source(source, spec, [out] if out else [], published)
    if published:
        manifest = skip_known_rows(manifest, published)
    if spec.duplicates != "report":
        with tempfile.TemporaryDirectory() as folder:
            origins = digest_rows(manifest.rows, unpack(manifest, folder).blobs)
        manifest = handle_duplicates(manifest, origins, spec.duplicates)
    manifest = assign_splits(manifest, spec)
    plan = plan_shards(manifest, spec)
    record_bytes = _record_bytes(manifest, plan)
    names = {number: name for name, number in plan.classes.items()}
    labels = manifest.rows.select(["label", "label_name"])
    splits = {}
    for name, split in plan.splits.items():
        rows = sum(split.parts)
        size = round(rows * record_bytes)
        by_size = math.ceil(size / (spec.max_shard_size or DEFAULT_FILE_BYTES))
        counts = count_classes(labels.filter(pc.equal(manifest.rows["split"], name)))
        splits[name] = SplitPreview(
            rows=rows,
            classes={names[number]: count for number, count in counts.items()},
            bytes=size,
            files=len(split.parts) if split.is_fixed else min(rows, max(len(split.parts), by_size)),
            files_are_exact=split.is_fixed,
        )
    return Preview(plan, splits)


def _record_bytes(manifest: Manifest, plan: Plan) -> float:
    if manifest.kind == "arrays":
        keys = sum(len(field.key) + _KEY_OVERHEAD for field in plan.layout.fields)
        return FRAME_OVERHEAD + keys + sum(file.row_bytes for file in manifest.arrays[""].values())
    usable = np.flatnonzero(pc.is_null(manifest.rows["reason"]).to_numpy())
    chosen = usable[:: math.ceil(len(usable) / _SAMPLED_ROWS) or 1]
    rows = [manifest.rows.slice(index, 1).to_pylist()[0] for index in chosen]
    options = plan.spec.image_settings._replace(export_images=None)
    sizes = []
    for sample in load_rows(rows, manifest.blobs):
        sample = resize_sample(decode_sample(sample, options, keep_pixels=True), options)
        # Rejects take no room, and a build lists them.
        with contextlib.suppress(BadRowError):
            if sample.reject is None:
                sizes.append(len(serialize(sample, plan.layout, options)[0]) + FRAME_OVERHEAD)
    return sum(sizes) / max(len(sizes), 1)
