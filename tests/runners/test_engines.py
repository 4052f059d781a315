"""The same builds on real engines, held to the local engine's bytes."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import apache_beam as beam
import psutil
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from shardmill import Spec, transforms

from support import engines
from support.builds import IN_PROCESS, shardmill, shardmill_process
from support.comparisons import ROWS, USERS_CODE, described, records_by_split, shards
from support.containers import KINDS, photo
from support.living import LIVING
from support.naps import Naps
from support.running import receipts, started, wait_for

pytestmark = pytest.mark.usefixtures("fetched")


@pytest.fixture(scope="module")
def fetched():
    for name in ("prism", "flink", "spark"):
        engines.fetch(name)


@pytest.fixture
def scratch(monkeypatch):
    """The launcher's temporary folder. Its path is short, since sockets are made in it."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)


def build(case, out, *flags):
    outcome = shardmill_process("build", case.source, out, *case.flags, *flags)
    assert outcome.status == 0, outcome.err
    return outcome


def processes_using(scratch):
    found = psutil.process_iter(["environ", "cmdline"])
    return [p.info["cmdline"] for p in found if str(scratch) in (p.info["environ"] or {}).values()]


def mark_fatal(images):
    marker = images.source.parent / "pictures/150.jpg.fatal"
    marker.touch()
    return marker


@pytest.mark.parametrize(
    "flags",
    [
        "--runner=DirectRunner",
        "--runner=FlinkRunner --workers 2",
        "--runner=SparkRunner --workers 2",
    ],
)
def test_the_runners_name_is_all_that_it_takes(flags, images, tmp_path, scratch):
    outcome = build(images, tmp_path, *flags.split())
    assert shards(tmp_path) == shards(images.reference)
    assert described(tmp_path) == described(images.reference)
    assert not any(noise in outcome.err for noise in ("WARN", "INFO", "ERROR", "Traceback", "java"))
    assert processes_using(scratch) == []
    assert list(scratch.glob("shardmill-*")) == []


def test_direct_runner_takes_the_prism_that_is_at_hand(images, tmp_path, monkeypatch, scratch):
    """A Prism that cannot start shows which engine was chosen."""
    broken = tmp_path / engines.fetch("prism").name
    broken.write_text("#!/bin/sh\necho no good; exit 3\n")
    broken.chmod(0o755)
    monkeypatch.setenv("SHARDMILL_ENGINES", str(tmp_path))
    outcome = shardmill_process("build", images.source, tmp_path / "out", "--runner=DirectRunner")
    [log] = scratch.glob("shardmill-*")
    assert outcome.status == 1
    assert outcome.err.endswith(f"error: Prism's job server did not start. Its log is {log}.\n")
    assert "no good" in log.read_text()


def test_direct_runner_without_prism_downloads_nothing(images, tmp_path, monkeypatch):
    """The offline guard would stop a launcher that tried."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SHARDMILL_ENGINES", str(tmp_path))
    build(images, tmp_path / "out", "--runner=DirectRunner")
    assert shards(tmp_path / "out") == shards(images.reference)


def test_the_workers_know_the_package_only_from_its_wheel(wheel_python, tmp_path):
    script = "import shardmill.transforms as t, importlib.util as u; "
    script += "print(t.__file__, u.find_spec('tensorflow'))"
    place, tensorflow = subprocess.check_output([wheel_python, "-I", "-c", script]).split()
    assert Path(place.decode()).is_relative_to(wheel_python.parents[1])
    assert tensorflow == b"None"


class TestWithWorkersFromTheWheel:
    @pytest.fixture(scope="class", params=["prism", "flink", "spark"])
    @classmethod
    def engine(cls, request):
        return request.param

    @pytest.fixture(scope="class")
    @classmethod
    def flags(cls, engine, tmp_path_factory, wheel_python):
        folder = tmp_path_factory.mktemp(engine)
        with (
            getattr(engines, engine)(folder) as server,
            engines.worker_pool(folder, wheel_python) as workers,
        ):
            yield [*server, *workers]

    def test_arrays(self, flags, arrays, tmp_path):
        build(arrays, tmp_path, *flags)
        assert shards(tmp_path) == shards(arrays.reference)

    def test_objects(self, flags, objects, tmp_path):
        build(objects, tmp_path, *flags)
        assert shards(tmp_path) == shards(objects.reference)
        # With the versions of the codecs, the optional one for HEIC among them.
        assert described(tmp_path) == described(objects.reference)

    def test_syncs(self, engine, flags, tmp_path):
        """The graph is the same for every kind of row, and only Prism's stages start quickly."""
        local, remote = tmp_path / "local", tmp_path / "remote"
        kinds = LIVING if engine == "prism" else ["images"]
        cases = {kind: LIVING[kind](tmp_path / kind, local / kind) for kind in kinds}
        shutil.copytree(local, remote)
        for out, options in ((local, IN_PROCESS), (remote, flags)):
            with beam.Pipeline(options=PipelineOptions(options)) as pipeline:
                for kind, (source, spec, _) in cases.items():
                    pipeline | kind >> transforms.BuildDataset(source, out / kind, spec, sync=True)
        for kind in cases:
            assert described(remote / kind)["syncs"] == 1
            assert shards(remote / kind) == shards(local / kind)

    def test_the_users_function_reaches_workers_that_lack_its_file(self, flags, images, tmp_path):
        (code := tmp_path / "prep.py").write_text(USERS_CODE)
        words = ["--transform", f"{code}:mirror"]
        local = shardmill("build", images.source, tmp_path / "local", *images.flags, *words)
        assert local.status == 0, local.err
        build(images, tmp_path / "out", *words, *flags)
        assert shards(tmp_path / "out") == shards(tmp_path / "local") != shards(images.reference)

    def test_beams_own_sharding(self, flags, images, tmp_path):
        build(images, tmp_path, "--sharding=beam", *flags)
        assert records_by_split(tmp_path) == records_by_split(images.reference)

    def test_bad_data_comes_back_as_our_message(self, flags, images, tmp_path):
        outcome = shardmill_process("build", images.source, tmp_path, *flags)
        message = outcome.err[outcome.err.index("error: ") :].splitlines()
        assert outcome.status == 1
        assert message[0] == f"error: 1 of {ROWS} rows cannot be used, and --max-rejects allows 0."
        assert "100.jpg" in message[1]
        assert message[-1].endswith("give --max-rejects 1 to build without them.")
        assert "Traceback" not in outcome.err

    def test_a_worker_killed_midway(self, engine, flags, images, tmp_path, scratch):
        marker = mark_fatal(images)
        first = shardmill_process("build", images.source, tmp_path, *images.flags, *flags)
        # Spark's retry succeeds or not, as it comes upon the living worker or the dead one.
        assert first.status in ((0, 1) if engine == "spark" else (1,))
        assert "Traceback" not in first.err
        build(images, tmp_path, *flags)
        assert not marker.exists()
        assert shards(tmp_path) == shards(images.reference)

    def test_a_job_whose_launcher_was_killed_beside_its_rerun(
        self, flags, images, tmp_path, scratch
    ):
        with started("build", images.source, tmp_path, *images.flags, *flags) as launcher:
            wait_for(lambda: receipts(tmp_path))
            launcher.kill()
        rerun = shardmill("build", images.source, tmp_path, *images.flags)
        assert rerun.status == 0 or re.search("overtaken|another job", rerun.err), rerun.err
        wait_for((tmp_path / "dataset.json").exists)
        assert shardmill("verify", tmp_path).status == 0
        assert shards(tmp_path) == shards(images.reference)

    def test_a_mistyped_job_server_option(self, flags, images, tmp_path):
        option = "--job_server_option=no_such_thing=1"
        outcome = shardmill_process("build", images.source, tmp_path, option, *flags)
        assert outcome.status == 2
        assert "The job server has no option 'no_such_thing'" in outcome.err


