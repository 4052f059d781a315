"""Google Cloud Dataflow."""

import hashlib
import importlib.util
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
    TestOptions,
    WorkerOptions,
)

from shardmill.commit.job import Job
from shardmill.errors import DataError, UsageError
from shardmill.pipelines.runners.engine_log import engine_log
from shardmill.pipelines.runners.submitting import BeamRunner
from shardmill.pipelines.runners.worker_wheel import send_package
from shardmill.spec.options import PATH, keys_with
from shardmill.storage import paths
from shardmill.transforms import beam_internals

_BUCKET_FOLDER = re.compile(r"gs://[a-z0-9][-_a-z0-9.]+[a-z0-9]/.*")
_NAME_CHARACTERS = 40


class DataflowRunner(BeamRunner):
    def __init__(self, options: PipelineOptions, workers: int | None = None) -> None:
        super().__init__(options, workers)
        self._cloud = options.view_as(GoogleCloudOptions)
        _check_cloud_options(self._cloud)
        dry_run = options.view_as(TestOptions).dry_run
        if dry_run and dry_run.lower() != "true":
            raise UsageError(
                f"--dry_run is {dry_run!r}, and Beam takes any value for true. "
                "Write --dry_run=true, or leave it out."
            )
        self._submits = not (dry_run or self._cloud.template_location)
        self.waits = self._submits and not options.view_as(StandardOptions).no_wait_until_finish

    def check(self, job: Job) -> None:
        for name, path in _locations(job):
            if not paths.scheme(path):
                raise UsageError(
                    f"{name} is {path}, on this machine, which Dataflow's workers cannot reach. "
                    "Give a gs:// path."
                )
        if not _has_client():
            raise UsageError(
                "Dataflow needs the dataflow extra. "
                'In shardmill\'s folder, run: pip install ".[dataflow]"'
            )

    def run(self, job: Job) -> str | None:
        name_taken = beam_internals.dataflow_name_taken_error()
        self._cloud.job_name = self._cloud.job_name or job_name(job.out)
        with engine_log(self._name), tempfile.TemporaryDirectory(prefix="shardmill-") as folder:
            if not self._options.view_as(WorkerOptions).sdk_container_image:
                send_package(self._options, Path(folder))
            try:
                result = self._submit(job)
            except name_taken:
                raise DataError(
                    f"The Dataflow job {self._cloud.job_name} is still running, so no other was "
                    f"started for {job.out}. Wait for it, or cancel it."
                ) from None
        return str(result.job_id()) if self._submits and not self.waits else None


def job_name(out: str) -> str:
    """The same for the same folder, since Dataflow refuses a name that a running job has."""
    words = re.findall(r"[a-z0-9]+", paths.name(out).lower()[:_NAME_CHARACTERS])
    return "-".join(["shardmill", *words, hashlib.sha256(out.encode()).hexdigest()[:8]])


def _check_cloud_options(cloud: GoogleCloudOptions) -> None:
    """Left to itself, Beam runs gcloud to find a region, and creates a bucket for its files."""
    cloud.temp_location = cloud.temp_location or cloud.staging_location
    cloud.staging_location = cloud.staging_location or cloud.temp_location
    needed = {"project": "ID", "region": "REGION", "temp_location": "gs://BUCKET/FOLDER"}
    if missing := [f"--{name}={form}" for name, form in needed.items() if not getattr(cloud, name)]:
        raise UsageError(f"Dataflow needs more options. Add {' '.join(missing)}")
    if cloud.project.isdigit():
        raise UsageError(f"--project is {cloud.project}, a project's number. Give its ID.")
    for name in ("temp_location", "staging_location"):
        if not _BUCKET_FOLDER.fullmatch(value := getattr(cloud, name)):
            raise UsageError(f"--{name} is {value}. Write it as gs://BUCKET/FOLDER.")


def _locations(job: Job) -> Iterator[tuple[str, str]]:
    """Every place that the workers read or write. A source in memory is saved below `out`."""
    named = [("SOURCE", job.source_path), ("OUT", job.out)]
    for key in keys_with(PATH):
        flag, value = "--" + key.replace("_", "-"), getattr(job.spec, key)
        if key == "classes" and not isinstance(value, str):
            continue  # they are listed in the spec itself
        if isinstance(value, dict):
            named += [(f"{flag} {name}", path) for name, path in value.items()]
        else:
            named += [(flag, path) for path in (value if isinstance(value, tuple) else [value])]
    return ((name, path) for name, path in named if path)


def _has_client() -> bool:
    try:
        return importlib.util.find_spec("google.cloud.dataflow") is not None
    except ModuleNotFoundError:
        return False
