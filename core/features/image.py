"""An encoded image."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import pydantic

from shardmill import images
from shardmill.errors import UsageError, suggest
from shardmill.features.base import Context, Feature, Field, Ingredients, Shape, Tensor
from shardmill.images.settings import Filter
from shardmill.model.settings import ImageFormat, ImageSize

if TYPE_CHECKING:
    from shardmill.tfrecord.example import Values


class EncodedFeature(Feature):
    """Decodes a key that holds an image file."""

    def decode(self, field: Field, record: Mapping[str, Values]) -> Any:
        return images.codec.decode_pixels(record[field.key][0], field.shape[2] or 3)

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        pixels = tf.io.decode_image(record[field.key], field.shape[2], expand_animations=False)
        return tf.ensure_shape(pixels, field.shape)


class Image(EncodedFeature):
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
        return images.codec.encode_pixels(pixels, self.format, self.quality)

    def _check_origin(self, key: str, context: Context) -> None:
        earlier = list(context.features)[: list(context.features).index(key)]
        sized = [name for name in earlier if getattr(context.features[name], "size", None)]
        if self.size is None or self.resize_from not in sized:
            raise UsageError(
                f"features.{key}.resize_from is {self.resize_from!r}. It must name an earlier "
                f"image, and both need a size. {suggest(str(self.resize_from), sized)}"
            )
