"""Every use of a part of Beam that may change without notice, and every patch to Beam.

Each part is looked up when it is needed, so this module loads nothing that Beam has not, and a
part that is gone stops the run by name. Assigning to a name that is gone would do nothing at all.
"""

import argparse
import copy
import importlib
import logging
import socket
import sys
import types
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.metrics.metricbase import MetricName
from apache_beam.options.pipeline_options import PipelineOptions

from shardmill.errors import UsageError

_HANDLERS = "runners.portability.fn_api_runner.worker_handlers"
_SDK_WORKER = "runners.worker.sdk_worker"
_JOB_SERVERS = {
    "flink": ("runners.portability.flink_runner", "FlinkJarJobServer"),
    "spark": ("runners.portability.spark_runner", "SparkJarJobServer"),
    "prism": ("runners.portability.prism_runner", "PrismJobServer"),
}
_FILE_SYSTEMS = {"gs": "io.gcp.gcsfilesystem", "s3": "io.aws.s3filesystem"}
_STATE_CACHE_BYTES = 100 << 20


# For stages.


def record_sink(writer: beam.io.WriteToTFRecord) -> Any:
    """The object with which the stock transform frames its records."""
    return _having(_part(writer, "_sink"), "write_record", "close")


def counter_for_any_thread(namespace: str, name: str) -> Callable[[int], None]:
    """Adds to a counter of the running stage. `Metrics.counter` counts nothing in other threads."""
    environment = _part(_module("metrics.execution"), "MetricsEnvironment")
    container = _part(environment, "current_container")()
    if container is None:
        return lambda _: None
    get_counter = _part(container, "get_counter")
    return lambda amount: get_counter(MetricName(namespace, name)).inc(amount)


def code_and_arguments(step: beam.ParDo) -> tuple[object, ...]:
    """What the user gave a `Map` or the like, without Beam's wrappers, which vary by version."""
    code = _part(step, "fn")
    if isinstance(code, _part(_module("transforms.core"), "CallableWrapperDoFn")):
        code = _part(code, "_process_argspec_fn")()
    return code, _part(step, "args"), _part(step, "kwargs")


# For options.


def flag_parser() -> argparse.ArgumentParser:
    """Beam's own kind of parser, with all of its flags."""
    kind = _part(_module("options.pipeline_options"), "_BeamArgumentParser")
    parser: argparse.ArgumentParser = kind(allow_abbrev=False, add_help=False)
    for group in {str(each): each for each in PipelineOptions.__subclasses__()}.values():
        _part(group, "_add_argparse_args")(parser)
    return parser


def typed_flags(options: PipelineOptions) -> list[str]:
    return list(_part(options, "_flags"))


def set_options(options: PipelineOptions, values: Mapping[str, object]) -> None:
    """By name, since Beam's views refuse a name that only the job server knows."""
    _part(options, "_all_options").update(values)


# For other engines.


def runner_named(name: str) -> beam.runners.PipelineRunner:
    return _part(_module("runners.runner"), "create_runner")(name)


def job_server_command(engine: str, options: PipelineOptions) -> tuple[list[Any], str]:
    """Also returns the endpoint. Beam downloads the server unless the options name one."""
    command, endpoint = _part(_job_server(engine)(options), "subprocess_cmd_and_endpoint")()
    return command, endpoint


def prism_downloads() -> str:
    """The folder in which Beam keeps the Prisms that it has downloaded."""
    return str(_part(_job_server("prism"), "BIN_CACHE"))


def _job_server(engine: str) -> Any:
    module, name = _JOB_SERVERS[engine]
    return _part(_module(module), name)


def portable_job_id(result: object) -> str:
    return str(_part(result, "_job_id"))


def dataflow_name_taken_error() -> type[Exception]:
    client = _module("runners.dataflow.internal.apiclient")
    kind: type[Exception] = _part(client, "DataflowJobAlreadyExistsError")
    return kind


# For workers.


def run_worker(control_address: str, worker_id: str) -> None:
    """Processes an engine's bundles until it hangs up."""
    harness = _part(_module(_SDK_WORKER), "SdkHarness")
    worker = harness(control_address, worker_id=worker_id, state_cache_size=_STATE_CACHE_BYTES)
    _part(worker, "run")()


def report_failed_bundles(report: Callable[[BaseException], None]) -> None:
    """Hands over a bundle's exception at once. Beam would first wait for the other bundles."""

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # Beam logs a failed bundle from its `except` block.
            if record.msg.startswith("Error processing instruction") and (error := sys.exception()):
                report(error)

    _part(_module(_SDK_WORKER), "_LOGGER").addHandler(Forwarder())


# For the local engine. These patch the whole process.


