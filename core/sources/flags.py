"""Columns of yes and no, and what their names say of splits."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.sources.numbers import MISSING, whole_number
from shardmill.tables.table import Table
from shardmill.wording import words_of

_SAMPLE_ROWS = 10_000
_ANSWERS = dict.fromkeys((1, "true", "t", "yes", "y"), True)
_ANSWERS |= dict.fromkeys((0, -1, "false", "f", "no", "n"), False)
_SPLIT_FLAG = re.compile(
    r"(?P<asks>is|in|isin|for|use|usefor|usedfor)?(?P<negated>not|non)?"
    r"((?P<train>train(ing)?)|(?P<test>test(ing)?)|val(id(ation|ate)?)?|dev|eval|holdout|heldout)"
    r"(?P<noun>(image|img|set|data|sample|split|flag|row)s?)?"
)


class SplitFlag(NamedTuple):
    """The splits of the rows that say yes and no. A bare "train" may also be the vehicle."""

    yes: str
    no: str
    is_bare: bool


def answer(cell: str) -> bool | None:
    """Reads a yes or a no. Anything else is None."""
    number = whole_number(cell)
    return _ANSWERS.get(cell.casefold() if number is None else number)


def split_flag(column: str) -> SplitFlag | None:
    """Reads a name such as is_train. Rows that are not for training are the test set."""
    if not (found := _SPLIT_FLAG.fullmatch("".join(words_of(column)))):
        return None
    yes, no = ("train", "test") if found["train"] else ("test" if found["test"] else "val", "train")
    is_bare = not (found["asks"] or found["negated"] or found["noun"])
    return SplitFlag(no, yes, is_bare) if found["negated"] else SplitFlag(yes, no, is_bare)


def first_values(table: Table, column: str) -> set[str] | None:
    """The values in a column's first rows, without the missing ones. None for lists."""
    cells = table.columns[column][:_SAMPLE_ROWS]
    if pa.types.is_nested(cells.type):
        return None
    texts = (str(value).strip() for value in pc.unique(cells).drop_null().to_pylist())
    return {text for text in texts if not re.match(MISSING, text)}


def holds_flags(table: Table, column: str) -> bool:
    """A column that is blank so far may, since findings are often marked only where present."""
    values = first_values(table, column)
    return values is not None and all(answer(text) is not None for text in values)
