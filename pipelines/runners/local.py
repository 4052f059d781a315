"""Beam's FnApiRunner, mended for one machine. It is patched, so it needs its own process.

- Workers are forked before gRPC starts, so they need not import Beam again, they have the pipeline
  options, and no shell has to find the interpreter.
- Beam's unauthenticated ports listen on 127.0.0.1, not on every interface.
- Its timer for flushing data is off: it races with the thread that writes, and can lose elements.
- The first exception or death among the workers goes straight to the launcher, which ends them all.
"""

import logging
import multiprocessing
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers
from apache_beam.runners.worker import sdk_worker

from shardmill import stalls
from shardmill.pipelines.graphs import add_graph
from shardmill.pipelines.job import Job
from shardmill.pipelines.runners.failures import as_user_error
from shardmill.pipelines.runners.processes import die_with_parent

_LOOPBACK = "127.0.0.1"
_STATE_CACHE_BYTES = 100 << 20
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
        options = PipelineOptions(list(flags))
        direct = options.view_as(DirectOptions)
        direct.direct_num_workers, direct.direct_running_mode = job.workers, "multi_processing"
        pipeline = beam.Pipeline(fn_runner.FnApiRunner(), options)
        add_graph(pipeline, job)
        workers = [_start_worker(options, line) for _ in range(direct.direct_num_workers)]
        line.mention([process.pid for process, _ in workers])
        line.exit_with_launcher()
        _in_background(lambda: _report_first_death([process for process, _ in workers], line))
        _hand_bundles_to([orders for _, orders in workers])
        _listen_on_loopback()
        worker_handlers.DATA_BUFFER_TIME_LIMIT_MS = 0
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

    class FailureForwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # Beam logs a failed bundle from its `except` block, and then waits for the others.
            if record.msg.startswith("Error processing instruction") and sys.exception():
                line.tell(sys.exception())

    logging.getLogger(sdk_worker.__name__).addHandler(FailureForwarder())
    address, worker_id = inbox.recv()
    harness = sdk_worker.SdkHarness(
        address, worker_id=worker_id, state_cache_size=_STATE_CACHE_BYTES
    )
    with stalls.watching_files(line.mention):
        harness.run()


def _report_first_death(processes: Sequence[BaseProcess], line: _Line) -> None:
    alive = {process.sentinel: process for process in processes}
    while alive:
        process = alive.pop(wait(list(alive))[0])  # type: ignore[arg-type]
        process.join()
        if process.exitcode:
            line.tell(process.exitcode)


def _hand_bundles_to(idle_workers: list[Connection]) -> None:
    class StartedWorker(worker_handlers.GrpcWorkerHandler):
        def __init__(self, _command: bytes, *arguments: Any) -> None:
            super().__init__(*arguments)

        def host_from_worker(self) -> str:
            return _LOOPBACK

        def start_worker(self) -> None:
            idle_workers.pop().send((self.control_address, self.worker_id))

        def stop_worker(self) -> None:
            """The launcher ends it."""

    worker_handlers.WorkerHandler.register_environment(python_urns.SUBPROCESS_SDK, bytes)(
        StartedWorker
    )


def _listen_on_loopback() -> None:
    make_server = grpc.server

    def make_loopback_server(*arguments: Any, **keywords: Any) -> Any:
        server = make_server(*arguments, **keywords)
        add_port = server.add_insecure_port

        def add_loopback_port(address: str) -> Any:
            # If there is no socket to be had, this says why, and gRPC does not.
            socket.socket().close()
            return add_port(address.replace("[::]", _LOOPBACK))

        server.add_insecure_port = add_loopback_port
        return server

    grpc.server = make_loopback_server


def _in_background(function: Callable[[], object]) -> None:
    threading.Thread(target=function, daemon=True).start()
