"""The keys of a dataset's records."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pydantic

from shardmill import features
from shardmill.errors import DataError
from shardmill.features.base import Feature, Field, Ingredients
from shardmill.features.image import EncodedFeature
from shardmill.images.settings import ImageSettings
from shardmill.model.blobs import Row
from shardmill.model.columns import COLUMN
from shardmill.model.rows import Listing
from shardmill.spec import Spec
from shardmill.tfrecord.example import Value
from shardmill.wording import folded

if TYPE_CHECKING:
    from shardmill.images.annotations import Annotation
    from shardmill.images.picture import Picture


@dataclass(frozen=True)
class Layout:
    fields: tuple[Field, ...]

    @property
    def has_encoded_images(self) -> bool:
        return any(isinstance(field.feature, EncodedFeature) for field in self.fields)

    @cached_property
    def image_key(self) -> str | None:
        """The key of the first encoded image."""
        field = self.first(features.Image)
        return field.key if field else None

    def first(self, *types: type[Feature]) -> Field | None:
        return next((field for field in self.fields if isinstance(field.feature, types)), None)

    def annotations(self, row: Row, picture: Picture) -> dict[str, Annotation]:
        drawn = (
            (field.key, field.feature.annotation(field, row, picture.turn))
            for field in self._annotated
        )
        return {key: annotation for key, annotation in drawn if annotation is not None}

    @cached_property
    def _annotated(self) -> list[Field]:
        return [f for f in self.fields if type(f.feature).annotation is not Feature.annotation]

    def encode(
        self, row: Row, images: ImageSettings, picture: Picture | None, arrays: Mapping[str, bytes]
    ) -> dict[str, Value]:
        ingredients = Ingredients(row, images, picture, arrays)
        return {field.key: field.feature.encode(field, ingredients) for field in self.fields}

    def describe(self) -> dict[str, dict[str, Any]]:
        """The `features` of dataset.json."""
        return {
            field.key: field.feature.model_dump(mode="json", exclude_none=True)
            | {"dtype": field.dtype, "shape": list(field.shape)}
            for field in self.fields
        }

    @classmethod
    def from_description(cls, description: Mapping[str, Mapping[str, Any]]) -> Layout:
        """The inverse of `describe`. Keys that it does not know are ignored."""
        fields = []
        for key, entry in description.items():
            try:
                kind = features.TYPES[entry["type"]]
                feature = kind(**{name: entry[name] for name in kind.model_fields if name in entry})
                fields.append(Field(key, feature, entry["dtype"], tuple(entry["shape"])))
            except (KeyError, TypeError, pydantic.ValidationError):
                raise DataError(
                    f"dataset.json describes the feature {key!r} as {entry}, which this version "
                    "of shardmill cannot read. Upgrade it."
                ) from None
        return cls(tuple(fields))


def listed_features(manifest: Listing, spec: Spec) -> dict[str, Feature]:
    """The spec's features or the default ones, and those that its other keys add."""
    listed: dict[str, Feature] = dict(spec.features or _default_features(manifest))
    if spec.mask_column and not any(isinstance(each, features.Mask) for each in listed.values()):
        _add(listed, "mask", features.Mask())
    read = {name for each in listed.values() for name in each.columns_read}
    everything = spec.columns == ("all",)
    for name in manifest.stored_columns:
        asked = everything or name.casefold() in map(str.casefold, spec.columns)
        if (asked or not spec.wants_spare_columns) and name not in read:
            is_text = pa.types.is_string(manifest.rows[COLUMN + name].type)
            _add(listed, name, (features.Text if is_text else features.Number)(column=name))
    exact = set(map(folded, spec.float64))
    for name in manifest.stored_columns:
        if folded(name) in exact:
            _store_exactly(listed, name)
    return listed


def _store_exactly(listed: dict[str, Feature], column: str) -> None:
    """Makes the column's numbers float64 where their dtype is open, or else adds one."""
    exact = features.Number(column=column, dtype="float64")
    listed |= {key: exact for key, each in listed.items() if each == features.Number(column=column)}
    if exact not in listed.values():
        _add(listed, column, exact)


def _default_features(manifest: Listing) -> dict[str, Feature]:
    if manifest.kind == "arrays":
        return {name: features.Array() for name in manifest.arrays[""]}
    listed: dict[str, Feature] = {
        "image": features.Image(),
        "height": features.ImageSize(of="height"),
        "width": features.ImageSize(of="width"),
        "id": features.Text(of="id"),
    }
    return listed | ({} if manifest.label_type == "none" else {"label": features.Label()})


def _add(listed: dict[str, Feature], key: str, feature: Feature) -> None:
    # A manifest often has `id`, `height` or `width` of its own, beside the record's.
    while key in listed:
        key = f"column/{key}"
    listed[key] = feature
