"""A sheet of a workbook, as the same rows would be read from a CSV."""

import dataclasses
import datetime
import io
import itertools
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError, UsageError, suggest
from shardmill.limits import MAX_DOCUMENT_BYTES, MAX_SHEET_CELLS
from shardmill.storage import storage_for
from shardmill.tables.heading import SAMPLE_ROWS, Heading, filled_width, find_heading
from shardmill.tables.table import Table
from shardmill.tables.text import TableFile
from shardmill.tables.xlsx import Details, Position, Xlsx, cell_name
from shardmill.wording import byte_size, counted, folded, quoted

_NAME = re.compile(r"\.(xl[st][xmb]?|ods)$", re.IGNORECASE)
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# The first member of the archive.
_MARK = re.compile(rb".{30}(xl/|\[Content_Types|_rels/|docProps/|mimetype.*spreadsheet)", re.DOTALL)
# calamine does not say which cells of an .ods file are merged.
_ODS_CELLS, _ODS_MERGED_DOWN = "content.xml", re.compile(rb'number-rows-spanned="(?!1")')
_DECIMAL_COMMA = re.compile(r"-?[0-9.]+,[0-9]+")
_POINT_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    EOFError,
    LookupError,
    ValueError,
)


@dataclass(frozen=True)
class _Sheet:
    """`rows` are those that are not blank, by their position."""

    name: str
    rows: dict[int, list[Any]]
    merged: Sequence[tuple[Position, Position]]


def read_workbook(file: TableFile) -> Table | None:
    is_zipped = file.start.startswith(_ZIP) and (
        _NAME.search(file.location) or _MARK.match(file.start)
    )
    if not (is_zipped or file.start.startswith(_OLD_OFFICE)):
        return None
    import python_calamine

    try:
        sheet, details = _load(file)
    except python_calamine.PasswordError:
        raise DataError(
            f"{file.location} is a workbook with a password. Save a copy that has none."
        ) from None
    except (python_calamine.CalamineError, NotImplementedError, *_DAMAGE) as error:
        raise DataError(
            f"{file.location} is an Office file, but not a complete, readable workbook. Save the "
            f"sheet as CSV, or copy the file again ({error})."
        ) from None
    return _as_table(file, sheet, details)


