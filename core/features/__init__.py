"""The feature types that a spec can list. Importing this registers shardmill's own."""

from shardmill.features.base import TYPES, AnyFeature, Feature
from shardmill.features.lists import ListFeature
from shardmill.features.pictures import ImageFeature, ImageSizeFeature, MaskFeature
from shardmill.features.values import ArrayFeature, LabelFeature, NumberFeature, TextFeature

__all__ = [
    "TYPES",
    "AnyFeature",
    "ArrayFeature",
    "Feature",
    "ImageFeature",
    "ImageSizeFeature",
    "LabelFeature",
    "ListFeature",
    "MaskFeature",
    "NumberFeature",
    "TextFeature",
]
