"""JSON Lines: one object a line, whose keys are the columns."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.tables.cells import Cells
from shardmill.tables.table import Table, excerpt

_COCO_KEY = re.compile(rb'"(images|annotations|licenses)"\s*:\s*\[\s*\{')
# Numbers stay as they are written, so that they are typed like any other table's.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def read_json_lines(location: str, data: bytes) -> Table:
    values: dict[str, list[Any]] = {}
    count = 0
    for record in _records(location, data):
        for key, value in record.items():
            column = values.setdefault(key, [])
            column.extend([None] * (count - len(column)))
            column.append(value)
        count += 1
    try:
        columns = {
            key.encode().decode(): _to_cells(column + [None] * (count - len(column)))
            for key, column in values.items()
        }
    except UnicodeError:
        raise DataError(
            f"{location} holds a \\u escape that is half a character. Write the file again."
        ) from None
    return Table(location, columns, sparse=True)


def _records(location: str, data: bytes) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(io.BytesIO(data), start=1):
        if not (text := line.decode().strip()):
            continue
        try:
            record = _DECODER.decode(text)
        except (ValueError, RecursionError):
            record = None
        is_object = isinstance(record, dict)
        if _is_coco(record) or (not is_object and _COCO_KEY.search(data)):
            raise DataError(
                f"{location} is a COCO annotation file, which describes objects and not whole "
                "images. Make a CSV of it with one row for each image: its file_name and its label."
            )
        if not is_object:
            raise DataError(
                f"{location}, line {number:,}: {excerpt(text)} is not a whole JSON object. "
                'Write JSON Lines, with one object such as {"image": "a.jpg", "label": 1} a line.'
            )
        yield record


def _is_coco(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and isinstance(record.get("images"), list)
        and ("annotations" in record or "categories" in record)
    )


def _to_cells(values: list[Any]) -> Cells:
    if not any(isinstance(value, list) for value in values):
        return pa.chunked_array([pa.array(map(_to_text, values), pa.large_string())])
    items = [[_to_text(item) for item in _as_list(value)] for value in values]
    return pa.chunked_array([pa.array(items, pa.list_(pa.string()))])


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _to_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)
