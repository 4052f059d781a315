import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from shardmill import DataError, UsageError, load

from support.builds import build, description, shard_files
from support.oracle import examples
from support.photos import class_folders, write_image


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("source"), 50)


@pytest.fixture(scope="module")
def out(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    build(source, folder, folds=3, splits="test=0.1", resize="12x8", shards=7, gzip=True)
    return folder


def ids(dataset):
    return [record["id"] for record in dataset.as_numpy_iterator()]


def written(out, *splits):
    return [record["id"] for split in splits for record in examples(out, split)]


@pytest.mark.parametrize("keys", [{}, {"resize": 8}, {"resize": 8, "format": "png"}])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp"])
def test_a_pure_red_image_comes_back_red(keys, suffix, tmp_path):
    write_image(tmp_path / f"source/red{suffix}", np.full((16, 16, 3), (0, 0, 255), np.uint8))
    build(tmp_path / "source", tmp_path / "out", **keys)
    [ours] = load(tmp_path / "out").as_numpy_iterator()
    theirs = tf.io.decode_image(examples(tmp_path / "out")[0]["image"]).numpy()
    for pixels in (ours["image"], theirs):
        assert np.abs(pixels.astype(int) - (255, 0, 0)).max() <= 2


def test_shapes_and_length_are_known_and_order_is_as_written(out):
    train = load(out, "train", fold=1)
    assert train.element_spec["image"] == tf.TensorSpec((8, 12, 3), tf.uint8)
    assert train.element_spec["label"] == tf.TensorSpec((), tf.int64)
    assert len(train) == 30
    assert ids(train) == written(out, "fold0", "fold2")
    assert ids(load(out, "val", fold=1)) == written(out, "fold1")
    assert ids(load(out, "test", fold=1)) == ids(load(out, "test")) == written(out, "test")


def test_a_shuffle_differs_by_epoch_and_repeats_by_seed(out):
    shuffled = load(out, fold=0, shuffle=True, seed=1)
    first, second = ids(shuffled), ids(shuffled)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(written(out, "fold1", "fold2"))
    assert ids(load(out, fold=0, shuffle=True, seed=1)) == first


def test_batches(out):
    batches = load(out, fold=0, supervised=True, batch_size=8, drop_remainder=True)
    assert [spec.shape for spec in batches.element_spec] == [(8, 8, 12, 3), (8,)]
    assert len(batches) == len(list(batches)) == 3


@pytest.mark.parametrize("count", [2, 7])
def test_training_workers_get_even_shares_that_make_the_whole(count, out):
    shares = [load(out, "test", shard=(index, count)) for index in range(count)]
    assert [each for share in shares for each in ids(share)] == written(out, "test")
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_it_needs_nothing_but_the_folder_and_ignores_unknown_keys(out, tmp_path):
    moved = shutil.copytree(out, tmp_path / "moved [1]")
    info = description(moved) | {"later": 1}
    info["features"]["image"]["later"] = 2
    (moved / "dataset.json").write_text(json.dumps(info))
    assert ids(load(moved, "test")) == written(out, "test")
    assert str(out) not in json.dumps(info)

    (moved / "dataset.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(DataError, match=r"format_version 3.*Upgrade"):
        load(moved)


def test_a_shard_that_lost_records_is_an_error_and_not_a_short_epoch(source, tmp_path):
    build(source, tmp_path, shards=2)
    shard_files(tmp_path)[1].write_bytes(b"")
    with pytest.raises(tf.errors.FailedPreconditionError, match="expected to contain 50"):
        ids(load(tmp_path))
    with pytest.raises(UsageError, match="give load a size, as in resize=224"):
        load(tmp_path, batch_size=2)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"split": "train"}, "with fold=0"),
        ({"fold": 3}, "no fold 3. Its folds are fold0, fold1, fold2"),
        ({"split": "test", "shard": (2, 2)}, "index from 0"),
    ],
)
def test_a_wrong_request_says_what_there_is(keys, words, out):
    with pytest.raises(UsageError, match=words):
        load(out, **keys)


def test_an_epoch_runs_on_past_an_append_but_not_into_an_overwrite(tmp_path):
    build({"x": np.arange(4)}, tmp_path, shards=2)
    records = load(tmp_path)
    build({"x": np.arange(6)}, tmp_path, shards=2, append=True)
    assert [int(record["x"]) for record in records] == [0, 1, 2, 3]
    build({"x": np.arange(4) + 9}, tmp_path, shards=2, overwrite=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="was overwritten"):
        list(records)
