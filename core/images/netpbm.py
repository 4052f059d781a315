"""Reads PBM, PGM, PPM and PFM. Pillow rescales their values, and OpenCV prints its complaints."""

import math
import re
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.images.bands import spread
from shardmill.images.formats import Header, cut_short, damaged
from shardmill.images.raster import Bands

_COMMENT = re.compile(rb"#[^\r\n]*+")
_FIELD = re.compile(rb"(?:\s|#[^\r\n]*+)*+([-+.\deE]{1,24})(?:\s|#[^\r\n]*+[\r\n])")
_START = re.compile(rb"\s*(P[1-6fF])\s")
_BITMAPS, _TEXT, _FLOATS = (b"P1", b"P4"), (b"P1", b"P2", b"P3"), (b"Pf", b"PF")
_COLOUR = (b"P3", b"P6", b"PF")


class _Layout(NamedTuple):
    magic: bytes
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    white: int | None
    start: int

    @property
    def end(self) -> int:
        """Where the samples end, unless they are text."""
        height, width, count = self.shape
        row = (width + 7) // 8 if self.magic == b"P4" else width * count * self.dtype.itemsize
        return self.start + height * row


def describe(data: bytes, format: str) -> Header:
    layout = _read_layout(data, format)
    height, width, count = layout.shape
    bits = max(layout.white.bit_length(), 8) if layout.white else 32
    # Further pictures may follow the first, each with a header like its own.
    pages, step = 1, layout.end
    while layout.magic not in _TEXT and _START.match(data, pages * step):
        pages += 1
    return Header(format, width, height, grey=count == 1, bits=bits, pages=pages, channels=count)


def decode(data: bytes, header: Header, *, indexes: bool) -> Bands:
    layout = _read_layout(data, header.format)
    read = _read_text if layout.magic in _TEXT else _read_binary
    values = read(data, layout, header.format).reshape(layout.shape)
    if layout.magic in _BITMAPS:  # in which 1 is black
        values = 1 - values
    elif layout.magic in _FLOATS:  # whose rows go upward
        values = values[::-1]
    values = values.astype(layout.dtype.newbyteorder("="), order="C")
    bands = Bands(values, header.channels, False, layout.white)
    return bands if indexes else spread(bands)


def _read_layout(data: bytes, format: str) -> _Layout:
    magic, at, fields = data[:2], 2, []
    for _ in range(2 if magic in _BITMAPS else 3):
        if not (field := _FIELD.match(data, at)):
            raise damaged(format, "its header lacks a number")
        fields.append(field[1])
        at = field.end()
    try:
        shape = (int(fields[1]), int(fields[0]), 3 if magic in _COLOUR else 1)
        if min(shape) < 1:
            raise ValueError
        if magic in _FLOATS:  # the sign of the third number gives the byte order
            return _Layout(
                magic, shape, np.dtype("<f4" if float(fields[2]) < 0 else ">f4"), None, at
            )
        white = 1 if magic in _BITMAPS else int(fields[2])
    except ValueError:
        raise damaged(format, f"its header gives {b' '.join(fields).decode()}") from None
    if not 0 < white <= 0xFFFF:
        raise damaged(format, f"its header gives {white} as the highest value")
    return _Layout(magic, shape, np.dtype("u1" if white <= 255 else ">u2"), white, at)


def _read_binary(data: bytes, layout: _Layout, format: str) -> NDArray[Any]:
    if len(data) < layout.end:
        raise cut_short(format)
    values = np.frombuffer(memoryview(data)[layout.start : layout.end], layout.dtype)
    if layout.magic == b"P4":
        height, width, _ = layout.shape
        return np.unpackbits(values.reshape(height, -1), axis=1, count=width)
    return values


def _read_text(data: bytes, layout: _Layout, format: str) -> NDArray[Any]:
    count, text = math.prod(layout.shape), _COMMENT.sub(b"", data[layout.start :])
    # A bitmap's digits need no space between them.
    numbers = re.finditer(rb"\S" if layout.magic == b"P1" else rb"\S+", text)
    try:
        values = np.fromiter((int(each[0]) for each in islice(numbers, count)), np.uint16)
    except (ValueError, OverflowError):
        raise damaged(format, "a sample is not a number from 0 to 65535") from None
    if len(values) < count:
        raise cut_short(format)
    if values.max() > layout.white:
        raise damaged(format, f"a sample is above {layout.white}, which is to be the highest")
    return values
