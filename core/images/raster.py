"""The array type that pictures and masks share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# (height, width, channels): RGB, or one channel.
Raster: TypeAlias = NDArray[np.uint8]
# What a file holds before it is made 8-bit and opaque: one to four channels of 8 or 16 bits.
SourceRaster: TypeAlias = NDArray[np.uint8] | NDArray[np.uint16]


def with_channel_axis(array: NDArray[Any]) -> Raster:
    """Puts back the last axis, which OpenCV drops from a one-channel result."""
    return array if array.ndim == 3 else array[..., np.newaxis]
