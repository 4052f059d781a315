"""Cuts short a piece of work that turns out to need much of the storage.

The storages say here what they list and read, so no kind of source has to know how large it is.
"""

import contextlib
import io
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, BinaryIO

# Enough for all the checks of a table. In a bucket, none of these takes a minute.
REQUESTS, NAMES, BYTES = 1000, 10_000, 64 << 20
# More than any buffer, so that only a whole file or a zip's directory is read in such a piece.
BYTES_AT_ONCE = 8 << 20


class _OverdrawnError(Exception):
    """No OSError, which would pass for a fault of the storage."""


@dataclass
class Spent:
    bytes_left: int
    requests: int = 0
    names: list[str] = field(default_factory=list)
    is_too_much: bool = False


_spent: ContextVar[Spent | None] = ContextVar("spent", default=None)


@contextlib.contextmanager
def at_a_glance() -> Iterator[Spent]:
    """Ends the block quietly once it has spent too much. Nothing that it found holds then."""
    token = _spent.set(spent := Spent(BYTES))
    try:
        yield spent
    except Exception:
        # A library may have made an error of its own out of ours.
        if not spent.is_too_much:
            raise
    finally:
        _spent.reset(token)


def spend(*, requests: int = 0, names: Iterable[str] = (), size: int = 0) -> None:
    if spent := _spent.get():
        spent.requests += requests
        spent.names += names
        spent.bytes_left -= size
        is_long = spent.bytes_left < 0 or size > BYTES_AT_ONCE
        if spent.is_too_much or is_long or spent.requests > REQUESTS or len(spent.names) > NAMES:
            spent.is_too_much = True
            raise _OverdrawnError


def is_limited() -> bool:
    return _spent.get() is not None


def listed(entries: Iterable[Any]) -> list[Any]:
    """Collects what `os.scandir` finds."""
    if not is_limited():
        return list(entries)
    found = []
    for entry in entries:
        spend(names=[entry.name])
        found.append(entry)
    return found


def affordable(size: int | None) -> int | None:
    """Shortens a read that is too long to one that only just is."""
    is_too_long = is_limited() and (size is None or size > BYTES_AT_ONCE)
    return BYTES_AT_ONCE + 1 if is_too_long else size


class _CountedFile(io.FileIO):
    # FileIO's own would not go by way of `readinto`.
    read, readall = io.RawIOBase.read, io.RawIOBase.readall  # type: ignore[assignment]

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(memoryview(buffer).cast("B")[: affordable(None)]) or 0
        spend(size=size)
        return size


def open_file(path: str) -> BinaryIO:
    return io.BufferedReader(_CountedFile(path)) if is_limited() else open(path, "rb")
