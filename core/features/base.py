"""What every feature type offers: all that the rest of shardmill may ask of one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, get_args

import pydantic

from shardmill.errors import BadRowError, UsageError, suggest
from shardmill.model.columns import COLUMN, FILE
from shardmill.model.settings import Settings
from shardmill.wording import folded

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from shardmill.features.resizing import Resizing
    from shardmill.images.annotations import Annotation
    from shardmill.images.losses import Loss
    from shardmill.images.picture import Picture
    from shardmill.images.raster import Raster
    from shardmill.images.settings import Filter, ImageSettings
    from shardmill.model.rows import Listing
    from shardmill.model.samples import Sample
    from shardmill.tfrecord.example import Kind, Value, Values

Shape = tuple[int | None, ...]
Tensor = Any
Role = Literal["input", "target"]
Summary = Literal["photo", "numbers", "flags"]
ParsedRecord = Mapping[str, "Values"]
Decode = Callable[["Sample"], "Sample"]

# Before the key of an array that a model learns to predict.
TARGET_PREFIX = "out_"
# Every subclass of `Feature` that has a `type` of its own, by that name.
TYPES: dict[str, type[Feature]] = {}


class StoredAs(NamedTuple):
    """The list that a key holds in the Example, and its length unless that varies."""

    kind: Kind
    length: int | None = 1


class TfdsForm(NamedTuple):
    """How TFDS is to read a key, and what it then does otherwise than `load`.

    A "class" is a tensor in a dataset without classes, and "bytes" are left undecoded, as are
    the several "files" of one key. "rows" keep their shape, of which only the first length varies.
    For "none", the caveat says why TFDS cannot read the dataset at all.
    """

    kind: Literal["tensor", "image", "text", "class", "bytes", "files", "rows", "none"] = "tensor"
    caveat: str | None = None


class Drawing(NamedTuple):
    """A value as the report shows it, with a few words to put beneath."""

    pixels: Raster
    detail: str


@dataclass(frozen=True)
class Field:
    """One key of a record: its feature with every choice made, and its decoded dtype and shape."""

    key: str
    feature: Feature
    dtype: str
    shape: Shape = ()

    def describe_type(self) -> str:
        """Gives "uint8 ?x?x3" or "int64"."""
        return f"{self.dtype} {shape_text(self.shape)}".strip()


def shape_text(shape: Shape) -> str:
    return "x".join("?" if length is None else str(length) for length in shape)


@dataclass(frozen=True)
class Context:
    """What a feature may consult to lay itself out.

    Attributes:
        decode: gives a sample its picture, if the user's functions take part in that.
        memo: for what several features would each take long to find out.
        earlier: the keys of the dataset that is appended to.
    """

    listing: Listing
    images: ImageSettings
    features: Mapping[str, Feature]
    decode: Decode | None = None
    memo: dict[Any, Any] = field(default_factory=dict)
    earlier: Sequence[Field] = ()

    def require(self, kind: Literal["images", "arrays"], key: str) -> None:
        blobs = self.listing.blobs
        if not (blobs.has_images if kind == "images" else blobs.arrays):
            raise UsageError(
                f"The feature {key!r} is made from {kind}, but the source holds "
                f"{'images' if blobs.has_images else 'arrays'}. Remove it, or use another spec."
            )

    def has_blob(self, name: str) -> bool:
        """Whether any row has one of this name."""
        rows, blobs = self.listing.rows, self.listing.blobs
        locators = filter(None, (blobs.of(source).get(name) for source in {"", *blobs.images}))
        return any(
            all(rows[c].null_count < len(rows) for c in each.columns[:1]) for each in locators
        )

    def column(self, name: str, key: str) -> Any:
        if name not in self.listing.stored_columns:
            raise UsageError(
                f"The feature {key!r} reads the column {name!r}, which the source lacks. "
                + suggest(name, self.listing.stored_columns)
            )
        return self.listing.rows[COLUMN + name]

    def keeps_exactly(self, column: str) -> bool:
        """Whether some feature stores the column as float64."""
        kept = (name for each in self.features.values() for name in each.float64_columns)
        return folded(column) in map(folded, kept)


@dataclass(slots=True)
class Ingredients:
    """What one record is made from.

    Attributes:
        pictures: what features have stored, by their keys, for those that follow.
        losses: what conversions have cost the further files, by their features' keys.
        image_file: the row's own image, once a feature has stored it.
    """

    row: Mapping[str, Any]
    images: ImageSettings
    loaded_picture: Picture | None = None
    arrays: Mapping[str, bytes] = field(default_factory=dict)
    pictures: dict[str, Picture] = field(default_factory=dict)
    losses: dict[str, tuple[Loss, ...]] = field(default_factory=dict)
    image_file: bytes = b""

    @property
    def picture(self) -> Picture:
        if self.loaded_picture is None:
            raise UsageError("This layout stores images: put DecodeImages before it is serialized.")
        return self.loaded_picture

    def file(self, column: str) -> bytes:
        """The bytes of the file that the row names in one of a feature's `file_columns`."""
        if FILE + column not in self.arrays:
            raise BadRowError("missing", f"the row names no file in {column!r}")
        return self.arrays[FILE + column]

    @property
    def pixels(self) -> NDArray[Any]:
        pixels = self.picture.pixels
        assert pixels is not None, "a feature that reads pixels must say so in `needs_pixels`"
        return pixels

    @property
    def shape(self) -> tuple[int, ...]:
        return self.picture.shape


