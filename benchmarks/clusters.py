"""How much sooner a build ends on a cluster's eight slots than on one, if each row sleeps.

    python benchmarks/clusters.py [flink] [spark]

The clusters are the tests' standalone ones, on this machine. The builds on eight slots are given no
option about their size. It takes about twelve minutes, and needs Java.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import engines, photos
from support.naps import Naps

ROWS = 256
SECONDS_A_ROW = 1.7
TARGET = 0.25
CLUSTERS = {"flink": engines.flink_cluster, "spark": engines.spark_cluster}


class Run(NamedTuple):
    seconds: float
    processes_at_once: int


def build(source: Path, naps: Naps, flags: list[str]) -> Run:
    command = [sys.executable, "-m", "shardmill.launch", "build", source, f"{naps.folder}-out"]
    command += [*naps.flags(SECONDS_A_ROW), *flags]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Run(time.perf_counter() - started, naps.most_processes_at_once())


def on_one_slot(source: Path, folder: Path, flags: dict[str, list[str]]) -> dict[str, Run]:
    """These mostly sleep, so they overlap. Each starts once the last is asleep, as if alone."""
    runs = {}
    with ThreadPoolExecutor() as pool:
        for name, own in flags.items():
            naps = Naps(folder / f"{name}-one")
            runs[name] = pool.submit(build, source, naps, [*own, "--parallelism=1"])
            while not (runs[name].done() or any(naps.folder.glob("*"))):
                time.sleep(1)
    return {name: run.result() for name, run in runs.items()}


def main(*names: str) -> None:
    os.environ["SPARK_LOCAL_IP"] = engines.HOST
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rows = [(f"{row:03d}.jpg", row % 3) for row in range(ROWS)]
        source = photos.manifest(folder / "source/train.csv", "image,label", rows)
        pool = engines.worker_pool(folder, Path(sys.executable), forks=False)
        workers = stack.enter_context(pool)
        flags = {
            name: [*stack.enter_context(CLUSTERS[name](folder)), *workers]
            for name in names or CLUSTERS
        }
        for name, one in on_one_slot(source, folder, flags).items():
            every = build(source, Naps(folder / f"{name}-every"), flags[name])
            ratio = every.seconds / one.seconds
            is_met = ratio < TARGET and every.processes_at_once == engines.CLUSTER_SLOTS
            print(
                f"{name}: {one.seconds:.0f} s with {one.processes_at_once} process, "
                f"{every.seconds:.0f} s with {every.processes_at_once} at once: {ratio:.2f} of the "
                f"time, target under {TARGET}: {'met' if is_met else 'MISSED'}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
