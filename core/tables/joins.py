"""Adds another table's columns, matched on the path that each row names."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags
from shardmill.tables.table import Table
from shardmill.wording import composed, counted

_HERE = r"^\./"


def join(table: Table, ids: Cells, other: Table, key: str, extension: str, *, head: bool) -> Table:
    """Gives `table` with the other's columns. Its paths are `ids`, and the other's are in `key`."""
    # Two heads need not share a row, so they give only the columns' names.
    positions = (
        pa.nulls(len(table), pa.int32()) if head else _match(table, ids, other, key, extension)
    )
    taken = {name: other.columns[name].take(positions) for name in other.names if name != key}
    added = dataclasses.replace(other, columns=taken)
    for name in taken.keys() & table.columns.keys():
        if not (head or added.text(name).equals(table.text(name))):
            raise DataError(
                f"{table.location} and {other.location} both have a column {name!r}, with "
                "different values. Rename one of them."
            )
    fresh = {name: column for name, column in taken.items() if name not in table.columns}
    return dataclasses.replace(
        table,
        columns=table.columns | fresh,
        decimal_comma=table.decimal_comma or other.decimal_comma,
        sparse=table.sparse or other.sparse,
        typed=table.typed and other.typed,
        doubts={**other.doubts, **table.doubts},
        unreadable={**table.unreadable, **other.unreadable},
    )


def _match(table: Table, ids: Cells, other: Table, key: str, extension: str) -> Cells:
    """Gives each row's position in the other table."""

    def refuse(faulty: Flags, matched: str) -> None:
        if len(rows := np.flatnonzero(faulty)):
            shown = ", ".join(f"{ids[int(at)].as_py()!r} (row {at + 1:,})" for at in rows[:5])
            raise DataError(
                f"--join: {counted(len(rows), 'row')} of {table.location} matched {matched} in "
                f"{other.location}, starting with {shown}. "
                "Give that table exactly one row for each image."
            )

    ours, theirs = _comparable(ids), _comparable(other.text(key))
    named = ~cells.is_empty(ours)
    misses: list[Flags] = []
    # What to leave out of both sides' names, from the strictest match to the loosest.
    for ignored in (_HERE, f"{extension}$", "^.*/", f"^.*/|{extension}$"):
        left, right = (pc.replace_substring_regex(each, ignored, "") for each in (ours, theirs))
        positions = pc.index_in(left, value_set=right)
        misses.append(cells.to_flags(pc.is_null(positions)) & named)
        if not misses[-1].any():
            refuse(_has_rival(left, right, other, key), "several rows")
            refuse(_is_merged(left, ours), "the same row as another image")
            break
    refuse(min(misses, key=np.count_nonzero), "no row")
    return positions


def _comparable(column: Cells) -> Cells:
    slashed = pc.replace_substring(column.cast(pa.large_string()), "\\", "/")
    if pc.all(pc.string_is_ascii(slashed)).as_py():
        return slashed
    return cells.Distinct(slashed).map(composed, pa.large_string())


def _has_rival(left: Cells, right: Cells, other: Table, key: str) -> Flags:
    """Marks the rows whose key the other table has twice, with different values."""
    firsts = pc.index_in(right, value_set=right)
    differs = np.zeros(len(right), np.bool_)
    if (np.asarray(firsts) != np.arange(len(right))).any():
        for values in (other.text(name) for name in other.names if name != key):
            differs |= cells.to_flags(pc.not_equal(values, values.take(firsts)))
    return cells.to_flags(pc.is_in(left, value_set=right.filter(differs)))


def _is_merged(keys: Cells, full_names: Cells) -> Flags:
    """Marks the rows that share a key with a row of another name."""
    full_names = pc.replace_substring_regex(full_names, _HERE, "")
    firsts = pc.index_in(keys, value_set=keys)
    return cells.to_flags(pc.not_equal(full_names, full_names.take(firsts)))
