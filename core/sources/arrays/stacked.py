"""Arrays in .npy and .npz files, of which record i holds row i of each."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError, UsageError, suggest
from shardmill.limits import MAX_RECORD_BYTES
from shardmill.model.arrays import check_lengths, is_storable, refuse_dtype
from shardmill.sources import splitting
from shardmill.sources.arrays.files import ArrayFile, find_arrays, read_whole
from shardmill.sources.arrays.naming import is_npy, may_be_samples, split_names
from shardmill.sources.locate import ImageNames
from shardmill.sources.source import Part, Source
from shardmill.spec import Spec
from shardmill.spec.model import default_of, with_array_defaults
from shardmill.spec.options import IMAGES_ONLY, ImageOptions, keys_with
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.table import Remarks, Table
from shardmill.wording import byte_size, quoted

# So many arrays in the folders below are more than a copy or two.
_MANY_BELOW = 10
POSITION = "(position)"


class ArraySource(Source):
    has_images = False

    def claims(self) -> bool:
        """A .npz, a .npy, or a folder with no more images than .npy files."""
        storage = storage_for(self.location)
        if not storage.is_folder(self.location):
            return self.location.lower().endswith((".npz", ".npy"))
        if not (count := sum(map(is_npy, storage.children(self.location)))):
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
        if isinstance(main := self.main, ArraySource) and self.row_types != main.row_types:
            raise DataError(
                f"{source} has the arrays {self.row_types}, but {main.location} has "
                f"{main.row_types}. Give every source the same names, dtypes and row shapes."
            )
        for name in named_columns(spec):
            if name not in files:
                raise UsageError(f"{source} has no array {name!r}. {suggest(name, files)}")
            file = files[name]
            widest = 2 if name in spec.label_column and spec.label_type == "vector" else 1
            if file.long_axes >= widest or file.dtype.kind == "c":
                raise UsageError(
                    f"The array {name!r} in {source} is {file.dtype} of shape {file.shape}, and a "
                    "column has one real number or string per row. For one-hot labels, give "
                    "--label-type vector."
                )

    def read(self, remarks: Remarks) -> Part:
        """An array that an option names as a column, or that holds text, is read whole."""
        self.check()
        self.check_options(remarks)
        spec, files, length, text = self.spec, self.files, self.declared_rows(), self.text_names
        if not spec.features:
            remarks.warnings.extend(self._doubts())
        ids = pa.chunked_array([pa.array(np.arange(length)).cast(pa.large_string())])
        named = dict.fromkeys([*named_columns(spec), *text])
        columns = {name: as_column(files[name], name) for name in named}
        table = Table(self.location, {POSITION: ids, **columns}, typed=True)
        where = cells.repeated(self.location, length, pa.large_string())
        arrays = {name: files[name] for name in self.wanted(files)}
        implied = {"label_type": spec.label_type if spec.label_column else "none", "columns": text}
        return Part(table, ids, where, [POSITION], POSITION, arrays=arrays, implied=implied)

    def check_options(self, remarks: Remarks) -> None:
        if self.main and not isinstance(self.main, ArraySource):
            raise UsageError(
                f"{self.location} has a row for each record, but {self.main.location} has a file. "
                "Give a folder of such files, or a table that names them."
            )
        check_image_options(self, keys_with(IMAGES_ONLY), remarks)

    @cached_property
    def found(self) -> dict[str, ArrayFile]:
        """Every array, by the name that it was saved under."""
        source = self.location
        self.require_present()
        if self.matched:
            raise UsageError(
                f"{source} is a glob, and arrays cannot be given as one. Give one .npz or .npy "
                "file, a folder of .npy files, or a table with the path of a .npy file in each row."
            )
        if not (files := find_arrays(source) if ArraySource.claims(self) else {}):
            raise DataError(f"{source} holds no arrays. Give a .npz, or a folder of .npy files.")
        return files

    @cached_property
    def files(self) -> dict[str, ArrayFile]:
        """The arrays by their keys. Refuses what cannot become records."""
        source = self.location
        self.check_options(Remarks())
        if not check_records(self.found, source, self._advice_for_samples()):
            raise DataError(f"The arrays in {source} have no rows. Save them with at least one.")
        return self.found

    @property
    def text_names(self) -> tuple[str, ...]:
        files = {} if self.spec.features else self.files
        return tuple(name for name, file in files.items() if file.dtype.kind in "SU")

    def wanted(self, files: Mapping[str, ArrayFile]) -> list[str]:
        """Those whose rows are to be stored."""
        read = {each.blob_name(key) for key, each in (self.spec.features or {}).items()}
        wanted = read & files.keys() or files.keys()
        return [name for name, file in files.items() if name in wanted and is_storable(file.dtype)]

    @property
    def row_types(self) -> dict[str, str]:
        return {name: file.row_type for name, file in self.files.items()}

    def _advice_for_samples(self) -> str:
        """Only for files that are alike enough to be the samples of one dataset."""
        files = self.found.values()
        kinds = {(file.dtype.name, len(file.shape)) for file in files}
        if len(files) < 2 or len(kinds) > 1 or any(file.member or not file.shape for file in files):
            return ""
        axes = zip(*(file.shape for file in files), strict=True)
        shape = ",".join(str(axis[0]) if len(set(axis)) == 1 else "any" for axis in axes)
        return f" If each file is one sample, give --array-shape {shape}."

    def _doubts(self) -> Iterator[str]:
        """Yields a warning for each sign that the arrays were not meant as one record's keys."""
        source, files = self.location, self.files
        reading = f"Record i holds row i of each of {quoted(list(files), 4)} in {source}"
        settle = "If that is meant, list them as a spec's features (see plan --print-spec)."
        names = split_names({name: file.data_bytes for name, file in files.items()})
        if names and len(names.splits) > 1:
            first, second, *_ = names.splits.values()
            pairs = ((files[first[key]], files[second[key]]) for key in first.keys() & second)
            if all(one.shape == other.shape for one, other in pairs):
                yield (
                    f"{reading}, though they are named for splits. {settle} For splits, save each "
                    "one's arrays under the same plain names, and give the others with --source."
                )
        elif len(files) > 2 and may_be_samples(files) and (advice := self._advice_for_samples()):
            yield f"{reading}, though they are numbered as samples are. {settle}{advice}"
        below = (file for file in storage_for(source).walk(source) if "/" in file)
        arrays = (file for file in below if is_npy(paths.name(file)) and file[0] != ".")
        if len(passed := list(itertools.islice(arrays, _MANY_BELOW))) == _MANY_BELOW:
            yield (
                f"{reading}, and the .npy files in its folders are left out, such as "
                f"{min(passed)!r}. {settle} If those are the samples, move the others away."
            )


