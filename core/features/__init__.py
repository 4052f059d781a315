"""The feature types that a spec can list. Importing this registers shardmill's own."""

from shardmill.features.arrays import ArrayFeature
from shardmill.features.base import TYPES, AnyFeature, Feature
from shardmill.features.copies import KeptFeature
from shardmill.features.image_files import ImageFeature
from shardmill.features.lists import ListFeature
from shardmill.features.masks import MaskFeature
from shardmill.features.objects import (
    BoxFeature,
    ClassMaskFeature,
    KeypointFeature,
    ObjectFeature,
    ObjectMaskFeature,
)
from shardmill.features.photos import ImageSizeFeature
from shardmill.features.values import LabelFeature, NumberFeature, TextFeature

__all__ = [
    "TYPES",
    "AnyFeature",
    "ArrayFeature",
    "BoxFeature",
    "ClassMaskFeature",
    "Feature",
    "ImageFeature",
    "ImageSizeFeature",
    "KeptFeature",
    "KeypointFeature",
    "LabelFeature",
    "ListFeature",
    "MaskFeature",
    "NumberFeature",
    "ObjectFeature",
    "ObjectMaskFeature",
    "TextFeature",
]
