"""What is kept about each row, whether it became a record or a reject."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from shardmill import hashing
from shardmill.features.base import TARGET_PREFIX
from shardmill.features.objects import objects_on
from shardmill.model.blobs import RECORD
from shardmill.model.columns import OBJECT_PLACES, SEPARATOR, LabelKind
from shardmill.model.rows import LABEL_TYPES
from shardmill.model.samples import Origin, Record, Sample
from shardmill.tfrecord.framing import FRAME_OVERHEAD

if TYPE_CHECKING:
    from shardmill.images.objects import Objects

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
    "main_digest": pa.string(),
    "reason": pa.string(),
    "detail": pa.string(),
    "path": pa.large_string(),
}
_OF_OBJECTS = {"source_id": pa.int64(), "object_changes": pa.string()}
# A shard's table has these only if any of its records has a value.
OPTIONAL = ["losses", "main_digest"]
NOT_OF_REJECTS = ["length", "reencoded", *OPTIONAL]
NOT_OF_RECORDS = ["reason", "detail", "path"]


def entry_schema(label_type: LabelKind) -> pa.Schema:
    further = _OF_OBJECTS if label_type == "objects" else {}
    return pa.schema(_FROM_ROW | {"label": LABEL_TYPES[label_type]} | _FROM_SAMPLE | further)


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
        entry["main_digest"] = main_digest(sample)
        if "source_id" in row:
            entry["source_id"] = row["source_id"]
        if objects := objects_on(sample.picture):
            entry |= _of_objects(objects, row)
    return entry


def main_digest(sample: Sample) -> str | None:
    """Of a row's largest array. It has no name, and is known by that when its label changes."""
    if sample.has_image or not sample.arrays or RECORD in sample.arrays:
        return None
    name = max(
        sample.arrays, key=lambda n: (len(sample.arrays[n]), not n.startswith(TARGET_PREFIX))
    )
    return hashing.digest(sample.arrays[name])


def _of_objects(objects: "Objects", row: Mapping[str, Any]) -> Entry:
    """A record's label is what it holds, and its changes say what became of the rest."""
    entry: Entry = {}
    if objects.changes:
        file, *places = row[OBJECT_PLACES].split(SEPARATOR)
        entry["label"] = [each.label for each in objects.kept]
        entry["label_name"] = class_list(each.name for each in objects.kept)
        entry["object_changes"] = json.dumps(
            [
                [f"{file}, {places[c.position]}", c.name, c.is_dropped, c.reason, c.detail]
                for c in objects.outcome()
            ]
        )
    return entry


def class_list(names: Iterable[str]) -> str:
    """The `label_name` of a row that has objects of these classes."""
    return "|".join(sorted(set(names) - {""}))


def entry_of(record: Record) -> Entry:
    """Its entry, with the length that it has now: a user's step may have changed the payload."""
    _, entry, payload = record
    if payload is None or (length := len(payload) + FRAME_OVERHEAD) == entry["length"]:
        return entry
    return entry | {"length": length}


def entries_of_rows(rows: pa.Table, label_type: LabelKind) -> pa.Table:
    """The entries of rows that were rejected before they were planned."""
    schema = entry_schema(label_type)
    present = set(rows.column_names)
    columns = [rows[f.name] if f.name in present else pa.nulls(len(rows), f.type) for f in schema]
    return pa.table(columns, schema.names).cast(schema)


def origins_of(entries: pa.Table) -> Sequence[Origin]:
    columns = (entries[name].to_pylist() for name in Origin._fields)
    return [Origin(*cells) for cells in zip(*columns, strict=True)]
