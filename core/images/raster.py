"""The array type that pictures and masks share."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

# (height, width, channels). Unless the spec says otherwise: uint8, and RGB or one channel.
Raster: TypeAlias = NDArray[Any]
# What a file holds before it is made 8-bit and opaque: one to four channels of 8 or 16 bits.
SourceRaster: TypeAlias = NDArray[np.uint8] | NDArray[np.uint16]
# By type, since NumPy is slow to spell a dtype's name.
_WHITES = {np.uint8: 255, np.uint16: 65535}


class Bands(NamedTuple):
    """A file's first picture with its exact values, and what the file declares of them.

    Attributes:
        values: (height, width, bands). The lowest value is black, and colours are in RGB order.
        colours: how many of the first bands make the picture: 1 or 3.
        has_alpha: whether the band after those is transparency, which is not multiplied in.
        white: the value of full brightness, such as 4095 for 12 bits. None if there is no such
            thing, as for signed, 32-bit and float values.
    """

    values: NDArray[Any]
    colours: int
    has_alpha: bool
    white: int | None

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Bands":
        """For grey or RGB, either perhaps with alpha, that uses the whole range of its type."""
        count = values.shape[2]
        return cls(values, 3 if count >= 3 else 1, count in (2, 4), _WHITES.get(values.dtype.type))


def with_channel_axis(array: NDArray[Any]) -> Raster:
    """Puts back the last axis, which OpenCV drops from a one-channel result."""
    return array if array.ndim == 3 else array[..., np.newaxis]
