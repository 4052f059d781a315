"""Finds the image and label columns, where there is one clear candidate."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from shardmill.errors import UsageError
from shardmill.model.columns import LabelType
from shardmill.sources import names
from shardmill.spec.options import SourceOptions
from shardmill.tables import cells
from shardmill.tables.table import Table
from shardmill.wording import quoted

_SAMPLE_ROWS = 100


def choose_image_column(table: Table, wanted: str | None, taken: Collection[str] = ()) -> str:
    if wanted:
        return table.require(wanted, "--image-column")
    if table.path_column:
        return table.path_column
    free = [name for name in table.names if name not in taken]
    with_paths = [name for name in free if _holds_image_names(table, name)]
    candidates = _best_named(with_paths or free, names.IMAGE_COLUMNS) or with_paths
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


def choose_labels(
    table: Table, options: SourceOptions, free: Sequence[str], joined: Sequence[str]
) -> tuple[LabelType, tuple[str, ...]]:
    """Gives the label's type and columns. `free` are the table's own columns that have no role."""
    if options.label_type == "none":
        return "none", ()
    if options.label_column:
        columns = tuple(table.require(name, "--label-column") for name in options.label_column)
    else:
        columns = _find_labels(table, options, free, joined)
    if not columns:
        return "none", ()
    if len(columns) > 1 and options.label_type != "vector":
        raise UsageError(
            f"--label-column names several columns, {quoted(columns)}. "
            "Give --label-type vector to store them as one label, or name one."
        )
    if table.is_list(columns[0]) and options.label_type not in ("multi", "vector"):
        raise UsageError(
            f"{table.location}: the column {columns[0]!r} holds lists. Give --label-type multi "
            "if they are classes, or --label-type vector if they are scores."
        )
    return options.label_type or "class", columns


def usual_label_columns(columns: Sequence[str]) -> list[str]:
    return _best_named(columns, names.LABEL_COLUMNS)


def _find_labels(
    table: Table, options: SourceOptions, free: Sequence[str], joined: Sequence[str]
) -> tuple[str, ...]:
    candidates = usual_label_columns(free) or usual_label_columns(joined)
    if not candidates:
        stored = [table.find(name) for name in options.columns]
        candidates = [name for name in free if name not in stored and not _has_other_use(name)]
        if options.label_type == "vector" and candidates:
            return tuple(candidates)
        if not options.label_type and (options.mask_column or not candidates):
            return ()
    if len(candidates) == 1:
        return (candidates[0],)
    raise UsageError(
        f"{table.location}: no one column is clearly the label among "
        f"{quoted(candidates or table.names, 45)}. Choose with --label-column, or give "
        "--label-type vector for a label across columns, or --label-type none."
    )


def _has_other_use(column: str) -> bool:
    name = names.folded(column)
    known = {"index", *names.SPLIT_COLUMNS, *names.FOLD_COLUMNS}.union(*names.IMAGE_COLUMNS)
    return name in known or bool(names.GROUP_COLUMN.fullmatch(name))


def _best_named(columns: Sequence[str], tiers: Sequence[set[str]]) -> list[str]:
    found = ([name for name in columns if names.folded(name) in tier] for tier in tiers)
    return next(filter(None, found), [])


def _holds_image_names(table: Table, name: str) -> bool:
    column = table.columns[name]
    if column.type not in (pa.string(), pa.large_string()):
        return False
    sample = cells.spread(column[:_SAMPLE_ROWS], _SAMPLE_ROWS)
    return sum(names.is_image_name(cell.strip()) for cell in sample) * 2 > len(sample)
