"""CSV and its kin: any usual separator, with or without a header or a title."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardmill.errors import DataError
from shardmill.limits import MAX_CELL_CHARACTERS
from shardmill.tables import cells, headers
from shardmill.tables.cells import Cells
from shardmill.tables.headers import Request
from shardmill.tables.table import Remarks, Table, cell_too_long, excerpt, name_columns, quoted
from shardmill.wording import counted

# On a tie the first wins: commas are the likeliest to be part of a cell.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 100
_BLOCK_BYTES = 8 << 20


@dataclass(frozen=True)
class Sample:
    """A text's first rows under one separator, and the line on which each ends."""

    separator: str
    rows: list[list[str]]
    last_lines: list[int]

    @property
    def width(self) -> int:
        """The commonest number of cells; on a tie, the greater."""
        widths = Counter(map(len, self.rows))
        return max(widths, key=lambda width: (widths[width], width), default=0)


def find_separator(request: Request, data: bytes) -> Sample | None:
    """Gives the sample under the separator that fits best, or None if there is none."""

    def fit(sample: Sample) -> tuple[int, int]:
        width = sample.width
        telling = sum(
            headers.names_an_image(row) + 2 * bool(request.count_column_names(row))
            for row in sample.rows
            if len(row) > 1
        )
        return telling, sum(len(row) == width > 1 for row in sample.rows)

    best = max((_sample(request, data, separator) for separator in _SEPARATORS), key=fit)
    telling, regular = fit(best)
    if telling:
        return (
            best if max(telling, regular) * 2 > len(best.rows) or _headed(request, best) else None
        )
    spaced = any(headers.names_an_image(cell.split()) for row in best.rows for cell in row)
    return best if regular * 2 > len(best.rows) and not spaced else None


def read_delimited(request: Request, data: bytes, sample: Sample, remarks: Remarks) -> Table:
    start, has_header = headers.find_header(request, sample.rows, sample.width)
    rows = sample.rows[start:]
    if start:
        title = excerpt(" ".join(sample.rows[0]).strip())
        remarks.notes.append(f"{request.location}: skipped {counted(start, 'title row')}: {title}")
    if has_header:
        header = rows[0]
    else:
        header = headers.invent_header(request, rows, max(_filled_width(row) for row in rows))
    skipped = start + has_header
    body = _Body(request, data, sample.separator, sample.last_lines[skipped - 1] if skipped else 0)
    columns = body.parse_quickly(header, max(sample.width, len(header))) or body.parse(header)
    return Table(
        request.location,
        name_columns(request.location, header, _without_filler(columns, header, has_header)),
        decimal_comma=sample.separator == ";",
        image_column=None if has_header or request.options.header else "image",
        split_column="split" if "split" in header and not has_header else None,
    )


@dataclass(frozen=True)
class _Body:
    """The rows below the header."""

    request: Request
    data: bytes
    separator: str
    skipped_lines: int

    def parse_quickly(self, header: list[str], width: int) -> list[Cells] | None:
        """Parses in bulk. None for an irregular text, which Arrow refuses or would misread."""
        has_quotes = b'"' in self.data
        if has_quotes and f'{self.separator} "'.encode() in self.data:
            return None
        keys = [str(position) for position in range(width)]
        try:
            columns: list[Cells] = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(self.data)[self._stream().tell() :]),
                pyarrow.csv.ReadOptions(column_names=keys, block_size=_BLOCK_BYTES),
                pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=has_quotes),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            ).columns
        except pa.ArrowInvalid:
            return None
        # Arrow lets a quote that is never closed swallow the lines below it.
        if has_quotes and any(pc.any(pc.match_substring(each, "\n")).as_py() for each in columns):
            return None
        surplus_is_empty = all(cells.is_empty(each).all() for each in columns[len(header) :])
        return columns[: len(header)] if surplus_is_empty else None

    def parse(self, header: list[str]) -> list[Cells]:
        return cells.from_rows(self._fitted_rows(header), len(header))

    def _fitted_rows(self, header: list[str]) -> Iterator[list[str]]:
        width, needed = len(header), _filled_width(header)
        rows = _rows(self.request, self._stream(), self.separator, self.skipped_lines, strict=True)
        for line, row in rows:
            if len(row) < needed or _filled_width(row) > width:
                raise DataError(
                    f"{self.request.location}, line {line:,}: {counted(len(row), 'cell')} "
                    f"({quoted(row)}) under {counted(needed, 'column')} ({quoted(header)}). Give "
                    f"the row a cell for each, and quote any that holds {self.separator!r}."
                )
            yield row[:width] + [""] * (width - len(row))

    def _stream(self) -> io.BytesIO:
        stream = io.BytesIO(self.data)
        for _ in range(self.skipped_lines):
            stream.readline()
        return stream


def _rows(
    request: Request, stream: io.BytesIO, separator: str, skipped_lines: int, *, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yields each row that is not blank, with the number of its last line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines = map(bytes.decode, stream)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skipped_lines
    try:
        for row in reader:
            line = skipped_lines + reader.line_num
            if _filled_width(row):
                yield line, row
    except csv.Error as error:
        place = f"{request.location}, line {line + 1:,}"
        if not strict or (request.head and "end of data" in str(error)):
            return  # a sample or a head may stop anywhere; the whole read has the last word
        if "field limit" in str(error):
            raise cell_too_long(place) from None
        raise DataError(
            f"{place}: a quote is not closed where its cell ends. "
            'Close it, and write a quote inside a cell as "".'
        ) from None


def _sample(request: Request, data: bytes, separator: str) -> Sample:
    rows = _rows(request, io.BytesIO(data), separator, 0, strict=False)
    numbered = list(itertools.islice(rows, _SAMPLE_ROWS))
    return Sample(separator, [row for _, row in numbered], [line for line, _ in numbered])


def _headed(request: Request, sample: Sample) -> bool:
    return len(sample.rows[0]) > 1 and bool(request.count_column_names(sample.rows[0]))


def _filled_width(row: list[str]) -> int:
    """Counts cells up to the last that holds something."""
    return next((len(row) - at for at, cell in enumerate(reversed(row)) if cell.strip()), 0)


def _without_filler(columns: list[Cells], header: list[str], has_header: bool) -> list[Cells]:
    """Drops rows of empty cells, and the header where tables that were joined repeat it."""
    blank = np.ones(len(columns[0]), np.bool_)
    repeat = np.full(len(columns[0]), has_header)
    for name, column in zip(header, columns, strict=True):
        if not (blank.any() or repeat.any()):
            break
        text = cells.trimmed(column)
        blank &= cells.is_empty(text)
        repeat &= cells.to_mask(pc.equal(text, name.strip()))
    filler = blank | repeat
    return [column.filter(~filler) for column in columns] if filler.any() else columns
