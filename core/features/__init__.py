"""The feature types that a spec can list. Each file holds all there is to one type."""

from typing import Annotated, get_args

import pydantic

from shardmill.features.base import Feature
from shardmill.features.pictures import (
    ImageFeature,
    ImageSizeFeature,
    MaskFeature,
    PixelsFeature,
    PyramidFeature,
)
from shardmill.features.values import (
    ArrayFeature,
    AttributesFeature,
    LabelFeature,
    NumberFeature,
    TextFeature,
)

__all__ = [
    "TYPES",
    "AnyFeature",
    "ArrayFeature",
    "AttributesFeature",
    "ImageFeature",
    "ImageSizeFeature",
    "LabelFeature",
    "MaskFeature",
    "NumberFeature",
    "PixelsFeature",
    "PyramidFeature",
    "TextFeature",
]

_Feature = (
    ArrayFeature
    | AttributesFeature
    | ImageFeature
    | ImageSizeFeature
    | LabelFeature
    | MaskFeature
    | NumberFeature
    | PixelsFeature
    | PyramidFeature
    | TextFeature
)
AnyFeature = Annotated[_Feature, pydantic.Field(discriminator="type")]
TYPES: dict[str, type[Feature]] = {
    each.model_fields["type"].default: each for each in get_args(_Feature)
}
