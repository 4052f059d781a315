"""A source to read, and what the table readers must be told of images."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from shardmill.errors import UsageError
from shardmill.sources import names
from shardmill.spec.options import SourceOptions
from shardmill.storage import paths
from shardmill.tables.formats import read_table
from shardmill.tables.table import Remarks, Table
from shardmill.tables.text import Row, TableFile
from shardmill.wording import folded, quoted

_USUAL_COLUMNS = frozenset[str]().union(*names.IMAGE_COLUMNS, *names.LABEL_COLUMNS)


@dataclass(frozen=True)
class Request:
    """A source to read, and what the user has said of it."""

    location: str
    options: SourceOptions
    purpose: Literal["main", "further", "join"] = "main"
    head: bool = False

    def read_table(self, remarks: Remarks) -> Table:
        options = self.options
        template = string.Formatter().parse(options.image_template or "")
        try:
            fields = [field.partition(".")[0] for _, field, _, _ in template if field]
        except ValueError:  # refused with its own message when the template is used
            fields = []
        given = [options.image_column or "", *options.label_column, *options.header, *fields]
        file = TableFile(
            self.location,
            remarks,
            head=self.head,
            is_main=self.purpose == "main",
            encoding=options.encoding,
            delimiter=options.delimiter,
            header=options.header,
            known_names=_USUAL_COLUMNS | {folded(name) for name in given if name},
            path_names={folded(options.image_column or ""), *names.IMAGE_COLUMNS[0]},
            path_column="image",
            extension=names.IMAGE_EXTENSION,
            invent_header=self._invent_header,
        )
        return read_table(file)

    def _invent_header(self, rows: Sequence[Row], width: int) -> list[str]:
        given = self.options.header
        if given and self.purpose != "join" and len(given) == width:
            return list(given)
        if given and self.purpose == "main":
            raise UsageError(
                f"--header has {len(given)} names, but {self.location} has {width} columns: "
                f"{quoted(rows[0], 10)}. Give one name for each."
            )
        columns = [[row[at].strip() for row in rows if at < len(row)] for at in range(width)]
        header = [
            "image" if any(map(names.is_image_name, column)) else "label" for column in columns
        ]
        if "image" not in header:
            header[0] = "image"
        if self.purpose == "join":
            header = [_joined_name(self.location) if name == "label" else name for name in header]
        elif header[0] == "label" and _holds_splits(columns[0], has_label=width > 2):
            header[0] = "split"
        if len(set(header)) < width:
            fix = "Add a header line." if self.purpose == "join" else "Name them with --header."
            raise UsageError(
                f"{self.location} has no header, and what its columns hold is not clear: "
                f"{quoted(rows[0], 10)}. {fix}"
            )
        return header


def _holds_splits(column: Sequence[str], *, has_label: bool) -> bool:
    spellings = {cell.casefold() for cell in column} - {"", "unassigned"}
    # A lone "train" beside the images could be the vehicle.
    return spellings <= names.SPLITS.keys() and (has_label or len(spellings) > 1)


def _joined_name(location: str) -> str:
    """Names a joined column after its file, as in list_eval_partition.txt."""
    stem = paths.name(location).partition(".")[0]
    return next((word for word in ("partition", "identity") if word in stem.lower()), stem)
