"""A source that changes during a build or between two, with its sizes and times as they were."""

import io
import os
import shutil

import numpy as np
import pytest
import xxhash

import shardmill
from shardmill import DataError
from shardmill.commit import decide
from shardmill.model import fetch
from shardmill.sources.arrays import files, stacked
from shardmill.storage import storage_for
from shardmill.storage.local import LocalStorage

from support.builds import build
from support.photos import draw, write_image
from support.servers import s3_server

OLD = {"x": np.arange(40.0).reshape(20, 2), "y": np.arange(20) % 2}
NEW = {"x": OLD["x"] + 100, "y": 1 - OLD["y"]}


def save(path, arrays, write=np.savez):
    """A .npz or a folder, with the zeroed times that some archives give."""
    if path.suffix:
        write(path, **arrays)
    else:
        path.mkdir(exist_ok=True)
        for name, values in arrays.items():
            np.save(path / name, values)
    return zero_times(path)


def zero_times(path):
    for each in [path, *path.rglob("*")]:
        os.utime(each, (0, 0))
    return path


def images(folder, seed=0, count=4):
    """Bitmaps of one size have one length."""
    for index in range(count):
        write_image(folder / f"cat/{index}.bmp", draw(seed + index))
    return zero_times(folder)


def before_call(monkeypatch, module, name, change, number=1):
    original, calls = getattr(module, name), []

    def changing(*arguments):
        calls.append(1)
        if len(calls) == number:
            change()
        return original(*arguments)

    monkeypatch.setattr(module, name, changing)


def assert_holds(out, arrays):
    records = list(shardmill.open(out))
    for name, values in arrays.items():
        np.testing.assert_array_equal([record[name] for record in records], values)


@pytest.mark.parametrize(
    ("name", "write", "moment", "replace"),
    [
        ("a.npz", np.savez, (files, "_read_header", 2), shutil.copy2),
        ("a", None, (stacked, "read_whole", 1), os.replace),
        ("a.npz", np.savez_compressed, (files.ArrayFile, "unpacked", 1), os.replace),
        ("a.npz", np.savez, (fetch, "_read", 2), os.replace),
        ("a", None, (fetch, "_read", 2), shutil.copy2),
    ],
    ids=["header", "labels", "unpacking", "rows", "rows of a folder"],
)
def test_a_file_that_changes_fails_the_build(name, write, moment, replace, tmp_path, monkeypatch):
    source, other = save(tmp_path / name, OLD, write), save(tmp_path / f"new-{name}", NEW, write)
    old, new = (source, other) if write else (source / "y.npy", other / "y.npy")
    out, keys = tmp_path / "out", {"shards": 2, "label_column": "y"}
    module, function, number = moment
    before_call(monkeypatch, module, function, lambda: replace(new, old), number)
    with pytest.raises(DataError, match=f"{old} changed while"):
        build(source, out, **keys)
    assert not (out / "dataset.json").exists()
    build(source, out, **keys)
    assert_holds(out, NEW if write else OLD | {"y": NEW["y"]})


@pytest.mark.parametrize("change", [os.unlink, lambda path: os.truncate(path, 200)])
def test_a_file_that_goes_or_shrinks_has_changed(change, tmp_path, monkeypatch):
    source = save(tmp_path / "a.npz", OLD)
    before_call(monkeypatch, fetch, "_read", lambda: change(source))
    with pytest.raises(DataError, match=f"{source} changed while"):
        build(source, tmp_path / "out")


def test_nothing_of_a_passing_version_is_reused(tmp_path, monkeypatch):
    save(tmp_path / "old", OLD), save(tmp_path / "new", NEW)
    source, out = tmp_path / "current", tmp_path / "out"

    def point_at(name):
        source.unlink(missing_ok=True)
        source.symlink_to(name)

    os.utime(tmp_path / "new/x.npy", (1, 1))
    point_at("old")
    before_call(monkeypatch, fetch, "_read", lambda: point_at("new"), 2)
    with pytest.raises(DataError, match="changed while"):
        build(source, out, shards=2)
    point_at("old")
    assert build(source, out, shards=2).reused == 10
    assert_holds(out, OLD)


