"""Brings a file's bands to the channels and the depth that are stored."""

from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.errors import BadRowError
from shardmill.images import losses
from shardmill.images.losses import Loss
from shardmill.images.raster import Bands, Raster, with_channel_axis
from shardmill.images.settings import Channels, Depth, Form

# The type and the value of white, for values that are scaled.
_SCALES: dict[Depth, tuple[str, int]] = {
    8: ("uint8", 255),
    16: ("uint16", 65535),
    "float": ("float32", 1),
}


class Converted(NamedTuple):
    """`is_as_stored` says that TensorFlow gets these very pixels from the file."""

    pixels: Raster
    is_as_stored: bool
    losses: tuple[Loss, ...] = ()


def convert(bands: Bands, form: Form) -> Converted:
    """Raises BadRowError for values that the form has no place for."""
    count, taken = bands.values.shape[2], _bands_taken(bands, form.channels)
    values = bands.values if taken == count else bands.values[..., :taken]
    lost = [Loss("bands", count, count)] if taken < count else []
    pixels, white = _at_depth(values, bands.white, form)
    if is_scaled := form.range is not None or (form.depth == 8 and bands.white != 255):
        shown = np.s_[..., : bands.colours if bands.has_alpha else taken]
        lost += losses.of_scaling(values[shown], pixels[shown], form.range and form.range[1])
    elif form.depth != 8 and bands.white and bands.white < 65535:
        lost.append(Loss("mixed_scales", bands.white, bands.white))
    is_as_stored = pixels is bands.values and not is_scaled
    if bands.has_alpha and form.range:
        alpha = values[..., bands.colours]
        pixels[..., bands.colours] = stretched(alpha, (0, bands.white or 1), form.depth)
    if bands.has_alpha and form.is_grey_or_rgb:
        pixels, is_opaque, hidden = _on_white(pixels, white or 1)
        is_as_stored, lost = is_as_stored and is_opaque, lost + hidden
    if form.channels == 4 and taken != 4:
        pixels, is_as_stored = _with_alpha(pixels, bands.has_alpha, white), False
    return Converted(to_channels(pixels, form.channels), is_as_stored, tuple(lost))


def to_channels(pixels: Raster, channels: Channels) -> Raster:
    """Turns grey into RGB, or RGB into grey. Any other pixels stay as they are."""
    match pixels.shape[2], channels:
        case (1, 3) if pixels.dtype == np.uint8:
            return with_channel_axis(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB))
        case 1, 3:
            return pixels.repeat(3, axis=2)
        case (3, 1) if pixels.dtype.kind == "u":
            return with_channel_axis(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
        case 3, 1:
            # OpenCV's weights, in a form that gives equal channels back exactly.
            red, green, blue = np.split(pixels.astype(np.float64), 3, axis=2)
            return _rounded(green + 0.299 * (red - green) + 0.114 * (blue - green), pixels.dtype)
    return pixels


def exactly(values: NDArray[Any], dtype: str) -> NDArray[Any] | None:
    """The values in another type, unless that would change one of them."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype, copy=False)
    is_safe = np.can_cast(values.dtype, dtype)
    return cast if is_safe or np.array_equal(cast, values, equal_nan=True) else None


def describe_values(values: NDArray[Any]) -> str:
    return "{} values from {:g} to {:g}".format(values.dtype, *losses.extent(values))


def _bands_taken(bands: Bands, channels: Channels) -> int:
    """How many of the first bands are used. A TIFF often calls red, green and blue just bands."""
    count: int = bands.values.shape[2]
    if channels == "all":
        return count
    if bands.has_alpha:
        return bands.colours + 1
    return next(n for n in (4, 3, 1) if n <= min(max(channels, bands.colours), count))


def _at_depth(values: NDArray[Any], white: int | None, form: Form) -> tuple[Raster, int | None]:
    """Also gives the value that is white among the new ones."""
    if form.range:
        return stretched(values, form.range, form.depth), _SCALES[form.depth][1]
    if form.depth == "float":
        return values.astype(np.promote_types(values.dtype, np.float32), copy=False), white
    if form.depth == 8 and white:
        return _in_8_bits(values, white), 255
    if form.depth == 8:
        raise BadRowError(
            "unsupported",
            f"it has {describe_values(values)}, and does not say which is white; keep them with "
            f"--depth {16 if values.dtype.name in ('int8', 'int16') else 'float'}, or give the "
            "values of black and white with --range LO,HI",
        )
    is_signed = values.dtype.name in ("int8", "int16")
    for dtype in ("int16",) if is_signed else ("uint16", "int16"):
        if (pixels := exactly(values, dtype)) is not None:
            return pixels, white
    raise BadRowError(
        "unsupported",
        f"it has {describe_values(values)}, which 16 bits cannot hold; keep them with "
        "--depth float, or scale them with --range LO,HI",
    )


def _in_8_bits(values: NDArray[Any], white: int) -> Raster:
    if white == 255:
        return values.astype(np.uint8, copy=False)
    if white == 65535:
        return np.asarray(values >> 8, np.uint8)
    return _levels(white).take(values, mode="clip")


@lru_cache(maxsize=8)
def _levels(white: int) -> Raster:
    """Each value's 8-bit level. Deeper ones keep their high byte, as 16-bit values do."""
    shares = np.arange(white + 1) / white
    levels = np.rint(shares * 255) if white < 255 else np.rint(shares * 65535) // 256
    return np.asarray(levels, np.uint8)


def stretched(values: NDArray[Any], range: tuple[float, float], depth: Depth) -> Raster:
    (low, high), (dtype, white) = range, _SCALES[depth]
    scaled = values.astype(np.float64)
    scaled -= low
    scaled *= white
    scaled /= high - low
    return _rounded(scaled.clip(0, white, out=scaled), np.dtype(dtype))


def _rounded(values: NDArray[Any], dtype: np.dtype[Any]) -> Raster:
    if dtype.kind != "f":
        values = np.rint(np.nan_to_num(values, copy=False), out=values)
    return values.astype(dtype, copy=False)


def _on_white(pixels: Raster, white: int) -> tuple[Raster, bool, list[Loss]]:
    """Drops the alpha channel, and says whether it was opaque throughout."""
    alpha = np.ascontiguousarray(pixels[..., -1:])
    if pixels.shape[2] == 4 and pixels.dtype.kind == "u":
        colours = with_channel_axis(cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB))
    else:
        colours = np.ascontiguousarray(pixels[..., :-1])
    if alpha.min() >= white:
        return colours, True, []
    if pixels.dtype == np.uint8:
        ink = np.multiply(~colours, alpha, dtype=np.uint16)
        ink += 127
        ink //= 255
        shown = ~ink.astype(np.uint8)
    else:
        share = (alpha / np.float64(white)).clip(0, 1)
        shown = _rounded(colours * share + white * (1 - share), pixels.dtype)
    return shown, False, losses.of_transparency(pixels, shown, white)


def _with_alpha(pixels: Raster, has_alpha: bool, white: int | None) -> Raster:
    if has_alpha:
        return pixels[..., [0, 0, 0, 1]]
    if white is None:
        raise BadRowError(
            "unsupported",
            "it has fewer than 4 bands, and no value of white to make it opaque with; give "
            "--channels all",
        )
    return np.dstack([to_channels(pixels, 3), np.full(pixels.shape[:2], white, pixels.dtype)])
