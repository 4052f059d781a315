"""`--sharding beam`: WriteToTFRecord as Beam ships it."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystem import CompressionTypes

from shardmill.commit.decide import with_defaults
from shardmill.errors import UsageError
from shardmill.format.staging import StagedShard
from shardmill.format.workspace import Workspace
from shardmill.model.samples import Record
from shardmill.spec import Spec
from shardmill.storage import paths
from shardmill.transforms.manifests import source_of
from shardmill.transforms.planning import declare_own_steps
from shardmill.transforms.plumbing import (
    RECORDS_WRITTEN,
    ROWS_REJECTED,
    workspace_for,
)
from shardmill.transforms.stores import using_stores
from shardmill.transforms.upstream import Stage
from shardmill.write.rejects import RejectLimit
from shardmill.write.stock import entry_with_digest, read_back, store_entries

_BATCH_ROWS = 2048


@beam.typehints.with_input_types(Record)
@beam.typehints.with_output_types(StagedShard)
class WriteShardsWithBeam(Stage):
    """Writes each split's `Record`s with Beam's unmodified `WriteToTFRecord`, and reads them back.

    It is an alternative to `WriteShards`. Every record crosses a shuffle, and lands in a random
    shard.

    Args:
        out: The dataset's folder.
        plan: The plan from `PlanShards`.
        spec: The spec. Pass the same one to every stage.
        shards: The number of shards for each split, which Beam needs before the pipeline runs.
        max_rejects: How many bad rows to skip, as a number or as a percentage such as "0.5%".

    Returns:
        A PCollection of written shards, for `CommitDataset`.

    Raises:
        UsageError: `out` contains `*`, `?` or `[`, which Beam would treat as a pattern.
    """

    def __init__(
        self,
        out: paths.PathLike,
        plan: beam.PCollection,
        spec: Spec,
        shards: Mapping[str, int],
        *,
        max_rejects: int | str = 0,
    ) -> None:
        super().__init__()
        self._workspace = workspace_for(plan.pipeline, out)
        self._plan, self.spec, self._shards = plan, spec, shards
        self._limit = RejectLimit.parse(max_rejects)
        if set(self._workspace.out) & set("*?["):
            raise UsageError(
                f"With --sharding beam, Beam takes the *, ? or [ in {self._workspace.out} for a "
                "pattern. Choose another folder, or --sharding planned."
            )

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        declare_own_steps(records, self._workspace.out)
        source = source_of(records)
        gzip = (with_defaults(self.spec, source) if source else self.spec).gzip
        # A fresh folder: beside older files, the stock transform keeps or deletes the wrong ones.
        folder = f"{self._workspace.folder}/beam-{uuid.uuid4().hex}"
        finished = [
            records
            | f"Select {split}" >> beam.FlatMap(_payload_in, split)
            | f"Write {split}"
            >> beam.io.WriteToTFRecord(
                self._workspace.path(f"{folder}/{split}/part"),
                num_shards=count,
                compression_type=CompressionTypes.GZIP if gzip else CompressionTypes.UNCOMPRESSED,
            )
            for split, count in self._shards.items()
        ]
        entries = (
            records
            | beam.Map(_entry)
            | beam.BatchElements(_BATCH_ROWS, _BATCH_ROWS)
            | beam.Map(using_stores(_store), beam.pvalue.AsSingleton(self._plan), self._workspace)
        )
        sides = [beam.pvalue.AsIter(each) for each in (entries, *finished)]
        return self._plan | beam.FlatMap(
            using_stores(_read_back), folder, gzip, self._limit, self._workspace, *sides
        )


def _payload_in(record: Record, split: str) -> Iterator[bytes]:
    if record.payload is not None and record.slot.unit.split == split:
        yield record.payload


def _entry(record: Record) -> Any:
    (ROWS_REJECTED if record.payload is None else RECORDS_WRITTEN).inc()
    return entry_with_digest(record)


def _store(entries: Any, plan: Any, workspace: Workspace) -> Any:
    return store_entries(entries, plan.label_type, workspace)


def _read_back(
    plan: Any,
    folder: str,
    gzip: bool,
    limit: RejectLimit,
    workspace: Workspace,
    entries: Iterable[Any],
    *finished: Any,
) -> list[StagedShard]:
    if gzip != plan.spec.gzip:
        raise UsageError(
            f"The plan has gzip={plan.spec.gzip}, and WriteShardsWithBeam has gzip={gzip}. "
            "Give both one spec, and set gzip in it."
        )
    workspace.post(rows=plan.rows, notes=plan.notes, warnings=plan.warnings)
    # `finished` only makes this wait: after a retry, Beam lists too few files there.
    return read_back(plan, entries, folder, limit, workspace)
