"""A segmentation mask."""

from typing import Literal

from shardmill import images
from shardmill.errors import BadRowError, UsageError
from shardmill.features.base import Context, Field, Ingredients
from shardmill.features.image import EncodedFeature


class Mask(EncodedFeature):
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
        return images.codec.encode_mask(mask)
