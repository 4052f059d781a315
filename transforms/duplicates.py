"""Finds identical, similar and known rows before the splits are assigned."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from shardmill.model.functions import Functions
from shardmill.model.rows import Rows, fetch_rows, store_rows
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.spec.options import SplitOptions
from shardmill.splits.duplicates import (
    asks_for_content,
    digest_rows,
    handle_duplicates,
    needs_content,
)
from shardmill.storage import paths
from shardmill.transforms.plumbing import ElementCoder, workspace_for
from shardmill.transforms.stores import using_stores
from shardmill.transforms.upstream import Stage
from shardmill.write.looks import columns_to_digest, look_for

_BATCH_ROWS = 256
_STORED_ROWS = 1 << 16


@dataclasses.dataclass(frozen=True)
class _Waiting:
    """A manifest apart from its rows; or with them, if they need not be read."""

    manifest: Manifest
    rows: list[Rows] | None = None


beam.coders.registry.register_coder(_Waiting, ElementCoder)


@beam.typehints.with_input_types(Manifest)
@beam.typehints.with_output_types(Manifest)
class FindDuplicates(Stage):
    """Reads every row's content in parallel, for `duplicates`, `near_duplicates` and `splits_from`.

    If the spec has none but duplicates="report", it does nothing: the commit finds those.

    Args:
        out: the dataset's folder. If it is given, the rows wait there and not in the engine.
    """

    heeds = SplitOptions
    _functions, _is_sync = Functions(), False

    def __init__(self, spec: Spec, *, out: paths.PathLike | None = None) -> None:
        super().__init__()
        self.spec, self._out = spec, out

    def expand(self, manifests: beam.PCollection) -> beam.PCollection:
        spec, functions = self.spec, self._functions
        if not (asks_for_content(spec) or self._is_sync):
            return manifests
        folder = workspace_for(manifests.pipeline, self._out).rows if self._out else None
        parting = beam.FlatMap(using_stores(_part), spec, bool(functions.decoder), folder)
        parts = manifests | parting.with_outputs("waiting")
        parts[None].element_type = beam.typehints.KV[int, Any]
        parts.waiting.element_type = _Waiting
        reading = beam.FlatMap(using_stores(_digest), spec, functions)
        contents = beam.pvalue.AsIter(parts[None] | beam.GroupByKey() | reading)
        return parts.waiting | beam.Map(using_stores(_handle), contents, spec, folder)


class FindDuplicatesOfJob(FindDuplicates):
    """For `BuildDataset`, which may have a decoder, and in a sync has rows to recognize."""

    def __init__(self, spec: Spec, out: str, functions: Functions, is_sync: bool) -> None:
        super().__init__(spec, out=out)
        self._functions, self._is_sync = functions, is_sync

    def default_label(self) -> str:
        return "FindDuplicates"


def _part(manifest: Manifest, spec: Spec, has_decoder: bool, folder: str | None) -> Iterator[Any]:
    """Yields the batches to read, and the manifest that waits for them."""
    if not needs_content(manifest, spec):
        yield beam.pvalue.TaggedOutput("waiting", _Waiting(manifest))
        return
    needed = columns_to_digest(manifest, spec, has_decoder)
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


def _digest(
    group: tuple[int, Iterable[Any]], spec: Spec, functions: Functions
) -> Iterator[tuple[int, Any]]:
    number, batches = group
    for rows, blobs in batches:
        yield number, digest_rows(fetch_rows(rows), blobs, look_for(spec, functions))


def _handle(
    waiting: _Waiting, contents: Iterable[tuple[int, Any]], spec: Spec, folder: str | None
) -> Manifest:
    if waiting.rows is None:
        return waiting.manifest
    rows = pa.concat_tables(map(fetch_rows, waiting.rows))
    ordered = [table for _, table in sorted(dict(contents).items())]
    manifest = dataclasses.replace(waiting.manifest, rows=rows)
    return handle_duplicates(manifest, pa.concat_tables(ordered), spec, folder)
