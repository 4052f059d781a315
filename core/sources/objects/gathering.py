"""What the readers of annotations give for each image, and the columns that it becomes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError, Reason, UsageError
from shardmill.images.instances import Box, Instance, Omission, Sheet, extent, pack_sheet
from shardmill.model.columns import SEPARATOR
from shardmill.sources.locate import as_paths
from shardmill.sources.source import OBJECT_SCHEMA, Category, Part, PartObjects, Source
from shardmill.tables.table import Table
from shardmill.wording import printable

# An image's objects are in Arrow soon after they are read, and so take a fraction of the memory.
_BATCH_ROWS = 4096
# No box of real pixels ends this near the origin.
LARGEST_FRACTION = 1.5
ANY_CLASS = "object"


@dataclass(slots=True)
class Drawn:
    """What one file says of one image.

    Attributes:
        file: as messages name it.
        names, places: each object's class, if it has one, and where it is in the file.
        fault: the first reason to reject the image.
    """

    file: str
    size: tuple[int, int] | None = None
    is_relative: bool = False
    instances: list[Instance] = field(default_factory=list)
    names: list[str | None] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    fault: tuple[Reason, str] | None = None

    def declare_size(self, width: float | None, height: float | None) -> None:
        """Tools write 0 for a size that they do not know."""
        if width and height and 1 <= width < 2**31 and 1 <= height < 2**31:
            self.size = round(width), round(height)

    def add(self, place: str, name: str, instance: Instance) -> None:
        if problem := _completed(instance):
            self.add_bad(place, problem, name)
        elif not name.strip():
            self.add_bad(place, "its class has no name; give it one", reason="bad_label")
        else:
            self._append(place, name, instance)

    def add_omitted(self, place: str, name: str, why: Omission) -> None:
        self._append(place, None, Instance(omitted=(why, name)))

    def add_bad(
        self, place: str, problem: str, name: str = "", reason: Reason = "bad_annotation"
    ) -> None:
        """The object still counts, among those of a reject."""
        self._append(place, name.strip() or None, Instance())
        self.fail(problem, f"{place} ({name!r})" if name else place, reason)

    def fail(self, problem: str, place: str = "", reason: Reason = "bad_annotation") -> None:
        where = f"{self.file}, {place}" if place else self.file
        self.fault = self.fault or (reason, printable(f"{where}: {problem}"))

    def _append(self, place: str, name: str | None, instance: Instance) -> None:
        self.instances.append(instance)
        self.names.append(name)
        self.places.append(place)


def _completed(instance: Instance) -> str | None:
    """Gives it a box, unless only its runs can. Says what is wrong with it, if anything is."""
    numbers = sum(instance.box or (), instance.area or 0)
    if not (instance.polygons or instance.keypoints) and instance.box:
        return None if math.isfinite(numbers) else _NOT_FINITE
    points = [point[:2] for point in (instance.keypoints or {}).values()]
    if not math.isfinite(numbers + sum(map(sum, (*instance.polygons, *points)))):
        return _NOT_FINITE
    if any(len(polygon) % 2 for polygon in instance.polygons):
        return "its polygon has an odd count of numbers; give an x and a y for each point"
    outline = [polygon for polygon in instance.polygons if polygon]
    if not (instance.box or instance.runs):
        if not (outline or points):
            return "it has no box, no outline and no keypoint; give it one, or remove it"
        instance.box = extent(outline or points)
    instance.polygons = [polygon for polygon in outline if len(polygon) >= 6] or ()
    return None


_NOT_FINITE = "it has a number that is not finite; fix it"


def turned(box: Box, degrees: float) -> Instance:
    """CVAT gives a slanted box as the level one, and its clockwise turn about the centre."""
    left, top, right, bottom = box
    centre, half = complex(left + right, top + bottom) / 2, complex(right - left, bottom - top) / 2
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    points = (centre + each * turn for each in (-half, half.conjugate(), half, -half.conjugate()))
    return Instance(polygons=[[part for point in points for part in (point.real, point.imag)]])


class Gathering:
    """A source's images, as they are read. It keeps only what the spec takes of their objects."""

    def __init__(self, source: Source) -> None:
        self.source, self.wants = source, source.spec.wants
        self._is_one_class = source.spec.label_type == "none"
        self.categories: list[Category] = []
        self.keypoint_names: dict[str, None] = {}
        self.ids: list[str] = []
        self.paths: list[str] = []
        self.splits: list[str] = []
        self._cells: dict[str, dict[int, Any]] = {}
        self._unlabelled: list[bool] = []
        self._pending: list[tuple[Any, ...]] = []
        self._batches: list[pa.RecordBatch] = []
        self._has: set[str] = set()
        self._crowds = self._boxes = self._specks = 0

    def add(
        self,
        id: str,
        path: str,
        drawn: Drawn | None,
        *,
        split: str = "",
        number: int | None = None,
        cells: Mapping[str, Any] | None = None,
    ) -> None:
        """`drawn` is None for an unlabelled image, and `number` is the source's own for it."""
        for name, cell in cells.items() if cells else ():
            self._cells.setdefault(name, {})[len(self.ids)] = cell
        self.ids.append(id)
        self.paths.append(path)
        self.splits.append(split)
        self._unlabelled.append(drawn is None)
        drawn = drawn or Drawn("")
        self._take_stock(drawn)
        frame, needs_masks = self.source.spec.box_frame, "masks" in self.wants
        sheet = Sheet(drawn.instances, drawn.size, drawn.is_relative, frame, needs_masks)
        places = SEPARATOR.join([printable(drawn.file), *drawn.places])
        reason, detail = drawn.fault or (None, None)
        names = [name and ANY_CLASS for name in drawn.names] if self._is_one_class else drawn.names
        self._pending.append((pack_sheet(sheet), names, places, number, reason, detail))
        if len(self._pending) == _BATCH_ROWS:
            self._flush()

    def name_keypoints(self, names: Iterable[str]) -> None:
        self.keypoint_names.update(dict.fromkeys(names))

    def objects(self) -> PartObjects:
        if self._specks * 2 > self._boxes:
            raise DataError(
                f"{self.source.location}: most boxes end within {LARGEST_FRACTION}, so they "
                "seem to be fractions of the image, and pixels were expected. Write them in "
                "pixels or, for a table, give a --box-format that starts with rel_."
            )
        self._flush()
        rows = pa.Table.from_batches(self._batches, OBJECT_SCHEMA)
        unlabelled, names = np.array(self._unlabelled, np.bool_), tuple(self.keypoint_names)
        categories = [] if self._is_one_class else self.categories
        return PartObjects(rows, unlabelled, categories, names, frozenset(self._has), self._crowds)

    def part(self) -> Part:
        """The images as a listing of their own, for a source that has no table."""
        source, ids = self.source, as_paths(self.ids)
        if source.spec.label_column and not source.split:
            raise UsageError(
                f"{source.location} gives each object its class. Leave out --label-column."
            )
        columns = {"image": ids}
        if has_splits := any(self.splits):
            columns["split"] = as_paths([split or "train" for split in self.splits])
        for name, cells in self._cells.items():
            columns.setdefault(name, pa.chunked_array([[*map(cells.get, range(len(ids)))]]))
        split_column = "split" if has_splits else None
        table = Table(
            source.location, columns, listed=True, path_column="image", split_column=split_column
        )
        objects = self.objects() if self.wants else None
        return Part(table, ids, as_paths(self.paths), ["image"], "image", objects=objects)

    def refuse_unannotated(self) -> None:
        """For a source that lists its images, and so has none that it says nothing of."""
        if self.source.spec.unannotated and not self.source.spec.source:
            raise UsageError(
                f"--unannotated is for folders, and {self.source.location} lists its images. List "
                "each background image too, with no box."
            )

    def _take_stock(self, drawn: Drawn) -> None:
        for each in drawn.instances:
            self._crowds += each.is_crowd
            if each.polygons or each.runs:
                self._has.add("masks")
                if "masks" not in self.wants and each.box:
                    each.polygons = each.runs = ()
            if each.keypoints and "keypoints" in self.wants:
                self._has.add("keypoints")
                self.name_keypoints(each.keypoints)
            else:
                each.keypoints = None
            if each.box and not drawn.is_relative:
                self._boxes += 1
                self._specks += 0 < max(each.box) <= LARGEST_FRACTION

    def _flush(self) -> None:
        if self._pending:
            columns: Sequence[Any] = list(zip(*self._pending, strict=True))
            self._batches.append(pa.record_batch(columns, schema=OBJECT_SCHEMA))
            self._pending = []
