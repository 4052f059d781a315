"""An image's objects on its picture: checked against it, and following it wherever it goes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import msgspec

from shardmill.errors import BadRowError
from shardmill.images import shapes
from shardmill.images.geometry import Geometry
from shardmill.images.instances import (
    Box,
    Instance,
    Keypoint,
    Omission,
    Sheet,
    bad_annotation,
    corners,
    extent,
)
from shardmill.images.losses import Loss
from shardmill.images.raster import Raster
from shardmill.images.settings import Size
from shardmill.images.structure import UPRIGHT, swaps_sides

Dropped = Literal["no_area", "outside", "cropped"] | Omission
Changed = Literal["clipped", "box_as_mask", "keypoints_outside"]

# A box may pass an edge by this share of the image's side, or by this many pixels.
_OVERHANG, _OVERHANG_PIXELS = 0.1, 2
# Less than this many pixels is the rounding of a file's decimals.
_ROUNDING = 0.01
# A side below this share of the image's would not outlast float32.
_THINNEST = 1e-6
_NO_BOX = 0.0, 0.0, 0.0, 0.0
_OMISSIONS: dict[Omission, str] = {
    "repeated": "it repeats an earlier line",
    "not_an_area": "it is a line, or a point of no object",
    "ignored": "its label marks a region to ignore",
}


class BadObjectError(Exception):
    """The caller knows where in its file the object at this position is."""

    def __init__(self, position: int, detail: str) -> None:
        self.position, self.detail = position, detail


class Change(NamedTuple):
    """What has become of the object at a position of the sheet."""

    position: int
    name: str
    reason: Dropped | Changed
    detail: str
    is_dropped: bool = False


class Placed(msgspec.Struct, gc=False):
    """An object in the pixels of the picture as it is now. `shape` stays as it was drawn."""

    position: int
    label: int
    name: str
    box: Box
    area: float
    keypoints: dict[str, Keypoint]
    shape: shapes.Shape | None
    given: Instance


class Objects(NamedTuple):
    """Each object of a sheet is either kept, or has a change that says why it was dropped.

    Attributes:
        route: what has been done to the frame on which they were drawn.
    """

    size: Size
    kept: Sequence[Placed]
    changes: Sequence[Change] = ()
    route: tuple[Geometry, ...] = ()
    losses: tuple[Loss, ...] = ()

    def warped(self, geometry: Geometry) -> Self:
        kept, changes = [], list(self.changes)
        for each in self.kept:
            if moved := self._moved(each, geometry, changes):
                kept.append(moved)
        route = (*self.route, geometry)
        return self._replace(size=geometry.canvas, kept=kept, changes=changes, route=route)

    def mask(self, placed: Placed) -> Raster:
        """Drawn only now, so that an image of a thousand objects never holds a thousand masks."""
        mask = shapes.mask_of(placed.shape)
        for geometry in self.route:
            mask = geometry.warp(mask, "nearest")
        return mask

    def outcome(self) -> list[Change]:
        """The changes in the objects' order. A dropped object has only the one that says so."""
        dropped = {each.position for each in self.changes if each.is_dropped}
        final = (each for each in self.changes if each.is_dropped or each.position not in dropped)
        return sorted({(each.position, each.reason): each for each in final}.values())

    def _moved(self, each: Placed, geometry: Geometry, changes: list[Change]) -> Placed | None:
        whole = _sorted(*geometry.move(*each.box[:2]), *geometry.move(*each.box[2:]))
        box, bounds = _clipped(whole, geometry.content), geometry.content
        (width, height), kept = geometry.resized, geometry.kept
        area = each.area * width * height / (kept.width * kept.height)
        if _overhang(whole, bounds) > _ROUNDING or not _has_area(box, geometry.canvas):
            share = _area(box) / _area(whole) if _has_area(box, geometry.canvas) else 0
            if share and each.shape and (mask := self.mask(each)).any():
                share = geometry.crop(mask).sum() / mask.sum()
            if not share:
                detail = "--fit crop leaves nothing of it"
                changes.append(Change(each.position, each.name, "cropped", detail, True))
                return None
            changes.append(Change(each.position, each.name, "clipped", "--fit crop cuts its box"))
            area *= share
        points = {name: (*geometry.move(x, y), v) for name, (x, y, v) in each.keypoints.items()}
        moved = msgspec.structs.replace(each, box=box, area=area, keypoints=points)
        _keep_keypoints_within(moved, bounds, _ROUNDING, changes)
        return moved


def place_objects(
    sheet: Sheet, labels: Sequence[int], names: Sequence[str], turn: Geometry
) -> Objects:
    """Puts a sheet on its upright picture, which the file's pixels became by `turn`.

    Raises BadObjectError for an object that cannot be the picture's, and BadRowError for a sheet.
    """
    is_stored = _is_on_stored_frame(sheet, turn)
    size = (
        Size(*turn.upright[::-1]) if is_stored and swaps_sides(turn.orientation) else turn.upright
    )
    kept, changes = [], list[Change]()
    losses = [Loss("stored_frame")] if is_stored and not sheet.frame else []
    for position, given in enumerate(sheet.instances):
        if given.omitted:
            reason, name = given.omitted
            changes.append(Change(position, name, reason, _OMISSIONS[reason], True))
            continue
        placed = Placed(position, labels[position], names[position], _NO_BOX, 0, {}, None, given)
        try:
            if _place(placed, size, sheet, changes):
                kept.append(placed)
        except BadRowError as error:
            raise BadObjectError(position, error.detail) from None
        if given.runs and shapes.seem_crosswise(given.runs[0], size):
            losses.append(Loss("crosswise_runs"))
    if sheet.needs_masks and any(each.reason == "box_as_mask" for each in changes):
        losses.append(Loss("box_as_mask"))
    objects = Objects(size, kept, changes, (), tuple(losses))
    return objects.warped(turn) if is_stored else objects


