"""Turns any readable image into upright, opaque, 8-bit pixels."""

from typing import NamedTuple

import cv2
import numpy as np

from shardmill.images.arrays import Pixels, Samples, with_channel_axis
from shardmill.images.exif import UPRIGHT
from shardmill.images.geometry import turn_upright
from shardmill.images.header import Header, read_header
from shardmill.images.jpeg import decode_jpeg
from shardmill.images.png import decode_png


class Decoded(NamedTuple):
    pixels: Pixels
    # False if decoding showed that the file needs converting: it is irregular, or not opaque.
    storable: bool


def decode_pixels(data: bytes, channels: int = 3) -> Pixels:
    """Returns an image's upright pixels, as RGB or as one grey channel."""
    return decode(data, read_header(data), channels).pixels


def decode(data: bytes, header: Header, channels: int, scale: int = 1) -> Decoded:
    """Decodes an image whose header has been read. Only a JPEG takes a `scale`: 2, 4 or 8."""
    if header.jpeg:
        pixels, regular = decode_jpeg(data, header.jpeg, channels, scale)
        return Decoded(turn_upright(pixels, header.orientation), regular)
    if header.format == "png":
        samples, regular = decode_png(data)
    else:
        from shardmill.images.pillow import decode_samples

        samples, regular = decode_samples(data, header.format), False
    pixels, opaque = _on_white(_to_8_bits(samples))
    pixels = turn_upright(to_channels(pixels, channels), pending_orientation(header))
    return Decoded(pixels, regular and opaque)


def pending_orientation(header: Header) -> int:
    """The turn that a decoder's output still needs. Pillow has already turned a TIFF."""
    return UPRIGHT if header.format == "tiff" else header.orientation


def _to_8_bits(samples: Samples) -> Pixels:
    return np.asarray(samples if samples.itemsize == 1 else samples >> 8, np.uint8)


def _on_white(pixels: Pixels) -> tuple[Pixels, bool]:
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


def to_channels(pixels: Pixels, channels: int) -> Pixels:
    if pixels.shape[2] == channels:
        return pixels
    conversion = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return with_channel_axis(cv2.cvtColor(pixels, conversion))
