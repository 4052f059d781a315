"""Means and deviations that are gathered a record at a time."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.images.raster import Raster


@dataclass(frozen=True)
class Moments:
    """Of `count` finite values in each channel. `spread` is the sum of squared deviations."""

    count: int
    mean: Any
    spread: Any
    not_finite: int = 0

    @classmethod
    def of_pixels(cls, pixels: Raster) -> Self:
        count = pixels.shape[0] * pixels.shape[1]
        mean, deviation = cv2.meanStdDev(pixels)
        return cls(count, mean.ravel(), np.square(deviation.ravel()) * count)

    @classmethod
    def of_array(cls, array: NDArray[Any]) -> Self:
        values = real_values(array)
        finite = values[np.isfinite(values)]
        with np.errstate(over="ignore", invalid="ignore"):
            mean = finite.sum() / max(finite.size, 1)
            return cls(finite.size, mean, np.square(finite - mean).sum(), values.size - finite.size)

    @property
    def deviation(self) -> Any:
        return np.sqrt(self.spread / max(self.count, 1))

    def __add__(self, other: "Moments") -> "Moments":
        # Chan's update: a sum of squares would lose a small deviation beside a large mean.
        count = self.count + other.count
        share = other.count / max(count, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            gap = other.mean - self.mean
            spread = self.spread + other.spread + gap * gap * self.count * share
            return Moments(
                count, self.mean + gap * share, spread, self.not_finite + other.not_finite
            )


NO_MOMENTS = Moments(0, 0.0, 0.0)


def real_values(array: NDArray[Any]) -> NDArray[np.float64]:
    """A complex number counts by its magnitude."""
    return np.asarray(np.abs(array) if array.dtype.kind == "c" else array, np.float64)
