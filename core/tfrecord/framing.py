"""A TFRecord frame: an 8-byte length, its checksum, the payload, and the payload's checksum."""

import contextlib
import functools
import io
import struct
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, Literal

import google_crc32c
from zlib_ng import zlib_ng

from shardmill.errors import DataError
from shardmill.limits import MAX_RECORD_BYTES

FRAME_OVERHEAD = 16

# A storage's `open`. A file is opened a second time to check a large record.
Opener = Callable[[str], BinaryIO]

_HEAD = struct.Struct("<QI")
HEAD_BYTES = _HEAD.size
_CHECKSUM = struct.Struct("<I")
# No more memory than this is taken on the word of a length field alone.
_TRUSTED_BYTES = 32 << 20
_STEP_BYTES = 1 << 20

_EITHER_HEADER = 32 + zlib_ng.MAX_WBITS
_ZLIB_ERROR: Any = zlib_ng.error  # its stub is not typed as an exception
_INPUT_BYTES = 64 << 10
_OUTPUT_BYTES = 256 << 10


class DamageError(DataError):
    """A file is not whole. `offset` is where the frame starts, after any decompression."""

    def __init__(self, path: str, offset: int, problem: str) -> None:
        super().__init__(f"{path} is damaged at offset {offset}: {problem}")


class DamagedPayload(bytes):
    """One that fails its checksum. Its length is sound, so the records after it can be read."""


def frame(payload: bytes) -> bytes:
    length = len(payload).to_bytes(8, "little")
    checksums = _CHECKSUM.pack(_masked_crc(length)), _CHECKSUM.pack(_masked_crc(payload))
    return b"".join((length, checksums[0], payload, checksums[1]))


def with_checksum(payload: bytes) -> bytes:
    """A frame without its head. A damaged payload stays so."""
    return payload + _CHECKSUM.pack(_masked_crc(payload) ^ isinstance(payload, DamagedPayload))


def checked_payload(data: bytes) -> bytes | None:
    """Takes a frame without its head. None if it fails its checksum."""
    payload, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
    return payload if checksum == _CHECKSUM.pack(_masked_crc(payload)) else None


def starts_with_record(stored: BinaryIO) -> bool:
    """Whether a file is TFRecords, compressed or not."""
    start = stored.read(FRAME_OVERHEAD)
    if compression_of(start) == "none":
        return _starts_with_frame(start)
    stored.seek(0)
    try:
        return _starts_with_frame(_inflated(stored).read(_HEAD.size))
    except _BrokenStreamError:
        return False


def _starts_with_frame(data: bytes) -> bool:
    return len(data) >= _HEAD.size and _HEAD.unpack_from(data)[1] == _masked_crc(data[:8])


def compression_of(start: bytes) -> Literal["none", "gzip", "zlib"]:
    """Tells by a file's first FRAME_OVERHEAD bytes. A plain one can have a magic number too."""
    if len(start) < 2 or _starts_with_frame(start):
        return "none"
    if start.startswith(b"\x1f\x8b"):
        return "gzip"
    # RFC 1950: the method is deflate, the window at most 32 KiB, and the pair divides by 31.
    return "zlib" if start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0 else "none"


def read_file(
    path: str, compressed: bool, open_file: Opener, keep_damaged: bool = False
) -> Iterator[bytes]:
    """Yields a file's payloads, checking each. With `keep_damaged`, some are `DamagedPayload`s."""
    with open_file(path) as stored:
        yield from read_opened(stored, path, compressed, open_file, keep_damaged)


