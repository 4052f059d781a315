import os
import re
import runpy
import subprocess
import sys

import pytest
import tensorflow as tf

from support.builds import shardmill
from support.oracle import parse, payloads
from support.photos import class_folders, draw, write_image
from support.public_data import ROOT

EXAMPLES = ROOT / "examples"
OUTPUTS = {
    "arrays": "9 batches: (20, 240, 14) -> (20, 80, 80, 1)",
    "celeba": "000005.jpg: (128, 128, 3) to (8, 8, 3), [0 1]",
    "kaggle": "40 training images in 13 files, of (60, 80, 3)",
    "own_pipeline": "5 inverted images in fold0",
    "pixels": "label 3, shape (60, 80, 3), same as cv2.imread: True",
    "rotating": "5 files, none over 100 kB: True",
}
# The demo has a test of its own, the docs' tests run the samples, and the last is only imported.
OTHERS = {"demo", "samples", "sample_images"}


@pytest.mark.parametrize("name", sorted({path.stem for path in EXAMPLES.glob("*.py")} - OTHERS))
def test_an_example_runs(name, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path)])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert OUTPUTS[name] in capsys.readouterr().out


def test_the_demo_builds_both_sets_without_tensorflows_logs(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    command = [sys.executable, EXAMPLES / "demo.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    assert "images (8, 128, 128, 3), labels (8,)" in done.stdout
    assert "images (8, 160, 240, 3), boxes (8, 2, 4)" in done.stdout
    # shardmill's own summaries go to standard error too.
    assert re.findall(r"^[IWEF]\d{4} .*|.*(?:absl|oneDNN|cuda|Warning).*", done.stderr, re.M) == []


def test_the_imagenet_spec(tmp_path):
    source = class_folders(tmp_path / "source", 15)
    write_image(source / "owl/not-a-jpeg.png", draw(0, 9, 7))
    shardmill("build", source, tmp_path / "out", "--spec", EXAMPLES / "imagenet.yaml")
    files = [tmp_path / f"out/train-0000{index}-of-00008" for index in range(8)]
    records = {r["image/filename"]: r for path in files for r in map(parse, payloads(path))}
    assert len(records) == 16
    assert tf.io.is_jpeg(records[b"not-a-jpeg.png"]["image/encoded"])
    assert records[b"001.jpg"] == {
        "image/encoded": (source / "dog/001.jpg").read_bytes(),
        "image/format": b"JPEG",
        "image/class/label": 1,
        "image/class/text": b"dog",
        "image/filename": b"001.jpg",
        "image/height": 31,
        "image/width": 41,
    }
