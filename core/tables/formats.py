"""Reads a table in whichever format its content shows: Parquet, a workbook, JSON, CSV or a list."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.storage import storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.delimited import read_csv
from shardmill.tables.json_values import read_json
from shardmill.tables.parquet import read_parquet
from shardmill.tables.signatures import refuse_other_formats
from shardmill.tables.table import Table, check_cell_lengths, name_columns
from shardmill.tables.text import TableFile
from shardmill.tables.workbook import read_workbook
from shardmill.wording import counted, excerpt, folded, quoted

_WITH_MEMBER = re.compile(r"(.*/[^/]+?\.\w+)#([^/]+)")
_SAMPLE_LINES = 100
_PATH_THEN_WORD = r"^(?P<path>.*?)(?:[ \t]+(?P<rest>[^ \t]+))?$"


def split_member(location: str) -> tuple[str, str | None]:
    """Takes "book.xlsx#train" apart, unless a file has that whole name."""
    found = _WITH_MEMBER.fullmatch(location)
    if not found or storage_for(location).stat(location):
        return location, None
    return found[1], found[2]


def read_table(file: TableFile) -> Table:
    if storage_for(file.location).stat(file.location) is None:
        raise UsageError(f"There is no file {file.location}. Check the path.")
    table = next(found for read in _READERS if (found := read(file)) is not None)
    if file.member is not None and table.location == file.location:
        raise UsageError(
            f"{file.location} is one table, with no sheet or list {file.member!r} in it. "
            f"Leave out '#{file.member}'."
        )
    if not len(table):
        raise file.no_rows()
    check_cell_lengths(table)
    return table


def _read_list(file: TableFile) -> Table:
    """Lines parted by spaces: bare paths, "path label" and CelebA's attribute list."""
    lines = cells.collected(map(_filled_lines, file.blocks()))
    top: list[str] = lines[:_SAMPLE_LINES].to_pylist()
    has_count = (
        len(top) > 2 and bool(re.fullmatch(r"[0-9]{1,12}", top[0])) and _heads(file, top[1:])
    )
    start = int(has_count)
    while start < len(top) - 1 and top[start].startswith("# "):
        start += 1
    header = _own_header(file, top[start:])
    lines = lines[start + bool(header) :]
    if has_count and not file.head and int(top[0]) != len(lines):
        file.remarks.warnings.append(
            f"{file.location} says on its first line that it has {int(top[0]):,} rows, "
            f"but it has {len(lines):,}."
        )
    invented = not header and not (file.header and file.is_main)
    if invented:
        columns = _path_and_rest(file, lines)
        if cells.is_empty(columns[1][:_SAMPLE_LINES]).all():
            del columns[1]
        sample = list(zip(*(each[:_SAMPLE_LINES].to_pylist() for each in columns), strict=True))
        header = file.invent_header(sample, len(columns))
    else:
        header = header or list(file.header)
        columns = _split(file, lines, header)
    return Table(
        file.location,
        name_columns(file.location, header, columns),
        path_column=file.path_column if invented and file.path_column in header else None,
    )


def _filled_lines(block: bytes) -> pa.Array:
    text = pa.array([block], pa.large_binary()).cast(pa.large_string())
    lines = pc.utf8_trim_whitespace(pc.split_pattern(text, "\n").flatten())
    return lines.filter(pc.not_equal(lines, ""))


def _heads(file: TableFile, lines: list[str]) -> bool:
    """Whether the first line stands above lines that name files, and names none itself."""
    named = [file.has_path(line.replace('"', "").split()) for line in lines]
    return len(named) > 1 and not named[0] and all(named[1:])


def _own_header(file: TableFile, lines: list[str]) -> list[str]:
    first = lines[0].strip('"')
    words = first.split()
    if file.has_path(words):
        return []
    if file.count_column_names([first]):
        return [first]
    known = file.count_column_names(words)
    if file.header and file.is_main:
        return words if known == len(words) == len(file.header) else []
    if known == len(words):
        return words
    if not _heads(file, lines):
        return []
    if all(file.is_path(line.strip('"')) for line in lines[1:]):
        return [first]
    if any(re.fullmatch(r"-?[0-9.]+", word) for word in words):
        return []  # a row whose path has no extension
    # CelebA's header has no name for the file column.
    lacks_one = len(words) == len(lines[1].split()) - 1 and not known
    return [file.path_column, *words] if lacks_one else words


def _path_and_rest(file: TableFile, lines: Cells) -> list[Cells]:
    # A path ends at its extension, so both it and the label may hold spaces.
    pattern = rf"^(?P<path>.*?{file.extension}\"?)(?:[ \t]+(?P<rest>.*))?$"

    def cut(batch: Cells) -> list[Cells]:
        parts = pc.extract_regex(batch, pattern)
        if parts.null_count:
            parts = pc.coalesce(parts, pc.extract_regex(batch, _PATH_THEN_WORD))
        return [_unquoted(pc.struct_field(parts, name)) for name in ("path", "rest")]

    return cells.from_batches(map(cut, cells.batches(lines)))


def _unquoted(column: Cells) -> Cells:
    if not pc.any(pc.starts_with(column, '"')).as_py():
        return column
    return pc.replace_substring_regex(column, '^"(.*)"$', r"\1")


def _split(file: TableFile, lines: Cells, header: list[str]) -> list[Cells]:
    position = next((at for at, name in enumerate(header) if folded(name) in file.path_names), 0)
    if len(header) == 1:
        return [cells.mapped(_unquoted, lines)]
    if len(header) == 2 and position == 0:
        return _path_and_rest(file, lines)

    def fits(batch: Cells) -> Cells:
        return pc.equal(pc.list_value_length(pc.utf8_split_whitespace(batch)), len(header))

    def cut(batch: Cells) -> list[Cells]:
        words = pc.utf8_split_whitespace(batch)
        return [pc.list_element(words, at).cast(pa.string()) for at in range(len(header))]

    if len(lines) and cells.marked(fits, lines).all():
        return cells.from_batches(map(cut, cells.batches(lines)))
    return cells.from_rows(_split_words(file, lines, header, position), len(header))


def _split_words(
    file: TableFile, lines: Cells, header: list[str], position: int
) -> Iterator[list[str]]:
    """Gives each column a word, and the path at `position` whatever is left."""
    texts = (line for batch in cells.batches(lines) for line in batch.to_pylist())
    for number, line in enumerate(texts, start=1):
        *before, rest = line.split(None, position) or [""]
        row = before + rest.rsplit(None, len(header) - position - 1)
        if len(row) != len(header) or _is_misaligned(file, row[position]):
            raise DataError(
                f"{file.location}, row {number:,}: {excerpt(line)} does not fit the "
                f"{counted(len(header), 'column')} {quoted(header)}. Give it a value for each."
            )
        yield row


def _is_misaligned(file: TableFile, path: str) -> bool:
    return not file.is_path(path) and file.has_path(path.split())


# Each gives None for a file that is not of its format. Binary ones come first, as the rest ask for
# the file's text, and any text is a list.
_READERS = (read_parquet, read_workbook, refuse_other_formats, read_json, read_csv, _read_list)
