"""S3 and Cloud Storage servers on loopback, and the settings that lead clients to them."""

import contextlib
import json
import os
import sys
import urllib.parse
import urllib.request
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from shardmill import storage

from support.engines import fetch
from support.processes import HOST, free_port, running

ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
_ENDPOINT_VARIABLES = {"s3": "AWS_ENDPOINT_URL", "gs": "STORAGE_EMULATOR_HOST"}


def offline_environment(dead_port: int) -> dict[str, str]:
    """Dummy credentials, no search for real ones, and endpoints that lead to `dead_port`."""
    dead_end = f"{HOST}:{dead_port}"
    return {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "BOTO_CONFIG": os.devnull,
        "CLOUDSDK_CONFIG": os.devnull,
        "GCE_METADATA_HOST": dead_end,
        "GCE_METADATA_IP": dead_end,
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "dummy-token",
        "NO_GCE_CHECK": "true",
        "no_proxy": ",".join(filter(None, [os.environ.get("no_proxy"), HOST, "localhost"])),
        **dict.fromkeys(_ENDPOINT_VARIABLES.values(), f"http://{dead_end}"),
    }


class Server(NamedTuple):
    scheme: str
    port: int

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def new_bucket(self) -> str:
        """Makes an empty bucket and returns its URL."""
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        if self.scheme == "s3":
            request = urllib.request.Request(f"{self.url}/{name}", method="PUT")
        else:
            body = json.dumps({"name": name}).encode()
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(f"{self.url}/storage/v1/b", body, headers)
        urllib.request.urlopen(request).close()
        return f"{self.scheme}://{name}"

    def publish(self, url: str, data: bytes, encoding: str = "") -> str:
        """Stores a public object as another program would, with no Cache-Control."""
        bucket, _, name = url.partition("://")[2].partition("/")
        headers = {"Content-Type": "application/octet-stream"}
        if self.scheme == "s3":
            headers["x-amz-acl"] = "public-read"
            headers |= {"Content-Encoding": encoding} if encoding else {}
            method, target = "PUT", f"{bucket}/{name}"
        else:
            query = {"uploadType": "media", "name": name, "contentEncoding": encoding}
            method = "POST"
            target = f"upload/storage/v1/b/{bucket}/o?{urllib.parse.urlencode(query)}"
        request = urllib.request.Request(f"{self.url}/{target}", data, headers, method=method)
        urllib.request.urlopen(request).close()
        return url

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Points `storage_for` at this server, here and in processes started meanwhile."""
        with mock.patch.dict(os.environ, {_ENDPOINT_VARIABLES[self.scheme]: self.url}):
            storage._object_storage.cache_clear()
            try:
                yield
            finally:
                storage._object_storage.cache_clear()


@contextlib.contextmanager
def s3_server(folder: Path) -> Iterator[Server]:
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", port]
    with running(command, folder / "moto.log", port=port):
        yield Server("s3", port)


@contextlib.contextmanager
def gcs_server(folder: Path) -> Iterator[Server]:
    port = free_port()
    command = [fetch("fake-gcs-server"), "-scheme=http", "-backend=memory"]
    command += [f"-host={HOST}", f"-port={port}", f"-public-host={HOST}:{port}"]
    command += [f"-external-url=http://{HOST}:{port}"]
    with running(command, folder / "fake-gcs-server.log", port=port):
        yield Server("gs", port)
