"""Which features a source's records get."""

from collections.abc import Callable

import pyarrow as pa

from shardmill import features
from shardmill.features import Feature
from shardmill.features.masks import mask_keys
from shardmill.model.blobs import MASK
from shardmill.model.columns import COLUMN
from shardmill.model.rows import Listing
from shardmill.sources.arrays.layout import default_arrays, with_array_shape
from shardmill.sources.labels.colours import given_colours
from shardmill.spec import Spec
from shardmill.wording import folded


def listed_features(listing: Listing, spec: Spec) -> dict[str, Feature]:
    """The spec's features or the default ones, and those that its other keys add."""
    listed: dict[str, Feature] = dict(spec.features or _default_features(listing))
    listed = with_array_shape(listed, listing, spec)
    has_own = MASK in (each.blob_name(key) for key, each in listed.items())
    if (spec.mask_column or spec.masks) and not has_own:
        _add(listed, "mask", features.MaskFeature())
    # Any other mask mostly holds other classes, so it says its colours itself.
    if (masks := mask_keys(listed)) and (given := given_colours(spec)):
        listed[masks[0]] = listed[masks[0]].model_copy(update=given._asdict())
    read = {name for each in listed.values() for name in each.columns_read}
    everything = spec.columns == ("all",)
    for name in listing.stored_columns:
        asked = everything or name.casefold() in map(str.casefold, spec.columns)
        if (asked or not spec.wants_spare_columns) and name not in read:
            is_text = pa.types.is_string(listing.rows[COLUMN + name].type)
            kind = features.TextFeature if is_text else _typed_kind(listing, name)
            _add(listed, name, kind(column=name))
    exact = set(map(folded, spec.float64))
    for name in listing.stored_columns:
        if folded(name) in exact:
            _store_exactly(listed, name, _typed_kind(listing, name))
    return listed


def _typed_kind(listing: Listing, column: str) -> Callable[..., Feature]:
    holds_lists = pa.types.is_large_list(listing.rows[COLUMN + column].type)
    return features.ListFeature if holds_lists else features.NumberFeature


def _store_exactly(listed: dict[str, Feature], column: str, kind: Callable[..., Feature]) -> None:
    """Makes the column's numbers float64 where their dtype is open, or else adds one."""
    exact = kind(column=column, dtype="float64")
    unsettled = kind(column=column)
    listed |= {key: exact for key, each in listed.items() if each == unsettled}
    if exact not in listed.values():
        _add(listed, column, exact)


def _default_features(listing: Listing) -> dict[str, Feature]:
    listed: dict[str, Feature] = {}
    if listing.blobs.has_images:
        listed["image"] = features.ImageFeature()
        listed["height"] = features.ImageSizeFeature(of="height")
        listed["width"] = features.ImageSizeFeature(of="width")
        listed["id"] = features.TextFeature(of="id")
        if listing.label_type != "none":
            listed["label"] = features.LabelFeature()
    for name, feature in default_arrays(listing, listed):
        _add(listed, name, feature)
    return listed


def _add(listed: dict[str, Feature], key: str, feature: Feature) -> None:
    # A listing often has `id`, `height` or `width` of its own, beside the record's.
    while key in listed:
        key = f"column/{key}"
    listed[key] = feature
