"""Chooses the records that the page shows, and makes their thumbnails."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill import features
from shardmill.features.base import Field
from shardmill.features.layout import Layout
from shardmill.images.arrays import Pixels, with_channel_axis
from shardmill.images.encode import encode_pixels
from shardmill.report.copies import Copies, CopySet
from shardmill.report.survey import (
    Catalogue,
    Entry,
    Positions,
    Record,
    draw,
    image_fields,
    real_values,
)

# With the number of thumbnails, this bounds the page's size whatever the pictures hold.
MAX_BYTES = 8000

_SIDE = 128
_MAX_PER_RECORD = 8
_NOT_FINITE = (255, 0, 255)
_MASK_COLOURS = np.frombuffer(
    bytes.fromhex("ff4060 00c8ff ffd600 40e678 be6eff ff8c00 285aff"), np.uint8
).reshape(-1, 3)


class Thumbnail(NamedTuple):
    """`blocky` ones are so small that the page shows their pixels as squares."""

    key: str
    detail: str
    uri: str
    blocky: bool


def pictured_fields(layout: Layout) -> list[Field]:
    others = [
        f
        for f in layout.fields
        if isinstance(f.feature, features.MaskFeature | features.ArrayFeature)
    ]
    return [*image_fields(layout), *others][:_MAX_PER_RECORD]


def thumbnails_of(record: Record, layout: Layout, most: int | None = None) -> list[Thumbnail]:
    return [_thumbnail(field, record, layout) for field in pictured_fields(layout)[:most]]


def overlay(pixels: Pixels, mask: Pixels) -> Pixels:
    """Tints every pixel whose mask value is not 0, in a colour for that value."""
    tint = _MASK_COLOURS[(mask[..., 0].astype(int) - 1) % len(_MASK_COLOURS)]
    return np.where(mask > 0, 0.4 * pixels + 0.6 * tint, pixels).astype(np.uint8)


def heat_map(array: NDArray[Any]) -> tuple[Pixels, str]:
    """Shows the two longest axes, at the middle of any others. Also gives the range of values."""
    array = np.atleast_2d(array if array.size else np.array(np.nan))
    longest = np.argsort(array.shape, kind="stable")[-2:]
    middle = (slice(None) if axis in longest else n // 2 for axis, n in enumerate(array.shape))
    plane = real_values(array[tuple(middle)])
    finite = np.isfinite(plane)
    low, high = (plane[finite].min(), plane[finite].max()) if finite.any() else (0, 0)
    # Halved, so that the widest range does not overflow.
    shares = (np.where(finite, plane, low) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    colours = cv2.applyColorMap((shares * 255).astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    pixels = np.where(finite[..., np.newaxis], colours[..., ::-1], _NOT_FINITE).astype(np.uint8)
    extent = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
    return pixels, extent if finite.any() else "no finite value"


def _thumbnail(field: Field, record: Record, layout: Layout) -> Thumbnail:
    value = record[field.key]
    if isinstance(field.feature, features.ArrayFeature):
        pixels, detail = heat_map(value)
        # Stretched to a square, or a long vector would be a hairline.
        size = min(pixels.shape[1], _SIDE), min(pixels.shape[0], _SIDE)
        pixels = with_channel_axis(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
        if max(size) > 4 * min(size):
            pixels = pixels.repeat(max(size) // size[1], 0).repeat(max(size) // size[0], 1)
    else:
        pixels, detail = _shrunk(value), f"{value.shape[1]}x{value.shape[0]}"
    if isinstance(field.feature, features.MaskFeature):
        images = (record[each.key] for each in image_fields(layout))
        under = next((image for image in images if image.shape[:2] == value.shape[:2]), value * 0)
        pixels = overlay(_shrunk(under), _shrunk(value, cv2.INTER_NEAREST_EXACT))
    uri = next(
        f"data:image/{format};base64,{base64.b64encode(data).decode()}"
        for format, data in _encodings(pixels)
        if len(data) <= MAX_BYTES
    )
    return Thumbnail(field.key, detail, uri, blocky=max(pixels.shape[:2]) <= _SIDE // 2)


def _shrunk(pixels: Pixels, interpolation: int = cv2.INTER_AREA) -> Pixels:
    height, width = pixels.shape[:2]
    scale = min(_SIDE / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return with_channel_axis(cv2.resize(pixels, size, interpolation=interpolation))


def _encodings(pixels: Pixels) -> Iterator[tuple[str, bytes]]:
    """From the best to the smallest."""
    yield "png", encode_pixels(pixels, "png", 100)
    for quality in (88, 70, 40, 15, 1):
        yield "jpeg", encode_pixels(pixels, "jpeg", quality)


Item = TypeVar("Item")

# At most 600 thumbnails in all, which in base 64 is under 7 MB.
_SAMPLE_THUMBNAILS = 480
_SETS_OF_A_KIND = 20
_COPIES_OF_A_SET = 3

_MAX_ROWS = 40
_THUMBNAILS_ACROSS = 8


class Tile(NamedTuple):
    entry: Entry
    thumbnails: list[Thumbnail]


class Row(NamedTuple):
    """Samples of one class or, in a dataset that has none, of one split."""

    name: str
    records: int
    tiles: list[Tile]


@dataclass(frozen=True)
class Gallery:
    rows: list[Row]
    identical: list[tuple[CopySet, list[Tile]]]
    near: list[tuple[CopySet, list[Tile]]]


def make_gallery(catalogue: Catalogue, copies: Copies) -> Gallery:
    layout = catalogue.info.layout
    groups = _classes(catalogue) or _splits(catalogue)
    per_record = max(len(pictured_fields(layout)), 1)
    lines = max(4 // len(groups), 1)
    wanted = max(lines * (_THUMBNAILS_ACROSS // per_record), 2)
    per_row = min(wanted, _SAMPLE_THUMBNAILS // (per_record * len(groups)))
    samples = [draw(positions, per_row).tolist() for _, positions in groups]
    identical, near = (
        [
            (each, [copy.position for copy in each.most_telling(_COPIES_OF_A_SET)])
            for each in sets[:_SETS_OF_A_KIND]
        ]
        for sets in (copies.identical, copies.near)
    )

    shown = np.unique(np.concatenate([*samples, *(picks for _, picks in identical + near)]))
    drawn = (thumbnails_of(catalogue.decode(each), layout) for each in catalogue.payloads(shown))
    tiles = dict(zip(shown.tolist(), map(Tile, catalogue.entries(shown), drawn), strict=True))

    def side_by_side(positions: list[int]) -> list[Tile]:
        return [Tile(tiles[at].entry, tiles[at].thumbnails[:1]) for at in positions]

    return Gallery(
        rows=[
            Row(name, len(positions), [tiles[at] for at in picks])
            for (name, positions), picks in zip(groups, samples, strict=True)
        ],
        identical=[(each, side_by_side(picks)) for each, picks in identical],
        near=[(each, side_by_side(picks)) for each, picks in near],
    )


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    """Up to `most` items at even steps, with the first and the last among them."""
    steps = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[round(step)] for step in steps]


def _classes(catalogue: Catalogue) -> list[tuple[str, Positions]]:
    """Every class that has records or, of very many, a range from the largest to the smallest."""
    classes = [each for each in catalogue.info.classes if each.records]
    if not classes:
        return []
    if len(classes) > _MAX_ROWS:
        classes = evenly(sorted(classes, key=lambda each: -each.records), _MAX_ROWS)
    labelled = pc.is_valid(catalogue.table["label_name"]).to_numpy()
    positions = np.flatnonzero(labelled)
    labels = catalogue.table["label"].filter(labelled).combine_chunks()
    match catalogue.info.label_type:
        case "multi":
            numbers = labels.flatten().to_numpy()
            positions = positions[pc.list_parent_indices(labels).to_numpy()]
        case "vector":
            numbers = labels.flatten().to_numpy().reshape(len(labels), -1).argmax(axis=1)
        case _:
            numbers = labels.to_numpy()
    groups = [(each.name, positions[numbers == each.number]) for each in classes]
    return groups if labelled.all() else [*groups, ("(unlabelled)", np.flatnonzero(~labelled))]


def _splits(catalogue: Catalogue) -> list[tuple[str, Positions]]:
    splits = catalogue.info.splits
    ends = np.cumsum([split.records for split in splits.values()])
    groups = zip(splits, np.split(np.arange(len(catalogue)), ends[:-1]), strict=True)
    return evenly([(name, positions) for name, positions in groups if len(positions)], _MAX_ROWS)
