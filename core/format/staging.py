"""Files that are finished and on the disk, but that dataset.json does not name yet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from zlib_ng import zlib_ng

from shardmill import hashing
from shardmill.format import names
from shardmill.format.class_counts import count_classes
from shardmill.format.entries import NOT_OF_RECORDS, OPTIONAL
from shardmill.format.info import FileInfo, ShardInfo, Tally
from shardmill.format.losses import count_losses
from shardmill.format.workspace import Workspace


class StagedFile(NamedTuple):
    """`info` gives the name that it will have; `staged` is where it lies, relative to OUT."""

    info: FileInfo
    staged: str


@dataclass(frozen=True)
class StagedShard:
    """A shard and its part of the records table, with the sums that dataset.json needs.

    Attributes:
        staged: where each of the two files lies, by the name that it will have.
        classes: records per class number.
        source_sum: the sum of a hash per record, so that shards add up in any order.
    """

    split: str
    info: ShardInfo
    staged: Mapping[str, str]
    classes: Mapping[int, int]
    reencoded: int
    source_sum: int
    losses: Sequence[Tally] = ()

    @property
    def where_it_lies(self) -> ShardInfo:
        shard, table = self.info, self.info.table
        table = table.model_copy(update={"file": self.staged[table.file]})
        return shard.model_copy(update={"file": self.staged[shard.file], "table": table})


def staged_place(name: str, data: bytes, workspace: Workspace) -> str:
    return f"{workspace.staged}/{hashing.digest(name.encode(), data)}"


def stage_file(name: str, data: bytes, workspace: Workspace) -> StagedFile:
    staged = staged_place(name, data, workspace)
    workspace.storage.write(workspace.path(staged), data)
    return StagedFile(FileInfo(file=name, bytes=len(data), crc32=crc_of(data)), staged)


def stage_shard(
    name: ShardName, staged: str, size: int, crc: int, entries: pa.Table, workspace: Workspace
) -> StagedShard:
    """Writes the records table of a shard that lies at `staged`.

    `entries` are in its order, and may come from other shards' tables.
    """
    lengths = entries["length"].to_numpy()
    kept = [
        name for name in entries.column_names if name not in (*NOT_OF_RECORDS, "file", "offset")
    ]
    kept = [
        name for name in kept if name not in OPTIONAL or entries[name].null_count < len(entries)
    ]
    records = entries.select(kept).combine_chunks()
    at = records.column_names.index("length")
    records = records.add_column(at, "offset", pa.array(np.cumsum(lengths) - lengths))
    records = records.add_column(at, "file", pa.repeat(name.file, len(records)))
    table_name = f"{names.RECORDS}/{name.split}-{name.number:05d}.parquet"
    table = stage_file(table_name, parquet_bytes(records), workspace)
    info = ShardInfo(
        file=name.file,
        bytes=size,
        crc32=crc_text(crc),
        records=len(records),
        index=name.number,
        table=table.info,
    )
    return summed_up(name.split, info, records, {name.file: staged, table_name: table.staged})


def summed_up(
    split: str, info: ShardInfo, records: pa.Table, staged: Mapping[str, str]
) -> StagedShard:
    hashes = hashing.hash_rows(records, ["source", "id", "row_digest", "digest", "mask_digest"])
    return StagedShard(
        split,
        info,
        staged,
        classes=count_classes(records),
        reencoded=pc.sum(records["reencoded"]).as_py(),
        source_sum=int(hashes.sum()),
        losses=count_losses(records),
    )


def parquet_bytes(entries: pa.Table) -> bytes:
    """A Parquet file whose size and CRC-32 do not depend on its `stamp` column.

    Stamps hold file times, and dataset.json, which gives that size and CRC, must not. So they are
    stored at a fixed width, and four bytes before the footer, where no reader looks, cancel the
    CRC so far and put that of the other columns in its place. Damage anywhere still shows.
    """
    others = entries.drop_columns("stamp")
    # Parquet knows a list by the column of its items.
    packed = [*others.column_names, "label.list.element"]
    compression = dict.fromkeys(packed, "snappy")
    data = _written(
        entries, compression=compression, use_dictionary=packed, write_statistics=packed
    )
    footer_start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    body, footer = data[:footer_start], data[footer_start:]
    balance = zlib_ng.crc32(body) ^ zlib_ng.crc32(_written(others, compression="none"))
    return body + balance.to_bytes(4, "little") + footer


def _written(table: pa.Table, **options: object) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, **options)
    return bytes(buffer.getvalue().to_pybytes())


def crc_of(data: bytes) -> str:
    return crc_text(zlib_ng.crc32(data))


def crc_text(crc: int) -> str:
    return f"{crc:08x}"


class ShardName(NamedTuple):
    split: str
    number: int
    file: str
