"""Sources that change after their first build, and where TensorFlow finds each row afterwards."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardmill import Spec

from support.builds import build, description
from support.oracle import examples
from support.photos import draw, manifest, scenes, write_image


class Living(NamedTuple):
    """`counts` are the rows that a sync has to add, change and remove."""

    source: Path
    spec: Spec
    counts: tuple


def places(out, key="id"):
    """Each record's split, by the value of a key."""
    found = [(r[key], split) for split in description(out)["splits"] for r in examples(out, split)]
    assert len(found) == len(dict(found))
    return {k.decode() if key == "id" else k: split for k, split in found}


def labelled(count, start=0):
    return [(f"{n:03d}.jpg", ("cat", "dog", "owl")[n % 3]) for n in range(start, start + count)]


def living_images(root, out):
    spec, rows = Spec(folds=2, shards=4, resize=8, near_duplicates="together"), labelled(24)
    build(source := manifest(root / "train.csv", "image,label", rows), out, spec)
    write_image(root / "003.jpg", draw(99))
    manifest(source, "image,label", [("000.jpg", "eel"), *rows[2:], *labelled(3, 24)])
    return Living(source, spec, (3, 2, 1))


def living_arrays(root, out):
    root.mkdir(parents=True, exist_ok=True)
    spec, source = Spec(splits="train=0.75,val=0.25", shards=4), root / "arrays.npz"
    values = np.arange(48, dtype="f4").reshape(24, 2)
    np.savez_compressed(source, x=values)
    build(source, out, spec)
    values[3] = -1
    np.savez_compressed(source, x=values[:-2])
    return Living(source, spec, (0, 1, 2))


def living_objects(root, out):
    spec = Spec.from_preset("instances", folds=2, shards=4, resize=24, fit="crop")
    build(source := scenes(root, 16), out, spec)
    document = json.loads(source.read_text())
    document["images"] = [each for each in document["images"] if each["id"] != 7]
    document["annotations"] = [each for each in document["annotations"] if each["image_id"] != 7]
    document["annotations"][0]["category_id"] = 1
    del document["annotations"][-1]
    (root / "images/007.png").unlink()
    source.write_text(json.dumps(document))
    return Living(source, spec, (0, 2, 1))


LIVING = {"images": living_images, "arrays": living_arrays, "objects": living_objects}
