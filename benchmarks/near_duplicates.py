"""Recall and false alarms of the near-duplicate search, on altered copies of a folder's JPEGs.

    python benchmarks/near_duplicates.py PHOTOS [CROWD]

Each kind of copy is searched for by itself, among the originals, so that no copy is found by way
of another. Pillow makes the copies; the search itself uses OpenCV. CROWD adds that many unrelated
random images to one more search, to show what the index loses as a dataset grows.
"""

import io
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from shardmill.images.codec import decode_pixels
from shardmill.images.likeness import LOOK, Looks, group_alike, look_of

Alteration = Callable[[Image.Image], Image.Image]


def saved(image: Image.Image, quality: int = 90, format: str = "jpeg") -> Image.Image:
    file = io.BytesIO()
    image.save(file, format, quality=quality)
    return Image.open(file)


def scaled(image: Image.Image, factor: float, resample=Image.Resampling.BICUBIC) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)), resample)


def trimmed(image: Image.Image, share: float) -> Image.Image:
    return ImageOps.crop(image, (round(image.width * share), round(image.height * share)))


ALTERATIONS: dict[str, Alteration] = {
    "JPEG quality 75": lambda image: saved(image, 75),
    "JPEG quality 30": lambda image: saved(image, 30),
    "JPEG quality 10": lambda image: saved(image, 10),
    "WebP quality 50": lambda image: saved(image, 50, "webp"),
    "twice the size": lambda image: saved(scaled(image, 2)),
    "half the size": lambda image: saved(scaled(image, 0.5)),
    "half, nearest neighbour": lambda image: saved(scaled(image, 0.5, Image.Resampling.NEAREST)),
    "a quarter, quality 50": lambda image: saved(scaled(image, 0.25), 50),
    "stretched to 224x224": lambda image: saved(image.resize((224, 224))),
    "10% brighter": lambda image: saved(ImageEnhance.Brightness(image).enhance(1.1)),
    "1% cut from each edge": lambda image: saved(trimmed(image, 0.01)),
    "5% cut from each edge": lambda image: saved(trimmed(image, 0.05)),
    "mirrored": lambda image: saved(ImageOps.mirror(image)),
}

STORAGES: dict[str, Alteration] = {
    "untouched": lambda image: image,
    "cropped to 128": lambda image: saved(ImageOps.fit(image, (128, 128)), 95),
}


def look(image: Image.Image) -> Looks:
    return look_of(np.asarray(image.convert("RGB")))


def search(originals: Looks, copies: Looks, *crowd: Looks) -> tuple[int, set[tuple[int, int]]]:
    """Gives the copies that met their original, and the pairs of other images that were joined."""
    count = len(originals)
    leaders = group_alike(np.concatenate([originals, copies, *crowd]))
    sources = np.arange(len(leaders))
    sources[count : 2 * count] -= count
    strays = np.flatnonzero(sources != sources[leaders])
    pairs = {(int(sources[leaders[at]]), int(sources[at])) for at in strays}
    return int((leaders[:count] == leaders[count : 2 * count]).sum()), pairs


def random_looks(count: int) -> Looks:
    random = np.random.default_rng(0)
    blotches = (random.integers(0, 256, (8, 8, 3), np.uint8) for _ in range(count))
    return np.fromiter(map(look_of, blotches), LOOK, count)


def main(folder: str, crowd: str = "0") -> None:
    # Keyed by content, since identical files are not this search's to find.
    files = {path.read_bytes(): path for path in sorted(Path(folder).rglob("*.jpg"))}
    looks: dict[tuple[str, str], list[Looks]] = {}
    for data in files:
        photo = Image.fromarray(decode_pixels(data))
        versions = {"": photo} | {name: alter(photo) for name, alter in ALTERATIONS.items()}
        for name, version in versions.items():
            for storage, store in STORAGES.items():
                looks.setdefault((name, storage), []).append(look(store(version)))
    stacks = {key: np.stack(each) for key, each in looks.items()}

    count, alarms = len(files), set()
    print(f"{count} photos, so {count * (count - 1) // 2:,} pairs\n{'':26}", *STORAGES, sep="  ")
    for name in ALTERATIONS:
        results = [search(stacks["", storage], stacks[name, storage]) for storage in STORAGES]
        alarms.update(*(pairs for _, pairs in results))
        print(f"{name:26}", *(f"{found:5} {found / count:6.1%}" for found, _ in results))
    names = list(files.values())
    print(f"Different files that any search joined: {len(alarms)}")
    for first, second in sorted(alarms):
        print(f"  {names[first]}  {names[second]}")

    if int(crowd):
        others = random_looks(int(crowd))
        started = time.perf_counter()
        name = "a quarter, quality 50"
        found, pairs = search(stacks["", "untouched"], stacks[name, "untouched"], others)
        print(
            f"{name}, among {len(others):,} more: {found} found ({found / count:.1%}), "
            f"{len(pairs)} others joined, in {time.perf_counter() - started:.1f} s"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
