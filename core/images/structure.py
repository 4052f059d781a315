"""Reads a JPEG's markers, a PNG's chunks and the EXIF in either, and decodes no picture."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from zlib_ng import zlib_ng

from shardmill.errors import BadRowError

UPRIGHT = 1
ORIENTATION_TAG = 0x0112

_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_ENTRY_BYTES = 12
_LONG = 4
_PICTURES_TAG = 0xB002
# The class of an MPO's pictures that are views of their own: stereo, panorama and multi-angle.
_VIEW = 0x02

JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"
# Each scan is a pass over the whole picture, so thousands of tiny ones would stall a worker.
MAX_SCANS = 256

_EOI, _SOS, _JFIF, _EXIF, _ADOBE, _COMMENT = 0xD9, 0xDA, 0xE0, 0xE1, 0xEE, 0xFE
_MULTI_PICTURE, _LINE_COUNT = 0xE2, 0xDC
_LOSSLESS, _JPEG_LS = 0xC3, 0xF7
_FRAMES = frozenset([*range(0xC0, 0xD0), _JPEG_LS]) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _PROGRESSIVE, _ARITHMETIC = {0xC0, 0xC1, 0xC9}, {0xC2, 0xCA}, {0xC9, 0xCA}
_METADATA = frozenset([*range(0xE0, 0xF0), _COMMENT])
# Passes over what has no length field: stuffed zeros, TEM, restart markers and fill bytes.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_PLAIN_JFIF = b"JFIF\0\1\1\0\0\1\0\1\0\0"
# The usual tables take some 600 bytes. A longer start has metadata, and is seldom shared.
_SHORT_START = 1024
_ALL_COEFFICIENTS = bytes([0, 63, 0])

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}

_DEPTHS = {
    GREY: (1, 2, 4, 8, 16),
    RGB: (8, 16),
    PALETTE: (1, 2, 4, 8),
    GREY_ALPHA: (8, 16),
    RGBA: (8, 16),
}
_IHDR = struct.Struct(">IIBBBBB")
_CHUNK_START = struct.Struct(">I4s")
_CHUNK_HEAD = _CHUNK_START.size
_DAMAGED_HEADER = "the PNG's header is damaged"
# libpng refuses a larger chunk of metadata.
_MAX_METADATA_BYTES = 8_000_000


def read_orientation(exif: bytes) -> int:
    """Returns 1 to 8. A damaged block counts as upright, as it does in viewers."""
    tiff = exif.removeprefix(b"Exif\0\0")
    try:
        order, entry = _find_tag(tiff, ORIENTATION_TAG)
        (kind,) = struct.unpack_from(f"{order}H", tiff, entry + 2)
        layout = order + ("I" if kind == _LONG else "H")
        return known_orientation(struct.unpack_from(layout, tiff, entry + 8)[0])
    except (KeyError, struct.error):
        return UPRIGHT


def _count_views(index: bytes) -> int:
    """Takes an MPO's index. A phone's previews, depth maps and gain maps are no views."""
    try:
        order, entry = _find_tag(index, _PICTURES_TAG)
        size, start = struct.unpack_from(f"{order}II", index, entry + 4)
        pictures = struct.iter_unpack(f"{order}I12x", index[start : start + size])
        return max(1, sum(kind >> 16 & 0xFF == _VIEW for (kind,) in pictures))
    except (KeyError, struct.error):
        return 1


def _find_tag(tiff: bytes, tag: int) -> tuple[str, int]:
    """Returns a block's byte order and the offset of the tag's entry, or raises KeyError."""
    order = _BYTE_ORDERS[tiff[:2]]
    (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
    (entries,) = struct.unpack_from(f"{order}H", tiff, directory)
    for index in range(entries):
        entry = directory + 2 + index * _ENTRY_BYTES
        if struct.unpack_from(f"{order}H", tiff, entry)[0] == tag:
            return order, entry
    raise KeyError(tag)


def known_orientation(value: object) -> int:
    return value if isinstance(value, int) and 1 <= value <= 8 else UPRIGHT


def swaps_sides(orientation: int) -> bool:
    return orientation >= 5


def upright_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    return (height, width) if swaps_sides(orientation) else (width, height)


class Jpeg(NamedTuple):
    """What a JPEG says before its first scan. The size is as stored."""

    width: int
    height: int
    orientation: int
    components: bytes
    progressive: bool
    arithmetic: bool
    single_scan: bool
    scan_offset: int
    bits: int
    # "jpeg", or the name of a kind that the usual decoders do not read.
    format: str
    views: int


def read_jpeg(data: bytes) -> Jpeg:
    """Small files of one size from one encoder mostly start alike, and that start is read once."""
    scan = data.find(b"\xff\xda\0", 0, _SHORT_START)
    if scan >= 0 and (
        jpeg := _read_start(data[: scan + 2 + int.from_bytes(data[scan + 2 : scan + 4])])
    ):
        return jpeg
    return _read_jpeg(data)


@lru_cache(maxsize=64)
def _read_start(start: bytes) -> Jpeg | None:
    """None unless it tells all. What looked like a scan's marker may have been a thumbnail's."""
    try:
        jpeg = _read_jpeg(start)
    except BadRowError:
        return None
    return jpeg if jpeg.height else None


def _read_jpeg(data: bytes) -> Jpeg:
    kind, fields, orientation, views = 0, b"", UPRIGHT, 1
    for marker, start, end in _segments(data):
        if marker in _FRAMES and not kind:
            kind, fields = marker, data[start:end]
        elif marker == _EXIF and orientation == UPRIGHT and data.startswith(b"Exif\0\0", start):
            orientation = read_orientation(data[start:end])
        elif marker == _MULTI_PICTURE and data.startswith(b"MPF\0", start):
            views = _count_views(data[start + 4 : end])
        elif marker == _SOS:
            width, height, components, bits, format = _parse_frame(kind, fields)
            if not height and any(each == _LINE_COUNT for each, _, _ in _segments(data)):
                raise _unsupported_jpeg("a JPEG that gives its height after its picture")
            progressive, arithmetic = kind in _PROGRESSIVE, kind in _ARITHMETIC
            single = not progressive and end > start and data[start] == len(components)
            return Jpeg(
                width,
                height,
                orientation,
                components,
                progressive,
                arithmetic,
                single,
                end,
                bits,
                format,
                views,
            )
    raise BadRowError("truncated", "the JPEG ends before its picture data")


def has_end_marker(data: bytes) -> bool:
    """Whether the markers lead to an end marker; a thumbnail's or a trailer's doesn't count."""
    return any(marker == _EOI for marker, _, _ in _segments(data))


