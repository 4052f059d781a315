"""Where a job runs."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from shardmill.errors import UsageError
from shardmill.pipelines.runners.supervisor import SupervisedRunner

if TYPE_CHECKING:
    from shardmill.commit.job import Job

# Importing Beam beside Google's storage client warns about BigQuery, which nothing here uses.
logging.getLogger().addFilter(lambda record: not str(record.msg).startswith("apitools not found"))


class Runner(Protocol):
    @property
    def waits(self) -> bool:
        """Whether `run` returns only once the job has ended."""

    @property
    def outlives_launcher(self) -> bool:
        """Whether a job may run on after its launcher was killed."""

    def check(self, job: Job) -> None:
        """Refuses what this runner cannot do."""

    def run(self, job: Job) -> str | None:
        """Returns the runner's name for a job that it has taken on and that is not waited for."""


def choose_runner(
    flags: Sequence[str], workers: int | None
) -> contextlib.AbstractContextManager[Runner]:
    if workers is not None and workers < 1:
        raise UsageError(f"--workers is {workers}. Give 1 or more.")
    if not flags:
        return SupervisedRunner(workers or usable_cores())
    # Only Beam knows its flags, and it is slow to import.
    from shardmill.pipelines.runners.choosing import runner_for

    return runner_for(flags, workers)


def usable_cores() -> int:
    """The cores that this process may run on, within its container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as limit:
        quota, period = map(int, limit.read().split())  # the quota is "max" if there is none
        return max(1, min(cores or 1, round(quota / period)))
    return cores or 1
