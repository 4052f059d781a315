"""One .npy file a sample. Such files lie in folders or are named by a table, as images are."""

import dataclasses
import itertools
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, ShardmillError, UsageError
from shardmill.model.blobs import ARRAY, Files
from shardmill.sources.arrays.naming import NPY, are_samples, is_npy
from shardmill.sources.arrays.stacked import ArraySource, check_image_options, named_arrays
from shardmill.sources.columns import choose_image_column
from shardmill.sources.folders.listing import FolderSource
from shardmill.sources.locate import ImageNames
from shardmill.sources.source import Part, Source
from shardmill.sources.table import TableSource, find_images, read_table
from shardmill.spec.options import IMAGES_ONLY, ImageOptions, keys_with
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks, Table
from shardmill.wording import counted, quoted

_IMAGES = ImageNames(has_decoder=False)
_SAMPLED_CELLS = 20
# A folder of arrays may have a few plots in it. One with more images is a folder of images.
_STRAY_IMAGES, _ARRAYS_TO_AN_IMAGE = 10, 5
_TARGET_NAME = r"(?i)(^|[/_. -])(y|gt|seg|masks?|labels?|targets?)([_.\d -][^/]*)?\.npy$"


class ArrayFilesSource(Source):
    """What the two kinds share. With a decoder, the same files are images, and not theirs."""

    has_images = False

    @cached_property
    def names(self) -> ImageNames:
        return ImageNames(has_decoder=False, only=NPY)

    def check_options(self, remarks: Remarks) -> None:
        if isinstance(self.main, ArraySource):
            self.require_present()
            raise UsageError(
                f"{self.location} holds no arrays like those of {self.main.location}. Give a "
                ".npz, or a folder with one .npy file per name."
            )
        for_pictures = {*ImageOptions.model_fields, "mask_column", "masks"}
        refused = (key for key in keys_with(IMAGES_ONLY) if key in for_pictures)
        check_image_options(self, refused, remarks)

    def of_arrays(self, part: Part, remarks: Remarks) -> Part:
        """Makes each row's file its array, unless the features take all theirs from columns."""
        spec, table = self.spec, part.table
        known = {part.image_column, *map(table.find, (*spec.columns, *spec.file_columns))}
        others = [name for name in _array_columns(table) if name not in known]
        if others and not spec.features and spec.columns != ("all",):
            remarks.warnings.append(
                f"{table.location}: the column {others[0]!r} names .npy files too, which are not "
                f"read. To store them, list {{type: array, column: {others[0]}}} among a spec's "
                f"features; to store only their names, give --columns {others[0]!r}."
            )
        is_read = not spec.features or any(each.reads_own_array for each in spec.features.values())
        own = {ARRAY: Files("path")} if is_read or not spec.file_columns else {}
        return dataclasses.replace(part, images={**part.images, **own}, arrays={})


class ArrayFolderSource(ArrayFilesSource, FolderSource):
    def claims(self) -> bool:
        if "decoder" in self.roles or not super().claims():
            return False
        if self.main:
            return isinstance(self.main, ArrayFilesSource)
        if self.spec.array_shape is not None:
            return self._has_arrays()
        if top := list(filter(is_npy, storage_for(self.location).children(self.location))):
            names = [name[:-4] for name in top]
            if not are_samples(names) or named_arrays(self.spec).intersection(names):
                return False
        arrays = images = 0
        for file in self.files():
            arrays += is_npy(paths.name(file))
            if (images := images + _IMAGES.is_image(file)) > _STRAY_IMAGES:
                return False
        return arrays > images * _ARRAYS_TO_AN_IMAGE

    def check(self) -> None:
        self.check_options(Remarks())
        if not self._has_arrays():
            raise DataError(f"{self.location} holds no .npy files, as SOURCE does. Check the path.")

    def read(self, remarks: Remarks) -> Part:
        self.check()
        self.check_options(remarks)
        remarks.notes.append(f"{self.location}: each .npy file is one sample")
        part = super().read(remarks)
        if part.table.listed:
            self._check_for_targets(part.table, part.ids, remarks)
            self._check_for_pairs(part.table, remarks)
        return self.of_arrays(part, remarks)

    def _check_for_targets(self, table: Table, files: Cells, remarks: Remarks) -> None:
        """Speaks up where a file that is called as labels or masks are lies beside others."""
        are_targets = cells.matches(files, _TARGET_NAME)
        if not are_targets.any():
            return
        homes = pc.replace_substring_regex(files, "[^/]*$", "")
        is_mixed = cells.to_flags(pc.is_in(homes, pc.unique(homes.filter(~are_targets))))
        if not len(targets := files.filter(are_targets & is_mixed)):
            return
        shown = quoted(targets[:3].to_pylist())
        is_numbered = cells.matches(files, r"\d").any()
        if table.split_column and not is_numbered and self.spec.array_shape is None:
            raise DataError(
                f"{self.location} seems to hold whole arrays in a folder for each split: {shown}. "
                "Give train's folder as SOURCE, and each other as in --source test=FOLDER."
            )
        remarks.warnings.append(
            f"{self.location}: {counted(len(targets), 'file')} of {len(files):,} may hold labels "
            f"or masks, and each is stored as a sample of its own: {shown}. To pair files, or to "
            "choose among them, give a table that names them as SOURCE."
        )

    def _check_for_pairs(self, table: Table, remarks: Remarks) -> None:
        if "label" not in table.columns or self.spec.classes or self.spec.label_type == "none":
            return
        classes = sorted(pc.unique(table.columns["label"]).to_pylist())
        if sorted(name.casefold() for name in classes) == ["x", "y"]:
            remarks.warnings.append(
                f"{self.location}: the folders {quoted(classes)} are treated as classes. If they "
                "hold inputs and targets, give a table that pairs the files as SOURCE. If they "
                "are classes, list them with --classes."
            )

    def _has_arrays(self) -> bool:
        return any(is_npy(paths.name(file)) for file in self.files())