def read_opened(
    stored: BinaryIO, path: str, compressed: bool, open_file: Opener, keep_damaged: bool = False
) -> Iterator[bytes]:
    """Like `read_file`, for a file that is open at its start."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def scout() -> _Scout:
            second = stack.enter_context(open_file(path))
            return _Scout(_inflated(second) if compressed else second, path)

        yield from _payloads(
            _inflated(stored) if compressed else stored, path, 0, scout, keep_damaged
        )


def read_frames(stream: BinaryIO, path: str, offset: int = 0) -> Iterator[bytes]:
    """Yields the payloads of frames in memory. `path` and `offset` are for the error message."""
    return _payloads(stream, path, offset, None)


class _Scout:
    """A second reader of a file, which checks a large record before the first takes it in.

    It only moves forwards, so a compressed file is inflated twice at the most.
    """

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream, self._path, self._position = stream, path, 0

    def check(self, offset: int, length: int) -> None:
        start = offset + _HEAD.size
        if self._stream.seekable():
            self._stream.seek(start)
        else:
            self._crc_of_next(start - self._position)
        crc = self._crc_of_next(length)
        _check_payload(crc, self._stream.read(_CHECKSUM.size), length, self._path, offset)
        self._position = offset + length + FRAME_OVERHEAD

    def _crc_of_next(self, size: int) -> int:
        crc = 0
        while size and (part := self._stream.read(min(size, _STEP_BYTES))):
            crc, size = google_crc32c.extend(crc, part), size - len(part)
        return crc


def _payloads(
    stream: BinaryIO,
    path: str,
    offset: int,
    scout: Callable[[], _Scout] | None,
    keep_damaged: bool = False,
) -> Iterator[bytes]:
    try:
        while head := stream.read(_HEAD.size):
            if len(head) < _HEAD.size:
                raise DamageError(path, offset, "the file ends inside a record's header")
            if not _starts_with_frame(head):
                doubt = "" if offset else ", or this is not a TFRecord file"
                raise DamageError(path, offset, f"the record's length fails its checksum{doubt}")
            length = _HEAD.unpack(head)[0]
            if length > MAX_RECORD_BYTES:
                raise DamageError(path, offset, f"the record claims {length:,} bytes")
            if scout and length > _TRUSTED_BYTES:
                scout().check(offset, length)
            payload = stream.read(length)
            crc, stated = google_crc32c.value(payload), stream.read(_CHECKSUM.size)
            if keep_damaged and len(stated) == _CHECKSUM.size:
                is_sound = stated == _CHECKSUM.pack(_masked(crc))
                payload = payload if is_sound else DamagedPayload(payload)
            else:
                _check_payload(crc, stated, length, path, offset)
            yield payload
            offset += length + FRAME_OVERHEAD
    except _BrokenStreamError as error:
        raise DamageError(path, offset, f"the compressed stream is broken ({error})") from error


def _check_payload(crc: int, checksum: bytes, length: int, path: str, offset: int) -> None:
    if len(checksum) < _CHECKSUM.size:
        raise DamageError(path, offset, f"the file ends inside a {length:,}-byte record")
    if _CHECKSUM.unpack(checksum)[0] != _masked(crc):
        raise DamageError(path, offset, "the record fails its checksum")


def _masked_crc(data: bytes) -> int:
    return _masked(google_crc32c.value(data))


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class _BrokenStreamError(Exception):
    """The compressed data is cut short, or is not what its checksum says."""


def _inflated(stored: BinaryIO) -> BinaryIO:
    """A GZIP or ZLIB stream's content, a bounded piece at a time. Its members are read as one."""
    return io.BufferedReader(_Inflater(stored), _OUTPUT_BYTES)


class _Inflater(io.RawIOBase):
    def __init__(self, stored: BinaryIO) -> None:
        self._stored, self._input = stored, b""
        self._member = zlib_ng.decompressobj(_EITHER_HEADER)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = self._input or self._stored.read(_INPUT_BYTES)
            if self._member.eof:
                if not data:
                    return 0
                self._member = zlib_ng.decompressobj(_EITHER_HEADER)
            try:
                output = self._member.decompress(data, min(len(buffer), _OUTPUT_BYTES))
            except _ZLIB_ERROR as error:
                raise _BrokenStreamError(error) from error
            member = self._member
            self._input = member.unused_data if member.eof else member.unconsumed_tail
            if output:
                buffer[: len(output)] = output
                return len(output)
            if not (data or member.eof):
                raise _BrokenStreamError("it is cut short")
