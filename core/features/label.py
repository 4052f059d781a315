"""The row's label."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from shardmill.errors import UsageError
from shardmill.features.base import Context, Feature, Field, Ingredients, StoredAs, Tensor

if TYPE_CHECKING:
    from shardmill.tfrecord.example import Value, Values

_MAX_MULTI_HOT_LENGTH = 1_000_000


class Label(Feature):
    """A class's number (-1 if unlabelled), a multi-hot int64 vector, floats, or one float."""

    type: Literal["label"] = "label"

    def lay_out(self, key: str, context: Context) -> list[Field]:
        manifest = context.manifest
        dtype = "float32" if manifest.label_type in ("vector", "float") else "int64"
        if manifest.label_type not in ("multi", "vector"):
            return [Field(key, self, dtype)]
        numbers = manifest.classes.values()
        if not numbers or min(numbers) < 0 or max(numbers) >= _MAX_MULTI_HOT_LENGTH:
            raise UsageError(
                f"The label {key!r} has a position for each class number, so those must run "
                f"from 0 to below {_MAX_MULTI_HOT_LENGTH:,}. Number them with --classes."
            )
        return [Field(key, self, dtype, (max(numbers) + 1,))]

    def warnings(self, key: str, context: Context) -> list[str]:
        losses = context.manifest.label_losses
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
        if isinstance(label, int):
            return label
        import numpy as np

        if field.dtype == "float32":
            return np.array(label, np.float32)
        multi_hot = np.zeros(field.shape[0] or 0, np.uint8)
        multi_hot[label] = 1
        return multi_hot

    def decode(self, field: Field, record: Mapping[str, Values]) -> Any:
        return record[field.key] if field.shape else record[field.key][0]

    def decode_tensor(self, field: Field, record: Mapping[str, Tensor], tf: Any) -> Tensor:
        return tf.reshape(record[field.key], field.shape)
