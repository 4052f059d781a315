"""Draws the sample data of the tutorial and the guides: a small input of every kind.

Run it as: python examples/samples.py FOLDER
"""

import csv
import json
import os
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
from PIL import Image
from sample_images import CLASSES, Shape, mask, photo, scene

PAIRS_SPEC = """\
features:
  image: {type: image}
  target: {type: image, column: target}
"""
FUNCTION = """\
def invert(image, row):
    return 255 - image
"""


def main(folder: Path) -> None:
    write_class_folders(folder / "photos", [120, 100, 80, 100])
    write_messy_folders(folder / "messy", [10, 10, 10, 10])
    write_manifests(folder)
    write_coco(folder / "coco")
    write_other_annotations(folder)
    write_pairs_and_deep_images(folder)
    write_arrays(folder)
    write_archives(folder)
    write_parquet(folder / "data/train-00000-of-00001.parquet")
    write_tfrecords(folder / "old")
    (folder / "pairs.yaml").write_text(PAIRS_SPEC)
    (folder / "prep.py").write_text(FUNCTION)
    print(f"The sample data is in {folder}")


def write_class_folders(folder: Path, counts: list[int]) -> None:
    random = np.random.default_rng(counts)
    for name, count in zip(CLASSES, counts, strict=True):
        for index in range(count):
            _save(photo(name, random), folder / name / f"{index:03}.jpg")


def write_messy_folders(folder: Path, counts: list[int]) -> None:
    """With three of the faults that real data has."""
    write_class_folders(folder, counts)
    shutil.copy(folder / "star/003.jpg", folder / "triangle/mislabelled.jpg")
    Image.open(folder / "circle/007.jpg").reduce(2).save(folder / "circle/smaller.jpg")
    (folder / "square/truncated.jpg").write_bytes((folder / "square/000.jpg").read_bytes()[:2000])


def write_manifests(folder: Path) -> None:
    """A table, the same with more rows, and the same with corrections."""
    rows = []
    for index, (image, label) in enumerate(_labelled(50, seed=1)):
        _save(image, folder / f"train_images/{index:03}.jpg")
        rows.append((f"{index:03}.jpg", CLASSES[label], f"p{index // 2:02}"))
    for index, (image, _) in enumerate(_labelled(8, seed=2), 100):
        _save(image, folder / f"test_images/{index}.jpg")
    header = "image_id", "label", "patient_id"
    mislabelled = [(name, "triangle", patient) for name, _, patient in rows[4:7]]
    first = rows[:4] + mislabelled + rows[7:]
    _write_csv(folder / "train.csv", header, first[:40])
    _write_csv(folder / "longer.csv", header, first)
    _write_csv(folder / "corrected.csv", header, rows[:38])


