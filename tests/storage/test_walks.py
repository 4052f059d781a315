"""A walk of a local tree, against `os.walk`."""

import os
import threading
import time

import pytest

from shardmill.storage import walks
from shardmill.storage.local import LocalStorage


@pytest.fixture
def root(tmp_path, monkeypatch):
    """It has nine folders at each of two levels, each with more entries than are read at a time."""
    monkeypatch.setattr(walks, "_ENTRIES_AT_A_TIME", 2)
    for number in range(9):
        (folder := tmp_path / f"{number}/inner").mkdir(parents=True)
        for name in "abc":
            (folder / name).touch(), (folder.parent / name).touch()
    return tmp_path


def slow_disk(monkeypatch, before_listing):
    def scandir(folder, original=os.scandir):
        if threading.current_thread() is threading.main_thread():
            time.sleep(0.05)
        else:
            before_listing(folder)
        return original(folder)

    monkeypatch.setattr(os, "scandir", scandir)


def test_a_slow_disk_has_eight_folders_opened_at_once_and_gives_the_same_order(root, monkeypatch):
    found = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
    expected, walked = sorted(os.path.relpath(each, root) for each in found), walks.walk(str(root))
    assert sorted(in_order := list(walked)) == expected
    together, met = threading.Barrier(8), []
    slow_disk(monkeypatch, lambda _: met.append(together.wait(30)))
    assert list(LocalStorage().walk(str(root))) == in_order
    assert len(met) == 16


def test_the_first_fault_is_that_of_the_first_folder_and_not_the_quickest(root, monkeypatch):
    _, first, *_, last = (each.path for each in os.scandir(root))
    has_failed = threading.Event()

    def refuse(folder):
        if folder == last:
            has_failed.set()
        elif folder != first or not has_failed.wait(30):
            return
        raise PermissionError(folder)

    slow_disk(monkeypatch, refuse)
    with pytest.raises(PermissionError, match=f"^{first}$"):
        list(walks.walk(str(root)))
