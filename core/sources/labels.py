"""Turns label cells into labels of each type. A cell that makes none is a reject."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.features import precision
from shardmill.model.columns import LabelType
from shardmill.model.rows import LABEL_TYPES
from shardmill.sources import numbers, splitting
from shardmill.sources.classes import number_classes
from shardmill.sources.source import Parts
from shardmill.tables import cells
from shardmill.tables.cells import ITEM_SEPARATOR, Cells, Distinct, Flags
from shardmill.tables.table import Remarks
from shardmill.wording import composed, excerpt, quoted

_EMPTY = "the label is empty"
_UNLABELLED = -1
_BRACKETED = re.compile(r"\[(.*)\]|\((.*)\)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Labels:
    """The columns that labels give. `faults` says why a row has no valid label, or is null."""

    values: Cells
    names: Cells
    strata: Cells
    faults: Cells
    classes: dict[str, int]
    losses: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class LabelReader:
    """Reads the label columns of all sources.

    Attributes:
        optional: the rows that may be unlabelled.
        given, known: the classes from --classes, and those of the dataset being appended to.
    """

    parts: Parts
    columns: Mapping[str, Cells]
    optional: Flags
    given: Mapping[str, int] | None
    known: Mapping[str, int]
    remarks: Remarks

    def read(self, label_type: LabelType, *, chosen_by_user: bool) -> Labels:
        match label_type:
            case "class":
                return self._classes(chosen_by_user)
            case "multi":
                return self._class_sets()
            case "vector":
                return self._vectors()
            case "float":
                return self._floats()
            case "none":
                count = len(self.parts)
                nothing = cells.repeated(None, count, pa.string())
                unlabelled = cells.repeated(_UNLABELLED, count, pa.int64())
                return Labels(unlabelled, nothing, nothing, nothing, {})

    def _classes(self, chosen_by_user: bool) -> Labels:
        [(column, text)] = self.columns.items()
        distinct = Distinct(text)
        spelling = {cell: composed(cell.strip()) for cell in distinct.values}
        spellings = set(spelling.values()) - {""}
        if not chosen_by_user and self.given is None:
            _check_are_classes(column, spellings, self.remarks)
        if padded := [
            cell for cell in spelling if cell != cell.strip() and cell.strip() in spelling
        ]:
            self.remarks.warnings.append(
                f"Some labels differ from others only in the spaces around them: {quoted(padded)}. "
                "The spaces were dropped."
            )
        numbering = number_classes(spellings, self.given, self.known, self.remarks)
        name = {cell: numbering.meanings.get(text) for cell, text in spelling.items()}
        fault = {
            cell: _fault(text, self.given) for cell, text in spelling.items() if not name[cell]
        }
        if marks := [c for c in fault if numbers.whole_number(spelling[c]) == _UNLABELLED]:
            self.remarks.warnings.append(
                f"Rows whose {column!r} is -1 are stored as unlabelled. "
                "If -1 is a class, list the classes with --classes."
            )
            fault = {cell: why for cell, why in fault.items() if cell not in marks}
        number = {cell: numbering.classes[found] for cell, found in name.items() if found}
        label_names = distinct.map(name.get, pa.string())
        return Labels(
            distinct.map(lambda cell: number.get(cell, _UNLABELLED), pa.int64()),
            label_names,
            label_names,
            self._excuse_optional(distinct.map(fault.get, pa.string())),
            numbering.classes,
        )

    def _class_sets(self) -> Labels:
        [(column, text)] = self.columns.items()
        distinct = Distinct(text)
        separator = ITEM_SEPARATOR if self.parts.main.is_list(column) else None
        items = _split_cells(distinct.values, self.given or self.known, separator)
        spellings = {item for each in items.values() for item in each}
        numbering = number_classes(spellings, self.given, self.known, self.remarks)
        fault, members = {}, {}
        for cell, each in items.items():
            if unknown := [item for item in each or [""] if item not in numbering.meanings]:
                fault[cell] = _fault(unknown[0], self.given)
            else:
                found = {numbering.meanings[item] for item in each}
                members[cell] = sorted(found, key=numbering.classes.__getitem__)
        label_names = distinct.map(
            lambda cell: "|".join(members.get(cell, ())) or None, pa.string()
        )
        values = distinct.map(
            lambda cell: [numbering.classes[name] for name in members.get(cell, ())],
            LABEL_TYPES["multi"],
        )
        faults = self._excuse_optional(distinct.map(fault.get, pa.string()))
        return Labels(values, label_names, label_names, faults, numbering.classes)

    def _floats(self) -> Labels:
        matrix, label_names, faults, losses = self._numbers(self.columns)
        values = matrix[:, 0]
        return Labels(
            pa.chunked_array([values]), label_names, splitting.bins(values), faults, {}, losses
        )

    def _vectors(self) -> Labels:
        columns = self._in_class_order(self._unpacked())
        matrix, label_names, faults, losses = self._numbers(columns)
        absent = np.isnan(matrix).any(axis=1)
        matrix[absent] = _UNLABELLED
        values = pa.FixedSizeListArray.from_arrays(matrix.ravel(), len(columns))
        largest = pa.array(list(columns)).take(pa.array(matrix.argmax(axis=1), mask=absent))
        return Labels(
            pa.chunked_array([values.cast(LABEL_TYPES["vector"])]),
            label_names,
            pa.chunked_array([largest]),
            faults,
            {name: position for position, name in enumerate(columns)},
            {name if name in self.columns else "": loss for name, loss in losses.items()},
        )

    def _unpacked(self) -> Mapping[str, Cells]:
        """Makes a column of each position, where one column holds whole vectors."""
        name, text = next(iter(self.columns.items()))
        packed = self.parts.main.is_list(name) or cells.matches(text, r"^\s*\[|\S \S").any()
        if len(self.columns) > 1 or not packed:
            return self.columns
        bare = pc.utf8_trim(text, "[] ")
        items = pc.split_pattern_regex(bare, rf"[\s,;{ITEM_SEPARATOR}]+")
        lengths, filled = np.asarray(pc.list_value_length(items)), ~cells.is_empty(bare)
        width = int(lengths[filled.argmax()])
        if (uneven := filled & (lengths != width)).any():
            at = int(uneven.argmax())
            raise DataError(
                f"{self.parts.place(at)}: {name!r} has {lengths[at]} numbers, and earlier rows "
                f"have {width}. Give all as many, or give --label-type multi if they are classes."
            )
        items = pc.if_else(filled, items, pa.scalar([""] * width, items.type))
        given = self.given or {}
        keys = sorted(given, key=given.__getitem__) if len(given) == width else range(width)
        return {str(key): pc.list_element(items, at) for at, key in enumerate(keys)}

    def _in_class_order(self, columns: Mapping[str, Cells]) -> Mapping[str, Cells]:
        classes = self.given or self.known
        if not classes:
            return columns
        if classes.keys() != columns.keys():
            raise UsageError(
                f"The label's columns are {quoted(list(columns))}, but "
                f"{'--classes' if self.given else 'the dataset'} has {quoted(list(classes))}. "
                "Name the same ones with --label-column."
            )
        return {name: columns[name] for name in sorted(classes, key=classes.__getitem__)}

    def _numbers(
        self, columns: Mapping[str, Cells]
    ) -> tuple[np.typing.NDArray[np.float32], Cells, Cells, dict[str, str]]:
        """Gives each label's numbers (NaN if invalid), name and fault, and each column's loss."""
        count = len(self.parts)
        matrix = np.empty((count, len(columns)), np.float32)
        faults = cells.repeated(None, count, pa.string())
        empty = np.ones(count, np.bool_)
        losses = {}
        for position, (name, raw) in enumerate(columns.items()):
            text = cells.trimmed(raw)
            spelled = numbers.with_points(text, name, self.parts)
            for word, digit in (("true", "1"), ("false", "0")):
                spelled = pc.if_else(pc.equal(pc.ascii_lower(spelled), word), digit, spelled)
            exact = numbers.to_numbers(spelled)
            with np.errstate(over="ignore"):
                matrix[:, position] = exact
            if loss := precision.float32_loss(exact):
                losses[name] = loss
            if overflow := precision.float32_overflow(exact):
                self.remarks.warnings.append(
                    f"Labels are stored as float32, and in {name!r} {overflow}, so its row is "
                    "rejected. Scale the labels down."
                )
            empty &= cells.is_empty(text)
            if (bad := ~np.isfinite(matrix[:, position])).any():
                shown = pc.utf8_slice_codeunits(text, 0, 200)
                why = pc.binary_join_element_wise(f"{name} is '", shown, "', not a number", "")
                faults = pc.coalesce(faults, pc.if_else(bad, why, None))
        invalid = ~np.isfinite(matrix).all(axis=1)
        matrix[invalid] = np.nan
        written = [pa.chunked_array([column]).cast(pa.string()) for column in matrix.T]
        label_names = pc.if_else(invalid, None, pc.binary_join_element_wise(*written, " "))
        faults = self._excuse_optional(pc.if_else(empty, _EMPTY, faults))
        return matrix, label_names, faults, losses

    def _excuse_optional(self, faults: Cells) -> Cells:
        excused = self.optional & cells.to_flags(pc.equal(faults, _EMPTY))
        return pc.if_else(excused, None, faults) if excused.any() else faults


def _fault(text: str, given: Mapping[str, int] | None) -> str:
    if not text:
        return _EMPTY
    return f"the label {excerpt(text)} is {'negative' if given is None else 'not in --classes'}"


def _check_are_classes(column: str, spellings: set[str], remarks: Remarks) -> None:
    """Speaks up if a column that is read as classes by default looks like another type."""
    others = sorted(text for text in spellings if numbers.whole_number(text) is None)
    present = [text for text in others if not re.match(numbers.MISSING, text)]
    if present and all(re.fullmatch(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?", text) for text in present):
        raise UsageError(
            f"The label column {column!r} holds fractions, such as {quoted(present, 3)}. Give "
            "--label-type float for numbers, class for names, or multi for several classes a cell."
        )
    several = [
        cell
        for cell, items in _split_cells(others, {}).items()
        if len(items) > 1 and (cell.startswith("[") or _look_like_classes(cell, items, spellings))
    ]
    if several:
        remarks.warnings.append(
            f"Some cells of {column!r} look like several labels: {quoted(several, 3)}. Each such "
            "cell is one class; to store its parts, give --label-type multi."
        )


def _look_like_classes(cell: str, items: list[str], spellings: set[str]) -> bool:
    return "|" in cell or any(item in spellings for item in items) or "".join(items).isdecimal()


def _split_cells(
    values: Sequence[str], classes: Mapping[str, int], separator: str | None = None
) -> dict[str, list[str]]:
    """Splits at the strongest separator in the column, so that names may hold weaker ones."""
    marks = (mark for mark in (ITEM_SEPARATOR, *"|;,") if any(mark in cell for cell in values))
    separator = separator or next(marks, None)

    def split(cell: str) -> list[str]:
        text = composed(cell.strip())
        if text in classes:
            return [text]
        if not (bracketed := _BRACKETED.fullmatch(text)):
            return [item.strip() for item in text.split(separator) if item.strip()]
        inner = bracketed[1] or bracketed[2] or ""
        if in_quotes := re.findall(r"""(['"])(.+?)\1""", inner):
            return [item for _, item in in_quotes]
        return [item.strip() for item in inner.split(separator) if item.strip()]

    return {cell: split(cell) for cell in values}
