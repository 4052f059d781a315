"""A committed dataset, and the tables that say what is in it."""

import contextlib
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from shardmill.errors import DataError
from shardmill.format import names
from shardmill.format.class_counts import LABEL_COLUMNS, count_classes
from shardmill.format.info import DatasetInfo, FileInfo, find_info, read_info
from shardmill.format.staging import crc_of, crc_text
from shardmill.model.rows import LargeTable
from shardmill.storage import map_ahead, paths, storage_for
from shardmill.storage.pacing import busy_threads

_READ_BYTES = 4 << 20
_BATCH_ROWS = 1 << 15
_MANY_TABLES = 16

# Of records, which are counted through the splits and their shards.
Positions = NDArray[np.int64]


class UnreadableTableError(DataError):
    """One of a dataset's Parquet files is missing or damaged."""


@dataclass(frozen=True)
class Published:
    folder: str
    info: DatasetInfo

    @classmethod
    def at(cls, folder: paths.PathLike) -> "Published":
        location = paths.absolute(folder)
        return cls(location, read_info(location))

    def stored_in(self, folder: str | None) -> Self:
        """A form that is small enough for an element to carry."""
        return self

    def path(self, file: str) -> str:
        return paths.join(self.folder, file)

    def records(
        self, columns: Sequence[str] | None = None, splits: Sequence[str] | None = None
    ) -> pa.Table:
        """The records table, in the order of the splits, their shards and their records."""
        chosen = self.info.splits if splits is None else splits
        files = [shard.table for split in chosen for shard in self.info.splits[split].shards]
        return joined(read_tables(self.folder, files, columns))

    def entries(self, columns: Sequence[str]) -> pa.Table:
        """The records, and then the rejects."""
        rejects = self.rejects(columns)
        return joined([self.records(columns), *([] if rejects is None else [rejects])])

    def record_batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Like `records`, a few tables at a time."""
        tables = [shard.table for shard in self.info.shards]
        return _batched(read_tables(self.folder, tables, columns))

    def entry_batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """All the dataset's records and then its rejects, a few tables at a time."""
        return _batched(read_tables(self.folder, self._entry_files, columns))

    def entries_at(self, positions: Positions, columns: Sequence[str]) -> pa.Table:
        """Takes rising positions in `entry_batches`. Reads only the tables that they are in."""
        files = self._entry_files
        starts = np.cumsum([0, *(shard.records for shard in self.info.shards)])[: len(files)]
        parts = np.split(positions, np.searchsorted(positions, starts[1:]))
        # With no positions, the first table gives the columns their types.
        touched = [home for home, own in enumerate(parts) if len(own)] or [0]
        tables = read_tables(self.folder, [files[home] for home in touched], columns)
        return joined(
            table.take(parts[home] - starts[home])
            for home, table in zip(touched, tables, strict=True)
        )

    @property
    def _entry_files(self) -> list[FileInfo]:
        rejects = self.info.side_file(names.REJECTS_TABLE)
        return [*(shard.table for shard in self.info.shards), *filter(None, [rejects])]

    def recounted(self) -> DatasetInfo:
        """`info` with true class counts. The first release counted a vector for one class only."""
        info, splits = self.info, {}
        if info.label_type != "vector":
            return info
        for name, split in info.splits.items():
            counts = count_classes(self.records(LABEL_COLUMNS, [name]))
            by_name = {c.name: counts[c.number] for c in info.classes if c.number in counts}
            splits[name] = split.model_copy(update={"classes": by_name})
        totals = (sum(s.classes.get(c.name, 0) for s in splits.values()) for c in info.classes)
        pairs = zip(info.classes, totals, strict=True)
        classes = [each.model_copy(update={"records": total}) for each, total in pairs]
        return info.model_copy(update={"splits": splits, "classes": classes})

    def rejects(self, columns: Sequence[str] | None = None) -> pa.Table | None:
        return self.side_table(names.REJECTS_TABLE, columns)

    def side_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table | None:
        file = self.info.side_file(name)
        return next(read_tables(self.folder, [file], columns)) if file else None

    @contextlib.contextmanager
    def unless_changed(self) -> Iterator[None]:
        """Files that a commit has replaced beneath a reader must not be called damaged."""
        try:
            yield
        except (DataError, OSError):
            self.require_unchanged()
            raise

    def require_unchanged(self) -> None:
        if find_info(self.folder) != self.info:
            raise DataError(f"A build changed {self.folder} while it was being read. Run again.")


