"""COCO's JSON: instances, keypoints and captions."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec

from shardmill.errors import DataError
from shardmill.images.instances import Instance, Keypoint, Runs
from shardmill.sources import splitting
from shardmill.sources.folders.captions import CAPTION
from shardmill.sources.numbers import whole_number
from shardmill.sources.objects.coco_images import locate_images
from shardmill.sources.objects.documents import opening, parse_json
from shardmill.sources.objects.gathering import Drawn, Gathering, turned
from shardmill.sources.source import Category, Part, Source
from shardmill.storage import paths, storage_for
from shardmill.tables.json_values import to_text
from shardmill.tables.table import Remarks, machine_memory
from shardmill.tables.text import read_whole
from shardmill.wording import excerpt, folded, quoted

Id = int | float | str
Key = int | str

_SECTION = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_IMAGES = re.compile(rb'"images"\s*:\s*\[')
_ONE_LINE_OF_MANY = re.compile(rb"\{[^\r\n]*\}[^\S\r\n]*[\r\n]\s*\{")
_OF_CAPTIONS = [_IMAGES.pattern, rb'"file_name"', rb'"image_id"', rb'"caption"']
_LOOKED_AT = 1 << 16


class _Category(msgspec.Struct):
    id: Id
    name: Id
    keypoints: list[Id] | None = None


class _Document(msgspec.Struct):
    """Images and annotations stay text until their turn, which is what keeps the memory low."""

    images: list[msgspec.Raw]
    annotations: list[msgspec.Raw] | None = None
    categories: list[_Category] | None = None


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None

    @property
    def name(self) -> str:
        """LVIS gives only the address, which ends with the folder and the file."""
        return self.file_name or "/".join((self.coco_url or "").split("/")[-2:])


class _Owned(msgspec.Struct, gc=False):
    image_id: Id


class _Attributes(msgspec.Struct, gc=False):
    rotation: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    id: Id | None = None
    category_id: Id | None = None
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: list[float] | None = None
    caption: str | None = None
    attributes: _Attributes | list[Any] | None = None


class _Runs(msgspec.Struct):
    counts: list[int] | str
    size: tuple[int, int]


# Not strict, since some writers put numbers in quotes.
_image = msgspec.json.Decoder(_Image, strict=False).decode
_owned = msgspec.json.Decoder(_Owned).decode
_annotation = msgspec.json.Decoder(_Annotation, strict=False).decode
_segmentation = msgspec.json.Decoder(list[list[float] | float] | _Runs | None, strict=False).decode


class CocoSource(Source):
    takes_images = True

    def claims(self) -> bool:
        if self.spec.wants:
            return not self.spec.box_columns and is_coco(self.location)
        return _has_captions(self.location)

    @property
    def joins(self) -> Sequence[str]:
        return [each for each in super().joins if not is_coco(each)]

    def check(self) -> None:
        """Its sections come in any order, so nothing short of the whole file tells much."""

    def read(self, remarks: Remarks) -> Part:
        gathering = Gathering(self)
        gathering.refuse_unannotated()
        joined = [CocoFile(self, each, remarks) for each in self.spec.join if is_coco(each)]
        file = CocoFile(self, self.location, remarks)
        file.gather(gathering, file.locate_images(), joined)
        part = gathering.part()
        columns = self.spec.columns
        if CAPTION in part.table.columns and not {CAPTION, "all"} & {*columns}:
            columns = (*columns, CAPTION)
        return dataclasses.replace(part, implied={"label_type": "none", "columns": columns})


def is_coco(location: str) -> bool:
    start = opening(location, _LOOKED_AT)
    is_document = start.startswith(b"{") and not _ONE_LINE_OF_MANY.match(start)
    # Its sections come in any order, so a long file may not get to its images so soon.
    return is_document and bool(
        (_SECTION if len(start) > _LOOKED_AT // 8 else _IMAGES).search(start)
    )


def _has_captions(location: str) -> bool:
    """Its images are at one end of the file, and its captions at the other."""
    if not is_coco(location):
        return False
    storage = storage_for(location)
    size = stat.size if (stat := storage.stat(location)) else 0
    end = storage.read(location, max(size - _LOOKED_AT, 0), _LOOKED_AT).replace(b"\0", b"")
    ends = opening(location, 16 * _LOOKED_AT) + end
    return all(re.search(pattern, ends) for pattern in _OF_CAPTIONS)


class CocoFile:
    def __init__(self, source: Source, location: str, remarks: Remarks) -> None:
        self.location, self._source, self._remarks = location, source, remarks
        name = source.name_of(location)
        self._name = paths.name(location) if name == location else name
        fix = "That is a third of this machine's memory. Divide the file, or use a larger machine."
        text = read_whole(location, source.spec.encoding, remarks, machine_memory() // 3, fix)
        try:
            self._document = document = parse_json(text, _Document)
            self.images = [_image(each) for each in document.images]
            self._annotations = _by_image(document.annotations or ())
        except ValueError as error:
            raise DataError(
                f"{location} is not COCO's JSON: {error}. Fix it or, if it is cut short, "
                "copy it again."
            ) from None
        if not self.images:
            raise DataError(f"{location} lists no images. Export it again, with them.")
        if document.annotations and b'"segments_info"' in bytes(document.annotations[0]):
            raise DataError(f"{location} is COCO's panoptic file. Give its instances file.")
        self._categories = {_key(each.id): each for each in document.categories or ()}
        if len({(_key(c.id), c.name) for c in document.categories or ()}) > len(self._categories):
            raise DataError(f"{location} gives two categories one id. Give each its own.")
        self._used: set[Key] = set()

    def locate_images(self) -> list[str]:
        names = [image.name for image in self.images]
        return locate_images(self._source, self.location, names, self._remarks)

    def gather(
        self,
        gathering: Gathering,
        found: Sequence[str],
        joined: Sequence["CocoFile"] = (),
        splits: Sequence[str] = (),
        ids: Sequence[str] = (),
    ) -> None:
        """Adds its images, whose paths are `found`, with what the joined files say of them."""
        for file in (self, *joined):
            gathering.name_keypoints(name for key in file._categories for name in file._points(key))
        if joined and all(file._keys.keys().isdisjoint(self._keys) for file in joined):
            self._remarks.warnings.append(
                f"{self.location}: none of its images is in {quoted([f._name for f in joined])}, "
                "so nothing is joined to them. Give --join the file that has them."
            )
        owners: dict[Key, set[str]] = defaultdict(set)
        for image in self.images:
            owners[_key(image.id)].add(image.name)
        shared = {key for key, names in owners.items() if len(names) > 1}
        for at, image in enumerate(self.images):
            key, name = _key(image.id), image.name
            if name not in owners[key]:
                continue  # the same entry again
            drawn, cells = Drawn(self._name), self._cells(at)
            drawn.declare_size(image.width, image.height)
            if key in shared:
                drawn.fail(f"several images have the id {image.id!r}; give each its own")
            owners[key].remove(name)
            self._read(self._annotations.pop(key, ()), drawn, cells, [(f, name) for f in joined])
            gathering.add(
                ids[at] if ids else name,
                found[at],
                drawn if self._document.annotations or drawn.fault else None,
                split=splits[at] if splits else "",
                number=key if isinstance(key, int) and 0 <= key < 2**63 else None,
                cells=cells,
            )
        for key, annotations in self._annotations.items():
            drawn = Drawn(self._name)
            drawn.fail(f"no image has the id {key!r}; add the image, or remove its annotations")
            self._read(annotations, drawn, {}, ())
            gathering.add(f"image {key} of {self._name}", "", drawn, split=max(splits, default=""))
        gathering.categories += [
            Category(str(each.name), key if isinstance(key, int) else None, key in self._used)
            for key, each in self._categories.items()
        ]

    @cached_property
    def _wanted_keys(self) -> set[str]:
        spec = self._source.spec
        for_splits = (name for name, _ in splitting.named_columns(spec))
        return set(map(folded, (*spec.columns, *spec.feature_columns, *for_splits)))

    def _cells(self, position: int) -> dict[str, Any]:
        """An image's further keys are columns, for the options that name them."""
        if not (wanted := self._wanted_keys):
            return {}
        keys = msgspec.json.decode(self._document.images[position])
        return {k: to_text(v) for k, v in keys.items() if folded(k) in wanted or "all" in wanted}

    def _read(
        self,
        annotations: Sequence[msgspec.Raw],
        drawn: Drawn,
        cells: dict[str, Any],
        joined: Sequence[tuple["CocoFile", str]],
    ) -> None:
        keypoints: dict[Id | None, dict[str, Keypoint] | None] = {}
        for file, name in joined:
            theirs = Drawn(file._name)
            for each in file._parsed(file._annotations.get(file._keys.get(name, ""), ()), theirs):
                if each.caption is not None:
                    cells.setdefault(CAPTION, []).append(each.caption)
                elif each.id is not None:
                    keypoints[_key(each.id)] = file._keypoints(each, theirs)
            drawn.fault = drawn.fault or theirs.fault
        for each in self._parsed(annotations, drawn):
            if each.caption is not None:
                cells.setdefault(CAPTION, []).append(each.caption)
            if each.caption is None or each.category_id is not None:
                theirs_too = (
                    keypoints.get(_key(each.id)) if keypoints and each.id is not None else None
                )
                self._add(each, drawn, theirs_too)

    @cached_property
    def _keys(self) -> dict[str, Key]:
        return {image.name: _key(image.id) for image in self.images}

    def _parsed(self, annotations: Sequence[msgspec.Raw], drawn: Drawn) -> Iterator[_Annotation]:
        for text in annotations:
            try:
                yield _annotation(text)
            except (msgspec.ValidationError, UnicodeError) as error:
                drawn.add_bad(_shown(text), f"{error}; fix it")

    def _add(self, given: _Annotation, drawn: Drawn, joined: dict[str, Keypoint] | None) -> None:
        place = _place(given, drawn)
        key = None if given.category_id is None else _key(given.category_id)
        if key is None or (self._categories and key not in self._categories):
            problem = f"its category_id is {key!r}, which `categories` lacks; add it there"
            return drawn.add_bad(place, problem, reason="bad_label")
        self._used.add(key)
        name = str(self._categories[key].name if self._categories else key)
        try:
            instance = self._shape(given)
        except ValueError as error:
            return drawn.add_bad(place, f"{error}; fix it", name)
        if given.area and given.area > 0:
            instance.area = given.area
        instance.is_crowd = bool(given.iscrowd)
        if given.keypoints or joined:
            instance.keypoints = joined or self._keypoints(given, drawn)
        return drawn.add(place, name, instance)

    def _shape(self, given: _Annotation) -> Instance:
        instance = Instance()
        if given.bbox:
            if len(given.bbox) != 4:
                raise ValueError(f"its bbox has {len(given.bbox)} numbers, not x, y, width, height")
            left, top, width, height = given.bbox
            instance.box = left, top, left + width, top + height
            if isinstance(given.attributes, _Attributes) and given.attributes.rotation:
                return turned(instance.box, given.attributes.rotation)
        if instance.box and not self._wants_masks:
            return instance
        try:
            segmentation = _segmentation(given.segmentation)
        except msgspec.ValidationError as error:
            raise ValueError(f"its segmentation is neither polygons nor runs ({error})") from None
        if isinstance(segmentation, _Runs):
            instance.runs = [Runs(segmentation.counts, segmentation.size)]
        elif segmentation:
            # Some writers leave out the list around a lone polygon.
            flat = [each for each in segmentation if not isinstance(each, list)]
            instance.polygons = [*(each for each in segmentation if isinstance(each, list)), flat]
        return instance

    @cached_property
    def _wants_masks(self) -> bool:
        return "masks" in self._source.spec.wants

    def _points(self, key: Key) -> list[str]:
        category = self._categories.get(key)
        names = list(map(str, category.keypoints or ())) if category else []
        return names if len(set(names)) == len(names) else list(map(str, range(len(names))))

    def _keypoints(self, given: _Annotation, drawn: Drawn) -> dict[str, Keypoint] | None:
        numbers = given.keypoints
        if not numbers or (given.bbox and "keypoints" not in self._source.spec.wants):
            return None
        names = self._points(_key(given.category_id or 0)) or [*map(str, range(len(numbers) // 3))]
        if len(numbers) != 3 * len(names) or not set(numbers[2::3]) <= {0, 1, 2}:
            drawn.fail(
                f"its {len(numbers)} `keypoints` numbers are not an x, a y and a visibility of 0, "
                f"1 or 2 for each of its category's {len(names)}; fix them",
                _place(given, drawn),
            )
            return None
        points = zip(names, numbers[::3], numbers[1::3], numbers[2::3], strict=True)
        return {name: (x, y, int(visibility)) for name, x, y, visibility in points if visibility}


def _place(annotation: _Annotation, drawn: Drawn) -> str:
    if isinstance(annotation.id, int):
        return f"annotation {annotation.id}"
    if annotation.id is None:
        return f"the image's annotation {len(drawn.instances) + 1}"
    return f"annotation {annotation.id!r}"


def _shown(text: msgspec.Raw) -> str:
    return f"the annotation {excerpt(' '.join(bytes(text).decode(errors='replace').split()))}"


def _by_image(annotations: Sequence[msgspec.Raw]) -> dict[Key, list[msgspec.Raw]]:
    grouped = defaultdict(list)
    for text in annotations:
        try:
            grouped[_key(_owned(text).image_id)].append(text)
        except msgspec.ValidationError as error:
            raise ValueError(f"{error}, in {_shown(text)}") from None
    return grouped


def _key(id: Id) -> Key:
    """Makes one id of 7, 7.0 and "7"."""
    if isinstance(id, int):
        return id
    number = whole_number(str(id))
    return str(id) if number is None else number
