"""Array records in files that have no dataset.json."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardmill import features
from shardmill.errors import UsageError
from shardmill.features.base import Field
from shardmill.features.layout import Layout
from shardmill.model.arrays import is_storable


def described_layout(description: Mapping[str, Mapping[str, Any]]) -> Layout:
    """Reads `{name: {"dtype": ..., "shape": ...}}`, where the shape is one row's."""
    return Layout(tuple(_field(name, entry) for name, entry in description.items()))


def _field(name: str, entry: Mapping[str, Any]) -> Field:
    try:
        given = entry["dtype"]
        if given is str or str(getattr(given, "name", given)) == "string":
            return Field(name, features.Text(column=name), "string")
        dtype = np.dtype(getattr(given, "as_numpy_dtype", given))
        lengths = [entry["shape"]] if isinstance(entry["shape"], int) else entry["shape"]
        shape = tuple(None if length in (None, -1) else int(length) for length in lengths)
        if is_storable(dtype):
            return Field(name, features.Array(), dtype.name, shape)
    except (KeyError, TypeError, ValueError):
        pass  # as wrong as a dtype that cannot be decoded
    raise UsageError(
        f"features[{name!r}] is {entry!r}. Give a numeric dtype and one row's shape, "
        "as in {'dtype': 'float32', 'shape': (28, 28)}."
    )
