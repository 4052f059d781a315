"""Storage on a POSIX file system."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar

from shardmill.storage import allowance, disk, walks
from shardmill.storage.protocol import FileTooLargeError, Span, Stat

AnyStat = TypeVar("AnyStat", bound=Stat)

_READ_AHEAD_BYTES = 8 << 20
_SMALL_BYTES = 32 << 10
# O_NONBLOCK, or a named pipe among the images would hang the run.
_READING = os.O_RDONLY | os.O_NONBLOCK
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)


class FetchedStat(Stat):
    """`changed` is the file's `change_time`, from just before it was read."""

    changed: int


class LocalStorage:
    """See `Storage` for what each method promises."""

    concurrency = 1
    keeps_partial_files = True

    def stat(self, path: str) -> Stat | None:
        allowance.spend(requests=1)
        try:
            with _absence_as_not_found(path):
                return _describe(path, os.stat(path), Stat)
        except FileNotFoundError:
            return None

    def listed_stats(self, files: Iterable[str]) -> dict[str, Stat]:
        """A folder's listing has only names."""
        return {}

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def children(self, folder: str) -> list[str]:
        return [entry.name for entry in _entries(folder) if not walks.is_folder(entry)]

    def subfolders(self, folder: str) -> list[str]:
        return [entry.name for entry in _entries(folder) if walks.is_folder(entry)]

    def walk(self, folder: str) -> Iterator[str]:
        if self.is_folder(folder):
            yield from walks.walk(folder)

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        with self.open(path) as file:
            file.seek(offset)
            return file.read(size if size is not None else -1)

    def fetch(self, path: str, limit: int) -> tuple[bytes, Stat]:
        try:
            descriptor = os.open(path, _READING)
        except (OSError, ValueError):
            with _absence_as_not_found(path):
                raise
        try:
            opened = os.fstat(descriptor)
            found = _describe(path, opened, FetchedStat)
            found.changed = opened.st_ctime_ns
            if found.size > limit:
                raise FileTooLargeError(f"{path} has {found.size:,} bytes")
            allowance.spend(size=found.size)
            data = os.read(descriptor, found.size)
            while len(data) < found.size and (more := os.read(descriptor, found.size - len(data))):
                data += more
            return data, found
        finally:
            os.close(descriptor)

    def start_fetch(self, path: str) -> bool:
        if not hasattr(os, "posix_fadvise"):
            return False
        try:
            descriptor = os.open(path, _READING)
        except (OSError, ValueError):
            return False
        try:
            if not (is_at_hand := _is_small_and_cached(descriptor)):
                os.posix_fadvise(descriptor, 0, _READ_AHEAD_BYTES, os.POSIX_FADV_WILLNEED)
            return is_at_hand
        except OSError:
            return False
        finally:
            os.close(descriptor)

    def open(self, path: str) -> BinaryIO:
        return allowance.open_file(path)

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


def _is_small_and_cached(descriptor: int) -> bool:
    """This read fails where it would have to wait, and on a mount that cannot tell."""
    if (size := os.fstat(descriptor).st_size) > _SMALL_BYTES or not hasattr(os, "RWF_NOWAIT"):
        return False
    try:
        return 0 < os.preadv(descriptor, [bytearray(size)], 0, os.RWF_NOWAIT) == size
    except (OSError, NotImplementedError):
        return False


def _describe(path: str, found: os.stat_result, kind: type[AnyStat]) -> AnyStat:
    if not stat.S_ISREG(found.st_mode):
        raise FileNotFoundError(errno.ENOENT, "Not a regular file", path)
    return kind(found.st_size, found.st_mtime_ns, f"{found.st_size}-{found.st_mtime_ns}")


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
            return allowance.listed(entries)
    except FileNotFoundError:
        return []
