"""The feature that is made from a column of lists: embeddings, boxes, several captions."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pydantic

from shardmill.errors import UsageError
from shardmill.features.base import (
    Context,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    Shape,
    StoredAs,
    Summary,
    Tensor,
    shape_text,
)
from shardmill.model.columns import COLUMN, PREPARED
from shardmill.wording import excerpt

if TYPE_CHECKING:
    from shardmill.tfrecord.example import Kind, Value, Values

_KINDS: dict[str, Kind] = {"int64": "int64", "float32": "float", "string": "bytes"}
# Among more numbers than this, float32 merges some neighbours by chance.
_SAMPLED = 20_000
# Ends each text of a prepared row. UTF-8 never has it.
_END = b"\xff"


class ListFeature(Feature):
    """A column's list, flat in the Example. A row without one has an empty list.

    Attributes:
        dtype: by default int64, float32 or string, as the items are.
        shape: the lengths, from the outer list inward. The first is None if it varies. By
            default they are those that all rows have.
    """

    type: Literal["list"] = "list"
    column: str
    dtype: Literal["int64", "float32", "float64", "string"] | None = None
    shape: tuple[Annotated[int, pydantic.Field(ge=1)] | None, ...] | None = None

    takes_lists = True

    @property
    def summary(self) -> Summary | None:  # type: ignore[override]
        return None if self.dtype == "string" else "numbers"

    @property
    def columns_read(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def text_columns(self) -> tuple[str, ...]:
        return (self.column,) if self.dtype == "string" else ()

    @property
    def float64_columns(self) -> tuple[str, ...]:
        return (self.column,) if self.dtype == "float64" else ()

    def lay_out(self, key: str, context: Context) -> list[Field]:
        import pyarrow as pa

        from shardmill.model.lists import Lists

        cells = context.column(self.column, key)
        if not pa.types.is_large_list(cells.type):
            raise UsageError(
                f"The feature {key!r} is a list, but the column {self.column!r} holds none. "
                "Make it a number or text, or give the lists in JSON or Parquet."
            )
        lists = Lists.of(cells)
        shape: Shape = self.shape or (lists.common_length, *lists.inner_shape)
        if shape[1:] != lists.inner_shape:
            found = shape_text((lists.common_length, *lists.inner_shape))
            raise UsageError(
                f"The feature {key!r} has the shape {shape_text(shape)}, but the lists in "
                f"{self.column!r} are {found}. Leave out its shape."
            )
        kind = lists.items.type
        usual = "int64" if kind == pa.int64() else "float32" if pa.types.is_floating(kind) else None
        dtype = self.dtype or usual or "string"
        return [Field(key, self.model_copy(update={"dtype": dtype, "shape": shape}), dtype, shape)]

    def warnings(self, key: str, context: Context) -> list[str]:
        from shardmill.model.lists import Lists

        if self.dtype or context.keeps_exactly(self.column):
            return []
        lists = Lists.of(context.column(self.column, key))
        if loss := _float32_loss(lists.items):
            return [
                f"The lists in {self.column!r} are stored as float32, and {loss}. "
                f"To store them exactly, give --float64 {shlex.quote(self.column)}"
            ]
        if (at := _stray_word(lists.items)) is not None:
            row = context.listing.rows["id"][lists.row_of(at)].as_py()
            return [
                f"The lists in {self.column!r} are mostly numbers, but are stored as text because "
                f"of {excerpt(lists.items[at].as_py())} (for {row}). Fix that, or give their "
                "feature a dtype in the spec."
            ]
        return []

    def prepare(self, field: Field, rows: Any) -> Any:
        """Packs each row's items into bytes, which are quick to hash and to carry."""
        import numpy as np

        from shardmill.model.lists import Lists
        from shardmill.model.rows import reject_rows

        lists, faults = Lists.of(rows[COLUMN + self.column]), {}
        if field.dtype == "string":
            packed = lists.packed_texts(_END)
        else:
            numbers, unfit = _as_numbers(lists.items, field.dtype)
            packed = lists.packed_numbers(numbers)
            for row, item in lists.first_of_each_row(unfit):
                faults[row] = f"{self.column} holds {item!r}, which is not a valid {field.dtype}"
        if wanted := field.shape[0]:
            for row in np.flatnonzero(lists.lengths != wanted).tolist():
                faults[row] = f"{self.column} has a length of {lists.lengths[row]}, not {wanted}"
        return reject_rows(rows.append_column(PREPARED + field.key, packed), "bad_value", faults)

    def format_version(self, field: Field) -> int:
        return 2

    def stored_as(self, field: Field) -> StoredAs:
        if field.dtype == "float64":  # an Example has no list of doubles
            return StoredAs("bytes")
        return StoredAs(_KINDS[field.dtype], _size(field.shape) or None)

    def encode(self, field: Field, ingredients: Ingredients) -> Value:
        import numpy as np

        packed: bytes = ingredients.row[PREPARED + field.key]
        if field.dtype == "string":
            return packed.split(_END)[:-1]
        return packed if field.dtype == "float64" else np.frombuffer(packed, field.dtype)

    def shown(self, field: Field, values: Values) -> Values:
        import numpy as np

        if field.dtype == "float64" and isinstance(values, list):
            return np.frombuffer(values[0], "<f8", len(values[0]) // 8).copy()
        return values

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        import numpy as np

        values, shape = self.shown(field, record[field.key]), _reshape_target(field)
        if field.dtype == "string":
            return np.array([text.decode() for text in values], object).reshape(shape).tolist()
        return np.reshape(values, shape)

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        values = record[field.key]
        if field.dtype == "float64":
            values = tf.io.decode_raw(values, tf.float64)
        return tf.reshape(values, _reshape_target(field))

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        values = record[field.key]
        count = len(values[0]) / 8 if field.dtype == "float64" else len(values)
        if count % _size(field.shape[1:]) or _size(field.shape) not in (0, count):
            return f"{field.key!r} has {count:g} values, which do not fit {shape_text(field.shape)}"
        return None


def _size(shape: Shape) -> int:
    """0 if it varies."""
    return math.prod(length or 0 for length in shape)


def _reshape_target(field: Field) -> list[int]:
    return [length or -1 for length in field.shape]


def _float32_loss(items: Any) -> str | None:
    from shardmill.features.precision import float32_loss, float32_overflow

    if str(items.type) != "double":
        return None
    return float32_overflow(items.to_numpy()) or float32_loss(items[:_SAMPLED].to_numpy())


def _stray_word(items: Any) -> int | None:
    """The position of the first text that is no number, if most are."""
    import numpy as np
    import pyarrow.compute as pc

    from shardmill.features.precision import to_numbers

    if str(items.type) != "large_string" or not len(items):
        return None
    if np.isnan(to_numbers(items[:_SAMPLED])).mean() >= 0.5:
        return None
    words = np.flatnonzero(np.isnan(to_numbers(items)) & np.asarray(pc.not_equal(items, "")))
    return int(words[0]) if len(words) else None


def _as_numbers(items: Any, dtype: str) -> tuple[Any, Any]:
    """Gives the items in that dtype, and marks those that it cannot hold."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    from shardmill.features.precision import flags_as_digits, to_numbers

    if pa.types.is_large_string(items.type):
        items = flags_as_digits(items) or items
        exact = to_numbers(items)
        unfit = np.isnan(exact) & np.asarray(pc.not_equal(items, ""))
    else:
        exact, unfit = items.to_numpy(), False
    with np.errstate(over="ignore", invalid="ignore"):
        numbers = exact.astype(dtype, copy=False)
        if dtype == "int64" or (dtype == "float64" and exact.dtype.kind == "i"):
            return numbers, unfit | (numbers.astype(exact.dtype) != exact)
    return numbers, unfit | (np.isinf(numbers) & np.isfinite(exact))
