"""Types the further columns that are stored, each from all of its cells."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.features import precision
from shardmill.sources import numbers
from shardmill.sources.combined import Combined
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks
from shardmill.wording import excerpt

_PLAIN_INTEGER = r"^-?(0|[1-9][0-9]{0,17})$"
_ZERO_PADDED = r"^[+-]?0[0-9]"
# Records hold floats in 32 bits.
_EXACT_IN_FLOAT = 2**24


def stored_column(sources: Combined, name: str, remarks: Remarks) -> Cells:
    """Gives int64, float64 or text; text wherever a number would lose something."""
    table = sources.main
    if table.is_list(name):
        raise UsageError(
            f"{table.location}: the column {name!r} holds lists, which can be stored only as the "
            "label. Leave it out of --columns."
        )
    text = sources.text(name)
    declared = table.columns[name].type
    if table.typed and declared in (pa.string(), pa.large_string()):
        return text
    if pa.types.is_floating(declared) and len(sources.parts) == 1:
        return pc.fill_null(table.columns[name].cast(pa.float64()), np.nan)
    if not pa.types.is_floating(declared) and cells.matches(text, _PLAIN_INTEGER).all():
        return text.cast(pa.int64())  # the common case, in one pass
    numeric = numbers.are_numbers(text)
    if not numeric.all():
        if (numeric & ~cells.matches(text, numbers.MISSING)).sum() > (~numeric).sum():
            at = int(numeric.argmin())
            remarks.warnings.append(
                f"The column {name!r} is mostly numbers, but is stored as text because of "
                f"{excerpt(text[at].as_py())} ({sources.place(at)})."
            )
        return text
    # Elsewhere, "1,5" is as likely a list.
    if not (sources.decimal or sources.decimal_comma) and cells.matches(text, ",").any():
        remarks.warnings.append(
            f"The column {name!r} is stored as text, since its cells hold commas. "
            "If they are numbers, give --decimal comma or --decimal point."
        )
        return text
    spelled = numbers.with_points(text, name, sources)
    typed = _as_numbers(spelled, floats=pa.types.is_floating(declared))
    return text if typed is None else typed


def float64_column(sources: Combined, name: str) -> Cells:
    """Gives numbers wherever the cells are, since the user has said that they are meant so."""
    # Its warnings are about storing text.
    typed = stored_column(sources, name, Remarks())
    if typed.type != pa.string():
        return typed
    if not (numeric := numbers.are_numbers(typed)).all():
        at = int(numeric.argmin())
        raise DataError(
            f"{sources.place(at)}: {name!r} is {excerpt(typed[at].as_py())}, which is no float64. "
            "Mend the cell, or leave it empty."
        )
    return pa.chunked_array([precision.to_numbers(numbers.with_points(typed, name, sources))])


def _as_numbers(text: Cells, *, floats: bool) -> Cells | None:
    missing = cells.matches(text, numbers.MISSING)
    if missing.all() or not (missing | cells.matches(text, precision.NUMBER)).all():
        return None
    if cells.matches(text, _ZERO_PADDED).any():
        return None
    values = precision.to_numbers(text)
    if floats or not (missing | cells.matches(text, numbers.INTEGER)).all():
        return pa.chunked_array([values])
    if missing.any():
        return pa.chunked_array([values]) if np.nanmax(np.abs(values)) < _EXACT_IN_FLOAT else None
    try:
        return pc.utf8_ltrim(text, "+").cast(pa.int64())
    except pa.ArrowInvalid:  # beyond 64 bits
        return None
