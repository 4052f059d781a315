"""Starts the job server of Flink, Spark or Prism for one job, and ends it.

Beam can do so itself, but then the server lasts until the interpreter exits, and Beam takes over
Ctrl-C, which works only in the main thread.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    JobServerOptions,
    PipelineOptions,
    PortableOptions,
    PrismRunnerOptions,
    SparkRunnerOptions,
)

from shardmill.errors import DataError, UsageError
from shardmill.pipelines.runners.beam_options import was_given
from shardmill.pipelines.runners.failures import gist
from shardmill.pipelines.runners.loopback import HOST
from shardmill.storage import paths
from shardmill.transforms import beam_internals

_LOCATION_FLAGS = {
    "flink": "flink_job_server_jar",
    "spark": "spark_job_server_jar",
    "prism": "prism_location",
}
# What launch/engines/fetch.sh fetches.
_FETCHED_FLINK = "1.20"
_OPENED_PACKAGES = ["java.lang", "java.lang.invoke", "java.nio", "java.util", "sun.nio.ch"]
# Without this one, Spark cannot report a task whose worker died, and waits for it for ever.
_OPENED_PACKAGES += ["sun.security.action"]
_FLINK_ADDRESSES = ("jobmanager.bind-host", "rest.address", "rest.bind-address")
_GRACE_SECONDS = 10


def find_prism(options: PipelineOptions) -> str | None:
    """A Prism that needs no download, unless --prism_location itself asks for one."""
    given: str | None = options.view_as(PrismRunnerOptions).prism_location
    folder = Path(beam_internals.prism_downloads())
    downloaded = folder.glob(f"apache_beam-v{beam.__version__}-prism-*")
    programs = (str(path) for path in downloaded if os.access(path, os.X_OK))
    return given or _fetched(f"prism-{beam.__version__}") or next(programs, None)


def runs_here(engine: str, options: PipelineOptions) -> bool:
    """Whether the options name no cluster."""
    if engine == "flink":
        return options.view_as(FlinkRunnerOptions).flink_master in ("[auto]", "[local]")
    if engine == "spark":
        return bool(options.view_as(SparkRunnerOptions).spark_master_url.split("[")[0] == "local")
    return engine == "prism"


def check_job_server(engine: str, options: PipelineOptions) -> None:
    given, flag = options.get_all_options(), _LOCATION_FLAGS[engine]
    if (place := given[flag]) and not paths.scheme(place) and not os.path.isfile(place):
        raise UsageError(f"--{flag} is {place}, which is not a file. {_how_to_fetch(engine)}")
    if engine != "prism" and not shutil.which(java := given["job_server_java_launcher"]):
        raise UsageError(
            f"{engine.title()} needs Java, and there is no program {java!r}. "
            "Install Java 17, or give its path as --job_server_java_launcher."
        )


class JobServer(NamedTuple):
    """How to start one."""

    engine: str
    command: list[str]
    environment: dict[str, str]
    port: int

    @property
    def java(self) -> list[str]:
        """The program and its own flags."""
        return self.command[: self.command.index("-jar")]

    @property
    def jar(self) -> str:
        return self.command[self.command.index("-jar") + 1]

    def with_property(self, name: str, value: object) -> "JobServer":
        program, *rest = self.command
        return self._replace(command=[program, f"-D{name}={value}", *rest])


def prepare_job_server(engine: str, options: PipelineOptions, folder: Path) -> JobServer:
    """Its own files go in `folder`."""
    _prefer_fetched(engine, options)
    environment = dict(os.environ)
    if engine != "prism":
        environment = _set_up_java(engine, options, folder) | environment
    try:
        command, endpoint = beam_internals.job_server_command(engine, options)
    except (OSError, RuntimeError, ValueError) as error:
        raise DataError(
            f"Beam could not get {engine.title()}'s job server: {gist(error)}. "
            + _how_to_fetch(engine)
        ) from None
    if engine != "prism":
        command += ["--job-host", HOST]
    return JobServer(engine, list(map(str, command)), environment, int(endpoint.rpartition(":")[2]))


@contextlib.contextmanager
def running(job_server: JobServer, options: PipelineOptions, log: Path) -> Iterator[str]:
    """Yields the server's endpoint."""
    engine, command, environment, port = job_server
    with log.open("ab") as output:
        # In a group of its own, so that Ctrl-C leaves it alive to cancel the job.
        server = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            process_group=0,
        )
    try:
        deadline = time.monotonic() + options.view_as(PortableOptions).job_server_timeout
        while not _listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise DataError(f"{engine.title()}'s job server did not start. Its log is {log}.")
            time.sleep(0.1)
        yield f"{HOST}:{port}"
    finally:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(_GRACE_SECONDS)
        server.kill()
        server.wait()


def _prefer_fetched(engine: str, options: PipelineOptions) -> None:
    """Where nothing is given or fetched, Beam downloads its own."""
    flink, spark = options.view_as(FlinkRunnerOptions), options.view_as(SparkRunnerOptions)
    jar = _fetched(f"{engine}-job-server-{beam.__version__}.jar")
    if engine == "prism":
        options.view_as(PrismRunnerOptions).prism_location = find_prism(options)
    elif engine == "spark":
        spark.spark_job_server_jar = spark.spark_job_server_jar or jar
    elif flink.flink_version == _FETCHED_FLINK or not was_given(options, "flink_version"):
        flink.flink_job_server_jar = flink.flink_job_server_jar or jar


def _set_up_java(engine: str, options: PipelineOptions, folder: Path) -> dict[str, str]:
    """Fills in the JVM's flags, and returns defaults for its environment."""
    flags = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES]
    flags.append(f"-Djava.io.tmpdir={folder}")
    environment = {}
    # An engine with no cluster to talk to has no reason to listen on the network.
    if runs_here(engine, options) and engine == "spark":
        flags += ["-Dspark.ui.enabled=false", f"-Dspark.driver.host={HOST}"]
        environment["SPARK_LOCAL_IP"] = HOST
    elif runs_here(engine, options):
        (folder / "config.yaml").write_text("".join(f"{key}: {HOST}\n" for key in _FLINK_ADDRESSES))
        environment["FLINK_CONF_DIR"] = str(folder)
    server = options.view_as(JobServerOptions)
    # The last of two flags wins, so the user's come last.
    server.job_server_jvm_properties = [*flags, *server.job_server_jvm_properties]
    server.artifacts_dir = server.artifacts_dir or str(folder / "artifacts")
    return environment


def _fetched(name: str) -> str | None:
    cache = os.environ.get("SHARDMILL_ENGINES") or os.path.expanduser("~/.cache/shardmill/engines")
    return path if os.path.isfile(path := os.path.join(cache, name)) else None


def _how_to_fetch(engine: str) -> str:
    return f"To get one, run in shardmill's folder: launch/engines/fetch.sh {engine}"


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
