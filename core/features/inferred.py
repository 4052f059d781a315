"""Describes records that came with no description, and says which keys follow their image."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from shardmill.features.base import Feature, Field, Shape
from shardmill.features.copies import DTYPES, KeptFeature
from shardmill.features.image_files import ImageFeature
from shardmill.features.masks import MaskFeature
from shardmill.features.photos import ImageSizeFeature
from shardmill.features.values import LabelFeature, TextFeature
from shardmill.model.schema import KeySummary, Schema

_WHOLE_RECORD = "record"
_OF_THE_FILE = ("format", "sha256")
# Past this, the keys are data, and dataset.json would grow with the records.
_MOST_KEYS = 10_000


def inferred_fields(
    schema: Schema,
    image: str | None,
    label: str | None,
    *,
    with_sizes: bool = True,
    is_sample: bool = False,
) -> list[Field]:
    """Records that no one parser could read are one key of bytes.

    Args:
        with_sizes: whether images that all have one size are said to have it.
        is_sample: whether there are further records, whose image may have colours.
    """
    keys, lists, total = schema.features, schema.lists, schema.kinds.total()
    every = [*keys.values(), *lists.values()]
    is_regular = not (schema.kinds["other"] or keys.keys() & lists) and 0 < len(every) <= _MOST_KEYS
    if not is_regular or any(len(each.types) > 1 for each in every):
        return [Field(_WHOLE_RECORD, KeptFeature(of="record"), "string")]
    fields = []
    for key in sorted(keys, key=lambda key: (key != image, key)):
        summary, optional = keys[key], keys[key].records < total
        dtype, shape = _dtype(summary), (None,) if "object" in key else _shape(summary)
        if not (optional or shape) and (
            picture := _picture(summary, with_sizes, is_sample and key == image)
        ):
            fields.append(Field(key, ImageFeature(column=None if key == image else key), *picture))
        elif key == label and not (optional or shape) and dtype != "string":
            fields.append(Field(key, LabelFeature(), dtype))
        else:
            fields.append(
                Field(key, KeptFeature(optional=optional, is_label=key == label), dtype, shape)
            )
    for key, summary in sorted(lists.items()):
        steps = KeptFeature(of="steps", optional=summary.records < total)
        fields.append(Field(key, steps, _dtype(summary), (None, *_shape(summary))))
    return fields


def _dtype(summary: KeySummary) -> str:
    return DTYPES[next(iter(summary.types), "bytes")]


def _shape(summary: KeySummary) -> Shape:
    least, most = summary.extents.get("length", (0, 0))
    return (None,) if least != most or not most else () if most == 1 else (most,)


def _picture(
    summary: KeySummary, with_sizes: bool, may_be_colour: bool
) -> tuple[str, Shape] | None:
    """The dtype and the shape, if TensorFlow can decode them all alike."""
    forms = summary.forms
    if (
        not forms
        or summary.contents.keys() - {"jpeg", "png"}
        or len({f.is_deep for f in forms}) > 1
    ):
        return None
    # TensorFlow does not turn a picture upright.
    is_fixed = with_sizes and not any(each.is_turned for each in forms)
    extents = (summary.extents[side] for side in ("height", "width"))
    sides = [least if least == most and is_fixed else None for least, most in extents]
    channels = 1 if all(each.is_grey for each in forms) and not may_be_colour else 3
    return "uint16" if next(iter(forms)).is_deep else "uint8", (*sides, channels)


def fitted_to(earlier: Sequence[Field], fields: Sequence[Field]) -> list[Field]:
    """Loosens the description of further records, so that it fits a dataset's too."""
    known = {field.key: field for field in earlier}
    return [covering(known[f.key], f) or f if f.key in known else f for f in fields]


def covering(old: Field, new: Field) -> Field | None:
    """A field that describes the values of both, if there is one."""
    if old == new:
        return old
    if old.dtype != new.dtype:
        return None
    pairs = zip(old.shape, new.shape, strict=False)
    shape = tuple(was if was == now else None for was, now in pairs)
    if isinstance(old.feature, ImageFeature):
        is_alike = old.feature == new.feature and old.shape[2] == new.shape[2]
        return dataclasses.replace(old, shape=shape) if is_alike else None
    was, now = _as_kept(old.feature), _as_kept(new.feature)
    if not (was and now) or (was.of, was.is_label) != (now.of, now.is_label):
        return None
    if old.shape != new.shape:
        shape = (None, None) if was.of == "steps" else (None,)
    return Field(
        old.key, was.model_copy(update={"optional": was.optional or now.optional}), old.dtype, shape
    )


def _as_kept(feature: Feature) -> KeptFeature | None:
    if isinstance(feature, LabelFeature):
        return KeptFeature(is_label=True)
    return feature if isinstance(feature, KeptFeature) else None


def remade_features(
    fields: Sequence[Field], image: str, mask: str | None, describing: Mapping[str, str]
) -> dict[str, Feature]:
    """Those that change with the image. `describing` says of some keys what they give of it."""
    own = {field.key: field.feature for field in fields}
    format = old.format if isinstance(old := own[image], ImageFeature) else None
    remade: dict[str, Feature] = {image: ImageFeature(format=format)}
    if mask:
        names = old.names if isinstance(old := own[mask], MaskFeature) else None
        remade[mask] = MaskFeature(names=names)
    for key, feature in own.items():
        is_size = isinstance(feature, ImageSizeFeature) and not feature.image
        if is_size or (isinstance(feature, TextFeature) and feature.of in _OF_THE_FILE):
            remade[key] = feature
        elif isinstance(feature, KeptFeature) and (what := describing.get(key)):
            kind = TextFeature if what in _OF_THE_FILE else ImageSizeFeature
            remade[key] = kind.model_validate({"of": what})
    return remade


def own_mask_key(fields: Sequence[Field]) -> str | None:
    for field in fields:
        if isinstance(mask := field.feature, MaskFeature) and not (mask.column or mask.size):
            return field.key
    return None


def unfollowing_keys(fields: Sequence[Field], remade: Mapping[str, Feature]) -> Iterator[str]:
    """Those that hold further pictures, which stay as they are."""
    pictures = (
        f for f in fields if f.feature.summary == "photo" or isinstance(f.feature, MaskFeature)
    )
    return (field.key for field in pictures if field.key not in remade)
