"""Accounts for every object of a dataset, and writes the two side files that go with them."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.format import names
from shardmill.format.class_counts import count_objects
from shardmill.format.info import ObjectCounts
from shardmill.format.spreadsheet import csv_bytes

RECORD_COLUMNS = ["row", "id", "source", "split", "label", "object_changes"]
REJECTED = "rejected"

# A text proto takes any character as the octal escapes of its bytes.
_ESCAPES = {ord("\\"): "\\\\", ord("'"): "\\'"} | {n: f"\\{n:03o}" for n in (*range(32), 127)}


class Account(NamedTuple):
    counts: ObjectCounts
    files: dict[str, bytes]


def account_for_objects(
    given: int, records: Iterable[pa.Table], rejects: pa.Table, classes: Mapping[str, int]
) -> Account:
    """`given` counts the objects of the rows, as the source gave them."""
    name_of = {number: name for name, number in classes.items()}
    by_split: dict[str, Counter[int]] = {}
    lines = list(_of_rejects(rejects, name_of))
    for table in records:
        by_split.setdefault(table["split"][0].as_py(), Counter()).update(count_objects(table))
        lines += _of_records(table)
    lines.sort(key=lambda line: (line["source"], line["row"], line["id"]))
    outcomes = Counter((line["outcome"], line["reason"]) for line in lines)
    dropped, changed = (
        {reason: count for (each, reason), count in sorted(outcomes.items()) if each == outcome}
        for outcome in ("dropped", "written")
    )
    counts = ObjectCounts(
        given=given,
        written=sum(each.total() for each in by_split.values()),
        dropped=dropped,
        changed=changed,
        splits={
            split: {name_of[number]: found[number] for number in sorted(found)}
            for split, found in by_split.items()
        },
    )
    rows = ([line[column] for column in names.OBJECTS_COLUMNS] for line in lines)
    listing = csv_bytes(names.OBJECTS_COLUMNS, rows)
    return Account(counts, {names.LABEL_MAP: label_map(classes), names.OBJECTS: listing})


def count_given(records: pa.Table) -> int:
    """The objects that the source gave for these records."""
    dropped = sum(line["outcome"] == "dropped" for line in _of_records(records))
    return sum(count_objects(records).values()) + dropped


def label_map(classes: Mapping[str, int]) -> bytes:
    """The classes as the Object Detection API reads them."""
    return "".join(
        f"item {{\n  id: {number}\n  name: '{name.translate(_ESCAPES)}'\n}}\n"
        for name, number in classes.items()
    ).encode()


def _of_records(table: pa.Table) -> Iterator[dict[str, Any]]:
    for row in table.filter(pc.is_valid(table["object_changes"])).to_pylist():
        for place, name, is_dropped, reason, detail in json.loads(row["object_changes"]):
            outcome = "dropped" if is_dropped else "written"
            change = {"outcome": outcome, "reason": reason, "detail": detail}
            yield row | {"object": place, "class": name} | change


def _of_rejects(rejects: pa.Table, name_of: Mapping[int, str]) -> Iterator[dict[str, Any]]:
    for row in rejects.select(["row", "id", "source", "label", "reason"]).to_pylist():
        detail = f"its row is a reject: {row['reason']}"
        for position, label in enumerate(row["label"], 1):
            change = {"outcome": "dropped", "reason": REJECTED, "detail": detail}
            yield row | {"object": f"object {position}", "class": name_of.get(label, "")} | change
