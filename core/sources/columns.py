"""Settles what each column of SOURCE is for, from the spec and the columns' names."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardmill.errors import UsageError
from shardmill.model.columns import LabelType
from shardmill.sources import splitting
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


@dataclass(frozen=True)
class Choices:
    """Columns, by the names that the table gives them.

    Attributes:
        stored: each column to store, by the name that it is stored under.
        unused: the columns that have no role, joined ones too.
        spare: those of them that are the table's own.
    """

    label_type: LabelType
    labels: tuple[str, ...]
    stored: dict[str, str]
    unused: list[str]
    spare: list[str]


def choose_image_column(
    table: Table, names: ImageNames, wanted: str | None, taken: Collection[str] = ()
) -> str:
    if wanted:
        return table.require(wanted, "--image-column")
    if table.path_column:
        return table.path_column
    free = [name for name in table.names if name not in taken]
    with_paths = [name for name in free if _holds_image_names(table.columns[name], names)]
    candidates = _best_named(with_paths or free, IMAGE_COLUMNS) or with_paths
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
    reusable = {balanced, *_best_named(table.names, LABEL_COLUMNS)} - {main.image_column}
    free = [name for name in table.names if name not in taken - reusable]
    own = [name for name in free if name not in main.joined]
    joined = [name for name in free if name in main.joined]
    label_type, labels = _choose_labels(table, spec, own, joined)
    if not spec.label_column and spec.label_type != "none":
        from_folders = table.listed and labels == ("label",) and "label" in own
        origin = "folder names" if from_folders else f"the column {quoted(labels)}"
        if spec.label is None:
            found = f"labels from {origin}" if labels else "no labels"
            remarks.notes.append(f"{table.location}: {found}")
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
        usual = _best_named(table.names, LABEL_COLUMNS)
        own_name = usual[0] if len(usual) == 1 else None
    if part.split and name == choices.labels[0]:
        found = f"labels from {own_name!r}" if own_name else "no labels"
        remarks.notes.append(f"{table.location}: {found}")
    return table.raw_text(own_name) if own_name else ""


def _choose_labels(
    table: Table, spec: Spec, free: Sequence[str], joined: Sequence[str]
) -> tuple[LabelType, tuple[str, ...]]:
    """Gives the label's type and columns. `free` are the table's own columns that have no role."""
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
        raise UsageError(
            f"{table.location}: the column {columns[0]!r} holds lists. Give --label-type multi "
            "if they are classes, or --label-type vector if they are scores."
        )
    return spec.label_type or "class", columns


def _find_labels(
    table: Table, spec: Spec, free: Sequence[str], joined: Sequence[str]
) -> tuple[str, ...]:
    candidates = _best_named(free, LABEL_COLUMNS) or _best_named(joined, LABEL_COLUMNS)
    if not candidates:
        stored = [table.find(name) for name in spec.columns]
        candidates = [name for name in free if name not in stored and not _has_other_use(name)]
        if spec.label_type == "vector" and candidates:
            return tuple(candidates)
        if not spec.label_type and (spec.has_masks or spec.file_columns or not candidates):
            return ()
    if len(candidates) == 1:
        return (candidates[0],)
    raise UsageError(
        f"{table.location}: no one column is clearly the label among "
        f"{quoted(candidates or table.names, 45)}. Choose with --label-column, or give "
        "--label-type vector for a label across columns, or --label-type none."
    )


def _has_other_use(column: str) -> bool:
    name = folded(column)
    known = {"index", *splitting.SPLIT_COLUMNS, *splitting.FOLD_COLUMNS}.union(*IMAGE_COLUMNS)
    return name in known or bool(splitting.GROUP_COLUMN.fullmatch(name))


def _best_named(columns: Sequence[str], tiers: Sequence[set[str]]) -> list[str]:
    found = ([name for name in columns if folded(name) in tier] for tier in tiers)
    return next(filter(None, found), [])


def _holds_image_names(column: Cells, names: ImageNames) -> bool:
    if column.type not in (pa.string(), pa.large_string()):
        return False
    sample = cells.spread(column[:_SAMPLE_ROWS], _SAMPLE_ROWS)
    return sum(names.has_extension(cell.strip()) for cell in sample) * 2 > len(sample)
