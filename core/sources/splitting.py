"""What the rows say of splits: given folds, groups, train-only rows and strata."""

import re
import shlex
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.features.precision import to_numbers
from shardmill.model.rows import GROUP_SEPARATOR
from shardmill.sources.numbers import are_numbers, whole_number, with_points
from shardmill.sources.source import Parts
from shardmill.spec.options import SplitOptions
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Distinct, Flags
from shardmill.tables.table import Remarks
from shardmill.wording import composed, excerpt, quoted

# Folded names.
SPLIT_COLUMNS = {"split", "set", "subset", "partition", "usage", "dataset", "datasplit", "phase"}
FOLD_COLUMNS = {"fold", "folds", "kfold", "foldid", "cvfold"}
GROUP_COLUMN = re.compile(
    "(patient|lesion|subject|person|identity|individual|study|case|video|scene|slide|session"
    "|sequence|group|user|speaker|writer)(id|uid|no|number|name)?"
)

SPLITS = {
    spelling: split
    for split, spellings in {
        "train": ("train", "training"),
        "val": ("val", "valid", "validation", "validate"),
        "test": ("test", "testing"),
    }.items()
    for spelling in spellings
}
UNLABELLED_SPLITS = ("test", "pred", "predict", "prediction", "unlabeled", "unlabelled")
_MAX_FOLD = 999
_MAX_BINS = 10
_ROWS_PER_BIN = 10
# Up to this many whole numbers are taken for categories, such as sites or grades.
_MAX_CATEGORIES = 50


def named_columns(options: SplitOptions) -> Iterator[tuple[str, str]]:
    """Yields each column that a split option names, with the option's flag."""
    stratify = None if options.stratify == "none" else options.stratify
    named = {
        "--split-column": [options.split_column],
        "--fold-column": [options.fold_column],
        "--stratify": [stratify],
        "--group": options.group,
        "--train-only": options.train_only,
    }
    return ((name, flag) for flag, columns in named.items() for name in columns if name)


def read_groups(parts: Parts, options: SplitOptions) -> Cells:
    columns = [parts.text(name) for name in options.group]
    if len(columns) > 1:
        return cells.mapped(
            lambda *each: pc.binary_join_element_wise(*each, GROUP_SEPARATOR), *columns
        )
    return columns[0] if columns else cells.repeated(None, len(parts), pa.string())


def read_train_only(parts: Parts, options: SplitOptions) -> Flags:
    marked = np.zeros(len(parts), np.bool_)
    for name, value in options.train_only.items():
        text = parts.text(name)
        values: list[str] = pc.unique(text).to_pylist()
        if not (same := [each for each in values if _plain(each) == _plain(value)]):
            raise UsageError(
                f"--train-only {name}={value} matches no row of {parts.main.location}. "
                f"Give one of that column's values: {quoted(sorted(values), 20)}."
            )
        marked |= cells.to_flags(pc.is_in(text, value_set=pa.array(same)))
    return marked


def read_folds(parts: Parts, options: SplitOptions, splits: Cells, train_only: Flags) -> Cells:
    if not options.fold_column:
        return cells.repeated(None, len(parts), pa.int32())
    text = parts.text(options.fold_column)
    folds = Distinct(text).map(_fold_number, pa.int32())
    in_train = cells.to_flags(pc.equal(pc.fill_null(splits, "train"), "train"))
    if (lacking := cells.to_flags(pc.is_null(folds)) & in_train & ~train_only).any():
        if pc.all(pc.equal(text, "")).as_py():
            raise DataError(
                f"{parts.main.location} has no folds: its column {options.fold_column!r} is empty. "
                "To make some, give --folds 5 instead of --fold-column."
            )
        at = int(lacking.argmax())
        cell = text[at].as_py()
        rule = shlex.quote(f"{options.fold_column}={cell}")
        raise DataError(
            f"{parts.place(at)}: the fold in {options.fold_column!r} is {excerpt(cell)}. Give a "
            f"whole number from 0 to {_MAX_FOLD}. If such rows are the test set, mark them so in "
            f"a --split-column; to train on them in every fold, give --train-only {rule}."
        )
    return folds


def column_strata(parts: Parts, name: str, remarks: Remarks) -> Cells:
    """Gives a column's values, or their quantile bins if it is continuous."""
    text = parts.text(name)
    if not are_numbers(text).all():
        return text
    values = to_numbers(with_points(text, name, parts))
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) <= (_MAX_BINS if (distinct % 1).any() else _MAX_CATEGORIES):
        return text
    remarks.notes.append(f"{name!r} is continuous, so splits are balanced on its quantiles")
    return bins(values)


def bins(values: np.ndarray) -> Cells:
    """Names each number's quantile bin; null for NaN."""
    finite = np.isfinite(values)
    count = int(np.clip(finite.sum() // _ROWS_PER_BIN, 2, _MAX_BINS))
    shares = np.arange(1, count) / count
    edges = np.quantile(values[finite], shares, method="lower") if finite.any() else shares
    names = pa.array([f"bin {at}" for at in range(count)])
    return cells.collected(
        names.take(pa.array(np.searchsorted(edges, values[span]), mask=~finite[span]))
        for span in cells.spans(len(values))
    )


def _plain(text: str) -> str | int:
    number = None if re.match("0[0-9]", text) else whole_number(text)
    return composed(text) if number is None else number


def _fold_number(text: str) -> int | None:
    number = whole_number(text)
    return number if number is not None and 0 <= number <= _MAX_FOLD else None
