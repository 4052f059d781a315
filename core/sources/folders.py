"""Folders of images: flat, label/file, SPLIT/label/file, or described by metadata files."""

import dataclasses
import os
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.sources import names, roles
from shardmill.sources.request import Request
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.table import Remarks, Table
from shardmill.wording import counted, quoted

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def check_not_empty(folder: str, exclude: Sequence[str]) -> None:
    if next(_walk(folder, exclude), None) is None:
        raise _no_images(folder, [])


def read_folder(request: Request, exclude: Sequence[str], remarks: Remarks) -> Table:
    folder = request.location
    images: list[str] = []
    metadata: list[str] = []
    skipped: list[str] = []
    for file in sorted(_walk(folder, exclude), key=lambda file: (names.composed(file), file)):
        if _is_hidden(file):
            skipped.append(file)
        elif _is_metadata(file):
            metadata.append(file)
        else:
            (images if names.is_image_name(file) else skipped).append(file)
    if skipped:
        remarks.notes.append(
            f"{folder}: skipped {counted(len(skipped), 'file')} (hidden, or not images): "
            + quoted(skipped, 3)
        )
    _check_names(folder, images)
    if metadata:
        return _read_metadata(request, metadata, len(images), remarks)
    if not images:
        raise _no_images(folder, skipped)
    return _read_layout(request, images, remarks)


def _walk(folder: str, exclude: Sequence[str]) -> Iterator[str]:
    inside = _real_folder(folder)
    below = (each for each in map(_real_folder, exclude) if each.startswith(inside))
    excluded = tuple(each for each in below if each != inside)
    files = storage_for(folder).walk(folder)
    return (file for file in files if not (inside + file).startswith(excluded))


def _real_folder(path: str) -> str:
    return paths.join(path if paths.scheme(path) else os.path.realpath(path), "")


def _is_hidden(file: str) -> bool:
    return any(part.startswith(".") or part in _SYSTEM_FOLDERS for part in file.split("/"))


def _is_metadata(file: str) -> bool:
    folder, _, name = file.lower().rpartition("/")
    return name in _METADATA and (not folder or folder in names.SPLITS)


def _check_names(folder: str, images: list[str]) -> None:
    if odd := [file for file in images if file.encode(errors="replace").decode() != file]:
        raise DataError(f"{folder}: some file names are not UTF-8: {quoted(odd)}. Rename them.")


def _no_images(folder: str, others: list[str]) -> DataError:
    held = f", only {quoted(others)}" if others else ""
    return DataError(f"{folder} holds no images{held}. Give a folder of images, or a manifest.")


def _read_layout(request: Request, images: list[str], remarks: Remarks) -> Table:
    folders = [file.split("/")[:-1] for file in images]
    columns = {"image": images}
    unlabelled = None
    tops = {parts[0] for parts in folders if parts}
    has_splits = bool(tops) and all(top.casefold() in names.SPLITS for top in tops)
    if has_splits:
        columns["split"] = splits = [parts[0] if parts else "" for parts in folders]
        folders = [parts[1:] for parts in folders]
        labelled = {split for split, parts in zip(splits, folders, strict=True) if parts}
        unlabelled = np.array([split not in labelled for split in splits])
        remarks.notes.append(f"{request.location}: splits from the folders {quoted(sorted(tops))}")
    if any(folders):
        columns["label"] = [parts[0] if parts else "" for parts in folders]
        options = request.options
        if options.label_type != "none" and options.label_column in ((), ("label",)):
            _check_depth(request.location, images, folders, remarks)
    return Table(
        request.location,
        {
            name: pa.chunked_array([pa.array(each, pa.large_string())])
            for name, each in columns.items()
        },
        typed=True,
        listed=True,
        path_column="image",
        split_column="split" if has_splits else None,
        unlabelled=unlabelled,
    )


def _check_depth(folder: str, images: list[str], below: list[list[str]], remarks: Remarks) -> None:
    """Makes sure that the folders taken for classes are not splits, or a wrapper."""
    deep = [file for file, parts in zip(images, below, strict=True) if len(parts) > 1]
    if not deep:
        return
    classes = sorted({parts[0] for parts in below if parts})
    if len(classes) == 1 or any(name.casefold() in names.SPLITS for name in classes):
        raise DataError(
            f"{folder} is laid out neither as label/file nor as SPLIT/label/file: it holds "
            f"{quoted(deep, 1)}, and the classes would be {quoted(classes)}. Give the folder that "
            "holds the classes as SOURCE and others with --source, or give --label-type none."
        )
    remarks.warnings.append(
        f"{folder}: the classes are the folders {quoted(classes)}, but images lie in further "
        f"folders below them: {quoted(deep, 2)}. If those are the classes, give their parent."
    )


def _read_metadata(request: Request, files: list[str], images: int, remarks: Remarks) -> Table:
    folders = [file.rpartition("/")[0] for file in files]
    if len(set(folders)) < len(files) or ("" in folders and len(files) > 1):
        raise DataError(
            f"{request.location} has metadata files that overlap: {quoted(files)}. "
            "Give the one to use as SOURCE."
        )
    tables = [
        dataclasses.replace(request, location=paths.join(request.location, file)).read_table(
            remarks
        )
        for file in files
    ]
    remarks.notes.append(f"{request.location}: rows from {quoted(files)}")
    if (rows := sum(map(len, tables))) < images and not request.options.mask_column:
        remarks.warnings.append(
            f"{request.location} holds {counted(images, 'image')}, but its metadata has only "
            f"{counted(rows, 'row')}. The other images are left out."
        )
    return tables[0] if folders == [""] else _stack_splits(request, folders, tables)


def _stack_splits(request: Request, folders: list[str], tables: list[Table]) -> Table:
    """Makes one table of each split folder's own, with paths that start at their parent."""
    options = request.options
    parts = []
    for folder, table in zip(folders, tables, strict=True):
        part = {
            name: table.columns[name] if table.is_list(name) else table.raw_text(name)
            for name in table.names
        }
        image = roles.choose_image_column(table, options.image_column)
        for name in filter(None, (image, table.find(options.mask_column or ""))):
            part[name] = pc.replace_substring_regex(table.text(name), "^([^/])", rf"{folder}/\1")
        part["split"] = cells.repeated(folder, len(table), pa.string())
        parts.append(pa.table(part))
    try:
        stacked = pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(
            f"{request.location}: the metadata files disagree ({error}). Make their columns alike."
        ) from None
    # A split whose metadata is only file names, as a test set's often is.
    bare = [part.num_columns == 2 for part in parts]
    return Table(
        request.location,
        dict(zip(stacked.column_names, stacked.columns, strict=True)),
        decimal_comma=any(table.decimal_comma for table in tables),
        split_column="split",
        unlabelled=np.repeat(bare, [len(part) for part in parts]),
    )
