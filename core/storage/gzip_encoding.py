"""Objects stored with `Content-Encoding: gzip`, which stand for what they inflate to."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from shardmill.storage.protocol import FileTooLargeError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAGIC = b"\x1f\x8b"
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile)
_CHUNK_BYTES = 1 << 20


def applies(path: str, encoding: str) -> bool:
    """A name that ends in .gz promises gzip's own bytes, whatever the header says."""
    return "gzip" in encoding.lower() and not path.lower().endswith((".gz", ".gzip"))


def inflate(path: str, stored: bytes, limit: int) -> bytes:
    """Bytes that do not inflate come back as they are, for their decoder to take or reject."""
    content = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(stored)) as file:
            while chunk := file.read(_CHUNK_BYTES):
                if content.tell() + len(chunk) > limit:
                    raise FileTooLargeError(f"{path} inflates to more than {limit:,} bytes")
                content.write(chunk)
    except _DAMAGE:
        return stored
    return content.getvalue()


class InflatingReader(io.RawIOBase):
    """Holds little in memory, so a seek backwards starts again from the first byte."""

    def __init__(self, path: str, stored: BinaryIO) -> None:
        self.name = path
        self._content = gzip.GzipFile(fileobj=stored, mode="rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._naming_damage():
            return self._content.seek(offset, whence)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        with self._naming_damage():
            return self._content.readinto(buffer)

    @contextlib.contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise OSError(
                f"{self.name} has Content-Encoding: gzip, and is truncated or damaged ({error}). "
                "Upload it again."
            ) from None
