"""WebDataset: tars in which the members that share a name up to its extension are one sample."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.archives.folders import Archive, ArchiveFolder
from shardmill.archives.members import LINK, Member
from shardmill.errors import DataError, UsageError, suggest
from shardmill.limits import MAX_CELL_CHARACTERS
from shardmill.sources.columns import LABEL_COLUMNS, best_named
from shardmill.sources.containers import ids
from shardmill.sources.containers.file_splits import train_first, with_file_splits, with_splits
from shardmill.sources.folders.captions import CAPTION
from shardmill.sources.folders.checks import split_folders
from shardmill.sources.folders.contents import is_metadata
from shardmill.sources.folders.passed_over import without_clutter
from shardmill.sources.locate import as_paths, require_utf8
from shardmill.sources.source import Part, Source
from shardmill.storage import map_ahead, paths, storage_for, stored_at
from shardmill.storage.pacing import map_if_waiting
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.json_values import DECODER, to_cells
from shardmill.tables.table import Remarks, Table
from shardmill.tables.text import decode_text
from shardmill.wording import printable, quoted

_TEXTS = {"cls": "label", "txt": CAPTION, "json": "json"}
_GLANCED_TARS, _GLANCED_MEMBERS = 8, 300

# A sample's members' names, by their fields.
Fields = dict[str, str]


class _Sample(NamedTuple):
    key: str
    fields: Fields
    cells: dict[str, Any]
    fault: str | None


class WebDatasetSource(Source):
    def claims(self) -> bool:
        """Images in several folders are read as a folder's, unless they have `cls` files."""
        if self.spec.wants or not self._tars or any(map(is_metadata, self._tars[0].members)):
            return False
        firsts = (
            itertools.islice(tar.members, _GLANCED_MEMBERS) for tar in self._tars[:_GLANCED_TARS]
        )
        grouped = (each for names in firsts for each in self._grouped(names).values())
        samples = [each for each in grouped if self._images_among(each)]
        found = Counter(field for each in samples for field in each)
        is_flat = len({paths.parent(name) for each in samples for name in each.values()}) == 1
        telling = {"cls", *self._further_fields, *(_TEXTS if is_flat else ())}
        return any(found[field] * 2 > len(samples) for field in telling)

    @cached_property
    def _tars(self) -> Sequence[Archive]:
        storage = storage_for(self.location)
        if not (isinstance(storage, ArchiveFolder) and storage.path == self.location):
            return ()
        tars = sorted(storage.archives, key=lambda each: train_first(each.version.path))
        return tars if all(each.is_tar for each in tars) else ()

    def check(self) -> None:
        """It has been listed, which is the most of it."""

    def read(self, remarks: Remarks) -> Part:
        doubts, files = Remarks(), [tar.version.path for tar in self._tars]
        by_tar = list(self._read_tars(doubts))
        remarks.warnings.extend(sorted(doubts.warnings)[:1])
        samples, owners = list(itertools.chain(*by_tar)), ids.owners_of(list(map(len, by_tar)))
        homes, own = [files[at] for at in owners], self._own_images(samples)
        # A sample that has no image is missed under its key.
        members = [
            each.fields.get(field, each.key) for each, field in zip(samples, own, strict=True)
        ]
        tars, located = ids.lasting_names(self, files), _located(homes, members)
        in_tars = [f"{tars[at]}/{member}" for at, member in zip(owners, members, strict=True)]
        names = ids.distinct_ids(as_paths(members), as_paths(in_tars))
        described, further = _columns(samples), self._further_images(samples, own, homes, remarks)
        described.pop("image", None)
        columns = {"image": names, **further, **described}
        table = Table(
            self.location, columns, path_column="image", place_of=lambda at: located[at].as_py()
        )
        table = with_file_splits(self, table, files, owners, remarks)
        has_splits = table.split_column or self.split or self.spec.split_column
        if not has_splits and (splits := split_folders(as_paths(members))) is not None:
            remarks.notes.append(f"{self.location}: splits from the members' folders")
            table = with_splits(self, table, splits, remarks)
        remarks.notes.append(
            f"{self.location}: WebDataset samples, with {quoted(list(described), 12)}"
        )
        faults = pa.chunked_array([[each.fault for each in samples]], pa.string())
        implied = self._implied(table, described)
        return Part(table, names, located, ["image"], "image", faults=faults, implied=implied)

    def _grouped(self, names: Iterable[str]) -> dict[str, Fields]:
        """A key ends at the first dot, unless an image and a text differ only in extension."""
        split = {name: name.rpartition(".") for name in without_clutter(list(names))}
        described = {stem for stem, _, field in split.values() if field.lower() in _TEXTS}
        whole = {split[name][0] for name in filter(self.names.is_image, split)} & described
        samples: dict[str, Fields] = defaultdict(dict)
        for name, (key, _, field) in split.items():
            if key not in whole:
                field = paths.name(name).partition(".")[2]
                key = name[: -len(field) - 1]
            if field:
                samples[key][field.lower()] = name
        return samples

    def _images_among(self, fields: Iterable[str]) -> list[str]:
        return [
            field for field in fields if field not in _TEXTS and self.names.is_image(f".{field}")
        ]

    def _read_tars(self, doubts: Remarks) -> Iterator[list[_Sample]]:
        read, tars = partial(self._read_tar, doubts=doubts), self._tars
        threads = stored_at(tars[0].uri).concurrency
        return map_ahead(read, tars, threads) if threads > 1 else map_if_waiting(read, tars)

    def _read_tar(self, tar: Archive, doubts: Remarks) -> list[_Sample]:
        require_utf8(tar.version.path, list(tar.members))
        samples = []
        with stored_at(tar.uri).open(tar.uri) as file:
            for key, fields in self._grouped(tar.members).items():
                found: dict[str, Any] = {}
                fault = None
                for field in filter(_TEXTS.__contains__, fields):
                    try:
                        text = self._text(file, tar.members[fields[field]], fields[field], doubts)
                        found[_TEXTS[field]] = _json_object(text) if field == "json" else text
                    except (ValueError, RecursionError) as error:
                        fault = printable(f"{fields[field]}: {error}")
                samples.append(_Sample(key, fields, found, fault))
        return samples

    def _text(self, file: BinaryIO, member: Member, name: str, doubts: Remarks) -> str:
        if member.method == LINK:
            raise ValueError("it is a link, and links in an archive are not followed")
        if member.size > MAX_CELL_CHARACTERS:
            raise ValueError(f"it is over the limit of {MAX_CELL_CHARACTERS:,} bytes")
        file.seek(member.offset)
        try:
            text = decode_text(name, file.read(member.size), self.spec.encoding, doubts)
        except DataError:
            raise ValueError(f"it is not {self.spec.encoding or 'UTF-8'} text") from None
        return text.decode().strip()

    @property
    def _further_fields(self) -> set[str]:
        return {*filter(None, (self.spec.mask_column, *self.spec.file_columns))}

    def _own_images(self, samples: Sequence[_Sample]) -> list[str]:
        """The field of each sample's image, or "" if it has none."""
        kinds = {
            fields: self._images_among(fields) for fields in {tuple(s.fields) for s in samples}
        }
        every = sorted({field for each in kinds.values() for field in each})
        if (wanted := self.spec.image_column or self.spec.leading_column) and wanted not in every:
            raise UsageError(
                f"{self.location} has no images in a field {wanted!r}. {suggest(wanted, every)}"
            )
        every = [field for field in every if field not in self._further_fields]
        plain = [field for field in every if "." not in field]
        own = {}
        for fields, images in kinds.items():
            images = [
                field for field in images if field in ([wanted] if wanted else plain or every)
            ]
            if len(images) > 1:
                raise UsageError(
                    f"{self.location}: a sample has the images {quoted(images)}. Choose one with "
                    "--image-column, and give a mask's with --mask-column."
                )
            own[fields] = next(iter(images), "")
        return [own[tuple(each.fields)] for each in samples]

    def _further_images(
        self, samples: Sequence[_Sample], own: Sequence[str], homes: Sequence[str], remarks: Remarks
    ) -> dict[str, Cells]:
        """Columns of paths for the fields that the spec names. It warns of the others."""
        others = {f for s, image in zip(samples, own, strict=True) for f in s.fields if f != image}
        named = others & self._further_fields
        if unread := sorted(others - named - _TEXTS.keys()):
            remarks.warnings.append(
                f"{self.location}: nothing is stored from the fields {quoted(unread)}. Give a "
                "mask's with --mask-column, and name any other file's in a feature's `column`."
            )
        return {
            f: _located(homes, [each.fields.get(f, "") for each in samples]) for f in sorted(named)
        }

    def _implied(self, table: Table, described: dict[str, Cells]) -> dict[str, Any]:
        """A column is the label only by its name, and by default the rest are stored."""
        spec, implied = self.spec, dict[str, Any]()
        labels = spec.label_column or best_named(list(described), LABEL_COLUMNS)
        if not (labels or spec.label_type or spec.join):
            implied["label_type"] = "none"
        if not (spec.columns or spec.features):
            used = {"image", *map(table.find, labels if spec.label_type != "none" else ())}
            kept = (name for name in described if name not in used)
            implied["columns"] = tuple(name for name in kept if _is_storable(described[name]))
        return implied


