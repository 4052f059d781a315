"""Runs the local engine in a child process, and ends it however the run ends.

A worker that dies would hang Beam's engine for good, and the caller's process may not be safe to
fork. One socket joins the launcher to the engine and its workers: it carries the job and the
outcome, and each of them exits when it closes, even if the launcher was killed.
"""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import IO, TYPE_CHECKING, NamedTuple, Self

from shardmill import stalls
from shardmill.errors import DataError
from shardmill.pipelines.runners.processes import watching_processes
from shardmill.shortages import blame_memory_limit, find_shortage, memory_limit

if TYPE_CHECKING:
    from shardmill.commit.job import Job

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 10
_LOG_TAIL_BYTES = 2000
_LOG_SEARCH_BYTES = 1 << 16
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)
_ENVIRONMENT = {
    # The workers are the parallelism. Threads beside them only compete.
    "OPENBLAS_NUM_THREADS": "1",
    # Arrow's own allocator keeps what it has freed, for each thread of each process.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # So does glibc, for each thread, unless they share one arena.
    "MALLOC_ARENA_MAX": "1",
    # Arrow starts this thread even so, and complains when it cannot.
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "no_grpc_proxy": "127.0.0.1",
}


class _Engine(NamedTuple):
    process: subprocess.Popen[bytes]
    line: Connection
    log: IO[bytes]


_started: list[_Engine] = []


def _start_engine() -> _Engine:
    log = tempfile.TemporaryFile()  # noqa: SIM115 - the runner closes it
    line, far_end = multiprocessing.Pipe()
    with far_end:
        # -P: a proto.py in the working folder must not shadow Beam's dependency.
        command = [sys.executable, "-P", "-m", "shardmill.pipelines.runners.engine"]
        process = subprocess.Popen(
            [*command, str(far_end.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[far_end.fileno()],
            env=os.environ | _ENVIRONMENT,
        )
    return _Engine(process, line, log)


@contextlib.contextmanager
def head_start() -> Iterator[None]:
    """Starts the engine of a runner that the block may ask for, once it has read its options."""
    # The runner tries again, where the fault can be explained.
    with contextlib.suppress(OSError):
        _started.append(_start_engine())
    try:
        yield
    finally:
        if _started:
            with SupervisedRunner(1):
                pass  # It takes the engine over, and ends it.


class SupervisedRunner:
    waits = True
    outlives_launcher = False

    def __init__(self, workers: int, flags: Sequence[str] = ()) -> None:
        self._workers, self._flags = workers, list(flags)

    def __enter__(self) -> Self:
        """Starts the engine at once: it imports Beam while the launcher checks the source."""
        self._engine, self._line, self._log = _started.pop() if _started else _start_engine()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._line.close()
        self._log.close()

    def check(self, job: Job) -> None:
        """It can read and write whatever the launcher can."""

    def run(self, job: Job) -> None:
        try:
            self._line.send((dataclasses.replace(job, workers=self._workers), self._flags))
            outcome = self._await_outcome()
        except (EOFError, ConnectionError):
            outcome = self._engine.wait()
        finally:
            # Before the caller lets go of the lock.
            self._stop()
        if isinstance(outcome, int):
            raise self._death(outcome)
        if isinstance(outcome, RuntimeError):
            outcome = find_shortage(self._log_tail(_LOG_SEARCH_BYTES)) or outcome
        if outcome is not None:
            raise outcome

    def _await_outcome(self) -> BaseException | int | None:
        processes, shortage = [self._engine.pid], None
        with watching_processes(processes.copy):
            while True:
                if self._line.poll(_POLL_SECONDS):
                    news: str | list[int] | BaseException | int | None = self._line.recv()
                    if isinstance(news, str):
                        stalls.warn(news)
                    elif isinstance(news, list):
                        processes += news
                    else:
                        return news
                elif self._engine.poll() is not None and not self._line.poll():
                    raise EOFError
                elif shortage:
                    # One poll late, since a worker that can still report its fault says more.
                    return shortage
                else:
                    # gRPC and Beam only log a thread that cannot start or dies, and wait for it.
                    shortage = find_shortage(self._log_tail(_LOG_SEARCH_BYTES))

    def _log_tail(self, size: int) -> str:
        # Not by seeking: the engine writes at the same position.
        descriptor = self._log.fileno()
        start = max(0, os.fstat(descriptor).st_size - size)
        return os.pread(descriptor, size, start).decode(errors="replace")

    def _stop(self) -> None:
        self._engine.kill()
        self._engine.wait()
        with contextlib.suppress(EOFError, OSError):
            self._line.send("stop")
        # The socket's end comes when the last worker has gone.
        with contextlib.suppress(EOFError, OSError):
            while self._line.poll(_GRACE_SECONDS):
                self._line.recv_bytes()

    def _death(self, status: int) -> DataError:
        how = (
            f"was killed by {signal.Signals(-status).name}"
            if status < 0
            else f"exited with {status}"
        )
        if shortage := find_shortage(self._log_tail(_LOG_SEARCH_BYTES)):
            return shortage
        if -status in _CRASHES and memory_limit():
            return blame_memory_limit(f"A worker process {how}")
        advice = " If memory ran out, give fewer --workers." if status == -signal.SIGKILL else ""
        last_words = self._log_tail(_LOG_TAIL_BYTES).strip() if status > 0 else ""
        return DataError(
            f"A worker process {how}.{advice} Run the same command again; finished work is kept."
            + (f"\nIts last output was:\n{last_words}" if last_words else "")
        )
