"""Reads rows of arrays by their position."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shardmill.errors import DataError
from shardmill.sources.arrays.files import ArrayFile
from shardmill.storage import storage_for
from shardmill.storage.concurrent import map_ahead
from shardmill.storage.versions import Version

_READ_BYTES = 2 << 20
# In a bucket, confirming a version is a request, so one serves this many full reads.
_READS_CONFIRMED_TOGETHER = 4


def read_rows(
    rows: Sequence[Mapping[str, Any]], arrays: Mapping[str, Mapping[str, ArrayFile]]
) -> Iterator[dict[str, bytes]]:
    """Yields each row's little-endian bytes by array name. Neighbours are read together.

    A row is held back until its files are known to have been the planned ones when it was read.
    """

    def read(run: tuple[str, range]) -> list[dict[str, bytes]]:
        source, positions = run
        columns = {name: _read(file, positions) for name, file in arrays[source].items()}
        return [
            {name: cells[at] for name, cells in columns.items()} for at in range(len(positions))
        ]

    files = list(arrays[""].values())
    longest = _READ_BYTES // max(sum(file.row_bytes for file in files), 1)
    concurrency = max((storage_for(file.path).concurrency for file in files), default=1)
    sources = {row["source"] for row in rows}
    versions = {f.version for source in sources for f in arrays[source].values() if not f.is_copy}
    held: list[dict[str, bytes]] = []
    try:
        for run in map_ahead(read, _runs(rows, longest), concurrency if longest else 1):
            held += run
            if len(held) > longest * _READS_CONFIRMED_TOGETHER:
                _confirm(versions, concurrency)
                yield from held
                held = []
    except FileNotFoundError:
        _confirm(versions, concurrency)
        raise
    _confirm(versions, concurrency)
    yield from held


def little_endian(data: bytes, dtype: np.dtype[Any]) -> bytes:
    wanted = dtype.newbyteorder("<")
    return data if dtype == wanted else np.frombuffer(data, dtype).byteswap().tobytes()


def _confirm(versions: Iterable[Version], concurrency: int) -> None:
    list(map_ahead(Version.confirm, versions, concurrency))


def _runs(rows: Sequence[Mapping[str, Any]], longest: int) -> Iterator[tuple[str, range]]:
    source, run = "", range(0)
    for row in rows:
        position = row["row"] - 1
        if run and (row["source"], position) == (source, run.stop) and len(run) < longest:
            run = range(run.start, position + 1)
            continue
        if run:
            yield source, run
        source, run = row["source"], range(position, position + 1)
    if run:
        yield source, run


def _read(file: ArrayFile, positions: range) -> list[bytes]:
    assert file.is_seekable, "unpack_arrays comes first"
    size = file.row_bytes
    offset = file.offset + positions.start * size
    data = storage_for(file.path).read(file.path, offset, len(positions) * size) if size else b""
    if len(data) != len(positions) * size:
        file.version.confirm()
        raise DataError(f"{file.path} shrank while it was being read. Run the command again.")
    data = little_endian(data, file.dtype)
    return [data[index * size : (index + 1) * size] for index in range(len(positions))]
