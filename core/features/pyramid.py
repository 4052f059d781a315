"""One image at several sizes."""

from typing import Literal

import pydantic

from shardmill.features.base import Context, Feature, Field
from shardmill.features.image import Image
from shardmill.images.settings import Filter
from shardmill.model.settings import ImageFormat, ImageSize, Settings


class Level(Settings):
    size: ImageSize
    format: ImageFormat | None = None
    quality: int | None = pydantic.Field(None, ge=1, le=100)


class Pyramid(Feature):
    """Becomes one sized `Image` a level, under the level's name.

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
            image = Image(**dict(level), filter=self.filter, resize_from=origin)
            fields += image.lay_out(name, inner)
        return fields
