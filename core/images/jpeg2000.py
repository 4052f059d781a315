"""Reads JPEG 2000, in a JP2 file or as a bare codestream."""

import struct

import imagecodecs

from shardmill.images.bands import bands_of, spread, white_of, without_premultiplication
from shardmill.images.boxes import boxes, ends_inside_a_box
from shardmill.images.formats import Header, unsupported
from shardmill.images.libraries import decoding
from shardmill.images.raster import Bands

_START, _END, _CODING_STYLE = b"\xff\x4f\xff\x51", b"\xff\xd9", b"\xff\x52"
# The far and the near corner of the picture, and the number of components.
_SIZES = struct.Struct(">8x4I16xH")
_RGB, _GREY, _YCC = 16, 17, 18
_ALPHA, _PREMULTIPLIED_ALPHA = 1, 2


def describe(data: bytes, format: str) -> Header:
    with decoding(format, is_cut=lambda: _is_cut(data)):
        start, declared = _read_boxes(data)
        right, bottom, left, top, count = _SIZES.unpack_from(data, start)
        space = _colour_space(declared)
        if space not in (None, _RGB, _GREY, _YCC) or b"pclr" in declared:
            raise unsupported("a JPEG 2000 with a palette, or in another colour space than RGB")
        if len({kind for kind, _, _ in _components(data, start)}) > 1:
            raise unsupported("a JPEG 2000 whose bands differ in their bits")
        grey = space == _GREY or count < 3
        lossy = is_lossy(data)
        return Header(
            format,
            right - left,
            bottom - top,
            lossless=not lossy,
            grey=grey,
            transparent=_role(declared, 1 if grey else 3) in (_ALPHA, _PREMULTIPLIED_ALPHA),
            bits=max(_bits(data, start), 8),
            channels=count,
            lossy_source=lossy,
        )


def decode(data: bytes, header: Header, *, indexes: bool) -> Bands:
    start, declared = _read_boxes(data)
    with decoding(header.format, header, is_cut=lambda: _is_cut(data)):
        values = imagecodecs.jpeg2k_decode(data, planar=False, numthreads=1)
    bands = bands_of(values, header)._replace(white=white_of(values, _bits(data, start)))
    if _role(declared, bands.colours) == _PREMULTIPLIED_ALPHA:
        bands = without_premultiplication(bands)
    return bands if indexes else spread(bands)


def is_lossy(data: bytes) -> bool:
    """Goes by the wavelet. Whether the data of the reversible one was thinned out does not show."""
    return data[data.index(_CODING_STYLE, _read_boxes(data)[0] + _SIZES.size) + 13] == 0


def _read_boxes(data: bytes) -> tuple[int, dict[bytes, bytes]]:
    """Returns where the codestream starts, and the first header box of each kind."""
    declared: dict[bytes, bytes] = {}
    if data.startswith(_START):
        return 0, declared
    for kind, start, end in boxes(data):
        if kind == b"jp2h":
            for inner, first, last in boxes(data, start, end):
                declared.setdefault(inner, data[first:last])
        elif kind == b"jp2c" and data.startswith(_START, start):
            return start, declared
    raise ValueError("it has no codestream")


def _components(data: bytes, start: int) -> list[tuple[int, ...]]:
    """Returns each one's sign and bits, and its steps across and down."""
    first, count = start + _SIZES.size, _SIZES.unpack_from(data, start)[-1]
    return list(struct.iter_unpack("3B", data[first : first + 3 * count]))


def _bits(data: bytes, start: int) -> int:
    return (data[start + _SIZES.size] & 0x7F) + 1


def _colour_space(declared: dict[bytes, bytes]) -> int | None:
    """None if there is none, or a profile in its place."""
    colour = declared.get(b"colr", b"")
    return (int.from_bytes(colour[3:7]) or None) if colour.startswith(b"\1") else None


def _role(declared: dict[bytes, bytes], band: int) -> int | None:
    channels = struct.iter_unpack(">3H", declared.get(b"cdef", b"")[2:])
    return next((role for index, role, _ in channels if index == band), None)


def _is_cut(data: bytes) -> bool:
    return not data.endswith(_END) if data.startswith(_START) else ends_inside_a_box(data)
