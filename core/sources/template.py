"""Makes image paths from columns, as in '{breed}/{id:06d}.jpg'."""

import string

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError, suggest
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Table
from shardmill.wording import excerpt

# What each attribute removes from a path.
_PARTS = {"name": r"^.*[/\\]", "stem": r"^.*[/\\]|\.[^./\\]*$"}


def render_template(table: Table, template: str) -> tuple[Cells, list[str]]:
    """Gives each row's path, or "" if one of its cells is empty, and the columns used."""
    try:
        parsed = list(string.Formatter().parse(template))
    except ValueError as error:
        raise UsageError(f"--image-template {template!r}: {error}. Pair the braces.") from None
    pieces: list[str | Cells] = []
    used = []
    for literal, field, format_spec, _ in parsed:
        pieces.append(literal)
        if field is not None:
            name, values = _field(table, field)
            used.append(name)
            values = _formatted(table, values, format_spec) if format_spec else values
            pieces.append(pc.if_else(pc.equal(values, ""), None, values))
    if not used:
        raise UsageError(
            f"--image-template {template!r} names no column. Put one in braces: '{{id}}.jpg'."
        )
    return pc.fill_null(pc.binary_join_element_wise(*pieces, ""), ""), used


def _field(table: Table, field: str) -> tuple[str, Cells]:
    column, dot, part = field.rpartition(".")
    if table.find(field) or not dot:
        name = table.require(field, "--image-template")
        return name, table.text(name)
    name = table.require(column, "--image-template")
    if part not in _PARTS:
        raise UsageError(f"--image-template: a path has no part {part!r}. {suggest(part, _PARTS)}")
    return name, pc.replace_substring_regex(table.text(name), _PARTS[part], "")


def _formatted(table: Table, values: Cells, format_spec: str) -> Cells:
    def render(value: str) -> str:
        try:
            return value and format(int(value) if value.isdecimal() else value, format_spec)
        except ValueError:
            raise DataError(
                f"{table.place(pc.index(values, value).as_py())}: {excerpt(value)} does not fit "
                f"the format {format_spec!r}. Mend the cell or --image-template."
            ) from None

    return cells.Distinct(values).map(render, pa.string())
