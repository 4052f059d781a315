"""The keys of a dataset's records, and what is done with all of them at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pydantic

from shardmill.errors import DataError, UsageError
from shardmill.features.base import (
    TARGET_PREFIX,
    TYPES,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    Role,
    Summary,
)
from shardmill.features.masks import MaskFeature
from shardmill.features.photos import ImageFeature
from shardmill.features.pictures import EncodedFeature
from shardmill.images.settings import ImageSettings, MaskForm
from shardmill.model.samples import Sample
from shardmill.tfrecord.example import Value, kind_of

if TYPE_CHECKING:
    from shardmill.images.annotations import Annotation
    from shardmill.images.losses import Loss
    from shardmill.images.picture import Picture

Pairing = Callable[[Mapping[str, Any]], tuple[Any, ...]]


@dataclass(frozen=True)
class Layout:
    fields: tuple[Field, ...]

    @property
    def has_encoded_images(self) -> bool:
        return any(isinstance(field.feature, EncodedFeature) for field in self.fields)

    @cached_property
    def image_key(self) -> str | None:
        """The key of the first encoded image that is the row's own."""
        images = (f for f in self.fields if isinstance(f.feature, ImageFeature))
        return next((field.key for field in images if not field.feature.file_columns), None)

    @cached_property
    def mask_form(self) -> MaskForm:
        """How the row's own mask is read."""
        for field in self.fields:
            if isinstance(mask := field.feature, MaskFeature) and not mask.column:
                return mask.form(field)
        return MaskForm()

    @property
    def format_version(self) -> int:
        return max(field.feature.format_version(field) for field in self.fields)

    def playing(self, role: Role) -> Field | None:
        candidates = (field for field in self.fields if field.feature.role == role)
        return max(candidates, key=lambda field: field.feature.precedence, default=None)

    def summed_up_as(self, summary: Summary) -> list[Field]:
        return [field for field in self.fields if field.feature.summary == summary]

    @cached_property
    def photos(self) -> list[Field]:
        """The first is the main image: the one with the most pixels."""
        fields = self.summed_up_as("photo")
        return sorted(fields, key=lambda f: -(f.shape[0] or math.inf) * (f.shape[1] or math.inf))

    @cached_property
    def drawn(self) -> list[Field]:
        """Those that have a picture in the report, photos first."""
        others = [f for f in self.fields if type(f.feature).draw is not Feature.draw]
        return [*self.photos, *(field for field in others if field not in self.photos)]

    def annotations(
        self, sample: Sample, images: ImageSettings, picture: Picture
    ) -> dict[str, Annotation]:
        if not self._annotated:
            return {}
        ingredients = Ingredients(sample.row, images, picture, sample.arrays)
        drawn = ((f.key, f.feature.annotation(f, ingredients)) for f in self._annotated)
        return {key: annotation for key, annotation in drawn if annotation is not None}

    @cached_property
    def _annotated(self) -> list[Field]:
        return [field for field in self.fields if field.feature.annotates]

    def encode(
        self, sample: Sample, images: ImageSettings
    ) -> tuple[dict[str, Value], dict[str, tuple[Loss, ...]]]:
        """Also gives what conversions have cost the further files, by their features' keys."""
        ingredients = Ingredients(sample.row, images, sample.picture, sample.arrays)
        values = {field.key: field.feature.encode(field, ingredients) for field in self.fields}
        return values, ingredients.losses

    def problem(self, record: ParsedRecord) -> str | None:
        """The first way in which a record contradicts this layout, or itself."""
        return next(filter(None, self._problems(record)), None)

    def _problems(self, record: ParsedRecord) -> Iterator[str | None]:
        """Each test relies on those before it having passed."""
        if strays := record.keys() ^ {field.key for field in self.fields}:
            yield f"the keys differ from dataset.json's in {sorted(strays)}"
        for field in self.fields:
            kind, length = field.feature.stored_as(field)
            found, count = kind_of(record[field.key]), len(record[field.key])
            if found != kind or length not in (None, count):
                yield f"{field.key!r} holds {count} of {found}, not {length} of {kind}"
        yield from (field.feature.check(field, record) for field in self.fields)
        said: dict[str, tuple[str, int]] = {}
        for field in self.fields:
            for name, length in field.feature.dimensions(field, record).items():
                key, first = said.setdefault(name, (field.key, length))
                if length != first:
                    yield f"the {name} is {first} in {key!r}, but {length} in {field.key!r}"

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
                kind = TYPES[entry["type"]]
                feature = kind(**{name: entry[name] for name in kind.model_fields if name in entry})
                fields.append(Field(key, feature, entry["dtype"], tuple(entry["shape"])))
            except (KeyError, TypeError, pydantic.ValidationError):
                raise DataError(
                    f"dataset.json describes the feature {key!r} as {entry}, which this version "
                    "of shardmill cannot read. Upgrade it."
                ) from None
        return cls(tuple(fields))


def supervised_view(layout: Layout) -> tuple[Layout, Pairing]:
    """Returns the fields that are needed, and a function from a record to its tuple."""
    given, target = layout.playing("input"), layout.playing("target")
    if given is None:
        return layout, _inputs_and_targets
    further = [f for f in layout.photos if f.feature.file_columns and f is not given]
    if target is None and len(further) == 1:
        target = further[0]
    if target is None:
        raise UsageError("This dataset has no labels or masks. Leave out supervised=True.")
    return Layout((given, target)), lambda record: (record[given.key], record[target.key])


def _inputs_and_targets(record: Mapping[str, Any]) -> tuple[Any, ...]:
    inputs = {key: value for key, value in record.items() if not key.startswith(TARGET_PREFIX)}
    targets = {key: value for key, value in record.items() if key.startswith(TARGET_PREFIX)}
    return tuple(group for group in (inputs, targets) if group)
