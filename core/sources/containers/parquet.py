"""Parquet files with the images inside, as Hugging Face stores them or as plain bytes."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill.errors import DataError, ShardmillError, UsageError
from shardmill.images.header import sniff_format
from shardmill.model.packed import Packed, Ranges, container_cell
from shardmill.sources.columns import IMAGE_COLUMNS, LABEL_COLUMNS, best_named
from shardmill.sources.containers import ids
from shardmill.sources.containers.columns import (
    PackedColumn,
    choose_image,
    further_columns,
    with_packed,
)
from shardmill.sources.containers.file_splits import with_file_splits
from shardmill.sources.locate import locate
from shardmill.sources.objects.nested import OBJECTS_COLUMN, with_listed_objects
from shardmill.sources.source import ClassNames, Part, Source
from shardmill.sources.table import find_images
from shardmill.storage import Version, files_at_once, map_ahead, storage_for
from shardmill.tables import cells, parquet
from shardmill.tables.cells import Cells, Flags
from shardmill.tables.parquet_pages import value_ranges
from shardmill.tables.table import Remarks, Table, check_cell_lengths
from shardmill.wording import folded, quoted

_BATCH_ROWS = 16
_HEAD_ROWS = 1000


@dataclass(frozen=True)
class ParquetCells(Packed):
    """A column's cells. They are copied out of their pages, unless those are plain."""

    leaf: str

    def in_place(self, path: str, positions: Sequence[int]) -> Ranges | None:
        wanted, found = np.array(positions), []
        with parquet.opened(path) as file, storage_for(path).open(path) as stored:
            number = _leaf_number(file, self.leaf)
            is_required = not file.schema.column(number).max_definition_level
            for group, start, own in _groups_with(file, wanted):
                chunk = file.metadata.row_group(group).column(number)
                if (ranges := value_ranges(stored, chunk, is_required)) is None:
                    return None
                found.append(np.array(ranges, np.int64)[own - start])
        return np.concatenate(found)

    def in_order(self, path: str, positions: Sequence[int]) -> Iterator[bytes | memoryview]:
        wanted = np.array(positions)
        with parquet.opened(path) as file:
            for group, start, _ in _groups_with(file, wanted):
                for values in _batches(file, self.leaf, group):
                    first, last = np.searchsorted(wanted, [start, start + len(values)])
                    for at in (wanted[first:last] - start).tolist():
                        yield memoryview(values[at].as_buffer() or b"")
                    start += len(values)


def _groups_with(file: pq.ParquetFile, positions: Any) -> Iterator[tuple[int, int, Any]]:
    """Yields each row group that has any of the rising positions, its first row's, and those."""
    for group, bounds in enumerate(parquet.group_bounds(file)):
        if len(own := positions[slice(*np.searchsorted(positions, bounds))]):
            yield group, bounds[0], own


def _leaf_number(file: pq.ParquetFile, leaf: str) -> int:
    return [column.path for column in file.schema].index(leaf)


def _batches(file: pq.ParquetFile, leaf: str, group: int) -> Iterator[pa.Array]:
    for batch in file.iter_batches(_BATCH_ROWS, [group], [leaf], use_threads=False):
        values = batch.column(0)
        yield values.flatten()[0] if pa.types.is_struct(values.type) else values


class _File(NamedTuple):
    """One file's columns, without the images' bytes. `absent` marks the rows that have none."""

    version: Version
    rows: pa.Table
    absent: dict[str, Flags]
    class_names: ClassNames


