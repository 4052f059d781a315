"""Real processes that meet a limit, hang, are stopped or have no standard streams."""

import os
import re
import resource
import subprocess
import sys

import grpc
import psutil
import pytest
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc

from shardmill import stalls
from shardmill.pipelines.runners import loopback

from support.builds import description, shardmill_process
from support.photos import class_folders
from support.running import is_gone, started, wait_for, workers_of

MEGABYTES = 30, 60, 150, 200, 250, 300, 400, 450, 500, 550, 600, 650, 700, 800


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("source"), 40)


def customized(folder, code):
    """An environment in which every Python process runs `code` first."""
    (folder / "sitecustomize.py").write_text(code)
    return os.environ | {"PYTHONPATH": str(folder)}


def assert_ends_well(source, out, advice, **popen):
    outcome = shardmill_process("build", source, out, "--workers", 2, "--json", **popen)
    if outcome.status == 0:
        assert outcome.json["records"] == 40
        return
    said = [line for line in outcome.err.splitlines() if not re.match(r"note: |\d+ of 40", line)]
    assert (outcome.status, said) == (1, [f"error: {outcome.json['error']}"])
    assert advice in outcome.err


@pytest.mark.parametrize(
    ("limit", "value", "advice"),
    [
        *((resource.RLIMIT_AS, size * 1024_000, f"ulimit -v {size}000") for size in MEGABYTES),
        *((resource.RLIMIT_DATA, size * 1024_000, f"ulimit -d {size}000") for size in (50, 250)),
        *((resource.RLIMIT_NOFILE, count, f"ulimit -n {count}") for count in (7, 12, 15, 18, 22)),
    ],
)
def test_a_limit_ends_in_a_dataset_or_one_message(limit, value, advice, source, tmp_path):
    assert_ends_well(
        source, tmp_path, advice, preexec_fn=lambda: resource.setrlimit(limit, (value, value))
    )


@pytest.mark.parametrize("threads", [0, 2, 5, 8])
def test_so_does_a_limit_on_threads(threads, source, tmp_path):
    # The real limit counts all of a user's processes, and does not bind root.
    code = f"""if True:
        import threading
        start = threading.Thread.start
        def limited(thread):
            if threading.active_count() > {threads}:
                raise RuntimeError("can't start new thread")
            start(thread)
        threading.Thread.start = limited
    """
    assert_ends_well(source, tmp_path / "out", "out of threads", env=customized(tmp_path, code))


@pytest.fixture
def dead_mount(source, tmp_path):
    """An environment in which a worker's read of one image waits for a FIFO to be opened."""
    os.mkfifo(gate := tmp_path / "gate")
    code = f"""if True:
        import multiprocessing, os, sys
        from shardmill import stalls
        stalls.PATIENCE_SECONDS = 0.5
        def hang(event, arguments):
            if event == "open" and arguments[0] == "{source}/cat/000.jpg":
                if multiprocessing.parent_process() and os.path.exists("{gate}"):
                    open("{gate}").close()
        sys.addaudithook(hang)
    """
    return customized(tmp_path, code)


def line_with(words, launcher):
    return next(line for line in launcher.stderr if words in line)


def test_a_hung_read_and_a_stopped_worker_are_named(source, dead_mount, tmp_path):
    with started("build", source, tmp_path / "out", "--workers", 1, env=dead_mount) as launcher:
        wait_for(lambda: workers_of(launcher))
        [worker] = workers_of(launcher)
        line = line_with("cat/000.jpg", launcher)
        assert line.startswith(f"warning: Process {worker.pid} has been waiting for {source}/")
        worker.suspend()
        assert f"kill -CONT {worker.pid}" in line_with("stopped since", launcher)
        worker.resume()
        (tmp_path / "gate").rename(tmp_path / "opened")
        with open(tmp_path / "opened", "r+b", buffering=0):
            launcher.communicate(timeout=120)
    assert (launcher.returncode, description(tmp_path / "out")["records"]) == (0, 40)


def test_a_stopped_worker_ends_with_its_launcher(source, dead_mount, tmp_path):
    with started("build", source, tmp_path / "out", "--workers", 1, env=dead_mount) as launcher:
        line_with("cat/000.jpg", launcher)
        family = launcher.children(recursive=True)
        try:
            for process in family:
                process.suspend()
            launcher.kill()
            wait_for(lambda: all(map(is_gone, family)), 30)
        finally:
            for process in family:
                if not is_gone(process):
                    process.kill()


def test_a_loopback_worker_is_named_too(source, tmp_path, monkeypatch, caplog):
    os.mkfifo(fifo := tmp_path / "fifo")
    code = f"""if True:
        from apache_beam.runners.worker import sdk_worker
        from shardmill import stalls, storage
        stalls.PATIENCE_SECONDS = 0.1
        sdk_worker.SdkHarness = lambda *_, **__: storage.storage_for("/").read("{fifo}")
    """
    monkeypatch.setenv("PYTHONPATH", customized(tmp_path, code)["PYTHONPATH"])
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.1)
    others = psutil.Process().children()
    with loopback.worker_pool(tmp_path / "log") as address, grpc.insecure_channel(address) as line:
        pool = beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolStub(line)
        pool.StartWorker(beam_fn_api_pb2.StartWorkerRequest(worker_id="1"))
        wait_for(lambda: f"waiting for {fifo} " in caplog.text)
        [worker] = set(psutil.Process().children()) - set(others)
        worker.suspend()
        wait_for(lambda: f"kill -CONT {worker.pid}" in caplog.text)


def test_no_file_takes_the_number_of_a_closed_descriptor(source, tmp_path):
    code = """if True:
        import os, sys
        from shardmill.pipelines import build
        held = set()
        look = lambda _: held.update(os.readlink(f"/proc/self/fd/{n}") for n in range(3))
        build(*sys.argv[1:], workers=1, on_progress=look)
        sys.exit(held != {os.devnull})
    """
    command = [sys.executable, "-c", code, source, tmp_path]
    subprocess.run(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *command], check=True, timeout=200)
    assert description(tmp_path)["records"] == 40
