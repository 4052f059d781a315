"""Resizes a JPEG from a scaled decode, which spares most of a large photo's decoding."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.images.arrays import Pixels, with_channel_axis
from shardmill.images.geometry import Geometry, pad

# Decoded pixels to each output pixel, along a side. At 2, one photo in ten is below 40 dB PSNR
# from the full decode.
_MARGIN = 2.8
# A scaled decode rounds its size up, so its last stored row and column may be only partly
# picture. These EXIF orientations bring such a column to the left, or such a row to the top.
_PARTIAL_LEFT = (2, 3, 6, 7)
_PARTIAL_TOP = (3, 4, 7, 8)


def choose_scale(geometry: Geometry) -> int:
    """Returns the largest of JPEG's divisors that leaves enough pixels for the size asked for."""
    kept, resized = geometry.kept, geometry.resized
    room = min(kept.width / resized.width, kept.height / resized.height)
    return next((scale for scale in (8, 4, 2) if room >= _MARGIN * scale), 1)


def fit_scaled(pixels: Pixels, scale: int, orientation: int, geometry: Geometry) -> Pixels:
    """Averages, for each output pixel, the area that it covers in the image at its true size.

    That area starts and ends between scaled pixels. Rounding it to whole ones, as a plain resize
    would, shifts the picture enough to cost more than the scaled decode itself does.
    """
    _, source, left, top, kept, resized, canvas = geometry
    left += -source.width % scale if orientation in _PARTIAL_LEFT else 0
    top += -source.height % scale if orientation in _PARTIAL_TOP else 0
    across, down = kept.width / resized.width / scale, kept.height / resized.height / scale
    edges = cv2.BORDER_REFLECT
    averages = cv2.sepFilter2D(pixels, -1, _box(across), _box(down), borderType=edges)
    centres = np.array(
        [[across, 0, left / scale + (across - 1) / 2], [0, down, top / scale + (down - 1) / 2]]
    )
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    sampled = cv2.warpAffine(averages, centres, resized, flags=flags, borderMode=edges)
    return pad(with_channel_axis(sampled), canvas)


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
