"""CSV files that are safe to open in a spreadsheet or to print."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from shardmill.spill import paced
from shardmill.wording import printable

if TYPE_CHECKING:
    import pyarrow as pa

_FORMULA_STARTS = ("=", "+", "-", "@")
_BATCH_ROWS = 4096


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.TextIOWrapper(data := io.BytesIO(), "utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_as_text(cell) for cell in row] for row in rows)
    text.flush()
    return data.getvalue()


def rows_of(table: "pa.Table") -> Iterator[Sequence[object]]:
    """Only a few are Python objects at a time."""
    for batch in paced(table.to_batches(_BATCH_ROWS)):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = printable(cell).replace("\n", "\\n")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
