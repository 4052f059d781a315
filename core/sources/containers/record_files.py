"""Reads TFRecord files once, for what their records hold and where each lies."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.archives.shelf import is_read_by_offset
from shardmill.errors import BadRowError, DataError
from shardmill.model.blobs import IMAGE, MASK, RECORD, Locator, Row
from shardmill.model.packed import Packed
from shardmill.model.schema import Schema
from shardmill.storage import Version, storage_for
from shardmill.tables.cells import Cells
from shardmill.tfrecord import framing
from shardmill.tfrecord.example import Values, kind_of, recognise, single_values

_BATCH_ROWS = 4096
_LONGEST_TEXT = 1 << 14
_TYPES = {"bytes": pa.large_binary(), "float": pa.float32(), "int64": pa.int64()}


@dataclass(frozen=True)
class Frames(Packed):
    """A record's payload and its checksum.

    Attributes:
        keys: by the name of a blob, the key that holds it.
        is_kept: whether the record is a blob too.
    """

    keys: tuple[tuple[str, str], ...] = ()
    is_kept: bool = False

    def opened(self, name: str, data: bytes, row: Row) -> Mapping[str, bytes]:
        if (payload := framing.checked_payload(data)) is None:
            raise BadRowError("corrupt", "the record fails its checksum")
        found = single_values(payload, [key for _, key in self.keys]) if self.keys else {}
        for blob, key in self.keys:
            # A record that is only copied needs no image.
            if not found.get(key) and (name != RECORD or blob == MASK):
                raise BadRowError("missing", f"the record has nothing in {key!r}")
        blobs = {blob: found.get(key, b"") for blob, key in self.keys}
        return blobs | {RECORD: payload} if self.is_kept else blobs

    def in_order(self, path: str, positions: Sequence[int]) -> Iterator[bytes]:
        remaining, last = payloads_of(path), -1
        for position in positions:
            for _ in range(position - last):
                payload = next(remaining)
            last = position
            yield framing.with_checksum(payload)


class MaskInRecord(Locator):
    """It comes out of the row's record along with the image, and so has no range of its own."""

    columns = ("mask_path",)

    def blob(self, row: Row) -> None:
        return None


def kept_frames(image: str | None, mask: str | None) -> Frames:
    keys = ((IMAGE, image), (MASK, mask))
    return Frames("path", tuple((blob, key) for blob, key in keys if key), is_kept=True)


def holds_records(path: str) -> bool:
    with storage_for(path).open(path) as file:
        return framing.starts_with_record(file)


def compression_in(path: str) -> str:
    return framing.compression_of(storage_for(path).read(path, 0, framing.FRAME_OVERHEAD))


def payloads_of(path: str) -> Iterator[bytes]:
    return framing.read_file(
        path, compression_in(path) != "none", storage_for(path).open, keep_damaged=True
    )


class Scan(NamedTuple):
    """One file. `cells` has each record's list under "KIND KEY", unless the key is `unlisted`."""

    version: Version
    lengths: np.ndarray
    is_seekable: bool
    schema: Schema
    cells: list[pa.Table]
    unlisted: set[str]


def scan_file(path: str, wants_list: Callable[[str], bool]) -> Scan:
    """Keeps the values of the keys that hold one small one, or whose lists are wanted."""
    version, schema, wants_list = Version.of(path), Schema(), functools.cache(wants_list)
    lengths, batches, unlisted = [], [], set[str]()
    pending: list[dict[str, Values]] = []
    with version.reading():
        is_plain = compression_in(path) == "none"
        if is_plain and version.stat and version.stat.size and not holds_records(path):
            raise DataError(
                f"{path} is not a TFRecord file, or is damaged at offset 0. Give a glob that "
                "leaves it out, or copy it again."
            )
        for payload in payloads_of(path):
            lengths.append(len(payload))
            pending.append(row := {})
            if not isinstance(payload, framing.DamagedPayload):
                schema.add(message := recognise(payload))
                for key, values in message.features.items() if message else ():
                    is_long = isinstance(values, list) and sum(map(len, values)) > _LONGEST_TEXT
                    if is_long or (len(values) > 1 and not wants_list(key)):
                        unlisted.add(key)
                    elif len(values) and key not in unlisted:
                        row[key] = values
            if len(pending) == _BATCH_ROWS:
                batches.append(_batch(pending))
                pending = []
        is_seekable = is_plain and is_read_by_offset(path)
    return Scan(
        version,
        np.array(lengths, np.int64),
        is_seekable,
        schema,
        [*batches, _batch(pending)],
        unlisted,
    )


def _batch(rows: Sequence[Mapping[str, Values]]) -> pa.Table:
    columns: dict[tuple[str, str], list[Any]] = defaultdict(lambda: [None] * len(rows))
    for at, row in enumerate(rows):
        for key, values in row.items():
            columns[kind_of(values), key][at] = values
    lists = {
        f"{kind} {key}": pa.array(each, pa.large_list(_TYPES[kind]))
        for (kind, key), each in columns.items()
    }
    return pa.table({"": pa.nulls(len(rows)), **lists})


def columns_of(scans: Sequence[Scan], schema: Schema) -> dict[str, Cells]:
    """The keys that hold numbers or text, each as lists."""
    rows = pa.concat_tables([t for each in scans for t in each.cells], promote_options="default")
    unlisted, columns = set[str]().union(*(each.unlisted for each in scans)), {}
    for name in sorted(rows.column_names[1:], key=lambda name: name.partition(" ")[2]):
        kind, _, key = name.partition(" ")
        summary = schema.features[key]
        if key in unlisted or len(summary.types) > 1 or summary.forms:
            continue
        try:
            is_text = kind == "bytes"
            columns[key] = rows[name].cast(pa.large_list(pa.string())) if is_text else rows[name]
        except pa.ArrowInvalid:  # raw bytes, which are kept in the record like any others
            continue
    return columns
