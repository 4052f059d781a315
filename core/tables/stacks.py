"""Makes one table of many files' tables."""

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.spill import spilled
from shardmill.storage import map_ahead, storage_for
from shardmill.storage.pacing import busy_threads
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks, Table, check_rows
from shardmill.wording import folded, quoted

# Each holds some tens of megabytes while it is read.
_MOST_FILES_AT_ONCE = 16


class Stack(NamedTuple):
    """`tables` has each file's own, in order."""

    whole: Table
    tables: Sequence[Table]


def read_stack(
    location: str,
    files: Sequence[str],
    read: Callable[[str, Remarks], Table],
    remarks: Remarks,
) -> Stack:
    """Reads the files in parallel. Rows, remarks and the first error come in the files' order.

    A file with no rows is an error, since it may be half copied, and a sync would remove its rows.
    """
    at_once = min(max(storage_for(files[0]).concurrency, busy_threads()), _MOST_FILES_AT_ONCE)
    outlines: list[Table] = []

    def read_apart(file: str) -> tuple[Table, Remarks]:
        return read(file, own := Remarks()), own

    def pieces() -> Iterator[pa.Table]:
        """Only one file's cells are held apart from the others'."""
        rows = 0
        for at, (table, own) in enumerate(map_ahead(read_apart, files, min(at_once, len(files)))):
            remarks.notes.extend(own.notes)
            remarks.warnings.extend(own.warnings)
            check_rows(rows := rows + len(table), location)
            outlines.append(dataclasses.replace(table, columns={}))
            yield from cells.batches(pa.table(table.columns, metadata={"file": str(at)}))

    by_file = itertools.groupby(spilled(pieces()), lambda each: each.schema.metadata[b"file"])
    tables = []
    for outline, (_, own) in zip(outlines, by_file, strict=True):
        rows = pa.concat_tables(own)
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        tables.append(dataclasses.replace(outline, columns=columns))
    return Stack(_stacked(location, tables), tables)


def with_gaps_doubted(whole: Table, tables: Sequence[Table]) -> Table:
    """Adds a warning for each column that one of `tables` lacks, which is due if it is used."""
    doubts = {}
    spelled = [
        (table.location, set(map(folded, table.columns))) for table in tables if not table.sparse
    ]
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
    spellings, seen = [], dataclasses.replace(tables[0], columns=dict(tables[0].columns))
    for table in tables:
        spellings.append({seen.find(own) or own: own for own in table.columns})
        seen.columns.update({name: table.columns[own] for name, own in spellings[-1].items()})
    columns = {
        name: _chained(name, tables, [each.get(name) for each in spellings])
        for name in seen.columns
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
    """Types that have none in common become text, where that cannot change what they mean."""
    pairs = list(zip(tables, own_names, strict=True))
    try:
        parts = [table.columns[own] if own else pa.nulls(len(table)) for table, own in pairs]
        each = [pa.table([part], [name]) for part in parts]
        return pa.concat_tables(each, promote_options="permissive")[name]
    except pa.ArrowException:
        _require_plain(name, [(table, own) for table, own in pairs if own])
        texts = [
            table.raw_text(own) if own else cells.repeated("", len(table), pa.string())
            for table, own in pairs
        ]
    if any(own and table.is_list(own) for table, own in pairs):
        return cells.mapped(_as_lists, cells.chained(texts))
    return cells.chained(texts)


def _require_plain(name: str, owners: Sequence[tuple[Table, str]]) -> None:
    """Fractions and lists are written in several ways as text. JSON has only one."""
    kinds = {table.columns[own].type: table.location for table, own in reversed(owners)}
    is_plain = pa.types.is_integer, pa.types.is_string, pa.types.is_large_string, pa.types.is_null
    is_json = all(table.sparse for table, _ in owners)
    if not (is_json or all(any(test(kind) for test in is_plain) for kind in kinds)):
        found = " and ".join(f"{kind} in {file}" for kind, file in reversed(kinds.items()))
        raise DataError(f"The tables disagree: {name!r} is {found}. Make their columns alike.")


def _as_lists(texts: Cells) -> Cells:
    items = pc.split_pattern(texts, cells.ITEM_SEPARATOR)
    return pc.if_else(pc.equal(texts, ""), pa.scalar([], items.type), items)
