"""Reads a column of lists for storing, and types its items."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.features.precision import NUMBER, to_numbers
from shardmill.model.lists import Lists
from shardmill.sources.numbers import INTEGER, MISSING
from shardmill.sources.source import Parts
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.json_values import DECODER, to_text
from shardmill.tables.table import Remarks, Table

_LIST = pa.ListType | pa.LargeListType | pa.FixedSizeListType
_TEXT = pa.large_string()
_ZERO_PADDED = r"^[+-]?0[0-9]"


def list_column(parts: Parts, name: str, remarks: Remarks, *, as_text: bool) -> Cells:
    """Gives lists of int64, float32, float64 or text. A row that has none gets an empty one."""
    each = [_read(part.table, name) for part in parts.each]
    filled = [(part, one) for part, one in zip(parts.each, each, strict=True) if len(one.items)]
    filled = filled or [(parts.each[0], each[0])]
    if len({one.inner_shape for _, one in filled}) > 1:
        raise DataError(
            f"The lists in {name!r} are nested differently in one of "
            f"{' and '.join(part.table.location for part, _ in filled)}. Make them alike."
        )
    kinds = {one.items.type for _, one in filled}
    kind = _TEXT if as_text or len(kinds) > 1 else kinds.pop()
    items = pa.concat_arrays([one.items.cast(kind) for _, one in filled])
    lists = Lists(items, np.concatenate([one.lengths for one in each]), filled[0][1].inner_shape)
    if kind == _TEXT:
        lists = dataclasses.replace(lists, items=items.fill_null(""))
        is_meant = all(part.table.typed and one.items.type == _TEXT for part, one in filled)
        if not (as_text or is_meant) and (found := _numbers(lists)):
            lists = found
    elif items.null_count:
        gapped = items.cast(pa.float64(), safe=False) if kind == pa.int64() else items
        lists = dataclasses.replace(lists, items=gapped.fill_null(np.nan))
    if lists.common_length is None:
        low, high = lists.lengths.min(), lists.lengths.max()
        remarks.notes.append(f"the lists in {name!r} vary in length, from {low:,} to {high:,}")
    return lists.column()


def _read(table: Table, name: str) -> Lists:
    """One source's lists, whose items may yet be null."""
    own = table.find(name)
    if own is None or not table.is_list(own):
        if own and not (empty := cells.is_empty(table.text(own))).all():
            raise DataError(
                f"{table.place(int(empty.argmin()))}: {own!r} is not a list, and in SOURCE it is. "
                "Give this table as JSON or Parquet with lists, or without that column."
            )
        return Lists(pa.array([], _TEXT), np.zeros(len(table), np.int64))
    column = table.columns[own]
    lists = Lists(_flat(column), np.asarray(pc.list_value_length(column).fill_null(0)))
    while inner := _inner_lists(lists, table, own):
        lengths, items = inner
        if (uneven := lengths != lengths[0]).any() or not lengths[0]:
            at = int(uneven.argmax())
            raise DataError(
                f"{table.place(lists.row_of(at))}: {own!r} holds a list of {lengths[at]} inside "
                f"its list, and the first such has {lengths[0]}. Only the outer lists may be empty "
                "or vary in length. Pad the inner ones, or leave the column out of --columns."
            )
        lists = Lists(items, lists.lengths, (*lists.inner_shape, int(lengths[0])))
    return dataclasses.replace(lists, items=_widened(lists.items, table, own))


def _flat(lists: Any) -> pa.Array:
    items = pc.list_flatten(lists)
    if items.type == pa.string():  # all chunks together may pass 2 GiB
        items = items.cast(_TEXT)
    return items.combine_chunks() if isinstance(items, pa.ChunkedArray) else items


def _inner_lists(lists: Lists, table: Table, name: str) -> tuple[Any, pa.Array] | None:
    """If the items are lists themselves, gives their lengths and their items."""
    items = lists.items
    if isinstance(items.type, _LIST) and len(items):
        return np.asarray(pc.list_value_length(items).fill_null(0)), _flat(items)
    if table.typed or items.type != _TEXT or not len(items):
        return None
    # In JSON, what is nested has become text.
    if cells.matches(items, r'^(\{(".*)?\})?$').all() and not cells.is_empty(items).all():
        raise _holds_objects(table, name, "JSON objects")
    if not cells.matches(items, r"^(\[.*\])?$").all() or cells.is_empty(items).all():
        return None
    try:
        inner = [DECODER.decode(text or "[]") for text in items.to_pylist()]
    except (ValueError, RecursionError):  # captions such as "[unreadable]"
        return None
    flat = pa.array(map(to_text, itertools.chain(*inner)), _TEXT)
    return np.array([len(each) for each in inner]), flat


def _widened(items: pa.Array, table: Table, name: str) -> pa.Array:
    kind = items.type
    try:
        if pa.types.is_integer(kind):
            return items.cast(pa.int64())
        if pa.types.is_floating(kind):
            return items.cast(pa.float64() if kind == pa.float64() else pa.float32())
        return items.cast(_TEXT) if len(items) else pa.array([], _TEXT)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise _holds_objects(table, name, str(kind)) from None


def _holds_objects(table: Table, name: str, kind: str) -> DataError:
    return DataError(
        f"{table.location}: the column {name!r} holds lists of {kind}, and a record's lists hold "
        "numbers or text. Make a column of each part, or leave it out of --columns."
    )


def _numbers(lists: Lists) -> Lists | None:
    """None where the items are text, or a number would lose something."""
    text = lists.items
    numeric, missing = cells.matches(text, NUMBER), cells.matches(text, MISSING)
    if not (numeric.any() and (numeric | missing).all()) or cells.matches(text, _ZERO_PADDED).any():
        return None
    if not cells.matches(text, INTEGER).all():
        return dataclasses.replace(lists, items=pa.array(to_numbers(text)))
    try:
        return dataclasses.replace(lists, items=pc.utf8_ltrim(text, "+").cast(pa.int64()))
    except pa.ArrowInvalid:  # beyond 64 bits
        return None
