"""Arrays whose names give their splits, as x_train, y_train, x_test and y_test do."""

import bisect
import dataclasses
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.model.arrays import check_in_memory, check_types, is_storable
from shardmill.model.blobs import ArrayRows, Blob, Row
from shardmill.model.columns import LabelType
from shardmill.sources.arrays.files import ArrayFile
from shardmill.sources.arrays.naming import SplitNames, is_label, split_names
from shardmill.sources.arrays.stacked import (
    POSITION,
    ArraySource,
    as_column,
    check_records,
    named_arrays,
    named_columns,
)
from shardmill.sources.source import Part
from shardmill.storage import storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks, Table
from shardmill.wording import quoted

_SPLIT = "(split)"
# A wider array is too large to be loaded whole, on the chance that it is a label.
_WIDEST_LABEL = 1000


@dataclass(frozen=True)
class SplitRows(ArrayRows):
    """The rows of each split's array, one after the other. `starts` counts the rows before each."""

    files: tuple[ArrayFile, ...]
    starts: tuple[int, ...]

    @classmethod
    def of(cls, *files: ArrayFile) -> "SplitRows":
        *starts, length = 0, *itertools.accumulate(file.shape[0] for file in files)
        return cls(files[0].dtype, (length, *files[0].shape[1:]), files, tuple(starts))

    @property
    def columns(self) -> tuple[str, ...]:
        return ("row",)

    @property
    def is_seekable(self) -> bool:
        return all(file.is_seekable for file in self.files)

    def blob(self, row: Row) -> Blob:
        at = bisect.bisect_left(self.starts, row["row"]) - 1
        return self.files[at].blob({"row": row["row"] - self.starts[at]})

    def content(self, data: bytes) -> bytes:
        return self.files[0].content(data)

    def unpacked(self, folder: str) -> "SplitRows":
        return SplitRows.of(*(file.unpacked(folder) for file in self.files))


