"""Settles what each column of SOURCE is for, from the spec and the columns' names."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardmill.errors import UsageError
from shardmill.model.columns import LabelKind
from shardmill.sources import flags, splitting
from shardmill.sources.labels.doubts import doubt_flags
from shardmill.sources.labels.multilabel import cut_cells
from shardmill.sources.locate import ImageNames
from shardmill.sources.source import Part
from shardmill.spec import Spec
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks, Table
from shardmill.wording import folded, quoted

# Folded names. A later set counts only where a table has none of an earlier one.
IMAGE_COLUMNS = (
    {"image", "img", "path", "file", "filename", "filepath", "fname", "imagepath", "imgpath"}
    | {"imagefile", "imagefilename", "imagename", "imgname", "imageid", "imgid"},
    {"images", "files", "paths", "photo", "picture", "name", "id", "idcode", "uri", "url"},
)
LABEL_COLUMNS = (
    {"label", "labels", "class", "target"},
    {"category", "classes", "classname", "classid", "labelname", "labelid", "categoryid"},
)
_SAMPLE_ROWS = 100
_SCORE = re.compile(r"-?(0?[.,]\d+|[01]([.,]0*)?|\d(\.\d+)?[eE]-\d+)")


@dataclass(frozen=True)
class Choices:
    """Columns, by the names that the table gives them.

    Attributes:
        stored: each column to store, by the name that it is stored under.
        unused: the columns that have no role, joined ones too.
        spare: those of them that are the table's own.
    """

    label_type: LabelKind
    labels: tuple[str, ...]
    stored: dict[str, str]
    unused: list[str]
    spare: list[str]

    @property
    def kept_as_numbers(self) -> list[str]:
        """The columns whose numbers go into the records as they are."""
        labels = self.labels if self.label_type in ("vector", "float") else ()
        return list(dict.fromkeys([*labels, *self.stored.values()]))


def choose_image_column(
    table: Table, names: ImageNames, wanted: str | None, taken: Collection[str] = ()
) -> str:
    if wanted:
        return table.require(wanted, "--image-column")
    if table.path_column:
        return table.path_column
    free = [name for name in table.names if name not in taken]
    with_paths = [name for name in free if _holds_image_names(table.columns[name], names)]
    candidates = best_named(with_paths or free, IMAGE_COLUMNS) or with_paths
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise UsageError(
            f"{table.location}: any of the columns {quoted(candidates)} could name the images. "
            "Choose one with --image-column."
        )
    raise UsageError(
        f"{table.location}: none of the columns {quoted(table.names, 45)} clearly names images. "
        "Choose one with --image-column; if that line is data, name the columns with --header."
    )


def choose_columns(main: Part, spec: Spec, remarks: Remarks) -> Choices:
    table = main.table
    for_splits = {table.require(name, flag) for name, flag in splitting.named_columns(spec)}
    files = {main.mask_column, *map(table.find, spec.file_columns)}
    taken = {*main.id_columns, *files, table.split_column, *for_splits}
    # The label may well be what is stratified on, or a folder in the template.
    balanced = table.find(spec.stratify) if spec.stratify else None
    reusable = {balanced, *best_named(table.names, LABEL_COLUMNS)} - {main.image_column, *files}
    free = [name for name in table.names if name not in taken - reusable]
    own = [name for name in free if name not in main.joined]
    joined = [name for name in free if name in main.joined]
    label_type, labels = _choose_labels(table, spec, own, joined)
    if not (spec.label_column or spec.wants) and spec.label_type != "none":
        from_folders = table.listed and labels == ("label",) and "label" in own
        origin = "folder names" if from_folders else f"the column {quoted(labels)}"
        if spec.label is None:
            found = f"labels from {origin}" if labels else "no labels"
            remarks.notes.append(f"{table.location}: {found}")
        remarks.warnings.extend(_doubt_found_labels(table, spec, label_type, labels, own))
    unused = [name for name in table.names if name not in taken and name not in labels]
    spare = [name for name in unused if name not in main.joined]
    if spec.columns == ("all",):
        left_out = {main.image_column, *files, *labels}
        stored = {name: name for name in table.names if name not in left_out}
    else:
        stored = {name: table.require(name, "--columns") for name in spec.columns}
    stored |= {name: table.require(name, "a feature") for name in spec.feature_columns}
    if spec.wants_spare_columns:
        stored |= {name: name for name in spare}
    for name in spec.float64:
        if (own_name := table.require(name, "--float64")) not in stored.values():
            stored[name] = own_name
    return Choices(label_type, labels, stored, unused, spare)


def label_cells(part: Part, name: str, choices: Choices, remarks: Remarks) -> Cells | str:
    """Gives a source's cells for one label column, which a further source may name otherwise."""
    table = part.table
    own_name = table.find(name)
    if own_name is None and len(choices.labels) == 1:
        usual = best_named(table.names, LABEL_COLUMNS)
        own_name = usual[0] if len(usual) == 1 else None
    if part.split and name == choices.labels[0]:
        found = f"labels from {own_name!r}" if own_name else "no labels"
        remarks.notes.append(f"{table.location}: {found}")
    if own_name is None:
        return ""
    text, names = table.raw_text(own_name), part.class_names.get(own_name)
    if not names or choices.label_type not in ("class", "multi"):
        return text
    named, separator = {str(number): name for number, name in names.items()}, cells.ITEM_SEPARATOR
    return cells.Distinct(text).map(
        lambda cell: separator.join(named.get(each, each) for each in cell.split(separator)),
        pa.string(),
    )


