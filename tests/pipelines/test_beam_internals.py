"""The contract with Beam's private parts: each patch works, and each loss is named."""

import ast
import copy
import io
import os
import re
import sys
import threading
from importlib import metadata
from types import SimpleNamespace

import apache_beam as beam
import grpc
import psutil
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import DebugOptions, PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.portability.portable_runner import PipelineResult
from apache_beam.runners.worker import data_plane, sdk_worker
from apache_beam.transforms import core
from packaging.requirements import Requirement

from shardmill import UsageError
from shardmill.transforms import beam_internals

from support.builds import shardmill_process
from support.oracle import payloads
from support.photos import class_folders
from support.public_data import ROOT

HANDLERS = worker_handlers.__name__
PORTABILITY = "apache_beam.runners.portability"


@pytest.fixture(autouse=True)
def undo_patches(monkeypatch):
    for owner, name in [
        (grpc, "server"),
        (worker_handlers, "DATA_BUFFER_TIME_LIMIT_MS"),
        (FileSystems, "get_filesystem"),
        (PipelineOptions, "view_as"),
        (core, "get_function_args_defaults"),
    ]:
        monkeypatch.setattr(owner, name, vars(owner)[name])
    registry = dict(worker_handlers.WorkerHandler._registered_environments)
    monkeypatch.setattr(worker_handlers.WorkerHandler, "_registered_environments", registry)
    monkeypatch.setattr(sdk_worker._LOGGER, "handlers", [])


def run_on_a_started_worker(stage):
    """Runs `stage` over gRPC, as the local engine does. Returns the worker's address and id."""
    started = []

    def start(*order):
        started.append(order)
        threading.Thread(target=beam_internals.run_worker, args=order, daemon=True).start()

    beam_internals.listen_only_on("127.0.0.1")
    beam_internals.start_workers_with(start, "127.0.0.1")
    options = PipelineOptions(["--direct_running_mode=multi_processing"])
    with beam.Pipeline("FnApiRunner", options) as pipeline:
        pipeline | beam.Create([1, 2]) | beam.Reshuffle() | stage
    return started


def build_without(module, name, folder):
    """A real build, on an engine whose Beam lacks one name."""
    (folder / "sitecustomize.py").write_text(
        "import sys\nif 'shardmill.pipelines.runners.engine' in sys.orig_argv:\n"
        f"    import {module} as module\n    del module.{name}"
    )
    source, environment = class_folders(folder / "photos", 4), os.environ | {"PYTHONPATH": folder}
    return shardmill_process("build", source, folder / "out", env=environment)


@pytest.mark.parametrize("patched", [False, True])
def test_views_of_the_options_behave_alike_when_parsed_once(patched, monkeypatch):
    parses, add_flags = [], DebugOptions._add_argparse_args
    counted = classmethod(lambda _, parser: parses.append(1) or add_flags(parser))
    monkeypatch.setattr(DebugOptions, "_add_argparse_args", counted)
    if patched:
        beam_internals.parse_each_view_once()
    options, twin, other = (PipelineOptions([f"--experiments={name}"]) for name in "aab")
    options.view_as(DebugOptions).add_experiment("c")
    options.view_as(StandardOptions).runner = "FnApiRunner"
    duplicate = copy.deepcopy(options)
    duplicate.view_as(DebugOptions).add_experiment("d")
    views = [each.view_as(DebugOptions) for each in (options, duplicate, twin, other)]
    assert ["".join(view.experiments) for view in views] == ["ac", "acd", "a", "b"]
    assert views[1].view_as(StandardOptions).runner == "FnApiRunner"
    with pytest.raises(AttributeError):
        views[0].runner = "FlinkRunner"
    assert len(parses) == (2 if patched else 6)


def test_a_method_is_inspected_once(monkeypatch):
    class Scaling(beam.DoFn):
        def process(self, element, factor=2):
            yield element * factor

    looks, inspect = [], core.get_function_args_defaults
    monkeypatch.setattr(core, "get_function_args_defaults", lambda f: looks.append(f) or inspect(f))
    beam_internals.inspect_each_method_once()
    core.get_function_arguments(Scaling(), "process")[0].clear()
    assert core.get_function_arguments(Scaling(), "process") == (["element", "factor"], [2])
    assert len(looks) == 1


@pytest.mark.parametrize("patched", [False, True])
def test_the_flush_timer_runs_unless_it_is_stopped(patched, monkeypatch):
    timed, timers = data_plane.TimeBasedBufferingClosableOutputStream, []
    start = timed._schedule_periodic_flush
    monkeypatch.setattr(timed, "_schedule_periodic_flush", lambda s: timers.append(s) or start(s))
    if patched:
        beam_internals.stop_flush_timer()
    run_on_a_started_worker(beam.Map(str))
    assert bool(timers) != patched


def test_a_real_build_starts_no_flush_timer(tmp_path):
    outcome = build_without(data_plane.__name__, "TimeBasedBufferingClosableOutputStream", tmp_path)
    assert outcome.status == 0, outcome.err


def listening():
    sockets = psutil.Process().net_connections()
    return {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}


