"""Finds the images that look alike, with a fixed number of comparisons for each."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.images.raster import Raster

_SIDE = 16
_COLOUR_SIDE = 4
_FREQUENCIES = 8
_BATCH = 4096

# Datasets store these. The second hash is of the mirror image.
LOOK = np.dtype(
    [
        ("hashes", "<u8", 2),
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
    """Gives one `LOOK`: 64-bit hashes to search by, and two miniatures to confirm a match with."""
    small = cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    if small.ndim == 2:
        small = cv2.cvtColor(small, cv2.COLOR_GRAY2RGB)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    colour = cv2.resize(small, (_COLOUR_SIDE, _COLOUR_SIDE), interpolation=cv2.INTER_AREA)
    return np.array(([_hash(grey), _hash(grey[:, ::-1])], grey.ravel(), colour.ravel()), LOOK)


def _hash(grey: Raster) -> int:
    spectrum = cv2.dct(grey.astype(np.float32))[:_FREQUENCIES, :_FREQUENCIES]
    return int.from_bytes(np.packbits(_planes() @ spectrum.ravel() > 0).tobytes())


def is_plain(looks: Looks) -> NDArray[np.bool_]:
    """Which images are too even to be told from one another."""
    batches = np.array_split(looks["grey"], len(looks) // _BATCH + 1)
    return np.concatenate([each.std(axis=1, dtype=np.float32) < _PLAIN for each in batches])


def look_alike(first: Looks, second: Looks) -> NDArray[np.bool_]:
    """Compares images that are not plain, pair by pair, as they are and with one mirrored."""
    greys = [_standardized(each["grey"]).reshape(-1, _SIDE, _SIDE) for each in (first, second)]
    colours = [
        each["colour"].astype(np.int16).reshape(-1, _COLOUR_SIDE, _COLOUR_SIDE, 3)
        for each in (first, second)
    ]
    alike = np.zeros(len(first), bool)
    for direction in (1, -1):
        gaps = np.abs(greys[0] - greys[1][:, :, ::direction])
        colour_gaps = np.abs(colours[0] - colours[1][:, :, ::direction])
        alike |= (
            (np.square(gaps).mean(axis=(1, 2)) <= _MEAN_GAP**2)
            & (gaps.max(axis=(1, 2)) <= _WORST_GAP)
            & (colour_gaps.max(axis=(1, 2, 3)) <= _COLOUR_GAP)
        )
    return alike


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


Indexes = NDArray[np.int64]

_ROTATIONS = range(0, 64, 2)
_WINDOW = 8
_MAX_DIFFERING_BITS = 12


def group_alike(looks: Looks) -> Indexes:
    """For each image, the first one that a chain of matches leads to; its own index if none."""
    leaders = np.arange(len(looks))
    searched = np.flatnonzero(~is_plain(looks))
    for candidates in _candidates(looks["hashes"][searched].ravel()):
        pairs = searched[candidates // 2]
        pairs = pairs[:, leaders[pairs[0]] != leaders[pairs[1]]]
        matches = [
            batch[:, look_alike(looks[batch[0]], looks[batch[1]])]
            for batch in np.array_split(pairs, pairs.shape[1] // _BATCH + 1, axis=1)
        ]
        leaders = _joined(leaders, np.hstack(matches))
    return leaders


def _candidates(hashes: NDArray[np.uint64]) -> Iterator[Indexes]:
    """Yields pairs of close hashes, as two rows of indexes.

    Hashes that differ in few bits share a long run of them. Some rotation brings that run to the
    front, and sorting then puts the two side by side. Unlike buckets, a window costs the same
    when a million images hash alike.
    """
    for bits in _ROTATIONS:
        rotated = hashes << np.uint64(bits) | hashes >> np.uint64(-bits % 64)
        order = np.argsort(rotated, kind="stable")
        ranked = rotated[order]
        for step in range(1, _WINDOW + 1):
            distances = np.bitwise_count(ranked[:-step] ^ ranked[step:])
            close = np.flatnonzero(distances <= _MAX_DIFFERING_BITS)
            yield order[np.stack([close, close + step])]


def _joined(leaders: Indexes, pairs: Indexes) -> Indexes:
    """Union-find, for many pairs at a time."""
    while ((ends := leaders[pairs])[0] != ends[1]).any():
        np.minimum.at(leaders, ends.max(axis=0), ends.min(axis=0))
        while ((onward := leaders[leaders]) != leaders).any():
            leaders = onward
    return leaders
