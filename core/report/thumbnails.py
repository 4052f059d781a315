"""Small pictures of a record: its images, its mask laid over them, and its arrays as heat maps."""

import base64
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill import features
from shardmill.features.base import Field
from shardmill.features.layout import Layout
from shardmill.images.codec import encode_pixels
from shardmill.images.raster import Raster, with_channel_axis
from shardmill.report.catalogue import Record
from shardmill.report.moments import real_values
from shardmill.report.survey import image_fields

# With the number of thumbnails, this bounds the page's size whatever the pictures hold.
MAX_BYTES = 8000

_SIDE = 128
_MAX_PER_RECORD = 8
_NOT_FINITE = (255, 0, 255)
_MASK_COLOURS = np.frombuffer(
    bytes.fromhex("ff4060 00c8ff ffd600 40e678 be6eff ff8c00 285aff"), np.uint8
).reshape(-1, 3)


class Thumbnail(NamedTuple):
    """`blocky` ones are so small that the page shows their pixels as squares."""

    key: str
    detail: str
    uri: str
    blocky: bool


def pictured_fields(layout: Layout) -> list[Field]:
    others = [f for f in layout.fields if isinstance(f.feature, features.Mask | features.Array)]
    return [*image_fields(layout), *others][:_MAX_PER_RECORD]


def thumbnails_of(record: Record, layout: Layout, most: int | None = None) -> list[Thumbnail]:
    return [_thumbnail(field, record, layout) for field in pictured_fields(layout)[:most]]


def overlay(pixels: Raster, mask: Raster) -> Raster:
    """Tints every pixel whose mask value is not 0, in a colour for that value."""
    tint = _MASK_COLOURS[(mask[..., 0].astype(int) - 1) % len(_MASK_COLOURS)]
    return np.where(mask > 0, 0.4 * pixels + 0.6 * tint, pixels).astype(np.uint8)


def heat_map(array: NDArray[Any]) -> tuple[Raster, str]:
    """Shows the two longest axes, at the middle of any others. Also gives the range of values."""
    array = np.atleast_2d(array if array.size else np.array(np.nan))
    longest = np.argsort(array.shape, kind="stable")[-2:]
    middle = (slice(None) if axis in longest else n // 2 for axis, n in enumerate(array.shape))
    plane = real_values(array[tuple(middle)])
    finite = np.isfinite(plane)
    low, high = (plane[finite].min(), plane[finite].max()) if finite.any() else (0, 0)
    # Halved, so that the widest range does not overflow.
    shares = (np.where(finite, plane, low) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    colours = cv2.applyColorMap((shares * 255).astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    pixels = np.where(finite[..., np.newaxis], colours[..., ::-1], _NOT_FINITE).astype(np.uint8)
    extent = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
    return pixels, extent if finite.any() else "no finite value"


def _thumbnail(field: Field, record: Record, layout: Layout) -> Thumbnail:
    value = record[field.key]
    if isinstance(field.feature, features.Array):
        pixels, detail = heat_map(value)
        # Stretched to a square, or a long vector would be a hairline.
        size = min(pixels.shape[1], _SIDE), min(pixels.shape[0], _SIDE)
        pixels = with_channel_axis(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
        if max(size) > 4 * min(size):
            pixels = pixels.repeat(max(size) // size[1], 0).repeat(max(size) // size[0], 1)
    else:
        pixels, detail = _shrunk(value), f"{value.shape[1]}x{value.shape[0]}"
    if isinstance(field.feature, features.Mask):
        images = (record[each.key] for each in image_fields(layout))
        under = next((image for image in images if image.shape[:2] == value.shape[:2]), value * 0)
        pixels = overlay(_shrunk(under), _shrunk(value, cv2.INTER_NEAREST_EXACT))
    uri = next(
        f"data:image/{format};base64,{base64.b64encode(data).decode()}"
        for format, data in _encodings(pixels)
        if len(data) <= MAX_BYTES
    )
    return Thumbnail(field.key, detail, uri, blocky=max(pixels.shape[:2]) <= _SIDE // 2)


def _shrunk(pixels: Raster, interpolation: int = cv2.INTER_AREA) -> Raster:
    height, width = pixels.shape[:2]
    scale = min(_SIDE / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return with_channel_axis(cv2.resize(pixels, size, interpolation=interpolation))


def _encodings(pixels: Raster) -> Iterator[tuple[str, bytes]]:
    """From the best to the smallest."""
    yield "png", encode_pixels(pixels, "png", 100)
    for quality in (88, 70, 40, 15, 1):
        yield "jpeg", encode_pixels(pixels, "jpeg", quality)
