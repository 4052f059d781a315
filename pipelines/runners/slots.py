"""Asks a Flink or Spark cluster for its slots, so that a job can be sized to fill them.

Left to Beam, a job takes one of Flink's slots or two of Spark's, and all the slots of a machine
share one Python process.
"""

import json
import os
import re
import subprocess
import urllib.request
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import yaml

from shardmill import stalls

# Beam's word for a process to each core but one.
PROCESSES_BY_CORES = 0
# Spark queues what it has no slot for, so too many tasks cost little.
_TASKS_FOR_UNKNOWN_SPARK = 512
# Where the graph forks, Flink goes by way of a file for each branch, which takes 16 MB. A shuffle
# takes a few buffers of 32 kB for each other task.
_NETWORK_MB_A_SLOT, _PEERS_TO_A_MB = 64, 2
_ANSWER_SECONDS = 60
_JVM_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS")

# The master's port speaks only Spark's own protocol, and its web page's port is not known.
_SPARK_QUESTION = """
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.DeployMessages;
import org.apache.spark.deploy.master.WorkerInfo;
import org.apache.spark.rpc.*;

class Cores {
  public static void main(String[] masters) {
    SparkConf conf = new SparkConf();
    var security = new SecurityManager(
        conf, scala.Option.empty(), SecurityManager.$lessinit$greater$default$3());
    RpcEnv client = RpcEnv.create("shardmill", "localhost", 0, conf, security, true);
    for (String master : masters) {
      try {
        DeployMessages.MasterStateResponse state = client
            .setupEndpointRef(RpcAddress.fromSparkURL("spark://" + master), "Master")
            .askSync(DeployMessages.RequestMasterState$.MODULE$, scala.reflect.ClassTag$.MODULE$
                .apply(DeployMessages.MasterStateResponse.class));
        for (WorkerInfo worker : state.workers()) {
          if (worker.isAlive()) System.out.println("cores " + worker.cores());
        }
      } catch (Exception error) {
        error.printStackTrace();  // Of several masters, some may be down.
      }
    }
    System.exit(0);
  }
}
"""


class Size(NamedTuple):
    """How many tasks a stage is cut into, and how many Python processes each JVM has.

    With None, the engine's own settings decide.
    """

    tasks: int | None
    processes: int


class _TaskManager(NamedTuple):
    slots: int
    free: int
    network_mb: int


def size_for_flink(master: str | None, tasks: int | None) -> Size:
    """Takes the free slots, since Flink starts no stage until each of its tasks has one.

    Args:
        master: None if only the job server knows it.
        tasks: the user's own number.
    """
    tasks = tasks or _flinks_own_parallelism()
    managers = _task_managers(master) if master else []
    if not (tasks := tasks or _usable_slots(managers)):
        cause = f"{master} reports no free slot" if master else "no --flink_master is given"
        stalls.warn(f"Flink may run this job in one slot, since {cause}. Give --parallelism.")
    return _fitted(tasks or None, [each.slots for each in managers])


def _usable_slots(managers: Sequence[_TaskManager]) -> int:
    """A job that lacks network memory fails, and Flink may fill any one task manager first."""
    free = sum(each.free for each in managers)
    if 0 < 2 * free < (total := sum(each.slots for each in managers)):
        stalls.warn(f"Only {free} of Flink's {total} slots are free, and this job uses only those.")
    tasks = free
    while tasks > 1 and any(_network_mb(tasks, each.free) > each.network_mb for each in managers):
        tasks -= 1
    if tasks < free:
        needed = max(_network_mb(free, each.free) for each in managers)
        stalls.warn(
            f"This job takes {tasks} of Flink's {free} free slots, for lack of network memory. Set "
            f"taskmanager.memory.network.min and .max to {needed}m in the cluster's config.yaml."
        )
    return tasks


def _network_mb(tasks: int, slots: int) -> int:
    """What a task manager needs for its slots' part of a job."""
    return min(tasks, slots) * max(_NETWORK_MB_A_SLOT, tasks // _PEERS_TO_A_MB)


def size_for_spark(
    master: str, tasks: int | None, java: Sequence[str], jar: str, folder: Path
) -> Size:
    """Spark counts a standalone cluster's cores before any has registered, and so finds two.

    Args:
        tasks: the user's own number.
        java: the program and the flags that start the job server.
        folder: for a temporary file.
    """
    given = _spark_numbers(java)
    tasks, of_executor = given.get("default.parallelism", tasks), given.get("executor.cores")
    if not master.startswith("spark://"):
        # On YARN and Kubernetes it waits for its executors, which have one core by default.
        return Size(tasks, of_executor or 1)
    if tasks and of_executor:
        return _fitted(tasks, [of_executor])
    if not (cores := _spark_cores(master, java, jar, folder)) and not tasks:
        stalls.warn(
            f"{master} has not said how many cores it has, so the job may not fit them. To ask, "
            "Java has to be a JDK. Otherwise, give --parallelism and --sdk_worker_parallelism."
        )
    found = sum(each - each % (of_executor or 1) for each in cores) or _TASKS_FOR_UNKNOWN_SPARK
    tasks = tasks or min(found, given.get("cores.max", found))
    return _fitted(tasks, [of_executor] if of_executor else cores)


def _fitted(tasks: int | None, slots_by_jvm: Sequence[int]) -> Size:
    """A JVM hands its processes to its tasks in turn, so it needs one for each that can run."""
    most = max(slots_by_jvm, default=PROCESSES_BY_CORES)
    return Size(tasks, min(most, tasks or most))


def _task_managers(master: str) -> list[_TaskManager]:
    """Gives none if the master cannot be asked. If the job server cannot either, it says why."""
    address = master if re.match("https?://", master) else f"http://{master}"
    # Flink's own client uses no proxy.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"{address.rstrip('/')}/taskmanagers", timeout=_ANSWER_SECONDS) as answer:
            listed = json.load(answer)["taskmanagers"]
        return [
            _TaskManager(e["slotsNumber"], e["freeSlots"], e["totalResource"]["networkMemory"])
            for e in listed
        ]
    except (OSError, HTTPException, ValueError, KeyError):
        return []


def _flinks_own_parallelism() -> int | None:
    """From the settings that the job server reads. They come with a 1, which is nobody's choice."""
    if not (folder := os.environ.get("FLINK_CONF_DIR")):
        return None
    for name in ("flink-conf.yaml", "config.yaml"):
        try:
            settings = yaml.safe_load(Path(folder, name).read_bytes())
            count = int(settings.get("parallelism.default") or settings["parallelism"]["default"])
        except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
            continue
        return count if count > 1 else None
    return None


def _spark_numbers(java: Sequence[str]) -> Mapping[str, int]:
    """The user's whole-number settings, without "spark.". The last of two wins, as in Java."""
    flags = " ".join([*(os.environ.get(name, "") for name in _JVM_VARIABLES), *java])
    return {name: int(value) for name, value in re.findall(r"-Dspark\.([\w.]+)=(\d+)\b", flags)}


def _spark_cores(master: str, java: Sequence[str], jar: str, folder: Path) -> list[int]:
    """Each living worker's, by way of the Spark that is in the job server's jar."""
    (program := folder / "Cores.java").write_text(_SPARK_QUESTION)
    masters = master.removeprefix("spark://").split(",")
    command = [*java, "-XX:TieredStopAtLevel=1", "-cp", jar, str(program), *masters]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWER_SECONDS
        )
    except subprocess.TimeoutExpired:
        return []
    return [int(count) for count in re.findall(rb"^cores (\d+)", done.stdout, re.MULTILINE)]
