"""What a sync does between the writer and the commit."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from shardmill.format.staging import StagedShard
from shardmill.format.workspace import Workspace
from shardmill.storage import paths
from shardmill.transforms.plumbing import Pair, Spread, workspace_for
from shardmill.transforms.stores import using_stores
from shardmill.transforms.upstream import Stage
from shardmill.write.naming import Made, name_files
from shardmill.write.plan import Plan
from shardmill.write.regroup import Draft, regroup
from shardmill.write.splice import splice


class SpliceShards(Stage):
    """Takes the new shards, and copies their records and the published ones to where they belong.

    Returns the plan and the shards for `CommitDataset`. A first build passes through.
    """

    def __init__(self, out: paths.PathLike, plan: beam.PCollection) -> None:
        super().__init__()
        self._workspace, self._plan = workspace_for(plan.pipeline, out), plan

    def expand(self, shards: beam.PCollection) -> Pair:
        workspace = self._workspace
        grouping = beam.FlatMap(using_stores(_regroup), beam.pvalue.AsList(shards), workspace)
        grouped = self._plan | grouping.with_outputs("plan", "made", main="drafts")
        grouped.plan.element_type, grouped.made.element_type = Plan, Made
        grouped.drafts.element_type = beam.typehints.KV[int, beam.typehints.KV[int, Draft]]
        spliced = grouped.drafts | Spread(Draft) | beam.FlatMap(using_stores(_splice), workspace)
        made = (beam.pvalue.AsList(each) for each in (grouped.made, spliced))
        naming = beam.FlatMap(using_stores(_name), workspace, *made)
        named = grouped.plan | naming.with_outputs("plan", main="shards")
        named.plan.element_type, named.shards.element_type = Plan, StagedShard
        return named.plan, named.shards


def _regroup(plan: Plan, shards: list[StagedShard], workspace: Workspace) -> Iterator[Any]:
    plan, drafts, made = regroup(plan, shards, workspace)
    yield beam.pvalue.TaggedOutput("plan", plan)
    yield from (beam.pvalue.TaggedOutput("made", each) for each in made)
    yield from ((draft.rank, (0, draft)) for draft in drafts)


def _splice(draft: Draft, workspace: Workspace) -> Iterator[Made]:
    yield from splice(draft, workspace)


def _name(
    plan: Plan, workspace: Workspace, whole: list[Made], spliced: list[Made]
) -> Iterator[Any]:
    plan, shards = name_files(plan, [*whole, *spliced], workspace)
    yield beam.pvalue.TaggedOutput("plan", plan)
    yield from shards
