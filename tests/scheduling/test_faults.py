"""Stops a build, an overwrite, an append and a sync at every storage operation in turn."""

import errno
import itertools
import math
import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from shardmill.storage.local import LocalStorage

from support.builds import shardmill, tree
from support.scenarios import KINDS, make_scenario

CHANGES = {"os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir", "shutil.rmtree"}
WRITES = ("create", "write", "swap", "concatenate", "link_if")
WRITES += ("delete", "delete_version", "delete_folder")

# An audit hook cannot be removed, so there is one, and tests lend it a listener.
listeners = []


def announce(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if listeners and (is_write or event in CHANGES):
        listener = listeners.pop()
        try:
            listener()
        finally:
            listeners.append(listener)


sys.addaudithook(announce)


def states_a_kill_could_leave(scenario, root):
    """Copies the folder just before each call into the file system, if it has changed."""
    out, copies, seen = scenario.fresh_copy(root / "out"), [], set()

    def keep_copy():
        # No later run reads the news, and a run's drafts go with its folder.
        state = frozenset(
            (name.partition("-draft-")[0], data)
            for name, data in tree(out).items()
            if not re.match(r"\.shardmill/(.*news|.*/.*-draft-)", name)
        )
        if state not in seen:
            seen.add(state)
            copies.append(root / f"killed-{len(copies)}")
            # cp keeps hard links as they are.
            subprocess.run(["cp", "-a", out, copies[-1]], check=True)

    listeners.append(keep_copy)
    try:
        assert shardmill(*scenario.words(out)).status == 0
    finally:
        listeners.clear()
    return copies


@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_at_any_operation_leaves_old_or_new_and_a_rerun_finishes(kind, tmp_path):
    scenario = make_scenario(kind, tmp_path)
    versions, reused = [], []
    for out in states_a_kill_could_leave(scenario, tmp_path):
        versions.append(scenario.check_is_old_or_new(out))
        rerun = scenario.check_rerun(out)
        if not versions[-1]:
            # A rerun that finishes the killed commit finds no row left to do.
            reused.append(rerun["reused"] if rerun["written"] else math.inf)
    assert versions == sorted(versions)
    assert min(Counter(versions)[each] for each in (0, 1)) >= 5
    # Once finished, work is never lost again: not while pieces are joined, nor in the commit.
    assert reused == sorted(reused)
    assert max(filter(math.isfinite, reused)) == {"append": 12, "sync": 2}.get(kind, 11)


@pytest.mark.parametrize("kind", ["overwrite", "sync"])
def test_a_full_disk_at_any_operation_is_a_message_and_a_rerun_finishes(
    kind, tmp_path, monkeypatch
):
    scenario = make_scenario(kind, tmp_path, rows=6)
    for failing in itertools.count():
        out, calls = scenario.fresh_copy(tmp_path / "out"), itertools.count()

        def filling_up(original, calls=calls, failing=failing):
            def operation(storage, path, *arguments, **keywords):
                if next(calls) == failing:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
                return original(storage, path, *arguments, **keywords)

            return operation

        with monkeypatch.context() as patch:
            for name in WRITES:
                patch.setattr(LocalStorage, name, filling_up(getattr(LocalStorage, name)))
            outcome = shardmill(*scenario.words(out))
        if next(calls) <= failing:
            break
        assert (outcome.status, "No space left on device" in outcome.err) == (1, True)
        scenario.check_is_old_or_new(out)
        scenario.check_rerun(out)
    assert failing > 30
