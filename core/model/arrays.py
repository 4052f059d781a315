"""What named arrays must be like to become records, wherever they come from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardmill.errors import DataError
from shardmill.wording import first_few

_LARGEST_ITEM_BYTES = {"b": 1, "i": 8, "u": 8, "f": 8, "c": 16}


def is_storable(dtype: np.dtype[Any]) -> bool:
    """Whether TensorFlow has this dtype."""
    return 0 < dtype.itemsize <= _LARGEST_ITEM_BYTES.get(dtype.kind, 0)


def refuse_dtype(place: str, dtype: np.dtype[Any]) -> DataError:
    return DataError(
        f"{place} has the dtype {dtype}, which TensorFlow cannot decode. Convert it to a bool, "
        "integer, float or complex dtype, or to one string per row."
    )


def check_lengths(shapes: Mapping[str, tuple[int, ...]], place: str, advice: str = "") -> int:
    """Returns the length that all the arrays have."""
    if scalars := [name for name, shape in shapes.items() if not shape]:
        raise DataError(
            f"{scalars[0]!r} in {place} is a scalar, not an array with a row for each record. "
            f"Leave it out, or repeat it.{advice}"
        )
    if len({shape[0] for shape in shapes.values()}) > 1:
        lengths = first_few((f"{name!r} has {shape[0]}" for name, shape in shapes.items()), 20)
        raise DataError(
            f"The arrays in {place} differ in length: {lengths}. Make them equal.{advice}"
        )
    return next(iter(shapes.values()))[0]


def check_in_memory(arrays: Mapping[str, Any]) -> int:
    """Checks a dict of arrays, and returns their length."""
    check_types(arrays)
    return check_lengths({name: values.shape for name, values in arrays.items()}, "the dict")


def check_types(arrays: Mapping[str, Any]) -> None:
    if not arrays:
        raise DataError("The dict of arrays is empty. Give at least one array.")
    for name, values in arrays.items():
        if not isinstance(name, str):
            raise DataError(f"The array name {name!r} is not text. Use strings as keys.")
        if not isinstance(values, np.ndarray):
            kind = type(values).__name__
            raise DataError(f"{name!r} is a {kind}, not an array. Convert it with np.asarray.")
        if not (is_storable(values.dtype) or (values.dtype.kind in "SU" and values.ndim == 1)):
            raise refuse_dtype(repr(name), values.dtype)
