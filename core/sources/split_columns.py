"""Reads the column that gives each row's split, and points out unused ones that seem to."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.sources import flags
from shardmill.sources.numbers import whole_number
from shardmill.sources.source import Parts
from shardmill.sources.splitting import FOLD_COLUMNS, GROUP_COLUMN, SPLIT_COLUMNS, SPLITS
from shardmill.spec.options import SplitOptions
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Distinct
from shardmill.tables.table import SPLIT, Remarks, Table
from shardmill.wording import counted, excerpt, first_few, folded, quoted

_NUMBERED_SPLITS = {0: "train", 1: "val", 2: "test"}
_SPLIT_NAME = re.compile(r"\w[\w.-]*")
# AutoML marks a row that has no split yet as UNASSIGNED.
_NO_SPLIT = ("", "unassigned")
# Columns of these names as often say where an image came from.
_VAGUE_COLUMNS = {"set", "subset", "usage", "dataset", "phase"}
_SAY_WHICH = "Write train, val and test in its cells"


def read_splits(parts: Parts, options: SplitOptions, remarks: Remarks) -> Cells:
    table = parts.main
    column = _split_column(table, options)
    given = _column_splits(table, column, options, remarks) if column else None
    return parts.gather(part.split or given for part in parts.each)


def hint_at_unused(table: Table, unused: Sequence[str], options: SplitOptions) -> Iterator[str]:
    """Yields a warning for each unused column that looks as if it should shape the splits."""
    has_splits = _split_column(table, options)
    for column in unused:
        flag = flag_to_honour(table, column)
        if flag and not (has_splits if flag == "--split-column" else options.fold_column):
            yield f"The column {column!r} is unused. To use it, give {flag} {column!r}."
        elif has_splits and flag and (doubt := _doubt_second_flag(table, column, options)):
            yield doubt
        elif GROUP_COLUMN.fullmatch(folded(column)) and (options.splits or options.folds):
            text = table.text(column)
            filled = text.filter(pc.not_equal(text, ""))
            if len(pc.unique(filled)) < len(filled):
                yield (
                    f"Rows share values of {column!r}, and may land in different splits, which "
                    f"inflates validation scores. To keep them together, give --group {column!r}."
                )


def _split_column(table: Table, options: SplitOptions) -> str | None:
    return table.find(options.split_column) if options.split_column else table.split_column


def flag_to_honour(table: Table, column: str) -> str | None:
    """The name makes a column a suspect, and its cells say which option would read them."""
    name, is_flag = folded(column), flags.split_flag(column)
    if not (is_flag or name in SPLIT_COLUMNS | FOLD_COLUMNS):
        return None
    if not (values := flags.first_values(table, column)):
        return None
    if is_flag:
        return "--split-column" if flags.holds_flags(table, column) else None
    if any(word in text.casefold() for text in values for word in ("train", "val", "test")):
        return "--split-column"
    numbers = set(map(whole_number, values))
    if name in FOLD_COLUMNS:
        return "--fold-column"
    if None in numbers:
        return None if name in _VAGUE_COLUMNS else "--split-column"
    if numbers <= _NUMBERED_SPLITS.keys():
        return "--split-column"
    return None if name in _VAGUE_COLUMNS else "--fold-column"


def _doubt_second_flag(table: Table, column: str, options: SplitOptions) -> str | None:
    """Of is_val beside is_test, only one can be the split column."""
    flag, used = flags.split_flag(column), _split_column(table, options)
    if not (flag and used and flags.split_flag(used)):
        return None
    splits = _column_splits(table, used, options, Remarks())
    marked = cells.to_flags(Distinct(table.text(column)).map(flags.answer, pa.bool_()))
    if not (astray := (marked & ~cells.to_flags(pc.equal(splits, flag.yes))).sum()):
        return None
    return (
        f"The column {column!r} is unused, and marks {counted(astray, 'row')} that {used!r} does "
        f"not put into {flag.yes}. Give --split-column one column of train, val and test."
    )


def _column_splits(table: Table, column: str, options: SplitOptions, remarks: Remarks) -> Cells:
    text = table.text(column)
    distinct = Distinct(text)
    filled = [cell for cell in distinct.values if cell.casefold() not in _NO_SPLIT]
    are_answers = all(flags.answer(cell) is not None for cell in filled)
    if flag := flags.split_flag(column) if are_answers else None:
        meaning = {cell: flag.yes if flags.answer(cell) else flag.no for cell in filled}
        remarks.notes.append(f"in {column!r}, yes is {flag.yes} and no is {flag.no}")
    else:
        meaning = {cell: _split_name(cell) for cell in filled}
    for cell in distinct.values:
        if fix := _fix_for(meaning.get(cell), options, is_flag=bool(flag)):
            at = pc.index(text, cell).as_py()
            place = f"column {column!r}"
            if table.listed:
                place = repr(table.columns["image"][at].as_py())
            raise DataError(f"{table.place(at)}, {place}: the split is {excerpt(cell)}. {fix}")
    if not flag:
        if any(whole_number(cell) is not None for cell in meaning):
            remarks.notes.append(f"in {column!r}, 0 is train, 1 is val and 2 is test")
        remarks.warnings.extend(_doubt_reading(column, cells.tally(text), meaning))
    if not (options.split_column or table.listed or column == SPLIT):
        remarks.notes.append(f"{table.location}: splits from the column {column!r}")
    return distinct.map(meaning.get, pa.string())


def _split_name(cell: str) -> str:
    if (number := whole_number(cell)) is not None:
        return _NUMBERED_SPLITS.get(number, cell)
    return SPLITS.get(cell.casefold(), cell)


def _fix_for(split: str | None, options: SplitOptions, *, is_flag: bool) -> str | None:
    if split is None:
        if options.splits or options.has_folds:
            return None
        if is_flag:
            return "Write a yes or a no in every row, such as 1 or 0."
        return "Give the row a split, or assign such rows to splits with --splits."
    if whole_number(split) is not None:
        return (
            "Only 0, 1 and 2 stand for splits. If these are folds, give --fold-column in place "
            "of --split-column; otherwise write train, val and test."
        )
    if not _SPLIT_NAME.fullmatch(split):
        return "A split's name goes into file names: use letters, digits, '_', '.' and '-'."
    return None


def _doubt_reading(column: str, rows: Counter[str], meaning: Mapping[str, str]) -> Iterator[str]:
    """Yields a warning where the documented reading gives splits that nobody would make."""
    sizes: Counter[str] = Counter()
    for cell, split in meaning.items():
        sizes[split] += rows[cell]
    # Rows with no split are dealt, mostly to train.
    train = sizes["train"] + rows.total() - sizes.total()
    outcome = first_few(
        f"{cell!r} is {split} ({counted(rows[cell], 'row')})"
        for cell, split in sorted(meaning.items())
    )
    numbered = [cell for cell in meaning if whole_number(cell) is not None]
    is_lopsided = bool(numbered) and max(sizes.values()) > train
    are_answers = [flags.answer(cell) is not None for cell in meaning]
    if flags.split_flag(column) and any(are_answers):
        yield (
            f"The column {column!r} holds more than yes and no, so its name is ignored: "
            f"{outcome}. Fix the other cells, or write train, val and test in all."
        )
    elif meaning and all(are_answers) and (is_lopsided or len(numbered) < len(meaning)):
        yield (
            f"The column {column!r} holds yes and no, and its name does not say to what: "
            f"{outcome}. {_SAY_WHICH}, or call it is_train, is_val or is_test."
        )
    elif is_lopsided:
        yield (
            f"In the column {column!r}, {outcome}, so train is not the largest split. {_SAY_WHICH}."
            f" If they are folds, give --fold-column {shlex.quote(column)} in its place."
        )
    spellings = Counter(map(folded, sizes))
    if alike := sorted(split for split in sizes if spellings[folded(split)] > 1):
        yield (
            f"In the column {column!r}, these separate splits differ only in case or the like: "
            f"{quoted(alike)}. If they are one split, spell them alike."
        )
