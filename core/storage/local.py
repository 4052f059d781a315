"""Storage on a POSIX file system."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from shardmill.storage import disk
from shardmill.storage.protocol import FileTooLargeError, Span, Stat

_READ_AHEAD_BYTES = 8 << 20
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)


class LocalStorage:
    """See `Storage` for what each method promises."""

    concurrency = 1
    keeps_partial_files = True

    def stat(self, path: str) -> Stat | None:
        try:
            with _absence_as_not_found(path):
                return _describe(path, os.stat(path))
        except FileNotFoundError:
            return None

    def listed_stats(self, files: Iterable[str]) -> dict[str, Stat]:
        """A folder's listing has only names."""
        return {}

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def children(self, folder: str) -> list[str]:
        return [entry.name for entry in _entries(folder) if not _is_folder(entry)]

    def subfolders(self, folder: str) -> list[str]:
        return [entry.name for entry in _entries(folder) if _is_folder(entry)]

    def walk(self, folder: str) -> Iterator[str]:
        if self.is_folder(folder):
            yield from _walk(folder, "", frozenset())

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        with self.open(path) as file:
            file.seek(offset)
            return file.read(size if size is not None else -1)

    def fetch(self, path: str, limit: int) -> tuple[bytes, Stat]:
        # O_NONBLOCK, or a named pipe among the images would hang the run.
        with _absence_as_not_found(path):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            found = _describe(path, os.fstat(descriptor))
            if found.size > limit:
                raise FileTooLargeError(f"{path} has {found.size:,} bytes")
            data = os.read(descriptor, found.size)
            while len(data) < found.size and (more := os.read(descriptor, found.size - len(data))):
                data += more
            return data, found
        finally:
            os.close(descriptor)

    def start_fetch(self, path: str) -> None:
        if not hasattr(os, "posix_fadvise"):
            return
        with contextlib.suppress(OSError, ValueError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, 0, _READ_AHEAD_BYTES, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def create(self, path: str) -> BinaryIO:
        return disk.open_for_writing(path)

    def start_sync(self, path: str) -> None:
        with self.open(path) as file:
            disk.start_sync(file)

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        with disk.draft_of(path) as draft:
            with self.create(draft) as file:
                file.write(data)
            disk.rename(draft, path, durable)

    def swap(self, path: str, data: bytes, version: str | None) -> bool:
        with disk.draft_of(path) as draft:
            with self.create(draft) as file:
                file.write(data)
            try:
                disk.stamp_later_than(draft, path)
                return self._rename_if(draft, path, version)
            except FileNotFoundError:  # another run took the draft for a killed one's
                return False

    def concatenate(self, path: str, parts: Sequence[bytes | Span]) -> None:
        with disk.draft_of(path) as draft:
            if parts and isinstance(parts[0], Span) and disk.adopt(parts[0], draft):
                file = disk.open_for_writing(draft, "r+")
                file.seek(parts[0].size)
                parts = parts[1:]
            else:
                file = self.create(draft)
            with file:
                for part in parts:
                    if isinstance(part, Span):
                        disk.copy(part, file)
                    else:
                        file.write(part)
            disk.rename(draft, path)

    def link(self, source: str, path: str) -> None:
        with disk.second_name(source, path) as draft:
            disk.rename(draft, path)

    def link_if(self, source: str, path: str, version: str | None) -> bool:
        with disk.second_name(source, path) as draft:
            return self._rename_if(draft, path, version)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def delete_version(self, path: str, version: str) -> None:
        with contextlib.suppress(FileNotFoundError), disk.turn_in(os.path.dirname(path)):
            if self._version(path) == version:
                os.unlink(path)

    def delete_folder(self, folder: str) -> None:
        def raise_unless_raced(_function: object, _path: str, failure: Any) -> None:
            # Another run is deleting it too, or a stale worker is still writing in it.
            if getattr(failure[1], "errno", None) not in (errno.ENOENT, errno.ENOTEMPTY):
                raise failure[1]

        if self.is_folder(folder):
            shutil.rmtree(folder, onerror=raise_unless_raced)

    def prune(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(folder)

    def lock(self, path: str, holder: str) -> contextlib.AbstractContextManager[None]:
        return disk.lock_file(path, holder)

    def _version(self, path: str) -> str | None:
        found = self.stat(path)
        return found.version if found else None

    def _rename_if(self, draft: str, path: str, version: str | None) -> bool:
        disk.sync(draft)
        with disk.turn_in(os.path.dirname(path)):
            if self._version(path) != version:
                return False
            try:
                # A link refuses a name that is taken, even if another machine took it just now.
                if version or _is_odd(path) or not disk.hard_link(draft, path):
                    os.replace(draft, path)
            except FileExistsError:
                return False
        disk.sync(os.path.dirname(path))
        return True


def _describe(path: str, found: os.stat_result) -> Stat:
    if not stat.S_ISREG(found.st_mode):
        raise FileNotFoundError(errno.ENOENT, "Not a regular file", path)
    return Stat(found.st_size, found.st_mtime_ns, f"{found.st_size}-{found.st_mtime_ns}")


@contextlib.contextmanager
def _absence_as_not_found(path: str) -> Iterator[None]:
    """A name that no file could have is as absent as any other."""
    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_SUCH_FILE:
            raise
        raise FileNotFoundError(errno.ENOENT, "No such file", path) from error


def _is_odd(path: str) -> bool:
    """Whether something has this name that `stat` does not count as a file."""
    return os.path.lexists(path) and not os.path.isfile(path)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with _absence_as_not_found(folder), os.scandir(folder) as entries:
            return list(entries)
    except FileNotFoundError:
        return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _walk(folder: str, prefix: str, ancestors: frozenset[tuple[int, int]]) -> Iterator[str]:
    found = os.stat(folder)
    identity = (found.st_dev, found.st_ino)
    if identity in ancestors:  # a link that loops
        return
    with os.scandir(folder) as entries:
        listed = list(entries)
    for entry in listed:
        if _is_folder(entry):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {identity})
        else:
            yield prefix + entry.name
