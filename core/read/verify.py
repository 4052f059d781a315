"""Checks every byte of a dataset against its description."""

import io
from collections.abc import Iterator
from typing import BinaryIO

from shardmill.errors import DataError
from shardmill.features.layout import Layout
from shardmill.format.info import FileInfo, ShardInfo
from shardmill.format.published import Checksummed, Published, read_tables
from shardmill.format.staging import crc_text
from shardmill.storage import map_ahead, storage_for
from shardmill.tfrecord.example import NotAnExampleError
from shardmill.tfrecord.framing import FRAME_OVERHEAD, DamageError, read_opened

_READ_BYTES = 1 << 20


def verify_dataset(dataset: Published) -> Iterator[str]:
    """Yields each problem found: in sizes, counts, checksums or what the records hold."""
    yield from dataset.info.faults()
    with dataset.unless_changed():
        checked = map_ahead(lambda file: _check_file(file, dataset), dataset.info.files, 4)
        problems = list(filter(None, checked))
    if problems:
        dataset.require_unchanged()
    yield from problems


def _check_file(file: FileInfo, dataset: Published) -> str | None:
    path = dataset.path(file.file)
    storage = storage_for(path)
    if (found := storage.stat(path)) is None:
        return f"{path} is missing"
    with storage.open(path) as stored:
        checksummed = Checksummed(stored)
        stream = io.BufferedReader(checksummed, _READ_BYTES)
        try:
            if isinstance(file, ShardInfo):
                _check_shard(file, stream, dataset)
        except DataError as error:
            return str(error)
        while stream.read(_READ_BYTES):
            pass
    if found.size != file.bytes:
        offset = min(found.size, file.bytes)
        return str(DamageError(path, offset, f"it has {found.size:,} bytes, not {file.bytes:,}"))
    if crc_text(checksummed.crc) != file.crc32:
        return f"{path} has the checksum {crc_text(checksummed.crc)}, not {file.crc32}"
    return None


def _check_shard(shard: ShardInfo, stream: BinaryIO, dataset: Published) -> None:
    path, offsets, offset = dataset.path(shard.file), [], 0
    for number, payload in enumerate(
        read_opened(stream, path, dataset.info.gzip, storage_for(path).open), 1
    ):
        if problem := _problem(payload, dataset.info.layout):
            raise DamageError(path, offset, f"in record {number:,}, {problem}")
        offsets.append(offset)
        offset += len(payload) + FRAME_OVERHEAD
    if len(offsets) != shard.records:
        raise DamageError(path, offset, f"it has {len(offsets):,} records, not {shard.records:,}")
    # A damaged table is reported on its own account.
    if _check_file(shard.table, dataset) is None:
        table = next(read_tables(dataset.folder, [shard.table], ["offset"]))
        pairs = zip(offsets, table["offset"].to_pylist(), strict=False)
        if (wrong := next((at for at, listed in pairs if at != listed), None)) is not None:
            raise DamageError(path, wrong, f"{shard.table.file} lists no record here")


def _problem(payload: bytes, layout: Layout) -> str | None:
    try:
        return layout.problem(layout.parse(payload))
    except NotAnExampleError as error:
        return str(error)
