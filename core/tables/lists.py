"""Lists parted by spaces: bare paths, "path label" lines and CelebA's attribute list."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.sources import names
from shardmill.tables import cells, headers
from shardmill.tables.cells import Cells
from shardmill.tables.headers import Request
from shardmill.tables.table import Remarks, Table, excerpt, name_columns, quoted
from shardmill.wording import counted

_SAMPLE_LINES = 100
# A path ends at its extension, so both it and the label may hold spaces.
_PATH_THEN_REST = rf"^(?P<path>.*?{names.IMAGE_EXTENSION}\"?)(?:[ \t]+(?P<rest>.*))?$"
_PATH_THEN_WORD = r"^(?P<path>.*?)(?:[ \t]+(?P<rest>[^ \t]+))?$"


def read_list(request: Request, data: bytes, remarks: Remarks) -> Table:
    lines = _split_lines(data)
    top: list[str] = lines[:_SAMPLE_LINES].to_pylist()
    has_count = len(top) > 2 and bool(re.fullmatch(r"[0-9]{1,12}", top[0])) and _heads(top[1:])
    start = int(has_count)
    while start < len(top) - 1 and top[start].startswith("# "):
        start += 1
    header = _own_header(request, top[start:])
    lines = lines[start + bool(header) :]
    if has_count and not request.head and int(top[0]) != len(lines):
        remarks.warnings.append(
            f"{request.location} says on its first line that it has {int(top[0]):,} rows, "
            f"but it has {len(lines):,}."
        )
    invented = not header and not (request.options.header and request.purpose == "main")
    if invented:
        columns = _path_and_rest(lines)
        if cells.is_empty(columns[1][:_SAMPLE_LINES]).all():
            del columns[1]
        sample = list(zip(*(each[:_SAMPLE_LINES].to_pylist() for each in columns), strict=True))
        header = headers.invent_header(request, sample, len(columns))
    else:
        header = header or list(request.options.header)
        columns = _split(request, lines, header)
    return Table(
        request.location,
        name_columns(request.location, header, columns),
        image_column="image" if invented and "image" in header else None,
    )


def _split_lines(data: bytes) -> Cells:
    whole = pa.array([data], pa.large_binary()).cast(pa.large_string())
    lines = pc.utf8_trim_whitespace(pc.split_pattern(whole, "\n").flatten())
    return pa.chunked_array([lines.filter(pc.not_equal(lines, ""))])


def _heads(lines: list[str]) -> bool:
    """Whether the first line stands above lines that name images, and names none itself."""
    named = [headers.names_an_image(line.replace('"', "").split()) for line in lines]
    return len(named) > 1 and not named[0] and all(named[1:])


def _own_header(request: Request, lines: list[str]) -> list[str]:
    first = lines[0].strip('"')
    words = first.split()
    if headers.names_an_image(words):
        return []
    if request.count_column_names([first]):
        return [first]
    known = request.count_column_names(words)
    if request.options.header and request.purpose == "main":
        return words if known == len(words) == len(request.options.header) else []
    if known == len(words):
        return words
    if not _heads(lines):
        return []
    if all(names.is_image_name(line.strip('"')) for line in lines[1:]):
        return [first]
    if any(re.fullmatch(r"-?[0-9.]+", word) for word in words):
        return []  # a row whose path has no extension
    # CelebA's header has no name for the file column.
    return ["image", *words] if len(words) == len(lines[1].split()) - 1 and not known else words


def _path_and_rest(lines: Cells) -> list[Cells]:
    parts = pc.extract_regex(lines, _PATH_THEN_REST)
    if parts.null_count:
        parts = pc.coalesce(parts, pc.extract_regex(lines, _PATH_THEN_WORD))
    return [_unquoted(pc.struct_field(parts, name)) for name in ("path", "rest")]


def _unquoted(column: Cells) -> Cells:
    if not pc.any(pc.starts_with(column, '"')).as_py():
        return column
    return pc.replace_substring_regex(column, '^"(.*)"$', r"\1")


def _split(request: Request, lines: Cells, header: list[str]) -> list[Cells]:
    image_names = {names.folded(request.options.image_column or ""), *names.IMAGE_COLUMNS[0]}
    position = next((at for at, name in enumerate(header) if names.folded(name) in image_names), 0)
    if len(header) == 1:
        return [_unquoted(lines)]
    if len(header) == 2 and position == 0:
        return _path_and_rest(lines)
    words = pc.utf8_split_whitespace(lines)
    if pc.all(pc.equal(pc.list_value_length(words), len(header))).as_py():
        return [pc.list_element(words, at).cast(pa.string()) for at in range(len(header))]
    return cells.from_rows(_split_words(request, lines, header, position), len(header))


def _split_words(
    request: Request, lines: Cells, header: list[str], position: int
) -> Iterator[list[str]]:
    """Gives each column a word, and the path at `position` whatever is left."""
    for number, scalar in enumerate(lines, start=1):
        line = scalar.as_py()
        *before, rest = line.split(None, position) or [""]
        row = before + rest.rsplit(None, len(header) - position - 1)
        if len(row) != len(header) or _is_misaligned(row[position]):
            raise DataError(
                f"{request.location}, row {number:,}: {excerpt(line)} does not fit the "
                f"{counted(len(header), 'column')} {quoted(header)}. Give it a value for each."
            )
        yield row


def _is_misaligned(path: str) -> bool:
    return not names.is_image_name(path) and headers.names_an_image(path.split())
