"""The features that are made from the row's picture."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import pydantic

from shardmill import images
from shardmill.errors import BadRowError, UsageError, suggest
from shardmill.features.base import Context, Feature, Field, Ingredients, Shape, StoredAs, Tensor
from shardmill.images.settings import Filter
from shardmill.model.settings import ImageFormat, ImageSize, Settings

if TYPE_CHECKING:
    from shardmill.tfrecord.encoding import Value
    from shardmill.tfrecord.messages import Values


class EncodedFeature(Feature):
    """Decodes a key that holds an image file."""

    def decode(self, field: Field, record: Mapping[str, Values]) -> Any:
        return images.decode.decode_pixels(record[field.key][0], field.shape[2] or 3)

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        pixels = tf.io.decode_image(record[field.key], field.shape[2], expand_animations=False)
        return tf.ensure_shape(pixels, field.shape)


class ImageFeature(EncodedFeature):
    """The row's image as a file: untouched where it can be, and at a size of its own if given.

    Attributes:
        resize_from: the key of an earlier sized image to resize, in place of the row's image.
    """

    type: Literal["image"] = "image"
    format: ImageFormat | None = None
    quality: int | None = pydantic.Field(None, ge=1, le=100)
    size: ImageSize | None = None
    filter: Filter | None = None
    resize_from: str | None = None

    @property
    def needs_pixels(self) -> bool:
        return self.size is not None

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        if self.resize_from and key in context.features:
            self._check_origin(key, context)
        options = context.images
        settled = {
            "format": self.format or options.format or ("jpeg" if self.size else None),
            "quality": self.quality or options.quality,
            "filter": (self.filter or options.filter) if self.size else None,
        }
        shape: Shape = context.image_shape
        if self.size:
            sized = options._replace(resize=self.size)
            shape = Context(context.manifest, sized, context.features).image_shape
        return [Field(key, self.model_copy(update=settled), "uint8", shape)]

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        assert self.quality is not None
        if self.size is None:
            return images.picture.encode_picture(ingredients.picture, self.format, self.quality)
        assert self.format is not None and self.filter is not None
        origin = ingredients.levels[self.resize_from] if self.resize_from else ingredients.pixels
        pixels = images.geometry.fit_pixels(origin, self.size, ingredients.images.fit, self.filter)
        ingredients.levels[field.key] = pixels
        return images.encode.encode_pixels(pixels, self.format, self.quality)

    def _check_origin(self, key: str, context: Context) -> None:
        earlier = list(context.features)[: list(context.features).index(key)]
        sized = [name for name in earlier if getattr(context.features[name], "size", None)]
        if self.size is None or self.resize_from not in sized:
            raise UsageError(
                f"features.{key}.resize_from is {self.resize_from!r}. It must name an earlier "
                f"image, and both need a size. {suggest(str(self.resize_from), sized)}"
            )


class Level(Settings):
    size: ImageSize
    format: ImageFormat | None = None
    quality: int | None = pydantic.Field(None, ge=1, le=100)


class PyramidFeature(Feature):
    """Becomes one sized `ImageFeature` a level, under the level's name.

    Attributes:
        chain: resize each level from the one before, and not from the row's image.
    """

    type: Literal["pyramid"] = "pyramid"
    levels: dict[str, Level] = pydantic.Field(min_length=1)
    filter: Filter | None = None
    chain: bool = False

    @property
    def needs_pixels(self) -> bool:
        return True

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        inner = Context(context.manifest, context.images, {})
        fields: list[Field] = []
        for name, level in self.levels.items():
            origin = fields[-1].key if self.chain and fields else None
            image = ImageFeature(**dict(level), filter=self.filter, resize_from=origin)
            fields += image.lay_out(name, inner)
        return fields


class PixelsFeature(Feature):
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
        sizes = {
            f.of: name for name, f in context.features.items() if isinstance(f, ImageSizeFeature)
        }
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


class MaskFeature(EncodedFeature):
    """The mask from `mask_column`, as a one-channel PNG with the image's geometry."""

    type: Literal["mask"] = "mask"

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        if context.manifest.rows["mask_path"].null_count == len(context.manifest.rows):
            raise UsageError(
                f"The feature {key!r} is a mask, but no row has one. Give --mask-column."
            )
        return [Field(key, self, "uint8", (*context.image_shape[:2], 1))]

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        if (mask := ingredients.picture.mask_values()) is None:
            raise BadRowError("bad_mask", "the row names no mask")
        return images.encode.encode_mask(mask)


class ImageSizeFeature(Feature):
    """A dimension of the row's image after `resize`, and before any feature's own `size`."""

    type: Literal["image_size"] = "image_size"
    of: Literal["height", "width", "channels"]

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        return [Field(key, self, "int64")]

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs("int64")

    def encode(self, field: Field, ingredients: Ingredients) -> int:
        if self.of == "channels":
            return ingredients.images.channels
        return ingredients.picture.height if self.of == "height" else ingredients.picture.width
