"""The stretch of a decoded record to another size, in TensorFlow's graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardmill.images.settings import Size

Tensor = Any


@dataclass(frozen=True)
class Resizing:
    """What `Feature.resized` is given.

    Attributes:
        record: the decoded values, at their stored size.
        photos: the keys of those that are stretched. Objects are drawn on the first.
        places: the keys whose names say that they are coordinates.
    """

    size: Size
    record: Mapping[str, Tensor]
    photos: list[str]
    places: Collection[str]
    tf: Any

    def old_side(self, side: str) -> Tensor:
        """Takes "height" or "width"."""
        return self.tf.shape(self.record[self.photos[0]], self.tf.int64)[int(side == "width")]

    def new_side(self, side: str) -> Tensor:
        return self.tf.constant(getattr(self.size, side), self.tf.int64)

    def scaled(self, values: Tensor, *sides: str) -> Tensor:
        """Takes float32 lengths along one side, or areas along both."""
        # In float64, so that a box that ends at the edge still does.
        exact = self.tf.cast(values, self.tf.float64)
        for side in sides:
            exact *= self.new_side(side) / self.old_side(side)
        return self.tf.cast(exact, values.dtype)

    def blended(self, pixels: Tensor) -> Tensor:
        tf = self.tf
        floats = tf.image.resize(pixels, (self.size.height, self.size.width), antialias=True)
        if pixels.dtype.is_floating:
            return tf.cast(floats, pixels.dtype)
        return tf.saturate_cast(tf.round(floats), pixels.dtype)

    def nearest(self, values: Tensor, first_axis: int = 0) -> Tensor:
        """Makes up no value. Unlike `tf.image.resize`, it takes a stack of no masks."""
        tf = self.tf
        for axis, new in enumerate((self.size.height, self.size.width), first_axis):
            old = tf.shape(values, tf.int64)[axis]
            centres = tf.range(1, 2 * new, 2, dtype=tf.int64)
            values = tf.gather(values, centres * old // (2 * new), axis=axis)
        return values
