"""Settles what each column of SOURCE is for, from the spec and the columns' names."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shardmill.model.columns import LabelType
from shardmill.sources import roles, splitting
from shardmill.sources.source import Source
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks
from shardmill.wording import quoted

if TYPE_CHECKING:
    from shardmill.spec import Spec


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


def choose_columns(main: Source, spec: "Spec", remarks: Remarks) -> Choices:
    table = main.table
    for_splits = {table.require(name, flag) for name, flag in splitting.named_columns(spec)}
    taken = {*main.path_columns, table.split_column, *for_splits}
    # The label may well be what is stratified on, or a folder in the template.
    balanced = table.find(spec.stratify) if spec.stratify else None
    reusable = {balanced, *roles.usual_label_columns(table.names)} - {main.image_column}
    free = [name for name in table.names if name not in taken - reusable]
    own = [name for name in free if name in main.own_columns]
    joined = [name for name in free if name not in main.own_columns]
    label_type, labels = roles.choose_labels(table, spec, own, joined)
    if not spec.label_column and spec.label_type != "none":
        from_folders = table.listed and labels == ("label",) and "label" in own
        origin = "folder names" if from_folders else f"the column {quoted(labels)}"
        if spec.label is None:
            found = f"labels from {origin}" if labels else "no labels"
            remarks.notes.append(f"{table.location}: {found}")
    unused = [name for name in table.names if name not in taken and name not in labels]
    spare = [name for name in unused if name in main.own_columns]
    if spec.columns == ("all",):
        left_out = {main.image_column, main.mask_column, *labels}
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


def label_cells(source: Source, name: str, choices: Choices, remarks: Remarks) -> Cells | None:
    """Gives a source's cells for one label column, which a further source may name otherwise."""
    table = source.table
    own_name = table.find(name)
    if own_name is None and len(choices.labels) == 1:
        usual = roles.usual_label_columns(table.names)
        own_name = usual[0] if len(usual) == 1 else None
    if source.split and name == choices.labels[0]:
        found = f"labels from {own_name!r}" if own_name else "no labels"
        remarks.notes.append(f"{table.location}: {found}")
    return table.raw_text(own_name) if own_name else None
