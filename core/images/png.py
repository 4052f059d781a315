"""Checks and decodes PNGs.

OpenCV's libpng prints its complaints and Pillow overlooks damage. So the data is inflated and
checked here, and OpenCV only undoes the row filters, of a file that it can find no fault in.
"""

from functools import lru_cache
from typing import cast

import cv2
import numpy as np
from zlib_ng import zlib_ng

from shardmill.errors import BadRowError
from shardmill.images import structure
from shardmill.images.libraries import is_memory_fault, require_room
from shardmill.images.raster import Bands, SourceRaster
from shardmill.images.structure import GREY, GREY_ALPHA, PALETTE, RGB, RGBA, Png

# The first column and row of each interlace pass, and its steps across and down.
_ADAM7 = (
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
)
_FILTERS = bytes(range(5))


def check_png(data: bytes, png: Png | None = None, *, headers_only: bool) -> bool:
    """Raises if the picture is damaged. Returns whether TensorFlow can read these very bytes."""
    png = png or structure.read_png(data)
    if headers_only and png.regular and structure.check_sums(data, png):
        return True
    return _inflate(data, png)[1]


def decode_png(data: bytes, png: Png) -> tuple[Bands, bool]:
    """Returns grey or RGB, with alpha if any, and whether TensorFlow can read these very bytes."""
    rows, regular = _inflate(data, png)
    raster = _unfilter(png, rows)
    if png.colour == PALETTE:
        return Bands.of(_palette(png).take(raster[..., 0], axis=0)), regular
    if png.has_clear_colours:
        shown = (raster != np.frombuffer(png.transparency, ">u2")).any(axis=2)
        raster = np.dstack([raster, shown.astype(raster.dtype) * (2**png.depth - 1)])
    if png.depth < 8:
        raster *= 255 // (2**png.depth - 1)
    bands = Bands.of(raster)
    if png.depth == 16 and _is_unscaled(raster, png.significant_bits):
        bands = bands._replace(white=2**png.significant_bits - 1)
    return bands, regular


def read_png_values(data: bytes, png: Png) -> SourceRaster:
    """Returns the numbers in the file: palette indexes, and grey levels that are not scaled."""
    return _unfilter(png, _inflate(data, png)[0])


def _is_unscaled(raster: SourceRaster, bits: int) -> bool:
    """Whether 16-bit samples hold the sensor's own numbers, of as many bits as sBIT declares.

    The standard wants them scaled to the full range. That leaves the spare low bits of a picture
    this dark at next to nothing, whichever way it is done.
    """
    if not 8 <= bits < 16 or raster.max() >> bits:
        return False
    return bool((raster % 2 ** (16 - bits)).max() > 1)


def _inflate(data: bytes, png: Png) -> tuple[bytes, bool]:
    """Returns the filtered rows, and whether the file is regular to its end."""
    intact, view = structure.check_sums(data, png), memoryview(data)
    size, filter_bytes = _rows(png.width, png.height, png.depth, png.colour, png.interlaced)
    stream = zlib_ng.decompressobj()
    try:
        # The spare byte lets the stream reach its checksum, or show that it holds too much.
        rows = stream.decompress(b"".join([view[part] for part in png.compressed]), size + 1)
    except zlib_ng.error as error:  # type: ignore[misc]  # its stub declares an instance
        if is_memory_fault(error):
            raise MemoryError from None
        raise BadRowError("corrupt", "the PNG's picture data cannot be decompressed") from None
    if len(rows) < size:
        raise BadRowError("truncated", "the PNG's picture data is cut short")
    for each in filter_bytes:
        if rows[each].translate(None, _FILTERS):
            raise BadRowError("corrupt", "a row of the PNG has an unknown filter")
    return rows[:size], intact and png.regular and stream.eof and len(rows) == size


@lru_cache(maxsize=64)
def _rows(
    width: int, height: int, depth: int, colour: int, interlaced: bool
) -> tuple[int, tuple[slice, ...]]:
    """Returns the size of all filtered rows, and where each pass's rows name their filters."""
    bits, size, filter_bytes = depth * structure.CHANNELS[colour], 0, []
    for left, top, across, down in _ADAM7 if interlaced else [(0, 0, 1, 1)]:
        rows, columns = len(range(top, height, down)), len(range(left, width, across))
        if rows and columns:
            length = 1 + (columns * bits + 7) // 8
            filter_bytes.append(slice(size, size + rows * length, length))
            size += rows * length
    return size, tuple(filter_bytes)


def _unfilter(png: Png, rows: bytes) -> SourceRaster:
    # Passed off as grey, a palette image gives up its indexes.
    bare = structure.bare_png(png, GREY if png.colour == PALETTE else png.colour, rows)
    decoded = cv2.imdecode(np.frombuffer(bare, np.uint8), cv2.IMREAD_UNCHANGED)
    if decoded is None:
        require_room(png.width * png.height)
        raise BadRowError("corrupt", "the PNG cannot be decoded")
    if png.colour in (RGB, RGBA):
        decoded = cv2.cvtColor(
            decoded, cv2.COLOR_BGR2RGB if png.colour == RGB else cv2.COLOR_BGRA2RGBA
        )
    elif png.colour == GREY_ALPHA:
        decoded = decoded[..., 2:]
    elif png.depth < 8:
        decoded = np.right_shift(decoded, 8 - png.depth)
    return cast(SourceRaster, decoded.reshape(png.height, png.width, -1))


def _palette(png: Png) -> SourceRaster:
    """Returns 256 colours; as in libpng, those that the file leaves out are opaque black."""
    colours = np.frombuffer(png.palette.ljust(768, b"\0"), np.uint8).reshape(256, 3)
    if not png.transparency:
        return colours
    alpha = np.frombuffer(png.transparency[:256].ljust(256, b"\xff"), np.uint8)
    return np.column_stack([colours, alpha])