class SplitArraySource(ArraySource):
    def claims(self) -> bool:
        """Leaves arrays of one length to `ArraySource`, if each may be meant as a key."""
        if self.main:
            return isinstance(self.main, SplitArraySource) and super().claims()
        if not (_holds_arrays(self) and (names := self._names)):
            return False
        if any(each.found.keys() != self.found.keys() for each in self._further):
            return True
        if len(names.splits) == 1:
            return False
        if len({file.shape[:1] for file in self.found.values()}) > 1:
            return True
        is_named = named_arrays(self.spec) & self.found.keys()
        is_doubtful = self._further or is_named or names.others or names.train_is_bare
        return not (is_doubtful or self._fault)

    def declared_rows(self) -> int:
        return sum(self._lengths.values())

    def read(self, remarks: Remarks) -> Part:
        self.check()
        self.check_options(remarks)
        spec, lengths, text = self.spec, self._lengths, self.text_names
        labels = spec.label_column or tuple(filter(None, [self._label]))
        columns = self._columns([*named_columns(spec), *text, *labels])
        label_type = spec.label_type
        if not labels:
            label_type = "none"
        elif not (label_type or spec.label_column or self.main):
            label_type = _label_type(columns[labels[0]], not self._difference(labels[0]))
        labelled = [bool(files.keys() & labels) for files in self._splits.values()]
        table = Table(
            self.location,
            columns,
            typed=True,
            listed=not spec.split_column,
            split_column=None if self.main else _SPLIT,
            unlabelled=~np.repeat(labelled, list(lengths.values())),
        )
        self._remark(remarks, labels if label_type != "none" else ())
        where = cells.repeated(self.location, len(table), pa.large_string())
        arrays = {key: SplitRows.of(*self._of_key(key).values()) for key in self._stored}
        implied = {"label_type": label_type, "label_column": labels, "columns": text}
        ids = columns[POSITION]
        return Part(table, ids, where, [POSITION], POSITION, arrays=arrays, implied=implied)

    @cached_property
    def files(self) -> dict[str, ArrayFile]:
        """For each key, its array in the first split that has one."""
        self.check_options(Remarks())
        if not any(self._lengths.values()):
            raise DataError(f"The arrays in {self.location} have no rows. Save at least one.")
        if self.main and len(self._splits) > 1:
            raise UsageError(
                f"--source puts {self.location} whole into {self.split}, but its arrays are named "
                f"for the splits {quoted(list(self._splits))}. Save one split's arrays in it."
            )
        if self._fault:
            raise DataError(
                f"In {self.location}, {self._fault}, and all records need the same keys. Save the "
                "splits alike, or list the arrays to store as a spec's features."
            )
        return self._firsts

    @property
    def _main(self) -> "SplitArraySource":
        return self.main if isinstance(self.main, SplitArraySource) else self

    @cached_property
    def _further(self) -> list["SplitArraySource"]:
        further = (
            dataclasses.replace(self, location=location, split=split, main=self)
            for split, location in self.spec.source.items()
        )
        return list(filter(_holds_arrays, further))

    @cached_property
    def _names(self) -> SplitNames | None:
        return split_names({name: file.data_bytes for name, file in self.found.items()})

    @cached_property
    def _splits(self) -> dict[str, dict[str, ArrayFile]]:
        """A further source goes whole into one split, so its arrays need no split's name."""
        if self._names is None:
            return {self.split: self.found}
        return {
            split: {key: self.found[name] for key, name in named.items()}
            for split, named in self._names.splits.items()
        }

    @cached_property
    def _lengths(self) -> dict[str, int]:
        return {
            split: check_records(files, f"the split {split} of {self.location}")
            for split, files in self._splits.items()
        }

    @cached_property
    def _firsts(self) -> dict[str, ArrayFile]:
        keys = sorted({key for files in self._splits.values() for key in files})
        return {key: next(iter(self._of_key(key).values())) for key in keys}

    def _of_key(self, key: str) -> dict[str, ArrayFile]:
        return {split: files[key] for split, files in self._splits.items() if key in files}

    @cached_property
    def _label(self) -> str | None:
        """The one array that is called and shaped as labels are, unless an option says."""
        files = self._main._firsts
        if self.spec.label_column or self.spec.label_type == "none" or len(files) < 2:
            return None
        found = [key for key, file in files.items() if is_label(key) and _is_narrow(file)]
        return found[0] if len(found) == 1 else None

    @property
    def _stored(self) -> list[str]:
        return [key for key in self.wanted(self._firsts) if not self._difference(key)]

    @property
    def _fault(self) -> str | None:
        """A column may be absent from a split, and is then not stored as an array."""
        columns = {self._label, *named_columns(self.spec)}
        needed = (key for key in self.wanted(self._firsts) if key not in columns)
        return next(filter(None, map(self._difference, needed)), None)

    def _difference(self, key: str) -> str | None:
        """How the splits differ in this array, those of the other sources included."""
        main = self._main
        splits = [each for source in (main, *main._further) for each in source._splits.items()]
        files = [(split, own[key]) for split, own in splits if key in own]
        if lacking := [split for split, own in splits if key not in own]:
            return f"{key!r} is in {files[0][0]} but not in {lacking[0]}"
        kinds = {f"{file.dtype}{list(file.shape[1:])}": split for split, file in files}
        shown = " and ".join(f"{kind} in {split}" for kind, split in kinds.items())
        return f"a row of {key!r} is {shown}" if len(kinds) > 1 else None

    def _columns(self, keys: list[str]) -> dict[str, Cells]:
        """A row's id counts within its split, so that it lasts when another split grows."""
        tables = []
        for split, files in self._splits.items():
            length = self._lengths[split]
            positions = pa.array(np.arange(length)).cast(pa.string())
            ids = pc.binary_join_element_wise(split, positions, "/").cast(pa.large_string())
            own = {key: as_column(files[key], key) for key in keys if key in files and length}
            names = cells.repeated(split, length, pa.string())
            tables.append(pa.table({POSITION: ids, _SPLIT: names, **own}))
        try:
            table = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(
                f"{self.location}: the splits' arrays disagree ({error}). Save them alike."
            ) from None
        return dict(zip(table.column_names, table.columns, strict=True))

    def _remark(self, remarks: Remarks, labels: tuple[str, ...]) -> None:
        if not self.main:
            found = f"labels from {quoted(labels)}" if labels else "no labels"
            splits = quoted(list(self._splits))
            remarks.notes.append(f"{self.location}: splits {splits} from the names, and {found}")
        others = self._names.others if self._names else []
        if rows := [name for name in others if self._may_hold_rows(self.found[name])]:
            (remarks.notes if self.spec.features else remarks.warnings).append(
                f"{self.location}: left out {quoted(rows)}, since the name gives no split. Put "
                "the split in the name, or list the arrays to store as a spec's features."
            )
        if rest := [name for name in others if name not in rows]:
            remarks.notes.append(f"{self.location}: left out {quoted(rest)}, which no split has")

    def _may_hold_rows(self, file: ArrayFile) -> bool:
        """Unlike a list of classes or a mean, it is as long as the data or shaped like it."""
        lengths = self._lengths.values()
        if file.shape[:1] in ((max(lengths),), (sum(lengths),)):
            return True
        rows = (each.shape[1:] for each in self._firsts.values())
        return len(file.shape) > 1 and file.shape[0] > 1 and file.shape[1:] in rows

    @property
    def row_types(self) -> dict[str, str]:
        """A further source may lack a label that is not stored as an array."""
        types = super().row_types
        return {key: types[key] for key in self._stored}


def rows_in_memory(arrays: Mapping[str, Any]) -> int:
    """Checks a dict of arrays as far as is quick, and returns the least number of rows it has."""
    check_types(arrays)
    names = split_names({name: values.nbytes for name, values in arrays.items()})
    if names is None or len(names.splits) == 1:
        return check_in_memory(arrays)
    splits = names.splits.values()
    return sum(check_in_memory({name: arrays[name] for name in each.values()}) for each in splits)


def _holds_arrays(source: ArraySource) -> bool:
    storage, location = storage_for(source.location), source.location
    return ArraySource.claims(source) and bool(
        storage.stat(location) or storage.is_folder(location)
    )


def _is_narrow(file: ArrayFile) -> bool:
    if not is_storable(file.dtype):
        return len(file.shape) == 1
    width = file.row_bytes // file.dtype.itemsize
    return file.dtype.kind != "c" and file.long_axes < 2 and 0 < width <= _WIDEST_LABEL


def _label_type(column: Cells, can_be_stored: bool) -> LabelType | None:
    """None is for classes, which are then checked as a table's are."""
    if pa.types.is_string(column.type):
        return None
    present = column.drop_null()
    if pa.types.is_fixed_size_list(column.type):
        are_flags = np.isin(pc.list_flatten(present).to_numpy(), (0, 1)).all()
        # Other rows of numbers, such as keypoints, are more exact as the array that they are.
        return "vector" if are_flags or not can_be_stored else "none"
    values = present.to_numpy()
    finite = values[np.isfinite(values)]
    return "float" if (finite % 1).any() or (finite < -1).any() else None
