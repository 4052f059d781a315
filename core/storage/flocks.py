"""Locks on a file system. The kernel lets go of them when their process ends."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from typing import BinaryIO

from shardmill.storage import disk
from shardmill.storage.protocol import LockedError, LostLockError

# A killed run's processes take a moment to end and let go.
_PATIENCE_SECONDS = 0.5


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
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        with disk.open_for_writing(path, "a+") as file:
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
