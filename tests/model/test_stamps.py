"""Stamps that are confirmed a column at a time, against those that reading the files gives."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from shardmill.model import stamps
from shardmill.model.blobs import Blobs
from shardmill.model.fetch import load_rows
from shardmill.storage import bulk

LOOSE = Blobs({}, {})
NAMES = ["a.jpg", "in/b c.jpg", "it's", 'say "a"', "'both\"", "back\\slash", "a\nb", "写真", "\x85"]


@pytest.fixture(params=["here", "in a process", "with no process to be had"], autouse=True)
def way(request, monkeypatch):
    monkeypatch.setattr(stamps, "_BATCH_ROWS", 4)
    if request.param != "here":
        monkeypatch.setattr(bulk, "_MANY_FILES", 1)
    if request.param == "with no process to be had":
        monkeypatch.setattr(sys, "executable", "/no/such/python")
    return request.param


def written(folder, names):
    for path in (files := [folder / name for name in names]):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"content")
    return list(map(str, files))


def as_read(images, masks=None):
    """Returns a function that says, at any later time, which rows' stamps are confirmed."""
    masks = pa.array(masks or [None] * len(images), pa.large_string())
    rows = pa.table({"source": [""] * len(images), "path": images, "mask_path": masks})
    made = np.array([each.origin.stamp for each in load_rows(rows.to_pylist(), LOOSE)], np.uint64)
    return lambda: stamps.confirmed(rows, made, np.ones(len(rows), bool), LOOSE).tolist()


def test_any_name_is_confirmed_with_or_without_a_mask(tmp_path):
    images, masks = written(tmp_path, NAMES), written(tmp_path, [f"{n}.png" for n in NAMES])
    os.utime(images[0], ns=(0, -(10**9)))
    masks[1], masks[2] = None, ""
    assert all(as_read(images)())
    assert all(as_read(images, masks)())


def test_no_change_is_confirmed(tmp_path):
    images, masks = written(tmp_path, "abcdefg"), written(tmp_path, "ABCDEFG")
    os.utime(images[0], (1, 1))
    masks[5] = None
    verdicts, changed = as_read(images, masks), os.stat(images[0]).st_ctime_ns
    while os.stat(images[0]).st_ctime_ns == changed:
        (tmp_path / "a").write_bytes(b"CONTENT")
        os.utime(images[0], (1, 1))
    os.utime(images[1], (1, 1))
    os.unlink(images[2])
    os.truncate(masks[3], 1)
    os.unlink(masks[4])
    assert verdicts() == [False] * 5 + [True] * 2


def test_what_is_no_file_is_left_over_and_shifts_no_other_row(tmp_path):
    first, last = written(tmp_path, "az")
    odd = [f"{first}\0{last}", str(tmp_path), f"{tmp_path}/absent", ""]
    assert as_read([first, *odd, last])() == [True, False, False, False, False, True]


def test_many_files_are_asked_outside_this_process(tmp_path, monkeypatch, way):
    verdicts, asked, stat = as_read(written(tmp_path, "abcde")), [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **keys: asked.append(path) or stat(path, **keys))
    assert all(verdicts())
    assert len(asked) == (0 if way == "in a process" else 5)


def test_a_process_that_dies_midway_is_not_believed(tmp_path, monkeypatch):
    def cut_short(*arguments, run=subprocess.run, **keys):
        ended = run(*arguments, **keys)
        ended.stdout = ended.stdout[:24]
        return ended

    monkeypatch.setattr(subprocess, "run", cut_short)
    assert all(as_read(written(tmp_path, "abc"))())