def stop_flush_timer() -> None:
    """The timer that flushes data races with the thread that writes, and can lose elements."""
    _replace(_module(_HANDLERS), "DATA_BUFFER_TIME_LIMIT_MS", 0)


def parse_each_view_once() -> None:
    """Beam builds a parser of flags for each view of the options, some 400 times a graph."""
    view_as = _part(PipelineOptions, "view_as")
    parsed: dict[tuple[type, tuple[str, ...]], Any] = {}

    def known_view_as(options: PipelineOptions, kind: Any) -> Any:
        if (flags := _part(options, "_flags")) is None:
            return view_as(options, kind)
        if (key := (kind, tuple(flags))) not in parsed:
            parsed[key] = _part(kind(flags), "_visible_options")
        values = _part(options, "_all_options")
        for name in vars(parsed[key]).keys() - values.keys():
            values[name] = copy.deepcopy(getattr(parsed[key], name))
        view = object.__new__(kind)
        vars(view).update(_flags=flags, _visible_options=parsed[key], _all_options=values)
        return view

    _replace(PipelineOptions, "view_as", known_view_as)


def inspect_each_method_once() -> None:
    """Beam reads the signature of every method of every DoFn, some 3,000 times a graph."""
    core = _module("transforms.core")
    inspect = _part(core, "get_function_args_defaults")
    known: dict[object, tuple[list[str], list[Any]]] = {}

    def inspect_once(function: Any) -> tuple[list[str], list[Any]]:
        if not isinstance(function, types.MethodType):
            names, defaults = inspect(function)
        elif function.__func__ in known:
            names, defaults = known[function.__func__]
        else:
            names, defaults = known[function.__func__] = inspect(function)
        return list(names), list(defaults)

    _replace(core, "get_function_args_defaults", inspect_once)


def listen_only_on(host: str) -> None:
    """Beam's ports have no authentication, and it opens them on every interface."""
    # Beam's own reference to gRPC, to be sure that it still makes its servers there.
    library = _part(_module(_HANDLERS), "grpc")
    make_server = _part(library, "server")

    def make_confined_server(*arguments: Any, **keywords: Any) -> Any:
        server = make_server(*arguments, **keywords)
        add_port = server.add_insecure_port

        def add_confined_port(address: str) -> Any:
            # If there is no socket to be had, this says why, and gRPC does not.
            socket.socket().close()
            return add_port(f"{host}:{address.rpartition(':')[2]}")

        server.add_insecure_port = add_confined_port
        return server

    _replace(library, "server", make_confined_server)


def start_workers_with(start: Callable[[str, str], None], host: str) -> None:
    """Has `multi_processing` call `start` with `run_worker`'s arguments, and start no shell."""
    handlers = _module(_HANDLERS)
    base = _having(
        _part(handlers, "GrpcWorkerHandler"), "host_from_worker", "start_worker", "stop_worker"
    )

    class Handler(base):  # type: ignore[misc,valid-type]
        def __init__(self, _command: bytes, *arguments: Any) -> None:
            super().__init__(*arguments)

        def host_from_worker(self) -> str:
            return host

        def start_worker(self) -> None:
            start(_part(self, "control_address"), _part(self, "worker_id"))

        def stop_worker(self) -> None:
            """Whoever started it ends it."""

    urn = _part(_module("portability.python_urns"), "SUBPROCESS_SDK")
    _part(_part(handlers, "WorkerHandler"), "register_environment")(urn, bytes)(Handler)


def load_file_systems_when_used() -> None:
    """For a Beam that was imported without its file systems for the clouds."""
    get_filesystem = _part(FileSystems, "get_filesystem")

    def load_and_get(path: str) -> Any:
        if module := _FILE_SYSTEMS.get(FileSystems.get_scheme(path)):
            _module(module)
        return get_filesystem(path)

    _replace(FileSystems, "get_filesystem", staticmethod(load_and_get))


# The checks behind all of the above.


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"apache_beam.{name}")
    except ModuleNotFoundError as error:
        # Another library's absence is no fault of Beam's version.
        if not f"apache_beam.{name}.".startswith(f"{error.name}."):
            raise
        raise _gone(f"apache_beam.{name}") from None


def _part(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise _gone(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}") from None


def _having(owner: Any, *names: str) -> Any:
    for name in names:
        _part(owner, name)
    return owner


def _replace(owner: Any, name: str, value: object) -> None:
    setattr(_having(owner, name), name, value)


def _gone(name: str) -> UsageError:
    supported = next(
        requirement
        for requirement in metadata.requires("shardmill") or ()
        if requirement.startswith("apache-beam") and ";" not in requirement
    )
    return UsageError(
        f"shardmill needs {name}, which the installed Beam {beam.__version__} does not have. "
        f'Install a version that it supports: pip install "{supported}"'
    )
