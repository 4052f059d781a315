"""Real Beam engines: local ones at parallelism 2, and clusters. Each helper yields its Beam flags.

An engine's flags alone leave the workers to the launcher (LOOPBACK). Add those of `worker_pool`
for workers in another environment. Logs go to the folder that each helper is given.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path

from support.processes import HOST, free_port, running

_FETCH = Path(__file__).parents[2] / "launch/engines/fetch.sh"
CLUSTER_SLOTS = 8
_SLOTS_EACH = CLUSTER_SLOTS // 2
_LOOPBACK = "--environment_type=LOOPBACK"
_TWO_PROCESSES = "--sdk_worker_parallelism=2"
_OPENED = ["java.lang", "java.lang.invoke", "java.nio", "java.util", "sun.nio.ch"]
_OPENED += ["sun.security.action"]
_JVM_FLAGS = [
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED),
    "-Djava.net.preferIPv4Stack=true",
    # These runs are too short to repay the optimising compiler.
    "-XX:TieredStopAtLevel=1",
]
_FLINK_SETTINGS = {
    "jobmanager.bind-host": HOST,
    "jobmanager.rpc.address": HOST,
    "rest.address": HOST,
    "rest.bind-address": HOST,
    "taskmanager.bind-host": HOST,
    "taskmanager.host": HOST,
}
_FLINK_RESTARTS = {
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": "3",
    "restart-strategy.fixed-delay.delay": "10 s",
}
# Flink's start scripts work these out, but its Python package comes without them.
_FLINK_TASK_MANAGER_SIZES = {
    "taskmanager.numberOfTaskSlots": _SLOTS_EACH,
    "taskmanager.cpu.cores": _SLOTS_EACH,
    "taskmanager.memory.framework.heap.size": "128m",
    "taskmanager.memory.framework.off-heap.size": "128m",
    "taskmanager.memory.jvm-metaspace.size": "256m",
    "taskmanager.memory.jvm-overhead.max": "192m",
    "taskmanager.memory.jvm-overhead.min": "192m",
    "taskmanager.memory.managed.size": "512m",
    "taskmanager.memory.network.max": "256m",
    "taskmanager.memory.network.min": "256m",
    "taskmanager.memory.task.heap.size": "1g",
    "taskmanager.memory.task.off-heap.size": "256m",
}


def fetch(name: str) -> Path:
    """Returns where an engine is cached, fetching it first if need be."""
    environment = {**os.environ, "PYTHON": sys.executable}
    return Path(subprocess.check_output([_FETCH, name], env=environment, text=True).strip())


@contextlib.contextmanager
def prism(folder: Path) -> Iterator[list[str]]:
    port = free_port()
    command = [fetch("prism"), f"--job_port={port}", "--serve_http=false"]
    with running(command, folder / "prism.log", port=port):
        yield ["--runner=PortableRunner", f"--job_endpoint={HOST}:{port}", _LOOPBACK]


@contextlib.contextmanager
def flink(folder: Path) -> Iterator[list[str]]:
    settings = _flink_settings(folder / "flink-job-server", {})
    with _job_server("flink", folder, [], ["--flink-master=[local]"], settings) as endpoint:
        yield ["--runner=FlinkRunner", endpoint, "--parallelism=2", _TWO_PROCESSES, _LOOPBACK]


@contextlib.contextmanager
def flink_cluster(folder: Path) -> Iterator[list[str]]:
    """A standalone job manager and two task managers with four slots each."""
    rest_port = free_port()
    ports = {"rest.port": rest_port, "jobmanager.rpc.port": free_port()}
    home = folder / "flink-cluster"
    environment = _flink_settings(home, ports | _FLINK_TASK_MANAGER_SIZES | _FLINK_RESTARTS)
    java = ["java", *_JVM_FLAGS, "-cp", fetch("flink-cluster") / "lib/*"]
    java += ["-Dlog4j2.level=INFO"]

    def start(entry_point: str, log: str, port: int | None = None):
        command = [*java, f"org.apache.flink.runtime.{entry_point}", "--configDir", home]
        return running(command, folder / log, port=port, environment=environment)

    with (
        start("entrypoint.StandaloneSessionClusterEntrypoint", "job-manager.log", rest_port),
        start("taskexecutor.TaskManagerRunner", "task-manager-1.log"),
        start("taskexecutor.TaskManagerRunner", "task-manager-2.log"),
    ):
        _wait_for_slots(rest_port, CLUSTER_SLOTS)
        yield ["--runner=FlinkRunner", f"--flink_master={HOST}:{rest_port}"]


@contextlib.contextmanager
def spark(folder: Path) -> Iterator[list[str]]:
    """Two threads with four attempts a task. Plain local[2] allows only one."""
    properties = [f"-Dspark.local.dir={folder}", "-Dspark.ui.enabled=false"]
    properties += [f"-Dspark.driver.host={HOST}", "-Dspark.default.parallelism=2"]
    arguments = ["--spark-master-url=local[2,4]"]
    with _job_server("spark", folder, properties, arguments, {"SPARK_LOCAL_IP": HOST}) as endpoint:
        yield ["--runner=SparkRunner", endpoint, _TWO_PROCESSES, _LOOPBACK]


@contextlib.contextmanager
def spark_cluster(folder: Path) -> Iterator[list[str]]:
    """A standalone master and two workers with four cores each."""
    home, port = fetch("spark-cluster"), free_port()
    master = f"spark://{HOST}:{port}"
    environment = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": HOST}

    def start(entry_point: str, name: str, port: int, *arguments: object):
        command = [home / "bin/spark-class", f"org.apache.spark.deploy.{entry_point}"]
        command += ["--host", HOST, "--port", port, "--webui-port", free_port(), *arguments]
        return running(command, folder / f"{name}.log", port=port, environment=environment)

    def start_worker(name: str):
        arguments = ["--cores", _SLOTS_EACH, "--memory", "2g", "--work-dir", folder / name, master]
        return start("worker.Worker", name, free_port(), *arguments)

    with (
        start("master.Master", "master", port),
        start_worker("worker-1"),
        start_worker("worker-2"),
    ):
        _wait_for_workers(folder / "master.log", 2)
        driver = ["-Dspark.ui.enabled=false", f"-Dspark.driver.host={HOST}"]
        properties = [f"--job_server_jvm_properties={each}" for each in driver]
        yield ["--runner=SparkRunner", f"--spark_master_url={master}", *properties]


@contextlib.contextmanager
def worker_pool(folder: Path, python: Path, *, forks: bool = True) -> Iterator[list[str]]:
    """Workers in `python`'s environment. The flags go after the engine's, which they override.

    Args:
        forks: if false, each worker is a new interpreter, as with Beam's own pool.
    """
    port = free_port()
    # Beam starts each worker as plain `python`.
    environment = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    command = [python, "-P", Path(__file__).with_name("worker_pool.py"), port]
    command += ["fork"] if forks else []
    with running(command, folder / "worker-pool.log", port=port, environment=environment):
        yield ["--environment_type=EXTERNAL", f"--environment_config={HOST}:{port}"]


@contextlib.contextmanager
def _job_server(
    engine: str,
    folder: Path,
    properties: list[str],
    arguments: list[str],
    environment: Mapping[str, str],
) -> Iterator[str]:
    port = free_port()
    command = ["java", *_JVM_FLAGS, f"-Djava.io.tmpdir={folder}", *properties]
    command += ["-jar", fetch(engine), *arguments, f"--artifacts-dir={folder / 'artifacts'}"]
    command += [f"--job-host={HOST}", f"--job-port={port}"]
    command += [f"--artifact-port={free_port()}", f"--expansion-port={free_port()}"]
    with running(command, folder / f"{engine}.log", port=port, environment=environment):
        yield f"--job_endpoint={HOST}:{port}"


def _flink_settings(home: Path, more: Mapping[str, object]) -> dict[str, str]:
    """Writes Flink's settings file, and returns the environment that leads to it."""
    home.mkdir(parents=True, exist_ok=True)
    settings = {**_FLINK_SETTINGS, "io.tmp.dirs": home, "web.tmpdir": home, **more}
    (home / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in settings.items()))
    return {"FLINK_CONF_DIR": str(home)}


def _wait_for_slots(rest_port: int, slots: int) -> None:
    for _ in range(240):
        try:
            with urllib.request.urlopen(f"http://{HOST}:{rest_port}/overview") as response:
                if json.load(response)["slots-total"] == slots:
                    return
        except urllib.error.HTTPError as error:
            if error.code != 503:  # its answer until it has elected a leader
                raise
        time.sleep(0.5)
    raise RuntimeError("Flink's task managers did not register. See their logs.")


def _wait_for_workers(masters_log: Path, workers: int) -> None:
    for _ in range(240):
        if masters_log.read_text().count("Registering worker") == workers:
            return
        time.sleep(0.5)
    raise RuntimeError("Spark's workers did not register. See their logs.")
