"""Where rows' bytes lie."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from shardmill.errors import BadRowError
from shardmill.limits import MAX_FILE_BYTES
from shardmill.storage import Version
from shardmill.wording import byte_size

Row = Mapping[str, Any]

# The names of the two blobs that make a picture. Any other is handed to the features as it is.
IMAGE, MASK = "(image)", "(mask)"
# The name of the .npy file that a row has in place of an image.
ARRAY = "(array)"
# That of the serialized record that a row was, which may hold its image and its mask.
RECORD = "(record)"


class Blob(NamedTuple):
    """A whole file, or a range of one.

    Attributes:
        version: for a range, that of the source file in which it was found. If `uri` is that file,
            and not our own copy, the run fails should it change.
    """

    uri: str
    offset: int | None = None
    size: int = 0
    version: Version | None = None


class Locator:
    """Finds one named blob for each row of a source. It is pickled with every unit."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The cells of a row that `blob` reads. A row that lacks the first has none."""
        return ()

    @property
    def stamped_columns(self) -> tuple[str, ...]:
        """Those that tell apart the ranges of one file, and are the same in every run."""
        return self.columns

    @property
    def is_seekable(self) -> bool:
        """False if the blobs can be read only in order, and so have to be `unpacked` first."""
        return True

    def blob(self, row: Row) -> Blob | None:
        raise NotImplementedError

    def content(self, data: bytes) -> bytes:
        """Undoes whatever the container did to a blob. May raise BadRowError."""
        return data

    def contents(self, name: str, data: bytes, row: Row) -> Mapping[str, bytes]:
        """Like `content`, where that takes the row, or where a blob holds further ones."""
        return {name: self.content(data)}

    def unpacked(self, folder: str) -> Self:
        """Does what is done once for all rows, such as copying their blobs into `folder`."""
        return self

    def with_copies(self, rows: pa.Table, source: str, folder: str) -> pa.Table:
        """Like `unpacked`, where only these rows' blobs are copied, and the rows say to where."""
        return rows


def empty_file() -> BadRowError:
    return BadRowError("empty", "the file has no bytes")


def file_too_large() -> BadRowError:
    return BadRowError("too_large", f"the file is over the limit of {byte_size(MAX_FILE_BYTES)}")


@dataclass(frozen=True)
class Files(Locator):
    """Whole files, by their paths in a column."""

    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def blob(self, row: Row) -> Blob | None:
        return Blob(row[self.column]) if row[self.column] else None


def are_whole_files(locators: Collection[Locator]) -> bool:
    """Whether each is no more than the file whose path is in its one column."""
    return bool(locators) and all(type(each).blob is Files.blob for each in locators)


@dataclass(frozen=True)
class ArrayRows(Locator):
    """Blobs that are an array's rows, in C order and little-endian."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @cached_property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


LOOSE_FILES: Mapping[str, Locator] = {IMAGE: Files("path"), MASK: Files("mask_path")}

# By the row's `source`, and then by the blob's name.
Locators = Mapping[str, Mapping[str, Locator]]
ArrayLocators = Mapping[str, Mapping[str, ArrayRows]]


class Blobs(NamedTuple):
    """Every blob of every row. Where nothing is said, the rows name loose files."""

    images: Locators
    arrays: ArrayLocators

    @property
    def has_files(self) -> bool:
        """Whether each row has a file of its own, and is not a row of some arrays."""
        return bool(self.images) or not self.arrays

    @property
    def has_images(self) -> bool:
        return IMAGE in self.of("")

    @property
    def array_bytes(self) -> int:
        """In one row."""
        return sum(each.row_bytes for each in self.arrays.get("", {}).values())

    @property
    def columns(self) -> list[str]:
        locators = (each for source in {"", *self.images} for each in self.of(source).values())
        return sorted({"source", *(name for each in locators for name in each.columns)})

    def of(self, source: str) -> dict[str, Locator]:
        images = self.images.get(source, LOOSE_FILES) if self.has_files else {}
        return {**images, **self.arrays.get(source, {})}
