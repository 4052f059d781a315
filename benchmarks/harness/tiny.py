"""Millions of tiny images, with their manifests, for the jobs that measure scale."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

CLASSES = 1000
_SIDE = 8
_FILES_A_FOLDER = 1000
_IMAGES_A_PATIENT = 16


class TinyImages:
    """Each method returns a manifest of `image`, `label` and `patient`, and makes what it names."""

    def __init__(self, cache: Path) -> None:
        self._folder = cache / "tiny"

    def distinct(self, count: int) -> Path:
        self._make("distinct", count, is_same=False)
        return self._manifest(f"distinct-{count}", _lines(["distinct"], count))

    def identical(self, count: int) -> Path:
        """Every file has the same bytes."""
        self._make("identical", count, is_same=True)
        return self._manifest(f"identical-{count}", _lines(["identical"], count))

    def tenfold(self, count: int) -> Path:
        """Names each file through ten links to its folder. Ten million would take 41 GB."""
        self._make("distinct", count // 10, is_same=False)
        links = [f"link{number}" for number in range(10)]
        for link in (self._folder / name for name in links):
            if not link.is_symlink():
                link.symlink_to("distinct")
        return self._manifest(f"tenfold-{count}", _lines(links, count // 10))

    def _make(self, name: str, count: int, *, is_same: bool) -> None:
        folder = self._folder / name
        folder.mkdir(parents=True, exist_ok=True)
        tally = folder / "made.txt"
        if (made := int(tally.read_text()) if tally.exists() else 0) >= count:
            return
        print(f"Making {count - made:,} {name} images of {_SIDE}x{_SIDE}", flush=True)
        for start in range(made - made % _FILES_A_FOLDER, count, _FILES_A_FOLDER):
            (folder / _name(start)).parent.mkdir(exist_ok=True)
            shape = _FILES_A_FOLDER, _SIDE, _SIDE, 3
            noise = np.random.default_rng(0 if is_same else start).integers(256, size=shape)
            for index, pixels in enumerate(noise.astype(np.uint8), start):
                if is_same and index > start:
                    _link_anew(folder / _name(start), folder / _name(index))
                else:
                    (folder / _name(index)).write_bytes(cv2.imencode(".png", pixels)[1])
            tally.write_text(str(start + _FILES_A_FOLDER))

    def _manifest(self, name: str, lines: Iterator[str]) -> Path:
        if not (path := self._folder / f"{name}.csv").exists():
            with (partial := path.with_suffix(".partial")).open("w") as file:
                file.write("image,label,patient\n")
                file.writelines(lines)
            partial.rename(path)
        return path


def rows_of(manifest: Path) -> Iterator[tuple[bytes, int]]:
    """Each image's name and label."""
    with manifest.open("rb") as file:
        for line in itertools.islice(file, 1, None):
            name, label, _ = line.split(b",")
            yield name, int(label)


def family_of(name: bytes) -> int:
    """Images of one family have one patient, or are copies of such images."""
    return int(name.rpartition(b"/")[2].removesuffix(b".png")) // _IMAGES_A_PATIENT


def warm(manifest: Path) -> None:
    """Reads each of its files once, into the page cache."""
    folder, last = os.fsencode(manifest.parent), None
    for name, _ in rows_of(manifest):
        if last != (last := name.partition(b"/")[2]):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                file.read()


def _lines(folders: list[str], count: int) -> Iterator[str]:
    """A longer list starts as a shorter one does. An image's copies have its label."""
    for index in range(count):
        label = index * 7919 % CLASSES
        for at, folder in enumerate(folders):
            # Half of the copies are another patient's, whom only their content ties to the first.
            patient = index // _IMAGES_A_PATIENT * 2 + at % 2
            yield f"{folder}/{_name(index)},{label},patient{patient}\n"


def _link_anew(original: Path, path: Path) -> None:
    path.unlink(missing_ok=True)
    os.link(original, path)


def _name(index: int) -> str:
    return f"{index // _FILES_A_FOLDER:04}/{index:08}.png"
