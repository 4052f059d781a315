"""Several splits at once, in both readers."""

import re
import shutil

import pytest
import tensorflow as tf

import shardmill
from shardmill import DataError, Spec, UsageError

from support.oracle import examples
from support.photos import manifest
from support.plain_runner import PlainRunner

SPEC = Spec(folds=3, splits="test=0.2", train_only="site=b", shard_records=2)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    rows = [(f"{at}.png", "xy"[at % 2], "ab"[at > 14]) for at in range(18)]
    return str(manifest(tmp_path_factory.mktemp("source") / "list.csv", "image,label,site", rows))


@pytest.fixture(scope="module")
def out(source, tmp_path_factory):
    PlainRunner().build(source, folder := tmp_path_factory.mktemp("out"), SPEC)
    return folder


def written(out, *splits):
    return [record["id"].decode() for split in splits for record in examples(out, split)]


def loaded(*arguments, **keys):
    return [r["id"].decode() for r in shardmill.load(*arguments, **keys).as_numpy_iterator()]


@pytest.mark.parametrize(
    ("given", "fold", "meant"),
    [
        (["fold2", "fold0"], None, ["fold2", "fold0"]),
        (("train", "fold1"), None, ["train", "fold1"]),
        (["test", "val"], 1, ["test", "fold1"]),
    ],
)
def test_splits_come_in_the_order_given(given, fold, meant, out):
    records, expected = shardmill.open(out, given, fold=fold), written(out, *meant)
    assert [each["id"] for each in records] == loaded(out, given, fold=fold) == expected
    assert [each["id"] for each in records[:]] == expected
    assert [records.by_id(each)["id"] for each in expected] == expected


def test_shares_and_a_shuffle_cover_them_all(out):
    splits = ["test", "fold0"]
    expected = written(out, *splits)
    assert loaded(out, splits, shard=(0, 2)) + loaded(out, splits, shard=(1, 2)) == expected
    shuffled = loaded(out, splits, shuffle=True, seed=0)
    assert shuffled != expected
    assert sorted(shuffled) == sorted(expected)


@pytest.mark.parametrize("reader", ["load", "open"])
@pytest.mark.parametrize(
    ("given", "fold", "words"),
    [
        ([], None, "split is []. Give a split's name, or a list of one or more"),
        ([0, 1], None, "split is [0, 1]"),
        ({"test"}, None, "split is {'test'}"),
        (["test", "test"], None, "names 'test' twice. Name"),
        (["val", "fold1"], 1, "'fold1' twice: with fold=1, 'val' and 'fold1' both have it"),
        (["train", "fold2"], 1, "'fold2' twice: with fold=1, 'train' and 'fold2'"),
        (["train", "test"], None, "Say which is for validation"),
        (["fold0", "tset"], None, "Did you mean 'test'"),
    ],
)
def test_a_wrong_list(reader, given, fold, words, out):
    with pytest.raises(UsageError, match=re.escape(words)):
        getattr(shardmill, reader)(out, given, fold=fold)


def test_an_overwrite_is_noticed(source, out, tmp_path):
    copy, splits = shutil.copytree(out, tmp_path / "out"), ["test", "fold0"]
    tensors, records = shardmill.load(copy, splits), shardmill.open(copy, splits)
    PlainRunner().build(source, copy, SPEC.model_copy(update={"seed": 1}), overwrite=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="was overwritten"):
        list(tensors)
    with pytest.raises(DataError, match="was overwritten"):
        list(records)