def _is_on_stored_frame(sheet: Sheet, turn: Geometry) -> bool:
    is_swapped = False
    if sheet.size and sheet.size != turn.upright:
        is_swapped = swaps_sides(turn.orientation) and sheet.size == turn.upright[::-1]
        if not is_swapped:
            raise bad_annotation(
                f"it declares the size {Size(*sheet.size)}, and the image is {turn.upright}; use "
                "the image that was annotated or, if the boxes fit this one, correct the size"
            )
    is_stored = sheet.frame == "stored" if sheet.frame else is_swapped
    return is_stored and turn.orientation != UPRIGHT


def _place(placed: Placed, size: Size, sheet: Sheet, changes: list[Change]) -> bool:
    """Fills in an object from what was given. Returns whether it is kept."""

    def note(reason: Dropped | Changed, detail: str, *, is_dropped: bool = False) -> None:
        changes.append(Change(placed.position, placed.name, reason, detail, is_dropped))

    given, bounds = placed.given, (0, 0, *size)
    across, down = size if sheet.is_relative else (1, 1)
    if given.has_shape:
        polygons = [_scaled(each, across, down) for each in given.polygons]
        if polygons:
            _require_near("polygon", extent(polygons), size)
        placed.shape = shapes.shape_of(polygons, given.runs, size)
    if given.box:
        left, top, right, bottom = given.box
        whole = left * across, top * down, right * across, bottom * down
    else:
        whole = shapes.box_of(placed.shape)
    if whole[2] < whole[0] or whole[3] < whole[1]:
        raise bad_annotation(
            f"its box {_shown(whole)} ends before it starts; swap its corners or, in a table, "
            "check --box-format"
        )
    if not _has_area(whole, size):
        note("no_area", f"its box is {_shown(whole)}", is_dropped=True)
        return False
    placed.box = whole
    if (overhang := _overhang(whole, bounds)) > 0:
        _require_near("box", whole, size)
        placed.box = _clipped(whole, bounds)
        if not _has_area(placed.box, size):
            note("outside", f"its box {_shown(whole)} is outside the image", is_dropped=True)
            return False
        if overhang > _ROUNDING:
            note("clipped", f"its box {_shown(whole)} passes the edge of {size}")
    own_area = shapes.area_of(placed.shape) if placed.shape and not given.area else 0
    placed.area = given.area or own_area or _area(placed.box)
    if sheet.needs_masks and not placed.shape:
        placed.shape = shapes.shape_of([corners(placed.box)], (), size)
        note("box_as_mask", "it has no polygon and no run lengths")
    if points := given.keypoints:
        placed.keypoints = {name: (x * across, y * down, v) for name, (x, y, v) in points.items()}
        _keep_keypoints_within(placed, bounds, _OVERHANG_PIXELS, changes)
    return True


def _keep_keypoints_within(each: Placed, bounds: Box, slack: float, changes: list[Change]) -> None:
    """One that is further out than `slack` becomes unlabelled."""
    inside = {
        name: (*_clipped((x, y, x, y), bounds)[:2], v)
        for name, (x, y, v) in each.keypoints.items()
        if _overhang((x, y, x, y), bounds) <= slack
    }
    if lost := [name for name in each.keypoints if name not in inside]:
        detail = f"now unlabelled: {', '.join(lost)}"
        changes.append(Change(each.position, each.name, "keypoints_outside", detail))
    each.keypoints = inside


def _require_near(what: str, box: Box, size: Size) -> None:
    across, down = (max(_OVERHANG * side, _OVERHANG_PIXELS) for side in size)
    if _overhang(box, (-across, -down, size.width + across, size.height + down)) > 0:
        raise bad_annotation(
            f"its {what} {_shown(box)} lies far outside the image, which is {size}; check that "
            "it is for this image, and in the right units"
        )


def _scaled(polygon: Sequence[float], across: int, down: int) -> Sequence[float]:
    if across == down == 1:
        return polygon
    return [value * (down if at % 2 else across) for at, value in enumerate(polygon)]


def _sorted(x1: float, y1: float, x2: float, y2: float) -> Box:
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def _overhang(box: Box, bounds: Box) -> float:
    return max(bounds[0] - box[0], bounds[1] - box[1], box[2] - bounds[2], box[3] - bounds[3])


def _clipped(box: Box, bounds: Box) -> Box:
    left, top, right, bottom = bounds
    x1, x2 = (min(max(x, left), right) for x in box[::2])
    y1, y2 = (min(max(y, top), bottom) for y in box[1::2])
    return x1, y1, x2, y2


def _has_area(box: Box, size: Size) -> bool:
    return box[2] - box[0] > _THINNEST * size.width and box[3] - box[1] > _THINNEST * size.height


def _area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _shown(box: Box) -> str:
    return "from ({:.6g}, {:.6g}) to ({:.6g}, {:.6g})".format(*box)
