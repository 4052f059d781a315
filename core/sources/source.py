"""One source, opened: its table, and where each row's image and mask are."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardmill.errors import UsageError
from shardmill.sources import names, roles
from shardmill.sources.folders import read_folder
from shardmill.sources.locate import below, locate
from shardmill.sources.request import Request
from shardmill.sources.search import Search
from shardmill.sources.template import render_template
from shardmill.storage import paths, storage_for
from shardmill.tables.cells import Cells
from shardmill.tables.joins import join
from shardmill.tables.table import Remarks, Table
from shardmill.wording import quoted


@dataclass(frozen=True, eq=False)
class Source:
    """A table whose images have been located.

    Attributes:
        split: "" for SOURCE itself, and the split's name for a further source.
        own_columns: the table's columns before any join.
        path_columns: those that name the image and the mask.
    """

    split: str
    table: Table
    own_columns: list[str]
    path_columns: list[str]
    image_column: str | None
    mask_column: str | None
    ids: Cells
    paths: Cells
    mask_paths: Cells | None


def open_source(request: Request, split: str, exclude: Sequence[str], remarks: Remarks) -> Source:
    options = request.options
    table = _read(request, exclude, remarks)
    own_columns = table.names
    image, ids, keys = _name_images(request, table, remarks)
    searches = _searches(request, table)
    if table.listed:
        located = below(_folder_of(table), ids)
    else:
        located = locate(table.location, ids, searches, "--image-column")
    for location in () if split else options.join:
        other = dataclasses.replace(request, location=location, purpose="join")
        table = _join(table, ids, keys, other, remarks)
    mask = masks = None
    if wanted := options.mask_column:
        mask = table.find(wanted) if split else table.require(wanted, "--mask-column")
    if mask:
        masks = locate(table.location, table.text(mask), searches, "--mask-column")
    path_columns = [*keys, mask] if mask else keys
    return Source(split, table, own_columns, path_columns, image, mask, ids, located, masks)


def _read(request: Request, exclude: Sequence[str], remarks: Remarks) -> Table:
    location, label = request.location, request.options.label
    storage = storage_for(location)
    is_file = storage.stat(location) is not None
    if not is_file and not storage.is_folder(location):
        raise UsageError(f"There is no file or folder {location}. Check the path.")
    if is_file and names.is_image_name(location):
        row = {"image": paths.name(location)}
        if label is not None and request.purpose == "main":
            row["label"] = str(label)
        columns = {name: pa.chunked_array([[cell]]) for name, cell in row.items()}
        return Table(location, columns, listed=True, path_column="image")
    if label is not None and request.purpose == "main":
        raise UsageError(
            f"--label {label} is for a SOURCE that is one image, and {location} is not. "
            "To choose a table's column, give --label-column."
        )
    return request.read_table(remarks) if is_file else read_folder(request, exclude, remarks)


def _join(table: Table, ids: Cells, keys: list[str], request: Request, remarks: Remarks) -> Table:
    """`keys` are the columns that `ids` were made from."""
    other = request.read_table(remarks)
    shared_key = other.find(keys[0]) if len(keys) == 1 and not table.listed else None
    key = roles.choose_image_column(other, shared_key)
    joined = join(table, ids, other, key, names.IMAGE_EXTENSION, head=request.head)
    fresh = [name for name in joined.columns if name not in table.columns]
    remarks.notes.append(f"{other.location}: joined {quoted(fresh)} on {key!r}")
    return joined


def _name_images(
    request: Request, table: Table, remarks: Remarks
) -> tuple[str | None, Cells, list[str]]:
    """Gives the image column if there is one, each row's id, and the columns that made the ids."""
    options = request.options
    if table.listed:
        if not options.source and (options.images or options.image_template):
            raise UsageError(
                f"{table.location} is no table, so --images and --image-template have no use. "
                "Leave them out, or give the table as SOURCE."
            )
        return "image", table.columns["image"], ["image"]
    if options.image_template:
        return None, *render_template(table, options.image_template)
    wanted = options.image_column
    if wanted and request.purpose == "further":
        wanted = table.find(wanted)
    taken = [
        table.find(name) or "" for name in (options.mask_column, *options.label_column) if name
    ]
    image = roles.choose_image_column(table, wanted, taken)
    if not wanted:
        remarks.notes.append(f"{table.location}: images from the column {image!r}")
    return image, table.text(image), [image]


def _searches(request: Request, table: Table) -> list[Search]:
    """Says where to look: --images, and for a further source then its own folder."""
    own, given = [_folder_of(table)], list(dict.fromkeys(request.options.images))
    if not given:
        choices = [own]
    elif request.purpose == "main":
        choices = [given]
    else:
        choices = [own] if own == [request.location] else [given, own]
    return [Search(table.location, roots, roots_given=bool(given)) for roots in choices]


def _folder_of(table: Table) -> str:
    is_folder = storage_for(table.location).is_folder(table.location)
    return table.location if is_folder else paths.parent(table.location)
