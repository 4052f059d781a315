"""Makes bands of the samples that a decoder gives, going by what their file declares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.images.formats import Header
from shardmill.images.raster import Bands, with_channel_axis


def white_of(values: NDArray[Any], bits: int) -> int | None:
    return 2**bits - 1 if values.dtype.kind == "u" and bits <= 16 else None


def bands_of(values: NDArray[Any], header: Header) -> Bands:
    """For samples that are as the header describes them."""
    colours, white = 1 if header.grey else 3, white_of(values, header.bits)
    return Bands(with_channel_axis(values), colours, header.transparent, white)


def spread(bands: Bands) -> Bands:
    """Brings a white below 255 to 255. Values that were distinct stay so."""
    if bands.white is None or bands.white >= 255:
        return bands
    levels = np.rint(np.arange(bands.white + 1) / bands.white * 255).astype(np.uint8)
    return bands._replace(values=levels.take(bands.values, mode="clip"), white=255)


def without_premultiplication(bands: Bands) -> Bands:
    """Divides the colours by alpha, rounding down as Pillow does."""
    values, count, _, white = bands
    colours, alpha = values[..., :count].astype(np.float64), values[..., count : count + 1]
    is_float = values.dtype.kind == "f"
    full = 1 if is_float else white or np.iinfo(values.dtype).max
    colours = np.divide(colours * full, alpha, out=np.zeros_like(colours), where=alpha > 0)
    colours = colours if is_float else colours.clip(max=full)
    return bands._replace(values=np.dstack([colours.astype(values.dtype), values[..., count:]]))
