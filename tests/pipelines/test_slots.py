"""What a cluster's job server is told, without a cluster. tests/runners has the real ones."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from shardmill import Spec
from shardmill.commit.job import Job
from shardmill.pipelines.runners import choose_runner, portable

from support.processes import HOST


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """Gives a job's options, and the Spark partitions that its job server is started with."""
    (jar := tmp_path / "server.jar").touch()
    (java := tmp_path / "java").write_text(f"#!/bin/sh\ncat {tmp_path}/answer\n")
    java.chmod(0o755)
    for name in ("FLINK_CONF_DIR", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"):
        monkeypatch.delenv(name, raising=False)
    seen = {}

    def running(server, *_):
        counts = [word for word in server.java if word.startswith("-Dspark.default.parallelism=")]
        seen["partitions"] = int(counts[-1].rpartition("=")[2]) if counts else None
        return contextlib.nullcontext("embed")

    def submit(runner, _):
        seen.update(runner._options.get_all_options())

    monkeypatch.setattr(portable, "running", running)
    monkeypatch.setattr(portable.PortableRunner, "_submit", submit)

    def run(*flags, cores=()):
        (tmp_path / "answer").write_text("".join(f"cores {count}\n" for count in cores))
        flags += (f"--flink_job_server_jar={jar}", f"--spark_job_server_jar={jar}")
        flags += (f"--job_server_java_launcher={java}", "--environment_type=EXTERNAL")
        with choose_runner(flags, None) as runner:
            runner.run(Job("source", str(tmp_path), Spec()))
        return seen

    return run


@contextlib.contextmanager
def flink_master(*managers, network_mb=1024):
    """Takes each task manager's slots, and how many of them are free."""
    memory = {"networkMemory": network_mb}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200 if self.path == "/taskmanagers" else 404)
            self.end_headers()
            listed = [
                {"slotsNumber": slots, "freeSlots": free, "totalResource": memory}
                for slots, free in managers
            ]
            self.wfile.write(json.dumps({"taskmanagers": listed}).encode())

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield "--runner=FlinkRunner", f"--flink_master={HOST}:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("flags", "tasks", "processes"),
    [
        ("", 17, 12),
        ("--parallelism=3", 3, 3),
        ("--parallelism 40", 40, 12),
        ("--sdk_worker_parallelism=1", 17, 1),
    ],
)
def test_flink(flags, tasks, processes, submitted, caplog):
    with flink_master((12, 12), (8, 5)) as master:
        options = submitted(*master, *flags.split())
    assert (options["parallelism"], int(options["sdk_worker_parallelism"])) == (tasks, processes)
    assert "parallelism" not in caplog.text


@pytest.mark.parametrize(
    ("settings", "tasks"),
    [
        ("parallelism.default: 3", 3),
        ("parallelism: {default: 2}", 2),
        ("parallelism.default: 1", 8),
    ],
)
def test_flinks_own_settings(settings, tasks, submitted, tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_text(settings)
    monkeypatch.setenv("FLINK_CONF_DIR", str(tmp_path))
    with flink_master((8, 8)) as master:
        assert submitted(*master)["parallelism"] == tasks


def test_a_flink_with_too_little_network_memory_for_its_slots(submitted, caplog):
    with flink_master((4, 4), (4, 4), network_mb=128) as master:
        assert submitted(*master)["parallelism"] == 2
        assert "2 of Flink's 8 free slots" in caplog.text and ".max to 256m" in caplog.text
        assert submitted(*master, "--parallelism=8")["parallelism"] == 8


def test_a_flink_that_starts_its_task_managers_on_demand(submitted, caplog):
    with flink_master() as master:
        options = submitted(*master)
    assert (options["parallelism"], options["sdk_worker_parallelism"]) == (-1, 0)
    assert "reports no free slot. Give --parallelism." in caplog.text


STANDALONE = "--runner=SparkRunner", "--spark_master_url=spark://master.invalid:7077"
PROPERTY = "--job_server_jvm_properties=-Dspark."


@pytest.mark.parametrize(
    ("flags", "partitions", "processes"),
    [
        ("", 22, 16),
        ("--parallelism=3", 3, 3),
        ("--sdk_worker_parallelism=2", 22, 2),
        (f"{PROPERTY}default.parallelism=100", 100, 16),
        (f"{PROPERTY}cores.max=10", 10, 10),
        (f"{PROPERTY}executor.cores=4", 20, 4),
        ("--spark_master_url=yarn", None, 1),
        (f"--spark_master_url=yarn {PROPERTY}executor.cores=5", None, 5),
    ],
)
def test_spark(flags, partitions, processes, submitted, caplog):
    seen = submitted(*STANDALONE, *flags.split(), cores=[16, 6])
    assert (seen["partitions"], int(seen["sdk_worker_parallelism"])) == (partitions, processes)
    assert "parallelism" not in caplog.text


def test_a_spark_that_cannot_be_asked(submitted, caplog):
    seen = submitted(*STANDALONE)
    assert (seen["partitions"], seen["sdk_worker_parallelism"]) == (512, 0)
    assert "has not said how many cores it has" in caplog.text
    seen = submitted(*STANDALONE, f"{PROPERTY}executor.cores=2")
    assert (seen["partitions"], seen["sdk_worker_parallelism"]) == (512, 2)


def test_a_spark_job_server_of_ones_own_cannot_be_told_its_tasks(submitted, caplog):
    submitted("--runner=SparkRunner", "--job_endpoint=embed", "--parallelism=6")
    assert "-Dspark.default.parallelism=6" in caplog.text


def test_a_busy_flink(submitted, caplog):
    with flink_master((20, 1), (20, 0)) as master:
        assert submitted(*master)["parallelism"] == 1
    assert "Only 1 of Flink's 40 slots are free" in caplog.text
