"""Workers on this machine for Flink, Spark and Prism, as processes.

Beam's own LOOPBACK workers are threads of the launcher. They share one interpreter lock, print
every failure, go on writing after the job has failed, and take orders on every network interface.
"""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import grpc
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc

from shardmill import stalls
from shardmill.pipelines.runners.processes import watching_processes
from shardmill.transforms import beam_internals

HOST = "127.0.0.1"


class _Pool(beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolServicer):
    def __init__(self, log: Path) -> None:
        self._log = log
        self._turn = threading.Lock()
        self._workers: list[subprocess.Popen[bytes]] = []
        self._closed = False
        inbox, self._warnings = Pipe(duplex=False)
        threading.Thread(target=_pass_on_warnings, args=[inbox], daemon=True).start()

    def StartWorker(self, request: Any, context: Any) -> Any:  # noqa: N802
        # -P: a proto.py in the working folder must not shadow Beam's dependency.
        command = [sys.executable, "-P", "-m", __name__]
        command += [request.control_endpoint.url, request.worker_id]
        with self._turn, self._log.open("ab") as output:
            if self._closed:
                return beam_fn_api_pb2.StartWorkerResponse(error="The launcher is stopping.")
            self._workers.append(
                subprocess.Popen(
                    [*command, str(self._warnings.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    pass_fds=[self._warnings.fileno()],
                    process_group=0,
                )
            )
        return beam_fn_api_pb2.StartWorkerResponse()

    def StopWorker(self, request: Any, context: Any) -> Any:  # noqa: N802
        """A worker ends when its engine hangs up. Ids will not do: each JVM counts from one."""
        return beam_fn_api_pb2.StopWorkerResponse()

    def process_ids(self) -> list[int]:
        return [worker.pid for worker in self._workers]

    def close(self) -> None:
        with self._turn:
            self._closed = True
        for worker in self._workers:
            with worker:
                worker.kill()
        self._warnings.close()


def _pass_on_warnings(inbox: Connection) -> None:
    with inbox, contextlib.suppress(EOFError):
        while True:
            stalls.warn(inbox.recv())


@contextlib.contextmanager
def worker_pool(log: Path) -> Iterator[str]:
    """Yields the address at which an engine asks for workers. None of them outlives the block."""
    server = grpc.server(ThreadPoolExecutor(4))
    with contextlib.closing(_Pool(log)) as pool, watching_processes(pool.process_ids):
        beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(pool, server)
        port = server.add_insecure_port(f"{HOST}:0")
        server.start()
        try:
            yield f"{HOST}:{port}"
        finally:
            server.stop(None).wait()


def _work(address: str, worker_id: str, warnings: str) -> None:
    # Standard input ends when the launcher does, even if it was killed.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    FileSystems.set_options(PipelineOptions([]))
    with stalls.watching_files(Connection(int(warnings), readable=False).send):
        beam_internals.run_worker(address, worker_id)


if __name__ == "__main__":
    _work(*sys.argv[1:])
