"""What the reader of each type of label takes, and what it gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from shardmill.sources.source import Parts
from shardmill.sources.split_columns import read_splits
from shardmill.spec import Spec
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags
from shardmill.tables.table import Remarks
from shardmill.wording import first_few

EMPTY = "the label is empty"
UNLABELLED = -1


class Remedy(NamedTuple):
    """What would mend rejected labels, and whether the dataset is right without their rows."""

    advice: str
    others_are_right: bool = True


@dataclass(frozen=True, eq=False)
class Labels:
    """The columns that labels give. `faults` says why a row has no valid label, or is null."""

    values: Cells
    names: Cells
    strata: Cells
    faults: Cells
    classes: dict[str, int]
    losses: dict[str, str] = field(default_factory=dict)
    remedy: Remedy | None = None


@dataclass(frozen=True, eq=False)
class LabelColumns:
    """The label's cells in all sources, with all that bears on their reading.

    Attributes:
        optional: the rows that may be unlabelled.
        given, known: the classes from --classes, and those of the dataset being appended to.
        is_packed: whether the columns were made of one that holds whole vectors.
    """

    parts: Parts
    columns: Mapping[str, Cells]
    optional: Flags
    given: Mapping[str, int] | None
    known: Mapping[str, int]
    remarks: Remarks
    spec: Spec
    is_packed: bool = False

    def excuse_optional(self, faults: Cells) -> Cells:
        excused = self.optional & cells.to_flags(pc.equal(faults, EMPTY))
        return cells.replaced(faults, excused, None) if excused.any() else faults

    def whole_splits(self, marked: Flags) -> tuple[Flags, str]:
        """The rows and names of the further sources and held-out splits that are all marked."""
        source_names = self.parts.gather(part.split for part in self.parts.each)
        whole, names = np.zeros(len(marked), np.bool_), set()
        for places, main in ((self._splits, "train"), (source_names, "")):
            others = pc.unique(places.filter(~marked))
            found = marked & ~cells.to_flags(pc.is_in(places, value_set=others))
            found &= cells.to_flags(pc.not_equal(places, main))
            names |= set(pc.unique(places.filter(found)).to_pylist())
            whole |= found
        return whole, first_few(sorted(names))

    @cached_property
    def _splits(self) -> Cells:
        return read_splits(self.parts, self.spec, Remarks())
