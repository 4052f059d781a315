"""Finds identical, similar and known rows before the splits are assigned."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardmill.model.blobs import Blobs
from shardmill.model.functions import Functions
from shardmill.model.rows import LargeTable, Rows, fetch_rows, fetch_tables, slices_of, store_rows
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
from shardmill.transforms.plumbing import ElementCoder, Spread, workspace_for
from shardmill.transforms.stores import using_stores
from shardmill.transforms.upstream import Stage
from shardmill.write.looks import columns_to_digest, look_for

# Enough batches to keep many workers even, and few enough that each one's file costs little.
_BATCHES_WANTED, _MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 1024, 256, 8192


@dataclasses.dataclass(frozen=True)
class _Waiting:
    """A manifest apart from its rows."""

    manifest: Manifest
    rows: LargeTable
    needs_content: bool


@dataclasses.dataclass(frozen=True)
class _Batch:
    number: int
    rows: Rows
    blobs: Blobs


for _type in (_Waiting, _Batch):
    beam.coders.registry.register_coder(_type, ElementCoder)


@beam.typehints.with_input_types(Manifest)
@beam.typehints.with_output_types(Manifest)
class FindDuplicates(Stage):
    """Reads every row's content in parallel, to find copies before the splits are assigned.

    Apply it to a `Manifest` if the spec has `duplicates`, `near_duplicates` or `splits_from`. With
    only `duplicates="report"` it does nothing, because the commit finds those.

    Args:
        spec: The spec. Pass the same one to every stage.
        out: The dataset's folder. If you pass it, the rows wait in files there instead of passing
            through the runner, which a large source needs.

    Returns:
        A PCollection with the updated `Manifest`.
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
        parts[None].element_type = beam.typehints.KV[int, beam.typehints.KV[int, _Batch]]
        parts.waiting.element_type = _Waiting
        reading = beam.Map(using_stores(_digest), spec, functions, folder)
        contents = beam.pvalue.AsIter(parts[None] | Spread(_Batch) | reading)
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
    if is_needed := needs_content(manifest, spec):
        needed = columns_to_digest(manifest, spec, has_decoder)
        size = min(max(_MIN_BATCH_ROWS, len(needed) // _BATCHES_WANTED), _MAX_BATCH_ROWS)
        for number, rows in enumerate(store_rows(slices_of(needed, size), folder)):
            yield number, (0, _Batch(number, rows, manifest.blobs))
    dataset = manifest.published and manifest.published.stored_in(folder)
    empty = dataclasses.replace(
        manifest, rows=manifest.rows.schema.empty_table(), published=dataset
    )
    stored = LargeTable.of(manifest.rows).stored_in(folder)
    yield beam.pvalue.TaggedOutput("waiting", _Waiting(empty, stored, is_needed))


def _digest(batch: _Batch, spec: Spec, functions: Functions, folder: str | None) -> tuple[int, Any]:
    contents = digest_rows(fetch_rows(batch.rows), batch.blobs, look_for(spec, functions))
    return batch.number, store_rows([contents], folder)[0]


def _handle(
    waiting: _Waiting, contents: Iterable[tuple[int, Any]], spec: Spec, folder: str | None
) -> Manifest:
    manifest = dataclasses.replace(waiting.manifest, rows=waiting.rows.read())
    if not waiting.needs_content:
        return manifest
    ordered = [rows for _, rows in sorted(dict(contents).items())]
    return handle_duplicates(manifest, fetch_tables(ordered), spec, folder)
