"""The counts that need no record's content: classes by split, and rejects by reason."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow.compute as pc

from shardmill.format.info import DatasetInfo
from shardmill.format.published import Published
from shardmill.report.gallery import evenly

_MAX_SPLITS = 12
_MAX_CLASSES = 1000
_REJECTS_OF_A_REASON = 5


class ClassRow(NamedTuple):
    name: str
    records: int
    by_split: list[int]


@dataclass(frozen=True)
class Balance:
    """`gaps` counts the classes that one of the labelled splits has no record of."""

    splits: list[str]
    rows: list[ClassRow]
    ranked: list[ClassRow]
    gaps: int


class Reason(NamedTuple):
    name: str
    rows: int
    examples: list[dict[str, Any]]


def class_balance(info: DatasetInfo) -> Balance:
    labelled = {name: split.classes for name, split in info.splits.items() if split.classes}
    splits = list(labelled)[:_MAX_SPLITS]
    rows = [
        ClassRow(each.name, each.records, [labelled[name].get(each.name, 0) for name in splits])
        for each in info.classes
    ]
    ranked = evenly(sorted(rows, key=lambda row: -row.records), _MAX_CLASSES)
    gaps = sum(any(row.name not in counts for counts in labelled.values()) for row in rows)
    return Balance(splits, rows, ranked, gaps)


def rejects_by_reason(dataset: Published) -> list[Reason]:
    rejects = dataset.rejects(["row", "id", "reason", "detail"])
    if rejects is None:
        return []
    reasons = []
    for name in pc.unique(rejects["reason"]).to_pylist():
        rows = rejects.filter(pc.equal(rejects["reason"], name))
        reasons.append(Reason(name, len(rows), rows.slice(0, _REJECTS_OF_A_REASON).to_pylist()))
    return sorted(reasons, key=lambda reason: (-reason.rows, reason.name))
