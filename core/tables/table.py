"""Cells under their column names, whatever file they were read from, and their limits."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError, suggest
from shardmill.limits import MAX_CELL_CHARACTERS, MAX_ROWS
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags
from shardmill.wording import byte_size, folded, quoted

# Columns that a source adds for its own use, which are not shown or stored.
ID, SPLIT, TRAIN_ONLY = _ADDED = "(id)", "(split)", "(train only)"

_INDEX_COLUMN = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")
# Well under what the leanest source takes, so that nothing that would fit is refused.
_LEAST_BYTES_A_ROW = 24
_FIX = "Divide the rows among several datasets"


@dataclass
class Remarks:
    """What the user is told: notes say what was chosen, and warnings what may be wrong."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length.

    Attributes:
        typed: whether the file declares its columns' types, so that "7" is meant as text.
        decimal_comma: whether the file is of a kind in which "1,5" is a number.
        sparse: whether a later row may bring a column that earlier ones lack.
        listed: whether the path column comes from a folder's listing, and so is exact.
        path_column, split_column: the columns to which the layout itself gives these roles.
        unlabelled: the rows that the layout gives no label.
        place_of: names a row by its position, where the file has its own way to count them.
        doubts: by column, a warning that is due if the column is used.
        unreadable: by column, why it cannot be used at all.
    """

    location: str
    columns: dict[str, Cells]
    typed: bool = False
    decimal_comma: bool = False
    sparse: bool = False
    listed: bool = False
    path_column: str | None = None
    split_column: str | None = None
    unlabelled: Flags | None = None
    place_of: Callable[[int], str] | None = None
    doubts: Mapping[str, str] = field(default_factory=dict)
    unreadable: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def names(self) -> list[str]:
        """The columns, without pandas' index and those that a source has added."""
        return [
            name for name in self.columns if not (_INDEX_COLUMN.fullmatch(name) or name in _ADDED)
        ]

    def find(self, wanted: str) -> str | None:
        """Gives a column's own name, whatever the case and spacing of `wanted`."""
        if wanted in self.columns:
            return wanted
        alike = [name for name in self.columns if folded(name) == folded(wanted)]
        if len(alike) > 1:
            raise UsageError(
                f"{self.location}: {wanted!r} could be any of the columns {quoted(alike)}. "
                "Spell it as the table does."
            )
        return alike[0] if alike else None

    def require(self, wanted: str, flag: str) -> str:
        if (name := self.find(wanted)) is None:
            raise UsageError(
                f"{self.location} has no column {wanted!r}, which {flag} names. "
                + suggest(wanted, self.names)
            )
        return name

    def is_list(self, name: str) -> bool:
        kind = self.columns[name].type
        return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)

    def raw_text(self, name: str) -> Cells:
        """Gives a column as text, with "" for an empty cell."""
        if name in self.unreadable:
            raise DataError(self.unreadable[name])
        column = self.columns[name]
        if column.type == pa.string() and not column.null_count:
            return column

        def as_text(batch: Cells) -> Cells:
            if self.is_list(name):
                batch = pc.binary_join(batch.cast(pa.list_(pa.string())), cells.ITEM_SEPARATOR)
            return pc.fill_null(batch.cast(pa.string()), "")

        try:
            return cells.mapped(as_text, column)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise DataError(
                f"{self.location}: the column {name!r} holds {column.type}, which is neither "
                "text nor numbers. Use another column; images must be files, named by their paths."
            ) from None

    def text(self, name: str) -> Cells:
        """Like `raw_text`, without the spaces around a cell."""
        column = self.raw_text(name)
        return column if self.listed and name == self.path_column else cells.trimmed(column)

    def place(self, index: int) -> str:
        return self.place_of(index) if self.place_of else f"{self.location}, row {index + 1:,}"


def name_columns(location: str, names: Sequence[str], columns: Sequence[Cells]) -> dict[str, Cells]:
    """Pairs a header with its columns. A nameless one is named as pandas does, or left if empty."""
    named = [
        (name.strip() or f"Unnamed: {position}", column)
        for position, (name, column) in enumerate(zip(names, columns, strict=True))
        if name.strip() or not cells.is_empty(cells.trimmed(column.cast(pa.string()))).all()
    ]
    if twice := [name for name, count in Counter(name for name, _ in named).items() if count > 1]:
        raise DataError(f"{location} has several columns called {quoted(twice)}. Rename them.")
    return dict(named)


def check_cell_lengths(table: Table) -> None:
    for name, column in table.columns.items():
        if column.type not in (pa.string(), pa.large_string()):
            continue
        # Counting bytes is free, and rules out nearly every column.
        sizes = (pc.max(pc.binary_length(batch)).as_py() or 0 for batch in cells.batches(column))
        if max(sizes) > MAX_CELL_CHARACTERS:
            too_long = cells.to_flags(pc.greater(pc.utf8_length(column), MAX_CELL_CHARACTERS))
            if too_long.any():
                raise cell_too_long(f"{table.place(int(too_long.argmax()))}, column {name!r}")


def cell_too_long(place: str) -> DataError:
    return DataError(
        f"{place}: a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters. "
        "Shorten it, or look for a quote that is never closed."
    )


def check_rows(count: int, place: str, *, planned_here: bool = True) -> None:
    """`count` may be a part of the rows. A launcher's memory says nothing about a worker's."""
    if count > MAX_ROWS:
        raise DataError(
            f"{place}: at least {count:,} rows, and a dataset's limit is {MAX_ROWS:,}. {_FIX}."
        )
    if planned_here and (needed := count * _LEAST_BYTES_A_ROW) > (memory := machine_memory()):
        raise DataError(
            f"{place}: at least {count:,} rows, which take over {byte_size(needed)} of memory to "
            f"plan, and this machine has {byte_size(memory)}. {_FIX}, or use a larger machine."
        )


def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
