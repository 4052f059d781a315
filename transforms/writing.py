"""The planned writer."""

import dataclasses
from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.io.filesystem import CompressionTypes
from apache_beam.transforms.window import GlobalWindows

from shardmill.errors import refuse_warnings
from shardmill.features.layout import Layout
from shardmill.format.staging import StagedShard
from shardmill.format.workspace import Workspace
from shardmill.model.samples import Record
from shardmill.storage import paths
from shardmill.storage.store import Access
from shardmill.transforms import beam_internals
from shardmill.transforms.arguments import for_callers
from shardmill.transforms.planning import declare_own_steps
from shardmill.transforms.plumbing import (
    BYTES_WRITTEN,
    RECORDS_WRITTEN,
    ROWS_REJECTED,
    SHARDS_WRITTEN,
    Spread,
    workspace_for,
)
from shardmill.transforms.stores import stores_in_use, using_stores
from shardmill.write.join import join_shard
from shardmill.write.pack import PackedShard, pack_shards, packing_warnings
from shardmill.write.pieces import PieceWriter, Sink, settle_unit
from shardmill.write.plan import Plan
from shardmill.write.receipts import Receipt, load_entries
from shardmill.write.rejects import RejectLimit, account_for_rejects


@beam.typehints.with_input_types(Record)
@beam.typehints.with_output_types(StagedShard)
class WriteShards(beam.io.WriteToTFRecord):
    """Writes `Record`s into the shards that the plan has assigned them to.

    It is a subclass of Beam's `WriteToTFRecord`. Records may come in any order, in any bundles and
    more than once, and the shards' bytes are the same. No record crosses a shuffle. Readers do not
    see the shards until `CommitDataset` has run.

    Args:
        out: The dataset's folder.
        plan: The plan from `PlanShards`.
        done: The finished work from `ResumeUnits`.
        max_rejects: How many bad rows to skip, as a number or as a percentage such as "0.5%".

    Returns:
        A PCollection of written shards, for `CommitDataset`.
    """

    @for_callers
    def __init__(
        self,
        out: paths.PathLike,
        plan: beam.PCollection,
        done: beam.PCollection | None = None,
        *,
        max_rejects: int | str = 0,
    ) -> None:
        self._workspace = workspace_for(plan.pipeline, out)
        super().__init__(
            self._workspace.path(self._workspace.pieces),
            compression_type=CompressionTypes.UNCOMPRESSED,
        )
        self._plan, self._done, self._limit = plan, done, RejectLimit.parse(max_rejects)

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        declare_own_steps(records, self._workspace.out)
        workspace, sink = self._workspace, beam_internals.record_sink(self)
        receipts = records | "WritePieces" >> beam.ParDo(_WritePieces(workspace, sink))
        if self._done is not None:
            receipts = (receipts, self._done) | beam.Flatten()
        settled = (
            receipts
            | "KeyByUnit" >> beam.Map(_by_unit)
            | "GroupByUnit" >> beam.GroupByKey()
            | "SettleUnits" >> beam.Map(using_stores(_settle), workspace, sink)
        )
        sides = beam.pvalue.AsList(settled), _end_of(receipts)
        return (
            self._plan
            | "PackShards" >> beam.FlatMap(using_stores(_pack), self._limit, workspace, *sides)
            | Spread(PackedShard)
            | "JoinShards" >> beam.Map(using_stores(_join), workspace)
        )


def _end_of(receipts: beam.PCollection) -> beam.pvalue.AsList:
    """An empty side input, which makes Flink finish the writing before it opens a later stage.

    It does so only where the graph forks and joins again. Beam deals its Python processes in turn
    to tasks as they open, so with later ones among them, two writers could share a process.
    """
    return beam.pvalue.AsList(receipts | "EndWriting" >> beam.Filter(lambda _: False))


@beam.typehints.with_output_types(Receipt)
class _WritePieces(beam.DoFn):
    def __init__(self, workspace: Workspace, sink: Sink) -> None:
        self._workspace, self._sink, self._access = workspace, sink, Access.here()

    def start_bundle(self) -> None:
        self._access.adopt()
        self._writer = PieceWriter(self._workspace, self._sink)

    def process(self, record: Record) -> list[Receipt]:
        return _counted(self._writer.write(record))

    def finish_bundle(self) -> Iterator[Receipt]:
        with stores_in_use(self._access):
            return map(GlobalWindows.windowed_value, _counted(self._writer.close()))


def _counted(receipts: list[Receipt]) -> list[Receipt]:
    for receipt in receipts:
        RECORDS_WRITTEN.inc(receipt.records)
        ROWS_REJECTED.inc(len(receipt.positions) - receipt.records)
        BYTES_WRITTEN.inc(sum(segment.size for segment in receipt.segments))
    return receipts


def _join(shard: PackedShard, workspace: Workspace) -> StagedShard:
    staged = join_shard(shard, workspace)
    SHARDS_WRITTEN.inc()
    return staged


def _by_unit(receipt: Receipt) -> tuple[int, Receipt]:
    return receipt.unit.index, receipt


def _settle(group: tuple[int, Iterable[Receipt]], workspace: Workspace, sink: Sink) -> Receipt:
    receipt = settle_unit(group[1], workspace, sink)
    # They all go to one worker, which has no use for the layout, and that is most of their size.
    return dataclasses.replace(receipt, unit=dataclasses.replace(receipt.unit, layout=Layout(())))


def _pack(
    plan: Plan, limit: RejectLimit, workspace: Workspace, receipts: list[Receipt], _end: object
) -> Iterator[tuple[int, tuple[int, PackedShard]]]:
    workspace.post(reused=sum(receipt.reused for receipt in receipts))
    incomplete = (receipt for receipt in receipts if receipt.records < receipt.unit.size)
    account_for_rejects(plan, (load_entries(r, workspace) for r in incomplete), limit, workspace)
    shards = pack_shards(plan, receipts, workspace)
    warnings = tuple(packing_warnings(plan, shards))
    if plan.strict:
        refuse_warnings(warnings)
    workspace.post(late_warnings=warnings)
    return ((index, (0, shard)) for index, shard in enumerate(shards))
