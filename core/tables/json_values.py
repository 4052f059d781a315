"""JSON Lines, and the JSON documents that hold a table."""

import dataclasses
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from shardmill.errors import DataError, UsageError, suggest
from shardmill.spill import paced, spilled
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.heading import SAMPLE_ROWS, Heading, find_heading
from shardmill.tables.table import Table
from shardmill.tables.text import HEAD_BYTES, TableFile, read_document, roughly_text
from shardmill.wording import counted, excerpt, folded, quoted

# A CSV may start with "[1, 0]," or "[draft]", so only these are JSON under any name.
_START = re.compile(rb'(\[\s*)?\{\s*(["}]|\'[^\']*\'\s*:)|\[\s*\[\s*"|\[\s*\]\s*\Z')
_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_LINES = re.compile(rb"\{[^\r\n]*\}[^\S\r\n]*[\r\n]\s*\S")
_COCO_START = re.compile(rb'\{.*"licenses"\s*:\s*\[\s*\{', re.DOTALL)
_COCO_IMAGE_KEYS = {"id", "file_name", "width", "height"}
_SPACE = re.compile(r"\s*")
_LISTS = pa.list_(pa.string())
_ROW = '{"image": "a.jpg", "label": 1}'
# Numbers stay as they are written, so that they are typed like any other table's.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def read_json(file: TableFile) -> Table | None:
    start = roughly_text(file.opening)
    is_named = _NAME.search(file.location) and start.startswith((b"[", b"{", b"// "))
    if not (_START.match(start) or is_named or file.location.lower().endswith(".jsonl")):
        return None
    has_lines = not start or _LINES.match(roughly_text(file.peek(HEAD_BYTES)))
    if not has_lines and _COCO_START.match(start):
        raise _is_coco(file)  # before its hundreds of megabytes are parsed
    values = _values(file, map(bytes.decode, file.blocks() if has_lines else [read_document(file)]))
    first = list(itertools.islice(values, 2))
    try:
        if len(first) == 1 and not has_lines:
            return _from_document(file, first[0])
        return _from_rows(file, itertools.chain(first, values), "row")
    except UnicodeError:
        raise DataError(
            f"{file.location} holds a \\u escape that is half a character. Write the file again."
        ) from None


def _values(file: TableFile, blocks: Iterable[str]) -> Iterator[Any]:
    """Yields the values that follow one another in a text. Its blocks are whole lines."""
    text, at, lines_above, is_first = "", 0, 0, True
    for block in itertools.chain(blocks, [None]):
        # What is left of the last block is a value that goes on in this one.
        start = text.rfind("\n", 0, at) + 1
        lines_above += text.count("\n", 0, start)
        text = text[start:] + (block or "")
        at = _after_space(text, at - start)
        while at < len(text):
            try:
                value, end = DECODER.raw_decode(text, at)
            except json.JSONDecodeError as error:
                if block is not None and _after_space(text, error.pos) == len(text):
                    break
                # A line that is cut short shows only in the next one.
                place = error.pos if is_first else min(error.pos, _line_end(text, at))
                raise _not_json(file, text, place, error.msg, lines_above) from None
            except RecursionError:
                raise _not_json(file, text, at, "nested too deeply", lines_above) from None
            yield value
            at, is_first = _after_space(text, end), False


def _after_space(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]


def _line_end(text: str, at: int) -> int:
    return end if (end := text.find("\n", at)) >= 0 else len(text)


def _not_json(file: TableFile, text: str, at: int, fault: str, lines_above: int) -> DataError:
    at = min(at, len(text.rstrip()))
    line, start = lines_above + text.count("\n", 0, at) + 1, text.rfind("\n", 0, at) + 1
    near = text[max(start, at - 60) : min(_line_end(text, at), at + 60)].strip()
    return DataError(
        f"{file.location}, line {line:,}, column {at - start + 1:,}: this is not valid JSON "
        f"({fault.removesuffix(' at')}), near {excerpt(near)}. Fix it: JSON has double quotes, "
        "no comments and no comma after a last value. If the file is cut short, copy it again."
    )


def _from_document(file: TableFile, document: Any) -> Table:
    if not isinstance(document, dict):
        return _from_rows(file, document if isinstance(document, list) else [document], "item")
    images = document.get("images")
    if isinstance(images, list) and (
        document.keys() & {"annotations", "categories"}
        or (_holds(images, dict) and "id" in images[0] and images[0].keys() <= _COCO_IMAGE_KEYS)
    ):
        raise _is_coco(file)
    if file.member is not None:
        if not isinstance(document.get(file.member), list | dict):
            raise UsageError(
                f"{file.location} has no list {file.member!r}. {suggest(file.member, document)}"
            )
        return _from_member(file, document, file.member)
    if not document:
        raise file.no_rows()
    return _from_object(file, document)


