"""The features that are made from the row's cells and arrays."""

from __future__ import annotations

import hashlib
import shlex
import struct
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from shardmill.errors import BadRowError, UsageError
from shardmill.features.base import (
    Context,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    StoredAs,
    Tensor,
    TfdsForm,
)
from shardmill.features.image_files import follows_image_file
from shardmill.features.objects import objects_on
from shardmill.model.columns import COLUMN, PREPARED

if TYPE_CHECKING:
    from shardmill.tfrecord.example import Kind, Value, Values

_MAX_MULTI_HOT_LENGTH = 1_000_000
# An Example has no list of doubles, so a float64 is its 8 bytes.
_KINDS: dict[str, Kind] = {"int64": "int64", "float32": "float", "float64": "bytes"}
_DOUBLE = struct.Struct("<d")


class LabelFeature(Feature):
    """A class's number (-1 if unlabelled), a multi-hot int64 vector, floats, or one float."""

    type: Literal["label"] = "label"

    role = "target"
    precedence = 2

    def lay_out(self, key: str, context: Context) -> list[Field]:
        listing = context.listing
        dtype = "float32" if listing.label_type in ("vector", "float") else "int64"
        if listing.label_type not in ("multi", "vector", "objects"):
            return [Field(key, self, dtype)]
        numbers = listing.classes.values()
        if not numbers or min(numbers) < 0 or max(numbers) >= _MAX_MULTI_HOT_LENGTH:
            raise UsageError(
                f"The label {key!r} has a position for each class number, so those must run "
                f"from 0 to below {_MAX_MULTI_HOT_LENGTH:,}. Number them with --classes."
            )
        return [Field(key, self, dtype, (max(numbers) + 1,))]

    def warnings(self, key: str, context: Context) -> list[str]:
        losses = context.listing.label_losses
        columns = [name for name in losses if not (name and context.keeps_exactly(name))]
        if not columns:
            return []
        fix = f"give --float64 {shlex.quote(','.join(columns))}"
        if columns == [""]:
            fix = "give each number a column of its own, and name those with --float64"
        return [
            f"Labels are stored as float32, and {losses[columns[0]]}. "
            f"To store the exact values beside the label, {fix}"
        ]

    def stored_as(self, field: Field) -> StoredAs:
        kind: Literal["float", "int64"] = "float" if field.dtype == "float32" else "int64"
        return StoredAs(kind, field.shape[0] if field.shape else 1)

    def encode(self, field: Field, ingredients: Ingredients) -> Value:
        label = ingredients.row["label"]
        if objects := objects_on(ingredients.loaded_picture):
            label = [each.label for each in objects.kept]
        if isinstance(label, int):
            return label
        import numpy as np

        if field.dtype == "float32":
            return np.array(label, np.float32)
        multi_hot = np.zeros(field.shape[0] or 0, np.uint8)
        multi_hot[label] = 1
        return multi_hot

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        return record[field.key] if field.shape else record[field.key][0]

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        return tf.reshape(record[field.key], field.shape)

    def tfds_form(self, field: Field) -> TfdsForm:
        return TfdsForm("class")


