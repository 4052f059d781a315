"""Turns a manifest into units of work, and takes out what an earlier run has done."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam

from shardmill.format.workspace import Workspace
from shardmill.model.units import Unit
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.storage import paths
from shardmill.transforms.plumbing import Pair, Spread, workspace_for
from shardmill.transforms.stores import using_stores
from shardmill.write.plan import Plan, cut_units, deal_units, plan_shards
from shardmill.write.receipts import Receipt
from shardmill.write.resume import open_workspace, resume_unit


class PlanShards(beam.PTransform):
    """Takes one `Manifest` with splits. Returns one `Plan`, and its `Unit`s spread over workers.

    Args:
        workers: their number, if it is known and fixed. Most shards are then written by one
            worker, and spared the copy that joins pieces. The bytes are the same either way.
    """

    def __init__(self, spec: Spec, *, workers: int | None = None) -> None:
        super().__init__()
        self._spec, self._workers = spec, workers

    def expand(self, manifests: beam.PCollection) -> Pair:
        planned = manifests | beam.FlatMap(_plan, self._spec, self._workers).with_outputs(
            "plan", main="units"
        )
        planned.plan.element_type = Plan
        planned.units.element_type = beam.typehints.KV[int, beam.typehints.KV[int, Unit]]
        return planned.plan, planned.units | Spread(Unit)


class ResumeUnits(beam.PTransform):
    """Takes `Unit`s. Returns what is left of them, and receipts for what earlier runs wrote."""

    def __init__(self, out: paths.PathLike, plan: beam.PCollection) -> None:
        super().__init__()
        self._workspace, self._plan = workspace_for(plan.pipeline, out), plan

    def expand(self, units: beam.PCollection) -> Pair:
        earlier = self._plan | beam.Map(
            using_stores(open_workspace), self._workspace
        ).with_output_types(Any)
        resume = beam.FlatMap(
            using_stores(_resume), beam.pvalue.AsSingleton(earlier), self._workspace
        )
        resumed = units | resume.with_outputs("done", main="left")
        resumed.left.element_type, resumed.done.element_type = Unit, Receipt
        return resumed.left, resumed.done


def _plan(manifest: Manifest, spec: Spec, workers: int | None) -> Iterator[Any]:
    plan = plan_shards(manifest, spec)
    keys = set()
    for share, unit in deal_units(cut_units(manifest, plan), plan, workers):
        yield share, (unit.head.index, unit)
        keys.add(unit.head.key)
    yield beam.pvalue.TaggedOutput("plan", dataclasses.replace(plan, unit_keys=frozenset(keys)))


def _resume(
    unit: Unit, earlier: Mapping[str, Sequence[str]], workspace: Workspace
) -> Iterator[Any]:
    left, done = resume_unit(unit, earlier.get(unit.head.key, ()), workspace)
    yield from (beam.pvalue.TaggedOutput("done", receipt) for receipt in done)
    if left:
        yield left
