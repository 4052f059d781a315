"""Decodes any readable image to upright, opaque, 8-bit pixels, and encodes JPEG and PNG."""

import contextlib
from collections.abc import Iterator

import cv2
import numpy as np

from shardmill.errors import BadRowError
from shardmill.images.decoders import decode_bands, pending_orientation
from shardmill.images.geometry import turn_upright
from shardmill.images.header import MAX_SIDES, Header, read_header
from shardmill.images.jpeg import decode_jpeg
from shardmill.images.libraries import Borrowed
from shardmill.images.raster import Raster, SourceRaster, with_channel_axis
from shardmill.images.settings import Format

# TensorFlow refuses a JPEG that decodes to this many values. PNGs are held to the same limit.
_TENSORFLOW_VALUES = 2**29


def decode_pixels(data: bytes, channels: int = 3) -> Raster:
    """Returns an image's upright pixels, as RGB or as one grey channel."""
    return decode(data, read_header(data), channels)[0]


def decode(data: bytes, header: Header, channels: int, scale: int = 1) -> tuple[Raster, bool]:
    """Decodes an image whose header has been read. Only a JPEG takes a `scale`: 2, 4 or 8.

    Also says whether the file may be stored as it is: it is regular, and opaque.
    """
    if header.jpeg:
        pixels, regular = decode_jpeg(data, header.jpeg, channels, scale)
        return turn_upright(pixels, header.orientation), regular
    bands, regular = decode_bands(data, header)
    pixels, opaque = _on_white(_to_8_bits(bands.values))
    pixels = turn_upright(to_channels(pixels, channels), pending_orientation(header))
    return pixels, regular and opaque


def _to_8_bits(raster: SourceRaster) -> Raster:
    return np.asarray(raster if raster.itemsize == 1 else raster >> 8, np.uint8)


def _on_white(pixels: Raster) -> tuple[Raster, bool]:
    """Drops any alpha channel, and says whether it was opaque throughout."""
    if pixels.shape[2] in (1, 3):
        return pixels, True
    alpha = np.ascontiguousarray(pixels[..., -1:])
    if pixels.shape[2] == 4:
        colours = with_channel_axis(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB))
    else:
        colours = np.ascontiguousarray(pixels[..., :1])
    if alpha.min() == 255:
        return colours, True
    ink = np.multiply(~colours, alpha, dtype=np.uint16)
    ink += 127
    ink //= 255
    return ~ink.astype(np.uint8), False


def to_channels(pixels: Raster, channels: int) -> Raster:
    if pixels.shape[2] == channels:
        return pixels
    conversion = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return with_channel_axis(cv2.cvtColor(pixels, conversion))


def encode_pixels(pixels: Raster, format: Format, quality: int) -> bytes:
    """A JPEG has the very bytes that OpenCV's `imencode` gives at this quality."""
    height, width, channels = pixels.shape
    require_storable(width, height, channels, format)
    # Not simplejpeg, which takes a less accurate DCT below quality 96.
    settings = [cv2.IMWRITE_JPEG_QUALITY, quality] if format == "jpeg" else []
    stored = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if channels == 3 else pixels
    is_whole, encoded = cv2.imencode(f".{format}", stored, settings)
    if not is_whole:  # the size is allowed, which leaves one cause
        raise MemoryError
    return encoded.tobytes()


def encode_mask(mask: Raster) -> bytes:
    """Returns a grey PNG, which decodes to the mask's exact values."""
    return encode_pixels(mask, "png", quality=100)


def require_storable(width: int, height: int, channels: int, format: str) -> None:
    """Refuses a size that the format cannot hold, or that TensorFlow would not decode."""
    if width > MAX_SIDES[format] or height > MAX_SIDES[format]:
        limit = f"a {format.upper()}'s side is at most {MAX_SIDES[format]:,}"
    elif width * height * channels >= _TENSORFLOW_VALUES:
        limit = f"the limit for TensorFlow is {(_TENSORFLOW_VALUES - 1) // channels:,} pixels"
    else:
        return
    raise BadRowError("too_large", f"it is {width}x{height}, and {limit}; shrink it with --resize")


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    before = cv2.getNumThreads()
    if before == 1:
        yield
        return
    # Not 1, which waits for the pool's threads to end. In a forked worker they never do.
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


# Every core has a worker already; a thread pool in each would only make them contend. The setting
# is given back because some runners' workers are threads of the caller's own process.
ONE_THREAD = Borrowed(_one_thread)
