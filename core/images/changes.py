"""Takes up the pixels that the user's own code gives, or leaves in a picture."""

import dataclasses
from typing import Any

import numpy as np

from shardmill.images.codec import decode_pixels
from shardmill.images.geometry import size_of
from shardmill.images.header import read_header
from shardmill.images.picture import Picture
from shardmill.images.raster import Raster, with_channel_axis
from shardmill.images.settings import Channels, Form, ImageSettings


def follow_changes(picture: Picture, options: ImageSettings) -> Picture:
    """Makes the rest of a picture true of pixels or bytes that somebody may have changed.

    Raises ValueError, with the fix, where that cannot be done.
    """
    if picture.original is not None and picture.original != picture.as_opened:
        return _follow_original(picture)
    if picture.pixels is None:
        return picture
    form, pixels = Form.of(options), np.asarray(picture.pixels)
    if form.depth == 8:
        pixels = as_pixels(_rounded(pixels), form.channels, "uint8")
    else:
        pixels = as_pixels(pixels, form.channels)
    size, scale = size_of(pixels), picture.scale
    if scale > 1 and size == (-(-picture.width // scale), -(-picture.height // scale)):
        return dataclasses.replace(picture, pixels=pixels)
    if scale > 1 and not size == picture.size == options.resize:
        raise ValueError(
            f"it changed the size of pixels that were decoded at 1/{scale} of the image's. "
            'Give decode="exact" in the spec, to get them all'
        )
    if (original := picture.original) and np.array_equal(
        pixels, decode_pixels(original, picture.channels, form.depth)
    ):
        return picture
    return picture.with_pixels(pixels)


def _rounded(values: Any) -> Any:
    """Other types than uint8 will do for a step, if they are clearly on its scale."""
    if values.dtype == np.uint8 or not values.size:
        return values
    on_scale = values.min() >= 0 and (values.max() == 0 or 1 < values.max() <= 255)
    return np.rint(values).astype(np.uint8) if on_scale else values


def _follow_original(picture: Picture) -> Picture:
    assert picture.original is not None
    header = read_header(picture.original)
    if (header.width, header.height) == picture.size:
        return picture
    resized = picture.with_pixels(decode_pixels(picture.original, picture.channels))
    return dataclasses.replace(resized, original=picture.original, format=header.format)


def as_pixels(image: Any, channels: Channels, dtype: str | None = None) -> Raster:
    """Takes what the user's code calls an image. Raises ValueError, with the fix, for all else.

    Args:
        dtype: the type that it must have, if any.
    """
    modes = ("RGB", "L", "I", "I;16", "F", *(() if channels in (1, 3) else ("RGBA",)))
    if isinstance(mode := getattr(image, "mode", None), str) and mode not in modes:
        raise ValueError(f'it gave an image of mode {mode}. Call its convert("RGB")')
    if not (hasattr(image, "__array__") or hasattr(image, "__array_interface__")):
        kind = "None" if image is None else f"a {type(image).__name__}"
        raise ValueError(f"it gave {kind}. Return the image, as a NumPy array or a PIL image")
    pixels = np.asarray(image)
    if pixels.dtype.kind == "f" == np.dtype(dtype or "u1").kind:
        pixels = pixels.astype(dtype, copy=False)
    if dtype == "uint8" != pixels.dtype.name:
        raise ValueError(
            f"it gave pixels of type {pixels.dtype}. Scale them to 0-255, and convert them to "
            "uint8; or build with --depth 16 or --depth float"
        )
    if pixels.dtype.kind not in "uif" or dtype not in (None, pixels.dtype.name):
        raise ValueError(f"it gave pixels of type {pixels.dtype}. Make them {dtype or 'numbers'}")
    counts = {"all": pixels.shape[2:3], 4: (4,)}.get(channels, (1, 3))
    count = pixels.shape[2] if pixels.ndim == 3 else 1
    if not pixels.size or pixels.ndim not in (2, 3) or count not in (counts or (1,)):
        shapes = "(height, width, 3) for RGB or (height, width) for grey"
        raise ValueError(
            f"it gave an array of shape {pixels.shape}. Give "
            f"{shapes if channels in (1, 3) else '(height, width, channels)'}, with at least one "
            "pixel. --channels all takes any number of channels"
        )
    return with_channel_axis(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=")))
