"""Checks that the splits which tables and further sources give agree on their labels."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.format.class_counts import LABEL_COLUMNS, count_classes
from shardmill.model.columns import LabelType
from shardmill.sources import flags
from shardmill.sources.classes import likeness
from shardmill.sources.source import Part, Parts
from shardmill.storage import paths
from shardmill.tables import cells
from shardmill.wording import counted, first_few, quoted


def disagreements(
    rows: pa.Table,
    parts: Parts,
    label_type: LabelType,
    classes: Mapping[str, int],
    vouched: Mapping[str, int],
) -> Iterator[str]:
    """Yields warnings. `vouched` are the classes that the user lists, or the dataset has."""
    if label_type == "none" or rows["split"].null_count == len(rows):
        return
    labels, splits = rows.select(LABEL_COLUMNS), pc.fill_null(rows["split"], "train")
    usable = cells.to_flags(pc.is_null(rows["reason"]))
    start = 0
    for part in parts.each:
        if part.split:
            own = labels["label_name"][start : start + len(part.table)]
            yield from _doubt_source(part, own, parts, classes)
        start += len(part.table)

    # The splits of a folder's own layout are checked with that layout.
    is_own = np.zeros(len(rows), np.bool_)
    is_own[: len(parts.main)] = parts.main.listed and bool(parts.main.split_column)
    in_train = cells.to_flags(pc.equal(splits, "train")) & usable
    trained = count_classes(labels.filter(in_train))
    excused = {likeness(name) for name, number in classes.items() if number in trained}
    unseen = {n: name for name, n in classes.items() if name not in vouched and n not in trained}
    # A vector's classes are its columns, and lookalikes have a warning of their own.
    unseen = {n: name for n, name in unseen.items() if likeness(name) not in excused}
    for split in sorted(pc.unique(splits.filter(usable & ~is_own)).to_pylist()):
        held = labels.filter(cells.to_flags(pc.equal(splits, split)) & usable & ~is_own)
        if split in ("train", "val") and held["label_name"].null_count == len(held):
            yield _no_labels(split, len(held), parts)
        if split == "train" or not (trained and unseen):
            continue
        if lacking := {unseen[n]: c for n, c in count_classes(held).items() if n in unseen}:
            listed = (f"{name!r} ({counted(count, 'row')})" for name, count in lacking.items())
            yield (
                f"{split} has {counted(len(lacking), 'class', 'classes')} that train lacks: "
                f"{first_few(listed)}. Train has {quoted(_names(trained, classes))}. Write the "
                "labels alike in both; or, if that is meant, list all classes in --classes."
            )


def _names(numbers: Mapping[int, int], classes: Mapping[str, int]) -> list[str]:
    return [name for name, number in classes.items() if number in numbers]


def _no_labels(split: str, rows: int, parts: Parts) -> str:
    fix = "Give them labels, or put them into a split of another name, such as test."
    if source := next((part for part in parts.each if part.split == split), None):
        fix = (
            f"Give --source {split}= a table with the label's column, or a folder of classes; or "
            f"keep {source.table.location} unlabelled under another name, such as test."
        )
    use = "learned from" if split == "train" else "measured on"
    return f"{split} has {counted(rows, 'row')} and no label, so nothing can be {use} it. {fix}"


def _doubt_source(
    part: Part, labels: cells.Cells, parts: Parts, classes: Mapping[str, int]
) -> Iterator[str]:
    table, missing = part.table, labels.null_count
    if table.listed:
        return
    if missing == len(labels):
        own = (n for n in table.names if n not in part.id_columns and not parts.main.find(n))
        for name in own:
            if len(values := flags.first_values(table, name) or set()) > 1 and values <= {*classes}:
                yield (
                    f"{table.location} is stored as unlabelled, but its column {name!r} holds "
                    f"classes: {quoted(sorted(values), 3)}. Call that column 'label'."
                )
    elif "submission" in paths.name(table.location).casefold() and len(pc.unique(labels)) == 1:
        yield (
            f"{table.location} gives every row the label {labels[0].as_py()!r}, which seems to be "
            f"a placeholder. To store them as unlabelled, give --source {part.split}= their "
            "folder, or remove the label from that table."
        )
