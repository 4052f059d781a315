"""What every feature type offers: its description, its encoding and its decoding."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from shardmill.errors import UsageError, suggest
from shardmill.model.columns import COLUMN
from shardmill.model.settings import Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from shardmill.images.annotations import Annotation
    from shardmill.images.geometry import Geometry
    from shardmill.images.picture import Picture
    from shardmill.images.settings import ImageSettings
    from shardmill.model.rows import Listing
    from shardmill.tfrecord.example import Kind, Value, Values

Shape = tuple[int | None, ...]
Tensor = Any


class StoredAs(NamedTuple):
    """The list that a key holds in the Example, and its length unless that varies."""

    kind: Kind
    length: int | None = 1


@dataclass(frozen=True)
class Field:
    """One key of a record: its feature with every choice made, and its decoded dtype and shape."""

    key: str
    feature: Feature
    dtype: str
    shape: Shape = ()

    def describe_type(self) -> str:
        """Gives "uint8 ?x?x3" or "int64"."""
        lengths = ("?" if length is None else str(length) for length in self.shape)
        return f"{self.dtype} {'x'.join(lengths)}".strip()


@dataclass(frozen=True)
class Context:
    """What a feature may consult to lay itself out."""

    manifest: Listing
    images: ImageSettings
    features: Mapping[str, Feature]

    @property
    def image_shape(self) -> Shape:
        size = self.images.resize
        if size is None or self.images.fit in ("shorter", "longer"):
            return None, None, self.images.channels
        return size.height, size.width, self.images.channels

    def require(self, kind: str, key: str) -> None:
        if self.manifest.kind != kind:
            raise UsageError(
                f"The feature {key!r} is made from {kind}, but the source holds "
                f"{self.manifest.kind}. Remove it, or use another spec."
            )

    def column(self, name: str, key: str) -> Any:
        if name not in self.manifest.stored_columns:
            raise UsageError(
                f"The feature {key!r} reads the column {name!r}, which the source lacks. "
                + suggest(name, self.manifest.stored_columns)
            )
        return self.manifest.rows[COLUMN + name]

    def keeps_exactly(self, column: str) -> bool:
        """Whether some feature stores the column as float64."""
        from shardmill.wording import folded

        kept = (name for each in self.features.values() for name in each.float64_columns)
        return folded(column) in map(folded, kept)


@dataclass(slots=True)
class Ingredients:
    """What one record is made from. Features leave their results here for those that follow."""

    row: Mapping[str, Any]
    images: ImageSettings
    loaded_picture: Picture | None = None
    arrays: Mapping[str, bytes] = field(default_factory=dict)
    levels: dict[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def picture(self) -> Picture:
        if self.loaded_picture is None:
            raise UsageError("This layout stores images: put DecodeImages before it is serialized.")
        return self.loaded_picture

    @property
    def pixels(self) -> NDArray[Any]:
        pixels = self.picture.pixels
        assert pixels is not None, "a feature that reads pixels must say so in `needs_pixels`"
        return pixels


class Feature(Settings):
    """A spec's entry for one key of the record, or for several."""

    type: str

    @property
    def columns_read(self) -> tuple[str, ...]:
        return ()

    @property
    def float64_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def needs_pixels(self) -> bool:
        return False

    def lay_out(self, key: str, context: Context) -> list[Field]:
        """Settles what depends on the source and on the other options."""
        raise NotImplementedError

    def warnings(self, key: str, context: Context) -> list[str]:
        """What the user should hear about the way that this stores the source's values."""
        return []

    def prepare(self, field: Field, rows: Any) -> Any:
        """Does to the table of rows whatever is quicker for a whole column than row by row."""
        return rows

    def annotation(self, field: Field, row: Mapping[str, Any], turn: Geometry) -> Annotation | None:
        """What the row draws on its upright picture. `encode` finds it, warped, under its key.

        Args:
            turn: for what was drawn on the file as it is stored.
        """
        return None

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs("bytes")

    def encode(self, field: Field, ingredients: Ingredients) -> Value:
        raise NotImplementedError

    def keys_read(self, field: Field) -> tuple[str, ...]:
        """The keys of the record that decoding this one takes."""
        return (field.key,)

    def shown(self, field: Field, values: Values) -> Values:
        """The stored values as `inspect` shows them."""
        return values

    def decode(self, field: Field, record: Mapping[str, Values]) -> Any:
        """Gives the key's NumPy value, from a parsed record."""
        return record[field.key][0]

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        """Gives the key's tensor, from a parsed record. `tf` is TensorFlow."""
        return record[field.key]
