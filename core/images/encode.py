"""Encodes pixels as JPEG or PNG."""

import cv2

from shardmill.errors import BadRowError
from shardmill.images.arrays import Pixels
from shardmill.images.header import MAX_SIDES
from shardmill.images.settings import Format

# TensorFlow refuses a JPEG that decodes to this many values. PNGs are held to the same limit.
_TENSORFLOW_VALUES = 2**29


def encode_pixels(pixels: Pixels, format: Format, quality: int) -> bytes:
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


def encode_mask(mask: Pixels) -> bytes:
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
