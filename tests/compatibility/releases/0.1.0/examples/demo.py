"""Draws a small image set with three faults in it, builds a dataset, reads it and reports on it.

Run it as: python examples/demo.py FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import shardmill
from shardmill.pipelines import build

COUNTS = {"circle": 40, "square": 30, "star": 20, "triangle": 30}
# Each shape's corners, as distances from its centre.
CORNERS = {"circle": [1] * 90, "square": [1] * 4, "star": [1.1, 0.5] * 5, "triangle": [1.1] * 3}
INKS = ["#ffd166", "#ff8fa3", "#8ce0c8", "#fff4e0", "#9ad1ff", "#ffab70"]


def main(folder: Path) -> None:
    images, dataset = folder / "shapes", folder / "dataset"
    draw_image_set(images)

    spec = shardmill.Spec(splits={"train": 0.7, "val": 0.15, "test": 0.15}, resize=128, shards=6)
    result = build(images, dataset, spec, max_rejects=1, overwrite=True)
    print(f"Built {dataset}: {result.records} records in {result.files} files, {result.splits}")
    print(f"Rejected: {result.rejected}. Sets of identical images: {result.duplicates['sets']}")

    for pixels, labels in shardmill.load(dataset, "train", supervised=True, batch_size=8).take(1):
        print(f"A batch from tf.data: images {pixels.shape}, labels {labels.numpy()}", flush=True)

    # The same as typing: shardmill report FOLDER/dataset
    subprocess.run([sys.executable, "-m", "shardmill.launch", "report", dataset], check=True)


def draw_image_set(images: Path) -> None:
    """Writes images/CLASS/NN.jpg, and then makes the mistakes that real data has."""
    random = np.random.default_rng(0)
    for shape, count in COUNTS.items():
        (images / shape).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            draw(shape, random).save(images / shape / f"{index:02d}.jpg", quality=92)

    shutil.copy(images / "star/03.jpg", images / "triangle/mislabelled.jpg")
    Image.open(images / "circle/07.jpg").reduce(2).save(images / "circle/smaller.jpg")
    (images / "square/truncated.jpg").write_bytes((images / "square/00.jpg").read_bytes()[:2000])


def draw(shape: str, random: np.random.Generator) -> Image.Image:
    """One shape on a blend of colours, drawn large and then shrunk to smooth its edges."""
    size = 2 * random.integers(240, 360, 2)
    blend = random.integers((10, 40, 90), (130, 140, 210), (2, 2, 3), np.uint8)
    image = Image.fromarray(blend).resize(tuple(size), Image.Resampling.BICUBIC)
    radii = np.array(CORNERS[shape]) * size.min() * random.uniform(0.2, 0.33)
    turns = random.random() + np.arange(len(radii)) / len(radii)
    centre = complex(*size * random.uniform(0.36, 0.64, 2))
    corners = centre + radii * np.exp(2j * np.pi * turns)
    ImageDraw.Draw(image).polygon([(c.real, c.imag) for c in corners], random.choice(INKS))
    return image.reduce(2)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
