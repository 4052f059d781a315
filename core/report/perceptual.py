"""What an image looks like from afar, in a form that resizing and recompression hardly change."""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.images.raster import Raster

_SIDE = 16
_COLOUR_SIDE = 4
_FREQUENCIES = 8

LOOK = np.dtype(
    [
        ("hash", np.uint64),
        ("grey", np.uint8, _SIDE**2),
        ("colour", np.uint8, _COLOUR_SIDE**2 * 3),
    ]
)
Looks = NDArray[np.void]

# In grey levels. Below this deviation, a miniature holds little but rounding noise.
_PLAIN = 2.0
# Between two miniatures, in units of their own deviation: on average, and in the worst cell.
# The second tells apart pictures that share a backdrop and differ in one small object.
_MEAN_GAP = 0.2
_WORST_GAP = 0.6
# In 8-bit levels. Tells apart one design in two colours.
_COLOUR_GAP = 32


def look_of(pixels: Raster) -> Looks:
    """Gives one `LOOK`: a 64-bit hash to search by, and two miniatures to confirm a match with."""
    small = cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    if small.ndim == 2:
        small = cv2.cvtColor(small, cv2.COLOR_GRAY2RGB)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    colour = cv2.resize(small, (_COLOUR_SIDE, _COLOUR_SIDE), interpolation=cv2.INTER_AREA)
    spectrum = cv2.dct(grey.astype(np.float32))[:_FREQUENCIES, :_FREQUENCIES]
    bits = np.packbits(_planes() @ spectrum.ravel() > 0)
    return np.array((int.from_bytes(bits.tobytes()), grey.ravel(), colour.ravel()), LOOK)


def is_plain(looks: Looks) -> NDArray[np.bool_]:
    """Which images are too even to be told from one another."""
    return np.asarray(looks["grey"].std(axis=-1, dtype=np.float32) < _PLAIN)


def look_alike(first: Looks, second: Looks) -> NDArray[np.bool_]:
    """Compares images that are not plain, pair by pair."""
    gaps = np.abs(_standardized(first["grey"]) - _standardized(second["grey"]))
    colour_gaps = np.abs(first["colour"].astype(np.int16) - second["colour"])
    return np.asarray(
        (np.square(gaps).mean(axis=1) <= _MEAN_GAP**2)
        & (gaps.max(axis=1) <= _WORST_GAP)
        & (colour_gaps.max(axis=1) <= _COLOUR_GAP)
    )


def _standardized(greys: NDArray[Any]) -> NDArray[Any]:
    levels = greys.astype(np.float32)
    levels -= levels.mean(axis=1, keepdims=True)
    return np.asarray(levels / levels.std(axis=1, keepdims=True))


@cache
def _planes() -> NDArray[np.float64]:
    """Each bit of the hash says on which side of one of these planes the spectrum lies.

    The usual hash takes a bit from each frequency. A drawing or a symmetric object has most of
    them near zero, and those bits are noise; a random mix of all frequencies is steady. Weighting
    by frequency keeps the lowest from deciding every bit, and drops the overall brightness.
    """
    weights = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES))).ravel()
    # RandomState, because NumPy promises that its stream will never change.
    return np.asarray(np.random.RandomState(0).standard_normal((64, len(weights))) * weights)
