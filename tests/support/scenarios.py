"""A build, an overwrite, an append and a sync, each with the states that it may leave behind."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shardmill import load
from shardmill.storage import map_ahead, storage_for

from support.builds import shardmill, tree
from support.comparisons import described, upload
from support.photos import class_folders

KINDS = ("build", "overwrite", "append", "sync")


@dataclass
class Scenario:
    """`start` is the folder before the run, and `end` its files after an undisturbed one.

    An `out` is a Path, or the URL of a folder in a bucket.
    """

    source: Path
    flags: tuple
    start: Path
    end: dict
    readings: list
    states_read: dict = field(default_factory=dict)

    def fresh_copy(self, out):
        storage_for(str(out)).delete_folder(str(out))
        return (
            shutil.copytree(self.start, out) if isinstance(out, Path) else upload(self.start, out)
        )

    def words(self, out):
        return "build", self.source, out, *self.flags

    def check_is_old_or_new(self, out):
        """Returns which: 0 or 1. The same files read the same, so each state is read once."""
        files = _files(out)
        keeps_work = b"pending_renames" in files.get("dataset.json", b"")
        state = frozenset(item for item in files.items() if keeps_work or item[0][0] != ".")
        if state not in self.states_read:
            self.states_read[state] = self.readings.index(reading(out))
        return self.states_read[state]

    def check_rerun(self, out):
        """Returns what the rerun reported."""
        outcome = shardmill(*self.words(out), "--json")
        assert outcome.status == 0, outcome.err
        files = _files(out)
        wrong = [name for name in files | self.end if files.get(name) != self.end.get(name)]
        assert not wrong, wrong
        assert not storage_for(str(out)).is_folder(f"{out}/.shardmill")
        return outcome.json


def reading(out):
    """All that `load` gives, from a dataset that `verify` passes; None if there is no dataset."""
    if not storage_for(str(out)).stat(f"{out}/dataset.json"):
        return None
    outcome = shardmill("verify", out)
    assert outcome.status == 0, outcome.err
    records = load(out).as_numpy_iterator()
    return described(out)["generation"], [
        {key: np.asarray(value).tobytes() for key, value in record.items()} for record in records
    ]


def make_scenario(kind, root, rows=12, side=16):
    """Each has a reject. The overwrite reuses two shards' names and leaves a third stale."""
    source = class_folders(root / "source", rows)
    (source / "cat/000.jpg").write_bytes(b"")
    common = "--max-rejects", 1, "--gzip"
    old, new = (*common, "--resize", 8, "--shards", 3), (*common, "--resize", side, "--shards", 2)

    def change():
        if kind == "append":
            class_folders(source, rows, ["cat", "eel"], start=rows)
        else:
            (source / "dog/001.jpg").rename(source / "owl/001.jpg")
            (source / "owl/002.jpg").unlink()
            class_folders(source, 1, ["eel"], start=rows)

    return _scenario(kind, source, old, new, change)


def make_array_scenario(kind, root, rows=12, side=16):
    """The same for a compressed .npz, which has to be unpacked first."""
    values = np.random.default_rng(0).integers(0, 9, (2 * rows, side, side), np.uint8)
    root.mkdir(parents=True, exist_ok=True)

    def save(count):
        np.savez_compressed(root / "source.npz", x=values[:count], out_y=np.arange(count))

    def change():
        values[1] += kind == "sync"
        save(2 * rows if kind == "append" else rows - 1)

    save(rows)
    return _scenario(kind, root / "source.npz", ("--shards", 3), ("--shards", 2), change)


def _scenario(kind, source, old_flags, flags, change):
    start = source.parent / "start"
    start.mkdir()
    if kind != "build":
        earlier = old_flags if kind == "overwrite" else flags
        assert shardmill("build", source, start, *earlier).status == 0
        flags = *flags, f"--{kind}"
    if kind in ("append", "sync"):
        change()
    end = shutil.copytree(start, source.parent / "end")
    assert shardmill("build", source, end, *flags).status == 0
    return Scenario(source, flags, start, tree(end), [reading(start), reading(end)])


def _files(out):
    if isinstance(out, Path):
        return tree(out)
    storage = storage_for(out)
    names = list(storage.walk(out))
    return dict(zip(names, map_ahead(storage.read, (f"{out}/{n}" for n in names), 8), strict=True))
