"""Reads an object as a seekable stream."""

import errno
import io
from collections.abc import Callable
from typing import TYPE_CHECKING

from shardmill.storage.protocol import Stat
from shardmill.storage.store import ChangedError, Stored

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class ObjectReader(io.RawIOBase):
    """Makes a request for each read, so it belongs behind a buffer."""

    def __init__(
        self, path: str, opened: Stat, get: Callable[[int, int], tuple[bytes, Stored]]
    ) -> None:
        self.name = path
        self._opened = opened
        self._get = get
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._opened.size}
        if (position := starts[whence] + offset) < 0:
            raise OSError(errno.EINVAL, "Cannot seek to before the start", self.name)
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer).cast("B")
        data = self._take(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._opened.size)

    def _take(self, most: int) -> bytes:
        size = min(most, self._opened.size - self._position)
        if size <= 0:
            return b""
        data, found = self._get(self._position, size)
        if found.stat.version != self._opened.version:
            raise ChangedError(f"{self.name} was replaced while it was being read.")
        self._position += len(data)
        return data
