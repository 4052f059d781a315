"""Finds identical rows before the splits are assigned."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from shardmill.model.fetch import columns_to_load
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits.duplicates import digest_rows, handle_duplicates
from shardmill.transforms.stores import using_stores

_BATCH_ROWS = 256


@beam.typehints.with_input_types(Manifest)
@beam.typehints.with_output_types(Manifest)
class FindDuplicates(beam.PTransform):
    """Reads every row's content in parallel, and does what `spec.duplicates` says.

    For "report" it does nothing: the commit finds those without a second read.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._policy = spec.duplicates

    def expand(self, manifests: beam.PCollection) -> beam.PCollection:
        if self._policy == "report":
            return manifests
        origins = (
            manifests
            | beam.FlatMap(_batches)
            | beam.GroupByKey()
            | beam.FlatMap(using_stores(_digest))
        )
        return manifests | beam.Map(
            using_stores(_handle), beam.pvalue.AsIter(origins), self._policy
        )


def _batches(manifest: Manifest) -> Iterator[tuple[int, Any]]:
    rows = columns_to_load(manifest.rows, manifest.blobs).combine_chunks()
    # At least one batch. A slice would be pickled with all of the table that it views.
    for start in range(0, max(len(rows), 1), _BATCH_ROWS):
        positions = np.arange(start, min(start + _BATCH_ROWS, len(rows)))
        yield start, (rows.take(positions), manifest.blobs)


def _digest(group: tuple[int, Iterable[Any]]) -> Iterator[tuple[int, Any]]:
    start, batches = group
    for rows, arrays in batches:
        yield start, digest_rows(rows, arrays)


def _handle(manifest: Manifest, origins: Iterable[tuple[int, Any]], policy: str) -> Manifest:
    ordered = [table for _, table in sorted(dict(origins).items())]
    return handle_duplicates(manifest, pa.concat_tables(ordered), policy)
