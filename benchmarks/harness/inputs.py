"""The inputs, made once from a folder of real photos.

Every image is a window onto one mosaic of the photos, each at another place, so that no two are
alike and the largest have real detail. A smaller run takes the first images of the same set.
"""

import itertools
import json
import math
import os
import re
import shutil
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

CLASSES = 5
ATTRIBUTES = 40
# As in COCO's train2017.
OBJECT_CLASSES, OBJECTS_AN_IMAGE = 80, 860_001 / 118_287
ARRAY_ROW = (128, 128)

_MOSAIC_WIDTH, _MOSAIC_HEIGHT, _SHELF = 8000, 6000, 240
# A prime above the number of places, so that stepping by it visits none twice.
_STEP = 2_654_435_761


class ImageSet(NamedTuple):
    name: str
    width: int
    height: int
    quality: int


MEDIUM = ImageSet("800x600", 800, 600, 79)
SMALL = ImageSet("500x375", 500, 375, 90)
LARGE = ImageSet("4000x3000", 4000, 3000, 80)
SCENES = ImageSet("640x480", 640, 480, 95)
FACES = ImageSet("178x218", 178, 218, 75)


class Inputs:
    """Each method returns a source's path, and first makes whatever the cache lacks."""

    def __init__(self, photos: Path, cache: Path) -> None:
        found = (path for path in photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
        self._photos, self._cache = sorted(found), cache
        if not self._photos:
            raise SystemExit(f"{photos} holds no JPEGs. Name a folder of photos: PHOTOS=folder.")
        listing = "".join(f"{path.name} {path.stat().st_size}\n" for path in self._photos)
        made_from = cache / "made-from.txt"
        if made_from.exists() and made_from.read_text() != listing:
            shutil.rmtree(cache)
        cache.mkdir(parents=True, exist_ok=True)
        made_from.write_text(listing)

    def labelled(self, images: ImageSet, count: int) -> Path:
        """A CSV manifest of `image` and `label`."""
        folder = self._images(images, count)
        labels = np.random.default_rng(0).integers(CLASSES, size=count)
        lines = (f"{_name(index)},{label}\n" for index, label in enumerate(labels))
        path = folder / f"first-{count}.csv"
        path.write_text("image,label\n" + "".join(lines))
        return path

    def attribute_list(self, count: int) -> Path:
        """A list in the format of CelebA's."""
        path = self._images(FACES, count) / f"list_attr_{count}.txt"
        names = " ".join(f"Attribute_{number}" for number in range(ATTRIBUTES))
        rows = np.where(np.random.default_rng(0).random((count, ATTRIBUTES)) < 0.25, " 1", "-1")
        lines = (f"{_name(index)} {' '.join(row)}\n" for index, row in enumerate(rows.tolist()))
        path.write_text(f"{count}\n{names}\n" + "".join(lines))
        return path

    def arrays(self, rows: int) -> Path:
        """A folder of .npy files: logarithms of counts, which zlib 6 packs to about a quarter."""
        folder = self._cache / f"arrays-{rows}"
        if not (folder / "row.npy").exists():
            folder.mkdir(exist_ok=True)
            shape, random = (rows, *ARRAY_ROW), np.random.default_rng(0)
            values = np.lib.format.open_memmap(folder / "values.npy", "w+", np.float32, shape)
            levels = np.log1p(random.geometric(1 / 13, 2**16)).astype(np.float32)
            for row in values:
                row[:] = levels[random.integers(2**16, size=ARRAY_ROW, dtype=np.uint16)]
            values.flush()
            np.save(folder / "row.npy", np.arange(rows, dtype=np.int64))
        return folder

    def grouped(self, rows: int) -> Path:
        """A manifest with uneven groups and classes. Only the images that `plan` samples exist."""
        path = self._cache / "manifests" / f"grouped-{rows}.csv"
        if path.exists():
            return path
        path.parent.mkdir(exist_ok=True)
        for index in range(0, rows, math.ceil(rows / 32)):
            (path.parent / _name(index)).write_bytes(self._window(SMALL, index))
        random = np.random.default_rng(0)
        # In chunks, since one array holds at most 2 GiB of text.
        numbers = pa.chunked_array(np.array_split(np.arange(rows), math.ceil(rows / 1_000_000)))
        stems = pc.utf8_lpad(numbers.cast(pa.string()), 8, "0")
        table = {
            "image": pc.binary_join_element_wise(stems, "jpg", "."),
            "label": random.choice(CLASSES, rows, p=[0.6, 0.2, 0.12, 0.06, 0.02]),
            "patient": (random.random(rows) ** 1.5 * (rows // 16)).astype(np.int64),
        }
        partial = path.with_suffix(".partial")
        pyarrow.csv.write_csv(pa.table(table), partial)
        return partial.rename(path)

    def coco(self, count: int, *, every_image: bool = True) -> Path:
        """A COCO file of polygons. Without `every_image`, only those that `plan` samples exist."""
        folder = self._images(SCENES, count) if every_image else self._cache / "coco"
        if (path := folder / f"instances-{count}.json").exists():
            return path
        folder.mkdir(exist_ok=True)
        for index in () if every_image else range(0, count, math.ceil(count / 32)):
            (folder / _name(index)).write_bytes(self._window(SCENES, index))
        random, size = np.random.default_rng(0), {"width": SCENES.width, "height": SCENES.height}
        owners = (random.random(round(count * OBJECTS_AN_IMAGE)) * count).astype(int).tolist()
        sections = {
            "images": ({"id": at, "file_name": _name(at), **size} for at in range(count)),
            "annotations": (_polygon(at, owner, random) for at, owner in enumerate(owners)),
            "categories": ({"id": n, "name": f"class {n}"} for n in range(1, OBJECT_CLASSES + 1)),
        }
        with (partial := path.with_suffix(".partial")).open("w") as file:
            for start, (name, items) in zip("{,,", sections.items(), strict=True):
                texts = (json.dumps(item, separators=(",", ":")) for item in items)
                file.write(f'{start}"{name}":[{",".join(texts)}]')
            file.write("}")
        return partial.rename(path)

    def _images(self, images: ImageSet, count: int) -> Path:
        folder = self._cache / images.name
        folder.mkdir(exist_ok=True)
        tally = folder / "made.txt"
        made = int(tally.read_text()) if tally.exists() else 0
        if made < count:
            print(f"Making {count - made:,} images of {images.name}", flush=True)
            for index in range(made, count):
                (folder / _name(index)).write_bytes(self._window(images, index))
                if index % 500 == 0:  # so that an interrupted run is not begun again
                    tally.write_text(str(index))
            tally.write_text(str(count))
        return folder

    def _window(self, images: ImageSet, index: int) -> bytes:
        across, down = _MOSAIC_WIDTH - images.width, _MOSAIC_HEIGHT - images.height
        top, left = divmod(index * _STEP % (across * down), across)
        window = self._mosaic[top : top + images.height, left : left + images.width]
        pixels = cv2.flip(window, 1) if index % 2 else window
        return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, images.quality])[1].tobytes()

    @cached_property
    def _mosaic(self) -> np.ndarray:
        order = np.random.default_rng(0).permutation(len(self._photos))
        photos = itertools.cycle(self._photos[index] for index in order)
        mosaic = np.empty((_MOSAIC_HEIGHT, _MOSAIC_WIDTH, 3), np.uint8)
        for top in range(0, _MOSAIC_HEIGHT, _SHELF):
            left = 0
            while left < _MOSAIC_WIDTH:
                tile = _tile(next(photos))[:, : _MOSAIC_WIDTH - left]
                mosaic[top : top + _SHELF, left : left + tile.shape[1]] = tile
                left += tile.shape[1]
        return mosaic


def files_of(source: Path) -> list[Path]:
    """A source's own files, and the images that it names. A container's name may be a pattern."""
    if source.is_dir():
        return [path for path in source.rglob("*") if path.is_file()]
    if source.suffix not in (".csv", ".txt", ".json"):
        return sorted(source.parent.glob(source.name))
    # Each manifest's name ends with its count of rows, which name the folder's first images.
    images = sorted(name for name in os.listdir(source.parent) if name.endswith(".jpg"))
    rows = int(re.findall(r"\d+", source.stem)[-1])
    return [source, *(source.parent / name for name in images[:rows])]


def _polygon(id: int, image: int, random: np.random.Generator) -> dict:
    """A ragged ring. Most are small and of the first classes."""
    sides = np.array([SCENES.width, SCENES.height])
    radii = 4 + (sides / 2 - 8) * random.random() ** 3 * random.uniform(0.5, 1, 2)
    centre = random.uniform(radii + 1, sides - radii - 1)
    angles = np.linspace(0, 2 * np.pi, random.integers(8, 52), endpoint=False)[:, None]
    ring = np.hstack([np.cos(angles), np.sin(angles)]) * random.uniform(0.7, 1, angles.shape)
    points = (centre + radii * ring).round(2)
    corner, size = points.min(axis=0), np.ptp(points, axis=0).round(2)
    return {
        "segmentation": [points.ravel().tolist()],
        "area": float(size.prod() * 0.6),
        "iscrowd": 0,
        "image_id": image,
        "bbox": [*corner.tolist(), *size.tolist()],
        "category_id": 1 + int(OBJECT_CLASSES * random.random() ** 3),
        "id": id,
    }


def _tile(photo: Path) -> np.ndarray:
    pixels = cv2.imread(str(photo))
    if pixels is None:
        raise SystemExit(f"{photo} cannot be decoded. Remove it, or name another folder.")
    width = max(1, pixels.shape[1] * _SHELF // pixels.shape[0])
    return cv2.resize(pixels, (width, _SHELF), interpolation=cv2.INTER_AREA)


def _name(index: int) -> str:
    return f"{index:08}.jpg"
