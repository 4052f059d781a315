"""Reads a mask's file as class numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import BadRowError
from shardmill.images.annotations import ClassMask
from shardmill.images.conversion import describe_values, exactly
from shardmill.images.decoders import decode_bands, decode_indexes, pending_orientation
from shardmill.images.geometry import Geometry, turn_upright
from shardmill.images.header import Header, read_header
from shardmill.images.jpeg import decode_jpeg
from shardmill.images.losses import Loss
from shardmill.images.raster import Bands, Raster
from shardmill.images.settings import MaskForm, Size
from shardmill.images.structure import UPRIGHT, swaps_sides

_FIX = "save it as a grey or palette PNG of class numbers"


def open_mask(data: bytes, image: Geometry, form: MaskForm, *, any_size: bool = False) -> ClassMask:
    """Reads a mask's exact values, to lie as its image does after the given turn."""
    try:
        header = read_header(data)
        orientation = _orientation(header, image, any_size)
        values = _without_alpha(_read_bands(data, header, form))
    except BadRowError as error:
        if error.reason == "bad_mask":
            raise
        raise BadRowError("bad_mask", f"the mask cannot be read: {error.detail}") from None
    if form.colours:
        values = _look_up(values, form.colours, to_nearest=header.lossy_source)
    lost = [Loss("pages", header.pages, header.pages)] if header.pages > 1 else []
    # Between just two colours, the nearer is the right one.
    if header.lossy_source and len(form.colours or ()) != 2:
        lost.append(Loss("lossy_mask"))
    return ClassMask(turn_upright(_class_numbers(values, form.dtype), orientation), tuple(lost))


def _orientation(mask: Header, image: Geometry, any_size: bool) -> int:
    def fits(size: tuple[int, int]) -> bool:
        own = mask.width, mask.height
        return own[0] * size[1] == own[1] * size[0] if any_size else own == size

    upright = image.upright
    stored = upright[::-1] if swaps_sides(image.orientation) else upright
    # Where both fit, the sizes cannot tell, and the mask is turned as its image is.
    if mask.orientation == UPRIGHT and fits(stored):
        return image.orientation
    if any_size or fits(upright):
        return pending_orientation(mask)
    size = Size(mask.width, mask.height)
    raise BadRowError("bad_mask", f"the mask is {size} and its image is {upright}")


def _read_bands(data: bytes, header: Header, form: MaskForm) -> Bands:
    if header.jpeg:
        return Bands.of(decode_jpeg(data, header.jpeg, channels=3)[0])
    return decode_bands(data, header)[0] if form.colours else decode_indexes(data, header)


def _without_alpha(bands: Bands) -> NDArray[Any]:
    values, colours, has_alpha, white = bands
    if not has_alpha:
        return values
    if values[..., colours].min() < (white or 1):
        raise BadRowError("bad_mask", f"the mask has transparent pixels; {_FIX}")
    return values[..., :colours]


def _look_up(values: NDArray[Any], numbers: Mapping[str, int], to_nearest: bool) -> NDArray[Any]:
    """Gives each pixel the number of its colour."""
    levels = exactly(values, "uint8")
    if levels is None or levels.shape[2] not in (1, 3):
        raise BadRowError("bad_mask", "--classes gives colours, and the mask is not 8-bit RGB")
    packed = levels @ np.array([0x10101] if levels.shape[2] == 1 else [1 << 16, 1 << 8, 1], "u4")
    # Runs of one colour are long, so it is enough to search where they start.
    flat = packed.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    found, runs = np.unique(flat[starts], return_inverse=True)
    names = [f"#{colour:06x}" for colour in found.tolist()]
    if to_nearest:
        names = _nearest(names, list(numbers))
    if strays := [name for name in names if name not in numbers]:
        fix = "add it" if len(strays) < 10 else "add them, or save the mask without smoothed edges"
        others = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
        raise BadRowError(
            "bad_mask", f"the mask has the colour {strays[0]}{others}, which --classes lacks; {fix}"
        )
    of_runs = np.array([numbers[name] for name in names], np.uint16)[runs]
    return of_runs.repeat(np.diff(starts, append=flat.size)).reshape(*packed.shape, 1)


def _nearest(colours: list[str], choices: list[str]) -> list[str]:
    def rgb(names: list[str]) -> NDArray[np.int32]:
        data = bytes.fromhex("".join(names).replace("#", ""))
        return np.frombuffer(data, np.uint8).reshape(-1, 3).astype(np.int32)

    given = rgb(colours)
    distances = np.array([np.square(given - choice).sum(axis=1) for choice in rgb(choices)])
    return [choices[at] for at in distances.argmin(axis=0)]


def _class_numbers(values: NDArray[Any], dtype: str) -> Raster:
    first = values[..., :1]
    if values.shape[2] > 1 and (values != first).any():
        if values.shape[2] != 3:
            raise BadRowError("bad_mask", f"the mask has {values.shape[2]} bands; {_FIX}")
        raise BadRowError(
            "bad_mask", f"the mask is in colour; give --classes a map of its colours, or {_FIX}"
        )
    if (numbers := exactly(first, dtype)) is not None:
        return np.ascontiguousarray(numbers)
    if exactly(first, "uint16") is not None:
        fix = "give --depth 16"
    else:
        fix = f"it has {describe_values(first)}, and class numbers are whole and not negative"
    raise BadRowError("bad_mask", f"the mask has values outside 0 to {np.iinfo(dtype).max}; {fix}")
