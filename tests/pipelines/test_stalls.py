"""A run that waits says what for, and goes on when it can."""

import contextlib
import logging
import os
import threading

import numpy as np
import pytest

from shardmill import stalls
from shardmill.format.workspace import Workspace
from shardmill.model.blobs import Blobs
from shardmill.model.fetch import load_rows
from shardmill.pipelines.progress import watching
from shardmill.pipelines.runners.engine_log import engine_log
from shardmill.sources.arrays import files
from shardmill.storage.local import LocalStorage
from shardmill.transforms.stores import using_stores

from support.builds import build, shardmill
from support.photos import class_folders
from support.running import wait_for


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.06)


@pytest.fixture
def hang(monkeypatch):
    """Makes a function's first call with `path` block, as on a dead mount, until it is named."""
    stack = contextlib.ExitStack()

    def install(module, name, path):
        original, gate, calls = getattr(module, name), threading.Lock(), []
        gate.acquire()

        def hanging(first, *arguments, **keywords):
            if getattr(first, "path", first) == str(path) and not calls:
                calls.append(1)
                assert gate.acquire(timeout=30), "it was never named"
            return original(first, *arguments, **keywords)

        def open_gate(record):
            if f"waiting for {path} " in record.getMessage() and gate.locked():
                gate.release()
            return True

        monkeypatch.setattr(module, name, hanging)
        logging.getLogger("shardmill").addFilter(open_gate)
        stack.callback(logging.getLogger("shardmill").removeFilter, open_gate)

    with stack:
        yield install


def naming(path, texts):
    return [text for text in texts if f"Process {os.getpid()} has been waiting for {path} " in text]


def test_the_launchers_own_check_is_named_once(hang, tmp_path):
    source = class_folders(tmp_path / "source", 3)
    hang(os, "scandir", source)
    outcome = shardmill("build", source, tmp_path / "out", "--json")
    [warning] = naming(source, outcome.json["warnings"])
    assert naming(source, outcome.err.splitlines()) == [f"warning: {warning}"]
    assert outcome.json["status"] == "built"


def test_a_python_caller_hears_of_an_open_array_file(hang, tmp_path, caplog):
    np.savez(source := tmp_path / "a.npz", x=np.arange(4))
    hang(files, "_open_data", source)
    reports = []
    result = build(source, tmp_path / "out", on_progress=reports.append)
    [warning] = naming(source, caplog.messages)
    assert warning in result.warnings
    assert warning in reports[-1].warnings


def samples_of(rows):
    yield from load_rows(rows, Blobs({}, {}))


def test_a_worker_with_no_launcher_logs_the_file(hang, tmp_path, caplog):
    hang(os, "open", image := tmp_path / "1.jpg")
    list(using_stores(samples_of)([{"path": str(image), "mask_path": None, "source": ""}]))
    assert len(naming(image, caplog.messages)) == 1


@contextlib.contextmanager
def much_later():
    """Yields a list that fills once a watch has had thrice the patience of any other."""
    passed = []
    with stalls.watch(lambda: [1], passed.append, patience=15):
        yield passed


def test_slow_work_in_the_storage_and_an_idle_thread_are_no_stalls(tmp_path, monkeypatch, caplog):
    def endless(*_):
        wait_for(lambda: passed)
        yield "file"

    monkeypatch.setattr("shardmill.storage.walks.walk", endless)
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.1)
    with stalls.watching_files(), much_later() as passed:
        walker = threading.Thread(target=list, args=[LocalStorage().walk(str(tmp_path))])
        walker.start()
        walker.join()
    assert caplog.messages == []


def test_any_runner_is_told_when_no_row_is_finished_but_not_of_other_stages(tmp_path, caplog):
    workspace = Workspace.start(tmp_path, "detached")
    with watching(workspace, None), much_later() as passed:
        workspace.post(rows=0)
        wait_for(lambda: passed)
    assert caplog.messages == []
    with watching(workspace, None):
        workspace.post(rows=7)
        [warning] = wait_for(lambda: caplog.messages, 30)
    assert warning.startswith("Nothing has advanced since ")
    assert "0 of 7 rows" in warning


def test_an_engines_log_does_not_swallow_the_warning(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(logging.getLogger(), "handlers", [])
        with engine_log("Flink"):
            stalls.warn("a stall")
    assert capsys.readouterr().err == "a stall\n"
