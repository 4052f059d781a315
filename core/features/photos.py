"""Which image a feature stores and at what size, whatever form it is then stored in."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Literal, Self

import pydantic

from shardmill import images
from shardmill.errors import BadRowError, UsageError, suggest
from shardmill.features.base import (
    Context,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    Shape,
    StoredAs,
    Tensor,
)
from shardmill.features.pictures import PictureFeature, misshapen, sides_of
from shardmill.images.settings import Filter, Form, ImageSettings
from shardmill.model.columns import FILE
from shardmill.model.settings import ImageChannels, ImageDepth, ImageSize, ValueRange

if TYPE_CHECKING:
    from shardmill.features.resizing import Resizing
    from shardmill.images.annotations import Trail
    from shardmill.images.picture import Picture


class PhotoFeature(PictureFeature):
    """Says which image is stored, and at what size.

    Attributes:
        resize_from: the key of an earlier sized image to resize, in place of the row's image.
        column: names a further image's file. Only that has its own `channels`, `depth` or `range`.
    """

    size: ImageSize | None = None
    filter: Filter | None = None
    resize_from: str | None = None
    column: str | None = None
    channels: ImageChannels | None = None
    depth: ImageDepth | None = None
    range: ValueRange | None = None

    @pydantic.model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.column and self.resize_from:
            raise ValueError("column and resize_from both say which image this is; give one")
        if not self.column and (own := [key for key in Form._fields if getattr(self, key)]):
            raise ValueError(
                f"only an image with a `column` has its own {own[0]}; for the row's image, give "
                f"{own[0]} beside `features`"
            )
        return self

    @property
    def file_columns(self) -> tuple[str, ...]:
        return (self.column,) if self.column else ()

    @property
    def is_resizable(self) -> bool:
        return self.size is None

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        return value if self.size else resizing.blended(value)

    def settings(self, spec: ImageSettings) -> ImageSettings:
        """The spec's, under its own. A range that was meant for another depth does not pass."""
        if not (self.size or self.column):
            return spec
        return spec._replace(
            resize=self.size or spec.resize,
            filter=self.filter or spec.filter,
            channels=self.channels or spec.channels,
            depth=self.depth or spec.depth,
            range=self.range or (None if self.depth else spec.range),
        )

    def filter_used(self, images: ImageSettings) -> Filter | None:
        resizes = self.size or (self.column and images.resize)
        return self.settings(images).filter if resizes else None

    def annotation(self, field: Field, ingredients: Ingredients) -> Trail:
        return images.annotations.Trail(ingredients.picture.turn)

    def _settle(self, key: str, context: Context) -> tuple[str, Shape]:
        """Gives the dtype and the shape."""
        from shardmill.features.probe import stored_kind

        context.require("images", key)
        origin = self._origin(key, context)
        dtype, channels = stored_kind(origin.column, origin.settings(context.images), context)
        return dtype, (*sides_of(self.settings(context.images)), channels)

    def _origin(self, key: str, context: Context) -> PhotoFeature:
        """The feature whose file this one's pixels come from."""
        if not self.resize_from:
            return self
        sized = {name: each for name, each in photos_before(key, context).items() if each.size}
        if self.size is None or self.resize_from not in sized:
            raise UsageError(
                f"features.{key}.resize_from is {self.resize_from!r}. It must name an earlier "
                f"image, and both need a size. {suggest(str(self.resize_from), sized)}"
            )
        return sized[self.resize_from]._origin(self.resize_from, context)

    def _picture(self, field: Field, ingredients: Ingredients) -> Picture:
        """Gives it in the field's type, and leaves it for the features that follow."""
        if self.column:
            settings = self.settings(ingredients.images)
            picture = self._further(self.column, field.key, settings, ingredients)
            picture = _conformed(picture, field, settings)
        else:
            origin, settings = self.resize_from, ingredients.images
            picture = ingredients.pictures[origin] if origin else ingredients.picture
            picture = _conformed(picture, field, settings)
            if size := self.size:
                if picture.shape[2:] not in (field.shape[2:], (1,)):
                    raise misshapen(field, picture.shape, ingredients)
                filter = self.filter or settings.filter
                picture = images.picture.fitted(picture, size, filter, settings)
        ingredients.pictures[field.key] = picture
        return picture

    def _further(
        self, column: str, key: str, settings: ImageSettings, ingredients: Ingredients
    ) -> Picture:
        path = ingredients.row[FILE + column]
        if path == ingredients.row["path"] and settings == ingredients.images:
            return ingredients.picture
        data, trail = ingredients.file(column), ingredients.picture.annotations[key]
        assert isinstance(trail, images.annotations.Trail)
        try:
            picture = images.picture.open_alike(
                data, settings, trail.geometry, own_size=self.size is not None
            )
        except BadRowError as error:
            raise BadRowError(error.reason, f"{path} ({key!r}): {error.detail}") from None
        ingredients.losses[key] = picture.losses
        return picture


class ImageSizeFeature(Feature):
    """A dimension of the row's image after `resize`, and before any feature's own `size`.

    Attributes:
        image: the key of an earlier image, to measure that as it is stored.
    """

    type: Literal["image_size"] = "image_size"
    of: Literal["height", "width", "channels"]
    image: str | None = None

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        if self.image and self.image not in (earlier := photos_before(key, context)):
            raise UsageError(
                f"features.{key}.image is {self.image!r}. It must name an earlier image. "
                + suggest(self.image, earlier)
            )
        return [Field(key, self, "int64")]

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs("int64")

    def encode(self, field: Field, ingredients: Ingredients) -> int:
        picture = ingredients.pictures[self.image] if self.image else ingredients.picture
        if self.of == "channels":
            return picture.channels
        return picture.shape[0 if self.of == "height" else 1]

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        follows = self.of != "channels" and self.image in (None, *resizing.photos)
        return resizing.new_side(self.of) if follows else value

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        return {} if self.image else {self.of: int(record[field.key][0])}


def photos_before(key: str, context: Context) -> dict[str, PhotoFeature]:
    earlier = list(context.features.items())[: list(context.features).index(key)]
    return {name: each for name, each in earlier if isinstance(each, PhotoFeature)}


def _conformed(picture: Picture, field: Field, settings: ImageSettings) -> Picture:
    """Rejects a file that is unlike those from which the field was settled."""
    if picture.pixels is None:
        return picture
    if settings.channels == "all" and picture.shape[2] != field.shape[2]:
        raise BadRowError(
            "unsupported",
            f"{field.key!r} has {picture.shape[2]} channels here, and {field.shape[2]} in the "
            "first rows; give --channels 1, 3 or 4 to make them alike",
        )
    if field.dtype == "uint8" or field.dtype == picture.pixels.dtype:
        return picture
    if (pixels := images.conversion.exactly(picture.pixels, field.dtype)) is None:
        raise BadRowError(
            "unsupported",
            f"{field.key!r} has {images.conversion.describe_values(picture.pixels)} here, which "
            f"the {field.dtype} of the first rows cannot hold; "
            + ("convert it" if settings.depth == "float" else "give --depth float"),
        )
    return dataclasses.replace(picture, pixels=pixels, original=None)
