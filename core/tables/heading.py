"""Tells titles, the header and data apart, in any table that is rows of cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import UsageError
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags
from shardmill.tables.table import Table, name_columns
from shardmill.tables.text import Row, TableFile
from shardmill.wording import counted, excerpt, folded, quoted

SAMPLE_ROWS = 100
_MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class Heading:
    """What stands above the data.

    Attributes:
        rows: how many rows the titles and the header take.
        is_written: whether the file has the names. If not, they were given or invented.
    """

    file: TableFile
    names: Row
    rows: int
    is_written: bool

    def filler(self, columns: Sequence[Cells]) -> Flags:
        """Marks rows of empty cells, and the header where tables that were joined repeat it."""
        flags = np.empty(len(columns[0]), np.bool_)
        for span in cells.spans(len(flags)):
            flags[span] = self._filler([column[span] for column in columns])
        return flags

    def _filler(self, columns: Sequence[Cells]) -> Flags:
        blank = np.ones(len(columns[0]), np.bool_)
        repeat = np.full(len(columns[0]), self.is_written)
        for name, column in zip(self.names, columns, strict=True):
            if not (blank.any() or repeat.any()):
                break
            text = pc.utf8_trim_whitespace(column)
            blank &= cells.to_flags(pc.equal(text, ""))
            repeat &= cells.to_flags(pc.equal(text, name.strip()))
        return np.asarray(blank | repeat)

    def over(self, columns: Sequence[Cells], left_out: Flags | None = None) -> Table:
        file = self.file
        if left_out is not None and left_out.any():
            columns = cells.kept(pa.table(columns, [""] * len(columns)), ~left_out).columns
        return Table(
            file.location,
            name_columns(file.location, self.names, columns),
            path_column=None if self.is_written or file.header else file.path_column,
            split_column="split" if "split" in self.names and not self.is_written else None,
        )


def find_heading(file: TableFile, top: Sequence[Row], width: int) -> Heading:
    """`top` are the first rows that are not blank, and `width` their usual number of cells."""
    start, is_written = _find_header(file, top, width)
    rows = top[start:]
    if start:
        title = excerpt(" ".join(top[0]).strip())
        file.remarks.notes.append(
            f"{file.location}: skipped {counted(start, 'title row')}: {title}"
        )
    names = rows[0] if is_written else file.invent_header(rows, max(map(filled_width, rows)))
    return Heading(file, names, start + is_written, is_written)


def filled_width(row: Row) -> int:
    """Counts cells up to the last that holds something."""
    return next((len(row) - at for at, cell in enumerate(reversed(row)) if cell.strip()), 0)


def _find_header(file: TableFile, rows: Sequence[Row], width: int) -> tuple[int, bool]:
    """Gives the position of the first row that is no title, and whether it is a header."""

    def is_data(row: Row) -> bool:
        return file.has_path(row) and not (row[0].startswith("# ") and len(row) < width)

    def is_title(row: Row) -> bool:
        return width > 1 and filled_width(row) == 1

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
