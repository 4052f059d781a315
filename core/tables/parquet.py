"""Parquet files, with their damage named."""

import contextlib
import itertools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill.errors import DataError
from shardmill.storage import storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Table, check_rows, name_columns
from shardmill.tables.text import TableFile

_MAGIC = b"PAR1"
_HEAD_ROWS, _BATCH_ROWS = 10_000, 65_536
_BUFFER_BYTES = 1 << 20


def is_parquet(location: str) -> bool:
    storage = storage_for(location)
    return bool(storage.stat(location)) and storage.read(location, 0, len(_MAGIC)) == _MAGIC


def declared_rows(location: str) -> int:
    """The rows that a Parquet file's footer gives, and 0 for any other source."""
    if not is_parquet(location):
        return 0
    with opened(location) as reader:
        return _rows_of(reader)


def read_parquet(file: TableFile) -> Table | None:
    if not file.start.startswith(_MAGIC):
        return None
    location, head = file.location, file.head
    with opened(location) as reader:
        check_rows(_rows_of(reader), location, planned_here=not head)
        pieces = reader.iter_batches(_HEAD_ROWS if head else _BATCH_ROWS, use_threads=False)
        checked = map(_checked, itertools.islice(pieces, 1 if head else None))
        columns = cells.from_batches(checked) or reader.schema_arrow.empty_table().columns
        return _named(location, reader.schema_arrow.names, columns)


def as_table(location: str, rows: pa.Table) -> Table:
    return _named(location, rows.column_names, [_plain(column) for column in rows.columns])


def _named(location: str, names: list[str], columns: list[Cells]) -> Table:
    names = [name.strip() or f"Unnamed: {at}" for at, name in enumerate(names)]
    return Table(location, name_columns(location, names, columns), typed=True)


def _checked(batch: pa.RecordBatch) -> list[Cells]:
    batch.validate(full=True)
    return [_plain(column) for column in batch.columns]


@contextlib.contextmanager
def opened(location: str) -> Iterator[pq.ParquetFile]:
    with storage_for(location).open(location) as file:
        try:
            # No threads: Arrow's would call back into the Python file while the process exits.
            # With a buffer, a column is read a page at a time and not a row group at a time.
            yield pq.ParquetFile(
                file, pre_buffer=False, buffer_size=_BUFFER_BYTES, page_checksum_verification=True
            )
        except (pa.ArrowException, UnicodeError, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise  # the machine's fault or the storage's, not the file's
            raise DataError(
                f"{location} is a truncated or damaged Parquet file ({error}). Copy it again."
            ) from None


def group_bounds(reader: pq.ParquetFile) -> list[tuple[int, int]]:
    """The position of each row group's first row, and of the one after its last."""
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    return list(itertools.pairwise([0, *itertools.accumulate(each.num_rows for each in groups)]))


def _rows_of(reader: pq.ParquetFile) -> int:
    return sum(end - start for start, end in group_bounds(reader))


def _plain(column: Cells) -> Cells:
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    if column.type in (pa.float32(), pa.float64()):
        # NaN is how a column of numbers has an empty cell.
        return pc.if_else(pc.is_nan(column), pa.scalar(None, column.type), column)
    return column
