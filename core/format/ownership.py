"""Tells shardmill's files from other people's, where no dataset.json or journal can."""

import contextlib
import json
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.format import names, runs
from shardmill.format.spreadsheet import csv_bytes
from shardmill.format.staging import staged_place
from shardmill.format.workspace import Workspace
from shardmill.storage import map_ahead, paths

_TFDS_INFO, _TFDS_FEATURES = "dataset_info.json", "features.json"
_MARKS = {
    **dict.fromkeys(names.FAILURE_LISTINGS, csv_bytes(names.REJECTS_COLUMNS, [])),
    names.DUPLICATES: csv_bytes(names.DUPLICATES_COLUMNS, []),
    names.NEAR_DUPLICATES: csv_bytes(names.DUPLICATES_COLUMNS, []),
    names.OBJECTS: csv_bytes(names.OBJECTS_COLUMNS, []),
    names.REPORT: names.REPORT_START,
    _TFDS_INFO: b'{\n "name": "shardmill",',
}
_TABLE_NAME = re.compile(r".+-(?P<index>\d{5,})\.parquet")
_FILE_ENTRY = re.compile(rb'"file": (".*"),\s+"bytes": (\d+),\s+"crc32"')


def is_marked(name: str, workspace: Workspace) -> bool:
    """Whether the file of this name starts as shardmill's does."""
    storage, path, mark = workspace.storage, workspace.path(name), _MARKS[name]
    with contextlib.suppress(FileNotFoundError):
        return storage.stat(path) is not None and storage.read(path, 0, len(mark)) == mark
    return False


def recognize_files(
    workspace: Workspace, first_index: int | None, description: bytes | None = None
) -> set[str]:
    """The names that a dataset in this folder has used, judged by the files themselves.

    Args:
        first_index: shards with lower numbers are an earlier dataset's, and were meant to stay.
            If it is not known, only the shards that some run has staged are recognized.
        description: what is left of a damaged dataset.json.
    """
    storage, stagers = workspace.storage, runs.all_runs(workspace)

    def vouched_by(table: re.Match[str]) -> list[str]:
        name = f"{names.RECORDS}/{table[0]}"
        data = _read(name, workspace)
        if first_index is None:
            is_ours = any(storage.stat(r.path(staged_place(name, data, r))) for r in stagers)
        else:
            is_ours = int(table["index"]) >= first_index
        if not (is_ours and (shard := _first_cell(data, "file"))):
            return []
        return [name, shard, f"{names.INDEX}/{shard}.idx"]

    found = {*_still_legible(description or b"", workspace), *recognize_side_files(workspace)}
    tables = map(_TABLE_NAME.fullmatch, storage.children(workspace.path(names.RECORDS)))
    for files in map_ahead(vouched_by, filter(None, tables), storage.concurrency):
        found.update(files)
    return set(filter(paths.stays_inside, found))


def recognize_side_files(workspace: Workspace) -> Iterator[str]:
    yield from (name for name in (names.REJECTS, names.DUPLICATES) if is_marked(name, workspace))
    if _first_cell(_read(names.REJECTS_TABLE, workspace), "reason"):
        yield names.REJECTS_TABLE
    # The second of each has no mark, and is never written without the first.
    for pair in ((names.OBJECTS, names.LABEL_MAP), (names.NEAR_DUPLICATES, names.LOOKS)):
        if is_marked(pair[0], workspace):
            yield from pair
    if is_marked(_TFDS_INFO, workspace):
        yield from _tfds_files(workspace)


def _still_legible(description: bytes, workspace: Workspace) -> Iterator[str]:
    for quoted, size in _FILE_ENTRY.findall(description):
        with contextlib.suppress(ValueError):
            name = json.loads(quoted)
            if (found := workspace.storage.stat(workspace.path(name))) and found.size == int(size):
                yield name


def _read(name: str, workspace: Workspace) -> bytes:
    path = workspace.path(name)
    with contextlib.suppress(FileNotFoundError):
        return workspace.storage.read(path) if workspace.storage.stat(path) else b""
    return b""


def _first_cell(table: bytes, column: str) -> str | None:
    """None unless this is a legible table of shardmill's."""
    # Arrow raises OSError for a bad footer.
    with contextlib.suppress(pa.ArrowException, OSError, ValueError, IndexError):
        source = pq.ParquetFile(pa.BufferReader(table))
        if {"row_digest", "stamp", column} <= set(source.schema_arrow.names):
            return str(source.read([column], use_threads=False)[column][0].as_py())
    return None


def _tfds_files(workspace: Workspace) -> Iterator[str]:
    features = _read(_TFDS_FEATURES, workspace).replace(b"/", b".")
    yield from (_TFDS_INFO, _TFDS_FEATURES)
    for name in workspace.storage.children(workspace.out):
        key = name.removesuffix(".labels.txt")
        if key != name and json.dumps(key).encode() in features:
            yield name
