"""Rewrites arrays whose rows cannot be read one by one: compressed and Fortran-order ones."""

import contextlib
import math
import os
import tempfile
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np

from shardmill import hashing
from shardmill.errors import DataError
from shardmill.sources.arrays.files import DAMAGE, ArrayFile
from shardmill.storage import paths, storage_for
from shardmill.storage.concurrent import map_ahead
from shardmill.storage.disk import naming

_CHUNK_BYTES = 4 << 20
_TRANSPOSE_BYTES = 16 << 20


def unpack_arrays(
    arrays: Mapping[str, Mapping[str, ArrayFile]], folder: str
) -> dict[str, dict[str, ArrayFile]]:
    """Returns the arrays with every one seekable, streaming copies into `folder` as needed."""
    every = [file for files in arrays.values() for file in files.values()]
    done = map_ahead(lambda file: _unpack(file, folder), every, min(os.cpu_count() or 1, 4))
    unpacked = dict(zip(every, done, strict=True))
    return {
        source: {name: unpacked[file] for name, file in files.items()}
        for source, files in arrays.items()
    }


def read_whole(file: ArrayFile) -> np.ndarray:
    """Loads a small array, such as the labels."""
    values = np.frombuffer(b"".join(read_chunks(file)), file.dtype)
    return values.reshape(file.shape, order="F" if file.fortran_order else "C")


def read_chunks(file: ArrayFile) -> Iterator[bytes]:
    """Streams the data as it is stored. The version and an archive's checksum are checked last."""
    try:
        with (
            file.version.reading(),
            storage_for(file.path).open(file.path) as whole,
            _open_data(file, whole) as stream,
        ):
            for start in range(0, file.data_bytes, _CHUNK_BYTES):
                size = min(_CHUNK_BYTES, file.data_bytes - start)
                if len(chunk := stream.read(size)) < size:
                    raise EOFError("it ends early")
                yield chunk
    except DAMAGE as error:
        place = f"{file.member} in {file.path}" if file.member else file.path
        raise DataError(f"{place} is damaged ({error}). Copy or save it again.") from None


def _unpack(file: ArrayFile, folder: str) -> ArrayFile:
    if file.is_seekable:
        if file.member:
            # Reading by position would go round the archive's checksum.
            for _ in read_chunks(file):
                pass
        return file
    path = paths.join(folder, hashing.fingerprint([file.version, file.member]))
    storage = storage_for(path)
    if storage.stat(path) is None:
        draft = f"{path}-{uuid.uuid4().hex}"
        with storage.create(draft) as copy:
            for chunk in _transposed(file) if file.fortran_order else read_chunks(file):
                copy.write(chunk)
        storage.link(draft, path)
        storage.delete(draft)
    return ArrayFile(file.version, path, 0, file.dtype, file.shape, is_copy=True)


@contextlib.contextmanager
def _open_data(file: ArrayFile, whole: IO[bytes]) -> Iterator[IO[bytes]]:
    if file.member is None:
        whole.seek(file.offset)
        yield whole
        return
    with zipfile.ZipFile(whole) as archive, archive.open(file.member) as member:
        member.read(file.header_bytes)
        yield member


def _transposed(file: ArrayFile) -> Iterator[bytes]:
    """In Fortran order a block of rows is one short stretch of each column."""
    length, item = file.shape[0], file.dtype.itemsize
    block_rows = max(1, _TRANSPOSE_BYTES // max(file.row_bytes, 1))
    with naming(tempfile.gettempdir()), tempfile.TemporaryFile() as local:
        local.writelines(read_chunks(file))
        local.flush()
        for start in range(0, length, block_rows):
            count = min(block_rows, length - start)
            block = bytearray()
            for column in range(math.prod(file.shape[1:])):
                block += os.pread(local.fileno(), count * item, (column * length + start) * item)
            values = np.frombuffer(block, f"V{item}").reshape((count, *file.shape[1:]), order="F")
            yield values.tobytes(order="C")
