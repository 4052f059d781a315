"""Finds where each array's data lies, reading headers only."""

import contextlib
import itertools
import math
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from shardmill.errors import DataError
from shardmill.sources.names import is_image_name
from shardmill.storage import paths, storage_for
from shardmill.storage.versions import Version

# What a damaged archive or header raises.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, SyntaxError, tokenize.TokenError)

_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")


@dataclass(frozen=True)
class ArrayFile:
    """An array in a .npy or .npz file.

    Attributes:
        offset: where the data starts in the file, unless it is `compressed`.
        member: the array's entry in a .npz, where `header_bytes` come before the data.
        version: the source file's, when its header was read.
        is_copy: whether `path` is our own copy of that version, and not the source file.
    """

    version: Version
    path: str
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool = False
    member: str | None = None
    header_bytes: int = 0
    compressed: bool = False
    is_copy: bool = False

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_seekable(self) -> bool:
        """Whether each row is one range of the file."""
        return not (self.compressed or self.fortran_order)


def holds_arrays(source: str) -> bool:
    """Whether a path is a .npz, a .npy, or a folder with no more images than .npy files."""
    storage = storage_for(source)
    if not storage.is_folder(source):
        return source.lower().endswith((".npz", ".npy"))
    if not (count := sum(map(_is_npy, storage.children(source)))):
        return False
    images = filter(is_image_name, storage.walk(source))
    return next(itertools.islice(images, count, None), None) is None


def find_arrays(source: str) -> dict[str, ArrayFile]:
    """Gives the arrays by name, sorted, so that every form of a source gives the same records."""
    storage = storage_for(source)
    if source.lower().endswith(".npz") and not storage.is_folder(source):
        return dict(sorted(_find_in_archive(source).items()))
    files = [source]
    if storage.is_folder(source):
        files = [paths.join(source, name) for name in storage.children(source) if _is_npy(name)]
    return dict(sorted((paths.name(path)[:-4], _find_in_file(path)) for path in files))


def _is_npy(name: str) -> bool:
    return name.lower().endswith(".npy") and not name.startswith(".")


def _find_in_file(path: str) -> ArrayFile:
    with _opened(path) as (file, version):
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        header = _read_header(file, size, path)
        return ArrayFile(version, path, file.tell(), *header, compressed=_inflates(version, size))


def _find_in_archive(path: str) -> dict[str, ArrayFile]:
    arrays = {}
    try:
        with _opened(path) as (file, version), zipfile.ZipFile(file) as archive:
            inflates = _inflates(version, file.seek(0, os.SEEK_END))
            for entry in archive.infolist():
                name = entry.filename.removesuffix(".npy")
                with archive.open(entry) as member:
                    header = _read_header(member, entry.file_size, f"{name!r} in {path}")
                    header_bytes = member.tell()
                file.seek(entry.header_offset)
                name_and_extra = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
                offset = file.tell() + sum(name_and_extra) + header_bytes
                compressed = inflates or entry.compress_type != zipfile.ZIP_STORED
                arrays[name] = ArrayFile(
                    version, path, offset, *header, entry.filename, header_bytes, compressed
                )
    except (*DAMAGE, RuntimeError) as error:
        raise DataError(f"{path} is not a whole .npz file ({error}). Save it again.") from None
    return arrays


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[IO[bytes], Version]]:
    version = Version.of(path)
    if version.stat is None:
        raise FileNotFoundError(2, "No such file", path)
    with version.reading(), storage_for(path).open(path) as file:
        yield file, version


def _inflates(version: Version, size: int) -> bool:
    """An object with `Content-Encoding: gzip` is stored at another size than it reads as."""
    return version.stat is not None and version.stat.size != size


def _read_header(
    stream: IO[bytes], size: int, place: str
) -> tuple[np.dtype[Any], tuple[int, ...], bool]:
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
    except (*DAMAGE, TypeError) as error:
        raise DataError(f"{place} is not a NumPy array ({error}). Save it with np.save.") from None
    if dtype.hasobject:
        raise DataError(
            f"{place} is an object array, which could only be read by running the code pickled "
            "in it. Save it with a numeric dtype, padding its rows to one length."
        )
    needed = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or stream.tell() + needed > size:
        raise DataError(
            f"{place} is cut short: shape {shape} needs {needed:,} bytes, and it has "
            f"{size - stream.tell():,}. Copy or save it again."
        )
    return dtype, shape, fortran_order and sum(length > 1 for length in shape) > 1
