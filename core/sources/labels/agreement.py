"""Checks that the splits which the sources give agree on their labels."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.format.class_counts import SplitCounts, count_by_split
from shardmill.model.columns import LabelKind
from shardmill.sources import flags
from shardmill.sources.labels.columns import LabelColumns
from shardmill.sources.source import Part, Parts
from shardmill.sources.splitting import UNLABELLED_SPLITS
from shardmill.storage import paths
from shardmill.tables import cells
from shardmill.wording import counted, first_few, folded, quoted

_MOST_HINTS = 5


def compare_splits(
    rows: pa.Table, label: LabelColumns, label_type: LabelKind, classes: Mapping[str, int]
) -> None:
    if label_type == "none" or rows["split"].null_count == len(rows):
        return
    warnings, start = label.remarks.warnings, 0
    for part in label.parts.each:
        if part.split and label_type != "objects":
            own = rows["label_name"][start : start + len(part.table)]
            warnings.extend(_doubt_source(part, own, label.parts, classes))
        start += len(part.table)
    by_split = count_by_split(cells.batches(rows))
    # A vector's classes are its columns, which every split has.
    if label_type in ("class", "multi", "objects") and label.given is None:
        warnings.extend(_untrained_classes(by_split, classes, label.known))
    bare = [split for split, held in by_split.items() if not held.labelled]
    for split in bare if len(bare) < len(by_split) and label_type != "objects" else ():
        _report_unlabelled(split, label)


def _untrained_classes(
    by_split: Mapping[str, SplitCounts], classes: Mapping[str, int], known: Collection[str]
) -> Iterator[str]:
    name_of = {number: name for name, number in classes.items()}
    found = {split: {name_of[n] for n in held.classes} for split, held in by_split.items()}
    trained = found.get("train")
    for split, names in found.items():
        if trained and (lacking := sorted(names.difference(trained, known))):
            yield (
                f"The split {split!r} has {counted(len(lacking), 'class', 'classes')} that train "
                f"lacks: {_with_hints(lacking, trained)}. Give the splits' classes the same names "
                "or, if these are meant, list the classes with --classes."
            )


def _with_hints(names: Sequence[str], trained: Collection[str]) -> str:
    spelled = {folded(name): name for name in sorted(trained)}

    def with_hint(name: str) -> str:
        near = difflib.get_close_matches(folded(name), spelled, n=1, cutoff=0.8)
        is_slip = near and not name.isdecimal()
        return f"{name!r} (train has {spelled[near[0]]!r})" if is_slip else repr(name)

    return first_few([*map(with_hint, names[:_MOST_HINTS]), *names[_MOST_HINTS:]], _MOST_HINTS)


def _report_unlabelled(split: str, label: LabelColumns) -> None:
    """A test set may well be, and so may a further source that the user has put aside."""
    spec, text = label.spec, f"the split {split!r} is unlabelled"
    is_aside = split in spec.source and split not in ("train", "val")
    if not (split in UNLABELLED_SPLITS or is_aside or spec.label_type or spec.fill):
        label.remarks.warnings.append(
            f"{label.parts.main.location}: {text}, so its label is -1. Sort its images into class "
            f"folders, or give a table of their labels with --source {split}=TABLE. If that is "
            "meant, give --label-type class."
        )
    elif split not in spec.source:  # which has had its note
        label.remarks.notes.append(f"{label.parts.main.location}: {text}")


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