class ParquetSource(Source):
    def claims(self) -> bool:
        """A table that names files is read by those, whatever bytes lie beside them."""
        if not (self.containers and parquet.is_parquet(self.containers[0]) and self._leaves):
            return False
        if self.spec.image_template:
            return False
        if wanted := self.spec.image_column:
            return folded(wanted) in map(folded, self._leaves) or bool(self.split)
        return not self._names_files()

    def declared_rows(self) -> int:
        return parquet.declared_rows(self.containers[0])

    def check(self) -> None:
        choose_image(self, list(self._leaves), "column")

    def read(self, remarks: Remarks) -> Part:
        image = choose_image(self, list(self._leaves), "column")
        used = [image, *further_columns(self, list(self._leaves)).values()]
        threads = max(storage_for(self.containers[0]).concurrency, files_at_once(self.containers))
        files = list(map_ahead(lambda path: self._read_file(path, used), self.containers, threads))
        counts, rows = [len(each.absent[image]) for each in files], self._stacked(files)
        if not sum(counts):
            raise DataError(f"{self.location} has no rows. Give a table with a row for each image.")
        numbered = ids.numbered_rows(self.containers, counts)
        table = self._table(rows, used, numbered, remarks)
        given = _paths(rows, image, sum(counts))
        if given.null_count == len(given) and (named := ids.id_column(table.names)):
            given = table.text(named)
        names = ids.numbered_rows(ids.lasting_names(self, self.containers), counts)
        names, owners = ids.distinct_ids(given, names), ids.owners_of(counts)
        table = dataclasses.replace(table, columns=dict.fromkeys(used, names) | table.columns)
        table = with_file_splits(self, table, self.containers, owners, remarks)
        containers = ids.per_row([container_cell(each.version) for each in files], owners)

        def pack(column: str, path_column: str) -> PackedColumn:
            absent = np.concatenate([each.absent[column] for each in files])
            locator = ParquetCells(path_column, self._leaves[column])
            inside = pc.if_else(absent, None, containers)
            places = locator.places(container=inside, position=ids.positions_in(counts))
            # A cell without bytes stands for the file at its path.
            loose = pc.fill_null(pc.if_else(absent, _paths(rows, column, len(absent)), ""), "")
            found = locate(self.location, loose, self.searches, "") if absent.any() else loose
            names_file = ~cells.is_empty(found)
            return PackedColumn(pc.if_else(names_file, found, numbered), locator, places)

        remarks.notes.append(f"{self.location}: images from the column {image!r}")
        class_names = files[0].class_names
        part = Part(table, names, names, [image], image)
        part = with_packed(self, part, image, list(self._leaves), pack)
        if self.spec.wants:
            return with_listed_objects(self, part, remarks, class_names)
        implied = self._implied(table, class_names)
        return dataclasses.replace(part, class_names=class_names, implied=implied)

    @cached_property
    def _leaves(self) -> dict[str, str]:
        """The path to the bytes in each column of images."""
        leaves = {}
        with parquet.opened(self.containers[0]) as file:
            for field in file.schema_arrow:
                if _is_image_struct(field.type):
                    leaves[field.name] = f"{field.name}.bytes"
                elif _is_binary(field.type) and self._holds_images(file, field.name):
                    leaves[field.name] = field.name
            listed = [f.name for f in file.schema_arrow if _is_image_struct(_item_type(f.type))]
            audio = [name for name, kind in _features(file).items() if _kind(kind) == "Audio"]
        if listed and not leaves and not self._names_files():
            raise DataError(
                f"{self.containers[0]}: the column {listed[0]!r} holds lists of images, and a "
                "record has a fixed number. Make a row of each image, or a column of each."
            )
        return {name: leaf for name, leaf in leaves.items() if name not in audio}

    def _holds_images(self, file: pq.ParquetFile, name: str) -> bool:
        named = [self.spec.image_column, self.spec.mask_column, *self.spec.file_columns]
        first: Any = next(_batches(file, name, 0), []) if file.num_row_groups else []
        starts = [cell.as_py()[:1024] for cell in first if cell.is_valid]
        if any(map(sniff_format, starts)):
            return True
        # Some writers leave paths unmarked as text.
        is_text = all(self.names.has_extension(each.decode(errors="replace")) for each in starts)
        is_meant = name in named or ("decoder" in self.roles and folded(name) in IMAGE_COLUMNS[0])
        return is_meant and not is_text and b"\0" in b"".join(starts)

    def _names_files(self) -> bool:
        with parquet.opened(self.containers[0]) as file:
            fields = (f for f in file.schema_arrow if f.type.num_fields == 0)
            plain = [field.name for field in fields if not _is_binary(field.type)]
            batch = next(file.iter_batches(_HEAD_ROWS, columns=plain, use_threads=False), None)
        try:
            if not (plain and batch):
                return False
            find_images(self, parquet.as_table(self.containers[0], pa.table(batch)), Remarks())
        except ShardmillError:
            return False
        return True

    def _read_file(self, path: str, used: Sequence[str]) -> _File:
        version = Version.of(path)
        with version.reading(), parquet.opened(path) as file:
            schema = file.schema_arrow
            if lacking := [name for name in used if name not in schema.names]:
                raise _disagreement(self.containers[0], path, f"the column {lacking[0]!r}")
            light = [
                f"{field.name}.path" if _is_image_struct(field.type) else field.name
                for field in schema
                if not (_is_binary(field.type) or _is_image_struct(_item_type(field.type)))
            ]
            rows = file.read(light, use_threads=False)
            rows.validate(full=True)
            absent = {name: _absent(file, self._leaves[name]) for name in used}
            return _File(version, rows.replace_schema_metadata(), absent, _class_names(file))

    def _stacked(self, files: Sequence[_File]) -> pa.Table:
        first = files[0]
        for other in files[1:]:
            if other.class_names != first.class_names:
                raise _disagreement(first.version.path, other.version.path, "their classes")
        try:
            return pa.concat_tables([each.rows for each in files], promote_options="permissive")
        except pa.ArrowException as error:
            raise _disagreement(first.version.path, "the others", str(error)) from None

    def _table(self, rows: pa.Table, used: Sequence[str], places: Cells, remarks: Remarks) -> Table:
        """Of the columns that can be stored, and with a spec that wants them the objects."""
        nested = [field.name for field in rows.schema if _is_nested(field.type)]
        if unread := [name for name in self._leaves if name not in used]:
            remarks.warnings.append(
                f"{self.location}: the images in {quoted(unread)} are not stored. Give a mask's "
                "column with --mask-column, and name any other in a feature's `column`."
            )
        left = [name for name in nested if name in self._leaves or not self.spec.wants]
        for name in (name for name in left if name not in self._leaves):
            if not OBJECTS_COLUMN.fullmatch(name):
                remarks.notes.append(f"{self.location}: ignored {name!r}, which is nested")
            elif not self.spec.label_type:
                remarks.warnings.append(
                    f"{self.location}: nothing is stored from the column {name!r}. To store "
                    "its boxes, give --preset detection; to leave them out, give --label-type."
                )
        table = parquet.as_table(self.location, rows.drop_columns(left))
        table = dataclasses.replace(table, place_of=lambda at: places[at].as_py())
        check_cell_lengths(table)
        return table

    def _implied(self, table: Table, class_names: ClassNames) -> dict[str, Any]:
        """The schema says which column has classes."""
        spec = self.spec
        labels = spec.label_column or best_named(table.names, LABEL_COLUMNS)
        declared = [name for name in class_names if name in table.columns]
        if spec.label_type == "none" or len(labels := labels or declared) != 1:
            return {}
        name = table.find(labels[0]) or ""
        implied: dict[str, Any] = {} if name not in declared else {"label_column": (name,)}
        if name in declared and table.is_list(name) and not spec.label_type:
            implied["label_type"] = "multi"
        return implied


