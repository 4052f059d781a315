"""Finds identical rows before the splits are assigned."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from shardmill.model.fetch import columns_to_load
from shardmill.model.rows import Rows, fetch_rows, store_rows
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.spec.options import SplitOptions
from shardmill.splits.duplicates import digest_rows, handle_duplicates
from shardmill.storage import paths
from shardmill.transforms.plumbing import ElementCoder, workspace_for
from shardmill.transforms.stores import using_stores
from shardmill.transforms.upstream import Stage

_BATCH_ROWS = 256
_STORED_ROWS = 1 << 16


@dataclasses.dataclass(frozen=True)
class _Waiting:
    manifest: Manifest
    rows: list[Rows]


beam.coders.registry.register_coder(_Waiting, ElementCoder)


@beam.typehints.with_input_types(Manifest)
@beam.typehints.with_output_types(Manifest)
class FindDuplicates(Stage):
    """Reads every row's content in parallel, and does what `spec.duplicates` says.

    For "report" it does nothing: the commit finds those without a second read.

    Args:
        out: the dataset's folder. If it is given, the rows wait there and not in the engine.
    """

    heeds = SplitOptions

    def __init__(self, spec: Spec, *, out: paths.PathLike | None = None) -> None:
        super().__init__()
        self.spec, self._out = spec, out

    def expand(self, manifests: beam.PCollection) -> beam.PCollection:
        if (policy := self.spec.duplicates) == "report":
            return manifests
        folder = workspace_for(manifests.pipeline, self._out).rows if self._out else None
        parts = manifests | beam.FlatMap(using_stores(_part), folder).with_outputs("waiting")
        parts[None].element_type = beam.typehints.KV[int, Any]
        parts.waiting.element_type = _Waiting
        origins = parts[None] | beam.GroupByKey() | beam.FlatMap(using_stores(_digest))
        return parts.waiting | beam.Map(using_stores(_handle), beam.pvalue.AsIter(origins), policy)


def _part(manifest: Manifest, folder: str | None) -> Iterator[Any]:
    """Yields the batches to read, and the manifest apart from its rows."""
    needed = columns_to_load(manifest.rows, manifest.blobs)
    for number, rows in enumerate(store_rows(_batches(needed, _BATCH_ROWS), folder)):
        yield number, (rows, manifest.blobs)
    empty = dataclasses.replace(manifest, rows=manifest.rows.schema.empty_table())
    stored = store_rows(_batches(manifest.rows, _STORED_ROWS), folder)
    yield beam.pvalue.TaggedOutput("waiting", _Waiting(empty, stored))


def _batches(rows: pa.Table, size: int) -> Iterator[pa.Table]:
    """At least one. A slice would be pickled with all of the table that it views."""
    rows = rows.combine_chunks()
    for start in range(0, max(len(rows), 1), size):
        yield rows.take(np.arange(start, min(start + size, len(rows))))


def _digest(group: tuple[int, Iterable[Any]]) -> Iterator[tuple[int, Any]]:
    number, batches = group
    for rows, blobs in batches:
        yield number, digest_rows(fetch_rows(rows), blobs)


def _handle(waiting: _Waiting, origins: Iterable[tuple[int, Any]], policy: str) -> Manifest:
    rows = pa.concat_tables(map(fetch_rows, waiting.rows))
    ordered = [table for _, table in sorted(dict(origins).items())]
    manifest = dataclasses.replace(waiting.manifest, rows=rows)
    return handle_duplicates(manifest, pa.concat_tables(ordered), policy)
