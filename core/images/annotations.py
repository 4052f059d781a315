"""What is drawn on a picture, and has to follow it. A segmentation mask is one such thing."""

from typing import NamedTuple, Protocol, Self

from shardmill.images.geometry import Geometry
from shardmill.images.losses import Loss
from shardmill.images.raster import Raster


class Annotation(Protocol):
    def warped(self, geometry: Geometry) -> Self:
        """Follows its picture through that geometry. May raise BadRowError."""


class ClassMask(NamedTuple):
    """A class number for each pixel, as (height, width, 1)."""

    values: Raster
    losses: tuple[Loss, ...] = ()

    def warped(self, geometry: Geometry) -> "ClassMask":
        return self._replace(values=geometry.warp(self.values, "nearest"))


class Trail(NamedTuple):
    """What was done to a picture, for a file that is opened later and has to lie as it does."""

    geometry: Geometry

    def warped(self, geometry: Geometry) -> "Trail":
        return Trail(geometry._replace(orientation=self.geometry.orientation))
