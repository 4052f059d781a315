"""A source's rows in one form, whatever they were read from."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill import hashing
from shardmill.errors import DataError, Reason
from shardmill.model.blobs import ArrayLocators, Blobs, Locators
from shardmill.model.columns import COLUMN, LabelKind
from shardmill.spill import paced, spilled
from shardmill.storage import map_ahead, paths, storage_for

# Parts the values of several group columns within `group`.
GROUP_SEPARATOR = "\x1f"

_PART_BYTES = 1 << 22
_BATCH_ROWS = 1 << 16

ROW_SCHEMA = pa.schema(
    {
        # Counted from 1 within its source, without headers and blank lines.
        "row": pa.int64(),
        # "" for SOURCE itself, and the split's name for a further source.
        "source": pa.string(),
        # The image's path as the manifest gives it, or relative to the source folder.
        "id": pa.large_string(),
        # Where the image and its mask are, or the first place that was tried.
        "path": pa.large_string(),
        "mask_path": pa.large_string(),
        # The class's name, a multi-label's names, or numbers written out; null if unlabelled.
        "label_name": pa.string(),
        # What splits are balanced on, and what they keep together; null for nothing.
        "stratum": pa.string(),
        "group": pa.string(),
        # What the source says, until the splits are assigned.
        "split": pa.string(),
        "fold": pa.int32(),
        "train_only": pa.bool_(),
        # Set when the row is a reject.
        "reason": pa.string(),
        "detail": pa.string(),
    }
)

# The type of the further column `label`. A multi-label is its classes' numbers, in rising order.
# Objects have a number each, which is -1 if it is of no class. An unlabelled row has -1, no
# numbers, a vector of -1s or NaN.
LABEL_TYPES: dict[LabelKind, pa.DataType] = {
    "class": pa.int64(),
    "multi": pa.list_(pa.int64()),
    "vector": pa.list_(pa.float32()),
    "float": pa.float32(),
    "none": pa.int64(),
    "objects": pa.list_(pa.int64()),
}


@dataclass(frozen=True, eq=False)
class Listing:
    """Every row of a source, rejects included, in the source's order.

    Attributes:
        rows: `ROW_SCHEMA`, `label`, and the source's columns that the spec stores. Those are
            int64, float64 (an empty cell is NaN) or string (an empty cell is "").
        classes: each class's number by its name, in rising order. For a vector label, each
            column's position.
        spare_columns: the main table's columns that have no role; never joined ones.
        images, arrays: the two parts of `blobs`.
        label_losses: what float32 does to a label's columns, where it matters. The name is "" if
            one column holds whole vectors.
        keypoint_names: of all the keypoints that the rows' objects can have.
    """

    rows: pa.Table
    kind: Literal["images", "arrays"] = "images"
    label_type: LabelKind = "none"
    classes: dict[str, int] = field(default_factory=dict)
    spare_columns: tuple[str, ...] = ()
    arrays: ArrayLocators = field(default_factory=dict)
    _: KW_ONLY
    images: Locators = field(default_factory=dict)
    label_losses: dict[str, str] = field(default_factory=dict)
    keypoint_names: tuple[str, ...] = ()

    @property
    def blobs(self) -> Blobs:
        return Blobs(self.images, self.arrays)

    @property
    def object_count(self) -> int:
        return len(pc.list_flatten(self.rows["label"])) if self.label_type == "objects" else 0

    @property
    def stored_columns(self) -> list[str]:
        names = self.rows.column_names
        return [name.removeprefix(COLUMN) for name in names if name.startswith(COLUMN)]


class StoredRows(NamedTuple):
    """A table as a range of a file, in Arrow's stream format; or the chosen rows of one."""

    path: str
    offset: int
    size: int
    chosen: Sequence[int] | None = None

    def take(self, chosen: Sequence[int]) -> StoredRows:
        return self._replace(chosen=chosen)


Rows: TypeAlias = pa.Table | StoredRows


@dataclass(frozen=True)
class LargeTable:
    """A table that grows with the rows. Once it is stored, no element has to carry it."""

    parts: tuple[Rows, ...]
    count: int

    @classmethod
    def of(cls, table: pa.Table) -> LargeTable:
        return cls((table,), len(table))

    def __len__(self) -> int:
        return self.count

    def stored_in(self, folder: str | None) -> LargeTable:
        table = self.parts[0]
        if folder is None or isinstance(table, StoredRows):
            return self
        if not self.count:
            return LargeTable.of(table.schema.empty_table())
        size = self.count * _PART_BYTES // (table.nbytes + 1) + 1
        return LargeTable(tuple(store_rows(slices_of(table, size), folder)), self.count)

    def read(self) -> pa.Table:
        return fetch_tables(self.parts)


