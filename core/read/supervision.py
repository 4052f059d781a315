"""Parts a record into what a model is given and what it should answer."""

from collections.abc import Callable, Mapping
from typing import Any

from shardmill import features
from shardmill.errors import UsageError
from shardmill.features.layout import Layout

TARGET_PREFIX = "out_"

Pairing = Callable[[Mapping[str, Any]], tuple[Any, ...]]


def supervised_view(layout: Layout) -> tuple[Layout, Pairing]:
    """Returns the fields that are needed, and a function from a record to its tuple."""
    image = layout.first(features.ImageFeature, features.PixelsFeature)
    if image is None:
        return layout, _inputs_and_targets
    kinds = (features.MaskFeature, features.LabelFeature, features.AttributesFeature)
    target = next(filter(None, map(layout.first, kinds)), None)
    if target is None:
        raise UsageError("This dataset has no labels or masks. Leave out supervised=True.")
    return Layout((image, target)), lambda record: (record[image.key], record[target.key])


def _inputs_and_targets(record: Mapping[str, Any]) -> tuple[Any, ...]:
    inputs = {key: value for key, value in record.items() if not key.startswith(TARGET_PREFIX)}
    targets = {key: value for key, value in record.items() if key.startswith(TARGET_PREFIX)}
    return tuple(group for group in (inputs, targets) if group)