def test_an_object_that_changes_fails_the_build(tmp_path, monkeypatch):
    def upload(arrays):
        np.savez(data := io.BytesIO(), **arrays)
        storage_for(url).write(url, data.getvalue())

    with s3_server(tmp_path / "s3") as server, server.in_use():
        url = f"{server.new_bucket()}/a.npz"
        upload(OLD)
        before_call(monkeypatch, fetch, "_read", lambda: upload(NEW), 2)
        with pytest.raises(DataError, match=f"{url} changed while"):
            build(url, tmp_path / "out", shards=2)
        build(url, tmp_path / "out", shards=2)
    assert_holds(tmp_path / "out", NEW)


def test_a_worker_may_see_other_inode_numbers(tmp_path, monkeypatch):
    source, stat = save(tmp_path / "a.npz", OLD), os.stat

    def as_elsewhere(path, **keywords):
        cells, extras = stat(path, **keywords).__reduce__()[1]
        return os.stat_result((cells[0], cells[1] + 1, cells[2] + 1, *cells[3:]), extras)

    before_call(monkeypatch, fetch, "_read", lambda: monkeypatch.setattr(os, "stat", as_elsewhere))
    assert build(source, tmp_path / "out").records == 20


@pytest.mark.parametrize(
    ("kind", "moved"), [("npz", False), ("npz", True), ("npy", True), ("images", False)]
)
def test_a_lookalike_is_another_source(kind, moved, tmp_path):
    def make(name, arrays, seed):
        if kind == "images":
            return images(tmp_path / name, seed)
        return save(tmp_path / (f"{name}.npz" if kind == "npz" else name), arrays)

    first, second, out = make("part1", OLD, 0), make("part2", NEW, 5), tmp_path / "out"
    build(first, out)
    if moved:
        first.rename(tmp_path / "away")
        second = second.rename(first)
    with pytest.raises(DataError, match=r"(are|is) changed"):
        build(second, out, append=True)
    assert build(second, out, overwrite=True).status == "overwritten"


def test_work_on_a_lookalike_is_not_resumed(tmp_path):
    first, second, out = images(tmp_path / "a"), images(tmp_path / "b", 5), tmp_path / "out"
    (first / "cat/3.bmp").write_bytes(b"")
    with pytest.raises(DataError, match="1 of 4 rows"):
        build(first, out)
    assert build(second, out).reused == 0


def test_an_image_that_is_rewritten_with_its_size_and_time_has_changed(tmp_path):
    build(images(tmp_path / "a"), tmp_path / "out")
    with pytest.raises(DataError, match="1 row is changed"):
        build(images(tmp_path / "a", 9, count=1), tmp_path / "out")


def test_an_append_to_a_dataset_of_the_first_release_reads_only_new_images(tmp_path, monkeypatch):
    def as_released(_row, _places, stats):
        described = [(each.size, each.modified, f"{each.size}-{each.modified}") for each in stats]
        return [xxhash.xxh3_64_intdigest(repr(described).encode())]

    source, out, read, original = images(tmp_path / "a"), tmp_path / "out", [], LocalStorage.fetch
    with monkeypatch.context() as patch:
        patch.setattr(fetch._Lot, "stamps", as_released)
        build(source, out)
    monkeypatch.setattr(LocalStorage, "fetch", lambda *a: read.append(a[1]) or original(*a))
    for night in (4, 5):
        read.clear()
        new = write_image(source / f"cat/{night}.bmp", draw(night))
        assert build(source, out, append=True).written == 1
        assert [path for path in read if path.startswith(str(source))] == [str(new)]


def test_an_append_adds_no_tail_of_a_file_that_was_replaced_after_it_was_compared(
    tmp_path, monkeypatch
):
    path, out = tmp_path / "a.npz", tmp_path / "out"
    build(save(path, {name: values[:10] for name, values in OLD.items()}), out)
    before_call(monkeypatch, decide, "rows_to_write", lambda: save(path, NEW))
    with pytest.raises(DataError, match=r"a\.npz changed while it was being read"):
        build(save(path, OLD), out, append=True)
    assert len(shardmill.open(out)) == 10
