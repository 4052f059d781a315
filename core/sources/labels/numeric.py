"""Labels that are a number, or a number for each class."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.features import precision
from shardmill.model.rows import LABEL_TYPES
from shardmill.sources import numbers, splitting
from shardmill.sources.labels.columns import EMPTY, UNLABELLED, LabelColumns, Labels
from shardmill.tables import cells
from shardmill.tables.cells import ITEM_SEPARATOR, Cells
from shardmill.wording import counted, quoted

_AS_DIGITS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_PACKED = r"^\s*[\[(]|\S \S|[|;]|,.?,|,[0-9]*\.[0-9]+,"


def read_floats(label: LabelColumns) -> Labels:
    matrix, label_names, faults, losses = _numbers(label, label.columns)
    values = matrix[:, 0]
    return Labels(
        pa.chunked_array([values]), label_names, splitting.bins(values), faults, {}, losses
    )


def read_vectors(label: LabelColumns) -> Labels:
    columns = label.columns
    matrix, label_names, faults, losses = _numbers(label, columns)
    absent = np.isnan(matrix).any(axis=1)
    matrix[absent] = UNLABELLED
    values = pa.FixedSizeListArray.from_arrays(matrix.ravel(), len(columns))
    largest = pa.array(list(columns)).take(pa.array(matrix.argmax(axis=1), mask=absent))
    return Labels(
        pa.chunked_array([values.cast(LABEL_TYPES["vector"])]),
        label_names,
        pa.chunked_array([largest]),
        faults,
        {name: position for position, name in enumerate(columns)},
        {"" if label.is_packed else name: loss for name, loss in losses.items()},
    )


def with_a_column_a_class(label: LabelColumns) -> LabelColumns:
    """Gives a vector's columns in the order of its classes."""
    columns = _unpacked(label)
    is_packed = columns is not label.columns
    return dataclasses.replace(label, columns=_in_class_order(label, columns), is_packed=is_packed)


def is_number(cell: str) -> bool:
    spelled = pa.chunked_array([[_AS_DIGITS.get(cell.lower(), cell)]])
    return bool(np.isfinite(precision.to_numbers(spelled)[0]))


def _unpacked(label: LabelColumns) -> Mapping[str, Cells]:
    """Makes a column of each position, where one column holds whole vectors."""
    name, text = next(iter(label.columns.items()))
    if len(label.columns) > 1 or not _is_packed(label, name):
        return label.columns
    bare = pc.utf8_trim(text, "[]() ")
    items = pc.split_pattern_regex(bare, rf"[\s,;|{ITEM_SEPARATOR}]+")
    lengths, filled = np.asarray(pc.list_value_length(items)), ~cells.is_empty(bare)
    width = int(lengths[filled.argmax()])
    if (uneven := filled & (lengths != width)).any():
        at = int(uneven.argmax())
        raise DataError(
            f"{label.parts.place(at)}: {name!r} has {lengths[at]} numbers, and earlier rows "
            f"have {width}. Give all as many, or give --label-type multi if they are classes."
        )
    items = pc.if_else(filled, items, pa.scalar([""] * width, items.type))
    given = label.given or {}
    if given and len(given) != width:
        raise UsageError(
            f"{name!r} has {counted(width, 'number')} per row, and --classes has "
            f"{counted(len(given), 'name')}. List a name for each number, in their order; or "
            "give --label-type multi if they are the numbers of classes."
        )
    keys = sorted(given, key=given.__getitem__) or range(width)
    return {str(key): pc.list_element(items, at) for at, key in enumerate(keys)}


def _is_packed(label: LabelColumns, name: str) -> bool:
    text = label.columns[name]
    if label.parts.main.is_list(name) or cells.matches(text, _PACKED).any():
        return True
    # "0,1" and "1,0" are no decimals, unless the user says so.
    return not label.parts.decimal and bool(cells.matches(text, "^([01],[01])?$").all())


def _in_class_order(label: LabelColumns, columns: Mapping[str, Cells]) -> Mapping[str, Cells]:
    classes = label.given or label.known
    if not classes:
        return columns
    if classes.keys() != columns.keys():
        raise UsageError(
            f"The label's columns are {quoted(list(columns))}, but "
            f"{'--classes' if label.given else 'the dataset'} has {quoted(list(classes))}. "
            "Name the same ones with --label-column."
        )
    return {name: columns[name] for name in sorted(classes, key=classes.__getitem__)}


def _numbers(
    label: LabelColumns, columns: Mapping[str, Cells]
) -> tuple[np.typing.NDArray[np.float32], Cells, Cells, dict[str, str]]:
    """Gives each label's numbers (NaN if invalid), name and fault, and each column's loss."""
    count = len(label.parts)
    matrix = np.empty((count, len(columns)), np.float32)
    faults = cells.repeated(None, count, pa.string())
    empty = np.ones(count, np.bool_)
    losses = {}
    for position, (name, raw) in enumerate(columns.items()):
        text = cells.trimmed(raw)
        spelled = numbers.with_points(text, name, label.parts)
        exact = np.concatenate([_exact(batch) for batch in cells.batches(spelled)])
        with np.errstate(over="ignore"):
            matrix[:, position] = exact
        if loss := precision.float32_loss(exact):
            losses[name] = loss
        if overflow := precision.float32_overflow(exact):
            label.remarks.warnings.append(
                f"Labels are stored as float32, and in {name!r} {overflow}, so its row is "
                "rejected. Scale the labels down."
            )
        empty &= cells.is_empty(text)
        if (bad := ~np.isfinite(matrix[:, position])).any():
            why = cells.mapped(functools.partial(_no_number, name), text)
            faults = cells.replaced(faults, bad & cells.marked(pc.is_null, faults), why)
    invalid = np.asarray(~np.isfinite(matrix).all(axis=1))
    matrix[invalid] = np.nan
    label_names = cells.collected(_written(matrix[at], invalid[at]) for at in cells.spans(count))
    faults = label.excuse_optional(cells.replaced(faults, empty, EMPTY) if empty.any() else faults)
    return matrix, label_names, faults, losses


def _exact(spelled: Cells) -> np.typing.NDArray[np.float64]:
    for word, digit in _AS_DIGITS.items():
        spelled = pc.if_else(pc.equal(pc.ascii_lower(spelled), word), digit, spelled)
    return precision.to_numbers(spelled)


def _no_number(name: str, text: Cells) -> Cells:
    shown = pc.utf8_slice_codeunits(text, 0, 200)
    return pc.binary_join_element_wise(f"{name} is '", shown, "', not a number", "")


def _written(matrix: np.typing.NDArray[np.float32], invalid: cells.Flags) -> pa.Array:
    columns = [pa.array(column).cast(pa.string()) for column in matrix.T]
    return pc.if_else(invalid, None, pc.binary_join_element_wise(*columns, " "))
