"""The stages that work on a whole manifest. It is one element, and they fuse."""

import apache_beam as beam

from shardmill.commit.decide import rows_to_append
from shardmill.commit.job import Job
from shardmill.format.workspace import Workspace
from shardmill.model.fetch import unpack
from shardmill.sources.loading import load_source
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.spec.options import SplitOptions
from shardmill.splits.assign import assign_splits
from shardmill.splits.trial import limit_rows
from shardmill.storage import paths
from shardmill.transforms.arguments import for_workers
from shardmill.transforms.plumbing import workspace_for
from shardmill.transforms.stores import using_stores
from shardmill.transforms.upstream import Stage, steps_before


@beam.typehints.with_output_types(Manifest)
class ReadManifest(Stage):
    """Lists the rows of a source, on a worker. Apply it to the pipeline.

    Args:
        source: The path of a table, a folder or any other source that `shardmill build` takes.
        spec: The spec. Pass the same one to every stage.
        out: The dataset's folder, which is never read as input. A compressed tar is unpacked there.
        append: If true, the rows that the dataset in `out` already has are left out, and its class
            numbers are kept. `PlanShards` fails if any of those rows has changed.

    Returns:
        A PCollection with one `Manifest`.
    """

    def __init__(
        self,
        source: paths.PathLike,
        spec: Spec,
        out: paths.PathLike | None = None,
        *,
        append: bool = False,
    ) -> None:
        super().__init__()
        self.source, self.spec, self._append = paths.absolute(source), spec, append
        self._out = paths.absolute(out) if out else None

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        if self._append and self._out:
            run = workspace_for(begin.pipeline, self._out).run
            read = beam.Map(
                using_stores(_read_new), Job(self.source, self._out, self.spec, run=run)
            )
        else:
            workspace = workspace_for(begin.pipeline, self._out) if self._out else None
            read = beam.Map(using_stores(_read), self.source, self.spec, workspace)
        return begin | beam.Impulse() | read


def source_of(elements: beam.PCollection) -> str | None:
    """What the `ReadManifest` upstream reads."""
    stages = (step.transform for step in steps_before(elements))
    return next((each.source for each in stages if isinstance(each, ReadManifest)), None)


@beam.typehints.with_input_types(Manifest)
@beam.typehints.with_output_types(Manifest)
class UnpackArrays(Stage):
    """Copies data that can only be read in order into files that workers can read by row.

    Apply it to the `Manifest` of compressed or Fortran-order arrays, of images in Parquet, or of
    compressed TFRecords.

    Args:
        out: The dataset's folder, which holds the copies until the commit.

    Returns:
        A PCollection with the updated `Manifest`.
    """

    def __init__(self, out: paths.PathLike) -> None:
        super().__init__()
        self._out = paths.absolute(out)

    def expand(self, manifests: beam.PCollection) -> beam.PCollection:
        return manifests | beam.Map(
            using_stores(_unpack), workspace_for(manifests.pipeline, self._out)
        )


@beam.typehints.with_input_types(Manifest)
@beam.typehints.with_output_types(Manifest)
class AssignSplits(Stage):
    """Sets the `split` and the `fold` of each row of a `Manifest`.

    Args:
        spec: The spec. Pass the same one to every stage.

    Returns:
        A PCollection with the updated `Manifest`.
    """

    heeds = SplitOptions

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    def expand(self, manifests: beam.PCollection) -> beam.PCollection:
        return manifests | beam.Map(for_workers(assign_splits), self.spec)


def _read(_: bytes, source: str, spec: Spec, workspace: Workspace | None) -> Manifest:
    exclude, scratch = ([workspace.out], workspace.arrays) if workspace else ([], None)
    return limit_rows(load_source(source, spec, exclude, scratch=scratch), spec)


def _read_new(_: bytes, job: Job) -> Manifest:
    return rows_to_append(job)


def _unpack(manifest: Manifest, workspace: Workspace) -> Manifest:
    return unpack(manifest, workspace.arrays)