def test_bundles_go_to_our_worker_through_ports_on_loopback(tmp_path):
    before, note = listening(), tmp_path / "seen"

    def look(_):
        note.write_text(repr((os.getpid(), sorted(listening() - before))))

    [(address, _)] = run_on_a_started_worker(beam.Map(look))
    process, ports = ast.literal_eval(note.read_text())
    assert process == os.getpid()
    assert {host.removeprefix("::ffff:") for host, _ in ports} == {"127.0.0.1"}
    assert address in [f"127.0.0.1:{port}" for _, port in ports]


def test_a_failed_bundles_own_exception_is_reported():
    reported = []
    beam_internals.report_failed_bundles(reported.append)
    with pytest.raises(RuntimeError):
        run_on_a_started_worker(beam.Map(lambda number: number / 0))
    assert [type(error) for error in reported] == [ZeroDivisionError]


def test_a_counter_counts_from_another_thread():
    def count(amount):
        add = beam_internals.counter_for_any_thread("tests", "sum")
        (thread := threading.Thread(target=add, args=[amount])).start()
        thread.join()

    pipeline = beam.Pipeline("FnApiRunner", PipelineOptions([]))
    pipeline | beam.Create([3, 4]) | beam.Map(count)
    [counter] = pipeline.run().metrics().query(MetricsFilter().with_name("sum"))["counters"]
    assert counter.result == 7


def test_the_sink_frames_records_that_tensorflow_reads(tmp_path):
    sink = beam_internals.record_sink(beam.io.WriteToTFRecord(str(tmp_path / "unused")))
    sink.write_record(file := io.BytesIO(), b"a record")
    (tmp_path / "a.tfrecord").write_bytes(file.getvalue())
    assert payloads(tmp_path / "a.tfrecord") == [b"a record"]


def test_flags_are_known_remembered_and_added_to():
    flags = ["--runner=FlinkRunner", "--parallelism", "3"]
    given, unknown = beam_internals.flag_parser().parse_known_args([*flags, "--parallel=4"])
    assert (given.parallelism, unknown) == (3, ["--parallel=4"])
    options = PipelineOptions(flags)
    beam_internals.set_options(options, {"parallelism": 5})
    assert options.get_all_options()["parallelism"] == 5
    assert beam_internals.typed_flags(options) == flags


@pytest.mark.parametrize(
    ("engine", "flag"),
    [
        ("flink", "--flink_job_server_jar"),
        ("spark", "--spark_job_server_jar"),
        ("prism", "--prism_location"),
    ],
)
def test_a_job_servers_command_names_its_file_and_port(engine, flag, tmp_path):
    (server := tmp_path / "server").touch(0o755)
    options = PipelineOptions(
        [f"{flag}={server}", "--job_port=8123", f"--artifacts_dir={tmp_path}"]
    )
    command, endpoint = beam_internals.job_server_command(engine, options)
    assert {str(server), "8123"} <= set(map(str, command))
    assert endpoint == "localhost:8123"


def test_prisms_folder_and_a_jobs_id_are_found():
    assert beam_internals.prism_downloads().endswith("prism/bin")
    assert beam_internals.portable_job_id(PipelineResult(None, "job-7", None, None)) == "job-7"


def assert_tells_of(name, message):
    assert re.search(
        rf"needs [\w.]*\b{name}, which the installed Beam {beam.__version__} ", message
    )
    advised = Requirement(re.search(r'pip install "(.*)"', message)[1])
    assert advised in map(Requirement, metadata.requires("shardmill"))
    assert (advised.name, len(advised.specifier)) == ("apache-beam", 2)


USES = {
    f"{HANDLERS}.DATA_BUFFER_TIME_LIMIT_MS": ["stop_flush_timer"],
    f"{HANDLERS}.grpc": ["listen_only_on", "127.0.0.1"],
    f"{HANDLERS}.GrpcWorkerHandler": ["start_workers_with", print, ""],
    f"{HANDLERS}.GrpcWorkerHandler.host_from_worker": ["start_workers_with", print, ""],
    f"{HANDLERS}.WorkerHandler.start_worker": ["start_workers_with", print, ""],
    f"{HANDLERS}.WorkerHandler.stop_worker": ["start_workers_with", print, ""],
    f"{HANDLERS}.WorkerHandler.register_environment": ["start_workers_with", print, ""],
    f"{PORTABILITY}.flink_runner.FlinkJarJobServer": ["job_server_command", "flink", None],
    f"{PORTABILITY}.prism_runner.PrismJobServer.BIN_CACHE": ["prism_downloads"],
    "apache_beam.io.filesystems.FileSystems.get_filesystem": ["load_file_systems_when_used"],
    "apache_beam.metrics.execution.MetricsEnvironment": ["counter_for_any_thread", "", ""],
    "apache_beam.options.pipeline_options._BeamArgumentParser": ["flag_parser"],
    "apache_beam.portability.python_urns.SUBPROCESS_SDK": ["start_workers_with", print, ""],
    "apache_beam.runners.runner.create_runner": ["runner_named", "FnApiRunner"],
    "apache_beam.runners.worker.sdk_worker.SdkHarness": ["run_worker", "", ""],
    "apache_beam.runners.worker.sdk_worker._LOGGER": ["report_failed_bundles", print],
}