def test_containers_and_rows_of_ones_own_on_flink(tmp_path, wheel_python):
    """One pipeline, since each job takes long to start."""
    sources = {name: write(tmp_path / name, 0, range(40)) for name, write in KINDS.items()}
    rows = [{"image": photo(n), "label": n % 3} for n in range(40)]
    spec = Spec(folds=2, shards=4)

    def run(out, flags):
        with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
            for name, source in sources.items():
                _ = pipeline | name >> transforms.BuildDataset(source, out / name, spec)
            _ = pipeline | beam.Create(rows) | transforms.WriteDataset(out / "rows", spec)
        return {name: shards(out / name) for name in (*sources, "rows")}

    beams_own_pool = engines.worker_pool(tmp_path, wheel_python, forks=False)
    with engines.flink(tmp_path) as server, beams_own_pool as workers:
        on_flink = run(tmp_path / "flink", [*server, *workers])
    assert on_flink == run(tmp_path / "local", IN_PROCESS)


def build_in_every_slot(images, folder, *flags):
    """No flag says how large the cluster is. Its processes wait for one another, however slow."""
    naps = Naps(folder / "naps")
    outcome = build(images, folder / "out", *naps.flags(0.1, engines.CLUSTER_SLOTS), *flags)
    assert naps.most_processes_at_once() == engines.CLUSTER_SLOTS
    assert "parallelism" not in outcome.err
    awake = Naps(folder / "local-naps").flags(0)
    assert shardmill("build", images.source, folder / "local", *images.flags, *awake).status == 0
    assert shards(folder / "out") == shards(folder / "local")


def test_a_standalone_flink_cluster_that_loses_a_worker(images, tmp_path, wheel_python):
    with (
        engines.flink_cluster(tmp_path) as flags,
        engines.worker_pool(tmp_path, wheel_python) as workers,
    ):
        marker = mark_fatal(images)
        build_in_every_slot(images, tmp_path, *flags, *workers)
    assert not marker.exists()
    # A stage that opened beside the writers would take some of their turns at the processes.
    log = (tmp_path / "job-manager.log").read_text()
    writers_end = re.search(r"SerializeExamples.* to FINISHED", log).start()
    assert re.findall(r"(?:SettleUnits|JoinShards).* to DEPLOYING", log[:writers_end]) == []
    assert re.search(r"JoinShards.* to DEPLOYING", log[writers_end:])


def test_a_fault_in_the_users_function_comes_back_with_its_frames(images, tmp_path):
    (code := tmp_path / "prep.py").write_text(USERS_CODE)
    words = ["--transform", f"{code}:broken", "--runner=FlinkRunner"]
    outcome = shardmill_process("build", images.source, tmp_path / "out", *words)
    assert outcome.status == 1
    assert "error: --transform prep.py:broken failed on row " in outcome.err
    assert "return image[row[" in outcome.err and "KeyError: 'corner'" in outcome.err
    assert "apache_beam" not in outcome.err


def test_a_standalone_spark_cluster(images, tmp_path, wheel_python):
    with (
        engines.spark_cluster(tmp_path) as flags,
        engines.worker_pool(tmp_path, wheel_python) as workers,
    ):
        build_in_every_slot(images, tmp_path, *flags, *workers)
