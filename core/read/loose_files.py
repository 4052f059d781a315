"""Array records in files that have no dataset.json."""

import fnmatch
import glob
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardmill import features
from shardmill.errors import UsageError
from shardmill.features.base import Field
from shardmill.features.layout import Layout
from shardmill.model.arrays import is_storable
from shardmill.storage import paths, storage_for


def find_files(patterns: paths.PathLike | Sequence[paths.PathLike]) -> list[str]:
    """Takes file names or globs. A name that exists is never read as a glob."""
    listed = (
        patterns if isinstance(patterns, Sequence) and not isinstance(patterns, str) else [patterns]
    )
    return [file for pattern in listed for file in _matches(paths.absolute(pattern))]


def described_layout(description: Mapping[str, Mapping[str, Any]]) -> Layout:
    """Reads `{name: {"dtype": ..., "shape": ...}}`, where the shape is one row's."""
    return Layout(tuple(_field(name, entry) for name, entry in description.items()))


def _matches(pattern: str) -> list[str]:
    storage = storage_for(pattern)
    if storage.stat(pattern):
        return [pattern]
    if paths.scheme(pattern):
        folder = paths.parent(pattern)
        names = fnmatch.filter(storage.children(folder), paths.name(pattern))
        found = [paths.join(folder, name) for name in names]
    else:
        found = [path for path in glob.glob(pattern, recursive=True) if storage.stat(path)]
    if not found:
        raise UsageError(f"No file matches {pattern}. Check the path.")
    return sorted(found)


def _field(name: str, entry: Mapping[str, Any]) -> Field:
    try:
        given = entry["dtype"]
        if given is str or str(getattr(given, "name", given)) == "string":
            return Field(name, features.TextFeature(column=name), "string")
        dtype = np.dtype(getattr(given, "as_numpy_dtype", given))
        lengths = [entry["shape"]] if isinstance(entry["shape"], int) else entry["shape"]
        shape = tuple(None if length in (None, -1) else int(length) for length in lengths)
        if is_storable(dtype):
            return Field(name, features.ArrayFeature(), dtype.name, shape)
    except (KeyError, TypeError, ValueError):
        pass  # as wrong as a dtype that cannot be decoded
    raise UsageError(
        f"features[{name!r}] is {entry!r}. Give a numeric dtype and one row's shape, "
        "as in {'dtype': 'float32', 'shape': (28, 28)}."
    )
