"""Hands a job to the Beam runner that the options name, from this process."""

import contextlib
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from shardmill.commit.job import Job
from shardmill.errors import UsageError, keeping_flags, suggest
from shardmill.pipelines.runners.beam_options import runner_name
from shardmill.pipelines.runners.failures import as_user_error
from shardmill.transforms import beam_internals
from shardmill.transforms.building import BuildLaunched

_USUAL_RUNNERS = ("DataflowRunner", "DirectRunner", "FlinkRunner", "PrismRunner", "SparkRunner")


class BeamRunner:
    """Runs a job with the options as they are. Subclasses add what their engines need."""

    waits = True

    def __init__(self, options: PipelineOptions, workers: int | None = None) -> None:
        self._options = options
        self._name: str = options.view_as(StandardOptions).runner
        try:
            self._runner = beam_internals.runner_named(self._name)
        except (ValueError, ImportError, AttributeError):
            raise UsageError(
                f"--runner is {self._name!r}, which Beam cannot find. "
                + suggest(self._name, _USUAL_RUNNERS)
            ) from None
        self._refuse_workers(workers)

    @property
    def outlives_launcher(self) -> bool:
        return runner_name(self._options) != "fnapi"

    def _refuse_workers(self, workers: int | None) -> None:
        if workers:
            raise UsageError(
                f"--workers does not apply to {self._name} with these options. "
                "Give that runner's own option, such as --parallelism or --num_workers."
            )

    def check(self, job: Job) -> None:
        """The workers are taken to see the same files as the launcher."""

    def run(self, job: Job) -> str | None:
        try:
            self._submit(job)
        except Exception as error:
            raise as_user_error(error) or error from None
        return None

    def _submit(self, job: Job) -> Any:
        """Returns Beam's result; if `waits`, once the job has succeeded."""
        try:
            pipeline = beam.Pipeline(self._runner, self._options)
        except ValueError as error:
            raise UsageError(f"Beam's options: {' '.join(str(error).split())}") from None
        with keeping_flags():
            pipeline | BuildLaunched(job)
        result = pipeline.run()
        if self.waits:
            try:
                result.wait_until_finish()
            except BaseException:
                # Losing sight of a job does not end it. If this fails too, or comes late, the job
                # still cannot commit: the launcher revokes its ticket.
                with contextlib.suppress(Exception):
                    result.cancel()
                raise
        return result
