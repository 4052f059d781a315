"""CSV and its kin: any usual separator, with or without a header or a title."""

import csv
import dataclasses
import io
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardmill.errors import DataError, UsageError
from shardmill.limits import MAX_CELL_CHARACTERS
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.heading import SAMPLE_ROWS, filled_width, find_heading
from shardmill.tables.table import Table, cell_too_long
from shardmill.tables.text import Row, TableFile
from shardmill.wording import counted, quoted

# On a tie the first wins: commas are the likeliest to be part of a cell.
_SEPARATORS = "\t;|,"


class _IrregularError(Exception):
    """Arrow refuses a text, or would misread it."""


@dataclass(frozen=True)
class _Sample:
    """A text's first rows under one separator, and the line on which each ends."""

    separator: str
    rows: list[list[str]]
    last_lines: list[int]

    @property
    def width(self) -> int:
        """The commonest number of cells; on a tie, the greater."""
        widths = Counter(map(len, self.rows))
        return max(widths, key=lambda width: (widths[width], width), default=0)


def read_csv(file: TableFile) -> Table | None:
    if not (sample := _given_separator(file) or _find_separator(file)):
        return None
    heading = find_heading(file, sample.rows, sample.width)
    header, skipped = heading.names, heading.rows
    body = sample.separator, sample.last_lines[skipped - 1] if skipped else 0
    columns = _parse_regular(file, *body, header, max(sample.width, len(header)))
    columns = columns or cells.from_rows(_fitted_rows(file, *body, header), len(header))
    table = heading.over(columns, heading.filler(columns))
    return dataclasses.replace(table, decimal_comma=sample.separator == ";")


def _given_separator(file: TableFile) -> _Sample | None:
    if not file.delimiter:
        return None
    given = _sample(file, file.delimiter)
    if any(len(row) > 1 for row in given.rows):
        return given
    if not (file.is_main and given.rows):
        return None
    # It has one column, unless a header shows otherwise.
    if (found := _find_separator(file)) and any(map(file.count_column_names, found.rows)):
        raise UsageError(
            f"--delimiter is {file.delimiter!r}, but the columns of {file.location} are "
            f"separated by {found.separator!r}. Give that, or leave --delimiter out."
        )
    return given


def _find_separator(file: TableFile) -> _Sample | None:
    """Gives the sample under the separator that fits best, or None if there is none."""

    def fit(sample: _Sample) -> tuple[int, int]:
        rows, width = [row for row in sample.rows if len(row) > 1], sample.width
        telling = sum(file.has_path(row) + 2 * bool(file.count_column_names(row)) for row in rows)
        return telling, sum(len(row) == width for row in rows)

    best = max((_sample(file, separator) for separator in _SEPARATORS), key=fit)
    telling, regular = fit(best)
    if telling:
        headed = len(best.rows[0]) > 1 and file.count_column_names(best.rows[0])
        return best if headed or max(telling, regular) * 2 > len(best.rows) else None
    spaced = any(file.has_path(cell.split()) for row in best.rows for cell in row)
    return best if regular * 2 > len(best.rows) and not spaced else None


def _sample(file: TableFile, separator: str) -> _Sample:
    numbered = list(itertools.islice(_rows(file, separator, 0, strict=False), SAMPLE_ROWS))
    return _Sample(separator, [row for _, row in numbered], [line for line, _ in numbered])


def _parse_regular(
    file: TableFile, separator: str, skipped_lines: int, header: Row, width: int
) -> list[Cells] | None:
    """Parses in bulk. None for an irregular text."""
    # Arrow's separator is one byte, and to it a run of spaces is several.
    if not separator.isascii() or separator == " ":
        return None
    blocks = (block for block in _below(file, skipped_lines) if block.lstrip(b"\n"))
    try:
        columns = cells.from_batches(_parse_block(b, separator, len(header), width) for b in blocks)
    except _IrregularError:
        return None
    return columns or None


def _parse_block(block: bytes, separator: str, named: int, width: int) -> list[Cells]:
    has_quotes = b'"' in block
    if has_quotes and f'{separator} "'.encode() in block:
        raise _IrregularError
    keys = [str(position) for position in range(width)]
    try:
        columns: list[Cells] = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=keys, block_size=len(block), use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        ).columns
    except pa.ArrowInvalid:
        raise _IrregularError from None
    # Arrow lets a quote that is never closed swallow the lines below it.
    if has_quotes and any(pc.any(pc.match_substring(each, "\n")).as_py() for each in columns):
        raise _IrregularError
    if not all(cells.is_empty(each).all() for each in columns[named:]):
        raise _IrregularError
    return columns[:named]


def _fitted_rows(file: TableFile, separator: str, skipped_lines: int, header: Row) -> Iterator[Row]:
    """Far slower than Arrow, but takes ragged rows and padded quotes, and knows a fault's line."""
    width, needed = len(header), filled_width(header)
    for line, row in _rows(file, separator, skipped_lines, strict=True):
        if len(row) < needed or filled_width(row) > width:
            raise DataError(
                f"{file.location}, line {line:,}: {counted(len(row), 'cell')} "
                f"({quoted(row)}) under {counted(needed, 'column')} ({quoted(header)}). Give "
                f"the row a cell for each, and quote any that holds {separator!r}."
            )
        yield row[:width] + [""] * (width - len(row))


def _rows(
    file: TableFile, separator: str, skipped_lines: int, *, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yields each row that is not blank, with the number of its last line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines = (line.decode() for block in _below(file, skipped_lines) for line in io.BytesIO(block))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skipped_lines
    try:
        for row in reader:
            line = skipped_lines + reader.line_num
            if filled_width(row):
                yield line, row
    except csv.Error as error:
        place = f"{file.location}, line {line + 1:,}"
        if not strict or (file.head and "end of data" in str(error)):
            return  # a sample or a head may stop anywhere; the whole read has the last word
        if "field limit" in str(error):
            raise cell_too_long(place) from None
        raise DataError(
            f"{place}: a quote is not closed where its cell ends. "
            'Close it, and write a quote inside a cell as "".'
        ) from None


def _below(file: TableFile, skipped_lines: int) -> Iterator[bytes]:
    """The file's blocks, without its first lines."""
    for block in file.blocks():
        *skipped, rest = block.split(b"\n", skipped_lines)
        skipped_lines -= len(skipped)
        if not skipped_lines:
            yield rest
