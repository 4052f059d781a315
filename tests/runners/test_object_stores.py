"""Whole builds with the manifest, the images and OUT in a bucket."""

import json

import numpy as np
import pytest

import shardmill
from shardmill.storage import pacing, storage_for
from shardmill.transforms import samples

from support import builds
from support.builds import shardmill_process
from support.comparisons import ROWS, described, records_by_split, shards, upload
from support.proxy import proxy_to
from support.servers import ACCESS_KEY, SECRET_KEY, Server, gcs_server, s3_server


@pytest.fixture(scope="module", params=[s3_server, gcs_server])
def server(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server")) as server, server.in_use():
        yield server


@pytest.fixture(scope="module")
def source(server, images):
    return upload(images.source.parent, server.new_bucket()) + "/train.csv"


@pytest.fixture(scope="module")
def few(source):
    """The manifest's first 12 and first 18 rows."""
    storage, folder = storage_for(source), source.rpartition("/")[0]
    lines = storage.read(source).splitlines(keepends=True)
    for count in (12, 18):
        storage.write(f"{folder}/{count}.csv", b"".join(lines[: count + 1]))
    return f"{folder}/12.csv", f"{folder}/18.csv"


@pytest.fixture
def out(server):
    return f"{server.new_bucket()}/out"


@pytest.fixture(scope="module")
def built(server, source, images):
    out = f"{server.new_bucket()}/a folder/out"
    outcome = shardmill_process("build", source, out, *images.flags, "--json")
    assert outcome.status == 0, outcome.err
    return out, outcome


def build(*words):
    outcome = builds.shardmill("build", *words, "--json")
    assert outcome.status == 0, outcome.err
    return outcome.json


def contents(out):
    storage = storage_for(out)
    return {name: storage.read(f"{out}/{name}") for name in storage.walk(out)}


def at_unit(number, action, monkeypatch):
    """Has a build in this process call `action` before it reads that unit's rows."""
    load_rows, calls = samples.load_rows, iter(range(1, ROWS))

    def interrupted(*arguments):
        if next(calls) == number:
            action()
        return load_rows(*arguments)

    monkeypatch.setattr(samples, "load_rows", interrupted)


def test_the_dataset_is_the_one_that_local_files_give(built, images):
    out, _ = built
    assert shards(out) == shards(images.reference)
    assert contents(out).keys() == builds.tree(images.reference).keys()


def test_no_secret_is_stored_or_printed(built):
    out, outcome = built
    everything = b"".join([*contents(out).values(), (outcome.out + outcome.err).encode()])
    assert SECRET_KEY.encode() not in everything
    assert ACCESS_KEY.encode() not in everything


def test_a_second_run_is_up_to_date(built, source, images):
    assert build(source, built[0], *images.flags)["status"] == "up_to_date"


def test_load(built, images):
    theirs, ours = (shardmill.load(each, "val", fold=1) for each in (images.reference, built[0]))
    pairs = list(zip(theirs, ours, strict=True))
    assert len(pairs) == described(built[0])["splits"]["fold1"]["records"]
    assert all(np.array_equal(left[key], right[key]) for left, right in pairs for key in left)


def test_inspect(built, images):
    for tail in ("", "/fold1-*.tfrecord.gz"):
        theirs, ours = (
            builds.shardmill("inspect", f"{place}{tail}") for place in (images.reference, built[0])
        )
        assert (ours.status, ours.err) == (0, "")
        assert ours.out.replace(built[0], "").split() == (
            theirs.out.replace(str(images.reference), "").split()
        )


def test_verify(few, out):
    build(few[0], out)
    assert builds.shardmill("verify", out).out == "OK: 12 records in 1 file\n"
    [(name, data)] = shards(out).items()
    storage_for(out).write(f"{out}/{name}", data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
    outcome = builds.shardmill("verify", out)
    assert outcome.status == 1
    assert name in outcome.err


def test_arrays(arrays, out):
    storage_for(out).write(f"{out}.npz", arrays.source.read_bytes())
    build(f"{out}.npz", out, *arrays.flags)
    assert shards(out) == shards(arrays.reference)


def test_append_sync_and_overwrite(few, out, tmp_path):
    def on_both(*words):
        results = [build(words[0], place, *words[1:]) for place in (out, tmp_path)]
        assert shards(out) == shards(tmp_path)
        assert contents(out).keys() == builds.tree(tmp_path).keys()
        return results[0]["status"], results[0]["records"]

    assert on_both(few[0]) == ("built", 12)
    assert "--append" in builds.shardmill("build", few[1], out).err
    assert on_both(few[1], "--append") == ("appended", 18)
    mended = few[1].replace("18.csv", "mended.csv")
    lines = storage_for(mended).read(few[1]).splitlines(keepends=True)
    storage_for(mended).write(mended, b"".join(lines[:-2]).replace(b"cat", b"dog", 1))
    assert on_both(mended, "--sync", "--near-duplicates=report") == ("synced", 16)
    assert on_both(few[0], "--overwrite", "--resize=8") == ("overwritten", 12)


def test_resume(few, out, tmp_path, monkeypatch):
    def fail():
        raise OSError("the network went away")

    at_unit(3, fail, monkeypatch)
    assert "the network went away" in builds.shardmill("build", few[1], out, "--shards=3").err
    assert "dataset.json" not in contents(out)
    assert build(few[1], out, "--shards=3")["reused"] == 12
    build(few[1], tmp_path, "--shards=3")
    assert shards(out) == shards(tmp_path)


def test_two_at_once(few, out, monkeypatch):
    second = []
    at_unit(1, lambda: second.append(shardmill_process("build", few[1], out)), monkeypatch)
    assert build(few[0], out)["records"] == 12
    assert second[0].status == 1
    assert f"Another run is writing to {out}" in second[0].err


def test_a_commit_that_finds_another_generation(few, out, tmp_path, monkeypatch):
    build(few[1], tmp_path)
    at_unit(1, lambda: upload(tmp_path, out), monkeypatch)
    outcome = builds.shardmill("build", few[0], out)
    assert outcome.status == 1
    assert "This run was overtaken by another" in outcome.err
    assert shards(out) == shards(tmp_path)
    assert builds.shardmill("verify", out).status == 0


def test_beams_own_sharding(server, source, images, out):
    if server.scheme == "gs":
        pytest.skip("Beam renames with a batch request, which the emulator answers wrongly")
    outcome = shardmill_process("build", source, out, *images.flags, "--sharding=beam")
    assert outcome.status == 0, outcome.err
    assert "WARNING" not in outcome.err
    assert records_by_split(out) == records_by_split(images.reference)
    assert not any(name.startswith(".") for name in contents(out))


def test_passing_faults_are_retried(server, few, out, tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "PAUSE_SECONDS", (0.01,) * 9)
    with proxy_to(server.port) as proxy, Server(server.scheme, proxy.server_port).in_use():
        for name in ("18.csv", "007.jpg", "pieces", "receipts", "staged", "dataset.json", "lock"):
            proxy.inject(503, "hang up", "lose answer", on=name)
        proxy.inject("cut body", on="011.jpg")
        assert build(few[1], out, "--shards=2")["rejected"] == 0
        assert proxy.faults == []
    build(few[1], tmp_path, "--shards=2")
    assert shards(out) == shards(tmp_path)


def test_a_refusal_that_quotes_the_credentials_is_not_passed_on(server, few, out):
    with proxy_to(server.port) as proxy, Server(server.scheme, proxy.server_port).in_use():
        proxy.inject(*[403] * 9, on="pieces")
        outcome = builds.shardmill("build", few[0], out, "--json")
    assert outcome.status == 1
    assert "403" in json.loads(outcome.out)["error"]
    assert not any(word in outcome.out + outcome.err for word in (ACCESS_KEY, "User-Agent"))
