"""Tells a header from a title and from data, and names the columns of a table that has none."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from shardmill.errors import UsageError
from shardmill.sources import names
from shardmill.sources.options import SourceOptions
from shardmill.storage import paths
from shardmill.tables.table import quoted

Row = Sequence[str]
Purpose = Literal["main", "further", "join"]

_USUAL_COLUMNS = frozenset[str]().union(*names.IMAGE_COLUMNS, *names.LABEL_COLUMNS)
_MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class Request:
    """A table to read, and what the user has said of it."""

    location: str
    options: SourceOptions
    purpose: Purpose = "main"
    head: bool = False

    def count_column_names(self, row: Row) -> int:
        """Counts the cells that are usual column names, or that an option names."""
        options = self.options
        template = string.Formatter().parse(options.image_template or "")
        try:
            fields = [field.partition(".")[0] for _, field, _, _ in template if field]
        except ValueError:  # refused with its own message when the template is used
            fields = []
        given = [options.image_column or "", *options.label_column, *options.header, *fields]
        expected = _USUAL_COLUMNS | {names.folded(name) for name in given if name}
        return sum(names.folded(cell) in expected for cell in row)


def names_an_image(row: Row) -> bool:
    return any(names.is_image_name(cell.strip()) for cell in row)


def find_header(request: Request, rows: Sequence[Row], width: int) -> tuple[int, bool]:
    """Gives the position of the first row that is no title, and whether it is a header."""
    top = rows[:_MAX_TITLE_ROWS]
    first_image = next((at for at, row in enumerate(top) if _is_data(row, width)), None)
    if request.options.header and request.purpose == "main":
        given = [names.folded(name) for name in request.options.header]
        if [names.folded(cell) for cell in rows[0]][: len(given)] == given:
            return 0, True
        if first_image == 1 and request.count_column_names(rows[0]):
            raise UsageError(
                f"{request.location} has a header of its own: {quoted(rows[0], 10)}. Leave out "
                "--header, and choose columns with --image-column and --label-column."
            )
        return 0, False
    candidates = [at for at, row in enumerate(top[:first_image]) if not _is_title(row, width)]
    if not candidates:
        return first_image or 0, False
    best = max(candidates, key=lambda at: request.count_column_names(rows[at]))
    if request.count_column_names(rows[best]):
        return best, True
    if first_image is not None:
        fullest = max(candidates, key=lambda at: _count_filled(rows[at]))
        return fullest, not _is_like(rows[fullest], rows[first_image:])
    # Names without extensions under no known header. A lone column can only be the images;
    # otherwise the image column must be named, so a data row taken for a header is found out.
    return candidates[0], width > 1 and len(request.options.header) != width


def invent_header(request: Request, rows: Sequence[Row], width: int) -> list[str]:
    """Names the columns of a table that has no header."""
    given = request.options.header
    if given and request.purpose != "join" and len(given) == width:
        return list(given)
    if given and request.purpose == "main":
        raise UsageError(
            f"--header has {len(given)} names, but {request.location} has {width} columns: "
            f"{quoted(rows[0], 10)}. Give one name for each."
        )
    columns = [[row[at].strip() for row in rows if at < len(row)] for at in range(width)]
    header = ["image" if names_an_image(column) else "label" for column in columns]
    if "image" not in header:
        header[0] = "image"
    if request.purpose == "join":
        header = [_joined_name(request.location) if name == "label" else name for name in header]
    elif header[0] == "label" and _holds_splits(columns[0], has_label=width > 2):
        header[0] = "split"
    if len(set(header)) < width:
        fix = "Add a header line." if request.purpose == "join" else "Name them with --header."
        raise UsageError(
            f"{request.location} has no header, and what its columns hold is not clear: "
            f"{quoted(rows[0], 10)}. {fix}"
        )
    return header


def _count_filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_data(row: Row, width: int) -> bool:
    return names_an_image(row) and not (row[0].startswith("# ") and len(row) < width)


def _is_like(row: Row, data: Sequence[Row]) -> bool:
    """Whether a row that names no image is data all the same, with its image's name left out."""
    if len(row) != 2 or len(data[0]) != 2 or list(row) == ["0", "1"]:  # pandas' default header
        return False
    image, label = (0, 1) if names_an_image(data[0][:1]) else (1, 0)
    labels = {each[label] for each in data if len(each) == 2} - {""}
    return not row[image].strip() or row[label] in labels or row[label].isdecimal()


def _is_title(row: Row, width: int) -> bool:
    return width > 1 and _count_filled(row) == 1 and bool(row[0].strip())


def _holds_splits(column: Sequence[str], *, has_label: bool) -> bool:
    spellings = {cell.casefold() for cell in column} - {"", "unassigned"}
    # A lone "train" beside the images could be the vehicle.
    return spellings <= names.SPLITS.keys() and (has_label or len(spellings) > 1)


def _joined_name(location: str) -> str:
    """Names a joined column after its file, as in list_eval_partition.txt."""
    stem = paths.name(location).partition(".")[0]
    return next((word for word in ("partition", "identity") if word in stem.lower()), stem)
