"""Resizes as Pillow does: when it shrinks, the filter widens until every source pixel counts.

OpenCV's filters keep their width, and so alias. cykooz-resizer has Pillow's filters in SIMD code,
which is several times as fast and gives the same bytes on every x86 processor.
"""

import importlib.util
import platform
import sys
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from shardmill.errors import BadRowError
from shardmill.images.libraries import require_bytes
from shardmill.images.raster import Raster
from shardmill.images.settings import Filter, Size

_FAST_FILTERS = {"linear": "bilinear", "cubic": "catmull_rom", "lanczos": "lanczos3"}
_PILLOW_FILTERS = {
    "linear": Image.Resampling.BILINEAR,
    "cubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
# Its float code rounds differently from one processor to the next, so floats are left to Pillow.
_FAST_TYPES = (np.uint8, np.uint16)
_FAST_CHANNELS = 4
_LITTLE_MEMORY = 4 << 20


class Window(NamedTuple):
    """The part of the pixels that is resized. Its edges may lie between pixels."""

    left: float
    top: float
    width: float
    height: float


def resample(pixels: Raster, size: Size, filter: Filter, window: Window | None = None) -> Raster:
    """Takes each channel by itself. A fourth may be a measurement, so it is not taken for alpha."""
    height, width, channels = pixels.shape
    window = window or Window(0, 0, width, height)
    is_fast = pixels.dtype in _FAST_TYPES and _has_fast_kernel()
    kernel, step = (_by_simd, _FAST_CHANNELS) if is_fast else (_by_pillow, 1)
    if channels <= step:
        return kernel(pixels, size, filter, window)
    parts = np.split(pixels, range(step, channels, step), axis=2)
    return np.dstack([kernel(part, size, filter, window) for part in parts])


@cache
def _has_fast_kernel() -> bool:
    """Where it is a dependency, its absence must be an error, and not quietly give other bytes."""
    has_wheel = platform.machine() == "x86_64" or sys.platform == "darwin"
    return has_wheel or importlib.util.find_spec("cykooz_resizer") is not None


def _by_simd(pixels: Raster, size: Size, filter: Filter, window: Window) -> Raster:
    import cykooz_resizer as fast

    height, width, channels = pixels.shape
    kind = fast.PixelType[f"U{8 * pixels.itemsize}x{channels}".removesuffix("x1")]
    algorithm = fast.ResizeAlg.convolution(fast.FilterType[_FAST_FILTERS[filter]])
    # With no thread pool among these, it stays on the caller's thread.
    options = fast.ResizeOptions(algorithm, use_alpha=False, crop_box=fast.CropBox(*window))
    # Rust ends the process when an allocation fails, which would leave the image unnamed.
    counts = (
        2 * width * height,
        2 * size.width * size.height,
        max(width * size.height, size.width * height),
    )
    if (needed := sum(counts) * channels * pixels.itemsize) > _LITTLE_MEMORY:
        require_bytes(needed)
    source, target = (
        fast.ImageData(width, height, kind, pixels.tobytes()),
        fast.ImageData(*size, kind),
    )
    fast.Resizer().resize(source, target, options)
    # A bytearray, so that a step of the user's can write to the pixels.
    values = np.frombuffer(bytearray(target.get_buffer()), pixels.dtype)
    return values.reshape(size.height, size.width, channels)


def _by_pillow(band: Raster, size: Size, filter: Filter, window: Window) -> Raster:
    """Takes one channel. Deeper values than 8 bits are resized as float32, as TensorFlow's are."""
    values = band[..., 0] if band.dtype == np.uint8 else _as_float32(band[..., 0])
    left, top, width, height = window
    box = left, top, left + width, top + height
    resized = np.array(Image.fromarray(values).resize(size, _PILLOW_FILTERS[filter], box))
    if resized.dtype.kind == "f" and band.dtype.kind != "f":
        limits = np.iinfo(band.dtype)
        resized = np.rint(resized).clip(limits.min, limits.max)
    return resized.astype(band.dtype, copy=False)[..., np.newaxis]


def _as_float32(values: Raster) -> Raster:
    try:
        with np.errstate(over="raise"):
            return values.astype(np.float32)
    except FloatingPointError:
        raise BadRowError(
            "unsupported",
            f"it has values as large as {np.nanmax(np.abs(values)):g}, and --antialias works in "
            "float32; leave it out, or bring them into --range LO,HI",
        ) from None
