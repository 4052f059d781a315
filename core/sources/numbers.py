"""Reads text cells as numbers, with a decimal point or a decimal comma, and types columns."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, ShardmillError, UsageError
from shardmill.features.precision import NUMBER, to_numbers
from shardmill.sources.source import Parts
from shardmill.spec.values import DecimalMark
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags
from shardmill.tables.table import Remarks
from shardmill.wording import excerpt

# How R, pandas, spreadsheets and databases write a missing number.
MISSING = r"^(?i:|na|n/a|#n/a|<na>|nan|null|none)$"
INTEGER = r"^[+-]?[0-9]+$"
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})(\.0*|,00?)?")
_WITH_COMMA = r"^[+-]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+([eE][+-]?[0-9]+)?$"
_COMMA_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?$"
_POINT_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?$"
_THOUSANDS_SPACE = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_SPACED_THOUSANDS = rf"^[+-]?[1-9][0-9]{{0,2}}({_THOUSANDS_SPACE}[0-9]{{3}})+([.,][0-9]+)?$"
_PLAIN_INTEGER = r"^-?(0|[1-9][0-9]{0,17})$"
_ZERO_PADDED = r"^[+-]?0[0-9]"
# Records hold floats in 32 bits.
_EXACT_IN_FLOAT = 2**24


def whole_number(text: str) -> int | None:
    """Reads "3", "03" and "3.0" as 3."""
    if found := _WHOLE.fullmatch(text):
        return int(found[1])
    # As numpy.savetxt writes them.
    if re.fullmatch(r"-?[0-9]\.[0-9]+e\+0[0-9]", text) and float(text).is_integer():
        return int(float(text))
    return None


def are_numbers(text: Cells) -> Flags:
    """Marks the cells that are a number under either decimal mark, or a missing one."""
    forms = (NUMBER, MISSING, _WITH_COMMA, _COMMA_THOUSANDS, _POINT_THOUSANDS)
    return cells.matches(_tidied(text), "|".join(forms))


def with_points(text: Cells, name: str, parts: Parts) -> Cells:
    """Spells a column's numbers with a decimal point and no thousands mark."""
    text = _tidied(text)
    if (parts.decimal or _find_mark(text, name, parts)) == "point":
        return _replace_where(text, _COMMA_THOUSANDS, ",", "")
    return _replace_where(_replace_where(text, _POINT_THOUSANDS, r"\.", ""), _WITH_COMMA, ",", ".")


def stored_column(parts: Parts, name: str, remarks: Remarks) -> Cells:
    """Gives int64, float64 or text; text wherever a number would lose something."""
    table = parts.main
    if table.is_list(name):
        raise UsageError(
            f"{table.location}: the column {name!r} holds lists, and a feature wants one value "
            f"of it. Store it with {{type: list, column: {name}}}, or leave it out."
        )
    text = parts.text(name)
    declared = table.columns[name].type
    if table.typed and declared in (pa.string(), pa.large_string()):
        return text
    if pa.types.is_floating(declared) and len(parts.each) == 1:
        return pc.fill_null(table.columns[name].cast(pa.float64()), np.nan)
    if not pa.types.is_floating(declared) and cells.matches(text, _PLAIN_INTEGER).all():
        return cells.as_type(text, pa.int64())  # the common case, in one pass
    numeric = are_numbers(text)
    if not numeric.all():
        if (numeric & ~cells.matches(text, MISSING)).sum() > (~numeric).sum():
            at = int(numeric.argmin())
            remarks.warnings.append(
                f"The column {name!r} is mostly numbers, but is stored as text because of "
                f"{excerpt(text[at].as_py())} ({parts.place(at)})."
            )
        return text
    # Elsewhere, "1,5" is as likely a list.
    if not (parts.decimal or parts.decimal_comma) and cells.matches(text, ",").any():
        remarks.warnings.append(
            f"The column {name!r} is stored as text, since its cells hold commas. "
            "If they are numbers, give --decimal comma or --decimal point."
        )
        return text
    spelled = with_points(text, name, parts)
    typed = _as_numbers(spelled, floats=pa.types.is_floating(declared))
    return text if typed is None else typed


def float64_column(parts: Parts, name: str) -> Cells:
    """Gives numbers wherever the cells are, since the user has said that they are meant so."""
    # Its warnings are about storing text.
    typed = stored_column(parts, name, Remarks())
    if typed.type != pa.string():
        return typed
    if not (numeric := are_numbers(typed)).all():
        at = int(numeric.argmin())
        raise DataError(
            f"{parts.place(at)}: {name!r} is {excerpt(typed[at].as_py())}, which is not a float64. "
            "Fix the cell, or leave it empty."
        )
    return pa.chunked_array([to_numbers(with_points(typed, name, parts))])


def cell_column(parts: Parts, name: str) -> Cells | None:
    """Gives a column as it would be stored, or else as text. None if it has no text either."""
    with contextlib.suppress(ShardmillError):
        return stored_column(parts, name, Remarks())
    with contextlib.suppress(ShardmillError):
        return pc.replace_substring(parts.text(name), cells.ITEM_SEPARATOR, "|")
    return None


def _as_numbers(text: Cells, *, floats: bool) -> Cells | None:
    missing = cells.matches(text, MISSING)
    if missing.all() or not (missing | cells.matches(text, NUMBER)).all():
        return None
    if cells.matches(text, _ZERO_PADDED).any():
        return None
    values = to_numbers(text)
    if floats or not (missing | cells.matches(text, INTEGER)).all():
        return pa.chunked_array([values])
    if missing.any():
        return pa.chunked_array([values]) if np.nanmax(np.abs(values)) < _EXACT_IN_FLOAT else None
    try:
        return pc.utf8_ltrim(text, "+").cast(pa.int64())
    except pa.ArrowInvalid:  # beyond 64 bits
        return None


def _tidied(text: Cells) -> Cells:
    """Undoes what typesetting does to numbers: a true minus sign, and spaces between thousands."""
    text = _replace_where(text, "\N{MINUS SIGN}", "\N{MINUS SIGN}", "-")
    return _replace_where(text, _SPACED_THOUSANDS, _THOUSANDS_SPACE, "")


def _find_mark(text: Cells, name: str, parts: Parts) -> DecimalMark:
    """Takes the mark from a cell that can be read in only one way."""
    by_point = cells.matches(text, f"{NUMBER}|{_COMMA_THOUSANDS}")
    by_comma = cells.matches(text, f"{INTEGER}|{_WITH_COMMA}|{_POINT_THOUSANDS}")
    if (by_comma & ~by_point).any():
        return "comma"
    # "1.234" is in doubt only in the kind of file that has decimal commas.
    doubtful = by_point & by_comma & cells.matches(text, "[,.]" if parts.decimal_comma else ",")
    if (by_point & ~by_comma).any() or not doubtful.any():
        return "point"
    at = int(doubtful.argmax())
    raise DataError(
        f"{parts.place(at)}, column {name!r}: the mark in {text[at].as_py()!r} could separate "
        "decimals or thousands. Give --decimal comma or --decimal point."
    )


def _replace_where(text: Cells, pattern: str, old: str, new: str) -> Cells:
    """`old` is a pattern too."""
    if not (chosen := cells.matches(text, pattern)).any():
        return text
    changed = cells.mapped(lambda batch: pc.replace_substring_regex(batch, old, new), text)
    return cells.replaced(text, chosen, changed)