class NumberFeature(Feature):
    """A column's cell. An empty cell is NaN as a float, and rejects the row as an int64.

    In a column of booleans, true and yes are 1, and false and no are 0.

    Attributes:
        dtype: by default int64 if every cell is a whole number, and otherwise float32.
    """

    type: Literal["number"] = "number"
    column: str
    dtype: Literal["int64", "float32", "float64"] | None = None

    @property
    def columns_read(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def float64_columns(self) -> tuple[str, ...]:
        return (self.column,) if self.dtype == "float64" else ()

    def lay_out(self, key: str, context: Context) -> list[Field]:
        whole = str(_with_booleans_read(context.column(self.column, key)).type) == "int64"
        dtype = self.dtype or ("int64" if whole else "float32")
        return [Field(key, self.model_copy(update={"dtype": dtype}), dtype)]

    def warnings(self, key: str, context: Context) -> list[str]:
        from shardmill.features.precision import float32_loss, float32_overflow, to_numbers

        cells = context.column(self.column, key)
        if self.dtype or str(cells.type) == "int64" or context.keeps_exactly(self.column):
            return []
        values = to_numbers(cells) if str(cells.type) == "string" else cells.to_numpy()
        if not (evidence := float32_overflow(values) or float32_loss(values)):
            return []
        return [
            f"The column {self.column!r} is stored as float32, and {evidence}. "
            f"To store it exactly, give --float64 {shlex.quote(self.column)}"
        ]

    def prepare(self, field: Field, rows: Any) -> Any:
        cells = _with_booleans_read(rows[COLUMN + self.column])
        return rows.append_column(PREPARED + field.key, cells)

    def stored_as(self, field: Field) -> StoredAs:
        return StoredAs(_KINDS[field.dtype])

    def encode(self, field: Field, ingredients: Ingredients) -> Value:
        import numpy as np

        cell = ingredients.row[PREPARED + field.key]
        try:
            if field.dtype == "int64":
                if isinstance(cell, float) and not cell.is_integer():
                    raise ValueError(cell)
                return int(np.int64(int(cell)))
            number = float("nan" if cell == "" else cell)
            if field.dtype == "float32":
                with np.errstate(over="raise"):
                    return np.array(number).astype(np.float32)
            if isinstance(cell, int) and number != cell:
                raise ValueError(cell)
            return _DOUBLE.pack(number)
        except (ValueError, ArithmeticError):
            detail = f"{self.column} is {cell!r}, which is not a valid {field.dtype}"
            raise BadRowError("bad_value", detail) from None

    def shown(self, field: Field, values: Values) -> Values:
        import numpy as np

        if field.dtype == "float64" and isinstance(values, list):
            return np.frombuffer(values[0], "<f8", 1)
        return values

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        return self.shown(field, record[field.key])[0]

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        if field.dtype == "float64":
            return tf.reshape(tf.io.decode_raw(record[field.key], tf.float64), ())
        return record[field.key]


def _with_booleans_read(cells: Any) -> Any:
    from shardmill.features.precision import flags_as_digits

    if str(cells.type) != "string" or (digits := flags_as_digits(cells)) is None:
        return cells
    return digits.cast("int64") if {*digits.unique().to_pylist()} <= {"0", "1"} else digits


class TextFeature(Feature):
    """One of: a column's cell, a constant, or something `of` the row.

    That is its id, its file's name, its label's name, the number by which detectors know it,
    or the format or the SHA-256 of its image as that is stored.
    """

    type: Literal["text"] = "text"
    column: str | None = None
    constant: str | None = None
    of: Literal["id", "filename", "label", "source_id", "format", "sha256"] | None = None

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if [self.column, self.constant, self.of].count(None) != 2:
            raise ValueError("give exactly one of column, constant and of")
        return self

    @property
    def columns_read(self) -> tuple[str, ...]:
        return (self.column,) if self.column else ()

    @property
    def text_columns(self) -> tuple[str, ...]:
        return self.columns_read

    @property
    def wants(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({"boxes"} if self.of == "source_id" else ())

    def lay_out(self, key: str, context: Context) -> list[Field]:
        if self.column:
            context.column(self.column, key)
        if self.of in ("format", "sha256") and not follows_image_file(key, context):
            raise UsageError(
                f"The feature {key!r} gives the {self.of} of the row's image as a JPEG or a PNG, "
                "and no feature before it stores one. Move it below an `image`, or remove it."
            )
        return [Field(key, self, "string")]

    def format_version(self, field: Field) -> int:
        return 2 if self.of in ("source_id", "format", "sha256") else 1

    def prepare(self, field: Field, rows: Any) -> Any:
        if not self.column:
            return rows
        return rows.append_column(PREPARED + field.key, rows[COLUMN + self.column])

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        row = ingredients.row
        match self.of:
            case "id":
                text = row["id"]
            case "filename":
                text = row["id"].replace("\\", "/").rpartition("/")[2]
            case "label":
                text = row["label_name"] or ""
            case "source_id":
                text = row["source_id"]
            case "format":
                text = "png" if ingredients.image_file.startswith(b"\x89PNG") else "jpeg"
            case "sha256":
                text = hashlib.sha256(ingredients.image_file).hexdigest()
            case None:
                text = row[PREPARED + field.key] if self.column else self.constant
        return str(text).encode()

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        return record[field.key][0].decode()

    def tfds_form(self, field: Field) -> TfdsForm:
        return TfdsForm("text")
