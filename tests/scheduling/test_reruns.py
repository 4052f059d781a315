"""The same command again: up to date, refused, resumed or overwritten."""

import json
import os
import shutil

import numpy as np
import pytest

from shardmill import DataError
from shardmill.errors import BadRowError
from shardmill.storage.local import LocalStorage
from shardmill.write import records

from support.builds import build, description, records_table, shard_bytes, shardmill, tree
from support.photos import class_folders, draw, manifest, write_image

ROWS = [(f"{index}.jpg", "ab"[index % 2]) for index in range(6)]


def times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def table(tmp_path):
    return manifest(tmp_path / "source/t.csv", "image,label", ROWS)


@pytest.fixture
def decoded(monkeypatch):
    """Counts the images that are opened."""
    calls, original = [], records.open_picture
    monkeypatch.setattr(
        records, "open_picture", lambda *a, **k: calls.append(1) or original(*a, **k)
    )
    return calls


def test_unchanged_touched_or_copied_input_is_up_to_date(table, tmp_path, monkeypatch):
    out = tmp_path / "out"
    build(table, out, folds=2)
    before = times(out)
    with monkeypatch.context() as patch:
        fetch = LocalStorage.fetch

        def fetch_no_image(storage, path, limit):
            assert not path.startswith(str(table.parent)), "an image was read"
            return fetch(storage, path, limit)

        patch.setattr(LocalStorage, "fetch", fetch_no_image)
        for flags in ([], ["--overwrite"]):
            outcome = shardmill("build", table, out, "--folds", 2, "--json", *flags)
            assert (outcome.status, outcome.json["status"]) == (0, "up_to_date")
            assert "Up to date" in outcome.err
    os.utime(table.parent / "3.jpg", (1, 1))
    assert build(table, out, folds=2).status == "up_to_date"
    copy = shutil.copytree(table.parent, tmp_path / "copy", copy_function=shutil.copy)
    assert build(copy / "t.csv", out, folds=2).status == "up_to_date"
    assert times(out) == before


@pytest.mark.parametrize(
    ("change", "keys", "words"),
    [
        (lambda t: write_image(t.parent / "3.jpg", draw(99)), {}, "1 row is changed: 3.jpg"),
        (lambda t: (t.parent / "3.jpg").unlink(), {}, "1 row is changed: 3.jpg"),
        (lambda t: manifest(t, "image,label", [("0.jpg", "b"), *ROWS[1:]]), {}, "changed: 0.jpg"),
        (lambda t: manifest(t, "image,label", ROWS[1:]), {}, "gone from the source: 0.jpg"),
        (lambda t: manifest(t, "image,label", [*ROWS, ROWS[2]]), {}, "1 row is new: 2.jpg"),
        (lambda t: manifest(t, "image,label", ROWS[::-1]), {}, "in another order"),
        (lambda t: None, {"resize": 8}, "resize was not set and is now '8x8'"),
        (lambda t: None, {"classes": ["b", "a"]}, "numbered differently"),
        (lambda t: None, {"label_type": "none"}, "the feature 'label'"),
        (
            lambda t: (t.parent.parent / "out/train-00000.tfrecord").unlink(),
            {},
            "missing or damaged",
        ),
    ],
)
def test_a_change_is_refused_by_name_and_overwrite_takes_it(change, keys, words, table, tmp_path):
    out, keys = tmp_path / "out", keys | {"shuffle": False, "max_rejects": 1}
    build(table, out, shuffle=False)
    change(table)
    before = times(out)
    with pytest.raises(DataError, match=f"(?s){words}.*overwrite=True"):
        build(table, out, **keys)
    assert times(out) == before
    assert build(table, out, overwrite=True, **keys).generation == 2
    assert build(table, out, **keys).status == "up_to_date"


