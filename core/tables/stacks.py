"""Makes one table of many files' tables."""

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.spill import spilled
from shardmill.storage import map_ahead, storage_for
from shardmill.storage.pacing import busy_threads
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks, Table, check_rows
from shardmill.tables.text import NoRowsError
from shardmill.wording import counted, folded, quoted

# Each holds some tens of megabytes while it is read.
_MOST_FILES_AT_ONCE = 16


class Stack(NamedTuple):
    """`tables` has each file's own, in order, and is None for a file that has no rows."""

    whole: Table
    tables: Sequence[Table | None]

    @property
    def counts(self) -> list[int]:
        return [len(table or ()) for table in self.tables]


def read_stack(
    location: str,
    files: Sequence[str],
    read: Callable[[str, Remarks], Table],
    remarks: Remarks,
    *,
    head: bool,
) -> Stack:
    """Reads the files in parallel. Rows, remarks and the first error come in the files' order.

    With `head`, it stops after the first file that has rows.
    """
    at_once = min(max(storage_for(files[0]).concurrency, busy_threads()), _MOST_FILES_AT_ONCE)
    found = _in_order(files, read, remarks, 1 if head else at_once)
    outlines: list[Table | None] = []

    def pieces() -> Iterator[pa.Table]:
        """Only one file's cells are held apart from the others'."""
        rows = 0
        for table in found:
            outlines.append(table and dataclasses.replace(table, columns={}))
            if table:
                check_rows(rows := rows + len(table), location)
                owned = pa.table(table.columns, metadata={"file": str(len(outlines) - 1)})
                yield from cells.batches(owned)
                if head:
                    return

    by_file = itertools.groupby(spilled(pieces()), lambda each: int(each.schema.metadata[b"file"]))
    tables = list(outlines)
    for at, own in by_file:
        rows, outline = pa.concat_tables(own), outlines[at]
        assert outline is not None
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        tables[at] = dataclasses.replace(outline, columns=columns)
    if not (filled := list(filter(None, tables))):
        raise NoRowsError.of(location)
    if empty := [file for file, table in zip(files, tables, strict=False) if not table]:
        remarks.warnings.append(
            f"{location}: there are no rows in {counted(len(empty), 'file')}, {quoted(empty, 3)}. "
            "If there should be, copy them again."
        )
    return Stack(_stacked(location, filled), tables)


def _in_order(
    files: Sequence[str], read: Callable[[str, Remarks], Table], remarks: Remarks, at_once: int
) -> Iterator[Table | None]:
    def read_apart(file: str) -> tuple[Table | None, Remarks]:
        own = Remarks()
        try:
            return read(file, own), own
        except NoRowsError:
            return None, own

    for table, own in map_ahead(read_apart, files, at_once):
        remarks.notes.extend(own.notes)
        remarks.warnings.extend(own.warnings)
        yield table


def with_gaps_doubted(whole: Table, tables: Sequence[Table]) -> Table:
    """Adds a warning for each column that one of `tables` lacks, which is due if it is used."""
    doubts = {}
    spelled = [(table.location, set(map(folded, table.columns))) for table in tables]
    for name in whole.names:
        if lacking := [file for file, names in spelled if folded(name) not in names]:
            doubts[name] = (
                f"{whole.location}: there is no column {name!r} in {quoted(lacking, 3)}, so those "
                "rows have nothing in it. If it has another name there, rename it."
            )
    return dataclasses.replace(whole, doubts={**doubts, **whole.doubts})


def _stacked(location: str, tables: Sequence[Table]) -> Table:
    """Chains the tables' rows. A column that one lacks is empty there."""
    starts = [0, *itertools.accumulate(map(len, tables))]

    def place_of(index: int) -> str:
        number = bisect.bisect_right(starts, index) - 1
        return tables[number].place(index - starts[number])

    # For each table, its own name for each column.
    spellings = [{tables[0].find(own) or own: own for own in each.columns} for each in tables]
    columns = {
        name: _chained(name, tables, [each.get(name) for each in spellings])
        for name in dict.fromkeys(itertools.chain.from_iterable(spellings))
    }
    return dataclasses.replace(
        tables[0],
        location=location,
        columns=columns,
        typed=all(table.typed for table in tables),
        decimal_comma=any(table.decimal_comma for table in tables),
        sparse=True,
        place_of=place_of,
        doubts={name: text for table in tables for name, text in table.doubts.items()},
        unreadable={name: text for table in tables for name, text in table.unreadable.items()},
    )


def _chained(name: str, tables: Sequence[Table], own_names: Sequence[str | None]) -> Cells:
    """Types that have none in common, as a CSV's text and Parquet's numbers, become text."""
    pairs = list(zip(tables, own_names, strict=True))
    try:
        parts = [table.columns[own] if own else pa.nulls(len(table)) for table, own in pairs]
        each = [pa.table([part], [name]) for part in parts]
        return pa.concat_tables(each, promote_options="permissive")[name]
    except pa.ArrowException:
        texts = [
            table.raw_text(own) if own else cells.repeated("", len(table), pa.string())
            for table, own in pairs
        ]
    if any(own and table.is_list(own) for table, own in pairs):
        return cells.mapped(_as_lists, cells.chained(texts))
    return cells.chained(texts)


def _as_lists(texts: Cells) -> Cells:
    items = pc.split_pattern(texts, cells.ITEM_SEPARATOR)
    return pc.if_else(pc.equal(texts, ""), pa.scalar([], items.type), items)
