"""Turns label cells into labels of each type. A cell that makes none is a reject."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.features import precision
from shardmill.model.columns import LabelType
from shardmill.model.rows import LABEL_TYPES
from shardmill.sources import label_types, multilabel, numbers, splitting
from shardmill.sources.classes import as_json, likeness, number_classes
from shardmill.sources.numbering import fit_to_labels
from shardmill.sources.source import Parts
from shardmill.sources.split_columns import read_splits
from shardmill.spec import Spec
from shardmill.tables import cells
from shardmill.tables.cells import ITEM_SEPARATOR, Cells, Distinct, Flags
from shardmill.tables.table import Remarks
from shardmill.wording import composed, counted, excerpt, first_few, quoted

_EMPTY = "the label is empty"
_UNLABELLED = -1
_NO_CLASS = "[]"
# The cells of each type that say nothing. "NA" may be a class's name.
_BLANKS: dict[LabelType, str] = {
    "class": r"^\s*$",
    "multi": r"^\s*(\[\s*\])?\s*$",
    "vector": rf"^\s*$|{numbers.MISSING}",
    "float": rf"^\s*$|{numbers.MISSING}",
}
_AS_DIGITS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_PACKED = r"^\s*[\[(]|\S \S|[|;]|,.?,|,[0-9]*\.[0-9]+,"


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
    spec: Spec

    def read(self, label_type: LabelType) -> Labels:
        if label_type == "none":
            return self._nothing()
        reader = self
        if label_type == "vector":
            reader = dataclasses.replace(self, columns=self._in_class_order(self._unpacked()))
        if self.spec.fill is not None:
            reader = reader._filled(label_type, self.spec.fill)
        labels = {
            "class": reader._classes,
            "multi": reader._class_sets,
            "vector": lambda: reader._vectors(
                is_packed=reader.columns.keys() != self.columns.keys()
            ),
            "float": reader._floats,
        }[label_type]()
        if (
            labels.remedy
            or self.spec.fill is not None
            or labels.faults.null_count == len(self.parts)
        ):
            return labels
        return dataclasses.replace(labels, remedy=reader._remedy_for_blanks(label_type, labels))

    def _nothing(self) -> Labels:
        if self.spec.fill is not None:
            raise UsageError(
                f"--fill {self.spec.fill} is for a label's empty cells, and there is no label. "
                "Name its columns with --label-column, or leave out --fill."
            )
        nothing = cells.repeated(None, len(self.parts), pa.string())
        unlabelled = cells.repeated(_UNLABELLED, len(self.parts), pa.int64())
        return Labels(unlabelled, nothing, nothing, nothing, {})

    def _classes(self) -> Labels:
        [(column, text)] = self.columns.items()
        distinct = Distinct(text)
        spelling = {cell: composed(cell.strip()) for cell in distinct.values}
        rows: Counter[str] = Counter()
        for cell, count in cells.tally(text).items():
            rows[spelling[cell]] += count
        del rows[""]
        if padded := [
            cell
            for cell in spelling
            if cell != cell.strip() and cell.strip() in rows and cell.strip() in spelling
        ]:
            self.remarks.warnings.append(
                f"Some labels differ from others only in the spaces around them: {quoted(padded)}. "
                "The spaces were dropped."
            )
        doubt = None if self.spec.label_type else self._doubt_classes(column, rows)
        classes, meanings, remedy = self._number(rows, doubt)
        name = {cell: meanings.get(text) for cell, text in spelling.items()}
        fault = {
            cell: _fault(text, self.given) for cell, text in spelling.items() if not name[cell]
        }
        if marks := [c for c in fault if numbers.whole_number(spelling[c]) == _UNLABELLED]:
            self._report_marks(column, cells.to_flags(pc.is_in(text, pa.array(marks))), classes)
            fault = {cell: why for cell, why in fault.items() if cell not in marks}
        number = {cell: classes[found] for cell, found in name.items() if found}
        label_names = distinct.map(name.get, pa.string())
        return Labels(
            distinct.map(lambda cell: number.get(cell, _UNLABELLED), pa.int64()),
            label_names,
            label_names,
            self._excuse_optional(distinct.map(fault.get, pa.string())),
            classes,
            remedy=remedy,
        )

    def _doubt_classes(self, column: str, rows: Counter[str]) -> str | None:
        table = self.parts.main
        if self.given is None:
            label_types.refuse_fractions(column, rows)
        if table.listed and column not in self.parts.each[0].joined:
            return None  # what folders' names hold is judged with their layout
        vouched = {*self.known, *(self.given or ()), *map(str, (self.given or {}).values())}
        has_header = table.path_column is None or table.listed
        return label_types.doubt_classes(column, rows, vouched, has_header=has_header)

    def _report_marks(self, column: str, marked: Flags, classes: Mapping[str, int]) -> None:
        """-1 is how test sets say "no label", and how some pairs of classes say "negative"."""
        text = f"{counted(marked.sum(), 'row')} whose {column!r} is -1 are stored as unlabelled"
        is_said = numbers.whole_number(self.spec.fill or "") == _UNLABELLED
        if is_said or not (marked & ~self._whole_splits(marked)[0]).any():
            self.remarks.notes.append(text)
            return
        written = ["-1", *(map(str, classes.values()) if self.given else classes)]
        self.remarks.warnings.append(
            f"{text}. If -1 is a class, give --classes a JSON file such as "
            f"{as_json({name: at for at, name in enumerate(written)})}. If they have no label, "
            "--fill -1 says so."
        )

    def _class_sets(self) -> Labels:
        [(column, text)] = self.columns.items()
        distinct, vouched = Distinct(text), self.given or self.known
        separator = multilabel.find_separator(distinct.values)
        if self.parts.main.is_list(column):
            separator = ITEM_SEPARATOR
        items = multilabel.cut_cells(distinct.values, separator, vouched)
        rows: Counter[str] = Counter()
        for cell, count in cells.tally(text).items():
            rows.update(dict.fromkeys(items[cell], count))
        self.remarks.notes.append(multilabel.describe_cuts(column, items, separator))
        if self.given is None:
            self.remarks.warnings.extend(multilabel.doubt_cuts(column, items, separator, vouched))
        is_pair = len(vouched) == 2 and all(each in ([], ["0", "1"]) for each in items.values())
        if not is_pair and (doubt := label_types.doubt_flags(column, items)):
            self.remarks.warnings.append(doubt)
        classes, meanings, remedy = self._number(rows, None)
        fault, members = {}, {}
        for cell, each in items.items():
            if unknown := [item for item in each if item not in meanings]:
                fault[cell] = _fault(unknown[0], self.given)
            elif each or cell == self.spec.fill:
                found = {meanings[item] for item in each}
                members[cell] = sorted(found, key=classes.__getitem__)
            else:
                fault[cell] = _EMPTY
        name = {cell: "|".join(each) for cell, each in members.items()}
        label_names = distinct.map(name.get, pa.string())
        values = distinct.map(
            lambda cell: [classes[name] for name in members.get(cell, ())],
            LABEL_TYPES["multi"],
        )
        faults = self._excuse_optional(distinct.map(fault.get, pa.string()))
        return Labels(values, label_names, label_names, faults, classes, remedy=remedy)

    def _number(
        self, rows: Counter[str], doubt: str | None
    ) -> tuple[dict[str, int], dict[str, str], Remedy | None]:
        """Gives the classes, what each label means, and a remedy for those that mean none.

        `doubt` says that the labels may be of another type.
        """
        if self.given is None:
            self.remarks.warnings.extend(filter(None, [doubt]))
            # Captions that differ in case are no news, once they are known for captions.
            remarks = Remarks() if doubt else self.remarks
            return *number_classes(rows, None, self.known, remarks), None
        given, note, shift = fit_to_labels(self.given, rows, self.known)
        self.remarks.notes.extend(filter(None, [note]))
        self.remarks.warnings.extend(filter(None, [shift]))
        classes, meanings = number_classes(rows, given, self.known, self.remarks)
        strays = [t for t in rows if t not in meanings and numbers.whole_number(t) != _UNLABELLED]
        if rows and not meanings:
            raise UsageError(
                f"None of the labels ({quoted(sorted(rows))}) is in --classes "
                f"({quoted(list(given))}). {doubt or 'Check that option and --label-column.'}"
            )
        if not strays:
            return classes, meanings, None
        if shift:
            return classes, meanings, Remedy(shift, others_are_right=False)
        return classes, meanings, Remedy(doubt or _advice_for_strays(strays, rows, given))

    def _filled(self, label_type: LabelType, fill: str) -> "LabelReader":
        """Writes --fill into the blanks, except in a source or split that has no labels at all."""
        is_number = np.isfinite(precision.to_numbers(pa.chunked_array([[_as_digit(fill)]]))[0])
        if label_type in ("vector", "float") and not is_number:
            raise UsageError(f"--fill is {fill!r}, and the label is numbers. Give one, such as 0.")
        blanks = self._blanks(label_type)
        bare = self._whole_splits(np.logical_and.reduce(list(blanks.values())))[0]
        columns = {
            name: pc.if_else(bare, "", pc.if_else(blanks[name], fill, text))
            for name, text in self.columns.items()
        }
        count = sum(int((each & ~bare).sum()) for each in blanks.values())
        self.remarks.notes.append(f"{counted(count, 'empty label cell')} read as {fill}")
        return dataclasses.replace(self, columns=columns, optional=self.optional | bare)

    def _remedy_for_blanks(self, label_type: LabelType, labels: Labels) -> Remedy | None:
        blanks = list(self._blanks(label_type).values())
        rejected = np.logical_or.reduce(blanks) & cells.to_flags(pc.is_valid(labels.faults))
        bare, splits = self._whole_splits(np.logical_and.reduce(blanks))
        count = counted((rejected & ~bare).sum(), "row")
        if not rejected.any():
            return None
        if not (rejected & ~bare).any():
            return Remedy(f"No row of {splits} has a label. To keep them so, give --fill -1.")
        if label_type == "vector":
            return Remedy(
                f"The label has empty cells in {count}. If an empty cell means that the class is "
                "absent, give --fill 0; --fill takes any number."
            )
        if label_type == "multi":
            return Remedy(
                f"The label is empty in {count}. If that means none of the classes, "
                f"give --fill '{_NO_CLASS}'."
            )
        if label_type == "class" and (rejected & bare).any():
            return Remedy(
                f"No row of {splits} has a label. To keep every row with an empty one as "
                "unlabelled, give --fill -1."
            )
        return None

    def _blanks(self, label_type: LabelType) -> dict[str, Flags]:
        pattern = _BLANKS[label_type]
        return {n: cells.matches(cells.trimmed(text), pattern) for n, text in self.columns.items()}

    def _whole_splits(self, marked: Flags) -> tuple[Flags, str]:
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

    def _floats(self) -> Labels:
        matrix, label_names, faults, losses = self._numbers(self.columns)
        values = matrix[:, 0]
        return Labels(
            pa.chunked_array([values]), label_names, splitting.bins(values), faults, {}, losses
        )

    def _vectors(self, *, is_packed: bool) -> Labels:
        columns = self.columns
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
            {"" if is_packed else name: loss for name, loss in losses.items()},
        )

    def _unpacked(self) -> Mapping[str, Cells]:
        """Makes a column of each position, where one column holds whole vectors."""
        name, text = next(iter(self.columns.items()))
        packed = self.parts.main.is_list(name) or cells.matches(text, _PACKED).any()
        # "0,1" and "1,0" are no decimals, unless the user says so.
        packed |= not self.parts.decimal and cells.matches(text, "^([01],[01])?$").all()
        if len(self.columns) > 1 or not packed:
            return self.columns
        bare = pc.utf8_trim(text, "[]() ")
        items = pc.split_pattern_regex(bare, rf"[\s,;|{ITEM_SEPARATOR}]+")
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
        if given and len(given) != width:
            raise UsageError(
                f"{name!r} has {counted(width, 'number')} a row, and --classes has "
                f"{counted(len(given), 'name')}. List a name for each number, in their order; or "
                "give --label-type multi if they are the numbers of classes."
            )
        keys = sorted(given, key=given.__getitem__) or range(width)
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
            for word, digit in _AS_DIGITS.items():
                spelled = pc.if_else(pc.equal(pc.ascii_lower(spelled), word), digit, spelled)
            exact = precision.to_numbers(spelled)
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


def _as_digit(text: str) -> str:
    return _AS_DIGITS.get(text.lower(), text)


def _advice_for_strays(strays: list[str], rows: Counter[str], given: Mapping[str, int]) -> str:
    listed = first_few(f"{excerpt(text)} ({counted(rows[text], 'row')})" for text in strays)
    spellings = {likeness(name): name for name in given}
    fix = "If they are classes, add them at its end."
    if near := [spellings[likeness(text)] for text in strays if likeness(text) in spellings]:
        fix = f"It has {quoted(near)}: spell them alike."
    elif any(text in given for text in rows) and all(map(str.isdecimal, strays)):
        fix = "Other rows give their class by name: write either names or numbers in all."
    return f"--classes lacks the labels {listed}. {fix}"
