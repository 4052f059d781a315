"""Tells shardmill's files from other people's, where no dataset.json or journal can."""

import contextlib
import json
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.dataset import names
from shardmill.dataset.spreadsheet import csv_bytes
from shardmill.dataset.workspace import Workspace
from shardmill.storage import paths
from shardmill.storage.concurrent import map_ahead

_TFDS_INFO, _TFDS_FEATURES = "dataset_info.json", "features.json"
_MARKS = {
    **dict.fromkeys(names.FAILURE_LISTINGS, csv_bytes(names.REJECTS_COLUMNS, [])),
    names.DUPLICATES: csv_bytes(names.DUPLICATES_COLUMNS, []),
    names.REPORT: names.REPORT_START,
    _TFDS_INFO: b'{\n "name": "shardmill",',
}
_TABLE_NAME = re.compile(r".+-\d{5,}\.parquet")
_FILE_ENTRY = re.compile(rb'"file": (".*"),\s+"bytes": (\d+),\s+"crc32"')


def is_marked(name: str, workspace: Workspace) -> bool:
    """Whether the file of this name starts as shardmill's does."""
    storage, path, mark = workspace.storage, workspace.path(name), _MARKS[name]
    with contextlib.suppress(FileNotFoundError):
        return storage.stat(path) is not None and storage.read(path, 0, len(mark)) == mark
    return False


def recognize_files(workspace: Workspace, description: bytes | None = None) -> set[str]:
    """The names that a dataset in this folder has used, judged by the files themselves.

    Args:
        description: what is left of a damaged dataset.json.
    """
    storage = workspace.storage
    found = set(_still_legible(description or b"", workspace))
    listed = filter(_TABLE_NAME.fullmatch, storage.children(workspace.path(names.RECORDS)))
    tables = [names.REJECTS_TABLE, *(f"{names.RECORDS}/{name}" for name in listed)]
    for files in map_ahead(lambda name: _vouched_by(name, workspace), tables, storage.concurrency):
        found.update(files)
    found.update(name for name in (names.REJECTS, names.DUPLICATES) if is_marked(name, workspace))
    if is_marked(_TFDS_INFO, workspace):
        found.update(_tfds_files(workspace))
    return set(filter(paths.stays_inside, found))


def _still_legible(description: bytes, workspace: Workspace) -> Iterator[str]:
    for quoted, size in _FILE_ENTRY.findall(description):
        with contextlib.suppress(ValueError):
            name = json.loads(quoted)
            if (found := workspace.storage.stat(workspace.path(name))) and found.size == int(size):
                yield name


def _vouched_by(table: str, workspace: Workspace) -> list[str]:
    """The table itself, if it is ours, and the shard that it describes."""
    try:
        data = workspace.storage.read(workspace.path(table))
    except FileNotFoundError:
        return []
    try:
        source = pq.ParquetFile(pa.BufferReader(data))
        if not {"row_digest", "stamp"} <= set(source.schema_arrow.names):
            return []
        rows = source.read(["file"], use_threads=False).slice(0, 1).to_pylist()
    except (pa.ArrowException, OSError, ValueError):  # Arrow raises OSError for a bad footer
        return []
    shards = [row["file"] for row in rows if row.get("file")]
    return [table, *shards, *(f"{names.INDEX}/{shard}.idx" for shard in shards)]


def _tfds_files(workspace: Workspace) -> Iterator[str]:
    storage, features = workspace.storage, b""
    with contextlib.suppress(FileNotFoundError):
        features = storage.read(workspace.path(_TFDS_FEATURES)).replace(b"/", b".")
    yield from (_TFDS_INFO, _TFDS_FEATURES)
    for name in storage.children(workspace.out):
        key = name.removesuffix(".labels.txt")
        if key != name and json.dumps(key).encode() in features:
            yield name
