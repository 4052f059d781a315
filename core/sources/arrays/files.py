"""Finds the arrays in .npy and .npz files, and reads their data without loading them."""

import contextlib
import math
import os
import struct
import tempfile
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from shardmill import hashing
from shardmill.archives.shelf import is_read_by_offset
from shardmill.errors import BadRowError, DataError
from shardmill.model.arrays import is_storable
from shardmill.model.blobs import ArrayRows, Blob, Row
from shardmill.model.npy import Header, read_header
from shardmill.sources.arrays.naming import is_npy
from shardmill.storage import Version, paths, storage_for
from shardmill.storage.disk import naming

# What a damaged archive or header raises.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, SyntaxError, tokenize.TokenError)
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")
_CHUNK_BYTES = 4 << 20
_TRANSPOSE_BYTES = 16 << 20


@dataclass(frozen=True)
class ArrayFile(ArrayRows):
    """An array in a .npy or .npz file.

    Attributes:
        offset: where the data starts in the file, unless it is `compressed`.
        member: the array's entry in a .npz, where `header_bytes` come before the data.
        version: the source file's, when its header was read.
        path: that file, or our own copy of it.
    """

    version: Version
    path: str
    offset: int
    fortran_order: bool = False
    member: str | None = None
    header_bytes: int = 0
    compressed: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return ("row",)

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def long_axes(self) -> int:
        """Of one row."""
        return sum(length != 1 for length in self.shape[1:])

    @property
    def row_type(self) -> str:
        return f"{self.dtype.name}{list(self.shape[1:])}" if is_storable(self.dtype) else "text"

    @property
    def is_seekable(self) -> bool:
        return not (self.compressed or self.fortran_order)

    def blob(self, row: Row) -> Blob:
        size = self.row_bytes
        return Blob(self.path, self.offset + (row["row"] - 1) * size, size, self.version)

    def content(self, data: bytes) -> bytes:
        is_big_endian = self.dtype.byteorder == ">"
        return np.frombuffer(data, self.dtype).byteswap().tobytes() if is_big_endian else data

    def unpacked(self, folder: str) -> "ArrayFile":
        if self.is_seekable:
            # Reading by position would go round the archive's checksum.
            for _ in read_chunks(self) if self.member else ():
                pass
            return self
        path = paths.join(folder, hashing.fingerprint([self.version, self.member]))
        storage = storage_for(path)
        if storage.stat(path) is None:
            draft = f"{path}-{uuid.uuid4().hex}"
            with storage.create(draft) as copy:
                for chunk in _transposed(self) if self.fortran_order else read_chunks(self):
                    copy.write(chunk)
            storage.link(draft, path)
            storage.delete(draft)
        return ArrayFile(self.dtype, self.shape, self.version, path, 0)


def find_arrays(source: str) -> dict[str, ArrayFile]:
    """Gives the arrays by name, sorted, so that every form of a source gives the same records."""
    storage = storage_for(source)
    if source.lower().endswith(".npz") and not storage.is_folder(source):
        return dict(sorted(_find_in_archive(source).items()))
    files = [source]
    if storage.is_folder(source):
        files = [paths.join(source, name) for name in storage.children(source) if is_npy(name)]
    return dict(sorted((paths.name(path)[:-4], _find_in_file(path)) for path in files))


def _find_in_file(path: str) -> ArrayFile:
    with _opened(path) as (file, version):
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        dtype, shape, order = _read_header(file, size, path)
        compressed = not is_read_by_offset(path)
        return ArrayFile(dtype, shape, version, path, file.tell(), order, compressed=compressed)


def _find_in_archive(path: str) -> dict[str, ArrayFile]:
    arrays = {}
    try:
        with _opened(path) as (file, version), zipfile.ZipFile(file) as archive:
            inflates = not is_read_by_offset(path)
            for entry in archive.infolist():
                name = entry.filename.removesuffix(".npy")
                with archive.open(entry) as member:
                    place = f"{name!r} in {path}"
                    dtype, shape, order = _read_header(member, entry.file_size, place)
                    header_bytes = member.tell()
                file.seek(entry.header_offset)
                name_and_extra = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
                offset = file.tell() + sum(name_and_extra) + header_bytes
                compressed = inflates or entry.compress_type != zipfile.ZIP_STORED
                arrays[name] = ArrayFile(
                    dtype, shape, version, path, offset, order,
                    entry.filename, header_bytes, compressed,
                )  # fmt: skip
    except (*_DAMAGE, RuntimeError) as error:
        raise DataError(f"{path} is not a complete .npz file ({error}). Save it again.") from None
    return arrays


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[IO[bytes], Version]]:
    version = Version.of(path)
    if version.stat is None:
        raise FileNotFoundError(2, "No such file", path)
    with version.reading(), storage_for(path).open(path) as file:
        yield file, version


def _read_header(stream: IO[bytes], size: int, place: str) -> Header:
    try:
        return read_header(stream, size)
    except BadRowError as error:
        raise DataError(f"{place} {error.detail}.") from None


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
    except _DAMAGE as error:
        place = f"{file.member} in {file.path}" if file.member else file.path
        raise DataError(f"{place} is damaged ({error}). Copy or save it again.") from None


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
