"""The spec: flags, YAML and Python all make one of these."""

from typing import Any, Self

import pydantic

from shardmill.errors import UsageError
from shardmill.features import AnyFeature
from shardmill.features.masks import mask_keys
from shardmill.images.settings import ANTIALIASED, ImageSettings
from shardmill.spec import documents
from shardmill.spec.arguments import naming_arguments
from shardmill.spec.mistakes import explain
from shardmill.spec.options import (
    HASHED_IF_GIVEN,
    STORED_IF_GIVEN,
    UNSTORED,
    FileOptions,
    ImageOptions,
    ObjectOptions,
    SourceOptions,
    SplitOptions,
    Trait,
    keys_with,
)
from shardmill.storage import paths

_CAPS = ("shard_records", "max_shard_size")


class Spec(FileOptions, SplitOptions, ImageOptions, ObjectOptions, SourceOptions):
    """Describes what a dataset contains, as opposed to how its build is run. It is immutable.

    Args:
        keys: Each key is an option of `shardmill build` with underscores, as in
            `Spec(resize=224, label_column="breed")`. It takes the option's text or the natural
            Python value, and becomes an attribute. The options for running, for your own code and
            for presets are not keys. One more key, `features`, lists what each record stores;
            without it, the default record is written.

    Raises:
        UsageError: A key is unknown, a value is not valid, or two keys contradict each other.
    """

    features: dict[str, AnyFeature] | None = pydantic.Field(None, min_length=1)

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except pydantic.ValidationError as error:
            with naming_arguments():
                raise UsageError(explain(error, type(self))) from None

    def __getstate__(self) -> dict[Any, Any]:
        """The identity of a user's function is a digest of this, for any spec that it uses."""
        state, unused = super().__getstate__(), _unused_keys(self, HASHED_IF_GIVEN)
        return state | {"__dict__": {k: v for k, v in vars(self).items() if k not in unused}}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        keys = {key: field.default for key, field in type(self).model_fields.items()}
        super().__setstate__(state | {"__dict__": keys | state["__dict__"]})

    @classmethod
    def from_preset(cls, name: str, /, **overrides: Any) -> Self:
        """Returns one of the packaged specs.

        Args:
            name: The preset's name, such as "detection" or "kaggle".
            overrides: Keys that replace the preset's.

        Raises:
            UsageError: There is no such preset, or a key is not valid.
        """
        return cls(**overlay(documents.read_preset(name), overrides))

    @classmethod
    def from_file(cls, path: paths.PathLike, /, **overrides: Any) -> Self:
        """Returns the spec in a YAML file.

        Args:
            path: The file to read.
            overrides: Keys that replace the file's.

        Raises:
            UsageError: The file is missing, or is not a valid spec.
        """
        return cls(**overlay(documents.read_file(path), overrides))

    def to_yaml(self) -> str:
        """Returns the keys that were set, as YAML that `from_file` and `--spec` can read."""
        keys = self.model_dump(mode="json", exclude_unset=True)
        if self.features:
            keys["features"] = {
                key: {"type": feature.type} | feature.model_dump(mode="json", exclude_defaults=True)
                for key, feature in self.features.items()
            }
        return documents.dump(keys)

    @property
    def image_settings(self) -> ImageSettings:
        return ImageSettings(*(getattr(self, key) for key in ImageSettings._fields))

    @property
    def feature_columns(self) -> tuple[str, ...]:
        """The source's columns that `features` name."""
        features = (self.features or {}).values()
        return tuple(dict.fromkeys(name for each in features for name in each.columns_read))

    @property
    def file_columns(self) -> tuple[str, ...]:
        """The source's columns whose cells name files that `features` read."""
        features = (self.features or {}).values()
        return tuple(dict.fromkeys(name for each in features for name in each.file_columns))

    @property
    def leading_column(self) -> str | None:
        """Where every stored image has a column of its own, the first one is the row's image."""
        features = (self.features or {}).values()
        photos = [each for each in features if each.summary == "photo" or each.needs_pixels]
        return photos[0].file_columns[0] if photos and all(f.file_columns for f in photos) else None

    @property
    def has_masks(self) -> bool:
        return bool(self.mask_column or self.masks or mask_keys(self.features or {}))

    @property
    def wants(self) -> frozenset[str]:
        """What `features` take of the source's objects: "boxes", "masks" and "keypoints"."""
        return frozenset[str]().union(*(each.wants for each in (self.features or {}).values()))

    @property
    def text_columns(self) -> set[str]:
        """Those of them that are stored as they are written, even if they look like numbers."""
        features = (self.features or {}).values()
        return {name for each in features for name in each.text_columns}

    @property
    def float64_columns(self) -> tuple[str, ...]:
        features = (self.features or {}).values()
        return (*self.float64, *(name for each in features for name in each.float64_columns))

    @property
    def wants_spare_columns(self) -> bool:
        features = (self.features or {}).values()
        return any(each.wants_spare_columns for each in features)

    @pydantic.model_validator(mode="after")
    def _check_fit(self) -> Self:
        if self.fit in ("shorter", "longer") and self.resize and len(set(self.resize)) > 1:
            raise ValueError(
                f"fit {self.fit!r} sets one side, but resize is {self.resize}; give one number"
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_antialias(self) -> Self:
        if not self.antialias:
            return self
        features, images = (self.features or {}).values(), self.image_settings
        used = {self.filter if self.resize else None, *(f.filter_used(images) for f in features)}
        if not (filters := sorted(filter(None, used))):
            raise ValueError("antialias is given, but no image is resized; give resize as well")
        if not set(filters) & set(ANTIALIASED):
            raise ValueError(
                f"antialias does nothing to the filter {filters[0]!r}; "
                "give filter linear, cubic or lanczos with it"
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_objects(self) -> Self:
        given = [key for key in ObjectOptions.model_fields if getattr(self, key)]
        if given and not self.wants:
            raise ValueError(f"{given[0]} is for objects; give a preset such as detection")
        if self.wants and self.label_type not in (None, "class", "none"):
            raise ValueError(f"label_type is {self.label_type}, but an object has one class")
        if self.wants and self.fill is not None:
            raise ValueError("fill is for a label's empty cells, and these records have objects")
        if len(self.box_columns) not in (0, 1, 4):
            raise ValueError(f"box_columns has {len(self.box_columns)} names; give four, or one")
        return self


def overlay(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Lays keys over others. One way of counting files replaces the other."""
    replaced: set[str] = set()
    if overrides.get("shards"):
        replaced.update(_CAPS)
    if any(overrides.get(cap) for cap in _CAPS):
        replaced.add("shards")
    return {key: value for key, value in base.items() if key not in replaced} | overrides


def with_array_defaults(spec: Spec) -> Spec:
    """Fills in what the spec leaves unsaid from the arrays preset."""
    defaults = documents.read_preset("arrays")
    return spec.model_copy(
        update={k: v for k, v in defaults.items() if k not in spec.model_fields_set}
    )


def default_of(key: str) -> Any:
    return Spec.model_fields[key].default


def _unused_keys(spec: Spec, trait: Trait) -> set[str]:
    """The keys with this trait that have their defaults."""
    return {key for key in keys_with(trait) if getattr(spec, key) == default_of(key)}


def stored_form(spec: Spec) -> dict[str, Any]:
    """The spec as dataset.json holds it: without locations, and with features kept apart."""
    unused = _unused_keys(spec, STORED_IF_GIVEN)
    keys = spec.model_dump(mode="json", exclude={*keys_with(UNSTORED), *unused, "features"})
    if spec.export_images:
        keys["export_images"] = paths.name(spec.export_images)
    return keys


def hashed_keys(spec: Spec, section: type[pydantic.BaseModel]) -> dict[str, Any]:
    """A section's keys and values, as a digest takes them."""
    keys = section.model_fields.keys() - _unused_keys(spec, HASHED_IF_GIVEN)
    return spec.model_dump(mode="json", include=keys)


def record_settings(spec: Spec) -> dict[str, Any]:
    """The keys that decide what becomes of one row's image."""
    return hashed_keys(spec, ImageOptions)
