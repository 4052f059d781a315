"""A reader gives exactly the dataset that it opened, or says that it was overwritten."""

import json
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.data.experimental.ops.distribute import _AutoShardDataset

import shardmill
from shardmill.storage import storage_for

from support.builds import build, tree
from support.builds import shardmill as command
from support.servers import s3_server

OLD, NEW = list(range(24)), list(range(100, 124))
INFO = "dataset.json"


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    """Folders' contents, from real builds: `old`, and what each commit makes of it."""
    root = tmp_path_factory.mktemp("states")

    def after(name, before, values, **keys):
        if before:
            shutil.copytree(root / before, root / name)
        keys |= {"shard_records": 4, "shuffle": False, "gzip": False}
        build({"n": np.array(values)}, root / name, **keys)
        return name, tree(root / name)

    return dict(
        [
            after("old", None, OLD),
            after("new", "old", NEW, overwrite=True),
            after("old again", "new", OLD, overwrite=True),
            after("appended", "old", range(32), append=True),
            after("shifted", None, [*range(-4, 0), *OLD]),
        ]
    )


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server, server.in_use():
        yield server


class Folder:
    def __init__(self, path):
        self.path, self.storage = str(path), storage_for(str(path))

    def put(self, files):
        for name, data in files.items():
            self.storage.write(f"{self.path}/{name}", data, durable=False)

    def stage(self, files):
        """The first half of an overwrite: dataset.json names the new shards where they wait."""
        info = json.loads(files[INFO])
        self.pending = info["pending_renames"] = {}
        for shard in info["splits"]["train"]["shards"]:
            name, shard["file"] = shard["file"], f".shardmill/work/staged/{shard['index']}"
            self.pending[shard["file"]] = name
            self.put({shard["file"]: files[name]})
        self.put({INFO: json.dumps(info, indent=1).encode()})

    def finish(self, files):
        self.put({name: data for name, data in files.items() if name != INFO})
        self.put({INFO: files[INFO]})
        for name in self.pending:
            self.storage.delete(f"{self.path}/{name}")


@pytest.fixture
def disk(tmp_path, states):
    folder = Folder(tmp_path)
    folder.put(states["old"])
    return folder


@pytest.fixture
def bucket(s3, states):
    folder = Folder(s3.new_bucket())
    folder.put(states["old"])
    return folder


def padded(files):
    """With a dataset.json as large as that of thousands of shards."""
    info = json.loads(files[INFO]) | {"later": "x" * 2_000_000}
    return files | {INFO: json.dumps(info, indent=1).encode()}


def before_opening(monkeypatch, nth, action):
    """Acts after the guard's check, and before TensorFlow opens the nth file."""
    real, opened = tf.data.TFRecordDataset, []

    def act(path):
        opened.append(path)
        if len(opened) == nth:
            action()
        return path

    def reader(path, *rest):
        return real(tf.ensure_shape(tf.numpy_function(act, [path], tf.string), ()), *rest)

    monkeypatch.setattr(tf.data, "TFRecordDataset", reader)


def values(records):
    return [int(record["n"]) for record in records]


def values_until_refused(records):
    seen = []
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"overwritten\. Call shardmill"):
        for record in records:
            seen.append(int(record["n"]))
    return seen


@pytest.mark.parametrize(
    ("keys", "nth", "size"),
    [({}, 6, dict), ({"shuffle": 2}, 1, dict), ({"shard": (1, 5)}, 1, dict), ({}, 6, padded)],
)
def test_an_overwrite_just_before_a_file_is_opened(disk, states, monkeypatch, keys, nth, size):
    disk.put(size(states["old"]))
    before_opening(monkeypatch, nth, lambda: disk.put({INFO: b"{}"} | size(states["new"])))
    assert set(values_until_refused(shardmill.load(disk.path, **keys))) <= set(OLD)


def test_an_overwrite_with_a_shorter_file(disk, states, monkeypatch):
    before_opening(monkeypatch, 6, lambda: disk.put(states["new"] | {"train-00005.tfrecord": b""}))
    assert values_until_refused(shardmill.load(disk.path)) == OLD[:20]


def test_an_overwrite_that_is_undone_after_the_file_was_opened(disk, states, monkeypatch):
    opened = {"train-00005.tfrecord": states["new"]["train-00005.tfrecord"]}
    before_opening(monkeypatch, 6, lambda: disk.put(states["old again"] | opened))
    assert values_until_refused(shardmill.load(disk.path)) == OLD[:20]


def test_shards_are_known_by_their_own_checksums_and_places(disk, states):
    records = shardmill.load(disk.path)
    disk.put(states["old again"])
    assert values(records) == OLD
    disk.put(states["shifted"])
    assert values_until_refused(records) == []
    info = json.loads(states["old"][INFO])
    info["splits"]["train"]["shards"][3]["crc32"] = "0123abcd"
    disk.put(states["old"] | {INFO: json.dumps(info, indent=1).encode()})
    assert values_until_refused(records) == []


