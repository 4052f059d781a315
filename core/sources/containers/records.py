"""Anybody's TFRecord files. Their records are copied, unless the spec lists new ones' features."""

import dataclasses
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError, suggest
from shardmill.features.base import Field
from shardmill.features.inferred import own_mask_key
from shardmill.model.blobs import IMAGE, MASK, RECORD
from shardmill.model.packed import Places, container_cell
from shardmill.model.schema import Schema
from shardmill.sources.containers import ids, record_keys
from shardmill.sources.containers.columns import (
    PackedColumn,
    choose_image,
    further_columns,
    likeliest_images,
    with_packed,
)
from shardmill.sources.containers.file_splits import with_file_splits
from shardmill.sources.containers.record_files import (
    Frames,
    MaskInRecord,
    Scan,
    columns_of,
    holds_records,
    kept_frames,
    scan_file,
)
from shardmill.sources.containers.record_objects import is_of_objects, with_record_objects
from shardmill.sources.source import Original, Part, Source
from shardmill.spec.model import default_of
from shardmill.spec.options import ImageOptions
from shardmill.storage import files_at_once, map_ahead
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import ID, Remarks, Table
from shardmill.tfrecord.framing import FRAME_OVERHEAD, HEAD_BYTES
from shardmill.wording import counted, folded, quoted

_MAY_BE_PLACES = re.compile(r"(?i)object|b?box|point|landmark|polygon|(^|[^a-z])[xy](min|max|s)?\b")
_GLANCED_FILES = 8


