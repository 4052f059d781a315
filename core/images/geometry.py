"""Crops, resizes and pads pixels to a size."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.errors import BadRowError
from shardmill.images.arrays import Pixels, with_channel_axis
from shardmill.images.settings import Filter, Fit, Size
from shardmill.limits import MAX_PIXELS

_INTERPOLATIONS = {
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}


class Placement(NamedTuple):
    """The part of an image that is kept, the size it is given, and the canvas it is centred on."""

    left: int
    top: int
    kept: Size
    resized: Size
    canvas: Size


def fit_pixels(pixels: Pixels, size: Size, fit: Fit, filter: Filter) -> Pixels:
    """Brings pixels to a size. The result may be a view of them."""
    height, width, _ = pixels.shape
    left, top, kept, resized, canvas = place(Size(width, height), size, fit)
    if kept != (width, height):
        pixels = pixels[top : top + kept.height, left : left + kept.width]
    pixels = _resize(pixels, resized, filter)
    return pad(pixels, canvas) if fit == "pad" else pixels


@lru_cache(maxsize=256)
def place(source: Size, size: Size, fit: Fit) -> Placement:
    """Works out a fit, in whole pixels."""
    match fit:
        case "crop":
            kept = _largest_inside(source, shape=size)
            left, top = (source.width - kept.width) // 2, (source.height - kept.height) // 2
            placement = Placement(left, top, kept, size, size)
        case "pad":
            placement = Placement(0, 0, source, _largest_inside(size, shape=source), size)
        case "stretch":
            placement = Placement(0, 0, source, size, size)
        case "shorter" | "longer":
            side = min(source) if fit == "shorter" else max(source)
            resized = _scaled(source, size.width, side)
            placement = Placement(0, 0, source, resized, resized)
    if placement.canvas.width * placement.canvas.height > MAX_PIXELS:
        raise BadRowError(
            "too_large",
            f"{source} would become {placement.canvas}, more than {MAX_PIXELS:,} pixels; "
            "use a smaller --resize or another --fit",
        )
    return placement


def pad(pixels: Pixels, canvas: Size) -> Pixels:
    """Centres pixels on a canvas of zeros."""
    height, width, channels = pixels.shape
    if (width, height) == canvas:
        return pixels
    left, top = (canvas.width - width) // 2, (canvas.height - height) // 2
    padded = np.zeros((canvas.height, canvas.width, channels), np.uint8)
    padded[top : top + height, left : left + width] = pixels
    return padded


def _largest_inside(bounds: Size, shape: Size) -> Size:
    if shape.width * bounds.height > shape.height * bounds.width:
        return _scaled(shape, bounds.width, shape.width)
    return _scaled(shape, bounds.height, shape.height)


def _scaled(size: Size, numerator: int, denominator: int) -> Size:
    """Rounds halves up, and leaves no side below one pixel."""
    return Size(
        max(1, (2 * size.width * numerator + denominator) // (2 * denominator)),
        max(1, (2 * size.height * numerator + denominator) // (2 * denominator)),
    )


def _resize(pixels: Pixels, size: Size, filter: Filter) -> Pixels:
    height, width, _ = pixels.shape
    if (width, height) == size:
        return pixels
    if filter == "nearest":
        rows, columns = _nearest(height, size.height), _nearest(width, size.width)
        if size.height <= height:  # shrink first, so that the step between stays small
            return np.take(np.take(pixels, rows, axis=0), columns, axis=1)
        return np.take(np.take(pixels, columns, axis=1), rows, axis=0)
    if filter == "auto":
        shrunk = Size(min(width, size.width), min(height, size.height))
        return _resize(_resize(pixels, shrunk, "area"), size, "linear")
    return with_channel_axis(cv2.resize(pixels, size, interpolation=_INTERPOLATIONS[filter]))


def _nearest(source: int, target: int) -> NDArray[np.intp]:
    """Indexes the source pixel under each centre. OpenCV's INTER_NEAREST is half a pixel off."""
    return np.arange(1, 2 * target, 2, dtype=np.intp) * source // (2 * target)
