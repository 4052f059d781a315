"""Arrays whose names give their splits."""

import numpy as np
import pytest

import shardmill
from shardmill import DataError, Spec
from shardmill.sources.arrays.naming import split_names
from shardmill.sources.loading import check_source, load_source

from support.builds import build
from support.oracle import examples

X, Y = np.arange(60, dtype="u1").reshape(10, 2, 3), np.arange(10) % 2
MNIST = {"x_train": X[:6], "y_train": Y[:6], "x_test": X[6:], "y_test": Y[6:]}
EVEN = {"x_train": X[:5], "y_train": Y[:5], "x_test": X[5:], "y_test": Y[5:]}


@pytest.fixture
def load(tmp_path):
    def load(arrays, **options):
        np.savez(source := str(tmp_path / "a.npz"), **arrays)
        check_source(source, Spec(**options))
        return load_source(source, Spec(**options))

    return load


def keys(manifest):
    return [field.key for field in manifest.layout.fields]


@pytest.mark.parametrize(
    ("train", "other", "split", "key"),
    [
        ("X_train", "x_valid", "val", "X"),
        ("train_images", "val_images", "val", "images"),
        ("trainX", "testX", "test", "X"),
        ("Xtrain", "Xtest", "test", "X"),
        ("imagesTraining", "imagesValidation", "val", "images"),
        ("train_set_x", "test_set_x", "test", "set_x"),
        ("x_train_raw", "x_test_raw", "test", "x_raw"),
        ("train", "test", "test", "array"),
        ("x", "x_test", "test", "x"),
    ],
)
def test_a_splits_name_is_taken_out_of_the_key(train, other, split, key):
    assert split_names({train: 1, other: 1}).splits == {"train": {key: train}, split: {key: other}}


@pytest.mark.parametrize(
    "arrays",
    [
        {"values": X, "interval": Y, "latest": Y, "constraint": Y},
        {"x": X, "train_mask": Y > 0, "test_mask": Y < 1},
        {"x_train": X, "y_train": Y},
        {"depth": X, "depth_valid": X[:, 0] > 0},
        {"x_train": X, "x_test": X[:, :1]},  # each row is a task, with examples of its own
    ],
)
def test_other_names_stay_keys_without_a_word(load, arrays):
    manifest = load(arrays)
    assert (keys(manifest), manifest.warnings) == (sorted(arrays), ())


def test_equal_lengths_are_splits_too_unless_the_spec_names_the_arrays(load):
    manifest = load(EVEN)
    assert manifest.rows["split"].to_pylist() == ["train"] * 5 + ["test"] * 5
    assert (keys(manifest), manifest.warnings) == (["x", "y", "label"], ())
    wide = load(EVEN, label_column="y_train")
    assert (keys(wide), "named for splits" in wide.warnings[0]) == (sorted(EVEN), True)
    listed = load(EVEN, label_column="y_train", features={name: {"type": "array"} for name in EVEN})
    assert (len(listed.rows), listed.warnings) == (5, ())


@pytest.mark.parametrize(
    ("y", "label_type", "last"),
    [
        (Y[:, None].astype("u1"), "class", 1),
        (Y.astype("f8"), "class", 1),
        (np.array(["cat", "dog"])[Y], "class", 1),
        (Y / 2, "float", 0.5),
        (np.eye(2)[Y], "vector", [0, 1]),
        (X[:, 0], "none", -1),
        (X, "none", -1),
    ],
)
def test_the_labels_type_follows_from_its_values(load, y, label_type, last):
    manifest = load(MNIST | {"y_train": y[:6], "y_test": y[6:]})
    assert (manifest.label_type, manifest.rows["label"][-1].as_py()) == (label_type, last)
    assert ("y" in keys(manifest), manifest.warnings) == (True, ())


@pytest.mark.parametrize(("y", "last"), [(Y, -1), (np.eye(2)[Y], [-1, -1])])
def test_a_split_may_have_no_labels(load, y, last):
    manifest = load({"x_train": X[:6], "y_train": y[:6], "x_test": X[6:]})
    assert (keys(manifest), manifest.rows["label"][-1].as_py()) == (["x", "label"], last)
    assert manifest.rows["reason"].null_count == 10


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x_test": X[6:] / 2}, r"'x' is uint8\[2, 3\] in train and float64\[2, 3\] in test"),
        ({"y_test": Y[:3]}, "the split test of .* differ in length"),
        ({"mask_train": X[:6]}, "'mask' is in train but not in test"),
    ],
)
def test_splits_that_disagree_are_refused(load, changes, words):
    with pytest.raises(DataError, match=words):
        load(MNIST | changes)


def test_an_array_without_a_split_warns_only_if_it_may_hold_rows(load):
    quiet = load(MNIST | {"classes": np.array(["a", "b"]), "mean": X[0], "version": np.array(1)})
    assert (quiet.warnings, "'classes', 'mean', 'version'" in quiet.notes[1]) == ((), True)
    extra = MNIST | {"x_unlabeled": X[:3]}
    assert "'x_unlabeled'" in load(extra).warnings[0]
    assert load(extra, features={"x": {"type": "array"}, "y": {"type": "label"}}).warnings == ()


@pytest.mark.parametrize("test", [{"x_test": X[6:], "y_test": Y[6:]}, {"x": X[6:]}])
def test_a_file_for_each_split(load, tmp_path, test):
    np.savez(tmp_path / "test.npz", **test)
    rows = load({"x_train": X[:6], "y_train": Y[:6]}, source={"test": tmp_path / "test.npz"}).rows
    assert rows["split"].to_pylist() == ["train"] * 6 + ["test"] * 4
    assert rows["label"].to_pylist() == [*Y[:6], *test.get("y_test", [-1] * 4)]


def test_each_split_gets_its_own_rows_and_can_grow(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    build(MNIST | {"x_train": np.asfortranarray(X[:4]), "y_train": Y[:4]}, out)
    source.mkdir()
    for name, values in MNIST.items():
        np.save(source / name, values)
    assert build(source, out, append=True).written == 2
    for split, rows in (("train", range(6)), ("test", range(6, 10))):
        expected = [{"x": X[n].tobytes(), "y": Y[n].tobytes(), "label": Y[n]} for n in rows]
        assert examples(out, split) == expected
    image, label = list(shardmill.open(out, "test", supervised=True))[1]
    assert (image.tolist(), label) == (X[7].tolist(), 1)
