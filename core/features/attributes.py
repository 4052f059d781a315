"""A vector of yes-or-no attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from shardmill.errors import UsageError
from shardmill.features.base import Context, Feature, Field, Ingredients, Tensor
from shardmill.model.columns import COLUMN, PREPARED
from shardmill.model.settings import Names

if TYPE_CHECKING:
    from shardmill.tfrecord.example import Values

_YES = ["1", "+1", "1.0"]
_NO = ["0", "-1", "0.0", "-1.0"]


class Attributes(Feature):
    """One byte a column: 1 stays 1, and -1 and 0 become 0. Anything else rejects the row.

    Attributes:
        columns: by default, every column of the manifest that has no other role.
    """

    type: Literal["attributes"] = "attributes"
    columns: Names = ()

    @property
    def columns_read(self) -> tuple[str, ...]:
        return self.columns

    def lay_out(self, key: str, context: Context) -> list[Field]:
        columns = self.columns or context.manifest.spare_columns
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

    def decode(self, field: Field, record: Mapping[str, Values]) -> Any:
        import numpy as np

        return np.frombuffer(record[field.key][0], np.uint8).copy()

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        return tf.ensure_shape(tf.io.decode_raw(record[field.key], tf.uint8), field.shape)
