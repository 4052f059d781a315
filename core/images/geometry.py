"""Turns, crops, resizes and pads pixels."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill import images
from shardmill.errors import BadRowError
from shardmill.images.raster import Raster, with_channel_axis
from shardmill.images.settings import ANTIALIASED, Filter, Fit, Size
from shardmill.images.structure import UPRIGHT, swaps_sides
from shardmill.limits import MAX_PIXELS

_INTERPOLATIONS = {
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}
# By EXIF orientation, after any transposition. OpenCV's 0 flips rows, 1 columns and -1 both.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
# The most that all of OpenCV's functions take.
_OPENCV_CHANNELS = 4

# Decoded pixels to each output pixel, along a side. At 2, one photo in ten is below 40 dB PSNR
# from the full decode.
_MARGIN = 2.8
# A scaled decode rounds its size up, so its last stored row and column may be only partly
# picture. These EXIF orientations bring such a column to the left, or such a row to the top.
_PARTIAL_LEFT = (2, 3, 6, 7)
_PARTIAL_TOP = (3, 4, 7, 8)


class Geometry(NamedTuple):
    """What is done to a picture, in order, and so to all that is drawn on it.

    Attributes:
        orientation: the EXIF turn that makes it `upright`.
        left, top, kept: the part of that which is kept.
        resized: the size that this part is given.
        canvas, margins: what it is then put on, and how far from its left and top edges.
    """

    orientation: int
    upright: Size
    left: int
    top: int
    kept: Size
    resized: Size
    canvas: Size
    margins: tuple[int, int] = (0, 0)

    @classmethod
    def turn(cls, orientation: int, upright: Size) -> "Geometry":
        return cls(orientation, upright, 0, 0, upright, upright, upright)

    def warp(self, pixels: Raster, filter: Filter, antialias: bool = False) -> Raster:
        """The result may be a view of the pixels."""
        resized = _resize(self.crop(pixels), self.resized, filter, antialias)
        return resized if self.resized == self.canvas else _pad(resized, self)

    def crop(self, pixels: Raster) -> Raster:
        """The part that is kept, upright and at its own size."""
        if self.orientation != UPRIGHT:
            pixels = turn_upright(pixels, self.orientation)
        if self.kept == self.upright:
            return pixels
        width, height = self.kept
        return pixels[self.top : self.top + height, self.left : self.left + width]

    def move(self, x: float, y: float) -> tuple[float, float]:
        """Where `warp` takes a point. A pixel's corners have whole coordinates."""
        if self.orientation != UPRIGHT:
            x, y = (y, x) if swaps_sides(self.orientation) else (x, y)
            flip = _FLIPS.get(self.orientation)
            x = self.upright.width - x if flip in (1, -1) else x
            y = self.upright.height - y if flip in (0, -1) else y
        return (
            (x - self.left) * self.resized.width / self.kept.width + self.margins[0],
            (y - self.top) * self.resized.height / self.kept.height + self.margins[1],
        )

    @property
    def content(self) -> tuple[int, int, int, int]:
        """The picture's left, top, right and bottom edges on the canvas."""
        left, top = self.margins
        return left, top, left + self.resized.width, top + self.resized.height


def size_of(pixels: Raster) -> Size:
    return Size(pixels.shape[1], pixels.shape[0])


def fit_pixels(
    pixels: Raster, size: Size, fit: Fit, filter: Filter, antialias: bool = False
) -> Raster:
    return place(size_of(pixels), size, fit).warp(pixels, filter, antialias)


@lru_cache(maxsize=256)
def place(source: Size, size: Size, fit: Fit) -> Geometry:
    """Works out a fit, in whole pixels."""
    kept, resized, canvas = source, size, size
    if fit == "crop":
        kept = _largest_inside(source, shape=size)
    elif fit == "pad":
        resized = _largest_inside(size, shape=source)
    elif fit in ("shorter", "longer"):
        side = min(source) if fit == "shorter" else max(source)
        resized = canvas = _scaled(source, size.width, side)
    if canvas.width * canvas.height > MAX_PIXELS:
        raise BadRowError(
            "too_large",
            f"{source} would become {canvas}, more than {MAX_PIXELS:,} pixels; "
            "use a smaller --resize or another --fit",
        )
    left, top = (source.width - kept.width) // 2, (source.height - kept.height) // 2
    margins = (canvas.width - resized.width) // 2, (canvas.height - resized.height) // 2
    return Geometry(UPRIGHT, source, left, top, kept, resized, canvas, margins)