def check_image_options(source: Source, refused: Iterable[str], remarks: Remarks) -> None:
    """Refuses those keys and the user's functions, and warns of other keys that are for images."""
    given = [key for key in refused if getattr(source.spec, key) != default_of(key)]
    if given := [*given, *sorted(source.roles)]:
        raise UsageError(
            f"{_flag(given[0])} is for images, and {source.location} holds arrays. Leave it out."
        )
    remarks.warnings.extend(
        f"{_flag(key)} is for images, and does nothing to arrays. Leave it out."
        for key in ImageOptions.model_fields
        if getattr(source.spec, key) != default_of(key)
    )


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def check_records(files: Mapping[str, ArrayFile], place: str, advice: str = "") -> int:
    """Returns the number of records that the arrays make, if they can make any."""
    for name, file in files.items():
        is_text = file.dtype.kind in "SU" and len(file.shape) == 1
        if not (is_text or is_storable(file.dtype)):
            raise refuse_dtype(f"{name!r} in {place}", file.dtype)
    length = check_lengths({name: file.shape for name, file in files.items()}, place, advice)
    if (size := sum(file.row_bytes for file in files.values())) > MAX_RECORD_BYTES:
        raise DataError(
            f"A row of {place} has {byte_size(size)}, and a record can hold "
            f"{byte_size(MAX_RECORD_BYTES)}. Reshape the arrays into more, smaller rows."
        )
    return length


def named_columns(spec: Spec) -> list[str]:
    for_splits = (name for name, _ in splitting.named_columns(spec))
    return [*spec.label_column, *spec.feature_columns, *spec.float64, *for_splits]


def named_arrays(spec: Spec) -> set[str]:
    """Every name that the spec would look for among a source's arrays."""
    features = (spec.features or {}).items()
    return {*named_columns(spec), *(each.blob_name(key) for key, each in features)}


def as_column(file: ArrayFile, name: str) -> pa.ChunkedArray:
    values = read_whole(file)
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
