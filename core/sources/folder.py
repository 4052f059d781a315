"""A folder of images: flat, label/file, SPLIT/label/file, or with metadata. Or just one image."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.sources.columns import choose_image_column
from shardmill.sources.locate import below, real_folder
from shardmill.sources.source import Part, Source
from shardmill.sources.splitting import SPLITS
from shardmill.sources.table import find_images, read_table
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.table import Remarks, Table
from shardmill.wording import composed, counted, quoted

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


class FolderSource(Source):
    def claims(self) -> bool:
        storage = storage_for(self.location)
        return storage.is_folder(self.location) and not storage.stat(self.location)

    @property
    def folder(self) -> str:
        return self.location

    def files(self) -> Iterator[str]:
        """Every file's path below the folder, in any order."""
        inside = real_folder(self.location)
        within = (each for each in map(real_folder, self.exclude) if each.startswith(inside))
        excluded = tuple(each for each in within if each != inside)
        files = storage_for(self.location).walk(self.location)
        return (file for file in files if not (inside + file).startswith(excluded))

    def check(self) -> None:
        if next(self.files(), None) is None:
            raise _no_images(self.location, [])

    def read(self, remarks: Remarks) -> Part:
        folder = self.location
        images: list[str] = []
        metadata: list[str] = []
        skipped: list[str] = []
        for file in sorted(self.files(), key=lambda file: (composed(file), file)):
            if _is_hidden(file):
                skipped.append(file)
            elif _is_metadata(file):
                metadata.append(file)
            else:
                (images if self.names.is_image(file) else skipped).append(file)
        if not images and not metadata:
            images = [f for f in skipped if self.names.is_rare_image(f) and not _is_hidden(f)]
            skipped = sorted(set(skipped).difference(images))
        if skipped:
            remarks.notes.append(
                f"{folder}: skipped {counted(len(skipped), 'file')} (hidden, or not images): "
                + quoted(skipped, 3)
            )
        if odd := [file for file in images if file.encode(errors="replace").decode() != file]:
            raise DataError(f"{folder}: some file names are not UTF-8: {quoted(odd)}. Rename them.")
        if metadata:
            return find_images(self, _read_metadata(self, metadata, len(images), remarks), remarks)
        if not images:
            raise _no_images(folder, skipped)
        return _listed(self, _read_layout(self, images, remarks))


class ImageSource(Source):
    def claims(self) -> bool:
        return self.names.has_extension(self.location) or self.names.is_rare_image(self.location)

    def check(self) -> Part:
        return self.read(Remarks())

    def read(self, remarks: Remarks) -> Part:
        self.require_present()
        row = {"image": paths.name(self.location)}
        if self.spec.label is not None and not self.split:
            row["label"] = str(self.spec.label)
        columns = {name: pa.chunked_array([[cell]]) for name, cell in row.items()}
        return _listed(self, Table(self.location, columns, listed=True, path_column="image"))


def _listed(source: Source, table: Table) -> Part:
    ids = table.columns["image"]
    return Part(table, ids, below(source.folder, ids), ["image"], "image")


def _is_hidden(file: str) -> bool:
    return any(part.startswith(".") or part in _SYSTEM_FOLDERS for part in file.split("/"))


def _is_metadata(file: str) -> bool:
    folder, _, name = file.lower().rpartition("/")
    return name in _METADATA and (not folder or folder in SPLITS)


def _no_images(folder: str, others: list[str]) -> DataError:
    held = f", only {quoted(others)}" if others else ""
    return DataError(f"{folder} holds no images{held}. Give a folder of images, or a manifest.")