def place_alike(source: Size, size: Size, fit: Fit, other: Geometry) -> Geometry:
    """Like `place`. A larger or smaller copy of another picture keeps just the same part of it.

    Each rounded by itself, a picture and its copy at four times the size may be two pixels apart.
    """
    own = place(source, size, fit)
    if _ratio(source) != _ratio(other.upright) or _ratio(own.canvas) != _ratio(other.canvas):
        return own
    left, top = (n * source.width // other.upright.width for n in (other.left, other.top))
    kept = _scaled(other.kept, source.width, other.upright.width)
    resized = _scaled(other.resized, own.canvas.width, other.canvas.width)
    across, down = (n * own.canvas.width // other.canvas.width for n in other.margins)
    return Geometry(UPRIGHT, source, left, top, kept, resized, own.canvas, (across, down))


def _ratio(size: Size) -> Fraction:
    return Fraction(*size)


def _pad(pixels: Raster, geometry: Geometry) -> Raster:
    """Puts pixels on the canvas, which is 0."""
    (height, width, channels), canvas, (left, top) = pixels.shape, geometry.canvas, geometry.margins
    if (width, height) == canvas:
        return pixels
    padded = np.zeros((canvas.height, canvas.width, channels), pixels.dtype)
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


def _resize(pixels: Raster, size: Size, filter: Filter, antialias: bool = False) -> Raster:
    height, width, channels = pixels.shape
    if (width, height) == size:
        return pixels
    if antialias and filter in ANTIALIASED:
        return images.antialias.resample(pixels, size, filter)
    if filter == "nearest":
        rows, columns = _nearest(height, size.height), _nearest(width, size.width)
        if size.height <= height:  # shrink first, so that the step between stays small
            return np.take(np.take(pixels, rows, axis=0), columns, axis=1)
        return np.take(np.take(pixels, columns, axis=1), rows, axis=0)
    if filter == "auto":
        shrunk = Size(min(width, size.width), min(height, size.height))
        return _resize(_resize(pixels, shrunk, "area"), size, "linear")
    interpolation = _INTERPOLATIONS[filter]
    if channels == 3:
        return cv2.resize(pixels, size, interpolation=interpolation)
    return _by_opencv(lambda part: cv2.resize(part, size, interpolation=interpolation), pixels)


def _by_opencv(function: Callable[[Raster], Raster], pixels: Raster) -> Raster:
    if pixels.shape[2] <= _OPENCV_CHANNELS:
        return with_channel_axis(function(pixels))
    starts = range(_OPENCV_CHANNELS, pixels.shape[2], _OPENCV_CHANNELS)
    return np.dstack([function(part) for part in np.split(pixels, starts, axis=2)])


def _nearest(source: int, target: int) -> NDArray[np.intp]:
    """Indexes the source pixel under each centre. OpenCV's INTER_NEAREST is half a pixel off."""
    return np.arange(1, 2 * target, 2, dtype=np.intp) * source // (2 * target)


def turn_upright(pixels: Raster, orientation: int) -> Raster:
    if swaps_sides(orientation):
        pixels = _by_opencv(cv2.transpose, pixels)
    if orientation in _FLIPS:
        pixels = _by_opencv(lambda part: cv2.flip(part, _FLIPS[orientation]), pixels)
    return pixels


def choose_scale(geometry: Geometry) -> int:
    """Returns the largest of JPEG's divisors that leaves enough pixels for the size asked for.

    Decoding at that scale, for `fit_scaled`, spares most of a large photo's decoding.
    """
    kept, resized = geometry.kept, geometry.resized
    room = min(kept.width / resized.width, kept.height / resized.height)
    return next((scale for scale in (8, 4, 2) if room >= _MARGIN * scale), 1)


def fit_scaled(
    pixels: Raster, scale: int, orientation: int, geometry: Geometry, filter: Filter
) -> Raster:
    """Averages, for each output pixel, the area that it covers in the image at its true size.

    That area starts and ends between scaled pixels. Rounding it to whole ones, as a plain resize
    would, shifts the picture enough to cost more than the scaled decode itself does. A filter that
    can be antialiased is, since nothing else gets a scaled decode with such a one.
    """
    _, source, left, top, kept, resized, *_ = geometry
    left += -source.width % scale if orientation in _PARTIAL_LEFT else 0
    top += -source.height % scale if orientation in _PARTIAL_TOP else 0
    if filter in ANTIALIASED:
        # Cut first, or the filter would reach past the crop, as it does not after a full decode.
        right, bottom = -(-(left + kept.width) // scale), -(-(top + kept.height) // scale)
        part = pixels[top // scale : bottom, left // scale : right]
        window = images.antialias.Window(*(n / scale for n in (left % scale, top % scale, *kept)))
        return _pad(images.antialias.resample(part, resized, filter, window), geometry)
    across, down = kept.width / resized.width / scale, kept.height / resized.height / scale
    edges = cv2.BORDER_REFLECT
    averages = cv2.sepFilter2D(pixels, -1, _box(across), _box(down), borderType=edges)
    centres = np.array(
        [[across, 0, left / scale + (across - 1) / 2], [0, down, top / scale + (down - 1) / 2]]
    )
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    sampled = cv2.warpAffine(averages, centres, resized, flags=flags, borderMode=edges)
    return _pad(with_channel_axis(sampled), geometry)


@lru_cache(maxsize=64)
def _box(width: float) -> NDArray[np.float64]:
    """Returns the weights that average a span of `width` pixels.

    The span's sum is the running sum at its end less that at its start. Finding those by cubic
    interpolation, not linear, keeps the detail that counting part of an outer pixel would blur.
    """
    reach = math.ceil(width / 2) + 1
    edges = np.arange(-reach, reach + 1) - 0.5
    return np.cumsum(_catmull_rom(edges + width / 2) - _catmull_rom(edges - width / 2)) / width


def _catmull_rom(offsets: NDArray[np.float64]) -> NDArray[np.float64]:
    x = np.minimum(np.abs(offsets), 2)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (x - 1) * (x - 2) ** 2)