def test_an_append_and_an_export_disturb_nothing(disk, states, monkeypatch):
    before_opening(monkeypatch, 3, lambda: disk.put(states["appended"]))
    records = shardmill.load(disk.path)
    assert values(records) == OLD
    assert command("export", "tfds", disk.path).status == 0
    assert values(records) == OLD


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="counts bytes as Linux does")
def test_a_large_dataset_json_is_not_read_for_each_shard(disk, states):
    def bytes_read():
        with open("/proc/self/io") as file:
            return int(file.readline().split()[1])

    disk.put(padded(states["old"]))
    records = shardmill.load(disk.path)
    disk.put(padded(states["appended"]))
    values(records)
    before = bytes_read()
    assert values(records) == OLD
    assert bytes_read() - before < 3 * os.path.getsize(f"{disk.path}/{INFO}")


def test_a_load_in_mid_commit_follows_the_files(disk, states, monkeypatch):
    keys, expected = {"shuffle": True, "shard": (1, 5)}, NEW[4:9]
    disk.stage(states["new"])
    undisturbed = shardmill.load(disk.path, **keys)
    assert sorted(values(undisturbed)) == expected
    before_opening(monkeypatch, 1, lambda: disk.finish(states["new"]))
    assert sorted(values(shardmill.load(disk.path, **keys))) == expected
    # A later run's unfinished work may take the same names.
    disk.put({place: states["old"][name] for place, name in disk.pending.items()})
    assert sorted(values(undisturbed)) == expected
    disk.put(states["old again"])
    assert values_until_refused(undisturbed) == []


def test_a_lost_staged_file_is_never_replaced_by_the_old_one(disk, states):
    disk.stage(states["new"])
    os.unlink(f"{disk.path}/.shardmill/work/staged/2")
    with pytest.raises(tf.errors.NotFoundError, match="staged/2"):
        values(shardmill.load(disk.path))


def test_load_in_a_bucket(bucket, states, monkeypatch):
    records = shardmill.load(bucket.path, shard=(1, 5))
    bucket.put(states["appended"])
    assert values(records) == OLD[4:9]
    real = bucket.storage.open

    def overwrite_and_open(path):
        monkeypatch.undo()
        bucket.put(states["new"])
        return real(path)

    monkeypatch.setattr(bucket.storage, "open", overwrite_and_open)
    assert values_until_refused(records) == []


@pytest.mark.parametrize("reader", [shardmill.open, shardmill.load])
def test_an_object_is_followed_in_the_middle_of_its_reading(bucket, states, monkeypatch, reader):
    monkeypatch.setattr("shardmill.storage.objects._READ_BUFFER_BYTES", 64)
    bucket.stage(states["new"])
    real, finished = bucket.storage._get, []

    def finish_and_get(path, offset, size):
        if offset > 64 and not finished:
            finished.append(path)
            bucket.finish(states["new"])
        return real(path, offset, size)

    monkeypatch.setattr(bucket.storage, "_get", finish_and_get)
    assert values(reader(bucket.path)) == NEW
    assert "staged" in finished[0]


def test_open_checks_a_large_staged_record_against_its_own_file(disk, states, monkeypatch):
    monkeypatch.setattr("shardmill.tfrecord.framing._TRUSTED_BYTES", 0)
    disk.stage(states["new"])
    os.unlink(f"{disk.path}/train-00000.tfrecord")
    assert values(shardmill.open(disk.path)) == NEW


def test_open_notices_an_overwrite_within_one_tick_of_the_clock(disk, states):
    def stop_the_clock():
        for name in states["old"]:
            os.utime(f"{disk.path}/{name}", (1, 1))

    stop_the_clock()
    records = shardmill.open(disk.path)
    assert records[0]["n"] == 0
    disk.put(states["new"])
    stop_the_clock()
    with pytest.raises(shardmill.DataError, match="overwritten"):
        records[0]


def test_load_works_in_a_graph(disk):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        records = shardmill.load(disk.path, shuffle=True)
        assert session.run(records.reduce(np.int64(0), lambda t, r: t + r["n"])) == sum(OLD)


def test_the_guard_leaves_checkpoints_graphs_and_sharding_by_file(disk, states, tmp_path):
    disk.put(padded(states["old"]))
    records = shardmill.load(disk.path, shuffle=4, seed=1)
    assert b"PyFunc" not in records._as_serialized_graph().numpy()
    iterator = iter(records)
    next(iterator)
    saved = tf.train.Checkpoint(at=iterator).write(str(tmp_path / "checkpoint"))
    rest, restored = values(iterator), iter(records)
    tf.train.Checkpoint(at=restored).read(saved)
    assert values(restored) == rest and len(rest) == 23

    # What a distribution strategy does for each of its workers.
    shares = [values(_AutoShardDataset(records, 2, index)) for index in range(2)]
    assert sorted(shares[0]) == [n for n in OLD if n // 4 % 2 == 0]
    assert sorted(shares[1]) == [n for n in OLD if n // 4 % 2 == 1]
