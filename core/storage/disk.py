"""Writes files whole and durably, and locks them, on whatever a mount lets it use.

Some mounts lack hard links or cannot sync a folder. The kernel lets go of a lock when its process
ends.
"""

import contextlib
import errno
import fcntl
import io
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from shardmill.storage.protocol import DRAFT_PREFIX, LockedError, LostLockError, Span

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_COPY_BYTES = 32 << 20
# How shares of VirtualBox, WSL, Docker and SMB say that they cannot sync. ENOTSUP is not
# EOPNOTSUPP on macOS. EIO is not here, since it means that data was lost.
_CANNOT_SYNC = {
    *(errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP),
    *(errno.EBADF, errno.EACCES, errno.EPERM),
}
# FAT's, the coarsest that file systems have.
_CLOCK_STEP_NANOSECONDS = 2 * 10**9

# A killed run's processes take a moment to end and let go.
_LOCK_PATIENCE_SECONDS = 0.5


class _NamingFile(io.FileIO):
    """Python's own errors for a write name no file."""

    def write(self, data: "ReadableBuffer") -> int:
        with naming(str(self.name)):
            return super().write(data)

    def close(self) -> None:
        with naming(str(self.name)):
            super().close()


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Gives this path to an error that names no file, or only a draft."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or DRAFT_PREFIX in str(error.filename)):
            error.filename = path
            del error.filename2
        raise


def open_for_writing(path: str, mode: str = "w") -> BinaryIO:
    """Makes the folder too: again, if another run prunes it in between."""
    for _ in range(3):
        with contextlib.suppress(FileNotFoundError):
            return io.BufferedWriter(_NamingFile(path, mode))
        with contextlib.suppress(FileNotFoundError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
    return io.BufferedWriter(_NamingFile(path, mode))


@contextlib.contextmanager
def draft_of(path: str, beside: str | None = None) -> Iterator[str]:
    """Yields a name to write under. Errors name `path`, and the draft is gone afterwards."""
    draft = f"{os.path.dirname(beside or path)}/{DRAFT_PREFIX}{uuid.uuid4().hex}"
    try:
        with naming(path):
            yield draft
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


@contextlib.contextmanager
def second_name(source: str, path: str) -> Iterator[str]:
    """Yields a draft with the source's content. A kill leaves nothing in the folder of `path`."""
    with draft_of(path, beside=source) as draft:
        if not hard_link(source, draft):
            shutil.copyfile(source, draft)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        yield draft


def rename(draft: str, path: str, durable: bool = True) -> None:
    if durable:
        sync(draft)
    os.replace(draft, path)
    if durable:
        sync(os.path.dirname(path))


def stamp_later_than(draft: str, path: str) -> None:
    """A version is a size and a time, and the file system's clock may not have ticked."""
    with contextlib.suppress(OSError):
        os.utime(draft, ns=(time.time_ns(),) * 2)
        if (modified := os.stat(path).st_mtime_ns) == os.stat(draft).st_mtime_ns:
            os.utime(draft, ns=(modified + _CLOCK_STEP_NANOSECONDS,) * 2)


def start_sync(file: BinaryIO) -> None:
    if hasattr(os, "posix_fadvise"):
        # Linux answers this hint by starting to write the dirty pages, without waiting.
        with contextlib.suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync(path: str) -> None:
    """Flushes a file or a folder, where the file system can."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def hard_link(source: str, path: str) -> bool:
    """Mounts refuse links in many ways. A real fault shows in the copy that follows."""
    try:
        os.link(source, path)
    except FileExistsError:
        raise
    except OSError:
        return False
    return True


def adopt(span: Span, draft: str) -> bool:
    """Links `draft` to the span's file, if the span is all of it and nobody else has done so."""
    os.makedirs(os.path.dirname(draft), exist_ok=True)
    if span.offset or not hard_link(span.path, draft):
        return False
    # Counted afterwards, so that of two attempts at one moment no more than one extends the file.
    found = os.stat(draft)
    if (found.st_size, found.st_nlink) == (span.size, 2):
        return True
    os.unlink(draft)
    return False


def copy(span: Span, target: BinaryIO) -> None:
    target.flush()
    offset, end = span.offset, span.offset + span.size
    with open(span.path, "rb") as source:
        while offset < end:
            size = min(end - offset, _COPY_BYTES)
            copied = _copy_some(source.fileno(), target.fileno(), offset, size)
            if not copied:
                raise OSError(f"{span.path} ends at byte {offset:,}, not at {end:,}")
            offset += copied
            if copied > 1 << 20:  # so that the disk works while the next range is copied
                start_sync(target)


def _copy_some(source: int, target: int, offset: int, size: int) -> int:
    if hasattr(os, "copy_file_range"):
        # Where a mount does not offer it, it fails or copies nothing. A real fault shows below.
        with contextlib.suppress(OSError):
            if copied := os.copy_file_range(source, target, size, offset):
                return copied
    return os.write(target, os.pread(source, size, offset))


@contextlib.contextmanager
def turn_in(folder: str) -> Iterator[None]:
    """Makes a look at a file and a change to it one step, for all who take turns in its folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems lock only files.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def lock_file(path: str, holder: str) -> Iterator[None]:
    with _locked(path) as file:
        try:
            file.truncate(0)
            file.write(holder.encode())
            file.flush()
            yield
        finally:
            if is_held := _has_a_name(file):
                os.unlink(path)
    if not is_held:
        raise LostLockError("whoever deleted its lock")


@contextlib.contextmanager
def _locked(path: str) -> Iterator[BinaryIO]:
    deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
    while True:
        with open_for_writing(path, "a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    holder = os.pread(file.fileno(), 1000, 0)
                    raise LockedError(holder.decode(errors="replace")) from None
                time.sleep(0.05)
                continue
            # The last holder may have deleted this file just before letting go of it.
            if _has_a_name(file):
                yield file
                return


def _has_a_name(file: BinaryIO) -> bool:
    return os.fstat(file.fileno()).st_nlink > 0
