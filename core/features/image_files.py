"""The features that store an image as a JPEG or a PNG file, at one size or at several."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Literal

import pydantic

from shardmill import images
from shardmill.errors import UsageError
from shardmill.features.base import Context, Feature, Field, Ingredients, ParsedRecord, Tensor
from shardmill.features.copies import cannot_follow, is_named_as_mask
from shardmill.features.photos import PhotoFeature, photos_before
from shardmill.features.pictures import EncodedFeature, as_read, require_shape
from shardmill.features.pixels import PixelsFeature
from shardmill.images.settings import Filter, Form, ImageSettings, fits_png
from shardmill.model.settings import ImageFormat, ImageSize, Settings
from shardmill.wording import counted

if TYPE_CHECKING:
    from shardmill.features.resizing import Resizing

_PHOTO_KEYS = [name for name in PhotoFeature.model_fields if name != "type"]


class _CompressedFeature(EncodedFeature):
    """Its keys come before a photo's in dataset.json, whose fingerprint heeds their order."""

    format: ImageFormat | None = None
    quality: int | None = pydantic.Field(None, ge=1, le=100)


class ImageFeature(PhotoFeature, _CompressedFeature):
    """An image as a file, untouched where it can be. What no PNG can hold becomes `pixels`."""

    type: Literal["image"] = "image"

    @property
    def needs_pixels(self) -> bool:
        return self.size is not None and not self.column

    def lay_out(self, key: str, context: Context) -> list[Field]:
        (dtype, shape), options = self._settle(key, context), context.images
        form = Form.of(self._origin(key, context).settings(options))
        # The spec's format is for photos, and does not bind an image with a depth of its own.
        format = self.format or (None if self.depth else options.format)
        may_be_png = fits_png(dtype, shape[2])
        may_be_jpeg = dtype == "uint8" and shape[2] in (1, 3)
        if format and not (may_be_jpeg if format == "jpeg" else may_be_png):
            raise UsageError(
                f"The feature {key!r} is {dtype} with {counted(shape[2] or 0, 'channel')}, which "
                f"TensorFlow cannot decode from a {format.upper()}. Leave out --format, and any "
                f"preset that sets it, to store it {'as a PNG' if may_be_png else 'raw'}."
            )
        if not may_be_png:
            raw = PixelsFeature(**{name: getattr(self, name) for name in _PHOTO_KEYS})
            return raw.fields(key, dtype, shape, context)
        settled = {
            "format": format or (("jpeg" if self.size else None) if form.is_photo else "png"),
            "quality": self.quality or options.quality,
            "filter": (self.filter or options.filter) if self.size or self.column else None,
        }
        return [Field(key, self.model_copy(update=settled), dtype, shape)]

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        assert self.quality is not None
        picture = self._picture(field, ingredients)
        require_shape(field, as_read(picture.shape, field), ingredients)
        data = images.picture.encode_picture(picture, self.format, self.quality)
        if not (self.column or ingredients.image_file):
            ingredients.image_file = data
        return data

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        # A further image that was never laid out was found in somebody's records.
        if not self.column or self.quality:
            return super().resized(field, value, resizing)
        if is_named_as_mask(field.key):
            return resizing.nearest(value)
        raise cannot_follow(field.key, "may be a photo or a mask")

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        if self.size or self.column:
            return {}
        return super().dimensions(field, record) | {"channels": field.shape[2] or 3}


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

    def filter_used(self, images: ImageSettings) -> Filter | None:
        return self.filter or images.filter

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        names = list(self.levels)
        origins = [None, *names] if self.chain else [None] * len(names)
        levels = {
            name: ImageFeature(**dict(self.levels[name]), filter=self.filter, resize_from=origin)
            for name, origin in zip(names, origins, strict=False)
        }
        inner = dataclasses.replace(context, features=levels)
        return [field for name, image in levels.items() for field in image.lay_out(name, inner)]


def follows_image_file(key: str, context: Context) -> bool:
    """Whether the row's image is stored as a file by the time that this key is encoded."""
    earlier = photos_before(key, context).items()
    own = ((k, each) for k, each in earlier if isinstance(each, ImageFeature) and not each.column)
    return any(isinstance(each.lay_out(k, context)[0].feature, ImageFeature) for k, each in own)
