"""The index that DALI and the `tfrecord` package read: "offset length", a line for each record."""

import pyarrow as pa

from shardmill.exports import CannotExportError, Rendering
from shardmill.format.names import INDEX
from shardmill.format.published import Published, read_tables
from shardmill.wording import first_few


def render_index(dataset: Published) -> Rendering:
    info = dataset.info
    if info.gzip:
        raise CannotExportError(
            "An index gives places to seek to, and a GZIP file has none. Build with --no-gzip. "
            "(The tfrecord package reads GZIP shards in order, with no index.)"
        )
    names = [info.final_name(shard) for shard in info.shards]
    tables = read_tables(dataset.folder, [s.table for s in info.shards], ["offset", "length"])
    files = ((f"{INDEX}/{name}.idx", _lines(t)) for name, t in zip(names, tables, strict=True))
    single = [name for name, shard in zip(names, info.shards, strict=True) if shard.records == 1]
    caveat = (
        "The tfrecord package fails on an index of one record. "
        f"Read these shards without theirs: {first_few(single)}."
    )
    return Rendering(files, [caveat] if single else [])


def _lines(table: pa.Table) -> bytes:
    frames = zip(table["offset"].to_pylist(), table["length"].to_pylist(), strict=True)
    return "".join(f"{offset} {length}\n" for offset, length in frames).encode()