def require_every_scan(data: bytes, jpeg: Jpeg) -> None:
    """Refuses a file that was cut between two scans, which libjpeg decodes without a warning."""
    awaited = {component: set(range(64)) for component in jpeg.components}
    scans = (data[start:end] for marker, start, end in _segments(data) if marker == _SOS)
    for count, scan in enumerate(scans, start=1):
        if count > MAX_SCANS:
            raise BadRowError("too_large", f"the JPEG has more than {MAX_SCANS} scans")
        if len(scan) < 6:
            raise BadRowError("corrupt", "a scan header of the JPEG is too short")
        first, last, precision = scan[-3:] if jpeg.progressive else _ALL_COEFFICIENTS
        if precision & 0x0F == 0:  # this scan brings the last bit
            for component in scan[1:-3:2]:
                awaited.get(component, set()).difference_update(range(first, last + 1))
    if any(awaited.values()):
        raise BadRowError("truncated", "the JPEG's last scans are missing")


def tidy_scans(data: bytes, jpeg: Jpeg) -> Iterator[bytes]:
    """Yields each scan with the tables before it, less the oddities that libjpeg warns about."""
    tables = bytearray()
    for marker, start, end in _segments(data):
        fields = _tidy_fields(marker, data[start:end], jpeg)
        if fields is not None:
            tables += struct.pack(">BBH", 0xFF, marker, len(fields) + 2) + fields
        if marker == _SOS:
            following = _MARKER.search(data, end)
            coded = data[end : following.start() if following else None]
            yield bytes(tables) + coded.rstrip(b"\xff")
            tables.clear()


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields each whole segment's marker, and where its fields start and end."""
    end, size = len(JPEG_START), len(data)
    while found := _MARKER.search(data, end):
        at = found.end()
        marker = data[at - 1]
        if marker == _EOI:
            yield marker, at, at
            return
        length = data[at] << 8 | data[at + 1] if at + 2 <= size else 2
        end = at + (length if length > 2 else 2)
        if end > size:
            return
        yield marker, at + 2, end


