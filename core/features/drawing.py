"""Small pictures of decoded values: a photo, a mask laid over one, an array as a heat map."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.features.base import Drawing
from shardmill.images.conversion import stretched
from shardmill.images.losses import extent, sample_of
from shardmill.images.raster import Raster, with_channel_axis

_NOT_FINITE = (255, 0, 255)
_MASK_COLOURS = np.frombuffer(
    bytes.fromhex("ff4060 00c8ff ffd600 40e678 be6eff ff8c00 285aff"), np.uint8
).reshape(-1, 3)


def draw_photo(pixels: Raster, side: int) -> Drawing:
    detail = f"{pixels.shape[1]}x{pixels.shape[0]}"
    if pixels.dtype != np.uint8:
        detail += ", {:.4g} to {:.4g}".format(*extent(pixels))
    return Drawing(_shrunk(viewable(pixels), side, cv2.INTER_AREA), detail)


def viewable(pixels: Raster) -> Raster:
    """The first three bands or the first one, in 8 bits. Deeper values are stretched over those."""
    shown = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
    if shown.dtype == np.uint8:
        return np.ascontiguousarray(shown)
    sample = sample_of(shown)
    finite = sample[np.isfinite(sample)].astype(np.float64)
    # A few dead or missing pixels at the ends of the type would otherwise take all the range.
    low, high = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 0)
    if low == high:
        low, high = extent(shown)
    with np.errstate(over="ignore", invalid="ignore"):
        return stretched(shown, (low, high if high > low else low + 1), 8)


def draw_mask(mask: Raster, photos: Sequence[Raster], side: int) -> Drawing:
    """Tints every pixel whose mask value is not 0, in a colour for that value."""
    alike = (photo for photo in photos if photo.shape[:2] == mask.shape[:2])
    pixels, _ = draw_photo(next(alike, np.zeros_like(mask, np.uint8)), side)
    small = _shrunk(mask, side, cv2.INTER_NEAREST_EXACT)
    tint = _MASK_COLOURS[(small[..., 0].astype(int) - 1) % len(_MASK_COLOURS)]
    tinted = np.where(small > 0, 0.4 * pixels + 0.6 * tint, pixels).astype(np.uint8)
    return Drawing(tinted, f"{mask.shape[1]}x{mask.shape[0]}")


def _shrunk(pixels: Raster, side: int, interpolation: int) -> Raster:
    height, width = pixels.shape[:2]
    scale = min(side / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return with_channel_axis(cv2.resize(pixels, size, interpolation=interpolation))


def draw_array(array: NDArray[Any], side: int) -> Drawing:
    pixels, detail = heat_map(array)
    size = min(pixels.shape[1], side), min(pixels.shape[0], side)
    pixels = with_channel_axis(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    # Stretched to a square, or a long vector would be a hairline.
    if max(size) > 4 * min(size):
        pixels = pixels.repeat(max(size) // size[1], 0).repeat(max(size) // size[0], 1)
    return Drawing(pixels, detail)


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
    span = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
    return pixels, span if finite.any() else "no finite value"


def real_values(array: NDArray[Any]) -> NDArray[np.float64]:
    """A complex number counts by its magnitude."""
    return np.asarray(np.abs(array) if array.dtype.kind == "c" else array, np.float64)
