"""Saves a source that is in memory, since rows must not travel in a pipeline's graph."""

import io
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib import format as npy

from shardmill import hashing
from shardmill.errors import DataError, UsageError
from shardmill.images.header import sniff_format
from shardmill.sources.arrays.splits import rows_in_memory
from shardmill.sources.containers.columns import likeliest_images
from shardmill.sources.containers.ids import id_column
from shardmill.sources.containers.saved_names import ARRAYS, TABLE
from shardmill.spec import Spec
from shardmill.storage import paths, storage_for
from shardmill.tables.table import check_rows

# A page is read whole, and Arrow ends one only between batches.
_IMAGES_A_BATCH = 16
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def save_source(source: Any, spec: Spec, folder: str) -> tuple[str, Spec]:
    """Takes a dict of arrays, an Arrow table or a DataFrame. Returns its file and its spec."""
    storage = storage_for(folder)
    if isinstance(source, Mapping):
        check_rows(rows_in_memory(source), "the dict", planned_here=False)
        path = paths.join(folder, ARRAYS)
        with storage.create(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, values in source.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, values, allow_pickle=False)
        return path, spec
    path = paths.join(folder, TABLE)
    table = _with_ids(_as_table(source))
    with storage.create(path) as file:
        pq.write_table(table, file, write_batch_size=_IMAGES_A_BATCH)
    # A table in memory has no folder of its own for image paths to start from.
    return path, spec.model_copy(update={"images": spec.images or (os.getcwd(),)})


def plain_cell(cell: Any) -> Any:
    """Makes text of a path, a file of a PIL image, and Python's own values of NumPy's."""
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if isinstance(cell, bytearray | memoryview):
        return bytes(cell)
    if isinstance(cell, np.ndarray) and cell.ndim > 2 and cell.dtype == np.uint8:
        raise UsageError(
            f"A cell holds pixels, as an array of shape {cell.shape}. Give PIL.Image.fromarray of "
            "it, or the bytes of an image file."
        )
    if isinstance(cell, np.ndarray | np.generic):
        return cell.tolist()
    return _file_of(cell) if hasattr(cell, "getexif") else cell


def _file_of(image: Any) -> bytes:
    """Lossless, since nothing tells whether its pixels are still those of its file."""
    from PIL import ImageOps

    file, upright = io.BytesIO(), ImageOps.exif_transpose(image)
    if upright.mode not in (*_PNG_MODES, "I", "F", "CMYK"):
        upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
    upright.save(file, "PNG" if upright.mode in _PNG_MODES else "TIFF")
    return file.getvalue()


def _with_ids(table: pa.Table) -> pa.Table:
    """Names images that are bytes by their content, so that a later table's can be appended."""
    images = [f.name for f in table.schema if f.type in (pa.binary(), pa.large_binary())]
    if not images or id_column(name for name in table.column_names if name not in images):
        return table
    for name in likeliest_images(images):
        if sniff_format(next(filter(None, (each.as_py() for each in table[name])), b"")):
            named = pa.chunked_array(list(map(_named_by_content, table[name].chunks)))
            table = table.set_column(table.column_names.index(name), name, named)
    return table


def _named_by_content(files: pa.Array) -> pa.Array:
    digests = (hashing.digest(each.as_py()) if each.is_valid else None for each in files)
    return pa.StructArray.from_arrays([files, pa.array(digests, pa.string())], ["bytes", "path"])


def _as_table(source: Any) -> pa.Table:
    try:
        if hasattr(source, "iloc") and hasattr(source, "columns"):
            named = source.map(
                lambda cell: cell if isinstance(cell, np.ndarray) else plain_cell(cell)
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
