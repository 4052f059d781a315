"""Parquet tables, which keep their columns' types."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill.errors import DataError
from shardmill.storage import storage_for
from shardmill.tables.capacity import check_rows
from shardmill.tables.cells import Cells
from shardmill.tables.table import Table, name_columns

PARQUET_MAGIC = b"PAR1"

_HEAD_ROWS = 10_000


def declared_rows(location: str) -> int:
    """The rows that a Parquet file's footer gives, and 0 for any other source."""
    storage = storage_for(location)
    if not (storage.stat(location) and storage.read(location, 0, 4) == PARQUET_MAGIC):
        return 0
    with _opened(location) as reader:
        return _rows_of(reader)


def read_parquet(location: str, *, head: bool) -> Table:
    with _opened(location) as reader:
        check_rows(_rows_of(reader), location, planned_here=not head)
        if head and reader.metadata.num_rows:
            table = pa.table(next(reader.iter_batches(_HEAD_ROWS, use_threads=False)))
        else:
            table = reader.read(use_threads=False)
        table.validate(full=True)
        names = table.column_names
    names = [name.strip() or f"Unnamed: {position}" for position, name in enumerate(names)]
    columns = [_plain(column) for column in table.columns]
    return Table(location, name_columns(location, names, columns), typed=True)


@contextlib.contextmanager
def _opened(location: str) -> Iterator[pq.ParquetFile]:
    with storage_for(location).open(location) as file:
        try:
            # No threads: Arrow's would call back into the Python file while the process exits.
            yield pq.ParquetFile(file, pre_buffer=False)
        except (pa.ArrowException, UnicodeError, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise  # the machine's fault or the storage's, not the file's
            raise DataError(
                f"{location} is a truncated or damaged Parquet file ({error}). Copy it again."
            ) from None


def _rows_of(reader: pq.ParquetFile) -> int:
    groups = map(reader.metadata.row_group, range(reader.num_row_groups))
    return sum(group.num_rows for group in groups)


def _plain(column: Cells) -> Cells:
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    if column.type in (pa.float32(), pa.float64()):
        # NaN is how a column of numbers has an empty cell.
        return pc.if_else(pc.is_nan(column), pa.scalar(None, column.type), column)
    return column
