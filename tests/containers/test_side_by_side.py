"""The files of a glob are scanned at the same time, and their order still decides."""

import threading
import time

import pytest

from shardmill.archives.shelf import Shelf
from shardmill.errors import DataError
from shardmill.sources.containers import records
from shardmill.sources.containers.parquet import ParquetSource
from shardmill.sources.containers.webdataset import WebDatasetSource
from shardmill.sources.loading import read_source
from shardmill.spec import Spec

from support.containers import KINDS

SCANS = {
    "zip": (Shelf, "_list"),
    "tar.gz": (Shelf, "_list"),
    "webdataset": (WebDatasetSource, "_read_tar"),
    "parquet": (ParquetSource, "_read_file"),
    "tfrecord": (records, "scan_file"),
}


@pytest.mark.parametrize("kind", SCANS)
def test_a_file_that_is_done_last_keeps_its_place(kind, tmp_path, monkeypatch):
    [source] = {KINDS[kind](tmp_path / "set", n, range(3 * n, 3 * n + 3)) for n in range(3)}
    _, second, third = sorted(map(str, (tmp_path / "set").iterdir()))
    original, is_done, fails = getattr(*SCANS[kind]), threading.Event(), False

    def read():
        is_done.clear()
        return read_source(source, Spec(), scratch=str(tmp_path / "scratch")).rows

    def scan(*arguments, **keywords):
        file = next(each for each in arguments if isinstance(each, str | tuple))
        path = next((each for each in (second, third) if each in repr(file)), None)
        if path is None:
            time.sleep(0.1)  # as a cold disk does
        assert path != second or is_done.wait(30), "the files are scanned one after another"
        try:
            if fails and path:
                raise DataError(path)
            return original(*arguments, **keywords)
        finally:
            if path == third:
                is_done.set()

    expected = read()
    monkeypatch.setattr(*SCANS[kind], scan)
    assert read()["id"] == expected["id"]
    fails = True
    with pytest.raises(DataError, match=f"^{second}$"):
        read()
