"""Reads text cells as numbers, with a decimal point or a decimal comma."""

import re

import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.features.precision import NUMBER
from shardmill.sources.combined import Combined
from shardmill.spec.values import DecimalMark
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Mask

# How R, pandas, spreadsheets and databases write a missing number.
MISSING = r"^(?i:|na|n/a|#n/a|<na>|nan|null|none)$"
INTEGER = r"^[+-]?[0-9]+$"
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})(\.0*|,00?)?")
_WITH_COMMA = r"^[+-]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+([eE][+-]?[0-9]+)?$"
_COMMA_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?$"
_POINT_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?$"
_THOUSANDS_SPACE = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_SPACED_THOUSANDS = rf"^[+-]?[1-9][0-9]{{0,2}}({_THOUSANDS_SPACE}[0-9]{{3}})+([.,][0-9]+)?$"


def whole_number(text: str) -> int | None:
    """Reads "3", "03" and "3.0" as 3."""
    if found := _WHOLE.fullmatch(text):
        return int(found[1])
    # As numpy.savetxt writes them.
    if re.fullmatch(r"-?[0-9]\.[0-9]+e\+0[0-9]", text) and float(text).is_integer():
        return int(float(text))
    return None


def are_numbers(text: Cells) -> Mask:
    """Marks the cells that are a number under either decimal mark, or a missing one."""
    forms = (NUMBER, MISSING, _WITH_COMMA, _COMMA_THOUSANDS, _POINT_THOUSANDS)
    return cells.matches(_tidied(text), "|".join(forms))


def with_points(text: Cells, name: str, sources: Combined) -> Cells:
    """Spells a column's numbers with a decimal point and no thousands mark."""
    text = _tidied(text)
    if (sources.decimal or _find_mark(text, name, sources)) == "point":
        return _replace_where(text, _COMMA_THOUSANDS, ",", "")
    return _replace_where(_replace_where(text, _POINT_THOUSANDS, ".", ""), _WITH_COMMA, ",", ".")


def _tidied(text: Cells) -> Cells:
    """Undoes what typesetting does to numbers: a true minus sign, and spaces between thousands."""
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    spaced = pc.match_substring_regex(text, _SPACED_THOUSANDS)
    if not pc.any(spaced).as_py():
        return text
    return pc.if_else(spaced, pc.replace_substring_regex(text, _THOUSANDS_SPACE, ""), text)


def _find_mark(text: Cells, name: str, sources: Combined) -> DecimalMark:
    """Takes the mark from a cell that can be read in only one way."""
    by_point = cells.matches(text, f"{NUMBER}|{_COMMA_THOUSANDS}")
    by_comma = cells.matches(text, f"{INTEGER}|{_WITH_COMMA}|{_POINT_THOUSANDS}")
    if (by_comma & ~by_point).any():
        return "comma"
    # "1.234" is in doubt only in the kind of file that has decimal commas.
    doubtful = by_point & by_comma & cells.matches(text, "[,.]" if sources.decimal_comma else ",")
    if (by_point & ~by_comma).any() or not doubtful.any():
        return "point"
    at = int(doubtful.argmax())
    raise DataError(
        f"{sources.place(at)}, column {name!r}: the mark in {text[at].as_py()!r} could part "
        "decimals or thousands. Give --decimal comma or --decimal point."
    )


def _replace_where(text: Cells, pattern: str, old: str, new: str) -> Cells:
    chosen = pc.match_substring_regex(text, pattern)
    return pc.if_else(chosen, pc.replace_substring(text, old, new), text)