class ArrayTableSource(ArrayFilesSource, TableSource):
    def claims(self) -> bool:
        """A table that names .npy files, and no images. `TableSource` reports any fault in it."""
        if self.main or "decoder" in self.roles:
            return isinstance(self.main, ArrayFilesSource)
        if self.spec.image_template:
            return self.names.has_extension(self.spec.image_template)
        try:
            table = read_table(self, self.location, Remarks(), head=True)
            return self._names_arrays(table) and not self._finds_images()
        except (ShardmillError, OSError):
            return False

    def read(self, remarks: Remarks, *, head: bool = False) -> Part:
        self.check_options(remarks)
        self.require_present()
        table = read_table(self, self.location, remarks, head=head)
        if self.spec.image_template:
            return self.of_arrays(find_images(self, table, remarks), remarks)
        column = self._path_column(table)
        remarks.notes.append(f"{table.location}: one array per row, from the column {column!r}")
        chosen = dataclasses.replace(
            self, spec=self.spec.model_copy(update={"image_column": column})
        )
        return self.of_arrays(find_images(chosen, table, remarks), remarks)

    def _path_column(self, table: Table) -> str:
        spec = self.spec
        wanted = spec.image_column
        if wanted and self.split:
            wanted = table.find(wanted)
        read = list(filter(None, map(table.find, spec.file_columns)))
        if read and not any(each.reads_own_array for each in (spec.features or {}).values()):
            wanted = wanted or read[0]
        taken = [*read, *filter(None, map(table.find, spec.label_column))]
        return choose_image_column(table, self.names, wanted, taken)

    def _names_arrays(self, table: Table) -> bool:
        wanted = self.spec.image_column
        columns = [table.require(wanted, "--image-column")] if wanted else table.names
        if any(_holds(table.columns[name], _IMAGES) for name in columns):
            return False
        if set(columns).intersection(_array_columns(table)):
            return True
        # The cells may be the files' names without their extension.
        ids = cells.spread(table.text(self._path_column(table)), 3)
        roots = self.searches[0].roots
        files = (paths.join(root, f"{id}.npy") for root, id in itertools.product(roots, ids))
        return any(storage_for(file).stat(file) for file in files)

    def _finds_images(self) -> bool:
        """Whether the table's ids are images' names, without their extension."""
        try:
            part = TableSource(self.location, self.spec, self.exclude, self.roles).check()
        except UsageError:
            return False
        return any(map(_IMAGES.has_extension, cells.spread(part.paths, _SAMPLED_CELLS)))


def _array_columns(table: Table) -> Sequence[str]:
    names = ImageNames(has_decoder=False, only=NPY)
    return [name for name in table.names if _holds(table.columns[name], names)]


def _holds(column: Cells, names: ImageNames) -> bool:
    if column.type not in (pa.string(), pa.large_string()):
        return False
    sample = cells.spread(column, _SAMPLED_CELLS)
    return sum(names.has_extension(cell.strip()) for cell in sample) * 2 > len(sample)
