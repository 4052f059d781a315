"""Draws the pictures that the examples use in place of photos."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw

# Each shape's corners, as distances from its centre.
_CORNERS = {"circle": [1] * 24, "square": [1] * 4, "star": [1.1, 0.5] * 5, "triangle": [1.1] * 3}
_INKS = ["#ffd166", "#ff8fa3", "#8ce0c8", "#fff4e0", "#9ad1ff", "#ffab70"]
CLASSES = list(_CORNERS)


class Shape(NamedTuple):
    name: str
    corners: list[tuple[float, float]]

    @property
    def box(self) -> tuple[float, float, float, float]:
        xs, ys = zip(*self.corners, strict=True)
        return min(xs), min(ys), max(xs), max(ys)


def photo(name: str, random: np.random.Generator) -> Image.Image:
    """One shape, in a picture of any size from 160 to 240 pixels a side."""
    width, height = random.integers(160, 240, 2).tolist()
    x, y = random.uniform(0.44, 0.56, 2) * (width, height)
    radius = min(width, height) * random.uniform(0.26, 0.34)
    return _paint([_shape(name, x, y, radius, random)], (width, height), random)


def scene(random: np.random.Generator) -> tuple[Image.Image, list[Shape]]:
    """One to three shapes side by side, in a picture of 240x160."""
    shapes = []
    for x in random.choice([40, 120, 200], random.integers(1, 4), replace=False):
        y, radius = random.uniform((45, 20), (115, 34))
        shapes.append(_shape(str(random.choice(CLASSES)), x, y, radius, random))
    return _paint(shapes, (240, 160), random), shapes


def mask(shapes: list[Shape], size: tuple[int, int]) -> Image.Image:
    """Each pixel is its shape's class, counted from 1."""
    image = Image.new("L", size)
    for shape in shapes:
        ImageDraw.Draw(image).polygon(shape.corners, 1 + CLASSES.index(shape.name))
    return image


def write_photos(folder: Path, names: list[str], width: int = 80, height: int = 60) -> None:
    """Writes a different blend of colours under each name."""
    for name in names:
        corners = np.random.default_rng(list(name.encode())).integers(0, 256, (3, 3, 3), np.uint8)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), cv2.resize(corners, (width, height)))


def _shape(name: str, x: float, y: float, radius: float, random: np.random.Generator) -> Shape:
    radii = radius * np.array(_CORNERS[name])
    turns = random.random() + np.arange(len(radii)) / len(radii)
    corners = (complex(x, y) + radii * np.exp(2j * np.pi * turns)).round(1).tolist()
    return Shape(name, [(corner.real, corner.imag) for corner in corners])


def _paint(shapes: list[Shape], size: tuple[int, int], random: np.random.Generator) -> Image.Image:
    """On a blend of colours. It is drawn large and then shrunk, to smooth the edges."""
    blend = random.integers((10, 40, 90), (130, 140, 210), (2, 2, 3), np.uint8)
    image = Image.fromarray(blend).resize((2 * size[0], 2 * size[1]), Image.Resampling.BICUBIC)
    for shape in shapes:
        corners = [(2 * x, 2 * y) for x, y in shape.corners]
        ImageDraw.Draw(image).polygon(corners, random.choice(_INKS))
    return image.reduce(2)
