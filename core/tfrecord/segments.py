"""Runs of records that can be cut apart and joined without being read or recompressed.

TensorFlow can stop early, with no error, in a file of several gzip members. So a segment is raw
deflate data that refers to nothing before it, and a file is one header, its segments, and one
trailer with their combined checksum.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO, NamedTuple

from zlib_ng import zlib_ng

DEFAULT_GZIP_LEVEL = 4

# No name and no time, so that the same records give the same bytes.
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_EMPTY_LAST_BLOCK = b"\x03\x00"
_GZIP_OVERHEAD = len(_GZIP_HEADER) + len(_EMPTY_LAST_BLOCK) + 8
_RAW_DEFLATE = -15
_PROBE_BYTES = 16 << 10
_SEGMENT_BYTES = 8 << 20
# Files are cut between segments, so this leaves at most a sixteenth of a size cap unused.
_SEGMENTS_PER_CAP = 16


class Segment(NamedTuple):
    """Sizes and CRC-32s, both as stored and before compression."""

    records: int
    size: int
    crc: int
    raw_size: int
    raw_crc: int


class Compression(NamedTuple):
    """How segments are stored.

    Attributes:
        level: zlib's level, or None for no compression.
        probe: whether records may be incompressible, as encoded images are. The search for
            repeats is then skipped in a segment whose first record gains nothing from it.
    """

    level: int | None = None
    probe: bool = False

    @property
    def gzip(self) -> bool:
        return self.level is not None

    @property
    def overhead(self) -> int:
        """The bytes that a file has besides its segments."""
        return _GZIP_OVERHEAD if self.gzip else 0

    @property
    def header(self) -> bytes:
        return _GZIP_HEADER if self.gzip else b""

    def trailer(self, segments: Iterable[Segment]) -> bytes:
        if not self.gzip:
            return b""
        crc = size = 0
        for segment in segments:
            crc = combine_crcs(crc, segment.raw_crc, segment.raw_size)
            size += segment.raw_size
        return _EMPTY_LAST_BLOCK + struct.pack("<II", crc, size % 2**32)

    def size_and_crc(self, segments: Sequence[Segment]) -> tuple[int, int]:
        """Of the file that has these segments."""
        crc = zlib_ng.crc32(self.header)
        for segment in segments:
            crc = combine_crcs(crc, segment.crc, segment.size)
        size = self.overhead + sum(segment.size for segment in segments)
        return size, zlib_ng.crc32(self.trailer(segments), crc)


class SegmentWriter:
    """A file-like object that takes frames and writes them to `file` as segments."""

    raw_size: int
    _raw_crc: int
    _deflater: Any

    def __init__(self, file: BinaryIO, compression: Compression) -> None:
        self._file = file
        self._compression = compression
        self._start_segment()

    def write(self, frames: bytes) -> None:
        self.raw_size += len(frames)
        if self._compression.gzip:
            self._raw_crc = zlib_ng.crc32(frames, self._raw_crc)
            self._deflater = self._deflater or _deflater(self._compression, frames)
            frames = self._deflater.compress(frames)
        self._store(frames)

    def end_segment(self, records: int) -> Segment:
        if self._deflater:
            self._store(self._deflater.flush(zlib_ng.Z_SYNC_FLUSH))
        raw_crc = self._raw_crc if self._compression.gzip else self._crc
        segment = Segment(records, self._size, self._crc, self.raw_size, raw_crc)
        self._start_segment()
        return segment

    def close(self) -> None:
        self._file.close()

    def _start_segment(self) -> None:
        self._deflater = None
        self._size = self._crc = self.raw_size = self._raw_crc = 0

    def _store(self, data: bytes) -> None:
        self._file.write(data)
        self._size += len(data)
        self._crc = zlib_ng.crc32(data, self._crc)


def segment_bytes_for(cap: int | None) -> int:
    """How large a segment of several records may get, before compression."""
    return min(cap // _SEGMENTS_PER_CAP, _SEGMENT_BYTES) if cap else _SEGMENT_BYTES


def inflate(segments: bytes, compression: Compression) -> bytes:
    """Gives back the frames of whole segments."""
    if not compression.gzip:
        return segments
    return zlib_ng.decompressobj(_RAW_DEFLATE).decompress(segments)


def combine_crcs(first: int, second: int, second_size: int) -> int:
    """The CRC-32 of two runs of bytes, from the CRC-32 of each."""
    return zlib_ng.crc32_combine(first, second, second_size)


def _deflater(compression: Compression, first: bytes) -> Any:
    assert compression.level is not None
    strategy = zlib_ng.Z_DEFAULT_STRATEGY
    if compression.probe:
        sample = first[-_PROBE_BYTES:]
        if len(zlib_ng.compress(sample, compression.level)) > 0.95 * len(sample):
            strategy = zlib_ng.Z_HUFFMAN_ONLY
    return zlib_ng.compressobj(compression.level, zlib_ng.DEFLATED, _RAW_DEFLATE, 8, strategy)
