"""The pixels layout. Run it as: python examples/pixels.py FOLDER"""

import sys
from pathlib import Path

import cv2
from sample_images import write_photos

import shardmill
from shardmill.pipelines import build

folder = Path(sys.argv[1])
write_photos(folder, ["photo.jpg"])

build(folder / "photo.jpg", folder / "dataset", shardmill.Spec.from_preset("pixels", label=3))

[(rgb, label)] = shardmill.load(folder / "dataset", supervised=True).as_numpy_iterator()
same = (rgb[..., ::-1] == cv2.imread(str(folder / "photo.jpg"))).all()
print(f"label {label}, shape {rgb.shape}, same as cv2.imread: {same}")
