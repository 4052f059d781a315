"""The feature that stores a segmentation mask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pydantic

from shardmill import images
from shardmill.errors import BadRowError, UsageError
from shardmill.features.base import (
    Context,
    Drawing,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    Tensor,
    shape_text,
)
from shardmill.features.pictures import EncodedFeature, misshapen, require_shape, sides_of
from shardmill.images.settings import MaskForm
from shardmill.model.columns import FILE
from shardmill.model.settings import Colour, ImageSize

if TYPE_CHECKING:
    from shardmill.features.resizing import Resizing
    from shardmill.images.annotations import ClassMask, Trail
    from shardmill.images.raster import Raster


class MaskFeature(EncodedFeature):
    """A mask as a one-channel PNG, with the image's geometry unless it has a size of its own.

    Attributes:
        column: names a further mask's file. Without it, this is the row's mask.
        colours: the class number that each colour stands for. From `classes`, if that has them.
        names: of the classes, by number.
    """

    type: Literal["mask"] = "mask"
    column: str | None = None
    size: ImageSize | None = None
    depth: Literal[8, 16] | None = None
    colours: dict[Colour, Annotated[int, pydantic.Field(ge=0, le=65535)]] | None = None
    names: tuple[str, ...] | None = None

    role = "target"
    precedence = 3
    summary = None
    legend = "A mask tints its image wherever it is not 0."

    @property
    def file_columns(self) -> tuple[str, ...]:
        return (self.column,) if self.column else ()

    def blob_name(self, key: str) -> str:
        from shardmill.model.blobs import MASK

        return FILE + self.column if self.column else MASK

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("images", key)
        if not (self.column or context.has_blob(self.blob_name(key))):
            raise UsageError(
                f"The feature {key!r} is a mask, but no row has one. Give --mask-column or --masks."
            )
        dtype = "uint8" if (self.depth or context.images.depth) == 8 else "uint16"
        if dtype == "uint8" and (highest := max((self.colours or {"": 0}).values())) > 255:
            raise UsageError(f"The mask {key!r} has the class number {highest}. Give --depth 16.")
        sides = sides_of(context.images._replace(resize=self.size or context.images.resize))
        return [Field(key, self, dtype, (*sides, 1))]

    def form(self, field: Field) -> MaskForm:
        return MaskForm(field.dtype, self.colours)

    def format_version(self, field: Field) -> int:
        return 2 if self.size else super().format_version(field)

    def annotation(self, field: Field, ingredients: Ingredients) -> ClassMask | Trail:
        turn = ingredients.picture.turn
        return images.annotations.Trail(turn) if self.size else self._open(field, ingredients)

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        mask = self._values(field, ingredients)
        require_shape(field, mask.shape, ingredients)
        if not self.size and mask.shape[:2] != ingredients.shape[:2]:
            fault = f"its picture is {shape_text(ingredients.shape)}"
            fix = "A step that changes the picture's size has to change its `mask` alike."
            raise misshapen(field, mask.shape, ingredients, fault, fix)
        if (values := images.conversion.exactly(mask, field.dtype)) is None:
            fault = f"it has {images.conversion.describe_values(mask)}"
            raise misshapen(field, mask.shape, ingredients, fault, f"Make them {field.dtype}.")
        return images.codec.encode_mask(values)

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        return value if self.size else resizing.nearest(value)

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        return {} if self.size else super().dimensions(field, record)

    def draw(self, field: Field, value: Any, photos: Sequence[Raster], side: int) -> Drawing:
        from shardmill.features.drawing import draw_mask

        return draw_mask(value, photos, side)

    def _values(self, field: Field, ingredients: Ingredients) -> Raster:
        geometry, fit = images.geometry, ingredients.images.fit
        if not self.column:
            if (values := ingredients.picture.mask_values()) is None:
                raise BadRowError("bad_mask", "the row names no mask")
            return geometry.fit_pixels(values, self.size, fit, "nearest") if self.size else values
        mask = ingredients.picture.annotations[field.key]
        if self.size and isinstance(trail := mask, images.annotations.Trail):
            mask = self._open(field, ingredients)
            size = geometry.size_of(mask.values)
            mask = mask.warped(geometry.place_alike(size, self.size, fit, trail.geometry))
        assert isinstance(mask, images.annotations.ClassMask)
        ingredients.losses[field.key] = mask.losses
        return mask.values

    def _open(self, field: Field, ingredients: Ingredients) -> ClassMask:
        data, picture = ingredients.file(str(self.column)), ingredients.picture
        trail = picture.annotations.get(field.key)
        turn = trail.geometry if isinstance(trail, images.annotations.Trail) else picture.turn
        try:
            return images.masks.open_mask(data, turn, self.form(field), any_size=bool(self.size))
        except BadRowError as error:
            place = ingredients.row[self.blob_name(field.key)]
            raise BadRowError(error.reason, f"{place} ({field.key!r}): {error.detail}") from None


def mask_keys(features: Mapping[str, Feature]) -> list[str]:
    """That of the row's own mask is first."""
    keys = (key for key, each in features.items() if isinstance(each, MaskFeature))
    return sorted(keys, key=lambda key: bool(features[key].file_columns))
