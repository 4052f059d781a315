"""Which classes a row counts for, wherever rows are counted or shown by class."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Numbers = NDArray[np.int64]

LABEL_COLUMNS = ["label", "label_name"]


@dataclass
class SplitCounts:
    """How many of a split's rows have a label, and its rows and objects by class number."""

    labelled: int = 0
    classes: Counter[int] = field(default_factory=Counter)
    objects: Counter[int] = field(default_factory=Counter)


def count_by_split(batches: Iterable[pa.Table], *, objects: bool = False) -> dict[str, SplitCounts]:
    """Counts a manifest's rows, but for the rejects. One that has no split yet is of train."""
    found: dict[str, SplitCounts] = {}
    for batch in batches:
        usable = batch.select([*LABEL_COLUMNS, "split"]).filter(pc.is_null(batch["reason"]))
        splits = pc.fill_null(usable["split"], "train")
        for split in pc.unique(splits).to_pylist():
            own = usable.filter(pc.equal(splits, split))
            counts = found.setdefault(split, SplitCounts())
            counts.labelled += len(own) - own["label_name"].null_count
            counts.classes.update(count_classes(own))
            counts.objects.update(count_objects(own) if objects else {})
    return dict(sorted(found.items()))


def count_classes(rows: pa.Table) -> dict[int, int]:
    """Counts rows by class number."""
    return _tally(memberships(rows)[1])


def count_objects(rows: pa.Table) -> dict[int, int]:
    """Counts the rows' objects by class number."""
    numbers = pc.list_flatten(rows["label"]).to_numpy()
    return _tally(numbers[numbers >= 0])


def _tally(numbers: Numbers) -> dict[int, int]:
    values, counts = np.unique(numbers, return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def memberships(rows: pa.Table) -> tuple[Numbers, Numbers]:
    """Gives a row's position and a class's number, for each class of each row."""
    labelled = pc.is_valid(rows["label_name"])
    labels, positions = rows["label"].filter(labelled), np.flatnonzero(labelled.to_numpy())
    if pa.types.is_floating(labels.type) or not len(labels):
        return positions[:0], positions[:0]
    if pa.types.is_integer(labels.type):
        return positions, labels.to_numpy()
    items = pc.list_flatten(labels).to_numpy()
    if items.dtype.kind != "f":
        return _once_each(positions.repeat(pc.list_value_length(labels).to_numpy()), items)
    at, numbers = np.nonzero(_present(items.reshape(len(labels), -1)))
    return positions[at], numbers


def _once_each(positions: Numbers, numbers: Numbers) -> tuple[Numbers, Numbers]:
    """A row may have several objects of one class, and some of none."""
    order = np.lexsort((numbers, positions))
    positions, numbers = positions[order], numbers[order]
    is_new = (np.diff(positions, prepend=-1) != 0) | (np.diff(numbers, prepend=-1) != 0)
    return positions[is_new & (numbers >= 0)], numbers[is_new & (numbers >= 0)]


def _present(vectors: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Flags and probabilities count where they pass a half, so 0 and "uncertain" -1 never do.

    A row with none of those, or with larger numbers such as votes, counts for a clear winner.
    """
    largest = vectors.max(axis=1, keepdims=True)
    leaders = vectors == largest
    winners = leaders & (largest > 0) & (leaders.sum(axis=1, keepdims=True) == 1)
    return np.asarray(winners | ((vectors > 0.5) & (largest <= 1)))
