"""A folder of images: flat, label/file, SPLIT/label/file, or with metadata. Or just one image."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.archives.folders import ArchiveFolder
from shardmill.errors import DataError
from shardmill.sources import splitting
from shardmill.sources.columns import choose_image_column
from shardmill.sources.folders import checks, masks, naming, passed_over
from shardmill.sources.folders.captions import CAPTION, wants_captions, with_captions
from shardmill.sources.folders.contents import contents_of
from shardmill.sources.folders.naming import Place
from shardmill.sources.labels.classes import given_classes
from shardmill.sources.locate import below, folders_of
from shardmill.sources.source import Part, Source
from shardmill.sources.splitting import SPLITS, UNLABELLED_SPLITS
from shardmill.sources.table import find_images, read_table
from shardmill.spec import Spec
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Distinct
from shardmill.tables.table import Remarks, Table
from shardmill.tables.text import read_text
from shardmill.wording import counted, folded, quoted

# Tiny ImageNet's labels for its one unsorted split: a name, a class and a box on each line.
_VAL_ANNOTATIONS = "/val_annotations.txt"


class FolderSource(Source):
    def claims(self) -> bool:
        storage = storage_for(self.location)
        is_file = not isinstance(storage, ArchiveFolder) and storage.stat(self.location)
        return storage.is_folder(self.location) and not (is_file or self.matched)

    @property
    def folder(self) -> str:
        return self.location

    def files(self) -> Iterator[str]:
        """Every file's path below the folder, in any order."""
        return self.files_in(self.location)

    def check(self) -> None:
        if next(self.files(), None) is None:
            raise _no_images(self.location, [])

    def read(self, remarks: Remarks) -> Part:
        folder = self.location
        images, metadata, skipped = contents_of(folder, self.files(), self.names)
        images = masks.without_masks(self, images)
        if metadata:
            part = find_images(self, _read_metadata(self, metadata, len(images), remarks), remarks)
            part = _with_folder_splits(self, part, remarks)
        elif len(images):
            part = self._read_listing(images, skipped, remarks)
        else:
            raise _no_images(folder, skipped)
        if wants_captions(self) and not part.table.find(CAPTION):
            part = with_captions(self, part, skipped, remarks)
            skipped = [file for file in skipped if not file.lower().endswith(".txt")]
        if skipped:
            remarks.notes.insert(
                0,
                f"{folder}: skipped {counted(len(skipped), 'file')} (hidden, or not images): "
                + quoted(skipped, 3),
            )
        return part

    def _read_listing(self, images: Cells, skipped: list[str], remarks: Remarks) -> Part:
        folders = Distinct(folders_of(images))
        places = _places(self, folders.values)
        is_deep = folders.map(lambda folder: places[folder].is_deep, pa.bool_())
        deep = images.filter(is_deep)
        if doubt := self._doubt_of_masks(images):
            # That explains whatever is odd about the classes, unless they cannot be had at all.
            checks.check_classes(self, deep, places, Remarks())
            remarks.warnings.append(doubt)
        else:
            checks.check_classes(self, deep, places, remarks)
        checks.warn_of_empty_classes(self, places, remarks)
        table = _read_layout(self, images, folders, places, remarks)
        others = passed_over.without_clutter(skipped)
        for file in [each for each in others if each.endswith(_VAL_ANNOTATIONS)]:
            if labelled := _with_val_labels(self, table, file, remarks):
                table = labelled
                others.remove(file)
        passed_over.warn_of_unread(self, table, others, remarks)
        return _listed(self, table)

    def _doubt_of_masks(self, images: Cells) -> str | None:
        if self.spec.has_masks or self.spec.file_columns or not self.has_images:
            return None
        return masks.doubt_of_masks(self.location, images, _declared_classes(self))


class ImageGlobSource(FolderSource):
    """The images that a glob matches, as if its folder held no others."""

    def claims(self) -> bool:
        return any(map(self.names.has_extension, self.matched))

    @property
    def folder(self) -> str:
        return super(FolderSource, self).folder

    def files(self) -> Iterator[str]:
        return map(self.name_of, self.matched)

    def read(self, remarks: Remarks) -> Part:
        return FolderSource.read(dataclasses.replace(self, location=self.folder), remarks)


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


def _no_images(folder: str, others: list[str]) -> DataError:
    held = f", only {quoted(others)}" if others else ""
    return DataError(f"{folder} holds no images{held}. Give a folder or a table of images.")


def _declared_classes(source: Source) -> set[str]:
    return {*(given_classes(source.spec, Remarks()) or ()), *source.known_classes}


