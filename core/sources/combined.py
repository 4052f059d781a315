"""SOURCE and the further sources, seen as one table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.sources.source import Source
from shardmill.spec.values import DecimalMark
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags
from shardmill.tables.table import Table


@dataclass(frozen=True, eq=False)
class Combined:
    parts: Sequence[Source]
    decimal: DecimalMark | None

    def __len__(self) -> int:
        return sum(len(part.table) for part in self.parts)

    @property
    def main(self) -> Table:
        return self.parts[0].table

    @property
    def decimal_comma(self) -> bool:
        return any(part.table.decimal_comma for part in self.parts)

    def gather(self, column_of: Callable[[Source], Cells | None], filler: str | None) -> Cells:
        """Chains a text column of each source, with `filler` for the sources that have none."""
        found = [column_of(part) for part in self.parts]
        kind = next((column.type for column in found if column is not None), pa.string())
        return cells.chained(
            [
                cells.repeated(filler, len(part.table), kind) if column is None else column
                for part, column in zip(self.parts, found, strict=True)
            ]
        )

    def text(self, name: str) -> Cells:
        """Gives a column over all sources, empty where one lacks it."""

        def column_of(part: Source) -> Cells | None:
            own_name = part.table.find(name)
            return part.table.text(own_name) if own_name else None

        return self.gather(column_of, "")

    def mark(self, rows_of: Callable[[Source], Flags | bool]) -> Flags:
        marks = [np.broadcast_to(rows_of(part), len(part.table)) for part in self.parts]
        return np.concatenate(marks)

    def place(self, index: int) -> str:
        for part in self.parts:
            if index < len(part.table):
                break
            index -= len(part.table)
        return part.table.place(index)