@dataclass(frozen=True, eq=False)
class Remainder(Published):
    """A dataset as a sync sees it: `records` leaves out those that are changed or gone.

    Attributes:
        departures: has their positions, which are `leaving`.
        max_removed: how many of them may go without a successor.
    """

    departures: LargeTable
    max_removed: int

    @classmethod
    def of(cls, dataset: Published, leaving: Positions, max_removed: int) -> "Remainder":
        departures = LargeTable.of(pa.table({"position": leaving}))
        return cls(dataset.folder, dataset.info, departures, max_removed)

    @property
    def leaving(self) -> Positions:
        """In rising order."""
        return np.asarray(self.departures.read()["position"].to_numpy(), np.int64)

    def stored_in(self, folder: str | None) -> Self:
        return replace(self, departures=self.departures.stored_in(folder))

    def records(
        self, columns: Sequence[str] | None = None, splits: Sequence[str] | None = None
    ) -> pa.Table:
        assert splits is None
        return super().records(columns).filter(self._stays())

    def record_batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        stays, start = self._stays(), 0
        for batch in super().record_batches(columns):
            yield batch.filter(stays[start : start + len(batch)])
            start += len(batch)

    def _stays(self) -> NDArray[np.bool_]:
        stays = np.ones(self.info.records, np.bool_)
        stays[self.leaving] = False
        return stays

    def departing(self, columns: Sequence[str]) -> pa.Table:
        """The records that are leaving. Only their shards' tables are read."""
        return self.entries_at(self.leaving, columns)


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """A column may be in only some shards' tables."""
    return pa.concat_tables(tables, promote_options="permissive")


def _batched(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    batch, count = [], 0
    for table in tables:
        batch.append(table)
        if (count := count + len(table)) >= _BATCH_ROWS:
            yield joined(batch)
            batch, count = [], 0
    if batch:
        yield joined(batch)


def read_tables(
    folder: str, files: Iterable[FileInfo], columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    storage, listed = storage_for(folder), list(files)

    def read(file: FileInfo) -> pa.Table:
        path, data = paths.join(folder, file.file), b""
        with contextlib.suppress(FileNotFoundError):
            data = storage.read(path)
        if (table := parse_table(data, file.bytes, file.crc32, columns)) is None:
            raise UnreadableTableError(
                f"{path} is missing or damaged. Restore it, or build again with --overwrite."
            )
        return table

    threads = busy_threads() if len(listed) >= _MANY_TABLES else 1
    return map_ahead(read, listed, max(storage.concurrency, threads))


def parse_table(
    data: bytes, size: int, crc32: str, columns: Sequence[str] | None
) -> pa.Table | None:
    """None if these are not the bytes that dataset.json describes."""
    if (len(data), crc_of(data)) != (size, crc32):
        return None
    return pq.ParquetFile(pa.BufferReader(data)).read(columns and list(columns), use_threads=False)


def damaged_files(folder: str, files: Sequence[FileInfo], look_inside: bool) -> list[str]:
    """Those that are missing or of the wrong size; with `look_inside`, of the wrong CRC too."""
    storage = storage_for(folder)

    def is_whole(file: FileInfo) -> bool:
        path = paths.join(folder, file.file)
        if not (found := storage.stat(path)) or found.size != file.bytes:
            return False
        with contextlib.suppress(FileNotFoundError):
            return not look_inside or crc_text(size_and_crc(path)[1]) == file.crc32
        return False

    verdicts = map_ahead(is_whole, files, storage.concurrency)
    return [file.file for file, whole in zip(files, verdicts, strict=True) if not whole]


class Checksummed(io.RawIOBase):
    """Keeps the CRC-32 of all that is read from a stream."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.crc = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self.crc = zlib_ng.crc32(data, self.crc)
        return len(data)


def size_and_crc(path: str) -> tuple[int, int]:
    size = crc = 0
    with storage_for(path).open(path) as file:
        while data := file.read(_READ_BYTES):
            size, crc = size + len(data), zlib_ng.crc32(data, crc)
    return size, crc
