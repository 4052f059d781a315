"""Arrays in .npy and .npz files, of which record i holds row i of each."""

import contextlib
import itertools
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
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from shardmill import hashing
from shardmill.errors import DataError, UsageError, suggest
from shardmill.limits import MAX_RECORD_BYTES
from shardmill.model.arrays import check_lengths, is_storable, refuse_dtype
from shardmill.model.blobs import ArrayRows, Blob, Row
from shardmill.sources.locate import ImageNames
from shardmill.sources.source import Part, Source
from shardmill.sources.splitting import named_columns
from shardmill.spec import Spec
from shardmill.spec.model import default_of, with_array_defaults
from shardmill.spec.options import IMAGES_ONLY, keys_with
from shardmill.storage import Version, paths, storage_for
from shardmill.storage.disk import naming
from shardmill.tables import cells
from shardmill.tables.table import Remarks, Table
from shardmill.wording import byte_size

# What a damaged archive or header raises.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, SyntaxError, tokenize.TokenError)
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")
_CHUNK_BYTES = 4 << 20
_TRANSPOSE_BYTES = 16 << 20
_POSITION = "(position)"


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


class ArraySource(Source):
    has_images = False

    def claims(self) -> bool:
        """A .npz, a .npy, or a folder with no more images than .npy files."""
        storage = storage_for(self.location)
        if not storage.is_folder(self.location):
            return self.location.lower().endswith((".npz", ".npy"))
        if not (count := sum(map(_is_npy, storage.children(self.location)))):
            return False
        # Whatever the roles, or the spec's defaults would depend on them.
        images = filter(ImageNames(has_decoder=False).is_image, storage.walk(self.location))
        return next(itertools.islice(images, count, None), None) is None

    def spec_with_defaults(self) -> Spec:
        return with_array_defaults(self.spec)

    def declared_rows(self) -> int:
        return next(iter(self.files.values())).shape[0]

    def check(self) -> None:
        source, spec, files = self.location, self.spec, self.files
        if isinstance(main := self.main, ArraySource) and self._row_types != main._row_types:
            raise DataError(
                f"{source} has the arrays {self._row_types}, but {main.location} has "
                f"{main._row_types}. Give every source the same names, dtypes and row shapes."
            )
        for name in _named_columns(spec):
            if name not in files:
                raise UsageError(f"{source} has no array {name!r}. {suggest(name, files)}")
            file = files[name]
            widest = 2 if name in spec.label_column and spec.label_type == "vector" else 1
            if sum(length != 1 for length in file.shape[1:]) >= widest or file.dtype.kind == "c":
                raise UsageError(
                    f"The array {name!r} in {source} is {file.dtype} of shape {file.shape}, and a "
                    "column has one real number or text a row. For one-hot labels, give "
                    "--label-type vector."
                )

    def read(self, remarks: Remarks) -> Part:
        """An array that an option names as a column, or that holds text, is read whole."""
        self.check()
        spec, files, length = self.spec, self.files, self.declared_rows()
        text = () if spec.features else tuple(n for n in files if files[n].dtype.kind in "SU")
        ids = pa.chunked_array([pa.array(np.arange(length)).cast(pa.large_string())])
        named = dict.fromkeys([*_named_columns(spec), *text])
        columns = {name: _as_column(read_whole(files[name]), name) for name in named}
        table = Table(self.location, {_POSITION: ids, **columns}, typed=True)
        where = cells.repeated(self.location, length, pa.large_string())
        read = {each.blob_name(key) for key, each in (spec.features or {}).items()}
        wanted = read & files.keys() or files.keys()
        arrays = {n: file for n, file in files.items() if n in wanted and is_storable(file.dtype)}
        implied = {"label_type": spec.label_type if spec.label_column else "none", "columns": text}
        return Part(table, ids, where, [_POSITION], _POSITION, arrays=arrays, implied=implied)

    @cached_property
    def files(self) -> dict[str, ArrayFile]:
        """Reads the headers, and refuses what cannot become records."""
        source, spec = self.location, self.spec
        given = [key for key in keys_with(IMAGES_ONLY) if getattr(spec, key) != default_of(key)]
        if given := [*given, *sorted(self.roles)]:
            flag = "--" + given[0].replace("_", "-")
            raise UsageError(f"{flag} is for images, and {source} holds arrays. Leave it out.")
        self.require_present()
        if not (files := find_arrays(source) if self.claims() else {}):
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

    @property
    def _row_types(self) -> dict[str, str]:
        return {
            name: f"{file.dtype.name}{list(file.shape[1:])}" if is_storable(file.dtype) else "text"
            for name, file in self.files.items()
        }


def _named_columns(spec: Spec) -> list[str]:
    for_splits = (name for name, _ in named_columns(spec))
    return [*spec.label_column, *spec.feature_columns, *spec.float64, *for_splits]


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
        dtype, shape, order = _read_header(file, size, path)
        compressed = _inflates(version, size)
        return ArrayFile(dtype, shape, version, path, file.tell(), order, compressed=compressed)


def _find_in_archive(path: str) -> dict[str, ArrayFile]:
    arrays = {}
    try:
        with _opened(path) as (file, version), zipfile.ZipFile(file) as archive:
            inflates = _inflates(version, file.seek(0, os.SEEK_END))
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
    except (*_DAMAGE, TypeError) as error:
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
