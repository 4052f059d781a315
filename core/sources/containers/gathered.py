"""The rows of a user's own pipeline, gathered in the run's folder into one table in one order."""

import dataclasses
import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill import hashing
from shardmill.errors import DataError, UsageError
from shardmill.images.header import sniff_format
from shardmill.model.packed import Packed, container_cell
from shardmill.model.rows import Rows, fetch_rows, seal_table, store_rows, unseal_table
from shardmill.sources.columns import IMAGE_COLUMNS, best_named
from shardmill.sources.containers import ids, saved_names
from shardmill.sources.containers.columns import (
    PackedColumn,
    choose_image,
    further_columns,
    with_packed,
)
from shardmill.sources.containers.memory import plain_cell
from shardmill.sources.locate import locate
from shardmill.sources.objects.nested import has_listed_objects, with_listed_objects
from shardmill.sources.objects.table import with_row_objects
from shardmill.sources.source import Part, Source
from shardmill.sources.table import find_images
from shardmill.storage import Version, paths, storage_for
from shardmill.tables import cells, parquet
from shardmill.tables.table import Remarks, Table, check_cell_lengths
from shardmill.wording import excerpt, folded, quoted

GATHERED, _PLACE = saved_names.GATHERED, saved_names.GATHERED_PLACE

# Before the name of a column whose cells are bytes, for where those were put.
_BYTES = "(bytes) "
_DIGEST = "(digest)"


def weight_of(row: Any) -> int:
    """Roughly the memory that it takes."""
    values = row.values() if isinstance(row, Mapping) else row if isinstance(row, tuple) else ()
    sizes = (len(each) if isinstance(each, bytes | str) else 100 for each in values)
    return 1000 + sum(sizes)


def encoded_row(row: Any) -> dict[str, Any]:
    """Takes a dict, a named tuple or a `beam.Row`."""
    cells = row._asdict() if hasattr(row, "_asdict") else row
    if not (isinstance(cells, Mapping) and all(isinstance(name, str) for name in cells)):
        raise UsageError(
            "WriteDataset takes dicts such as {'image': 'a.jpg', 'label': 'cat'}, and was given "
            f"{excerpt(repr(row))}."
        )
    plain = {name: plain_cell(cells[name]) for name in sorted(cells)}
    # As Hugging Face gives an image that it has not decoded.
    pairs = (
        n for n, each in plain.items() if isinstance(each, dict) and {*each} == {"bytes", "path"}
    )
    return plain | {name: plain[name]["bytes"] or plain[name]["path"] for name in pairs}


def stash_rows(rows: Sequence[Mapping[str, Any]], folder: str) -> Rows:
    """Puts the bytes among their cells into one file, and the rest into another."""
    path, offset = paths.join(folder, uuid.uuid4().hex), 0
    light, places = [], []
    with storage_for(path).create(path) as file:
        for row in rows:
            held = {name: each for name, each in row.items() if isinstance(each, bytes)}
            digests = {name: hashing.digest(data) for name, data in held.items()}
            light.append(own := {name: row[name] for name in row if name not in held})
            own[_DIGEST] = hashing.digest(repr([own, digests]).encode())
            for name, data in held.items():
                place = {"offset": offset, "size": len(data), "digest": digests[name]}
                own[_BYTES + name] = place | {"is_image": bool(sniff_format(data))}
                places.append(own[_BYTES + name])
                offset += file.write(data)
    container = container_cell(Version.of(path))
    for place in places:
        place["container"] = container
    columns = {}
    for name in sorted({name for row in light for name in row}):
        try:
            columns[name] = pa.array([row.get(name) for row in light])
        except (pa.ArrowException, OverflowError) as error:
            raise _mixed(f"{name!r}: {error}") from None
    return store_rows([pa.table(columns)], folder)[0]


def gather_rows(stashed: Iterable[Rows], path: str, home: str) -> bool:
    """Writes the table, unless there are no rows. Their relative paths start at `home`."""
    if not (tables := list(map(fetch_rows, stashed))):
        return False
    try:
        rows = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise _mixed(str(error)) from None
    texts = [f.name for f in rows.schema if f.type in (pa.string(), pa.int64())]
    first = ids.id_column(texts) or next((n for n in ("image", "img") if n in texts), _DIGEST)
    rows = rows.sort_by([(first, "ascending"), (_DIGEST, "ascending")])
    rows = rows.select(sorted(set(rows.column_names) - {_DIGEST}))
    storage_for(path).write(
        path, seal_table(rows.replace_schema_metadata({"home": home})), durable=False
    )
    return True


