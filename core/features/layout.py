"""The keys of a dataset's records, and what is done with all of them at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pydantic

import shardmill.images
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
    Tensor,
)
from shardmill.features.copies import KeptFeature
from shardmill.features.image_files import ImageFeature
from shardmill.features.masks import MaskFeature
from shardmill.features.pictures import EncodedFeature
from shardmill.features.targets import NUMPY, Arithmetic, Targets, check_box_format
from shardmill.images.settings import ImageSettings, MaskForm
from shardmill.model.blobs import RECORD
from shardmill.model.samples import Sample
from shardmill.tfrecord.example import (
    Value,
    encode_example,
    kind_of,
    parse_example,
    recognise,
    with_values,
)

if TYPE_CHECKING:
    from shardmill.images.annotations import Annotation
    from shardmill.images.losses import Loss
    from shardmill.images.picture import Picture

Pairing = Callable[[Mapping[str, Any]], tuple[Any, ...]]


@dataclass(frozen=True)
class Layout:
    """`remade` and `has_places` are as in `Copying`, where the rows are records that are copied."""

    fields: tuple[Field, ...]
    remade: tuple[str, ...] | None = None
    has_places: bool = False

    @cached_property
    def _made(self) -> list[Field]:
        by_key = {field.key: field for field in self.fields}
        return [by_key[key] for key in (by_key if self.remade is None else self.remade)]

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

    @cached_property
    def targets(self) -> Targets | None:
        """What a detector learns from, if the record has boxes."""
        own = (
            f for f in self.photos if not (f.feature.file_columns or vars(f.feature).get("size"))
        )
        return Targets.of(self.fields, next(own, None))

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
        if self.has_places:
            return {RECORD: shardmill.images.annotations.Trail(picture.turn)}
        if not self._annotated:
            return {}
        ingredients = Ingredients(sample.row, images, picture, sample.arrays)
        drawn = ((n, f.feature.annotation(f, ingredients)) for n, f in self._annotated.items())
        return {name: annotation for name, annotation in drawn if annotation is not None}

    @cached_property
    def _annotated(self) -> dict[str, Field]:
        named: dict[str, Field] = {}
        for field in self._made:
            if field.feature.annotates:
                named.setdefault(field.feature.annotation_name(field.key), field)
        return named

    def encode(
        self, sample: Sample, images: ImageSettings
    ) -> tuple[dict[str, Value], dict[str, tuple[Loss, ...]]]:
        """Also gives what conversions have cost the further files, by their features' keys."""
        ingredients = Ingredients(sample.row, images, sample.picture, sample.arrays)
        values = {field.key: field.feature.encode(field, ingredients) for field in self._made}
        return values, ingredients.losses

    def serialize(self, values: Mapping[str, Value], sample: Sample) -> bytes:
        if self.remade is None:
            return encode_example(values.items())
        return with_values(sample.arrays[RECORD], values) if values else sample.arrays[RECORD]

    def parse(self, payload: bytes) -> ParsedRecord:
        if whole := self._kept("record"):
            return {whole[0]: [payload]}
        if self._kept("steps") and (message := recognise(payload)):
            return {**message.features, **(message.lists or {})}  # type: ignore[dict-item]
        return parse_example(payload)

    def parse_tensor(
        self, serialized: Tensor, keys: Collection[str], tf: Any
    ) -> Mapping[str, Tensor]:
        """Like `parse`, in TensorFlow's graph, for some of the keys."""
        if whole := self._kept("record"):
            return {whole[0]: serialized}
        parsers = {f.key: f.feature.parser(f, tf) for f in self.fields if f.key in keys}
        if not (lists := {key: parsers.pop(key) for key in self._kept("steps") if key in keys}):
            return dict(tf.io.parse_single_example(serialized, parsers))
        context, steps = tf.io.parse_single_sequence_example(serialized, parsers, lists)
        return {**context, **steps}

    def _kept(self, of: str) -> list[str]:
        return [key for key, feature in self._kept_features.items() if feature.of == of]

    @cached_property
    def _kept_features(self) -> dict[str, KeptFeature]:
        return {f.key: f.feature for f in self.fields if isinstance(f.feature, KeptFeature)}

    def problem(self, record: ParsedRecord) -> str | None:
        """The first way in which a record contradicts this layout, or itself."""
        return next(filter(None, self._problems(record)), None)

    def _problems(self, record: ParsedRecord) -> Iterator[str | None]:
        """Each test relies on those before it having passed."""
        kept = self._kept_features.keys()  # which check themselves
        if strays := (record.keys() ^ {field.key for field in self.fields}) - kept:
            yield f"the keys differ from dataset.json's in {sorted(strays)}"
        for field in (each for each in self.fields if each.key not in kept):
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


def reading_view(
    layout: Layout, supervised: bool, box_format: str | None, arithmetic: Arithmetic = NUMPY
) -> tuple[Layout, Callable[[Mapping[str, Any]], Any]]:
    """Returns the fields that are needed, and a function from a record to what its reader gets."""
    targets = layout.targets
    if box_format is None and not (supervised and targets and not layout.playing("target")):
        return supervised_view(layout) if supervised else (layout, dict)
    if targets is None:
        raise UsageError("This dataset has no images with boxes. Leave out box_format.")
    check_box_format(box_format := "xyxy" if box_format is None else box_format)
    gather = partial(targets.gather, box_format=box_format, arithmetic=arithmetic)
    if supervised:
        return Layout(targets.fields), lambda record: (record[targets.image.key], gather(record))
    return layout, lambda record: {**record, **gather(record)}


def _inputs_and_targets(record: Mapping[str, Any]) -> tuple[Any, ...]:
    inputs = {key: value for key, value in record.items() if not key.startswith(TARGET_PREFIX)}
    targets = {key: value for key, value in record.items() if key.startswith(TARGET_PREFIX)}
    return tuple(group for group in (inputs, targets) if group)
