"""Beam's FnApiRunner, mended for one machine. It is patched, so it needs its own process.

- Workers are forked before gRPC starts, so they need not import Beam again, they have the pipeline
  options, and no shell has to find the interpreter.
- Beam's unauthenticated ports listen on 127.0.0.1, not on every interface.
- Its timer for flushing data is off: it races with the thread that writes, and can lose elements.
- The first exception or death among the workers goes straight to the launcher, which ends them all.
"""

import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions

from shardmill import stalls
from shardmill.commit.job import Job
from shardmill.errors import ShardmillError, keeping_flags
from shardmill.pipelines.runners.failures import as_user_error
from shardmill.pipelines.runners.processes import die_with_parent
from shardmill.transforms import beam_internals
from shardmill.transforms.building import BuildLaunched

_LOOPBACK = "127.0.0.1"
# Other systems' own libraries are not safe to fork.
_PROCESSES: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


class _Line:
    """The socket to the launcher. Only the first outcome is sent, from whichever process."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._turn = connection, _PROCESSES.Lock()

    def tell(self, outcome: BaseException | int | None) -> None:
        """Takes None for success, an exception, or a dead worker's exit status."""
        if isinstance(outcome, BaseException):
            trace = "".join(traceback.format_exception(outcome))
            outcome = as_user_error(outcome) or RuntimeError(f"The pipeline failed:\n{trace}")
        if self._turn.acquire(block=False):
            self._connection.send(outcome)

    def mention(self, news: str | list[int | None]) -> None:
        """Takes a warning, or the workers' process ids."""
        self._connection.send(news)

    def exit_with_launcher(self) -> None:
        _in_background(lambda: (self._connection.poll(None), os._exit(1)))


def run_locally(job: Job, flags: Sequence[str], launcher: Connection) -> None:
    line = _Line(launcher)
    try:
        beam_internals.load_file_systems_when_used()
        beam_internals.parse_each_view_once()
        beam_internals.inspect_each_method_once()
        options = PipelineOptions(list(flags))
        direct = options.view_as(DirectOptions)
        direct.direct_num_workers, direct.direct_running_mode = job.workers, "multi_processing"
        pipeline = beam.Pipeline("FnApiRunner", options)
        with keeping_flags():
            pipeline | BuildLaunched(job)
        workers = [_start_worker(options, line) for _ in range(direct.direct_num_workers)]
        line.mention([process.pid for process, _ in workers])
        line.exit_with_launcher()
        _in_background(lambda: _report_first_death([process for process, _ in workers], line))
        idle = [orders for _, orders in workers]
        beam_internals.start_workers_with(lambda *order: idle.pop().send(order), _LOOPBACK)
        beam_internals.listen_only_on(_LOOPBACK)
        beam_internals.stop_flush_timer()
        pipeline.run().wait_until_finish()
    except Exception as error:
        line.tell(error)
    line.tell(None)
    # Beam's own shutdown takes seconds, and the launcher ends this process at once.
    threading.Event().wait()


def _start_worker(options: PipelineOptions, line: _Line) -> tuple[BaseProcess, Connection]:
    inbox, orders = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_work, args=(inbox, options, line), daemon=True)
    process.start()
    return process, orders


def _work(inbox: Connection, options: PipelineOptions, line: _Line) -> None:
    die_with_parent()
    line.exit_with_launcher()
    FileSystems.set_options(options)
    try:
        beam_internals.report_failed_bundles(line.tell)
        address, worker_id = inbox.recv()
        with stalls.watching_files(line.mention):
            beam_internals.run_worker(address, worker_id)
    except ShardmillError as error:
        line.tell(error)


def _report_first_death(processes: Sequence[BaseProcess], line: _Line) -> None:
    alive = {process.sentinel: process for process in processes}
    while alive:
        process = alive.pop(wait(list(alive))[0])  # type: ignore[arg-type]
        process.join()
        if process.exitcode:
            line.tell(process.exitcode)


def _in_background(function: Callable[[], object]) -> None:
    threading.Thread(target=function, daemon=True).start()