def write_coco(folder: Path) -> None:
    images, annotations = [], []
    for index, (image, shapes) in enumerate(_scenes()):
        _save(image, folder / f"images/{index:03}.jpg")
        size = {"width": image.width, "height": image.height}
        images.append({"id": index, "file_name": f"{index:03}.jpg", **size})
        for shape in shapes:
            left, top, right, bottom = shape.box
            annotation = {
                "id": len(annotations),
                "image_id": index,
                "category_id": 1 + CLASSES.index(shape.name),
                "bbox": [left, top, round(right - left, 1), round(bottom - top, 1)],
                "segmentation": [np.ravel(shape.corners).tolist()],
            }
            annotations.append(annotation)
    categories = [{"id": id, "name": name} for id, name in enumerate(CLASSES, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(document))


def write_other_annotations(folder: Path) -> None:
    """The same scenes for YOLO, as a table of boxes, and with masks."""
    boxes = []
    for index, (image, shapes) in enumerate(_scenes()):
        _save(image, folder / f"scenes/images/{index:03}.jpg")
        _save(mask(shapes, image.size), folder / f"scenes/masks/{index:03}.png")
        _save(image, folder / f"yolo/images/{index:03}.jpg")
        lines = "".join(_yolo_line(shape, image.size) for shape in shapes)
        _ready(folder / f"yolo/labels/{index:03}.txt").write_text(lines)
        boxes += [(f"{index:03}.jpg", shape.name, *shape.box) for shape in shapes]
    (folder / "yolo/data.yaml").write_text(f"train: images\nnames: [{', '.join(CLASSES)}]\n")
    _write_csv(folder / "boxes.csv", ("filename", "class", "xmin", "ymin", "xmax", "ymax"), boxes)


def write_pairs_and_deep_images(folder: Path) -> None:
    pairs = []
    for index, (image, _) in enumerate(_labelled(12, seed=3)):
        pairs.append((f"pairs/small/{index:03}.png", f"pairs/large/{index:03}.png"))
        for name, side in zip(pairs[-1], (32, 128), strict=True):
            _save(image.resize((side, side)), folder / name)
        twelve_bits = np.asarray(image.convert("L").resize((64, 64)), np.uint16) * 16
        _save(Image.fromarray(twelve_bits), folder / f"scans/{index:03}.png")
        bands = np.dstack([twelve_bits + band for band in range(13)])
        tile = _ready(folder / f"tiles/{index:03}.tif")
        tifffile.imwrite(tile, bands, photometric="minisblack", planarconfig="contig")
    _write_csv(folder / "pairs.csv", ("image", "target"), pairs)


def write_arrays(folder: Path) -> None:
    random = np.random.default_rng(0)
    for index in range(12):
        frames = random.random((20 + index, 8), np.float32)
        np.save(_ready(folder / f"spectrograms/{index:03}.npy"), frames)
    maps = random.random((2, 20, 4, 4, 1))
    classes = np.arange(20) % 2
    np.savez(folder / "maps.npz", factorData=maps[0], out_matrixData=maps[1], out_class=classes)


def write_archives(folder: Path) -> None:
    """Two zips of the other samples, and a WebDataset."""
    contents = {"photos.zip": ["photos/*/*"], "comp.zip": ["train.csv", "train_images/*"]}
    for name, patterns in contents.items():
        with zipfile.ZipFile(folder / name, "w") as archive:
            for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
                archive.write(path, path.relative_to(folder))
    for part in range(2):
        with tarfile.open(folder / f"shard-{part}.tar", "w") as archive:
            for index, (image, label) in enumerate(_labelled(20, seed=4 + part), 20 * part):
                for extension, data in ("jpg", _jpeg(image)), ("cls", b"%d" % label):
                    member = tarfile.TarInfo(f"{index:03}.{extension}")
                    member.size = len(data)
                    archive.addfile(member, BytesIO(data))


def write_parquet(path: Path) -> None:
    """As Hugging Face's datasets library saves images and their class names."""
    rows = [
        {"image": {"bytes": _jpeg(image), "path": f"{index:03}.jpg"}, "label": label}
        for index, (image, label) in enumerate(_labelled(40, seed=6))
    ]
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": CLASSES}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), _ready(path))


def write_tfrecords(folder: Path) -> None:
    """As a script of one's own would write them."""
    silence_tensorflow()
    import tensorflow as tf

    for part in range(2):
        with tf.io.TFRecordWriter(str(_ready(folder / f"{part}.tfrec"))) as writer:
            for index, (image, label) in enumerate(_labelled(20, seed=7 + part), 20 * part):
                keys = {
                    "image": {"bytes_list": {"value": [_jpeg(image.resize((192, 192)))]}},
                    "image_name": {"bytes_list": {"value": [b"%03d.jpg" % index]}},
                    "target": {"int64_list": {"value": [label]}},
                }
                writer.write(tf.train.Example(features={"feature": keys}).SerializeToString())


def silence_tensorflow() -> None:
    """Before its import, this turns off its lines about the processor and a missing GPU."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # The notice about oneDNN is logged before the level is read.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def _labelled(count: int, seed: int) -> list[tuple[Image.Image, int]]:
    random = np.random.default_rng(seed)
    labels = [index % len(CLASSES) for index in range(count)]
    return [(photo(CLASSES[label], random), label) for label in labels]


def _scenes() -> list[tuple[Image.Image, list[Shape]]]:
    random = np.random.default_rng(0)
    return [scene(random) for _ in range(40)]


def _yolo_line(shape: Shape, size: tuple[int, int]) -> str:
    start, end = np.reshape(shape.box, (2, 2)) / size
    numbers = " ".join(f"{each:.4f}" for each in (*(start + end) / 2, *end - start))
    return f"{CLASSES.index(shape.name)} {numbers}\n"


def _jpeg(image: Image.Image) -> bytes:
    image.save(file := BytesIO(), "JPEG", quality=92)
    return file.getvalue()


def _save(image: Image.Image, path: Path) -> None:
    image.save(_ready(path), quality=92)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def _ready(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "samples"))
