"""Whole builds and large files, on servers that keep the real services' rules."""

import gzip
import io

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from shardmill.storage import Span, storage_for, streams

from storage.contract import noise
from support import builds, photos, services
from support.comparisons import described, shards, upload
from support.proxy import proxy_to
from support.servers import gcs_server, s3_server

on_s3 = pytest.mark.parametrize("server", [s3_server], indirect=True)


@pytest.fixture(scope="module", params=[s3_server, gcs_server])
def server(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def proxy(server):
    with proxy_to(server.port) as proxy, server._replace(port=proxy.server_port).in_use():
        yield proxy


@pytest.fixture
def root(server):
    return f"{server.new_bucket()}/root"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A folder with a table and its images, and the shards that they make."""
    folder = tmp_path_factory.mktemp("local")
    rows = [(f"{row}.jpg", ("cat", "dog")[row % 2]) for row in range(6)]
    source = photos.manifest(folder / "in/table.csv", "image,label", rows)
    builds.build(source, folder / "out")
    return source.parent, shards(folder / "out")


@pytest.mark.parametrize("name", ["table.csv", "table.csv.gz", "table.parquet"])
def test_a_source_with_a_gzip_encoding(server, proxy, local, tmp_path, name):
    (folder, expected), bucket = local, server.new_bucket()
    parquet = io.BytesIO()
    pq.write_table(pyarrow.csv.read_csv(folder / "table.csv"), parquet)
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    files |= {"table.csv.gz": files["table.csv"], "table.parquet": parquet.getvalue()}
    for file, data in files.items():
        server.publish(f"{bucket}/{file}", gzip.compress(data), "gzip")
    builds.build(f"{bucket}/{name}", tmp_path)
    assert shards(tmp_path) == expected
    assert builds.build(f"{bucket}/{name}", tmp_path).status == "up_to_date"


def test_real_workers_pay_for_the_source_alone(server, proxy, local, monkeypatch):
    (folder, expected), billed = local, []
    bucket, out = upload(folder, server.new_bucket()), f"{server.new_bucket()}/out"
    proxy.rule = services.requester_pays(bucket, billed)
    command = ["build", f"{bucket}/table.csv", out, "--runner=FnApiRunner"]
    refused = builds.shardmill_process(*command)
    assert refused.status == 1
    assert f"SHARDMILL_REQUESTER_PAYS={bucket}" in refused.err
    project = "=my-project" if server.scheme == "gs" else ""
    monkeypatch.setenv("SHARDMILL_REQUESTER_PAYS", bucket + project)
    outcome = builds.shardmill_process(*command)
    assert outcome.status == 0, outcome.err
    assert shards(out) == expected
    assert all(bucket.partition("://")[2] in path for path in billed)


def test_an_overwrite_behind_a_cache(local, tmp_path):
    """The old dataset has no Cache-Control, and is in the cache when it is replaced."""
    folder, _ = local
    builds.build(folder / "table.csv", tmp_path / "new", resize=16)
    with (
        gcs_server(tmp_path) as server,
        proxy_to(server.port) as proxy,
        server._replace(port=proxy.server_port).in_use(),
    ):
        proxy.rule, out = services.gcs_cache(), f"{server.new_bucket()}/out"
        old = folder.with_name("out")
        for path in filter(lambda path: path.is_file(), old.rglob("*")):
            url = server.publish(f"{out}/{path.relative_to(old)}", path.read_bytes())
            storage_for(url).read(url)
        builds.build(folder / "table.csv", out, resize=16, overwrite=True)
        assert described(out)["generation"] == 2
        assert shards(out) == shards(tmp_path / "new")
        assert builds.shardmill("verify", out).status == 0


@on_s3
def test_a_build_under_a_policy_from_encoded_images(root, server, proxy, tmp_path):
    folder = tmp_path / "photos"
    photos.class_folders(folder, count=6)
    for image in folder.glob("*/*"):
        encoded = gzip.compress(image.read_bytes())
        server.publish(f"{root}/in/{image.relative_to(folder)}", encoded, "gzip")
    proxy.rule = services.s3_policy(f"{root}/in", f"{root}/out", hides_absence=True)
    builds.build(f"{root}/in", f"{root}/out")
    builds.build(folder, tmp_path / "out")
    assert shards(f"{root}/out") == shards(tmp_path / "out")


@on_s3
def test_a_server_that_wants_equal_parts_gets_them(root, proxy):
    data = noise(7 << 20)
    storage_for(root).write(f"{root}/piece", data)
    proxy.rule = services.s3_equal_parts()
    parts = [Span(f"{root}/piece", 0, 6 << 20), Span(f"{root}/piece", 0, 7 << 20)]
    storage_for(root).concatenate(f"{root}/joined", parts)
    assert storage_for(root).read(f"{root}/joined") == data[: 6 << 20] + data


@on_s3
def test_a_file_too_large_for_equal_parts_says_so(root, proxy, monkeypatch):
    monkeypatch.setattr(streams, "_PARTS_PER_DOUBLING", 1)
    proxy.rule = services.s3_equal_parts()
    with pytest.raises(OSError, match=r"large: .*R2.*--max-shard-size"):
        storage_for(root).write(f"{root}/large", bytes(17 << 20))