def _mixed(fault: str) -> DataError:
    return DataError(
        f"The rows of {_PLACE} do not form a table ({fault}). Give each key one type in all rows: "
        "text, a number, a list of those, or an image's bytes."
    )


class GatheredSource(Source):
    def claims(self) -> bool:
        return paths.name(self.location) == GATHERED

    def check(self) -> None:
        """It is written once the pipeline runs."""

    @cached_property
    def _rows(self) -> pa.Table:
        return unseal_table(storage_for(self.location).read(self.location), self.location)

    @property
    def folder(self) -> str:
        return str(self._rows.schema.metadata[b"home"].decode())

    def read(self, remarks: Remarks) -> Part:
        rows, spec = self._rows, self.spec
        packed = {
            n.removeprefix(_BYTES): rows[n] for n in rows.column_names if n.startswith(_BYTES)
        }
        table = parquet.as_table(_PLACE, rows.drop_columns([_BYTES + name for name in packed]))
        check_cell_lengths(table)
        images = [name for name, each in packed.items() if self._holds_images(name, each)]
        further = list(further_columns(self, images).values())
        if set(images) - set(further) and not self._names_files(table, images):
            part = self._of_bytes(table, {name: packed[name] for name in images}, remarks)
        elif further:
            raise UsageError(f"{quoted(further)} holds bytes, so the image has to be bytes too.")
        else:
            part = find_images(self, table, remarks)
        if unread := sorted(packed.keys() - {part.image_column, *further}):
            remarks.warnings.append(
                f"{_PLACE}: the bytes in {quoted(unread)} are not stored. Name a mask's key with "
                "mask_column, and any other image's in a feature's `column`; or leave them out."
            )
        if not spec.wants:
            return part
        if part.images or has_listed_objects(self, part.table):
            return with_listed_objects(self, part, remarks)
        return with_row_objects(self, part, remarks)

    def _holds_images(self, name: str, places: cells.Cells) -> bool:
        spec = self.spec
        named = filter(None, ("image", spec.image_column, spec.mask_column, *spec.file_columns))
        is_seen = pc.any(pc.struct_field(places, "is_image")).as_py()
        return bool(is_seen) or folded(name) in map(folded, named)

    def _names_files(self, table: Table, images: Sequence[str]) -> bool:
        """Whether the image is a path, and the bytes beside it only a thumbnail or the like."""
        spec = self.spec
        if spec.image_template or spec.image_column:
            return folded(spec.image_column or "") not in map(folded, images)
        if best_named(images, IMAGE_COLUMNS[:1]):
            return False
        try:
            find_images(self, table, Remarks())
        except UsageError:
            return False
        return True

    def _of_bytes(self, table: Table, packed: Mapping[str, cells.Cells], remarks: Remarks) -> Part:
        """A row may name a file where others have bytes."""
        image, text = choose_image(self, list(packed), "key"), pa.large_string()
        given = {
            name: table.text(name).cast(text)
            if name in table.columns
            else cells.repeated("", len(packed[name]), text)
            for name in packed
        }
        digests = pc.coalesce(pc.struct_field(packed[image], "digest").cast(text), given[image])
        named = ids.id_column(name for name in table.names if name not in packed)
        names = ids.distinct_ids(table.text(named) if named else None, digests)

        def pack(name: str, path_column: str) -> PackedColumn:
            place = {
                key: pc.struct_field(packed[name], key) for key in ("container", "offset", "size")
            }
            locator = Packed(path_column)
            where = ids.numbered_rows([_PLACE], [len(names)])
            found = pc.if_else(
                pc.is_valid(packed[name]), where, locate(_PLACE, given[name], self.searches, "")
            )
            return PackedColumn(found, locator, locator.places(**place, position=place["offset"]))

        remarks.notes.append(f"{_PLACE}: images from the key {image!r}")
        used = dict.fromkeys([image, *further_columns(self, list(packed)).values()], names)
        table = dataclasses.replace(table, columns=table.columns | used)
        return with_packed(
            self, Part(table, names, names, [image], image), image, list(packed), pack
        )
