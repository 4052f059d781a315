"""The .npy format: a file's header, its values, and the headers of a few among many files."""

import io
import math
import tokenize
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy

from shardmill.errors import BadRowError, DataError
from shardmill.model.arrays import is_storable
from shardmill.storage import map_ahead, storage_for

_SAMPLED_FILES = 64


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(stream: IO[bytes], size: int) -> Header:
    """Leaves the stream at the data. A fault's detail is to follow the name of the file."""
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
    except (EOFError, ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        detail = f"is not a NumPy array ({error}). Save it with np.save"
        raise BadRowError("corrupt", detail) from None
    if dtype.hasobject:
        raise BadRowError(
            "unsupported",
            "is an object array, which could only be read by running the code pickled in it. "
            "Save it with a numeric dtype, padding its rows to one length",
        )
    header = Header(dtype, shape, fortran_order and sum(length > 1 for length in shape) > 1)
    if min(shape, default=0) < 0 or stream.tell() + header.data_bytes > size:
        raise BadRowError(
            "truncated",
            f"is cut short: shape {shape} needs {header.data_bytes:,} bytes, and it has "
            f"{size - stream.tell():,}. Copy or save it again",
        )
    return header


def read_sample(data: bytes) -> np.ndarray[Any, Any]:
    """The one array in a file's bytes, as a view of them."""
    stream = io.BytesIO(data)
    header = _sample_header(stream, len(data))
    if extra := len(data) - stream.tell() - header.data_bytes:
        detail = f"has {extra:,} bytes after its array. Save one array per file"
        raise BadRowError("corrupt", detail)
    values = np.frombuffer(data, header.dtype, offset=stream.tell())
    return values.reshape(header.shape, order="F" if header.fortran_order else "C")


def sample_headers(files: pa.ChunkedArray) -> dict[str, Header]:
    """The headers of a few files, spread evenly, by path. Bad files are left for their rows."""
    named = files.filter(pc.not_equal(files, ""))
    positions = np.linspace(0, len(named) - 1, min(_SAMPLED_FILES, len(named)), dtype=np.int64)
    chosen: Sequence[str] = [named[int(at)].as_py() for at in positions]
    if not chosen:
        raise DataError("No row names a .npy file, so the arrays' dtype is unknown. Name some.")
    found = list(map_ahead(_header_or_fault, chosen, storage_for(chosen[0]).concurrency))
    pairs = zip(chosen, found, strict=True)
    if headers := {path: each for path, each in pairs if isinstance(each, Header)}:
        return headers
    raise DataError(
        f"None of the {len(chosen):,} arrays tried can be used. {chosen[0]} {found[0]}."
    )


def _header_or_fault(path: str) -> Header | str:
    storage = storage_for(path)
    if storage.stat(path) is None:
        return "is missing. Check the path"
    try:
        with storage.open(path) as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            return _sample_header(file, size)
    except BadRowError as error:
        return error.detail


def _sample_header(stream: IO[bytes], size: int) -> Header:
    header = read_header(stream, size)
    if not is_storable(header.dtype):
        raise BadRowError(
            "unsupported",
            f"has the dtype {header.dtype}, which TensorFlow cannot decode. Convert it to a bool, "
            "integer, float or complex dtype",
        )
    return header
