"""`shardmill.info`, against the source and the records."""

import dataclasses
import json
import pickle
import subprocess
import sys
from collections import Counter

import pytest

import shardmill
from shardmill import DataError, Spec, UsageError

from support.builds import description
from support.photos import manifest
from support.plain_runner import PlainRunner
from support.public_data import ROOT

RELEASED = ROOT / "tests/compatibility/format-1"


def built(folder, labels, header="image,label", **keys):
    rows = [(f"{at}.png", label) for at, label in enumerate(labels)]
    source = manifest(folder / "list.csv", header, rows)
    PlainRunner().build(str(source), folder / "out", Spec(shuffle=False, **keys))
    return folder / "out"


def test_it_tells_what_the_records_hold(tmp_path):
    cells = ["owl,train", "cat,train", "owl,train", "cat,val"]
    out = built(tmp_path, cells, "image,label,part", split_column="part", resize="8x6")
    info = shardmill.info(out)
    assert (info.records, info.splits) == (4, {"train": 3, "val": 1})
    assert [info.class_names[r["label"]] for r in shardmill.open(out)] == ["owl", "cat", "owl"]
    assert info.class_numbers == {"cat": 0, "owl": 1}
    assert info.class_counts == {"train": {"cat": 1, "owl": 2}, "val": {"cat": 1, "owl": 0}}
    assert info.features.keys() == shardmill.open(out)[0].keys()
    assert (info.features["image"].dtype, info.features["image"].shape) == ("uint8", (6, 8, 3))
    for line in ("splits: train 3, val 1", "'cat' 0, 'owl' 1", "image uint8[6, 8, 3]"):
        assert line in repr(info)
    assert pickle.loads(pickle.dumps(info)) == info
    with pytest.raises(dataclasses.FrozenInstanceError):
        info.records = 5


def test_names_stand_at_their_numbers(tmp_path):
    out = built(tmp_path, "ab", classes={"b": 1, "a": 4})
    assert shardmill.info(out).class_names == ["", "b", "", "", "a"]


def test_numbers_that_are_no_positions_are_left_to_the_mapping(tmp_path):
    info = shardmill.info(built(tmp_path, "ab", classes={"a": 0, "b": 10**12}))
    with pytest.raises(UsageError, match=r"'b' has the number 1000000000000.*Use class_numbers"):
        _ = info.class_names
    assert info.class_numbers == {"a": 0, "b": 10**12}
    assert "'b' 1000000000000" in repr(info)


def test_a_vector_counts_for_all_its_classes_whatever_the_first_release_stored(tmp_path):
    keys = {"label_type": "vector", "label_column": "a,b"}
    out = built(tmp_path, ["1,1", "1,0", "1,1"], "image,a,b", **keys)
    stored = description(out)
    stored["splits"]["train"]["classes"] = {"a": 3}
    (out / "dataset.json").write_text(json.dumps(stored))
    assert shardmill.info(out).class_counts == {"train": {"a": 3, "b": 2}}


def test_released_datasets():
    images, arrays = (shardmill.info(RELEASED / name) for name in ("images", "arrays"))
    records = shardmill.open(RELEASED / "images", list(images.splits))
    counts = sum(map(Counter, images.class_counts.values()), Counter())
    assert Counter(images.class_names[each["label"]] for each in records) == counts
    assert (arrays.records, arrays.class_names) == (3, [])
    assert arrays.features["x"] == ("float16", (2,))


def test_it_needs_neither_tensorflow_nor_beam():
    code = "import shardmill, sys; shardmill.info(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-P", "-c", code, RELEASED / "images"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {"shardmill", "tensorflow", "apache_beam"} & set(loaded) == {"shardmill"}


def test_a_folder_without_a_dataset(tmp_path):
    with pytest.raises(DataError, match="holds no finished dataset"):
        shardmill.info(tmp_path)
