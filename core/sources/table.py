"""A table that names image files. Also joins and masks, which any source of images may have."""

import dataclasses
import functools
import itertools
import string
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError, suggest
from shardmill.model.blobs import Files
from shardmill.model.columns import FILE
from shardmill.sources.columns import IMAGE_COLUMNS, LABEL_COLUMNS, choose_image_column
from shardmill.sources.containers.file_splits import with_file_splits
from shardmill.sources.containers.ids import owners_of
from shardmill.sources.locate import locate
from shardmill.sources.source import Part, Source
from shardmill.sources.splitting import SPLITS
from shardmill.storage import paths
from shardmill.tables import cells, formats, parquet
from shardmill.tables.cells import Cells
from shardmill.tables.joins import join
from shardmill.tables.stacks import read_stack, with_gaps_doubted
from shardmill.tables.table import Remarks, Table
from shardmill.tables.text import Row, TableFile
from shardmill.wording import excerpt, folded, quoted

_USUAL_COLUMNS = frozenset[str]().union(*IMAGE_COLUMNS, *LABEL_COLUMNS)
# What each attribute in a template removes from a path.
_PARTS = {"name": r"^.*[/\\]", "stem": r"^.*[/\\]|\.[^./\\]*$"}


class TableSource(Source):
    def claims(self) -> bool:
        """Any text is a list, whatever the file is called."""
        return True

    def declared_rows(self) -> int:
        return parquet.declared_rows(self.location)

    def require_present(self) -> None:
        if formats.split_member(self.location)[1] is None:
            super().require_present()

    def check(self) -> Part:
        return self.read(Remarks(), head=True)

    def read(self, remarks: Remarks, *, head: bool = False) -> Part:
        self.require_present()
        return find_images(self, read_table(self, self.location, remarks, head=head), remarks)


def read_table(
    source: Source, location: str, remarks: Remarks, *, head: bool = False, is_join: bool = False
) -> Table:
    """Reads a table of the source's, with what the spec says of its columns."""
    if location == source.location and source.matched:
        return _read_matches(source, remarks, head=head)
    spec = source.spec
    template = string.Formatter().parse(spec.image_template or "")
    try:
        fields = [field.partition(".")[0] for _, field, _, _ in template if field]
    except ValueError:  # refused with its own message when the template is used
        fields = []
    given = [spec.image_column or "", *spec.label_column, *spec.header, *fields]
    file = TableFile(
        *formats.split_member(location),
        remarks,
        head=head,
        is_main=not (source.split or is_join),
        encoding=spec.encoding,
        delimiter=spec.delimiter,
        decimal=spec.decimal,
        header=spec.header,
        known_names=_USUAL_COLUMNS | {folded(name) for name in given if name},
        path_names={folded(spec.image_column or ""), *IMAGE_COLUMNS[0]},
        path_column="image",
        extension=source.names.extension,
        invent_header=functools.partial(_invent_header, source, location, is_join),
    )
    return formats.read_table(file)


def _read_matches(source: Source, remarks: Remarks, *, head: bool) -> Table:
    read = functools.partial(read_table, source, head=head)
    files = source.matched[: 1 if head else None]
    stack = read_stack(source.location, files, read, remarks)
    counts = list(map(len, stack.tables))
    table = with_file_splits(source, stack.whole, files, owners_of(counts), remarks)
    # A test set is expected to lack columns.
    starts, is_test = itertools.accumulate(counts, initial=0), table.unlabelled
    pairs = zip(stack.tables, starts, strict=False)
    others = [each for each, at in pairs if is_test is None or not is_test[at]]
    return with_gaps_doubted(table, others)


def find_images(source: Source, table: Table, remarks: Remarks) -> Part:
    """Locates the files that a column or --image-template names."""
    spec, image = source.spec, None
    if spec.image_template:
        ids, used = _render_template(table, spec.image_template)
    else:
        wanted = spec.image_column or spec.leading_column
        if wanted and source.split:
            wanted = table.find(wanted)
        others = (spec.mask_column, *spec.file_columns, *spec.label_column)
        taken = [table.find(name) or "" for name in others if name]
        image = choose_image_column(table, source.names, wanted, taken)
        if not wanted:
            remarks.notes.append(f"{table.location}: images from the column {image!r}")
        ids, used = table.text(image), [image]
    located = locate(table.location, ids, source.searches, "--image-column")
    return Part(table, ids, located, used, image)


def with_joins(source: Source, part: Part, remarks: Remarks, *, head: bool) -> Part:
    table, keys = part.table, part.id_columns
    for location in source.joins:
        other = read_table(source, location, remarks, head=head, is_join=True)
        shared_key = other.find(keys[0]) if len(keys) == 1 and not table.listed else None
        key = choose_image_column(other, source.names, shared_key)
        fresh = [name for name in other.names if name != key and name not in table.columns]
        table = join(table, part.ids, other, key, source.names.extension, head=head)
        remarks.notes.append(f"{other.location}: joined {quoted(fresh)} on {key!r}")
    joined = [name for name in table.columns if name not in part.table.columns]
    return dataclasses.replace(part, table=table, joined=joined)