def _load(file: TableFile) -> tuple[_Sheet, Details]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    storage = storage_for(file.location)
    _check_size(file, stat.size if (stat := storage.stat(file.location)) else 0)
    data = io.BytesIO(storage.read(file.location))
    xlsx, is_ods = None, False
    if file.start.startswith(_ZIP):
        archive = zipfile.ZipFile(data)
        # Pictures in a workbook are never unpacked.
        _check_size(
            file, sum(m.file_size for m in archive.infolist() if "media/" not in m.filename)
        )
        xlsx, is_ods = Xlsx.within(archive), _ODS_CELLS in archive.namelist()
        if is_ods and _ODS_MERGED_DOWN.search(archive.read(_ODS_CELLS)):
            file.remarks.warnings.append(
                f"{file.location} has cells that are merged over several rows. In an .ods file "
                "only the first row gets their value. Save it as .xlsx, or fill in each row."
            )
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data.getvalue()))

    def load(name: str) -> _Sheet:
        if xlsx:
            _check_extent(file, name, xlsx.stated_end(name))
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
        _check_extent(file, name, sheet.end or (0, 0))
        rows = enumerate(sheet.to_python(skip_empty_area=False))
        filled = {at: row for at, row in rows if row.count("") < len(row)}
        return _Sheet(name, filled, () if is_ods else sheet.merged_cell_ranges)

    sheets = [each for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if file.member is None:
        shown = (each.name for each in sheets if each.visible == SheetVisibleEnum.Visible)
        sheet = _choose(file, [each for each in map(load, shown) if each.rows])
    else:
        names = [each.name for each in sheets]
        alike = [name for name in names if folded(name) == folded(file.member)]
        if file.member not in names and len(alike) != 1:
            raise UsageError(
                f"{file.location} has no sheet {file.member!r}. {suggest(file.member, names)}"
            )
        sheet = load(file.member if file.member in names else alike[0])
    return sheet, xlsx.details(sheet.name) if xlsx else Details()


def _check_size(file: TableFile, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise DataError(
            f"{file.location} is a workbook that unpacks to {byte_size(size)} or more, and the "
            f"limit is {byte_size(MAX_DOCUMENT_BYTES)}. Save the sheet as CSV, and give that file."
        )


def _check_extent(file: TableFile, sheet: str, end: Position) -> None:
    if (count := (end[0] + 1) * (end[1] + 1)) > MAX_SHEET_CELLS:
        raise DataError(
            f"{file.location}, sheet {sheet!r} reaches to {cell_name(end)}, which makes {count:,} "
            f"cells, and the limit is {MAX_SHEET_CELLS:,}. Delete the rows and columns beyond the "
            "table, or save the sheet as CSV."
        )


def _choose(file: TableFile, sheets: list[_Sheet]) -> _Sheet:
    """Takes the only sheet that lists images. A legend or a page of notes is passed over."""

    if not sheets:
        raise file.no_rows()
    likely = [each for each in sheets if _lists_images(file, each)] or sheets
    if len(likely) > 1:
        raise UsageError(
            f"{file.location} is a workbook in which any of the sheets "
            f"{quoted([each.name for each in likely], 20)} could be the table. Name one, as in "
            f"'{file.location}#{likely[0].name}'. To put another into a split, add "
            f"--source 'test={file.location}#{likely[-1].name}'."
        )
    if others := [each.name for each in sheets if each is not likely[0]]:
        file.remarks.notes.append(
            f"{file.location}: rows from the sheet {likely[0].name!r}, and not {quoted(others)}"
        )
    return likely[0]


def _lists_images(file: TableFile, sheet: _Sheet) -> bool:
    top = [list(map(str, row)) for row in itertools.islice(sheet.rows.values(), SAMPLE_ROWS)]
    if sum(map(file.has_path, top)) * 3 >= len(top):
        return True
    # A legend has the columns' names too, but below one another.
    headers = [row for row in top if file.count_column_names(row)]
    return len(headers) == 1 and any(
        cell and folded(cell) in file.path_names for cell in headers[0]
    )


def _as_table(file: TableFile, sheet: _Sheet, details: Details) -> Table:
    inner = dataclasses.replace(file, location=f"{file.location}#{sheet.name}", member=None)
    if not sheet.rows:
        raise inner.no_rows()
    _pad_numbers(sheet, details.padded)
    every_column = enumerate(zip(*sheet.rows.values(), strict=True))
    used = [at for at, cells in every_column if cells.count("") < len(cells)]
    heading, last_row = _find_heading(inner, sheet, used)
    _fill_merged(sheet, last_row)
    body = {at: row for at, row in sheet.rows.items() if at > last_row}
    columns = [_as_text([row[at] for row in body.values()], file.decimal) for at in used]
    filler = heading.filler(columns)
    numbers = np.array(list(body), np.int64)[~filler] + 1
    place = f"{file.location}, sheet {sheet.name!r}"
    table = dataclasses.replace(
        heading.over(columns, filler), place_of=lambda at: f"{place}, row {numbers[at]:,}"
    )
    names = {at: name.strip() for at, name in zip(used, heading.names, strict=True)}
    table = _with_faults(table, place, details, names, last_row)
    marks = {} if file.decimal else _doubtful_marks(list(body.values())[:SAMPLE_ROWS], names, place)
    return dataclasses.replace(table, doubts={**marks, **table.doubts})


def _doubtful_marks(top: list[list[Any]], names: Mapping[int, str], place: str) -> dict[str, str]:
    """Beside text such as "0,5", the text "1.000" may well be a thousand."""
    texts = [(name, row[at]) for row in top for at, name in names.items() if type(row[at]) is str]
    if not any(_DECIMAL_COMMA.fullmatch(text) for _, text in texts):
        return {}
    return {
        name: f"{place}: the column {name!r} has the text {text!r}, whose point is read as a "
        "decimal one, though other cells have decimal commas. Give --decimal comma or "
        "--decimal point."
        for name, text in reversed(texts)
        if _POINT_THOUSANDS.fullmatch(text)
    }


def _with_faults(
    table: Table, place: str, details: Details, names: Mapping[int, str], last_heading_row: int
) -> Table:
    """Keeps each fault with its column, since one that is not used does no harm."""

    def by_column(positions: Iterable[Position]) -> dict[str, list[Position]]:
        found = defaultdict(list)
        for row, column in positions:
            if row > last_heading_row and column in names:
                found[names[column]].append((row, column))
        return found

    doubts = {
        name: f"{place}: the column {name!r} has {counted(len(cells), 'error')}, such as "
        f"{details.errors[cells[0]]} in {cell_name(cells[0])}. Each is read as an empty cell. "
        "Fix or clear them."
        for name, cells in by_column(details.errors).items()
    }
    unreadable = {
        name: f"{place}, cell {cell_name(cells[0])}: the formula in the column {name!r} has never "
        "been calculated. Open the workbook in a spreadsheet program and save it, or write values "
        "in place of formulas."
        for name, cells in by_column(details.uncomputed).items()
    }
    return dataclasses.replace(table, doubts=doubts, unreadable=unreadable)


def _pad_numbers(sheet: _Sheet, padded: Mapping[Position, int]) -> None:
    for (row, column), digits in padded.items():
        number = sheet.rows[row][column] if row in sheet.rows else None
        if isinstance(number, float) and number.is_integer():
            sheet.rows[row][column] = f"{number:0{digits}.0f}"


def _find_heading(file: TableFile, sheet: _Sheet, used: Sequence[int]) -> tuple[Heading, int]:
    """Also gives the position of the heading's last row, or -1."""

    def text_of(row: Sequence[Any]) -> list[str]:
        return [_spelled(row[at]) for at in used]

    positions = list(itertools.islice(sheet.rows, SAMPLE_ROWS))
    top = [text_of(sheet.rows[at]) for at in positions]
    heading = find_heading(file, top, max(*map(filled_width, top), 1))
    last = positions[heading.rows - 1] if heading.rows else -1
    if not heading.is_written:
        nameless = [""] * (len(used) - len(heading.names))
        return dataclasses.replace(heading, names=[*heading.names, *nameless]), last
    # A header of several rows shows in cells that are merged down. The lowest names count.
    bottom = max((end[0] for start, end in sheet.merged if start[0] == last), default=last)
    levels = [text_of(sheet.rows[at]) for at in positions if last <= at <= bottom]
    names = [next(filter(None, reversed(each)), "") for each in zip(*levels, strict=True)]
    return dataclasses.replace(heading, names=names), bottom


def _fill_merged(sheet: _Sheet, last_heading_row: int) -> None:
    """Gives a merged cell's value to every row that it spans. Only the first has it in the file."""
    last = max(sheet.rows)
    for (top, left), (bottom, right) in sheet.merged:
        if top > last_heading_row and (value := sheet.rows.get(top, [])[left : left + 1]):
            for row in filter(None, map(sheet.rows.get, range(top, min(bottom, last) + 1))):
                row[left : right + 1] = value * len(row[left : right + 1])


def _as_text(values: Sequence[Any], decimal: str | None) -> pa.ChunkedArray:
    kinds = set(map(type, values))
    if datetime.datetime in kinds:  # midnight comes as a bare date
        values = [f"{v} 00:00:00" if type(v) is datetime.date else v for v in values]
    if decimal == "comma":
        values = [_spelled(v).replace(".", ",") if type(v) is float else v for v in values]
    return pa.chunked_array([pa.array(map(_spelled, values), pa.string())])


def _spelled(value: Any) -> str:
    """A workbook has one kind of number, so that 1 comes as 1.0."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value)