def _json_object(text: str) -> dict[str, Any]:
    value = DECODER.decode(text)
    if "\\u" in text:  # which may be half a character
        json.dumps(value, ensure_ascii=False).encode()
    return value if isinstance(value, dict) else {"json": value}


def _columns(samples: Sequence[_Sample]) -> dict[str, Cells]:
    """`cls` and `txt` win over keys of their columns' names in the JSON."""
    rows = [{**each.cells.pop("json", {}), **each.cells} for each in samples]
    names = sorted({name for row in rows for name in row})
    return {name: to_cells([row.get(name) for row in rows]) for name in names}


def _is_storable(column: Cells) -> bool:
    """Nested lists are left for --columns to ask for, since they may be refused."""
    if isinstance(column.type, pa.ListType):
        return not cells.matches(pc.list_flatten(column), r"^[\[{]").any()
    return not cells.is_empty(column).all()


def _located(tars: Sequence[str], names: Sequence[str]) -> Cells:
    folders = {tar: storage_for(tar) for tar in set(tars)}
    tops = {tar: each.top for tar, each in folders.items() if isinstance(each, ArchiveFolder)}
    pairs = zip(tars, names, strict=True)
    return as_paths([name and paths.join(tar, name.removeprefix(tops[tar])) for tar, name in pairs])
