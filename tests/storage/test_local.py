import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill import Spec
from shardmill.model.blobs import Blobs
from shardmill.model.fetch import load_rows
from shardmill.storage.local import LocalStorage

from storage.contract import StorageContract
from support.builds import tree
from support.photos import class_folders
from support.plain_runner import PlainRunner


class TestLocalStorage(StorageContract):
    @pytest.fixture
    def root(self, tmp_path):
        return str(tmp_path)

    def test_of_many_swaps_at_one_version_one_lands(self, storage, root):
        path, together = f"{root}/counter", threading.Barrier(4)

        def swap(number, version):
            together.wait()
            return storage.swap(path, str(number).encode(), version)

        with ThreadPoolExecutor(4) as pool:
            for _ in range(30):
                found = storage.stat(path)
                landed = list(pool.map(swap, range(4), [found and found.version] * 4))
                assert sum(landed) == 1
                assert storage.read(path) == str(landed.index(True)).encode()

    def test_a_swap_changes_the_version_where_the_clock_is_coarse(self, storage, root, monkeypatch):
        utime = os.utime
        monkeypatch.setattr(os, "utime", lambda p, ns: utime(p, (ns[1] // 10**9 // 2 * 2,) * 2))
        storage.swap(f"{root}/file", b"a", None)
        first = storage.stat(f"{root}/file").version
        assert storage.swap(f"{root}/file", b"b", first)
        assert not storage.swap(f"{root}/file", b"c", first)

    def test_a_folder_in_the_way_of_a_link_is_named(self, storage, root, digits):
        os.mkdir(f"{root}/target")
        with pytest.raises(IsADirectoryError) as caught:
            storage.link_if(digits, f"{root}/target", None)
        assert caught.value.filename == f"{root}/target"

    @pytest.mark.parametrize("size", [1, 1 << 20])
    def test_a_full_disk_is_reported_with_the_path(self, storage, size):
        with pytest.raises(OSError) as caught, storage.create("/dev/full") as file:
            file.write(bytes(size))
        assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, "/dev/full")


def failing_with(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize(
    ("no_link", "no_sync"),
    [(45, errno.EINVAL), (errno.EIO, errno.EBADF), (errno.EPERM, errno.EACCES)],
)
def test_a_mount_without_links_or_folder_syncs_gives_the_same_dataset(
    no_link, no_sync, tmp_path, monkeypatch
):
    def build_and_overwrite(out):
        for side in (8, 6):
            PlainRunner().build(source, out, Spec(resize=side, shards=2), overwrite=True)
        return tree(out)

    source, sync = class_folders(tmp_path / "source", 4), os.fsync
    expected = build_and_overwrite(tmp_path / "usual")
    for name in ("link", "copy_file_range", "posix_fadvise"):
        monkeypatch.setattr(os, name, failing_with(no_link))
    is_folder = os.path.isdir
    monkeypatch.setattr(
        os, "fsync", lambda fd: (failing_with(no_sync) if is_folder(fd) else sync)(fd)
    )
    assert build_and_overwrite(tmp_path / "share") == expected


def test_a_flush_that_loses_data_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing_with(errno.EIO))
    with pytest.raises(OSError, match=r"Input/output error.*/file'$"):
        LocalStorage().write(f"{tmp_path}/file", b"data")


def test_each_image_and_mask_is_announced_well_before_it_is_read(tmp_path, monkeypatch):
    rows = [{"path": f"{tmp_path}/{n}.jpg", "mask_path": f"{tmp_path}/{n}.png"} for n in range(100)]
    files, rows = rows, [row | {"source": ""} for row in rows]
    announced = []
    monkeypatch.setattr(LocalStorage, "start_fetch", lambda _, path: announced.append(path))
    for index, sample in enumerate(load_rows(rows, Blobs({}, {}))):
        assert sample.row is rows[index]
        assert min(100, index + 32) <= len(announced) / 2 <= index + 64
    assert announced == [path for row in files for path in row.values()]


def test_small_files_that_are_in_memory_are_not_all_announced(tmp_path, monkeypatch):
    rows = [{"path": f"{tmp_path}/{n}", "mask_path": None, "source": ""} for n in range(96)]
    for number in range(96):
        (tmp_path / str(number)).write_bytes(bytes(100_000 if number == 33 else 10))
    hinted = []

    def preadv(descriptor, buffers, *_):
        if os.path.samestat(os.fstat(descriptor), os.stat(tmp_path / "66")):
            raise BlockingIOError
        return len(buffers[0])

    monkeypatch.setattr(os, "preadv", preadv)
    start_fetch = LocalStorage.start_fetch
    monkeypatch.setattr(
        LocalStorage, "start_fetch", lambda *a: hinted.append(a[1]) or start_fetch(*a)
    )
    assert len(list(load_rows(rows, Blobs({}, {})))) == 96
    # One of the second batch's first files is large, and one of the third's is not in memory.
    assert hinted == [row["path"] for row in rows[:4] + rows[32:]]