@pytest.mark.parametrize(
    ("label", "options", "ways_on"),
    [
        ("a", "", {"--sync", "--append", "--overwrite"}),
        ("aa", "", {"--sync", "--append", "--overwrite"}),  # sorts between the old classes
        ("a", "--resize 8", {"--overwrite"}),
        ("a", "--label-type none", {"--overwrite"}),
        ("a", "--classes reversed.txt", {"--overwrite"}),
    ],
)
def test_a_refusal_offers_only_what_would_work(
    label, options, ways_on, table, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reversed.txt").write_text("b\na\n")
    build(table, out := tmp_path / "out")
    manifest(table, "image,label", [*ROWS, ("new.jpg", label)])
    advice = shardmill("build", table, out, *options.split()).err.splitlines()[-1]
    for flag in "--sync", "--append", "--overwrite":
        copy = shutil.copytree(out, tmp_path / flag[2:])
        works = shardmill("build", table, copy, *options.split(), flag).status == 0
        assert (flag in advice, works) == (flag in ways_on,) * 2


def test_mending_rejects_costs_only_those_rows(tmp_path, decoded):
    source, out = class_folders(tmp_path / "source", 60), tmp_path / "out"
    broken = {path: path.read_bytes() for path in sorted(source.glob("cat/*"))[:3]}
    for path, data in broken.items():
        path.write_bytes(data[:700])
    with pytest.raises(DataError, match="3 of 60 rows"):
        build(source, out, gzip=True, shards=2)
    for path, data in broken.items():
        path.write_bytes(data)
    write_image(source / "owl/002.jpg", draw(99))
    os.utime(source / "dog/001.jpg", (1, 1))
    decoded.clear()
    assert build(source, out, gzip=True, shards=2).reused == 56
    assert len(decoded) == 4
    build(source, tmp_path / "fresh", gzip=True, shards=2)
    assert shard_bytes(out) == shard_bytes(tmp_path / "fresh")
    assert tree(out).keys() == tree(tmp_path / "fresh").keys()
    assert not (out / ".shardmill").exists()


@pytest.mark.parametrize("spoil", ["settings", "pieces", "receipts"])
def test_work_that_no_longer_holds_is_done_again(spoil, table, tmp_path):
    out = tmp_path / "out"
    (table.parent / "0.jpg").write_bytes(b"")
    with pytest.raises(DataError):
        build(table, out, resize=16 if spoil == "settings" else 8)
    for path in out.glob(f".shardmill/*/{spoil}/*"):
        # What a power cut can leave of a file that was never flushed.
        path.write_bytes(bytes(path.stat().st_size))
    assert build(table, out, resize=8, max_rejects=1).reused == 0
    build(table, tmp_path / "fresh", resize=8, max_rejects=1)
    assert tree(out) == tree(tmp_path / "fresh")


def test_overwrite_removes_its_own_stale_files_and_no_others(table, tmp_path):
    out = tmp_path / "out"
    build(table, out, folds=2, shards=4, file_name="{split}/{index}.tfrecord")
    for name in ("notes.txt", "fold0/mine.tfrecord", "records/mine.txt"):
        (out / name).write_text("mine")
    build(table, out, overwrite=True)
    assert set(tree(out)) == {
        *("dataset.json", "train-00000.tfrecord", "records/train-00000.parquet"),
        *("notes.txt", "fold0/mine.tfrecord", "records/mine.txt"),
    }
    assert not (out / "fold1").exists()


def test_a_failed_overwrite_leaves_the_old_dataset_and_its_rejects(table, tmp_path):
    out = tmp_path / "out"
    (table.parent / "0.jpg").write_bytes(b"")
    build(table, out, max_rejects=1)
    before = tree(out)
    (table.parent / "1.jpg").write_bytes(b"")
    with pytest.raises(DataError, match=r"rejects-failed\.csv"):
        build(table, out, max_rejects=1, overwrite=True)
    assert before.items() <= tree(out).items()
    assert build(table, out, max_rejects=2, overwrite=True).rejected == 2
    assert tree(out).keys() == before.keys()


def test_files_reach_the_disk_before_the_description_names_them(table, tmp_path, monkeypatch):
    out, synced, checked = tmp_path / "out", set(), []
    sync = os.fsync

    def watch_sync(descriptor):
        synced.add((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_size))
        sync(descriptor)

    def watching(give_name):
        def watch(draft, path):
            if path == str(out / "dataset.json"):
                files = [out, out / "records", *out.glob("*.tfrecord"), *out.glob("records/*")]
                found = map(os.stat, [*files, draft])
                checked.extend((each.st_ino, each.st_size) in synced for each in found)
            give_name(draft, path)

        return watch

    monkeypatch.setattr(os, "fsync", watch_sync)
    monkeypatch.setattr(os, "replace", watching(os.replace))
    monkeypatch.setattr(os, "link", watching(os.link))
    build(table, out, shards=2)
    assert checked == [True] * 7


@pytest.mark.parametrize("keys", [{}, {"label_type": "multi"}])
def test_a_copy_of_the_source_gives_the_same_description(keys, table, tmp_path):
    copy = shutil.copytree(table.parent, tmp_path / "copy", copy_function=shutil.copy)
    first, second = tmp_path / "first", tmp_path / "second"
    build(table, first, shards=2, **keys)
    build(copy / "t.csv", second, shards=2, **keys)
    assert tree(first)["dataset.json"] == tree(second)["dataset.json"]
    stamps = [{row["stamp"] for row in records_table(out)} for out in (first, second)]
    assert (len(stamps[0]), stamps[0] & stamps[1]) == (6, set())
    assert (
        len({shard["table"]["crc32"] for shard in description(first)["splits"]["train"]["shards"]})
        == 2
    )
    assert shardmill("verify", second).status == 0


@pytest.mark.parametrize("flag", ["append", "overwrite"])
def test_an_image_that_the_first_release_rejected_for_lack_of_memory_is_tried_again(
    flag, table, tmp_path, monkeypatch
):
    def as_released(data, *arguments, **keywords):
        if data == (table.parent / "2.jpg").read_bytes():
            raise BadRowError("corrupt", "Insufficient memory (case 4)")
        return original(data, *arguments, **keywords)

    out, original = tmp_path / "out", records.open_picture
    with monkeypatch.context() as patch:
        patch.setattr(records, "open_picture", as_released)
        build(table, out, max_rejects=1)
    info = description(out)
    del info["fingerprints"]["description"]
    (out / "dataset.json").write_text(json.dumps(info))
    [warning] = build(table, out).warnings
    assert "lack of memory: 2.jpg. Give --append or --overwrite" in warning
    assert build(table, out, **{flag: True}).records == 6


def test_arrays_are_compared_by_content(tmp_path):
    values, path, out = np.arange(20).reshape(10, 2), tmp_path / "a.npz", tmp_path / "out"
    np.savez(path, x=values)
    build(path, out)
    np.savez_compressed(path, x=values)
    assert build(path, out).status == build({"x": values}, out).status == "up_to_date"
    values[4] = 0
    with pytest.raises(DataError, match="1 row is changed: 4"):
        build({"x": values}, out)
    assert description(out)["generation"] == 1
    assert not (out / ".shardmill").exists()
