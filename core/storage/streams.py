"""Objects of any size as streams, of which little is held in memory."""

import contextlib
import errno
import functools
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from shardmill.storage.pacing import impatient, retried
from shardmill.storage.protocol import FileTooLargeError, Span, Stat
from shardmill.storage.store import ChangedError, Condition, Key, Store, Stored, Upload

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

# The most that Google's client sends in a single request.
PART_BYTES = 8 << 20
_COPY_BYTES = 512 << 20
# S3 takes 10,000 parts. Doubling their size this often leaves room for 5 TB.
_PARTS_PER_DOUBLING = 1000

GZIP_MAGIC = b"\x1f\x8b"
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile)
_CHUNK_BYTES = 1 << 20


class ObjectWriter(io.BufferedIOBase):
    """The object appears when this is closed, and never if it failed or was just dropped."""

    def __init__(
        self, store: Store, key: Key, put: Callable[[bytes], None], condition: Condition | None
    ) -> None:
        self.name = str(key)
        self._store = store
        self._put = put
        self._start_upload = functools.partial(store.start_upload, key, condition)
        self._pending = bytearray()
        self._upload: Upload | None = None
        self._parts = 0
        self._sent = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._sent + len(self._pending)

    def write(self, data: "ReadableBuffer") -> int:
        if self.closed:
            raise ValueError(f"{self.name} is closed")
        rest = whole = memoryview(data).cast("B")
        while rest:
            room = max(PART_BYTES, self._smallest_part) - len(self._pending)
            self._pending += rest[:room]
            if len(rest) >= room:
                self._send_pending()
            rest = rest[room:]
        return len(whole)

    def copy(self, span: Span, read: Callable[[Span], bytes]) -> None:
        """Appends a span, reading only as much of it as the store's least part size demands."""
        path, offset, size = span
        while size:
            lacking = self._smallest_part - len(self._pending)
            if size < self._smallest_part or (self._pending and lacking > 0):
                step = min(size, lacking if lacking > 0 else size)
                self.write(read(Span(path, offset, step)))
            else:
                self._send_pending()
                step = min(size, _COPY_BYTES) if self._store.copies_ranges else size
                self._copy_part(Key.parse(path), offset, step)
            offset, size = offset + step, size - step

    def close(self) -> None:
        if self.closed:
            return
        try:
            if self._upload is None:
                self._put(bytes(self._pending))
            else:
                self._send_pending()
                retried(self._upload.finish)
        finally:
            self._end()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._end()

    def __del__(self) -> None:
        """Does nothing: a file's usual last act is to close, which would publish half an object."""

    @property
    def _smallest_part(self) -> int:
        return self._store.smallest_part << (self._parts // _PARTS_PER_DOUBLING)

    def _send_pending(self) -> None:
        if self._pending:
            data, self._pending = bytes(self._pending), bytearray()
            self._add_part(lambda upload: upload.send(self._parts, data), len(data))

    def _copy_part(self, source: Key, offset: int, size: int) -> None:
        self._add_part(lambda upload: upload.copy(self._parts, source, offset, size), size)

    def _add_part(self, add: Callable[[Upload], None], size: int) -> None:
        try:
            upload = self._upload or retried(self._start_upload)
            self._upload = upload
            retried(lambda: add(upload))
        except BaseException:
            self._end()
            raise
        self._parts += 1
        self._sent += size

    def _end(self) -> None:
        upload, self._upload = self._upload, None
        super().close()
        if upload:
            # Parts left behind cost only storage, and must not hide how the write itself went.
            with contextlib.suppress(OSError), impatient():
                retried(upload.clean_up)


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


def is_gzip_encoded(path: str, encoding: str) -> bool:
    """Such an object stands for what it inflates to, unless its name promises gzip's own bytes."""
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