def _choose_labels(
    table: Table, spec: Spec, free: Sequence[str], joined: Sequence[str]
) -> tuple[LabelKind, tuple[str, ...]]:
    """Gives the label's type and columns. `free` are the table's own columns that have no role."""
    if spec.wants:
        return "objects", ()
    if spec.label_type == "none":
        return "none", ()
    if spec.label_column:
        columns = tuple(table.require(name, "--label-column") for name in spec.label_column)
    else:
        columns = _find_labels(table, spec, free, joined)
    if not columns:
        return "none", ()
    if len(columns) > 1 and spec.label_type != "vector":
        raise UsageError(
            f"--label-column names several columns, {quoted(columns)}. "
            "Give --label-type vector to store them as one label, or name one."
        )
    if table.is_list(columns[0]) and spec.label_type not in ("multi", "vector"):
        raise UsageError(f"{table.location}: {_advice_for_lists(table, columns[0])}")
    return spec.label_type or "class", columns


def _find_labels(
    table: Table, spec: Spec, free: Sequence[str], joined: Sequence[str]
) -> tuple[str, ...]:
    candidates = best_named(free, LABEL_COLUMNS) or best_named(joined, LABEL_COLUMNS)
    if not candidates:
        stored = [table.find(name) for name in spec.columns]
        candidates = [name for name in free if name not in stored and not _has_other_use(name)]
        if spec.label_type == "vector" and candidates:
            return tuple(candidates)
        if not spec.label_type and (spec.has_masks or spec.file_columns or not candidates):
            return ()
    if len(candidates) == 1:
        return (candidates[0],)
    vector = "--label-type vector"
    if len(marks := _class_flags(table, free)) > 1 and marks != candidates:
        vector += f" --label-column {shlex.quote(','.join(marks))}"
    raise UsageError(
        f"{table.location}: no one column is clearly the label among "
        f"{quoted(candidates or table.names, 45)}. Choose with --label-column, or give "
        f"{vector} for a label across columns, or --label-type none."
    )


def _advice_for_lists(table: Table, column: str) -> str:
    sample = cells.spread(table.text(column), _SAMPLE_ROWS)
    return doubt_flags(column, cut_cells(sample, cells.ITEM_SEPARATOR)) or (
        f"the column {column!r} holds lists. Give --label-type multi if they name classes, or "
        "--label-type vector if they have a number for each class."
    )


def _doubt_found_labels(
    table: Table, spec: Spec, label_type: LabelKind, labels: Sequence[str], free: Sequence[str]
) -> Iterator[str]:
    """Yields warnings where the columns that were left over are not, or not all of, the label."""
    if label_type == "vector" and not best_named(labels, LABEL_COLUMNS):
        stored = [table.find(name) for name in spec.columns]
        marks = _class_flags(table, [name for name in free if name not in stored])
        strays = [name for name in labels if name not in marks and not _holds_scores(table, name)]
        missed = [name for name in marks if name not in labels]
        if len(marks) > 1 and (strays or missed):
            faults = [f"includes {quoted(strays)}"] * bool(strays)
            faults += [f"leaves out {quoted(missed)}"] * bool(missed)
            wanted = [n for n in free if n in marks or (n in labels and n not in strays)]
            yield (
                f"{table.location}: the label seems to be the columns of 0 and 1, but it "
                f"{' and '.join(faults)}. Give --label-column {shlex.quote(','.join(wanted))}, "
                "or name the columns that you mean."
            )
    elif len(labels) == 1 and _is_split_flag(table, labels[0]) and not spec.label_type:
        name = shlex.quote(labels[0])
        yield (
            f"{table.location}: the label is the column {labels[0]!r}, which seems to give the "
            f"splits. If so, give --split-column {name}; if not, give --label-column {name}."
        )


def _class_flags(table: Table, columns: Sequence[str]) -> list[str]:
    """The columns that seem to mark a class each, also one called "person" or "train"."""
    for_splits = splitting.SPLIT_COLUMNS | splitting.FOLD_COLUMNS | {"index", "id"}
    return [
        name
        for name in columns
        if flags.holds_flags(table, name) and folded(name) not in for_splits
        if not (
            _is_split_flag(table, name) or (folded(name).endswith("id") and _has_other_use(name))
        )
    ]


def _is_split_flag(table: Table, column: str) -> bool:
    flag = flags.split_flag(column)
    return flag is not None and not flag.is_bare and flags.holds_flags(table, column)


def _holds_scores(table: Table, column: str) -> bool:
    values = flags.first_values(table, column) or ()
    return not _is_split_flag(table, column) and all(map(_SCORE.fullmatch, values))


def _has_other_use(column: str) -> bool:
    name = folded(column)
    known = {"index", *splitting.SPLIT_COLUMNS, *splitting.FOLD_COLUMNS}.union(*IMAGE_COLUMNS)
    return name in known or bool(splitting.GROUP_COLUMN.fullmatch(name))


def best_named(columns: Sequence[str], tiers: Sequence[set[str]]) -> list[str]:
    found = ([name for name in columns if folded(name) in tier] for tier in tiers)
    return next(filter(None, found), [])


def _holds_image_names(column: Cells, names: ImageNames) -> bool:
    if column.type not in (pa.string(), pa.large_string()):
        return False
    sample = cells.spread(column[:_SAMPLE_ROWS], _SAMPLE_ROWS)
    return sum(names.has_extension(cell.strip()) for cell in sample) * 2 > len(sample)