@pytest.mark.parametrize("path", USES)
def test_a_name_that_is_gone_is_an_error(path, monkeypatch):
    function, *arguments = USES[path]
    monkeypatch.delattr(path)
    with pytest.raises(UsageError) as raised:
        getattr(beam_internals, function)(*arguments)
    assert_tells_of(path.rpartition(".")[2], str(raised.value))


@pytest.mark.parametrize(
    ("name", "function", "arguments"),
    [
        ("_sink", "record_sink", [object()]),
        ("write_record", "record_sink", [SimpleNamespace(_sink=object())]),
        ("_flags", "typed_flags", [object()]),
        ("_all_options", "set_options", [object(), {}]),
        ("_job_id", "portable_job_id", [object()]),
    ],
)
def test_so_is_an_objects_attribute(name, function, arguments):
    with pytest.raises(UsageError) as raised:
        getattr(beam_internals, function)(*arguments)
    assert_tells_of(name, str(raised.value))


def test_so_is_a_module(monkeypatch):
    monkeypatch.setitem(sys.modules, HANDLERS, None)
    with pytest.raises(UsageError) as raised:
        beam_internals.stop_flush_timer()
    assert_tells_of(HANDLERS, str(raised.value))


@pytest.mark.parametrize(
    ("module", "name"),
    [(HANDLERS, "DATA_BUFFER_TIME_LIMIT_MS"), (sdk_worker.__name__, "SdkHarness")],
    ids=["in the engine", "in a worker"],
)
def test_a_build_stops_at_a_name_that_is_gone(module, name, tmp_path):
    outcome = build_without(module, name, tmp_path)
    assert (outcome.status, "Traceback" in outcome.err) == (2, False)
    assert_tells_of(name, outcome.err)
    assert not (tmp_path / "out/dataset.json").exists()


# portability.api is not among these: it is the protocol that all of Beam's languages share.
INTERNAL = re.compile(
    r"apache_beam\.(runners\.(?!\w+Runner$)|metrics\.(execution|cells)|portability\.(?!api\b)"
    r"|(\w+\.)*(internal\b|_[^_]))"
)
NOT_BEAMS = {"_asdict", "_exit", "_make", "_pandas_api", "_replace"}
# These are argparse's.
NOT_BEAMS |= {"_actions", "_get_formatter", "_get_positional_actions", "_option_string_actions"}
NOT_BEAMS |= {"_optionals", "_positionals"}


def private_uses(sources):
    """Yields each use of an internal module, of another's underscore name, or of a patch."""
    trees = {path: ast.parse(text) for path, text in sources.items()}
    classes = [n for tree in trees.values() for n in ast.walk(tree) if isinstance(n, ast.ClassDef)]

    def members(kind):
        bases = [each for each in classes if each.name in map(ast.unparse, kind.bases)]
        nodes = [
            node for node in ast.walk(kind) if not isinstance(getattr(node, "ctx", 0), ast.Load)
        ]
        own = {getattr(node, key, None) for node in nodes for key in ("name", "id", "attr")}
        return own.union(*(members(base) for base in bases if base is not kind))

    own = {
        node
        for kind in classes
        for names in [members(kind)]
        for node in ast.walk(kind)
        if isinstance(node, ast.Attribute) and node.attr in names
        if ast.unparse(node.value) in ("self", "cls", kind.name)
    }
    for path, tree in trees.items():
        imported = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {each.asname or each.name: prefix + each.name for each in node.names}
        yield from ((path, name) for name in imported.values() if INTERNAL.match(name))
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                first, _, rest = ast.unparse(node).partition(".")
                name = f"{imported.get(first, first)}.{rest}"
                patch = isinstance(node.ctx, ast.Store) and name.startswith(("apache_beam", "grpc"))
                foreign = re.match("_[^_]", node.attr) and node.attr not in NOT_BEAMS
                if patch or INTERNAL.match(name) or (foreign and node not in own):
                    yield path, name


def test_no_other_file_touches_beams_private_parts():
    folders = "transforms", "pipelines", "launch"
    sources = {path: path.read_text() for name in folders for path in (ROOT / name).rglob("*.py")}
    del sources[ROOT / "transforms/beam_internals.py"]
    assert list(private_uses(sources)) == []


@pytest.mark.parametrize(
    "code",
    [
        "from apache_beam.runners.worker import sdk_worker",
        "from apache_beam.io.tfrecordio import _TFRecordSink as Sink",
        "import apache_beam.internal.pickler",
        "import apache_beam as beam; beam.metrics.execution.MetricsEnvironment",
        "import apache_beam as beam; beam.io.textio.LIMIT = 0",
        "import grpc; grpc.server = None",
        "options._flags",
        "class Writer(WriteToTFRecord):\n    def expand(self): return self._sink",
    ],
)
def test_that_check_finds(code):
    assert list(private_uses({"file": code}))
