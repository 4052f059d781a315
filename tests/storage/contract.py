"""What every `Storage` promises. A subclass gives the fixture `root`, an empty folder."""

import io
import random
import signal
import subprocess
import sys

import pytest

from shardmill.storage import FileTooLargeError, LockedError, Span, Storage, storage_for

AWKWARD_NAMES = ["a b", "x[1]*", "100%", "%41%2F", "a#b", "why?", "a+b&c=d", "café ñ", "写真"]
DIGITS = b"0123456789"
_KILLED_HOLDER = """
import os, signal, sys
from shardmill.storage import storage_for
with storage_for(sys.argv[1]).lock(sys.argv[1], "the killed run"):
    os.kill(os.getpid(), signal.SIGKILL)
"""


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


class StorageContract:
    @pytest.fixture
    def storage(self, root: str) -> Storage:
        return storage_for(root)

    @pytest.fixture
    def digits(self, storage: Storage, root: str) -> str:
        storage.write(f"{root}/digits", DIGITS)
        return f"{root}/digits"

    @pytest.mark.parametrize("name", AWKWARD_NAMES)
    def test_names_are_literal(self, storage, root, name):
        folder = f"{root}/{name}"
        storage.write(f"{folder}/{name}", DIGITS)
        storage.link(f"{folder}/{name}", f"{folder}/copy of {name}")
        assert storage.read(f"{folder}/copy of {name}") == DIGITS
        storage.delete(f"{folder}/copy of {name}")
        assert storage.children(folder) == [name]
        assert list(storage.walk(root)) == [f"{name}/{name}"]

    @pytest.mark.parametrize("name", ["absent", "digits/below", "n" * 2000, "nul\0"], ids=len)
    def test_an_absent_file_is_not_found(self, storage, root, digits, name):
        assert storage.stat(f"{root}/{name}") is None
        with pytest.raises(FileNotFoundError):
            storage.fetch(f"{root}/{name}", 10)
        storage.start_fetch(f"{root}/{name}")  # a hint leaves the fault to fetch

    def test_an_absent_file_cannot_be_read_but_can_be_deleted(self, storage, root):
        storage.delete(f"{root}/absent")
        storage.delete_folder(f"{root}/absent")
        for read in (storage.read, storage.open):
            with pytest.raises(FileNotFoundError):
                read(f"{root}/absent")

    @pytest.mark.parametrize(
        ("offset", "size"), [(0, None), (3, None), (0, 1), (2, 3), (8, 5), (4, 0), (10, 1), (20, 5)]
    )
    def test_a_range_is_short_where_the_file_ends(self, storage, digits, offset, size):
        assert storage.read(digits, offset, size) == DIGITS[offset:][:size]

    @pytest.mark.parametrize("data", [b"", DIGITS])
    def test_fetch_describes_a_file_as_stat_does(self, storage, root, data):
        storage.write(f"{root}/file", data)
        found = storage.stat(f"{root}/file")
        assert found.size == len(data)
        assert storage.fetch(f"{root}/file", len(data)) == (data, found)

    def test_fetch_refuses_a_file_over_the_limit(self, storage, digits):
        with pytest.raises(FileTooLargeError, match="has 10 bytes"):
            storage.fetch(digits, 9)

    def test_a_stream_seeks(self, storage, digits):
        with storage.open(digits) as file:
            assert file.seek(-3, io.SEEK_END) == 7
            assert file.read() == b"789"
            file.seek(1)
            assert (file.read(2), file.tell()) == (b"12", 3)

    @pytest.mark.parametrize("size", [0, 100, 17_000_000])
    def test_a_created_file_is_complete_once_closed(self, storage, root, size):
        data = noise(size)
        with storage.create(f"{root}/new/file") as file:
            file.write(data[:7])
            file.flush()
            file.write(data[7:])
            assert file.tell() == size
        with storage.open(f"{root}/new/file") as file:
            assert b"".join(iter(lambda: file.read(3_000_000), b"")) == data
        assert list(storage.walk(root)) == ["new/file"]

    def test_folders(self, storage, root):
        for name in ["a/1", "a/b/2", "ab/3"]:
            storage.write(f"{root}/{name}", b"")
        assert storage.is_folder(f"{root}/a")
        assert not storage.is_folder(f"{root}/a/1")
        assert storage.stat(f"{root}/a") is None
        assert storage.children(f"{root}/a") == ["1"]
        assert storage.subfolders(f"{root}/a") == ["b"]
        assert storage.children(f"{root}/absent") == storage.subfolders(f"{root}/absent") == []
        assert sorted(storage.walk(f"{root}/a")) == ["1", "b/2"]
        storage.prune(f"{root}/ab")
        storage.delete_folder(f"{root}/a")
        assert list(storage.walk(root)) == ["ab/3"]

    def test_swap_writes_only_at_the_expected_version(self, storage, root):
        path = f"{root}/file"
        assert storage.swap(path, b"first", None)
        assert not storage.swap(path, b"first", None)
        first = storage.stat(path).version
        assert storage.swap(path, b"second", first)
        assert not storage.swap(path, b"third", first)
        assert storage.read(path) == b"second"
        second = storage.stat(path).version
        storage.delete(path)
        assert not storage.swap(path, b"fourth", second)

    @pytest.mark.parametrize(
        "sizes", [[], [10, 0, 10], [3] * 70, [11 << 20, 6 << 20, 9, 6 << 20]], ids=len
    )
    def test_concatenate_joins_bytes_and_spans(self, storage, root, sizes):
        pieces = [noise(size, seed) for seed, size in enumerate(sizes)]
        for index, piece in enumerate(pieces):
            storage.write(f"{root}/pieces/{index}", piece, durable=False)
        spans = [Span(f"{root}/pieces/{index}", 0, size) for index, size in enumerate(sizes)]
        storage.concatenate(f"{root}/out/joined", [b"head", *spans, b"tail"])
        assert storage.read(f"{root}/out/joined") == b"".join([b"head", *pieces, b"tail"])
        assert storage.children(f"{root}/out") == ["joined"]

    @pytest.mark.parametrize("size", [10, 9 << 20])
    def test_concatenate_takes_part_of_a_file(self, storage, root, size):
        data = noise(size)
        storage.write(f"{root}/piece", data)
        storage.concatenate(f"{root}/joined", [Span(f"{root}/piece", 2, size - 3)] * 2)
        assert storage.read(f"{root}/joined") == data[2:-1] * 2

    def test_a_span_past_the_end_fails_and_changes_nothing(self, storage, root, digits):
        storage.write(f"{root}/joined", b"old")
        with pytest.raises(OSError, match="ends at byte 10, not at 11"):
            storage.concatenate(f"{root}/joined", [b"head", Span(digits, 5, 6)])
        assert storage.read(f"{root}/joined") == b"old"
        assert sorted(storage.children(root)) == ["digits", "joined"]

    def test_a_link_replaces_its_target_and_outlives_its_source(self, storage, root, digits):
        storage.write(f"{root}/target", b"old")
        storage.link(digits, f"{root}/target")
        storage.delete(digits)
        assert storage.read(f"{root}/target") == DIGITS

    def test_a_conditional_link_or_delete_heeds_the_version(self, storage, root, digits):
        path = f"{root}/new/target"
        assert storage.link_if(digits, path, None)
        first = storage.stat(path).version
        storage.write(f"{root}/other", b"other")
        assert not storage.link_if(f"{root}/other", path, None)
        assert storage.link_if(f"{root}/other", path, first)
        assert not storage.link_if(digits, path, first)
        storage.delete_version(path, first)
        assert storage.read(path) == b"other"
        second = storage.stat(path).version
        storage.delete_version(path, second)
        assert not storage.link_if(digits, path, second)
        assert sorted(storage.walk(root)) == ["digits", "other"]

    def test_a_held_lock_names_its_holder(self, storage, root):
        with storage.lock(f"{root}/lock", "the first run"):
            contender = storage.lock(f"{root}/lock", "the second run")
            with pytest.raises(LockedError, match=r"^the first run$"), contender:
                pass
        assert storage.children(root) == []

    def test_a_killed_holder_does_not_block(self, storage, root):
        killed = subprocess.run([sys.executable, "-c", _KILLED_HOLDER, f"{root}/lock"])
        assert killed.returncode == -signal.SIGKILL
        assert b"the killed run" in storage.read(f"{root}/lock")
        with storage.lock(f"{root}/lock", "the next run"):
            assert b"the next run" in storage.read(f"{root}/lock")
