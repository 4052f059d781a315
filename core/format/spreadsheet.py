"""CSV files that are safe to open in a spreadsheet or to print."""

import csv
import io
from collections.abc import Iterable, Sequence

from shardmill.wording import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_as_text(cell) for cell in row] for row in rows)
    return text.getvalue().encode()


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = printable(cell).replace("\n", "\\n")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
