"""Reads an array source into a `Manifest`: record i holds row i of each array."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError, UsageError, suggest
from shardmill.limits import MAX_RECORD_BYTES
from shardmill.model.arrays import check_lengths, is_storable, refuse_dtype
from shardmill.sources.array_files import ArrayFile, find_arrays, holds_arrays, read_whole
from shardmill.sources.manifest import Manifest
from shardmill.sources.read import manifest_of
from shardmill.sources.source import Source
from shardmill.sources.splitting import named_columns
from shardmill.spec import Spec
from shardmill.spec.options import IMAGES_ONLY, keys_with
from shardmill.storage import storage_for
from shardmill.tables import cells
from shardmill.tables.table import Remarks, Table, check_rows
from shardmill.wording import byte_size

_POSITION = "(position)"


def read_array_manifest(source: str, spec: Spec, known_classes: Mapping[str, int]) -> Manifest:
    """An array that an option names as a column, or that holds text, is read whole."""
    found = check_array_sources(source, spec)
    _check_rows(found, source, spec, planned_here=True)
    text = [name for name, file in found[""].items() if file.dtype.kind in "SU"]
    options = spec.model_copy(
        update={
            "label_type": spec.label_type if spec.label_column else "none",
            "columns": () if spec.features else tuple(text),
        }
    )
    columns = [*_named_columns(spec), *options.columns]
    locations = {"": source, **spec.source}
    parts = [_as_source(split, locations[split], files, columns) for split, files in found.items()]
    manifest = manifest_of(parts, options, known_classes, Remarks())
    read = {each.blob_name(key) for key, each in (spec.features or {}).items()}
    arrays = {
        split: {
            name: file
            for name, file in files.items()
            if is_storable(file.dtype) and (name in read or not read & files.keys())
        }
        for split, files in found.items()
    }
    return dataclasses.replace(manifest, kind="arrays", arrays=arrays)


def check_array_sources(source: str, spec: Spec) -> dict[str, dict[str, ArrayFile]]:
    """Reads the headers of every source, and refuses what cannot become records."""
    if given := [key for key in keys_with(IMAGES_ONLY) if getattr(spec, key) not in (None, ())]:
        flag = "--" + given[0].replace("_", "-")
        raise UsageError(f"{flag} is for images, and {source} holds arrays. Leave it out.")
    found = {split: _check(path) for split, path in {"": source, **spec.source}.items()}
    for split, files in found.items():
        if _row_types(files) != _row_types(found[""]):
            raise DataError(
                f"{spec.source[split]} has the arrays {_row_types(files)}, but {source} has "
                f"{_row_types(found[''])}. Give every source the same names, dtypes and row shapes."
            )
    _check_rows(found, source, spec, planned_here=False)
    for name in _named_columns(spec):
        if name not in found[""]:
            raise UsageError(f"{source} has no array {name!r}. {suggest(name, found[''])}")
        file = found[""][name]
        widest = 2 if name in spec.label_column and spec.label_type == "vector" else 1
        if sum(length != 1 for length in file.shape[1:]) >= widest or file.dtype.kind == "c":
            raise UsageError(
                f"The array {name!r} in {source} is {file.dtype} of shape {file.shape}, and a "
                "column has one real number or text a row. For one-hot labels, give "
                "--label-type vector."
            )
    return found


def _check_rows(
    found: Mapping[str, Mapping[str, ArrayFile]], source: str, spec: Spec, *, planned_here: bool
) -> None:
    count = sum(next(iter(files.values())).shape[0] for files in found.values())
    check_rows(count, " and ".join([source, *spec.source.values()]), planned_here=planned_here)


def _check(source: str) -> dict[str, ArrayFile]:
    storage = storage_for(source)
    if not (storage.stat(source) or storage.is_folder(source)):
        raise UsageError(f"There is no file or folder {source}. Check the path.")
    files = find_arrays(source) if holds_arrays(source) else {}
    if not files:
        raise DataError(f"{source} holds no arrays. Give a .npz, or a folder of .npy files.")
    for name, file in files.items():
        is_text = file.dtype.kind in "SU" and len(file.shape) == 1
        if not (is_text or is_storable(file.dtype)):
            raise refuse_dtype(f"{name!r} in {source}", file.dtype)
    if not check_lengths({name: file.shape for name, file in files.items()}, source):
        raise DataError(f"The arrays in {source} have no rows. Save them with at least one.")
    if (size := sum(file.row_bytes for file in files.values())) > MAX_RECORD_BYTES:
        raise DataError(
            f"A row of {source} has {byte_size(size)}, and a record can hold "
            f"{byte_size(MAX_RECORD_BYTES)}. Reshape the arrays into more, smaller rows."
        )
    return files


def _named_columns(spec: Spec) -> list[str]:
    for_splits = (name for name, _ in named_columns(spec))
    return [*spec.label_column, *spec.feature_columns, *spec.float64, *for_splits]


def _row_types(files: Mapping[str, ArrayFile]) -> dict[str, str]:
    return {
        name: f"{file.dtype.name}{list(file.shape[1:])}" if is_storable(file.dtype) else "text"
        for name, file in files.items()
    }


def _as_source(
    split: str, location: str, files: Mapping[str, ArrayFile], names: list[str]
) -> Source:
    length = next(iter(files.values())).shape[0]
    ids = pa.chunked_array([pa.array(np.arange(length)).cast(pa.large_string())])
    columns = {name: _as_column(read_whole(files[name]), name) for name in dict.fromkeys(names)}
    table = Table(location, {_POSITION: ids, **columns}, typed=True)
    where = cells.repeated(location, length, pa.large_string())
    return Source(split, table, table.names, [_POSITION], _POSITION, None, ids, where, None)


def _as_column(values: np.ndarray[Any, Any], name: str) -> pa.ChunkedArray:
    values = values.astype(values.dtype.newbyteorder("=")).reshape(len(values), -1)
    flat = values.ravel()
    if flat.dtype.kind in "SU":
        try:
            return pa.chunked_array([pa.array(flat.tolist()).cast(pa.string())])
        except (pa.ArrowInvalid, UnicodeError):
            raise DataError(f"The array {name!r} is not UTF-8 text. View it as uint8.") from None
    column = pa.array(flat.astype({"b": np.int8, "f": np.float64}.get(flat.dtype.kind, flat.dtype)))
    if values.shape[1] > 1:
        column = pa.FixedSizeListArray.from_arrays(column, values.shape[1])
    return pa.chunked_array([column])
