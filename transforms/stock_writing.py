"""`--sharding beam`: WriteToTFRecord as Beam ships it."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystem import CompressionTypes

from shardmill import hashing
from shardmill.errors import UsageError
from shardmill.format.staging import StagedShard
from shardmill.format.workspace import Workspace
from shardmill.model.samples import Record
from shardmill.spec import Spec
from shardmill.storage import paths
from shardmill.transforms.plumbing import workspace_for
from shardmill.transforms.stores import using_stores
from shardmill.write.rejects import RejectLimit
from shardmill.write.stock import read_back


@beam.typehints.with_input_types(Record)
@beam.typehints.with_output_types(StagedShard)
class WriteShardsWithBeam(beam.PTransform):
    """Writes each split with an unmodified WriteToTFRecord, then reads the files back.

    Every record crosses a shuffle, and which file it lands in is random.

    Args:
        plan: from `PlanShards`.
        shards: the number of files for each split. The graph needs these before it runs.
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
        self._plan, self._shards = plan, shards
        self._compression = CompressionTypes.GZIP if spec.gzip else CompressionTypes.UNCOMPRESSED
        self._limit = RejectLimit.parse(max_rejects)
        if set(self._workspace.out) & set("*?["):
            raise UsageError(
                f"With --sharding beam, Beam takes the *, ? or [ in {self._workspace.out} for a "
                "pattern. Choose another folder, or --sharding planned."
            )

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        # A fresh folder: beside older files, the stock transform keeps or deletes the wrong ones.
        folder = f"{self._workspace.folder}/beam-{uuid.uuid4().hex}"
        finished = [
            records
            | f"Select {split}" >> beam.FlatMap(_payload_in, split)
            | f"Write {split}"
            >> beam.io.WriteToTFRecord(
                self._workspace.path(f"{folder}/{split}/part"),
                num_shards=count,
                compression_type=self._compression,
            )
            for split, count in self._shards.items()
        ]
        sides = [beam.pvalue.AsIter(each) for each in (records | beam.Map(_entry), *finished)]
        return self._plan | beam.FlatMap(
            using_stores(_read_back), folder, self._limit, self._workspace, *sides
        )


def _payload_in(record: Record, split: str) -> Iterator[bytes]:
    if record.payload is not None and record.slot.unit.split == split:
        yield record.payload


def _entry(record: Record) -> tuple[str, Any]:
    return hashing.digest(record.payload or b""), record.entry


def _read_back(
    plan: Any,
    folder: str,
    limit: RejectLimit,
    workspace: Workspace,
    entries: Iterable[tuple[str, Any]],
    *finished: Iterable[str],
) -> list[StagedShard]:
    workspace.post(rows=plan.rows, notes=plan.notes, warnings=plan.warnings)
    # `finished` only makes this wait: after a retry, Beam lists too few files there.
    return read_back(plan, entries, folder, limit, workspace)