def _places(source: Source, folders: Sequence[str]) -> dict[str, Place]:
    places = naming.places(folders, _declared_classes(source), source.split)
    labels = {place.label for place in places.values()} - {""}
    if source.split:
        return places
    literal = naming.literal_places(folders)
    if not labels and _asks_for_label(source.spec):
        return literal
    # A reading that rejects images, where the plain one does not, is no clear one.
    is_labelled = checks.labels_from_folders(source.spec)
    if is_labelled and _has_strays(places) and not _has_strays(literal):
        return literal
    # With --masks, a lone folder is only the images' counterpart of the masks'.
    is_lone = len(labels) == 1 and not any(place.is_deep for place in places.values())
    if source.spec.masks and is_lone and not _asks_for_label(source.spec):
        return {folder: Place(place.split) for folder, place in places.items()}
    return places


def _has_strays(places: Mapping[str, Place]) -> bool:
    """Whether any images lie beside class folders."""
    labelled = {place.split for place in places.values() if place.label}
    return any(place.split in labelled and not place.label for place in places.values())


def _asks_for_label(spec: Spec) -> bool:
    """Whether the options need the folders' names, even if they seem to say nothing."""
    for_splits = (name for name, _ in splitting.named_columns(spec))
    named = {*spec.label_column, *spec.columns, *spec.feature_columns, *for_splits}
    has_classes = spec.label_type not in (None, "none") or spec.classes is not None
    is_named = bool({"label", "all"} & set(map(folded, named))) or spec.wants_spare_columns
    return (is_named or has_classes) and not spec.join


def _read_layout(
    source: Source, images: Cells, folders: Distinct, places: Mapping[str, Place], remarks: Remarks
) -> Table:
    columns = {"image": images}
    unlabelled = None
    if splits := sorted({place.split for place in places.values()} - {""}):
        columns["split"] = folders.map(lambda folder: places[folder].split, images.type)
        labelled = {place.split for place in places.values() if place.label}
        is_bare = folders.map(lambda folder: places[folder].split not in labelled, pa.bool_())
        unlabelled = cells.to_flags(is_bare)
        remarks.notes.append(f"{source.location}: splits from the folders {quoted(splits)}")
    if any(place.label for place in places.values()):
        columns["label"] = folders.map(lambda folder: places[folder].label, images.type)
    return Table(
        source.location,
        columns,
        typed=True,
        listed=True,
        path_column="image",
        split_column="split" if splits else None,
        unlabelled=unlabelled,
    )


def _with_val_labels(source: Source, table: Table, file: str, remarks: Remarks) -> Table | None:
    """Labels the images below the file, if it gives each of them one of the folders' classes."""
    if "label" not in table.columns or not checks.labels_from_folders(source.spec):
        return None
    location = paths.join(source.location, file)
    try:
        lines = read_text(location, source.spec.encoding, Remarks(), head=False).decode()
    except DataError:
        return None
    given = {row[0]: row[1] for row in map(str.split, lines.split("\n")) if len(row) > 1}
    images, labels = table.columns["image"], table.columns["label"]
    is_below = cells.to_flags(pc.starts_with(images, f"{paths.parent(file)}/"))
    in_val = is_below & cells.is_empty(labels)
    found = [given.get(paths.name(image), "") for image in images.filter(in_val).to_pylist()]
    if not found or not set(found) <= set(pc.unique(labels).to_pylist()) - {""}:
        return None
    remarks.notes.append(f"{source.location}: the labels of val from {file!r}")
    labels = pc.replace_with_mask(labels, in_val, pa.array(found, labels.type))
    return dataclasses.replace(table, columns=table.columns | {"label": labels})


def _with_folder_splits(source: Source, part: Part, remarks: Remarks) -> Part:
    """Keeps the split folders below one metadata file apart, unless it has a column for that."""
    table = part.table
    if source.split or checks.has_own_splits(table, source.spec):
        return part
    if (splits := checks.split_folders(part.ids)) is None:
        return part
    is_bare = np.ones(len(table), np.bool_)
    for name in set(table.names) - set(part.id_columns):
        column = table.columns[name]
        is_text = column.type in (pa.string(), pa.large_string())
        is_bare &= cells.is_empty(table.text(name)) if is_text else cells.to_flags(column.is_null())
    # Where a test set's rows are only file names, it is unlabelled.
    filled = pc.unique(splits.filter(~is_bare)).to_pylist()
    unlabelled = cells.Distinct(splits).map(
        lambda split: (
            split not in filled and SPLITS.get(split.casefold(), split) in UNLABELLED_SPLITS
        ),
        pa.bool_(),
    )
    names = sorted(pc.unique(splits).to_pylist())
    remarks.notes.append(f"{source.location}: splits from the folders {quoted(names)}")
    table = dataclasses.replace(
        table,
        columns=table.columns | {"split": splits},
        split_column="split",
        unlabelled=cells.to_flags(unlabelled),
    )
    return dataclasses.replace(part, table=table)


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
