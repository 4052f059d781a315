"""`shardmill.open`, against TensorFlow's reading and the source files."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shardmill
from shardmill.storage import storage_for
from shardmill.storage.local import LocalStorage

from support.builds import build, description, shard_files, tree
from support.layouts import LAYOUTS, assert_same, classes
from support.oracle import examples
from support.photos import manifest
from support.servers import s3_server


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return classes(tmp_path_factory.mktemp("set"), folds=3, shards=6)


def ids(records):
    return [record["id"] for record in records]


def stored_ids(out, *splits):
    return [record["id"].decode() for split in splits for record in examples(out, split)]


def numbers(out, first, count=8, gzip=False, **keys):
    """Records of one size, so that any dataset's offsets fit any other's shards."""
    build(
        {"n": np.arange(first, first + count)},
        out,
        shard_records=4,
        shuffle=False,
        gzip=gzip,
        **keys,
    )
    return out


@pytest.fixture(scope="module")
def _from_zero(tmp_path_factory):
    return numbers(tmp_path_factory.mktemp("numbers"), 0)


@pytest.fixture
def from_zero(_from_zero, tmp_path):
    return shutil.copytree(_from_zero, tmp_path, dirs_exist_ok=True)


# tests/interop/test_tfds.py compares the other layouts.
@pytest.mark.parametrize("layout", ["columns", "arrays"])
def test_values_are_those_of_load(tmp_path, layout):
    out = LAYOUTS[layout](tmp_path)
    for supervised in (False, True):
        records = pickle.loads(pickle.dumps(shardmill.open(out, supervised=supervised)))
        theirs = list(shardmill.load(out, supervised=supervised).as_numpy_iterator())
        assert_same(list(records), theirs)
        assert_same(records[:], theirs)


def test_folds_positions_and_ids(out):
    train, expected = shardmill.open(out, fold=1), stored_ids(out, "fold0", "fold2")
    assert ids(shardmill.open(out, "val", fold=1)) == stored_ids(out, "fold1")
    assert len(train) == 8
    assert ids(train[at] for at in np.arange(-8, 8)) == expected * 2
    assert ids(train[6:1:-2]) == expected[6:1:-2]
    with ThreadPoolExecutor(4) as pool:
        assert ids(pool.map(shardmill.open(out, fold=1).by_id, expected)) == expected


def test_mistakes(out):
    records = shardmill.open(out, "fold0")
    for position in (4, -5):
        with pytest.raises(IndexError, match="among 4"):
            records[position]
    with pytest.raises(TypeError, match="by_id"):
        records["cat/000.jpg"]
    with pytest.raises(KeyError, match="No record of fold0"):
        records.by_id(stored_ids(out, "fold1")[0])
    with pytest.raises(shardmill.UsageError, match="fold=0"):
        shardmill.open(out)


def test_an_id_that_two_records_share_is_refused(tmp_path):
    rows = [("0.png", "a"), ("1.png", "b"), ("0.png", "b")]
    build(manifest(tmp_path / "list.csv", "image,label", rows), tmp_path / "twice", shuffle=False)
    with pytest.raises(shardmill.UsageError, match="records 0, 2 all have"):
        shardmill.open(tmp_path / "twice").by_id("0.png")


def test_gzip_iterates_and_explains_why_it_cannot_be_indexed(tmp_path):
    records = shardmill.open(numbers(tmp_path, 0, gzip=True))
    assert [record["n"] for record in records] == list(range(len(records))) == list(range(8))
    with pytest.raises(shardmill.UsageError, match="gzip=False"):
        records[0]


def test_the_repr_follows_the_content_and_not_the_place(from_zero, _from_zero):
    assert repr(shardmill.open(from_zero)) == repr(shardmill.open(_from_zero))
    numbers(from_zero, 1, overwrite=True)
    assert repr(shardmill.open(from_zero)) != repr(shardmill.open(_from_zero))


def test_an_append_or_a_touch_disturbs_no_reader(tmp_path, from_zero):
    records = shardmill.open(from_zero)
    assert records[0]["n"] == 0
    numbers(tmp_path, 0, 12, append=True)
    os.utime(shard_files(tmp_path)[0], (1, 1))
    assert [record["n"] for record in records[:]] == list(range(8))
    assert shardmill.open(tmp_path).by_id(11)["n"] == 11


def test_an_overwrite_gives_an_error_and_never_its_records(tmp_path, from_zero):
    records = shardmill.open(from_zero)
    assert records[0]["n"] == 0
    under_way, pickled = iter(records), pickle.dumps(records)
    next(under_way)
    numbers(tmp_path, 100, overwrite=True)
    assert [next(under_way)["n"] for _ in range(3)] == [1, 2, 3]
    for read in (
        lambda: records[0],
        lambda: records[7],
        lambda: next(under_way),
        lambda: pickle.loads(pickled)[0],
    ):
        with pytest.raises(shardmill.DataError, match="overwritten after it was opened"):
            read()


def test_a_dataset_opened_in_mid_commit_outlasts_the_renames(tmp_path, from_zero, monkeypatch):
    swap, opened = LocalStorage.swap, []

    def swap_and_open(storage, path, data, version):
        done = swap(storage, path, data, version)
        if path.endswith("dataset.json") and "pending_renames" in description(tmp_path):
            opened.append(shardmill.open(tmp_path))
            assert opened[0][0]["n"] == 100
        return done

    monkeypatch.setattr(LocalStorage, "swap", swap_and_open)
    numbers(tmp_path, 100, overwrite=True)
    assert [record["n"] for record in opened[0][:]] == list(range(100, 108))


@pytest.mark.parametrize("name", ["train-00000.tfrecord", "records/train-00000.parquet"])
@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_damage_is_an_error(from_zero, name, harm):
    path = from_zero / name
    data = bytearray(path.read_bytes())
    data[20] ^= 1
    path.unlink()
    if harm != "delete":
        path.write_bytes(data if harm == "flip" else b"")
    with pytest.raises(shardmill.DataError, match=f"{name} is .*damaged"):
        shardmill.open(from_zero)[0]


def test_forked_workers_need_neither_tensorflow_nor_beam(out):
    script = """if True:
        import multiprocessing, sys, shardmill
        records = shardmill.open(sys.argv[1], fold=0)
        records[0]
        def id_at(position):
            return records[position]["id"]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(id_at, range(len(records)), chunksize=1))
        assert not {"tensorflow", "apache_beam"} & sys.modules.keys()"""
    done = subprocess.run([sys.executable, "-c", script, out], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, stored_ids(out, "fold1", "fold2"))


def test_a_dataset_in_a_bucket(tmp_path):
    with s3_server(tmp_path) as server, server.in_use():
        url = server.new_bucket()

        def upload(first):
            for name, data in tree(numbers(tmp_path / "out", first)).items():
                storage_for(url).write(f"{url}/{name}", data)
            shutil.rmtree(tmp_path / "out")

        upload(0)
        records = shardmill.open(url)
        assert [record["n"] for record in (*records, records[5])] == [*range(8), 5]
        assert shardmill.info(url).splits == {"train": 8}
        upload(100)
        with pytest.raises(shardmill.DataError, match="overwritten"):
            records[5]


def id_of(record):
    return record["id"]


def test_a_transform_gets_each_item_however_it_is_read(out):
    records, expected = shardmill.open(out, "fold0", transform=id_of), stored_ids(out, "fold0")
    assert list(records) == records[:] == list(pickle.loads(pickle.dumps(records))) == expected
    assert records[-1] == records.by_id(expected[-1]) == expected[-1]
    assert shardmill.open(out, "fold0", supervised=True, transform=type)[0] is tuple


def test_only_a_transform_shows_in_the_repr_and_the_pickle(out):
    plain, changed = (shardmill.open(out, "fold0", transform=f) for f in (None, lambda item: item))
    assert repr(plain).startswith("<shardmill records: 4 of fold0, supervised=False, content ")
    assert repr(changed) == repr(plain).replace("content", "transformed, content")
    make, arguments = plain.__reduce__()
    assert len(arguments) == 7
    assert ids(make(*arguments[:6])) == ids(plain)


def test_a_transform_that_fails_does_not_end_the_epoch_quietly(out):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(shardmill.open(out, "fold0", transform=lambda _: next(iter(()))))
    with pytest.raises(shardmill.UsageError, match=r"transform is 'a\.py:f', which cannot be"):
        shardmill.open(out, "fold0", transform="a.py:f")
