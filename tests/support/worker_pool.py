"""Beam's pool of worker processes, listening on loopback: its own entry point listens everywhere.

Run by the workers' interpreter: worker_pool.py PORT [fork]
"""

import importlib
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe

import grpc
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc
from apache_beam.runners.worker.sdk_worker import SdkHarness
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer


class SharedPool(BeamFnExternalWorkerPoolServicer):
    def StopWorker(self, request, context):  # noqa: N802
        """Leaves a worker to end when its runner hangs up.

        Each JVM numbers its workers from one, so stopping by id could hit another JVM's worker.
        """
        return beam_fn_api_pb2.StopWorkerResponse()


class ForkingPool(SharedPool):
    """A cluster asks for dozens of workers, and each would take seconds to import Beam."""

    def __init__(self):
        importlib.import_module("shardmill.transforms")
        inbox, self._orders = Pipe(duplex=False)
        self._turn = threading.Lock()
        # Now, since a process in which gRPC has started is not safe to fork.
        if not os.fork():
            self._orders.close()
            fork_workers(inbox)

    def StartWorker(self, request, context):  # noqa: N802
        with self._turn:
            self._orders.send((request.control_endpoint.url, request.worker_id))
        return beam_fn_api_pb2.StartWorkerResponse()


def fork_workers(inbox):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        address, worker_id = inbox.recv()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            SdkHarness(address, worker_id=worker_id, data_buffer_time_limit_ms=-1).run()
            os._exit(0)


if __name__ == "__main__":
    port, *forks = sys.argv[1:]
    pool = ForkingPool() if forks else SharedPool(use_process=True, data_buffer_time_limit_ms=-1)
    server = grpc.server(ThreadPoolExecutor(8))
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(pool, server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()
