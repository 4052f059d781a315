"""Saves a source that is in memory, since rows must not travel in a pipeline's graph."""

import os
import zipfile
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib import format as npy

from shardmill.errors import DataError, UsageError
from shardmill.model.arrays import check_in_memory
from shardmill.spec import Spec
from shardmill.storage import paths, storage_for
from shardmill.tables.table import check_rows


def save_source(source: Any, spec: Spec, folder: str) -> tuple[str, Spec]:
    """Takes a dict of arrays, an Arrow table or a DataFrame. Returns its file and its spec."""
    storage = storage_for(folder)
    if isinstance(source, Mapping):
        check_rows(check_in_memory(source), "the dict", planned_here=False)
        path = paths.join(folder, "arrays.npz")
        with storage.create(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, values in source.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, values, allow_pickle=False)
        return path, spec
    path = paths.join(folder, "table.parquet")
    table = _as_table(source)
    with storage.create(path) as file:
        pq.write_table(table, file)
    # A table in memory has no folder of its own for image paths to start from.
    return path, spec.model_copy(update={"images": spec.images or (os.getcwd(),)})


def _as_table(source: Any) -> pa.Table:
    try:
        if hasattr(source, "iloc") and hasattr(source, "columns"):
            named = source.map(
                lambda cell: os.fspath(cell) if isinstance(cell, os.PathLike) else cell
            )
            return pa.Table.from_pandas(named, preserve_index=False)
        if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "iloc"):
            return pa.table(source)
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"The table has a column of mixed types ({error}). Convert it.") from None
    raise UsageError(
        f"The source is a {type(source).__name__}. Give a path, a DataFrame, an Arrow table "
        "or a dict of arrays."
    )