def _absent(file: pq.ParquetFile, leaf: str) -> Flags:
    """Reads only the row groups whose statistics do not tell."""
    number = _leaf_number(file, leaf)
    found = [np.zeros(0, np.bool_)]
    for group, (start, end) in enumerate(parquet.group_bounds(file)):
        stated = file.metadata.row_group(group).column(number).statistics
        if stated is not None and stated.has_null_count and stated.null_count in (0, end - start):
            found.append(np.full(end - start, bool(stated.null_count)))
        else:
            found += (cells.to_flags(each.is_null()) for each in _batches(file, leaf, group))
    return np.concatenate(found)


def _paths(rows: pa.Table, column: str, count: int) -> Cells:
    if column not in rows.column_names:
        return cells.repeated(None, count, pa.large_string())
    return pc.struct_field(rows[column], "path").cast(pa.large_string())


def _features(file: pq.ParquetFile) -> dict[str, Any]:
    stated = (file.schema_arrow.metadata or {}).get(b"huggingface", b"{}")
    try:
        return dict(json.loads(stated).get("info", {}).get("features", {}))
    except (ValueError, AttributeError, TypeError) as error:
        raise pa.ArrowInvalid(f"its Hugging Face metadata cannot be read: {error}") from None


def _kind(feature: Any) -> Any:
    return feature.get("_type") if isinstance(feature, dict) else None


def _class_names(file: pq.ParquetFile) -> ClassNames:
    """By column. Those of a field of `objects` are under "objects.FIELD"."""

    def found(name: str, feature: Any) -> Iterator[tuple[str, dict[int, str]]]:
        if _kind(feature) == "ClassLabel":
            names = list(map(str, feature.get("names", ())))
            repeats = {each for each, run in itertools.groupby(sorted(names)) if len([*run]) > 1}
            yield name, {n: f"{s} ({n})" if s in repeats else s for n, s in enumerate(names)}
        elif isinstance(feature, list) and feature:
            yield from found(name, feature[0])
        elif isinstance(_kind(feature), str):
            yield from found(name, feature.get("feature"))
        elif isinstance(feature, dict):
            for field, inner in feature.items():
                yield from found(f"{name}.{field}", inner)

    every = (each for name, feature in _features(file).items() for each in found(name, feature))
    return {name: names for name, names in every if names}


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _is_image_struct(kind: pa.DataType | None) -> bool:
    return isinstance(kind, pa.StructType) and {f.name for f in kind} == {"bytes", "path"}


def _item_type(kind: pa.DataType) -> pa.DataType | None:
    return kind.value_type if isinstance(kind, pa.ListType | pa.LargeListType) else None


def _is_nested(kind: pa.DataType) -> bool:
    return isinstance(_item_type(kind) or kind, pa.StructType | pa.MapType)


def _disagreement(first: str, other: str, about: str) -> UsageError:
    return UsageError(
        f"{first} and {other} differ in {about}. Give a glob that matches one dataset's files."
    )
