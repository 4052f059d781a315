"""The feature that stores an image value by value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from shardmill import images
from shardmill.errors import UsageError
from shardmill.features.base import (
    Context,
    Field,
    Ingredients,
    ParsedRecord,
    Shape,
    StoredAs,
    Tensor,
    TfdsForm,
    shape_text,
)
from shardmill.features.photos import ImageSizeFeature, PhotoFeature
from shardmill.features.pictures import misshapen, require_shape

if TYPE_CHECKING:
    from shardmill.images.raster import Raster
    from shardmill.tfrecord.example import Value


class PixelsFeature(PhotoFeature):
    """Every value, row-major and little-endian. However they are stored, readers get RGB order.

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
        dtype, shape = self._settle(key, context)
        has_sizes = self.size or self.column or {"height", "width"} <= _size_keys(context).keys()
        if None in shape and not has_sizes:
            raise UsageError(
                f"The pixels in {key!r} could not be read back without their shape. Add "
                "image_size features for height and width, or resize to a fixed size."
            )
        if self.store == "int64" and dtype.startswith("float"):
            raise UsageError(f"The pixels in {key!r} are {dtype}. Give them `store: bytes`.")
        if self.order == "bgr" and shape[2] not in (1, 3):
            raise UsageError(f"The pixels in {key!r} have {shape[2]} channels. Give `order: rgb`.")
        return self.fields(key, dtype, shape, context)

    def fields(self, key: str, dtype: str, shape: Shape, context: Context) -> list[Field]:
        """Its own and, if the record has none and needs one, a key for the height."""
        height_key = _size_keys(context, key if self.size or self.column else None).get("height")
        added = []
        if height_key is None and None in shape:
            height_key = f"{key}/height"
            added = [Field(height_key, ImageSizeFeature(of="height", image=key), "int64")]
        return [
            Field(key, self.model_copy(update={"height_key": height_key}), dtype, shape),
            *added,
        ]

    def format_version(self, field: Field) -> int:
        return 2 if self.size else super().format_version(field)

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs("bytes") if self.store == "bytes" else StoredAs("int64", None)

    def encode(self, field: Field, ingredients: Ingredients) -> Value:
        import cv2

        pixels = images.picture.pixels_of(self._picture(field, ingredients))
        require_shape(field, pixels.shape, ingredients)
        if pixels.dtype != field.dtype and (self.store == "bytes" or pixels.dtype.kind == "f"):
            fault = f"its values are {pixels.dtype}"
            raise misshapen(field, pixels.shape, ingredients, fault, f"Make them {field.dtype}.")
        if self.order == "bgr" and pixels.shape[2] == 3:
            is_bytes = pixels.dtype == "uint8"
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if is_bytes else pixels[..., ::-1]
        return pixels.tobytes() if self.store == "bytes" else pixels

    def keys_read(self, field: Field) -> tuple[str, ...]:
        return (field.key, self.height_key) if self.height_key else (field.key,)

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        import numpy as np

        flat, height = self._flat(field, record)
        pixels = flat.reshape(height, -1, field.shape[2] or 3)
        return np.array(pixels[..., :: -1 if self.order == "bgr" else 1], field.dtype, order="C")

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        convert = tf.io.decode_raw if self.store == "bytes" else tf.cast
        height = field.shape[0] or record[str(self.height_key)]
        flat = convert(record[field.key], tf.as_dtype(field.dtype))
        pixels = tf.reshape(flat, (height, -1, field.shape[2]))
        if self.order == "bgr":
            pixels = tf.reverse(pixels, axis=[2])
        return tf.ensure_shape(pixels, field.shape)

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        try:
            flat, height = self._flat(field, record)
        except ValueError:
            return f"{field.key!r} does not hold a whole number of {field.dtype} values"
        column = height * (field.shape[2] or 3)
        width = field.shape[1] or len(flat) // (column or 1)
        if height > 0 and width > 0 and len(flat) == column * width:
            return None
        shape = shape_text((height, *field.shape[1:]))
        return f"{field.key!r} has {len(flat):,} values, which do not make the shape {shape}"

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        if self.size or self.column:
            return {}
        flat, height = self._flat(field, record)
        channels = field.shape[2] or 3
        return {"height": height, "width": len(flat) // (height * channels), "channels": channels}

    def tfds_form(self, field: Field) -> TfdsForm:
        caveat = f"TFDS gives {field.key!r} as it is stored, in BGR order."
        return TfdsForm(caveat=caveat if self.order == "bgr" else None)

    def _flat(self, field: Field, record: ParsedRecord) -> tuple[Raster, int]:
        """The stored values, and the picture's height."""
        import numpy as np

        values = record[field.key]
        flat = np.frombuffer(values[0], field.dtype) if isinstance(values, list) else values
        return flat, field.shape[0] or int(record[str(self.height_key)][0])


def _size_keys(context: Context, image: str | None = None) -> dict[str, str]:
    sizes = ((key, f) for key, f in context.features.items() if isinstance(f, ImageSizeFeature))
    return {feature.of: key for key, feature in sizes if feature.image == image}
