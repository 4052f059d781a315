"""Builds from a bucket, and counts what a rerun asks about the images. bucket.py MANIFEST OUT.

The server is the tests' own S3, on loopback. Its speed says nothing, so only the count is a figure.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rows import labelled

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.proxy import proxy_to
from support.servers import offline_environment, s3_server


def main(source: Path, out: Path) -> None:
    names, requests = [name for name, _ in labelled(source)], []
    with (
        tempfile.TemporaryDirectory() as folder,
        s3_server(Path(folder)) as server,
        proxy_to(server.port) as proxy,
        ThreadPoolExecutor(4) as threads,
    ):
        bucket = server.new_bucket()

        def upload(name: str) -> str:
            return server.publish(f"{bucket}/{name}", (source.parent / name).read_bytes())

        list(threads.map(upload, names))
        shardmill = Path(sys.executable).with_name("shardmill")
        command = [shardmill, "build", source, out, "--images", bucket, "--shards", "16"]
        subprocess.run(command, env=os.environ | offline_environment(server.port), check=True)
        proxy.rule = lambda request, forward: requests.append(request) or forward(request)
        environment = os.environ | offline_environment(proxy.server_port)
        subprocess.run(command, env=environment, check=True)
    (out / "facts.json").write_text(json.dumps({"requests": len(requests), "images": len(names)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
