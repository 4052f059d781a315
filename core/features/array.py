"""One row of a NumPy array."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from shardmill.errors import UsageError, suggest
from shardmill.features.base import Context, Feature, Field, Ingredients, Tensor

if TYPE_CHECKING:
    from shardmill.tfrecord.example import Values

# tf.io.decode_raw lacks these two, but gives their bits under another name.
_SAME_BITS = {"uint32": "int32", "uint64": "int64"}


class Array(Feature):
    """The row's raw data, in C order and little-endian.

    Attributes:
        array: the array's name in the source; by default the key.
    """

    type: Literal["array"] = "array"
    array: str | None = None

    def lay_out(self, key: str, context: Context) -> list[Field]:
        context.require("arrays", key)
        name = self.array or key
        arrays = context.manifest.arrays[""]
        if name not in arrays:
            raise UsageError(
                f"The feature {key!r} reads the array {name!r}, which the source lacks. "
                + suggest(name, arrays)
            )
        settled = self.model_copy(update={"array": name})
        return [Field(key, settled, arrays[name].dtype.name, arrays[name].shape[1:])]

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        return ingredients.arrays[self.array or field.key]

    def decode(self, field: Field, record: Mapping[str, Values]) -> Any:
        import numpy as np

        values = np.frombuffer(record[field.key][0], np.dtype(field.dtype).newbyteorder("<"))
        return values.astype(field.dtype).reshape(_reshape_target(field))

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        values = tf.io.decode_raw(record[field.key], _SAME_BITS.get(field.dtype, field.dtype))
        if field.dtype in _SAME_BITS:
            values = tf.bitcast(values, field.dtype)
        return tf.reshape(values, _reshape_target(field))


def _reshape_target(field: Field) -> list[int]:
    return [-1 if length is None else length for length in field.shape]
