"""CSV and its kin: any usual separator, with or without a header or a title."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardmill.errors import DataError, UsageError
from shardmill.limits import MAX_CELL_CHARACTERS
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Table, cell_too_long, name_columns
from shardmill.tables.text import Row, TableFile
from shardmill.wording import counted, excerpt, folded, quoted

# On a tie the first wins: commas are the likeliest to be part of a cell.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 100
_MAX_TITLE_ROWS = 20
_BLOCK_BYTES = 8 << 20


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
    start, has_header = _find_header(file, sample.rows, sample.width)
    rows = sample.rows[start:]
    if start:
        title = excerpt(" ".join(sample.rows[0]).strip())
        file.remarks.notes.append(
            f"{file.location}: skipped {counted(start, 'title row')}: {title}"
        )
    header = rows[0] if has_header else file.invent_header(rows, max(map(_filled_width, rows)))
    skipped = start + has_header
    body = sample.separator, sample.last_lines[skipped - 1] if skipped else 0
    columns = _parse_regular(file, *body, header, max(sample.width, len(header)))
    columns = columns or cells.from_rows(_fitted_rows(file, *body, header), len(header))
    return Table(
        file.location,
        name_columns(file.location, header, _without_filler(columns, header, has_header)),
        decimal_comma=sample.separator == ";",
        path_column=None if has_header or file.header else file.path_column,
        split_column="split" if "split" in header and not has_header else None,
    )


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
            f"--delimiter is {file.delimiter!r}, but the columns of {file.location} are parted by "
            f"{found.separator!r}. Give that, or leave --delimiter out."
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
    numbered = list(itertools.islice(_rows(file, separator, 0, strict=False), _SAMPLE_ROWS))
    return _Sample(separator, [row for _, row in numbered], [line for line, _ in numbered])


def _find_header(file: TableFile, rows: Sequence[Row], width: int) -> tuple[int, bool]:
    """Gives the position of the first row that is no title, and whether it is a header."""

    def is_data(row: Row) -> bool:
        return file.has_path(row) and not (row[0].startswith("# ") and len(row) < width)

    def is_title(row: Row) -> bool:
        return width > 1 and _filled_width(row) == 1

    top = rows[:_MAX_TITLE_ROWS]
    first_path = next((at for at, row in enumerate(top) if is_data(row)), None)
    if file.header and file.is_main:
        given = [folded(name) for name in file.header]
        if [folded(cell) for cell in rows[0]][: len(given)] == given:
            return 0, True
        if first_path == 1 and file.count_column_names(rows[0]):
            raise UsageError(
                f"{file.location} has a header of its own: {quoted(rows[0], 10)}. Leave out "
                "--header, and choose columns with --image-column and --label-column."
            )
        return 0, False
    candidates = [at for at, row in enumerate(top[:first_path]) if not is_title(row)]
    if not candidates:
        return first_path or 0, False
    best = max(candidates, key=lambda at: file.count_column_names(rows[at]))
    if file.count_column_names(rows[best]):
        return best, True
    if first_path is not None:
        fullest = max(candidates, key=lambda at: sum(bool(cell.strip()) for cell in rows[at]))
        return fullest, not _is_like(file, rows[fullest], rows[first_path:])
    # Names without extensions under no known header. A lone column can only be the paths;
    # otherwise their column must be named, so a data row taken for a header is found out.
    return candidates[0], width > 1 and len(file.header) != width


def _is_like(file: TableFile, row: Row, data: Sequence[Row]) -> bool:
    """Whether a row that names no file is data all the same, with its path left out."""
    if len(row) != 2 or len(data[0]) != 2 or list(row) == ["0", "1"]:  # pandas' default header
        return False
    path, label = (0, 1) if file.has_path(data[0][:1]) else (1, 0)
    labels = {each[label] for each in data if len(each) == 2} - {""}
    return not row[path].strip() or row[label] in labels or row[label].isdecimal()


def _parse_regular(
    file: TableFile, separator: str, skipped_lines: int, header: Row, width: int
) -> list[Cells] | None:
    """Parses in bulk. None for an irregular text, which Arrow refuses or would misread."""
    has_quotes = b'"' in file.text
    if has_quotes and f'{separator} "'.encode() in file.text:
        return None
    # Arrow's separator is one byte, and to it a run of spaces is several.
    if not separator.isascii() or separator == " ":
        return None
    keys = [str(position) for position in range(width)]
    try:
        columns: list[Cells] = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(file.text)[_below(file, skipped_lines).tell() :]),
            pyarrow.csv.ReadOptions(column_names=keys, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        ).columns
    except pa.ArrowInvalid:
        return None
    # Arrow lets a quote that is never closed swallow the lines below it.
    if has_quotes and any(pc.any(pc.match_substring(each, "\n")).as_py() for each in columns):
        return None
    surplus_is_empty = all(cells.is_empty(each).all() for each in columns[len(header) :])
    return columns[: len(header)] if surplus_is_empty else None


def _fitted_rows(file: TableFile, separator: str, skipped_lines: int, header: Row) -> Iterator[Row]:
    """Far slower than Arrow, but takes ragged rows and padded quotes, and knows a fault's line."""
    width, needed = len(header), _filled_width(header)
    for line, row in _rows(file, separator, skipped_lines, strict=True):
        if len(row) < needed or _filled_width(row) > width:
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
    lines = map(bytes.decode, _below(file, skipped_lines))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skipped_lines
    try:
        for row in reader:
            line = skipped_lines + reader.line_num
            if _filled_width(row):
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


def _below(file: TableFile, skipped_lines: int) -> io.BytesIO:
    stream = io.BytesIO(file.text)
    for _ in range(skipped_lines):
        stream.readline()
    return stream


def _filled_width(row: Row) -> int:
    """Counts cells up to the last that holds something."""
    return next((len(row) - at for at, cell in enumerate(reversed(row)) if cell.strip()), 0)


def _without_filler(columns: list[Cells], header: Row, has_header: bool) -> list[Cells]:
    """Drops rows of empty cells, and the header where tables that were joined repeat it."""
    blank = np.ones(len(columns[0]), np.bool_)
    repeat = np.full(len(columns[0]), has_header)
    for name, column in zip(header, columns, strict=True):
        if not (blank.any() or repeat.any()):
            break
        text = cells.trimmed(column)
        blank &= cells.is_empty(text)
        repeat &= cells.to_flags(pc.equal(text, name.strip()))
    filler = blank | repeat
    return [column.filter(~filler) for column in columns] if filler.any() else columns