def _read_layout(source: Source, images: list[str], remarks: Remarks) -> Table:
    folders = [file.split("/")[:-1] for file in images]
    columns = {"image": images}
    unlabelled = None
    tops = {parts[0] for parts in folders if parts}
    has_splits = bool(tops) and all(top.casefold() in SPLITS for top in tops)
    if has_splits:
        columns["split"] = splits = [parts[0] if parts else "" for parts in folders]
        folders = [parts[1:] for parts in folders]
        labelled = {split for split, parts in zip(splits, folders, strict=True) if parts}
        unlabelled = np.array([split not in labelled for split in splits])
        remarks.notes.append(f"{source.location}: splits from the folders {quoted(sorted(tops))}")
    if any(folders):
        columns["label"] = [parts[0] if parts else "" for parts in folders]
        if source.spec.label_type != "none" and source.spec.label_column in ((), ("label",)):
            _check_depth(source.location, images, folders, remarks)
    return Table(
        source.location,
        {name: pa.chunked_array([each], pa.large_string()) for name, each in columns.items()},
        typed=True,
        listed=True,
        path_column="image",
        split_column="split" if has_splits else None,
        unlabelled=unlabelled,
    )


def _check_depth(folder: str, images: list[str], inner: list[list[str]], remarks: Remarks) -> None:
    """Makes sure that the folders taken for classes are not splits, or a wrapper."""
    deep = [file for file, parts in zip(images, inner, strict=True) if len(parts) > 1]
    if not deep:
        return
    classes = sorted({parts[0] for parts in inner if parts})
    if len(classes) == 1 or any(name.casefold() in SPLITS for name in classes):
        raise DataError(
            f"{folder} is laid out neither as label/file nor as SPLIT/label/file: it holds "
            f"{quoted(deep, 1)}, and the classes would be {quoted(classes)}. Give the folder that "
            "holds the classes as SOURCE and others with --source, or give --label-type none."
        )
    remarks.warnings.append(
        f"{folder}: the classes are the folders {quoted(classes)}, but images lie in further "
        f"folders below them: {quoted(deep, 2)}. If those are the classes, give their parent."
    )


def _read_metadata(source: Source, files: list[str], images: int, remarks: Remarks) -> Table:
    folders = [file.rpartition("/")[0] for file in files]
    if len(set(folders)) < len(files) or ("" in folders and len(files) > 1):
        raise DataError(
            f"{source.location} has metadata files that overlap: {quoted(files)}. "
            "Give the one to use as SOURCE."
        )
    tables = [read_table(source, paths.join(source.location, file), remarks) for file in files]
    remarks.notes.append(f"{source.location}: rows from {quoted(files)}")
    has_further_files = source.spec.mask_column or source.spec.file_columns
    if (rows := sum(map(len, tables))) < images and not has_further_files:
        remarks.warnings.append(
            f"{source.location} holds {counted(images, 'image')}, but its metadata has only "
            f"{counted(rows, 'row')}. The other images are left out."
        )
    return tables[0] if folders == [""] else _stack_splits(source, folders, tables)


def _stack_splits(source: Source, folders: list[str], tables: list[Table]) -> Table:
    """Makes one table of each split folder's own, with paths that start at their parent."""
    parts = []
    for folder, table in zip(folders, tables, strict=True):
        part = {
            name: table.columns[name] if table.is_list(name) else table.raw_text(name)
            for name in table.names
        }
        image = choose_image_column(table, source.names, source.spec.image_column)
        others = (source.spec.mask_column or "", *source.spec.file_columns)
        for name in filter(None, {image, *map(table.find, others)}):
            part[name] = pc.replace_substring_regex(table.text(name), "^([^/])", rf"{folder}/\1")
        part["split"] = cells.repeated(folder, len(table), pa.string())
        parts.append(pa.table(part))
    try:
        stacked = pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(
            f"{source.location}: the metadata files disagree ({error}). Make their columns alike."
        ) from None
    # A split whose metadata is only file names, as a test set's often is.
    bare = [part.num_columns == 2 for part in parts]
    return Table(
        source.location,
        dict(zip(stacked.column_names, stacked.columns, strict=True)),
        decimal_comma=any(table.decimal_comma for table in tables),
        split_column="split",
        unlabelled=np.repeat(bare, [len(part) for part in parts]),
    )
