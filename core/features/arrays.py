"""The features that hold an array's raw data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from shardmill.errors import UsageError, suggest
from shardmill.features.base import (
    Context,
    Drawing,
    Feature,
    Field,
    Ingredients,
    ParsedRecord,
    Tensor,
    TfdsForm,
)
from shardmill.model.columns import COLUMN, PREPARED
from shardmill.model.settings import Names

if TYPE_CHECKING:
    from shardmill.images.raster import Raster

_YES = ["1", "+1", "1.0"]
_NO = ["0", "-1", "0.0", "-1.0"]
# tf.io.decode_raw lacks these two, but gives their bits under another name.
_SAME_BITS = {"uint32": "int32", "uint64": "int64"}


class RawFeature(Feature):
    """A key that holds an array's data, in C order and little-endian."""

    def decode(self, field: Field, record: ParsedRecord) -> Any:
        import numpy as np

        values = np.frombuffer(record[field.key][0], np.dtype(field.dtype).newbyteorder("<"))
        return values.astype(field.dtype).reshape(_reshape_target(field))

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        values = tf.io.decode_raw(record[field.key], _SAME_BITS.get(field.dtype, field.dtype))
        if field.dtype in _SAME_BITS:
            values = tf.bitcast(values, field.dtype)
        return tf.reshape(values, _reshape_target(field))

    def check(self, field: Field, record: ParsedRecord) -> str | None:
        import numpy as np

        size = math.prod(each or 0 for each in field.shape) * np.dtype(field.dtype).itemsize
        found = len(record[field.key][0])
        return None if found == size else f"{field.key!r} has {found:,} bytes, not {size:,}"


class AttributesFeature(RawFeature):
    """One byte a column: 1 stays 1, and -1 and 0 become 0. Anything else rejects the row.

    Attributes:
        columns: by default, every column of the manifest that has no other role.
    """

    type: Literal["attributes"] = "attributes"
    columns: Names = ()

    role = "target"
    precedence = 1
    summary = "flags"

    @property
    def columns_read(self) -> tuple[str, ...]:
        return self.columns

    @property
    def wants_spare_columns(self) -> bool:
        return not self.columns

    def lay_out(self, key: str, context: Context) -> list[Field]:
        columns = self.columns or context.listing.spare_columns
        if not columns:
            raise UsageError(
                f"The feature {key!r} needs a table with a column for each attribute, "
                "and the source has none. Give the attribute list as SOURCE."
            )
        for name in columns:
            context.column(name, key)
        return [Field(key, self.model_copy(update={"columns": columns}), "uint8", (len(columns),))]

    def prepare(self, field: Field, rows: Any) -> Any:
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        from shardmill.model.rows import reject_rows

        flags = np.empty((len(rows), len(self.columns)), np.uint8)
        faults: dict[int, str] = {}
        for position, name in enumerate(self.columns):
            cells = rows[COLUMN + name]
            # One stray cell makes text of a whole column.
            yes, no = (_YES, _NO) if pa.types.is_string(cells.type) else ([1], [0, -1])
            flags[:, position] = pc.is_in(cells, pa.array(yes, cells.type)).to_numpy()
            valid = pc.is_in(cells, pa.array([*yes, *no], cells.type)).to_numpy()
            flags[~valid, position] = 2  # never stored, but mending the cell must change the row
            for index in np.flatnonzero(~valid):
                value = cells[index].cast(pa.string()).as_py().replace("nan", "")
                faults.setdefault(int(index), f"{name} is {value!r}; give 1, 0 or -1")
        width = pa.binary(len(self.columns))
        packed = pa.FixedSizeBinaryArray.from_buffers(width, len(rows), [None, pa.py_buffer(flags)])
        return reject_rows(rows.append_column(PREPARED + field.key, packed), "bad_value", faults)

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        packed: bytes = ingredients.row[PREPARED + field.key]
        return packed


class ArrayFeature(RawFeature):
    """One row of a NumPy array.

    Attributes:
        array: the array's name in the source; by default the key.
    """

    type: Literal["array"] = "array"
    array: str | None = None

    summary = "numbers"
    legend = (
        "A heat map shows an array's two longest axes, at the middle of any others, from its "
        "lowest value (violet) to its highest (yellow). Magenta is NaN or infinite."
    )

    def blob_name(self, key: str) -> str:
        return self.array or key

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("arrays", key)
        name, arrays = self.blob_name(key), context.listing.blobs.arrays[""]
        if name not in arrays:
            raise UsageError(
                f"The feature {key!r} reads the array {name!r}, which the source lacks. "
                + suggest(name, arrays)
            )
        settled = self.model_copy(update={"array": name})
        return [Field(key, settled, arrays[name].dtype.name, arrays[name].shape[1:])]

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        return ingredients.arrays[self.blob_name(field.key)]

    def tfds_form(self, field: Field) -> TfdsForm:
        if field.dtype == "uint32":
            return TfdsForm(
                "bytes", f"TFDS cannot decode uint32, and gives {field.key!r} as bytes."
            )
        return TfdsForm()

    def draw(self, field: Field, value: Any, photos: Sequence[Raster], side: int) -> Drawing:
        from shardmill.features.drawing import draw_array

        return draw_array(value, side)


def _reshape_target(field: Field) -> list[int]:
    return [-1 if length is None else length for length in field.shape]
