"""Flink, Spark and Prism: the engines that take a job through a job server."""

import contextlib
import tempfile
from collections.abc import Iterable
from pathlib import Path

import grpc
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    PipelineOptions,
    PortableOptions,
    SparkRunnerOptions,
    StandardOptions,
)
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc

from shardmill import stalls
from shardmill.commit.job import Job
from shardmill.errors import DataError, UsageError, suggest
from shardmill.pipelines.runners import slots, usable_cores
from shardmill.pipelines.runners.beam_options import JobServerExtras, runner_name, was_given
from shardmill.pipelines.runners.engine_log import engine_log
from shardmill.pipelines.runners.job_servers import (
    JobServer,
    check_job_server,
    prepare_job_server,
    running,
    runs_here,
)
from shardmill.pipelines.runners.loopback import worker_pool
from shardmill.pipelines.runners.submitting import BeamRunner
from shardmill.pipelines.runners.worker_wheel import send_package
from shardmill.transforms import beam_internals

# Without a cache, workers start anew for each stage. But a dead worker stays in it too, so Flink's
# is shorter than the pause before a restart.
_WORKER_CACHE_MILLISECONDS = {"flink": 3000, "spark": 60_000}
_CONNECT_SECONDS = 20
_CLUSTERS = ("flink", "spark")


class PortableRunner(BeamRunner):
    def __init__(self, options: PipelineOptions, workers: int | None = None) -> None:
        super().__init__(options)
        self._engine = engine = runner_name(options)
        portable = options.view_as(PortableOptions)
        self._extras = _parse_extras(options.view_as(JobServerExtras).job_server_option or [])
        self._starts_server = not portable.job_endpoint and not was_given(
            options, "flink_submit_uber_jar", "spark_submit_uber_jar"
        )
        if self._starts_server and engine == "portable":
            raise UsageError("PortableRunner needs a job server. Give --job_endpoint=HOST:PORT.")
        if self._starts_server:
            check_job_server(engine, options)
        self._fill_in_defaults(workers)
        self.waits = not options.view_as(StandardOptions).no_wait_until_finish
        if not self.waits and (self._starts_server or portable.environment_type == "LOOPBACK"):
            raise UsageError(
                "With --no_wait_until_finish, this job would end with the command, which holds its "
                "job server or its workers. Give a --job_endpoint, and an --environment_type "
                "other than LOOPBACK."
            )

    @property
    def outlives_launcher(self) -> bool:
        return bool(self._options.view_as(PortableOptions).environment_type != "LOOPBACK")

    def _fill_in_defaults(self, workers: int | None) -> None:
        options, portable = self._options, self._options.view_as(PortableOptions)
        here = runs_here(self._engine, options)
        portable.environment_type = portable.environment_type or ("LOOPBACK" if here else "DOCKER")
        cache = _WORKER_CACHE_MILLISECONDS.get(self._engine, 0)
        defaults: dict[str, object] = {"environment_cache_millis": cache}
        self._has_cluster = not (here and self._starts_server) and self._engine in _CLUSTERS
        if here and self._starts_server and self._engine != "prism":
            count = workers or usable_cores()
            defaults["sdk_worker_parallelism"] = count
            if self._engine == "flink":
                defaults["parallelism"] = count
            else:
                defaults["spark_master_url"] = f"local[{count}]"
        else:
            self._refuse_workers(workers)
        self._set_unless_given(**defaults)

    def _set_unless_given(self, **defaults: object) -> None:
        unset = {
            k: v for k, v in defaults.items() if v is not None and not was_given(self._options, k)
        }
        beam_internals.set_options(self._options, unset)

    def _fit_to_cluster(self, server: JobServer | None, folder: Path) -> JobServer | None:
        flink = self._options.view_as(FlinkRunnerOptions)
        tasks = flink.parallelism if flink.parallelism > 0 else None
        if self._engine == "flink":
            master = None if runs_here("flink", self._options) else flink.flink_master
            size = slots.size_for_flink(master, tasks)
            self._set_unless_given(parallelism=size.tasks)
        elif server:
            master = self._options.view_as(SparkRunnerOptions).spark_master_url
            size = slots.size_for_spark(master, tasks, server.java, server.jar, folder)
            if size.tasks:
                server = server.with_property("spark.default.parallelism", size.tasks)
        else:
            size = slots.Size(None, slots.PROCESSES_BY_CORES)
            if tasks:
                stalls.warn(
                    "--parallelism does not reach a Spark job server of your own. Start that "
                    f"with -Dspark.default.parallelism={tasks}."
                )
        self._set_unless_given(sdk_worker_parallelism=size.processes)
        return server

    def run(self, job: Job) -> str | None:
        options, portable = self._options, self._options.view_as(PortableOptions)
        with contextlib.ExitStack() as stack:
            log = stack.enter_context(engine_log(self._name))
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shardmill-")))
            server = None
            if self._starts_server:
                server = prepare_job_server(self._engine, options, folder)
            if self._has_cluster:
                server = self._fit_to_cluster(server, folder)
            if server:
                portable.job_endpoint = stack.enter_context(running(server, options, log))
            if portable.job_endpoint not in (None, "embed"):
                _check_with_server(portable.job_endpoint, self._extras, options)
            beam_internals.set_options(options, self._extras)
            if portable.environment_type == "LOOPBACK":
                portable.environment_type = "EXTERNAL"
                portable.environment_config = stack.enter_context(worker_pool(log))
            own_image = portable.environment_config or portable.environment_options
            if portable.environment_type == "DOCKER" and not own_image:
                send_package(options, folder)
            result = self._submit(job)
        return None if self.waits else beam_internals.portable_job_id(result)


def _parse_extras(pairs: Iterable[str]) -> dict[str, str]:
    parts = [pair.partition("=") for pair in pairs]
    if not all(name and equals for name, equals, _ in parts):
        raise UsageError("Write each --job_server_option as NAME=VALUE.")
    return {name: value for name, _, value in parts}


def _check_with_server(endpoint: str, names: Iterable[str], options: PipelineOptions) -> None:
    """Beam would wait five minutes for a server that is not there, and drop unknown names."""
    patient = was_given(options, "job_server_timeout")
    seconds = options.view_as(PortableOptions).job_server_timeout if patient else _CONNECT_SECONDS
    with grpc.insecure_channel(endpoint) as channel:
        try:
            grpc.channel_ready_future(channel).result(seconds)
        except grpc.FutureTimeoutError:
            raise DataError(
                f"No job server answers at {endpoint}. Start it, or check --job_endpoint."
            ) from None
        if not names:
            return
        request = beam_job_api_pb2.DescribePipelineOptionsRequest()
        answer = beam_job_api_pb2_grpc.JobServiceStub(channel).DescribePipelineOptions(request)
    known = sorted(option.name for option in answer.options)
    if unknown := [name for name in names if name not in known]:
        advice = suggest(unknown[0], known) if known else "It takes none."
        raise UsageError(f"The job server has no option {unknown[0]!r}. {advice}")
