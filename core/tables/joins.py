"""Adds another table's columns, matched on the image's name."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.sources import names, roles
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Mask
from shardmill.tables.formats import read_table
from shardmill.tables.headers import Request
from shardmill.tables.table import Remarks, Table, quoted
from shardmill.wording import counted

_EXTENSION = names.IMAGE_EXTENSION + "$"
# What to leave out of both sides' names, from the strictest match to the loosest.
_IGNORED = (r"^\./", _EXTENSION, "^.*/", f"^.*/|{_EXTENSION}")


def join(table: Table, ids: Cells, keys: list[str], request: Request, remarks: Remarks) -> Table:
    """Gives `table` with the other's columns. `keys` are the columns that `ids` were made from."""
    other = read_table(request, remarks)
    shared_key = other.find(keys[0]) if len(keys) == 1 and not table.listed else None
    key = roles.choose_image_column(other, shared_key)
    # Two heads need not share a row, so they give only the columns' names.
    positions = pa.nulls(len(table), pa.int32()) if request.head else _match(table, ids, other, key)
    taken = {name: other.columns[name].take(positions) for name in other.names if name != key}
    added = dataclasses.replace(other, columns=taken)
    for name in taken.keys() & table.columns.keys():
        if not (request.head or added.text(name).equals(table.text(name))):
            raise DataError(
                f"{table.location} and {other.location} both have a column {name!r}, with "
                "different values. Rename one of them."
            )
    fresh = {name: column for name, column in taken.items() if name not in table.columns}
    remarks.notes.append(f"{other.location}: joined {quoted(list(fresh))} on {key!r}")
    return dataclasses.replace(
        table,
        columns=table.columns | fresh,
        decimal_comma=table.decimal_comma or other.decimal_comma,
        sparse=table.sparse or other.sparse,
        typed=table.typed and other.typed,
    )


def _match(table: Table, ids: Cells, other: Table, key: str) -> Cells:
    """Gives each row's position in the other table."""
    ours, theirs = _comparable(ids), _comparable(other.text(key))
    named = ~cells.is_empty(ours)
    misses: list[Mask] = []
    for ignored in _IGNORED:
        left, right = (pc.replace_substring_regex(each, ignored, "") for each in (ours, theirs))
        positions = pc.index_in(left, value_set=right)
        misses.append(cells.to_mask(pc.is_null(positions)) & named)
        if not misses[-1].any():
            _refuse(table, ids, _has_rival(left, right, other, key), "several rows", other)
            _refuse(table, ids, _is_merged(left, ours), "the same row as another image", other)
            return positions
    raise _mismatch(table, ids, min(misses, key=np.count_nonzero), "no row", other)


def _comparable(column: Cells) -> Cells:
    slashed = pc.replace_substring(column.cast(pa.large_string()), "\\", "/")
    if pc.all(pc.string_is_ascii(slashed)).as_py():
        return slashed
    return cells.Distinct(slashed).map(names.composed, pa.large_string())


def _has_rival(left: Cells, right: Cells, other: Table, key: str) -> Mask:
    """Marks the rows whose key the other table has twice, with different values."""
    firsts = pc.index_in(right, value_set=right)
    differs = np.zeros(len(right), np.bool_)
    if (np.asarray(firsts) != np.arange(len(right))).any():
        for values in (other.text(name) for name in other.names if name != key):
            differs |= cells.to_mask(pc.not_equal(values, values.take(firsts)))
    return cells.to_mask(pc.is_in(left, value_set=right.filter(differs)))


def _is_merged(keys: Cells, full_names: Cells) -> Mask:
    """Marks the rows that share a key with a row of another name."""
    full_names = pc.replace_substring_regex(full_names, _IGNORED[0], "")
    firsts = pc.index_in(keys, value_set=keys)
    return cells.to_mask(pc.not_equal(full_names, full_names.take(firsts)))


def _refuse(table: Table, ids: Cells, faulty: Mask, matched: str, other: Table) -> None:
    if faulty.any():
        raise _mismatch(table, ids, faulty, matched, other)


def _mismatch(table: Table, ids: Cells, faulty: Mask, matched: str, other: Table) -> DataError:
    rows = np.flatnonzero(faulty)
    shown = ", ".join(f"{ids[int(at)].as_py()!r} (row {at + 1:,})" for at in rows[:5])
    return DataError(
        f"--join: {counted(len(rows), 'row')} of {table.location} matched {matched} in "
        f"{other.location}, starting with {shown}. Give that table exactly one row for each image."
    )
