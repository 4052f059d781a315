"""What is kept about each row, whether it became a record or a reject."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from shardmill.model.columns import LabelType
from shardmill.model.rows import LABEL_TYPES
from shardmill.model.samples import Origin, Record, Sample
from shardmill.tfrecord.framing import FRAME_OVERHEAD

Entry = dict[str, Any]

_FROM_ROW = {
    "id": pa.large_string(),
    "row": pa.int64(),
    "source": pa.string(),
    "label": pa.null(),
    "label_name": pa.string(),
    "group": pa.string(),
    "stratum": pa.string(),
    "train_only": pa.bool_(),
    "split": pa.string(),
    "fold": pa.int32(),
    "row_digest": pa.uint64(),
}
_FROM_SAMPLE = {
    "length": pa.int64(),
    "digest": pa.string(),
    "mask_digest": pa.string(),
    "stamp": pa.uint64(),
    "reencoded": pa.bool_(),
    "losses": pa.string(),
    "reason": pa.string(),
    "detail": pa.string(),
    "path": pa.large_string(),
}
# Losses are counted in dataset.json, and are in neither table.
NOT_OF_REJECTS = ["length", "reencoded", "losses"]
NOT_OF_RECORDS = ["reason", "detail", "path", "losses"]


def entry_schema(label_type: LabelType) -> pa.Schema:
    return pa.schema(_FROM_ROW | {"label": LABEL_TYPES[label_type]} | _FROM_SAMPLE)


def make_entry(
    sample: Sample, payload_size: int = 0, reencoded: bool = False, losses: str | None = None
) -> Entry:
    row = sample.row
    entry = {name: row[name] for name in _FROM_ROW}
    entry["stamp"], entry["digest"], entry["mask_digest"] = sample.origin
    if reject := sample.reject:
        entry.update(reason=reject.reason, detail=reject.detail, path=row["path"])
    else:
        entry.update(length=payload_size + FRAME_OVERHEAD, reencoded=reencoded, losses=losses)
    return entry


def entry_of(record: Record) -> Entry:
    """Its entry, with the length that it has now: a user's step may have changed the payload."""
    _, entry, payload = record
    if payload is None or (length := len(payload) + FRAME_OVERHEAD) == entry["length"]:
        return entry
    return entry | {"length": length}


def entries_of_rows(rows: pa.Table, label_type: LabelType) -> pa.Table:
    """The entries of rows that were rejected before they were planned."""
    schema = entry_schema(label_type)
    present = set(rows.column_names)
    columns = [rows[f.name] if f.name in present else pa.nulls(len(rows), f.type) for f in schema]
    return pa.table(columns, schema.names).cast(schema)


def origins_of(entries: pa.Table) -> Sequence[Origin]:
    columns = (entries[name].to_pylist() for name in Origin._fields)
    return [Origin(*cells) for cells in zip(*columns, strict=True)]
