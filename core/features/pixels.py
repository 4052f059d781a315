"""Decoded pixels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from shardmill.errors import UsageError
from shardmill.features.base import Context, Feature, Field, Ingredients, StoredAs, Tensor
from shardmill.features.image_size import ImageSize

if TYPE_CHECKING:
    from shardmill.tfrecord.example import Value, Values


class Pixels(Feature):
    """Every pixel value, row-major. However they are stored, readers get uint8 RGB.

    Attributes:
        height_key: where a reader finds the height, and so the shape. Found unaided.
    """

    type: Literal["pixels"] = "pixels"
    store: Literal["bytes", "int64"] = "bytes"
    order: Literal["rgb", "bgr"] = "rgb"
    height_key: str | None = None

    @property
    def needs_pixels(self) -> bool:
        return True

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        sizes = {f.of: name for name, f in context.features.items() if isinstance(f, ImageSize)}
        if None in context.image_shape and not {"height", "width"} <= set(sizes):
            raise UsageError(
                f"The pixels in {key!r} could not be read back without their shape. Add "
                "image_size features for height and width, or resize to a fixed size."
            )
        keys = {"height_key": sizes.get("height")}
        return [Field(key, self.model_copy(update=keys), "uint8", context.image_shape)]

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs("bytes") if self.store == "bytes" else StoredAs("int64", None)

    def encode(self, field: Field, ingredients: Ingredients) -> Value:
        import cv2

        pixels = ingredients.pixels
        if self.order == "bgr" and pixels.shape[2] == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        return pixels.tobytes() if self.store == "bytes" else pixels

    def keys_read(self, field: Field) -> tuple[str, ...]:
        return (field.key, self.height_key) if self.height_key else (field.key,)

    def decode(self, field: Field, record: Mapping[str, Values]) -> Any:
        import numpy as np

        values = record[field.key]
        flat = np.frombuffer(values[0], np.uint8) if isinstance(values, list) else values
        height = field.shape[0] or int(record[str(self.height_key)][0])
        pixels = flat.reshape(height, -1, field.shape[2] or 3)
        return np.array(pixels[..., ::-1] if self.order == "bgr" else pixels, np.uint8, order="C")

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        convert = tf.io.decode_raw if self.store == "bytes" else tf.cast
        height = field.shape[0] or record[str(self.height_key)]
        pixels = tf.reshape(convert(record[field.key], tf.uint8), (height, -1, field.shape[2]))
        if self.order == "bgr":
            pixels = tf.reverse(pixels, axis=[2])
        return tf.ensure_shape(pixels, field.shape)