class RecordSource(Source):
    def claims(self) -> bool:
        """By content, of which a glob's first files may have none."""
        return any(map(holds_records, self.containers[:_GLANCED_FILES]))

    def check(self) -> None:
        """Nothing short of all the records tells which keys they have."""

    def read(self, remarks: Remarks) -> Part:
        scans, schema = self._scanned(remarks), Schema()
        for each in scans:
            schema.update(each.schema)
        counts, keys = [len(each.lengths) for each in scans], self._image_keys(schema)
        where = ids.numbered_rows(self.containers, counts)
        columns = {
            key: _single(each) if _is_single(key, schema) else each
            for key, each in columns_of(scans, schema).items()
        }
        # An option can name only what the table has.
        columns |= dict.fromkeys(further_columns(self, keys).values(), where)
        table = Table(self.location, columns, typed=True, place_of=lambda at: where[at].as_py())
        table = self.identified(table, counts, remarks)
        part = Part(table, table.columns[ID], where, [ID], ID)
        if self._keeps_records:
            return self.labelled(
                self._for_copies(part, keys, scans, schema, remarks), schema, remarks
            )
        part = self._for_new_records(part, keys, scans, remarks)
        if self.spec.wants:
            return with_record_objects(self, part, self.class_names, remarks)
        return self.labelled(part, schema, remarks)

    def _scanned(self, remarks: Remarks) -> list[Scan]:
        files, threads = self.containers, files_at_once(self.containers)
        scans = list(map_ahead(lambda path: scan_file(path, self._wants_list), files, threads))
        empty = [self.name_of(each.version.path) for each in scans if not len(each.lengths)]
        if len(empty) == len(scans):
            raise DataError(f"{self.location} holds no records. Check the path.")
        if empty:
            remarks.warnings.append(
                f"{self.location}: there are no records in {quoted(empty, 3)}. If a copy has "
                "failed, make it again; if not, move such files away."
            )
        return scans

    def identified(self, table: Table, counts: Sequence[int], remarks: Remarks) -> Table:
        """Adds the rows' ids and splits."""
        named = ids.id_column(name for name in table.names if not table.is_list(name))
        numbered = ids.numbered_rows(ids.lasting_names(self, self.containers), counts)
        found = ids.distinct_ids(table.text(named) if named else None, numbered)
        table = dataclasses.replace(table, columns={ID: found, **table.columns})
        return with_file_splits(self, table, self.containers, ids.owners_of(counts), remarks)

    def labelled(self, part: Part, schema: Schema, remarks: Remarks) -> Part:
        """Records may have any keys, so one is the label only by its name."""
        spec, table = self.spec, part.table
        keys = [*filter(None, map(table.find, spec.label_column))] or record_keys.label_keys(schema)
        keys = [key for key in keys if key in table.columns]
        implied: dict[str, Any] = {}
        if not (spec.label_column or spec.label_type or spec.join):
            if len(keys) > 1 and (spec.splits or spec.folds) and not spec.stratify:
                raise UsageError(
                    f"{self.location}: any of the keys {quoted(keys)} could be the label that the "
                    "splits are balanced on. Choose with --label-column, or give --label-type none."
                )
            implied["label_type"] = (
                _label_type(table.columns[keys[0]]) if len(keys) == 1 else "none"
            )
        if len(keys) != 1 or "none" in (spec.label_type, implied.get("label_type")):
            remarks.notes.append(f"{self.location}: no labels")
            return dataclasses.replace(part, implied=implied)
        if not spec.label_column:
            remarks.notes.append(f"{self.location}: labels from the key {keys[0]!r}")
            implied["label_column"] = (keys[0],)
        lacking = cells.to_flags(table.columns[keys[0]].is_null())
        expected = table.unlabelled
        damaged = len(table) - schema.kinds.total()
        count = (lacking if expected is None else lacking & ~expected).sum() - damaged
        if count > 0 and not self.split:
            remarks.warnings.append(
                f"{self.location}: {counted(count, 'record')} without {keys[0]!r} will be "
                "unlabelled. If those are a test set, give them with --source."
            )
        names = record_keys.class_names_beside(keys[0], table.columns)
        return dataclasses.replace(
            part,
            table=dataclasses.replace(table, unlabelled=lacking),
            class_names={keys[0]: names} if names else {},
            implied=implied,
        )

    @cached_property
    def image_options(self) -> list[str]:
        """Those that were given, as flags. Without any, no image is touched."""
        spec, keys = self.spec, (*ImageOptions.model_fields, "mask_column")
        given = [key for key in keys if getattr(spec, key) != self.usual(key)]
        return ["--" + key.replace("_", "-") for key in (*given, *sorted(self.roles))]

    def usual(self, key: str) -> Any:
        return default_of(key)

    @property
    def described(self) -> Sequence[Field]:
        """The records' keys, if a dataset.json gives them."""
        return ()

    @property
    def class_names(self) -> dict[int, str]:
        return {}

    def image_among(self, keys: Sequence[str]) -> str:
        return choose_image(self, keys, "key")

    def _wants_list(self, key: str) -> bool:
        spec = self.spec
        named = map(folded, (*spec.label_column, *spec.feature_columns, *spec.columns))
        is_stored = bool(spec.features) and spec.columns == ("all",)
        may_move = bool(spec.wants or spec.resize) and bool(_MAY_BE_PLACES.search(key))
        return is_stored or may_move or folded(key) in named

    def _image_keys(self, schema: Schema) -> list[str]:
        keys, named = record_keys.image_keys(schema), self.spec.image_column
        if "decoder" in self.roles and named in schema.features and named not in keys:
            keys.append(named)
        if not keys and (self.image_options or not self._keeps_records):
            asking = self.image_options[0] if self.image_options else "This spec"
            raise UsageError(
                f"{asking} is for images, and no key of {self.location} holds one in a format "
                "that shardmill knows. Leave it out, or give --decoder with --image-column."
            )
        return keys

    @property
    def _keeps_records(self) -> bool:
        return not self.spec.features and (self.main is None or isinstance(self.main, RecordSource))

    def _for_new_records(
        self, part: Part, keys: list[str], scans: Sequence[Scan], remarks: Remarks
    ) -> Part:
        def pack(key: str, path_column: str) -> PackedColumn:
            blob = {"path": IMAGE, "mask_path": MASK}.get(path_column, path_column)
            locator = Frames(path_column, ((blob, key),))
            return PackedColumn(part.paths, locator, _places(locator, scans))

        image = self.image_among(keys)
        remarks.notes.append(f"{self.location}: images from the key {image!r}")
        return with_packed(self, part, image, keys, pack)

    def _for_copies(
        self, part: Part, keys: list[str], scans: Sequence[Scan], schema: Schema, remarks: Remarks
    ) -> Part:
        spec, image = self.spec, None
        mask = further_columns(self, keys).get(spec.mask_column or "")
        if spec.masks:
            raise UsageError(
                "A mask cannot be added to copied records. With --masks, give a --preset or a spec."
            )
        if spec.mask_column and not mask:
            raise UsageError(
                f"{self.location} has no images in a key {spec.mask_column!r}. "
                + suggest(spec.mask_column, keys)
            )
        # A plain copy need not know which of several keys is the image.
        if self.image_options or spec.image_column or len(likeliest_images(keys)) == 1:
            image = self.image_among(keys)
            remarks.notes.append(f"{self.location}: images from the key {image!r}")
        describing = record_keys.describing_keys(schema, image, part.table.columns) if image else {}
        mask = (mask or own_mask_key(self.described)) if self.image_options else None
        original = Original(
            schema, image, mask, bool(self.image_options), describing, self.described
        )
        locator = kept_frames(image, mask)
        part = dataclasses.replace(
            part, places=_places(locator, scans), original=original, arrays={}
        )
        if not original.is_remade:
            remarks.notes.append(f"{self.location}: the records are copied as they are")
            return dataclasses.replace(part, images={RECORD: locator})
        blobs, masks = {IMAGE: locator, MASK: MaskInRecord()}, part.paths if mask else None
        return dataclasses.replace(part, images=blobs, mask_column=mask, mask_paths=masks)


def _is_single(key: str, schema: Schema) -> bool:
    return schema.features[key].extents["length"][1] == 1 and not is_of_objects(key)


def _single(lists: Cells) -> Cells:
    return pc.list_element(lists, 0)


def _label_type(column: Cells) -> str:
    """Whatever a key holds, its records can be copied."""
    if pa.types.is_floating(column.type):
        return "float" if pc.all(pc.is_finite(column)).as_py() else "none"
    return "none" if column.type == pa.int64() and pc.min(column).as_py() < -1 else "class"


def _places(locator: Frames, scans: Sequence[Scan]) -> Places:
    counts = [len(each.lengths) for each in scans]
    spans = [each.lengths + FRAME_OVERHEAD for each in scans]
    starts = np.concatenate([each.cumsum() - each + HEAD_BYTES for each in spans])
    in_order = np.repeat([not each.is_seekable for each in scans], counts)
    return locator.places(
        container=ids.per_row(
            [container_cell(each.version) for each in scans], ids.owners_of(counts)
        ),
        position=ids.positions_in(counts),
        offset=pa.array(starts, mask=in_order),
        size=np.concatenate(spans) - HEAD_BYTES,
    )
