"""Reads a table in whichever format its content shows."""

import re

from shardmill.errors import DataError, UsageError
from shardmill.storage import storage_for
from shardmill.tables.delimited import find_separator, read_delimited
from shardmill.tables.headers import Request
from shardmill.tables.jsonlines import read_json_lines
from shardmill.tables.lists import read_list
from shardmill.tables.parquet import PARQUET_MAGIC, read_parquet
from shardmill.tables.table import Remarks, Table, check_cell_lengths
from shardmill.tables.text import read_text

_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*["}]')
_WORKBOOK_NAME = re.compile(r"\.(xls[xmb]?|ods|numbers)$", re.IGNORECASE)
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_table(request: Request, remarks: Remarks) -> Table:
    location = request.location
    storage = storage_for(location)
    if storage.stat(location) is None:
        raise UsageError(f"There is no file {location}. Check the path.")
    start = storage.read(location, 0, 2048)
    _refuse_containers(location, start)
    if start.startswith(PARQUET_MAGIC):
        table = read_parquet(location, head=request.head)
    else:
        table = _read_text_table(request, remarks)
    if not len(table):
        raise _no_rows(location)
    check_cell_lengths(table)
    return table


def _read_text_table(request: Request, remarks: Remarks) -> Table:
    data = read_text(request.location, request.options.encoding, remarks, head=request.head)
    if not re.search(r"[^\s,;|\"]", data[: 1 << 20].decode(errors="ignore")):
        raise _no_rows(request.location)
    if _JSON_START.match(data) or request.location.lower().endswith(".jsonl"):
        return read_json_lines(request.location, data)
    if sample := find_separator(request, data):
        return read_delimited(request, data, sample, remarks)
    return read_list(request, data, remarks)


def _refuse_containers(location: str, start: bytes) -> None:
    if not start.startswith((_ZIP, _OLD_OFFICE)):
        return
    marks = (_OLD_OFFICE, b"[Content_Types].xml", b"xl/", b"opendocument.spreadsheet")
    if _WORKBOOK_NAME.search(location) or any(mark in start for mark in marks):
        raise DataError(
            f"{location} is a spreadsheet workbook. Save the sheet as CSV, and give that file."
        )
    raise DataError(f"{location} is a zip archive. Unpack it, and give the table or folder in it.")


def _no_rows(location: str) -> DataError:
    return DataError(f"{location} has no rows. Give a table with one row for each image.")