def _parse_frame(kind: int, fields: bytes) -> tuple[int, int, bytes, int, str]:
    if len(fields) < 6 or len(fields) != 6 + 3 * fields[5]:
        raise BadRowError("corrupt", "the JPEG's frame header is missing or damaged")
    bits, height, width, count = struct.unpack_from(">BHHB", fields)
    if kind in _SEQUENTIAL or kind in _PROGRESSIVE:
        format = {8: "jpeg", 12: "jpeg12"}.get(bits)
    elif kind in (_LOSSLESS, _JPEG_LS):
        format = ("ljpeg" if kind == _LOSSLESS else "jls") if 2 <= bits <= 16 else None
    else:
        raise _unsupported_jpeg("a hierarchical JPEG, or a lossless one with arithmetic coding,")
    if format is None or count not in ((1, 3, 4) if format == "jpeg" else (1, 3)):
        raise _unsupported_jpeg(f"a JPEG with {count} channels of {bits} bits")
    return width, height, fields[6::3], bits, format


def _unsupported_jpeg(kind: str) -> BadRowError:
    return BadRowError("unsupported", f"{kind} cannot be read; convert it to PNG")


def _tidy_fields(marker: int, fields: bytes, jpeg: Jpeg) -> bytes | None:
    if marker == _SOS and not jpeg.progressive:
        return fields[:-3] + _ALL_COEFFICIENTS
    # These two decide the colour space, so they stay.
    if marker == _JFIF and fields.startswith(b"JFIF\0") and len(fields) >= len(_PLAIN_JFIF):
        return _PLAIN_JFIF
    if marker == _ADOBE and fields.startswith(b"Adobe") and len(fields) >= 12:
        usual_transform = 2 if len(jpeg.components) == 4 else 1
        return fields[:11] + bytes([usual_transform if fields[11] else 0])
    return None if marker in _METADATA or marker == _EOI else fields


@dataclass(slots=True)
class Png:
    """The chunks that make the picture. The size is as stored."""

    width: int
    height: int
    depth: int
    colour: int
    interlaced: bool
    # Each one's kind, and where its fields start and end.
    chunks: list[tuple[bytes, int, int]]
    orientation: int = UPRIGHT
    palette: bytes = b""
    transparency: bytes = b""
    # Where the picture data lies in the file.
    compressed: list[slice] = field(default_factory=list)
    # Whether the chunks are laid out as libpng, and so TensorFlow, demands. See `check_sums`.
    regular: bool = True
    frames: int = 1
    # What sBIT declares, or 0.
    significant_bits: int = 0

    @property
    def has_clear_colours(self) -> bool:
        """Whether a tRNS chunk applies."""
        if self.colour == PALETTE:
            return bool(self.transparency)
        return self.colour in (GREY, RGB) and len(self.transparency) == 2 * CHANNELS[self.colour]


def read_png(data: bytes) -> Png:
    """Heeds no checksum, and so touches next to none of the picture data."""
    if not (chunks := _chunks(data)):
        raise BadRowError("truncated", "the PNG ends inside its header")
    previous, start, end = chunks[0]
    if previous == b"CgBI":
        raise BadRowError("unsupported", "a PNG in Apple's private variant; save it as plain PNG")
    if previous != b"IHDR" or end - start != _IHDR.size:
        raise BadRowError("corrupt", _DAMAGED_HEADER)
    width, height, depth, colour, compression, filtering, interlace = _IHDR.unpack_from(data, start)
    if depth not in _DEPTHS.get(colour, ()) or compression or filtering or interlace > 1:
        raise BadRowError("corrupt", _DAMAGED_HEADER)
    png = Png(width, height, depth, colour, bool(interlace), chunks)
    for kind, start, end in chunks[1:]:
        png.regular &= _is_in_place(png, kind, previous, end - start)
        if kind == b"IDAT":
            png.compressed.append(slice(start, end))
        elif kind != b"IEND":
            _take_chunk(png, kind, memoryview(data)[start:end])
        previous = kind
    png.regular &= previous == b"IEND"
    if not png.compressed:
        raise BadRowError("truncated", "the PNG ends before its picture data")
    if png.colour == PALETTE and (not 3 <= len(png.palette) <= 768 or len(png.palette) % 3):
        raise BadRowError("corrupt", "the PNG's palette is missing or damaged")
    return png


