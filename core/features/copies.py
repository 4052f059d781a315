"""Records that are copied from other files: the feature for a key that is kept as it was found."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from shardmill.errors import UsageError
from shardmill.features.base import (
    Context,
    Feature,
    Field,
    ParsedRecord,
    Role,
    StoredAs,
    Tensor,
    TfdsForm,
    shape_text,
)
from shardmill.wording import words_of

if TYPE_CHECKING:
    from shardmill.features.resizing import Resizing
    from shardmill.tfrecord.example import Kind

DTYPES: dict[str, str] = {"bytes": "string", "float": "float32", "int64": "int64"}
_KINDS: dict[str, Kind] = {"string": "bytes", "float32": "float", "int64": "int64"}
_FILLS = {"string": b"", "float32": float("nan"), "int64": -1}
_SIDES = ("height", "width")
_MASK_WORDS = {"mask", "masks", "seg", "segmentation", "segmentations", "rle"}
# The last word of a key such as image/object/bbox/label, which is about a shape and is none.
_ASIDES = {
    *("class", "classes", "label", "labels", "name", "names", "text", "id", "ids", "format"),
    *("score", "scores", "visibility", "num", "count", "path", "file", "filename"),
}
# A box may reach a little past the edge.
_LARGEST_FRACTION = 1.5


class KeptFeature(Feature):
    """A key of a copied record. Its field's shape says how many values it has.

    Attributes:
        of: a key of an Example, a list of a SequenceExample, or the whole serialized record.
        optional: whether some records lack it. They get -1, NaN, no bytes or an empty list.
    """

    type: Literal["kept"] = "kept"
    of: Literal["key", "steps", "record"] = "key"
    optional: bool = False
    is_label: bool = False

    takes_lists = True

    @property
    def role(self) -> Role | None:  # type: ignore[override]
        return "target" if self.is_label else None

    def lay_out(self, key: str, context: Context) -> list[Field]:
        raise UsageError(
            f"The feature {key!r} is `kept`, which no spec can ask for. To keep the keys of "
            "TFRecords, give no features."
        )

    def format_version(self, field: Field) -> int:
        return 2

    def stored_as(self, field: Field) -> StoredAs:
        """Of each step, if it has steps."""
        inner = field.shape[self.of == "steps" :]
        return StoredAs(_KINDS[field.dtype], inner[0] if inner else 1)

    def parser(self, field: Field, tf: Any) -> Any:
        dtype = tf.as_dtype(field.dtype)
        if self.stored_as(field).length is None:
            return tf.io.RaggedFeature(dtype)
        if self.of == "steps":
            return tf.io.FixedLenSequenceFeature(field.shape[1:], dtype, allow_missing=True)
        fill = self._filled(field).tolist() if self.optional else None
        return tf.io.FixedLenFeature(field.shape, dtype, fill)

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        import numpy as np

        found: Any = record.get(field.key)
        if found is None:
            values = self._filled(field)
        elif self.of == "steps" and self.stored_as(field).length is None:
            return [
                step if field.dtype == "string" else np.array(step, field.dtype) for step in found
            ]
        else:
            values = np.array(found, object if field.dtype == "string" else field.dtype)
            values = values.reshape([length or -1 for length in field.shape])
        return values.tolist() if field.dtype == "string" else values[()]

    def resized(self, field: Field, value: Tensor, resizing: Resizing) -> Tensor:
        """Only its name says what it is, so one that may be in pixels is refused."""
        *start, last = words_of(field.key) or [""]
        if last in _ASIDES:
            return value
        if last in _SIDES and (field.dtype, field.shape) == ("int64", ()):
            if start in (["image"], ["img"]):
                return resizing.new_side(last)
            return value if start else _side_if_true(last, value, resizing)
        if is_named_as_mask(field.key) and (field.shape or field.dtype == "string"):
            raise cannot_follow(field.key, "seems to hold masks")
        if field.shape and last in ("area", "areas", "shape", "size", *_SIDES):
            raise cannot_follow(field.key, "seems to be measured in pixels")
        if field.key not in resizing.places:
            return value
        if field.dtype != "float32":
            raise cannot_follow(field.key, "seems to hold coordinates in pixels")
        return _if_fractions(field.key, value, resizing.tf)

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        from shardmill.tfrecord.example import kind_of

        if field.key not in record:
            return None if self.optional else f"it lacks the key {field.key!r}"
        kind, length = self.stored_as(field)
        found: Any = record[field.key]
        for values in found if self.of == "steps" else [found]:
            if length not in (None, len(values)) or (len(values) and kind_of(values) != kind):
                held = f"{len(values)} of {kind_of(values)}"
                return f"{field.key!r} holds {held}, not {kind} {shape_text(field.shape)}".strip()
        return None

    def tfds_form(self, field: Field) -> TfdsForm:
        if self.of != "key" or (self.optional and None not in field.shape):
            return TfdsForm("none", f"TFDS needs Examples that all have {field.key!r}.")
        return TfdsForm()

    def _filled(self, field: Field) -> Any:
        import numpy as np

        dtype = object if field.dtype == "string" else field.dtype
        return np.full([length or 0 for length in field.shape], _FILLS[field.dtype], dtype)


def is_named_as_mask(key: str) -> bool:
    return not _MASK_WORDS.isdisjoint(words_of(key))


def cannot_follow(key: str, reason: str) -> UsageError:
    return UsageError(
        f"The key {key!r} has no description and {reason}, so it cannot follow resize. Leave out "
        "resize, and resize with .map; or give supervised=True, if you need only the image and "
        "its label; or build new records from these, with a preset or a spec."
    )


def _side_if_true(side: str, value: Tensor, resizing: Resizing) -> Tensor:
    """A bare `height` may be a person's. It is the image's if it and `width` both measure that."""
    tf, record = resizing.tf, resizing.record
    pair: list[Tensor] = [record.get(each) for each in _SIDES]
    if not all(tf.is_tensor(v) and v.dtype == tf.int64 and v.shape.rank == 0 for v in pair):
        return value
    is_true = tf.reduce_all(tf.equal(pair, [resizing.old_side(each) for each in _SIDES]))
    return tf.where(is_true, resizing.new_side(side), value)


def _if_fractions(key: str, value: Tensor, tf: Any) -> Tensor:
    """A stretch keeps fractions true. Whether they are fractions shows only as they are read."""
    numbers: Tensor = getattr(value, "flat_values", value)
    message = str(cannot_follow(key, "holds coordinates in pixels"))
    check = tf.Assert(~tf.reduce_any(numbers > _LARGEST_FRACTION), [message])
    with tf.control_dependencies([check]):
        return tf.identity(value)


class Copying(NamedTuple):
    """The keys of records that are copied.

    Attributes:
        remade: those that are made anew, from the image.
        has_places: whether any other is drawn on the image, which then has to keep its size.
    """

    fields: tuple[Field, ...]
    remade: Mapping[str, Feature]
    has_places: bool = False
