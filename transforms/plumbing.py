"""How shardmill's elements cross between stages."""

import functools
import pickle
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import apache_beam as beam

from shardmill.format.info import DatasetInfo
from shardmill.format.staging import StagedShard
from shardmill.format.workspace import Workspace, new_run
from shardmill.model.samples import Record, Sample
from shardmill.model.units import Unit
from shardmill.sources.manifest import Manifest
from shardmill.storage import paths
from shardmill.write.naming import Made
from shardmill.write.pack import PackedShard
from shardmill.write.plan import Plan
from shardmill.write.receipts import Receipt
from shardmill.write.regroup import Draft

if TYPE_CHECKING:
    Pair = tuple[beam.PCollection, beam.PCollection]
else:
    # Beam reads `expand`'s annotations, and warns of any that is not one PCollection.
    Pair = Any

# For a runner's console. A retry may count twice, so nothing depends on these.
_counter = functools.partial(beam.metrics.Metrics.counter, "shardmill")
ROWS_PLANNED, ROWS_REUSED = _counter("rows_planned"), _counter("rows_reused")
RECORDS_WRITTEN, ROWS_REJECTED = _counter("records_written"), _counter("rows_rejected")
BYTES_WRITTEN, SHARDS_WRITTEN = _counter("bytes_written"), _counter("shards_written")

_RUNS: weakref.WeakKeyDictionary[beam.Pipeline, str] = weakref.WeakKeyDictionary()


def name_run(pipeline: beam.Pipeline, run: str) -> None:
    """For a launcher, before it adds any stage."""
    _RUNS[pipeline] = run


def workspace_for(pipeline: beam.Pipeline, out: paths.PathLike) -> Workspace:
    """All stages of one pipeline are one run, and share its folder."""
    return Workspace(paths.absolute(out), _RUNS.setdefault(pipeline, new_run("detached")))


def runner_of(pipeline: beam.Pipeline) -> str:
    """The name of its class, which spares the import of every runner."""
    return type(pipeline.runner).__name__


class ElementCoder(beam.coders.Coder):
    """Pickles, but only when an element really leaves its worker.

    Beam also encodes a sample of the elements between fused stages, to learn their size. For
    decoded images and whole manifests, that costs more than the metric is worth.
    """

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        content = getattr(value, "payload", None) or getattr(value, "data", None)
        return 1000 + len(content or b"")


_OF_ROWS = Manifest, Plan, Receipt, Record, Sample, Unit
for _type in (*_OF_ROWS, DatasetInfo, Draft, Made, PackedShard, StagedShard):
    beam.coders.registry.register_coder(_type, ElementCoder)


class Spread(beam.PTransform):
    """Deals `(key, element)` pairs out to workers; those with one key stay together, in order.

    Reshuffle draws its keys at random, which leaves a few workers unevenly loaded. But Flink and
    Spark have a Reshuffle of their own, which deals the elements in turn, so there the keys are
    dropped: Flink would hash them, and give some slots twice their share.
    """

    def __init__(self, element_type: type) -> None:
        super().__init__()
        self._type = element_type

    def expand(self, keyed: beam.PCollection) -> beam.PCollection:
        def in_order(group: tuple[int, Iterable[tuple[int, Any]]]) -> Iterable[Any]:
            return [element for _, element in sorted(group[1], key=lambda pair: pair[0])]

        def without_key(pair: tuple[int, tuple[int, Any]]) -> Any:
            return pair[1][1]

        if runner_of(keyed.pipeline) in ("FlinkRunner", "SparkRunner", "PortableRunner"):
            return keyed | beam.Map(without_key).with_output_types(self._type) | beam.Reshuffle()
        return keyed | beam.GroupByKey() | beam.FlatMap(in_order).with_output_types(self._type)
