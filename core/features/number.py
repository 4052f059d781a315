"""A number from a column."""

from __future__ import annotations

import shlex
import struct
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from shardmill.errors import BadRowError
from shardmill.features.base import Context, Feature, Field, Ingredients, StoredAs, Tensor
from shardmill.model.columns import COLUMN, PREPARED

if TYPE_CHECKING:
    from shardmill.tfrecord.example import Kind, Value, Values

# An Example has no list of doubles, so a float64 is its 8 bytes.
_KINDS: dict[str, Kind] = {"int64": "int64", "float32": "float", "float64": "bytes"}
_DOUBLE = struct.Struct("<d")


class Number(Feature):
    """A column's cell. An empty cell is NaN as a float, and rejects the row as an int64.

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
        whole = str(context.column(self.column, key).type) == "int64"
        dtype = self.dtype or ("int64" if whole else "float32")
        return [Field(key, self.model_copy(update={"dtype": dtype}), dtype)]

    def warnings(self, key: str, context: Context) -> list[str]:
        from shardmill.features.precision import float32_loss, float32_overflow
        from shardmill.sources.numbers import to_numbers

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
        return rows.append_column(PREPARED + field.key, rows[COLUMN + self.column])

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
            detail = f"{self.column} is {cell!r}, which is no {field.dtype}"
            raise BadRowError("bad_value", detail) from None

    def shown(self, field: Field, values: Values) -> Values:
        import numpy as np

        if field.dtype == "float64" and isinstance(values, list):
            return np.frombuffer(values[0], "<f8", 1)
        return values

    def decode(self, field: Field, record: Mapping[str, Values]) -> Any:
        return self.shown(field, record[field.key])[0]

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        if field.dtype == "float64":
            return tf.reshape(tf.io.decode_raw(record[field.key], tf.float64), ())
        return record[field.key]
