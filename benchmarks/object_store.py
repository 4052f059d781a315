"""How much faster one process reads with many requests in flight, when each takes 30 ms more.

    python benchmarks/object_store.py [s3|gs]

The proxy answers from memory, so this measures the client and not the test server.
"""

import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from shardmill.storage import map_ahead, storage_for

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.proxy import proxy_to
from support.servers import gcs_server, offline_environment, s3_server

DELAY_SECONDS = 0.03
FILE_BYTES = 100_000
FILES = 64
ROUNDS = 3


def files_a_second(paths: list[str], concurrency: int) -> float:
    storage = storage_for(paths[0])
    started = time.perf_counter()
    for _ in map_ahead(lambda path: storage.fetch(path, FILE_BYTES), paths, concurrency):
        pass
    return len(paths) / (time.perf_counter() - started)


def main(scheme: str = "s3") -> None:
    start_server = {"s3": s3_server, "gs": gcs_server}[scheme]
    with (
        tempfile.TemporaryDirectory() as folder,
        start_server(Path(folder)) as server,
        proxy_to(server.port) as proxy,
    ):
        os.environ.update(offline_environment(proxy.server_port))
        bucket = server.new_bucket()
        storage = storage_for(bucket)
        paths = [f"{bucket}/{index}.jpg" for index in range(FILES)]
        for path in paths:
            storage.write(path, random.randbytes(FILE_BYTES))
        proxy.delay, proxy.answers = DELAY_SECONDS, {}

        # The reader gets a process of its own, so that it shares no interpreter with the proxy.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as reader:
            reader.submit(files_a_second, paths, storage.concurrency).result()
            alone, together = (
                statistics.median(
                    reader.submit(files_a_second, reads, concurrency).result()
                    for _ in range(ROUNDS)
                )
                for reads, concurrency in [(paths, 1), (paths * 16, storage.concurrency)]
            )
    print(f"{scheme}://  1 in flight: {alone:.0f} files/s")
    print(f"{scheme}:// {storage.concurrency} in flight: {together:.0f} files/s")
    print(f"{together / alone:.1f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