def with_masks(source: Source, part: Part) -> Part:
    table, mask = part.table, source.spec.mask_column
    if mask:
        mask = table.find(mask) if source.split else table.require(mask, "--mask-column")
    if not mask or part.mask_paths is not None:
        return part
    located = locate(table.location, table.text(mask), source.searches, "--mask-column")
    return dataclasses.replace(part, mask_column=mask, mask_paths=located)


def with_files(source: Source, part: Part) -> Part:
    """Locates the further files that features read, each column's as a blob of the row."""
    table, places = part.table, {}
    for wanted in (name for name in source.spec.file_columns if FILE + name not in part.places):
        name = table.find(wanted) if source.split else table.require(wanted, "a feature")
        given = table.text(name) if name else cells.repeated("", len(table), pa.string())
        places[FILE + wanted] = locate(table.location, given, source.searches, "`column`")
    return dataclasses.replace(
        part,
        places={**part.places, **places},
        images={**part.images, **{name: Files(name) for name in places}},
    )


def _invent_header(
    source: Source, location: str, is_join: bool, rows: Sequence[Row], width: int
) -> list[str]:
    given = () if is_join else source.spec.header
    if given and len(given) == width:
        return list(given)
    if given and not source.split:
        raise UsageError(
            f"--header has {len(given)} names, but {location} has {width} columns: "
            f"{quoted(rows[0], 10)}. Give one name for each."
        )
    columns = [[row[at].strip() for row in rows if at < len(row)] for at in range(width)]
    other = _joined_name(location) if is_join else "label"
    are_paths = [any(map(source.names.has_extension, column)) for column in columns]
    header = ["image" if is_path else other for is_path in are_paths]
    if not any(are_paths):
        header[0] = "image"
    if not is_join and header[0] == "label" and _holds_splits(columns[0], has_label=width > 2):
        header[0] = "split"
    if len(set(header)) < width:
        fix = "Add a header line." if is_join else "Name them with --header."
        raise UsageError(
            f"{location} has no header, and what its columns hold is not clear: "
            f"{quoted(rows[0], 10)}. {fix}"
        )
    return header


def _holds_splits(column: Sequence[str], *, has_label: bool) -> bool:
    spellings = {cell.casefold() for cell in column} - {"", "unassigned"}
    # A lone "train" beside the images could be the vehicle.
    return spellings <= SPLITS.keys() and (has_label or len(spellings) > 1)


def _joined_name(location: str) -> str:
    """Names a joined column after its file, as in list_eval_partition.txt."""
    stem = paths.name(location).partition(".")[0]
    return next((word for word in ("partition", "identity") if word in stem.lower()), stem)


def _render_template(table: Table, template: str) -> tuple[Cells, list[str]]:
    """Gives each row's path, or "" if one of its cells is empty, and the columns used."""
    try:
        parsed = list(string.Formatter().parse(template))
    except ValueError as error:
        raise UsageError(f"--image-template {template!r}: {error}. Pair the braces.") from None
    columns, used = [], []
    for _, field, format_spec, _ in parsed:
        if field is not None:
            name, values = _field(table, field)
            used.append(name)
            columns.append(_formatted(table, values, format_spec) if format_spec else values)
    if not used:
        raise UsageError(
            f"--image-template {template!r} names no column. Put one in braces: '{{id}}.jpg'."
        )

    def render(*batches: Cells) -> Cells:
        filled = (pc.if_else(pc.equal(each, ""), None, each) for each in batches)
        pieces: list[str | Cells] = []
        for literal, field, _, _ in parsed:
            pieces += [literal] if field is None else [literal, next(filled)]
        return pc.fill_null(pc.binary_join_element_wise(*pieces, ""), "")

    return cells.mapped(render, *columns), used


def _field(table: Table, field: str) -> tuple[str, Cells]:
    column, dot, part = field.rpartition(".")
    if table.find(field) or not dot:
        name = table.require(field, "--image-template")
        return name, table.text(name)
    name = table.require(column, "--image-template")
    if part not in _PARTS:
        raise UsageError(f"--image-template: a path has no part {part!r}. {suggest(part, _PARTS)}")
    cut = functools.partial(pc.replace_substring_regex, pattern=_PARTS[part], replacement="")
    return name, cells.mapped(cut, table.text(name))


def _formatted(table: Table, values: Cells, format_spec: str) -> Cells:
    def render(value: str) -> str:
        try:
            return value and format(int(value) if value.isdecimal() else value, format_spec)
        except ValueError:
            raise DataError(
                f"{table.place(pc.index(values, value).as_py())}: {excerpt(value)} does not fit "
                f"the format {format_spec!r}. Fix the cell or --image-template."
            ) from None

    return cells.Distinct(values).map(render, pa.string())
