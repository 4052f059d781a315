"""The last stage. It is in the graph, so a job needs no launcher to finish."""

from typing import Any

import apache_beam as beam

from shardmill.commit.revise import Revision, commit
from shardmill.format.info import DatasetInfo
from shardmill.format.staging import StagedShard
from shardmill.format.workspace import Workspace
from shardmill.storage import paths
from shardmill.transforms.planning import own_steps_to
from shardmill.transforms.plumbing import workspace_for
from shardmill.transforms.stores import using_stores
from shardmill.transforms.upstream import Stage
from shardmill.write.plan import Plan


@beam.typehints.with_input_types(StagedShard)
@beam.typehints.with_output_types(DatasetInfo)
class CommitDataset(Stage):
    """Publishes the written shards: it gives them their names, and replaces dataset.json last.

    Apply it to the output of `WriteShards` or `WriteShardsWithBeam`.

    Args:
        out: The dataset's folder.
        plan: The plan from `PlanShards`.
        replaces: The generation of the dataset to overwrite. For an append, it defaults to the one
            that was read. If the folder holds another by then, nothing is committed.
        locked: This has no effect. The commit is safe with or without the folder's lock.

    Returns:
        A PCollection with the dataset's description, as `BuildDataset` does.
    """

    def __init__(
        self,
        out: paths.PathLike,
        plan: beam.PCollection,
        *,
        replaces: int = 0,
        locked: bool = False,
    ) -> None:
        super().__init__()
        self._workspace = workspace_for(plan.pipeline, out)
        self._plan, self._replaces = plan, replaces

    def expand(self, shards: beam.PCollection) -> beam.PCollection:
        staged = beam.pvalue.AsList(shards)
        steps = own_steps_to(self._workspace.out, self._plan)
        arguments = staged, self._workspace, self._replaces, steps
        return self._plan | beam.Map(using_stores(_commit), *arguments)


def _commit(
    plan: Plan,
    shards: list[StagedShard],
    workspace: Workspace,
    replaces: int,
    steps: Any,
) -> DatasetInfo:
    if steps is not None:
        given = (each for each in plan.functions if not each.is_step)
        plan = plan.changed(functions=(*given, *steps))
    return commit(Revision.of(plan, shards, replaces), workspace)
