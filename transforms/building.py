"""The whole job as one transform: from a source, or from the rows of a user's pipeline."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from shardmill.commit.decide import start_job, start_with_rows
from shardmill.commit.job import Job
from shardmill.errors import UsageError
from shardmill.format.info import DatasetInfo
from shardmill.model.functions import Functions, Given
from shardmill.preview import with_beam_shards
from shardmill.sources.containers.gathered import GATHERED, encoded_row, stash_rows, weight_of
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.storage import paths
from shardmill.transforms.commit import CommitDataset
from shardmill.transforms.duplicates import FindDuplicatesOfJob
from shardmill.transforms.manifests import AssignSplits, UnpackArrays
from shardmill.transforms.planning import PlanShards, ResumeUnits
from shardmill.transforms.plumbing import name_run, runner_of, workspace_for
from shardmill.transforms.samples import (
    CallFunctions,
    DecodeImages,
    ReadImages,
    ResizeImages,
    SerializeExamples,
)
from shardmill.transforms.stock_writing import WriteShardsWithBeam
from shardmill.transforms.stores import using_stores
from shardmill.transforms.syncing import SpliceShards
from shardmill.transforms.upstream import Stage
from shardmill.transforms.writing import WriteShards

_BATCH_BYTES = 16 << 20
_LOCAL_RUNNERS = ("DirectRunner", "FnApiRunner", "PrismRunner")


@beam.typehints.with_output_types(DatasetInfo)
class BuildDataset(Stage):
    """Does everything that `shardmill.pipelines.build` does, as one transform.

    Apply it to the pipeline. The source has to exist at that moment.

    Args:
        source, out, spec: What to read, where to write and what the dataset contains, as in
            `build`.
        transform, decoder: Your own functions, as in `build`.
        overwrite, append, sync, max_rejects, max_removed, strict: These work as in `build`.

    Returns:
        A PCollection whose one element is the dataset's description, with the keys of dataset.json
        as attributes. It is there even if there was nothing to do.
    """

    def __init__(
        self,
        source: Any,
        out: paths.PathLike,
        spec: Spec | None = None,
        *,
        transform: Given | Sequence[Given] | None = None,
        decoder: Given | None = None,
        overwrite: bool = False,
        append: bool = False,
        sync: bool = False,
        max_rejects: int | str = 0,
        max_removed: int | str | None = None,
        strict: bool = False,
    ) -> None:
        super().__init__()
        functions, folder = Functions.of(transform, decoder), paths.absolute(out)
        rules = overwrite, append, max_rejects, strict, sync, max_removed
        self._job = Job(source, folder, spec or Spec(), functions, *rules)

    def display_data(self) -> dict[str, Any]:
        return _Start(self._job).display_data()

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        job = self._prepared(begin.pipeline)
        spec, out, limit = job.spec, job.out, job.max_rejects
        start = self._start(job).with_outputs("unchanged")
        decided = begin | beam.Impulse() | "ReadManifest" >> start
        manifests, unchanged = decided[None], decided.unchanged
        manifests.element_type, unchanged.element_type = Manifest, DatasetInfo
        plan, units = (
            manifests
            | UnpackArrays(out)
            | FindDuplicatesOfJob(spec, out, job.functions, job.sync)
            | AssignSplits(spec)
            | PlanShards(spec, workers=job.workers, out=out)
        )
        if job.beam_shards is None:
            units, done = units | ResumeUnits(out, plan)
            writer = WriteShards(out, plan, done, max_rejects=limit)
        else:
            writer = WriteShardsWithBeam(out, plan, spec, job.beam_shards, max_rejects=limit)
        shards = (
            units
            | "ReadRows" >> ReadImages()
            | _decoding(job)
            | ResizeImages(spec)
            | SerializeExamples(spec)
            | writer
        )
        if job.sync:
            plan, shards = shards | SpliceShards(out, plan)
        return (shards | CommitDataset(out, plan), unchanged) | beam.Flatten()

    def _start(self, job: Job) -> beam.ParDo:
        return beam.ParDo(_Start(job))

    def _prepared(self, pipeline: beam.Pipeline) -> Job:
        job = self._job.in_run(workspace_for(pipeline, self._job.out).run)
        is_remote = not runner_of(pipeline).endswith(_LOCAL_RUNNERS)
        job.check_source(at_a_glance=is_remote)
        return with_beam_shards(job.prepared(at_a_glance=is_remote))


class BuildLaunched(BuildDataset):
    """For a launcher, which has prepared the job and named its run."""

    def __init__(self, job: Job) -> None:
        Stage.__init__(self)
        self._job = job

    def default_label(self) -> str:
        return "BuildDataset"

    def _prepared(self, pipeline: beam.Pipeline) -> Job:
        name_run(pipeline, self._job.run)
        return self._job


@beam.typehints.with_output_types(DatasetInfo)
class WriteDataset(Stage):
    """Builds a dataset from a bounded PCollection of dicts, named tuples or `beam.Row`s.

    Each element is treated as a row of a table, and its image is a path, a file's bytes or a PIL
    image. The order in which the rows arrive does not affect the shards.

    Args:
        out, spec: Where to write and what the dataset contains, as in `build`.
        transform, decoder: Your own functions, as in `build`.
        overwrite, append, sync, max_rejects, max_removed, strict: These work as in `build`.

    Returns:
        A PCollection with the dataset's description, as `BuildDataset` does.

    Raises:
        UsageError: The spec has `sharding="beam"`, which needs the splits before the pipeline runs.
    """

    def __init__(
        self,
        out: paths.PathLike,
        spec: Spec | None = None,
        *,
        transform: Given | Sequence[Given] | None = None,
        decoder: Given | None = None,
        overwrite: bool = False,
        append: bool = False,
        sync: bool = False,
        max_rejects: int | str = 0,
        max_removed: int | str | None = None,
        strict: bool = False,
    ) -> None:
        super().__init__()
        functions, folder = Functions.of(transform, decoder), paths.absolute(out)
        rules = overwrite, append, max_rejects, strict, sync, max_removed
        self._job = Job(None, folder, spec or Spec(), functions, *rules)
        if self._job.spec.sharding == "beam":
            raise UsageError(
                "sharding 'beam' needs the splits before the pipeline runs, and WriteDataset's "
                "rows come only then. Leave it out."
            )

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        workspace = workspace_for(rows.pipeline, self._job.out)
        job = dataclasses.replace(self._job, source=paths.join(workspace.source, GATHERED))
        stashed = (
            rows
            | beam.WindowInto(GlobalWindows())
            | "EncodeRows" >> beam.Map(encoded_row)
            | beam.BatchElements(_BATCH_BYTES, _BATCH_BYTES, element_size_fn=weight_of)
            | "StashRows"
            >> beam.Map(using_stores(stash_rows), workspace.source).with_output_types(Any)
        )
        return rows.pipeline | _BuildGathered(job.in_run(workspace.run).prepared(), stashed)


class _BuildGathered(BuildLaunched):
    """The rows are a side input, and so the user's steps are no part of the dataset's making."""

    def __init__(self, job: Job, stashed: beam.PCollection) -> None:
        super().__init__(job)
        self._stashed = stashed

    def _start(self, job: Job) -> beam.ParDo:
        rows = beam.pvalue.AsIter(self._stashed)
        return beam.ParDo(_Start(job, start_with_rows), paths.absolute("."), rows)


def _decoding(job: Job) -> Stage:
    if job.functions.in_order:
        return CallFunctions(job.spec, job.functions)
    keep_pixels = any(feature.needs_pixels for feature in (job.spec.features or {}).values())
    return DecodeImages(job.spec, keep_pixels=keep_pixels)


class _Start(beam.DoFn):
    """It shows the job too, since a composite's display data is lost on the way to Dataflow."""

    def __init__(self, job: Job, start: Callable[..., Any] = start_job) -> None:
        self._job, self._start = job, using_stores(start)

    def process(self, _: bytes, *arguments: Any) -> Iterator[Any]:
        found = self._start(self._job, *arguments)
        yield found if isinstance(found, Manifest) else beam.pvalue.TaggedOutput("unchanged", found)

    def display_data(self) -> dict[str, Any]:
        job = self._job
        shown = {
            "source": job.source_path or f"a {type(job.source).__name__} in memory",
            "out": job.out,
            "spec": job.spec.model_dump_json(exclude_unset=True),
            "overwrite": job.overwrite,
            "append": job.append,
            "sync": job.sync,
            "max_rejects": str(job.max_rejects),
            "strict": job.strict,
        }
        for role in job.functions.roles:
            shown[role] = ", ".join(f.name for f in job.functions.in_order if f.role == role)
        return shown