def _from_object(file: TableFile, document: dict[str, Any]) -> Table:
    """Reads a map from files, one row, a list in a wrapper, or a table in one of pandas' forms."""
    keys, values = list(document), list(document.values())
    texts = {key: value for key, value in document.items() if isinstance(value, str)}
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    naming = [key for key in lists if _names_files(file, lists[key])]
    if sum(map(file.is_path, keys[:SAMPLE_ROWS])) * 2 > len(keys[:SAMPLE_ROWS]):
        return _from_map(file, document)
    if file.has_path(list(texts.values())) or _has_path_name(file, texts):
        return _from_rows(file, [document], "row")
    if _holds(lists.get("columns"), str) and _holds(lists.get("data"), list):
        names = [name.strip() or f"Unnamed: {at}" for at, name in enumerate(lists["columns"])]
        return _from_sequences(file, lists["data"], "item", Heading(file, names, 0, True))
    if len(naming) == 1 and (len(lists) == 1 or not _holds(lists[naming[0]], str)):
        others = [key for key in lists if key not in naming]
        passed_over = f", and not {quoted(others)}" if others else ""
        file.remarks.notes.append(f"{file.location}: rows from the list {naming[0]!r}{passed_over}")
        return _from_member(file, document, naming[0])
    if len(naming) == 1 or _has_path_name(file, lists):
        return _from_columns(file, lists)
    if all(isinstance(each, dict) for each in values) and _has_path_name(file, keys):
        index = dict.fromkeys(itertools.chain(*values))
        return _from_rows(file, ({k: document[k].get(at) for k in keys} for at in index), "item")
    if _holds(values, dict) and _names_files(file, values):
        return _from_rows(file, values, "item")
    if not naming and file.count_column_names(list(texts)):
        return _from_rows(file, [document], "row")
    fix = f"Write a list of objects such as {_ROW}."
    if first := next(iter(naming or lists), None):
        fix = f"{fix} Or name one of its lists, as in '{file.location}#{first}', also in --source."
    raise DataError(
        f"{file.location} is a JSON object with the keys {quoted(keys)}, and not one table. {fix}"
    )


def _from_member(file: TableFile, document: dict[str, Any], key: str) -> Table:
    inner = dataclasses.replace(file, location=f"{file.location}#{key}", member=None)
    return _from_document(inner, document[key])


def _from_map(file: TableFile, by_file: dict[str, Any]) -> Table:
    """Reads {"a.jpg": "cat"} and {"a.jpg": {"label": "cat"}}."""
    if not all(isinstance(each, dict) for each in by_file.values()):
        pairs = [list(pair) for pair in by_file.items()]
        names = file.invent_header([[file_name, ""] for file_name, _ in pairs[:SAMPLE_ROWS]], 2)
        return _from_sequences(file, pairs, "key", Heading(file, names, 0, is_written=False))
    rows = ({file.path_column: key} | each for key, each in by_file.items())
    return dataclasses.replace(_from_rows(file, rows, "key"), path_column=file.path_column)


def _from_columns(file: TableFile, columns: dict[str, list[Any]]) -> Table:
    if len(set(map(len, columns.values()))) > 1:
        lengths = ", ".join(f"{key!r} has {len(each):,}" for key, each in columns.items())
        raise DataError(
            f"{file.location} is a JSON object of lists that differ in length: {lengths}. "
            "Give each an item for every image."
        )
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return _from_rows(file, rows, "item")


def _from_rows(file: TableFile, rows: Iterable[Any], noun: str) -> Table:
    """Reads objects, whose keys are the columns; or else lists of cells, or bare paths."""
    if not (first := list(itertools.islice(rows := iter(rows), 1))):
        raise file.no_rows()
    rows = itertools.chain(first, rows)
    if not isinstance(first[0], dict):
        return _from_sequences(file, [[r] if isinstance(r, str) else r for r in rows], noun)
    lengths: list[int] = []

    def as_piece(batch: list[dict[str, Any]]) -> pa.Table:
        lengths.append(len(batch))  # which a table of no columns would not know
        keys = dict.fromkeys(itertools.chain.from_iterable(batch))
        return pa.table({key: _with_nulls([row.get(key) for row in batch]) for key in keys})

    pieces = spilled(map(as_piece, cells.in_lists(_objects(file, rows, noun))))
    keys = dict.fromkeys(key for piece in pieces for key in piece.column_names)
    columns = {key: _column(pieces, lengths, key) for key in keys}
    return _counting(Table(file.location, columns, sparse=True), noun, 1)