class Likeness(NamedTuple):
    """What a search for near-duplicates has found.

    Attributes:
        looks: of every image, for the dataset to keep.
        sets: the `digest`, `pixels` and `leader` of each image that looks like another.
    """

    looks: LargeTable
    sets: LargeTable

    def cells_of(self, digests: pa.ChunkedArray, column: str) -> pa.ChunkedArray:
        sets = self.sets.read()
        return sets[column].take(pc.index_in(digests, sets["digest"]))

    def leaders_of(self, digests: pa.ChunkedArray) -> pa.ChunkedArray:
        """One digest for all the images that look alike."""
        return pc.coalesce(self.cells_of(digests, "leader"), digests)


def slices_of(table: pa.Table, size: int) -> Iterator[pa.Table]:
    """At least one."""
    return (table.slice(start, size) for start in paced(range(0, len(table) or 1, size)))


def _detached(table: pa.Table) -> pa.Table:
    """A copy for an element to carry. A slice would be pickled with all that it is a view of."""
    return unseal_table(seal_table(table), "")


def store_rows(tables: Iterable[pa.Table], folder: str | None) -> list[Rows]:
    """Writes the tables to one new file. With no folder to write in, they stay in memory."""
    if folder is None:
        return list(map(_detached, tables))
    path, offset = paths.join(folder, uuid.uuid4().hex), 0
    stored: list[Rows] = []
    with storage_for(path).create(path) as file:
        for table in tables:
            file.write(data := seal_table(table))
            stored.append(StoredRows(path, offset, len(data)))
            offset += len(data)
    return stored


def fetch_rows(rows: Rows) -> pa.Table:
    if not isinstance(rows, StoredRows):
        return rows
    table = unseal_table(storage_for(rows.path).read(rows.path, rows.offset, rows.size), rows.path)
    return table if rows.chosen is None else table.take(rows.chosen)


def fetch_tables(parts: Sequence[Rows]) -> pa.Table:
    """Takes at least one, and gives them as one."""
    threads = storage_for(parts[0].path).concurrency if isinstance(parts[0], StoredRows) else 1
    return pa.concat_tables(spilled(map_ahead(fetch_rows, parts, threads)))


class DamagedWorkError(DataError):
    """A file of a run's is not as it was written."""


def seal_table(table: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write_table(table)
    return hashing.seal(buffer.getvalue().to_pybytes())


def unseal_table(sealed: bytes, path: str) -> pa.Table:
    if (data := hashing.unseal(sealed)) is None:
        raise DamagedWorkError(f"{path} was damaged during the run. Run the command again.")
    return pa.ipc.open_stream(data).read_all()


def with_column(rows: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Replaces a column, or adds it."""
    if name in rows.column_names:
        return rows.set_column(rows.column_names.index(name), name, values)
    return rows.append_column(name, values)


def reject_rows(rows: pa.Table, reason: Reason, details: Mapping[int, str]) -> pa.Table:
    """Marks the rows at the given positions as rejects. A reject keeps its first reason."""
    if not details:
        return rows
    texts = pa.chunked_array([list(details.values())], pa.large_string())
    return with_rejects(rows, reason, np.fromiter(details, np.int64), texts)


def with_rejects(
    rows: pa.Table, reason: Reason, positions: NDArray[Any], details: pa.ChunkedArray
) -> pa.Table:
    """Like `reject_rows`, for any number of them."""
    which = np.full(len(rows), -1, np.int32)
    which[positions] = np.arange(len(positions))
    texts, batches = details.combine_chunks(), np.array_split(which, len(rows) // _BATCH_ROWS + 1)
    detail = pa.chunked_array(
        texts.take(pa.array(at, mask=at < 0)).cast(pa.string()) for at in batches
    )
    reasons = pc.if_else(pc.is_valid(detail), reason, None)
    rows = with_column(rows, "reason", pc.coalesce(rows["reason"], reasons))
    return with_column(rows, "detail", pc.coalesce(rows["detail"], detail))
