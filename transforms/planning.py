"""Turns a manifest into units of work, and takes out what an earlier run has done."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam

from shardmill.commit.decide import plan_records
from shardmill.commit.publish import refuse_taken_names
from shardmill.format.info import FunctionInfo
from shardmill.format.workspace import Workspace
from shardmill.model.units import Unit
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.storage import paths
from shardmill.transforms.manifests import source_of
from shardmill.transforms.plumbing import (
    ROWS_PLANNED,
    ROWS_REUSED,
    Pair,
    Spread,
    workspace_for,
)
from shardmill.transforms.stores import using_stores
from shardmill.transforms.upstream import OwnSteps, Stage, steps_before
from shardmill.write.plan import Plan, cut_units, deal_units
from shardmill.write.receipts import Receipt
from shardmill.write.resume import open_workspace, resume_unit


class PlanShards(Stage):
    """Decides which rows go into which shard. Apply it to the output of `AssignSplits`.

    Args:
        spec: The spec. Pass the same one to every stage.
        workers: The number of workers, if it is known and fixed. Most shards are then written by
            one worker, which saves a copy. The bytes are the same either way.
        out: The dataset's folder. If you pass it, the rows wait in files there until the commit
            instead of passing through the runner, which a large source needs.

    Returns:
        Two PCollections: one with the `Plan`, and one of `Unit`s, spread over the workers.
    """

    def __init__(
        self, spec: Spec, *, workers: int | None = None, out: paths.PathLike | None = None
    ) -> None:
        super().__init__()
        self.spec, self._workers, self._out = spec, workers, out
        # By the input, since one transform may be applied several times.
        self.own_steps: dict[beam.PCollection, OwnSteps] = {}

    def expand(self, manifests: beam.PCollection) -> Pair:
        steps = self.own_steps.setdefault(manifests, OwnSteps())
        folder = workspace_for(manifests.pipeline, self._out).rows if self._out else None
        arguments = self.spec, source_of(manifests), steps, self._workers, folder
        planned = manifests | beam.FlatMap(using_stores(_plan), *arguments).with_outputs(
            "plan", main="units"
        )
        planned.plan.element_type = Plan
        planned.units.element_type = beam.typehints.KV[int, beam.typehints.KV[int, Unit]]
        return planned.plan, planned.units | Spread(Unit)


def declare_own_steps(records: beam.PCollection, out: str) -> None:
    """For a writer: tells the plan behind these records what they pass on their way."""
    after = steps_before(records, PlanShards)
    for step in after:
        if isinstance(planner := step.transform, PlanShards):
            before = steps_before(manifests := step.inputs[0])
            planner.own_steps[manifests].declare(out, before, after, planner.spec)


def own_steps_to(out: str, plan: beam.PCollection) -> tuple[FunctionInfo, ...] | None:
    """What a writer has declared for this dataset. A plan may serve several."""
    for step in steps_before(plan, PlanShards):
        if isinstance(step.transform, PlanShards):
            return step.transform.own_steps[step.inputs[0]].by_folder.get(out)
    return None


class ResumeUnits(Stage):
    """Removes from each `Unit` the rows that an interrupted run has already written.

    Args:
        out: The dataset's folder.
        plan: The plan from `PlanShards`.

    Returns:
        Two PCollections: the `Unit`s that are left, and the finished work, which you pass to
        `WriteShards` as `done`.
    """

    def __init__(self, out: paths.PathLike, plan: beam.PCollection) -> None:
        super().__init__()
        self._workspace, self._plan = workspace_for(plan.pipeline, out), plan

    def expand(self, units: beam.PCollection) -> Pair:
        earlier = self._plan | beam.Map(using_stores(_open), self._workspace).with_output_types(Any)
        resume = beam.FlatMap(
            using_stores(_resume), beam.pvalue.AsSingleton(earlier), self._workspace
        )
        resumed = units | resume.with_outputs("done", main="left")
        resumed.left.element_type, resumed.done.element_type = Unit, Receipt
        return resumed.left, resumed.done


def _plan(
    manifest: Manifest,
    spec: Spec,
    source: str | None,
    steps: OwnSteps,
    workers: int | None,
    folder: str | None,
) -> Iterator[Any]:
    appended_to = manifest.published.folder if manifest.published else None
    plan = plan_records(manifest, spec, source, steps.leading_to(appended_to))
    units = cut_units(manifest, plan, folder, steps.salt)
    for share, unit in deal_units(units, plan, workers):
        yield share, (unit.head.index, unit)
    ROWS_PLANNED.inc(plan.rows)
    keys = frozenset(unit.head.key for unit in units)
    yield beam.pvalue.TaggedOutput("plan", plan.changed(unit_keys=keys).stored_in(folder))


def _open(plan: Plan, workspace: Workspace) -> dict[str, list[str]]:
    refuse_taken_names(plan, workspace)
    return open_workspace(plan, workspace)


def _resume(
    unit: Unit, earlier: Mapping[str, Sequence[str]], workspace: Workspace
) -> Iterator[Any]:
    left, done = resume_unit(unit, earlier.get(unit.head.key, ()), workspace)
    ROWS_REUSED.inc(sum(receipt.reused for receipt in done))
    yield from (beam.pvalue.TaggedOutput("done", receipt) for receipt in done)
    if left:
        yield left
