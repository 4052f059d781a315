"""Empty label cells: --fill, and the advice that leads to it."""

import dataclasses

import numpy as np
import pyarrow.compute as pc

from shardmill.errors import UsageError
from shardmill.model.columns import LabelType
from shardmill.sources import numbers
from shardmill.sources.labels.columns import LabelColumns, Labels, Remedy
from shardmill.sources.labels.numeric import is_number
from shardmill.tables import cells
from shardmill.tables.cells import Flags
from shardmill.wording import counted

_NO_CLASS = "[]"
# The cells of each type that say nothing. "NA" may be a class's name.
_BLANKS: dict[LabelType, str] = {
    "class": r"^\s*$",
    "multi": r"^\s*(\[\s*\])?\s*$",
    "vector": rf"^\s*$|{numbers.MISSING}",
    "float": rf"^\s*$|{numbers.MISSING}",
}


def filled(label: LabelColumns, label_type: LabelType, fill: str) -> LabelColumns:
    """Writes --fill into the blanks, except in a source or split that has no labels at all."""
    if label_type in ("vector", "float") and not is_number(fill):
        raise UsageError(f"--fill is {fill!r}, and the label is numbers. Give one, such as 0.")
    blanks = _blanks(label, label_type)
    bare = label.whole_splits(np.logical_and.reduce(list(blanks.values())))[0]
    columns = {
        name: pc.if_else(bare, "", pc.if_else(blanks[name], fill, text))
        for name, text in label.columns.items()
    }
    count = sum(int((each & ~bare).sum()) for each in blanks.values())
    label.remarks.notes.append(f"{counted(count, 'empty label cell')} read as {fill}")
    return dataclasses.replace(label, columns=columns, optional=label.optional | bare)


def remedy_for_blanks(label: LabelColumns, label_type: LabelType, labels: Labels) -> Remedy | None:
    blanks = list(_blanks(label, label_type).values())
    rejected = np.logical_or.reduce(blanks) & cells.to_flags(pc.is_valid(labels.faults))
    bare, splits = label.whole_splits(np.logical_and.reduce(blanks))
    count = counted((rejected & ~bare).sum(), "row")
    if not rejected.any():
        return None
    if not (rejected & ~bare).any():
        return Remedy(f"No row of {splits} has a label. To keep them so, give --fill -1.")
    if label_type == "vector":
        return Remedy(
            f"The label has empty cells in {count}. If an empty cell means that the class is "
            "absent, give --fill 0; --fill takes any number."
        )
    if label_type == "multi":
        return Remedy(
            f"The label is empty in {count}. If that means none of the classes, "
            f"give --fill '{_NO_CLASS}'."
        )
    if label_type == "class" and (rejected & bare).any():
        return Remedy(
            f"No row of {splits} has a label. To keep every row with an empty one as "
            "unlabelled, give --fill -1."
        )
    return None


def _blanks(label: LabelColumns, label_type: LabelType) -> dict[str, Flags]:
    pattern = _BLANKS[label_type]
    return {n: cells.matches(cells.trimmed(text), pattern) for n, text in label.columns.items()}