def check_sums(data: bytes, png: Png) -> bool:
    """Raises if a chunk that makes the picture fails its checksum. Returns whether all hold."""
    view, intact = memoryview(data), True
    for kind, start, end in png.chunks:
        if zlib_ng.crc32(view[start - len(kind) : end]).to_bytes(4) == data[end : end + 4]:
            continue
        if start == png.chunks[0][1]:
            raise BadRowError("corrupt", _DAMAGED_HEADER)
        if kind in (b"IDAT", b"PLTE", b"tRNS"):
            raise BadRowError("corrupt", f"the PNG's {kind.decode()} chunk fails its checksum")
        intact = False
    return intact


def bare_png(png: Png, colour: int, rows: bytes) -> bytes:
    """Wraps filtered rows, uncompressed, in a PNG that has nothing else."""
    header = _IHDR.pack(png.width, png.height, png.depth, colour, 0, 0, png.interlaced)
    return _whole_png(header, zlib_ng.compress(rows, 0))


def grey_png(width: int, height: int, compressed: bytes) -> bytes:
    return _whole_png(_IHDR.pack(width, height, 8, GREY, 0, 0, 0), compressed)


def _whole_png(header: bytes, compressed: bytes) -> bytes:
    stored, step = memoryview(compressed), 1 << 20
    pieces = [(b"IDAT", stored[at : at + step]) for at in range(0, len(stored), step)]
    parts: list[bytes | memoryview] = [_PNG_SIGNATURE]
    for kind, fields in [(b"IHDR", memoryview(header)), *pieces, (b"IEND", memoryview(b""))]:
        checksum = zlib_ng.crc32(fields, zlib_ng.crc32(kind))
        parts += [_CHUNK_START.pack(len(fields), kind), fields, checksum.to_bytes(4)]
    return b"".join(parts)


def _chunks(data: bytes) -> list[tuple[bytes, int, int]]:
    """Gives each whole chunk's kind, and where its fields start and end."""
    chunks, start, kind, size = [], len(_PNG_SIGNATURE) + _CHUNK_HEAD, b"", len(data)
    while kind != b"IEND" and start <= size:
        length, kind = _CHUNK_START.unpack_from(data, start - _CHUNK_HEAD)
        if (end := start + length) + 4 > size:
            break
        chunks.append((kind, start, end))
        start = end + 4 + _CHUNK_HEAD
    return chunks


def _is_in_place(png: Png, kind: bytes, previous: bytes, length: int) -> bool:
    match kind:
        case b"IDAT" if png.compressed:
            return previous == b"IDAT"
        case b"IDAT":
            return png.colour != PALETTE or bool(png.palette)
        case b"PLTE":
            return not png.palette and not png.compressed and 0 < length <= 768 and length % 3 == 0
        case b"IEND":
            return length == 0
    is_optional = kind.isalpha() and kind[:1].islower() and kind[2:3].isupper()
    return is_optional and length < _MAX_METADATA_BYTES


def _take_chunk(png: Png, kind: bytes, fields: memoryview) -> None:
    match kind:
        case b"PLTE":
            png.palette = png.palette or bytes(fields)
        case b"tRNS":
            png.transparency = bytes(fields)
        case b"sBIT":
            png.significant_bits = max(fields, default=0)
        case b"fcTL" if png.compressed:  # an earlier one is the still picture's own
            png.frames += 1
        case b"eXIf":
            png.orientation = read_orientation(bytes(fields))
