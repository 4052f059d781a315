"""The feature types that a spec can list. Importing this registers shardmill's own."""

from shardmill.features.arrays import ArrayFeature
from shardmill.features.base import TYPES, AnyFeature, Feature
from shardmill.features.pictures import ImageFeature, ImageSizeFeature, MaskFeature
from shardmill.features.values import LabelFeature, NumberFeature, TextFeature

__all__ = [
    "TYPES",
    "AnyFeature",
    "ArrayFeature",
    "Feature",
    "ImageFeature",
    "ImageSizeFeature",
    "LabelFeature",
    "MaskFeature",
    "NumberFeature",
    "TextFeature",
]
