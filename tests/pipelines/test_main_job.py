"""Photos to shards and back into training, with real worker processes.

Every test runs on photos that are drawn here, and on the public flowers if they are there.
"""

import csv
import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pytest
from PIL import Image, ImageOps

import shardmill

from support.builds import description, records_table, shard_files, shardmill_process
from support.image_samples import tensorflow_pixels
from support.oracle import examples, payloads
from support.photos import draw, write_image
from support.public_data import public_data

TINTS = {
    "grass": (0, 120, 0),
    "sea": (120, 0, 0),
    "roses": (0, 0, 120),
    "sunflowers": (0, 120, 120),
}


class Photos(NamedTuple):
    folder: Path
    count: int
    # What a small model must score. Always answering the largest class would score about 0.25.
    accuracy: float


@pytest.fixture(scope="module", params=["drawn", "public"])
def photos(request, tmp_path_factory):
    if request.param == "public":
        return Photos(public_data("flowers"), 613, 0.35)
    folder = tmp_path_factory.mktemp("photos")
    # Some are enlarged, some are shrunk, and some are large enough to be decoded at half size.
    sizes = (150, 110), (320, 240), (213, 320), (192, 192), (530, 400)
    for index, (name, tint) in enumerate([*TINTS.items()] * 30):
        pixels = draw(index, *sizes[index % len(sizes)]) // 2 + np.uint8(tint)
        write_image(folder / name / f"{index:03d}.jpg", pixels)
    # Like the flowers, it has one copy within a class and one across two.
    shutil.copy(folder / "grass/000.jpg", folder / "grass/copy.jpg")
    shutil.copy(folder / "sea/001.jpg", folder / "roses/copy.jpg")
    return Photos(folder, 122, 0.9)


@pytest.fixture(scope="module")
def folds(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("folds") / "out"
    flags = "--folds", 5, "--resize", 192, "--shards", 10, "--gzip"
    outcome = shardmill_process("build", photos.folder, out, *flags)
    assert outcome.status == 0, outcome.err
    return out, outcome


def test_every_photo_is_written_once_under_its_folders_label(photos, folds):
    classes = sorted(path.name for path in photos.folder.iterdir() if path.is_dir())
    expected = [
        (f"{path.parent.name}/{path.name}".encode(), classes.index(path.parent.name), 192, 192)
        for path in photos.folder.glob("*/*.jpg")
    ]
    found = [(r["id"], r["label"], r["height"], r["width"]) for r in examples(folds[0])]
    assert sorted(found) == sorted(expected)
    assert [each["name"] for each in description(folds[0])["classes"]] == classes
    assert len(shard_files(folds[0])) == 10


def test_a_record_shows_the_centre_of_its_own_photo(photos, folds):
    for record in examples(folds[0])[::3]:
        with Image.open(photos.folder / record["id"].decode()) as photo:
            expected = np.array(ImageOps.fit(photo, (12, 12), Image.BOX), int)
        found = Image.fromarray(tensorflow_pixels(record["image"])).reduce(16)
        assert np.abs(found - expected).mean() < 3, record["id"]


def test_it_reports_progress_and_a_summary_on_standard_error(photos, folds):
    _, outcome = folds
    assert outcome.out == ""
    assert f"{photos.count} of {photos.count} rows" in outcome.err
    assert f"{photos.count} records in 10 files" in outcome.err
    assert "class sunflowers" in outcome.err
    assert "2 identical sets; 1 with conflicting labels" in outcome.err
    assert "WARNING" not in outcome.err
    assert shardmill_process("verify", folds[0]).status == 0


def test_a_keras_model_trains_on_it(photos, folds):
    keras.utils.set_random_seed(0)
    train = shardmill.load(
        folds[0], "train", fold=0, supervised=True, shuffle=True, seed=0, batch_size=32
    )
    val = shardmill.load(folds[0], "val", fold=0, supervised=True, batch_size=32)
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Rescaling(2 / 255, -1),
            layers.AveragePooling2D(48),
            layers.Flatten(),
            layers.Dense(5),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss, metrics=["accuracy"])
    model.fit(train, epochs=4, verbose=0)
    assert model.evaluate(val, verbose=0)[1] > photos.accuracy


def test_a_manifest_of_photos_is_stored_untouched_in_the_files_asked_for(photos, tmp_path):
    folder = photos.folder
    rows = [
        (str(path.relative_to(folder)), len(path.parent.name)) for path in folder.glob("*/*.jpg")
    ]
    with open(tmp_path / "train.csv", "w", newline="") as file:
        csv.writer(file).writerows([("image_id", "label"), *rows])
    flags = "--splits", "train=0.8,val=0.1,test=0.1", "--shards", "train=13,val=3,test=1"
    outcome = shardmill_process(
        "build", "train.csv", "out", "--images", folder, *flags, cwd=tmp_path
    )
    assert outcome.status == 0, outcome.err

    out = tmp_path / "out"
    for split, files in (("train", 13), ("val", 3), ("test", 1)):
        counts = [len(payloads(path)) for path in shard_files(out, split)]
        assert (len(counts), max(counts) - min(counts) <= 1) == (files, True)
    records = examples(out)
    assert Counter((r["id"].decode(), r["label"]) for r in records) == Counter(rows)
    assert all(r["image"] == (folder / r["id"].decode()).read_bytes() for r in records)
    for row in records_table(out)[::50]:
        frame = (out / row["file"]).read_bytes()[row["offset"] :][: row["length"]]
        assert int.from_bytes(frame[:8], "little") == row["length"] - 16
        assert row["id"].encode() in frame
        assert rows[row["row"] - 1] == (row["id"], row["label"])