def _objects(file: TableFile, rows: Iterable[Any], noun: str) -> Iterator[dict[str, Any]]:
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise _odd_row(f"{file.location}, {noun} {number:,}", row, f"object such as {_ROW}")
        yield row


def _with_nulls(values: list[Any]) -> Cells:
    """Like `to_cells`. A null stays one, until it is known whether the column has any lists."""
    kinds = set(map(type, values))
    if list in kinds:
        return _to_lists(values)
    if not kinds <= {str, type(None)}:
        values = [each if each is None else to_text(each) for each in values]
    return pa.chunked_array([pa.array(values, pa.large_string())])


def _column(pieces: Sequence[pa.Table], lengths: Sequence[int], key: str) -> Cells:
    found = [
        piece[key] if key in piece.column_names else cells.repeated(None, length, pa.large_string())
        for piece, length in zip(pieces, lengths, strict=True)
    ]
    if any(each.type == _LISTS for each in found):
        return cells.collected(
            each if each.type == _LISTS else _to_lists(each.to_pylist()) for each in paced(found)
        )
    column = cells.chained(found)
    return cells.mapped(lambda batch: batch.fill_null(""), column) if column.null_count else column


def _from_sequences(
    file: TableFile, rows: list[Any], noun: str, heading: Heading | None = None
) -> Table:
    """Reads lists such as ["a.jpg", 0] as it would the rows of a CSV."""
    model = heading.names if heading else rows[0]
    width = len(model) if isinstance(model, Sequence) else 0
    for number, row in enumerate(rows, start=1):
        if not (isinstance(row, list) and len(row) == width > 0):
            wanted = f"list of {counted(width, 'value')}" if width else f"object such as {_ROW}"
            raise _odd_row(f"{file.location}, {noun} {number:,}", row, wanted)
    if heading is None:
        top = [[to_text(cell) or "null" for cell in row] for row in rows[:SAMPLE_ROWS]]
        heading = find_heading(file, top, width)
        # With no sign of a header, such a list is likelier than a CSV to have none.
        if heading.rows and not (file.count_column_names(top[0]) or file.has_path(top[-1])):
            heading = Heading(file, file.invent_header(top, width), 0, is_written=False)
    columns = [to_cells([row[at] for row in rows[heading.rows :]]) for at in range(width)]
    return _counting(heading.over(columns), noun, heading.rows + 1)


def _counting(table: Table, noun: str, first: int) -> Table:
    location = table.location
    return dataclasses.replace(table, place_of=lambda at: f"{location}, {noun} {first + at:,}")


def _holds(value: Any, kind: type) -> bool:
    """Whether it is a list of that kind of value."""
    is_list = isinstance(value, list) and bool(value)
    return is_list and all(isinstance(each, kind) for each in value[:SAMPLE_ROWS])


def _has_path_name(file: TableFile, keys: Collection[str]) -> bool:
    return any(key and folded(key).removesuffix("s") in file.path_names for key in keys)


def _names_files(file: TableFile, rows: Any) -> bool:
    if not (isinstance(rows, list) and rows):
        return False
    if isinstance(row := rows[0], dict):
        return _has_path_name(file, row) or file.has_path(list(map(to_text, row.values())))
    return file.has_path(list(map(to_text, row if isinstance(row, list) else [row])))


def to_cells(values: list[Any]) -> Cells:
    if not any(isinstance(value, list) for value in values):
        return pa.chunked_array([pa.array(map(to_text, values), pa.large_string())])
    return _to_lists(values)


def _to_lists(values: list[Any]) -> Cells:
    lists = (each if isinstance(each, list) else [] if each is None else [each] for each in values)
    items = [[to_text(item) for item in each] for each in lists]
    return pa.chunked_array([pa.array(items, _LISTS)])


def to_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _odd_row(place: str, row: Any, wanted: str) -> DataError:
    shown = excerpt(to_text(row) or "null")
    return DataError(f"{place}: {shown} is not a JSON {wanted}. Write all rows in that form.")


def _is_coco(file: TableFile) -> DataError:
    return DataError(
        f"{file.location} is a COCO annotation file, JSON that describes objects and not whole "
        "images. To store them, give --preset detection, instances, keypoints or segmentation."
    )
