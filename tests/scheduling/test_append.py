from collections import Counter

import numpy as np
import pytest

from shardmill import DataError, Spec, UsageError, load

from support.builds import build, description, shard_bytes, shardmill, tree
from support.oracle import examples
from support.photos import class_folders, draw, manifest, write_image


def places(out):
    splits = description(out)["splits"]
    found = [
        (r["id"].decode(), (split, r["label"])) for split in splits for r in examples(out, split)
    ]
    assert len(found) == len(dict(found))
    return dict(found)


def test_known_rows_keep_everything_and_new_ones_fill_toward_the_targets(tmp_path):
    source, out = class_folders(tmp_path / "source", 21), tmp_path / "out"
    flags = "--splits", "train=0.8,val=0.2", "--shards", 3, "--append", "--json"
    assert shardmill("build", source, out, *flags).json["status"] == "built"
    old_places, old_bytes = places(out), shard_bytes(out)

    class_folders(source, 9, start=21)
    class_folders(source, 5, classes=["ant"], start=30)
    outcome = shardmill("build", source, out, *flags)
    facts = [outcome.json[key] for key in ("status", "written", "records", "new_classes")]
    assert facts == ["appended", 14, 35, ["ant"]]
    assert "New classes: ant" in outcome.err
    assert old_places.items() <= places(out).items()
    assert old_bytes.items() <= shard_bytes(out).items()
    new_files = shard_bytes(out).keys() - old_bytes.keys()
    assert new_files == {"train-00002.tfrecord", "train-00003.tfrecord", "val-00001.tfrecord"}
    expected = {(s, label): n for s, n in (("train", 8), ("val", 2)) for label in range(3)}
    assert Counter(places(out).values()) == expected | {("train", 3): 4, ("val", 3): 1}
    assert shardmill("verify", out).status == 0

    before = tree(out)
    assert shardmill("build", source, out, *flags).json["status"] == "nothing_new"
    assert shardmill("build", source, out, *flags[:4], "--json").json["status"] == "up_to_date"
    assert tree(out) == before


@pytest.mark.parametrize("keys", [{"folds": 3}, {"folds": 3, "val_fold": 1, "splits": "test=0.25"}])
def test_new_rows_follow_their_group_even_if_its_old_rows_are_gone(keys, tmp_path):
    def rows(night):
        return [(f"{night}-{person}.jpg", "a", f"p{person}") for person in range(12)]

    table, out = tmp_path / "t.csv", tmp_path / "out"
    build(manifest(table, "image,label,person", rows(0)), out, group="person", **keys)
    manifest(table, "image,label,person", rows(1))
    result = build(table, out, group="person", append=True, **keys)
    assert (result.vanished, result.records) == (12, 24)
    assert "12 rows are gone from the source" in result.warnings[0]
    found = places(out)
    assert all(found[f"0-{person}.jpg"] == found[f"1-{person}.jpg"] for person in range(12))


def test_one_row_a_night_still_reaches_every_fold(tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    for night in range(4):
        result = build(class_folders(source, 1, ["cat"], night), out, folds=2, append=True)
    assert result.splits == {"fold0": 2, "fold1": 2}


def test_a_mended_reject_is_added_and_an_unmended_one_is_nothing_new(tmp_path):
    source, out = class_folders(tmp_path / "source", 6), tmp_path / "out"
    (source / "cat/000.jpg").write_bytes(b"")
    build(source, out, max_rejects=1)
    assert build(source, out, max_rejects=1, append=True).status == "nothing_new"
    write_image(source / "cat/000.jpg", draw(0))
    result = build(source, out, append=True)
    assert (result.written, result.records, result.rejected) == (1, 6, 0)
    assert not (out / "rejects.csv").exists()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "1 row is changed: dog/001.jpg"),
        ({"resize": 8}, "resize was not set"),
        ({"gzip": True}, "gzip was False"),
        ({"folds": 2}, "folds was not set"),
        ({"features": {"image": {"type": "image"}}}, "the feature 'height'"),
        ({"classes": ["owl", "dog", "cat"]}, "cat"),
    ],
)
def test_a_changed_row_or_another_layout_is_refused(keys, words, tmp_path):
    source, out = class_folders(tmp_path / "source", 6), tmp_path / "out"
    build(source, out)
    before = tree(out)
    class_folders(source, 1, start=6)
    if not keys:
        write_image(source / "dog/001.jpg", draw(99))
    with pytest.raises((DataError, UsageError), match=words):
        build(source, out, append=True, **keys)
    assert tree(out) == before


def test_names_with_a_total_cannot_be_appended_to(tmp_path):
    spec = Spec(file_name="{index}-of-{total}")
    build(class_folders(tmp_path / "source", 3), tmp_path / "out", spec)
    with pytest.raises(UsageError, match="published names wrong"):
        build(class_folders(tmp_path / "source", 4), tmp_path / "out", append=True)


def test_arrays_grow_too(tmp_path):
    values, path, out = np.arange(30).reshape(15, 2), tmp_path / "a.npz", tmp_path / "out"
    np.savez_compressed(path, x=values[:10])
    build(path, out)
    before = shard_bytes(out)
    np.savez_compressed(path, x=values)
    assert build(path, out, append=True).written == 5
    assert before.items() <= shard_bytes(out).items()
    np.testing.assert_array_equal([record["x"] for record in load(out)], values)
    np.savez_compressed(path, x=values.astype("f4"))
    with pytest.raises(DataError, match="the feature 'x'"):
        build(path, out, append=True)


def test_an_option_that_only_an_append_had_is_not_claimed_for_the_whole(tmp_path):
    build({"x": np.arange(3)}, tmp_path)
    build({"x": np.arange(4)}, tmp_path, shard_records=1, append=True)
    assert build({"x": np.arange(4)}, tmp_path, shard_records=1, overwrite=True).files == 4


def test_a_mended_attribute_is_added(tmp_path):
    spec, table = Spec.from_preset("celeba"), tmp_path / "t.csv"
    manifest(table, "image_id,Young", [("a.jpg", 1), ("b.jpg", 7)])
    build(table, tmp_path / "out", spec, max_rejects=1)
    manifest(table, "image_id,Young", [("a.jpg", 1), ("b.jpg", -1)])
    assert build(table, tmp_path / "out", spec, append=True).written == 1