class Feature(Settings):
    """A spec's entry for one key of the record, or for several.

    A subclass that gives `type` a new default can be named in a spec and in dataset.json.

    Attributes:
        role: what it can be in the pair that `supervised=True` gives.
        precedence: of several with one role, the highest is taken, and of those the first.
        summary: how the report sums up its decoded values: as a photo's sizes, channels and
            likeness, as numbers, or as one flag for each of `columns_read`.
        legend: how to read what it draws in the report.
        takes_lists: whether `columns_read` may hold lists. Those that vary are batched as ragged.
        wants: what it takes of the source's objects: "boxes", "masks" or "keypoints".
    """

    type: str

    role: ClassVar[Role | None] = None
    precedence: ClassVar[int] = 0
    summary: ClassVar[Summary | None] = None
    legend: ClassVar[str] = ""
    takes_lists: ClassVar[bool] = False
    wants: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        name = cls.model_fields["type"].default
        if not isinstance(name, str) or issubclass(cls, TYPES.get(name, ())):
            return
        if get_args(cls.model_fields["type"].annotation) != (name,):
            raise TypeError(f"Declare the type of {cls} as `type: Literal[{name!r}] = {name!r}`.")
        # The same class again is a module or a notebook's cell that was run anew.
        if name in TYPES and repr(TYPES[name]) != repr(cls):
            raise TypeError(f"The feature type {name!r} is {TYPES[name]}. Give {cls} another.")
        TYPES[name] = cls

    @property
    def columns_read(self) -> tuple[str, ...]:
        return ()

    @property
    def file_columns(self) -> tuple[str, ...]:
        """Those whose cells name files. `Ingredients.file` gives it their bytes."""
        return ()

    @property
    def text_columns(self) -> tuple[str, ...]:
        """Those that it takes as they are written, even if they look like numbers."""
        return ()

    @property
    def float64_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def wants_spare_columns(self) -> bool:
        return False

    @property
    def reads_own_array(self) -> bool:
        """Whether it stores the .npy file that a row has in place of an image."""
        return False

    @property
    def needs_pixels(self) -> bool:
        return False

    @property
    def is_resizable(self) -> bool:
        """Whether it is a photo that `load` stretches, and that other keys then follow."""
        return False

    @property
    def annotates(self) -> bool:
        """Whether `annotation` is worth calling for every row."""
        return type(self).annotation is not Feature.annotation

    def filter_used(self, images: ImageSettings) -> Filter | None:
        """The filter by which it resizes a photo itself, if it does."""
        return None

    def blob_name(self, key: str) -> str:
        """The name of the row's blob that it reads, if it reads one."""
        return key

    def lay_out(self, key: str, context: Context) -> list[Field]:
        """Settles what depends on the source and on the other options."""
        raise NotImplementedError

    def warnings(self, key: str, context: Context) -> list[str]:
        """What the user should hear about the way that this stores the source's values."""
        return []

    def prepare(self, field: Field, rows: Any) -> Any:
        """Does to the table of rows whatever is quicker for a whole column than row by row."""
        return rows

    def annotation(self, field: Field, ingredients: Ingredients) -> Annotation | None:
        """What the row draws on its upright picture. `encode` finds it, warped, on the picture.

        What was drawn on the file as it is stored gets there by way of `picture.turn`.
        """
        return None

    def annotation_name(self, key: str) -> str:
        """Where `encode` finds the annotation. Of features with one name, the first makes it."""
        return key

    def format_version(self, field: Field) -> int:
        """The first whose readers cannot misread the key."""
        return 1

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

    def parser(self, field: Field, tf: Any) -> Any:
        """How TensorFlow is to parse the key."""
        kind, length = self.stored_as(field)
        dtype = {"bytes": tf.string, "float": tf.float32, "int64": tf.int64}[kind]
        if length is None:
            return tf.io.FixedLenSequenceFeature((), dtype, allow_missing=True)
        return tf.io.FixedLenFeature(() if length == 1 else (length,), dtype)

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        """Gives the key's NumPy value, from a parsed record."""
        return record[field.key][0]

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        """Gives the key's tensor, from a parsed record. `tf` is TensorFlow."""
        return record[field.key]

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        """Gives the decoded tensor as it is once `load` has stretched the record's photos.

        A feature that is drawn on the picture has to say how, or it would be left behind.
        """
        if self.annotates:
            raise UsageError(
                f"{field.key!r} is drawn on the image, and its type {self.type!r} cannot follow "
                "resize. Leave out resize, and give the size when you build."
            )
        return value

    def padding(self, field: Field) -> int | str | None:
        """What fills up the shorter values of a batch, if they may be filled up."""
        return None

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        """Says what `verify` should hold against a record whose lists are as `stored_as` says."""
        return None

    def dimensions(self, field: Field, record: ParsedRecord) -> dict[str, int]:
        """What a checked key makes the picture's height, width or channels. All keys must agree."""
        return {}

    def tfds_form(self, field: Field) -> TfdsForm:
        return TfdsForm()

    def draw(self, field: Field, value: Any, photos: Sequence[Raster], side: int) -> Drawing | None:
        """Shows a decoded value in the report, at most `side` pixels high and wide.

        Args:
            photos: the record's, from the largest to the smallest, for drawing on.
        """
        return None


@cache
def _parser(*types: type[Feature]) -> pydantic.TypeAdapter[Feature]:
    union: Any = Annotated[reduce(operator.or_, types), pydantic.Field(discriminator="type")]
    return pydantic.TypeAdapter(union)


def _dump(feature: Feature, info: pydantic.SerializationInfo) -> dict[str, Any]:
    options = ("mode", "include", "exclude", "exclude_unset", "exclude_defaults", "exclude_none")
    return feature.model_dump(**{name: getattr(info, name) for name in options})


# Any type that is registered when a spec is made, which may be long after Spec was defined.
AnyFeature = Annotated[
    Feature,
    pydantic.PlainValidator(lambda value: _parser(*TYPES.values()).validate_python(value)),
    pydantic.PlainSerializer(_dump),
    pydantic.GetPydanticSchema(
        get_pydantic_json_schema=lambda _, handler: handler(_parser(*TYPES.values()).core_schema)
    ),
]
