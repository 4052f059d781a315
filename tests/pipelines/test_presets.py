"""Each preset from the command line, read by plain TensorFlow and compared with what was drawn."""

import hashlib
import json

import cv2
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from shardmill.spec.documents import preset_names

from support.builds import shardmill
from support.image_samples import saved, tensorflow_pixels
from support.oracle import parse, payloads
from support.photos import draw, write_image

# Each object's class, corner and side, on 40x30 pixels. The smallest of a.png lies on the largest.
SCENES = {"a.png": [(2, 4, 2, 20), (1, 6, 4, 6), (1, 28, 18, 10)], "b.png": []}
CLASSES = {1: "cat", 2: "dog"}


@pytest.mark.parametrize("preset", preset_names())
def test_a_preset_stores_what_was_drawn(preset, tmp_path):
    def built(source, *flags, files="*.tfrecord", gzip=False):
        out = tmp_path / "out"
        outcome = shardmill("build", source, out, "--preset", preset, *flags)
        assert outcome.status == 0, outcome.err
        assert shardmill("verify", out).status == 0
        return [parse(each) for path in sorted(out.glob(files)) for each in payloads(path, gzip)]

    assert preset in CHECKS, "every preset needs a check here"
    (folder := tmp_path / "source").mkdir()
    CHECKS[preset](folder, built)


def check_arrays(folder, built):
    x, y = np.random.default_rng(0).random((9, 2, 3), np.float32), np.arange(9, dtype=np.int16)
    np.savez(folder / "a.npz", x=x, out_y=y)
    records = built(folder / "a.npz", files="*.tfrecord.gz", gzip=True)
    assert records == [{"x": x[at].tobytes(), "out_y": y[at].tobytes()} for at in range(9)]


def check_celeba(folder, built):
    faces = {"2.jpg": b"\1\0", "3.jpg": b"\0\0", "1.jpg": b"\0\1"}
    (folder / "list_attr.txt").write_text("3\nBald Young\n2.jpg 1 -1\n3.jpg -1 -1\n1.jpg -1 1\n")
    for at, name in enumerate(faces):
        write_image(folder / name, draw(at, 178, 218))
    records = built(folder / "list_attr.txt", files="data_0.tfrecords")
    for record, (name, labels) in zip(records, faces.items(), strict=True):
        expected, level = {"name": name.encode(), "labels": labels}, cv2.imread(folder / name)
        level = level[20:198]
        for side, quality in (128, 95), (64, 95), (32, 95), (16, 100), (8, 100):
            level = cv2.resize(level, (side, side), interpolation=cv2.INTER_LINEAR)
            jpeg = cv2.imencode(".jpg", level, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
            expected["image" if side == 128 else f"image{side}"] = jpeg.tobytes()
        assert record == expected


def check_kaggle(folder, built):
    pixels = draw(0, 120, 88)
    files = {
        "plain.jpg": saved(pixels, "JPEG", quality=95),
        "turned.jpg": saved(np.rot90(pixels), "JPEG", orientation=6, quality=95),
        "lossless.png": saved(pixels, "PNG"),
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    (folder / "t.csv").write_text("image_id,label\nplain.jpg,2\nturned.jpg,0\nlossless.png,1\n")
    records = built(folder / "t.csv", files="ld_train0-3.tfrec")
    images = [record.pop("image") for record in records]
    assert records == [
        {"image_name": name.encode(), "target": target, "height": 88, "width": 120}
        for name, target in zip(files, (2, 0, 1), strict=True)
    ]
    assert images[0] == files["plain.jpg"]
    for image in images:
        assert tf.io.is_jpeg(image)
        assert cv2.PSNR(tensorflow_pixels(image), pixels) > 35


def check_pixels(folder, built):
    drawn = {"cat/a.png": draw(0, 5, 4), "dog/b.png": draw(1, 3, 6)}
    for name, bgr in drawn.items():
        write_image(folder / name, bgr)
    assert sorted(built(folder), key=lambda record: record["image/filename"]) == [
        dict(zip(("image/height", "image/width", "image/channel"), bgr.shape, strict=True))
        | {"image/filename": name.encode(), "image/class/label": label}
        | {"image/encoded": bgr.ravel().tolist()}
        for label, (name, bgr) in enumerate(drawn.items())
    ]


def covered_by(x, y, side):
    """A square without its lower right quarter, so that the mask is not the box."""
    mask, half = np.zeros((30, 40), np.uint8), side // 2
    mask[y : y + side, x : x + half] = mask[y : y + half, x : x + side] = 1
    return mask


def padded(pixels):
    return np.pad(pixels, [(5, 5), (0, 0), (0, 0)][: pixels.ndim])


def write_scenes(folder):
    """Writes a COCO file and its images, and returns the file."""
    images, annotations = [], []
    for number, (name, objects) in enumerate(SCENES.items(), 7):
        write_image(folder / name, draw(number)[..., ::-1])
        images.append({"id": number, "file_name": name, "width": 40, "height": 30})
        for label, x, y, side in objects:
            corners = np.array([(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]) * side // 2
            shape = {
                "bbox": [x, y, side, side],
                "segmentation": [np.add(corners, (x, y)).ravel().tolist()],
                "area": int(covered_by(x, y, side).sum()),
                "keypoints": [x, y, 2, x + side, y + 1, 1],
            }
            annotations.append({"id": x, "image_id": number, "category_id": label} | shape)
    categories = [
        {"id": id, "name": name, "keypoints": ["nose", "tail"]} for id, name in CLASSES.items()
    ]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "coco.json").write_text(json.dumps(document))
    return folder / "coco.json"


def beyond_boxes(folder, built):
    """Checks the keys that all presets of objects have. Returns the others, of each scene."""
    records = built(write_scenes(folder), "--resize", 40, "--format", "png")
    records.sort(key=lambda record: record["image/filename"])
    for number, (record, name) in enumerate(zip(records, SCENES, strict=True), 7):
        image, objects = record.pop("image/encoded"), SCENES[name]
        assert_array_equal(tensorflow_pixels(image), padded(draw(number)))
        edges = [record.pop(f"image/object/bbox/{at}") for at in ("xmin", "ymin", "xmax", "ymax")]
        boxes = [(x, y + 5, x + side, y + 5 + side) for _, x, y, side in objects]
        assert_allclose(np.transpose(edges) * 40, np.reshape(boxes, (-1, 4)), atol=1e-4)
        expected = {
            "filename": name.encode(),
            "source_id": b"%d" % number,
            "format": b"png",
            "height": 40,
            "width": 40,
            "key/sha256": hashlib.sha256(image).hexdigest().encode(),
            "object/class/label": [label for label, *_ in objects],
            "object/class/text": [CLASSES[label].encode() for label, *_ in objects],
            "object/area": [covered_by(*place).sum() for _, *place in objects],
        } | {f"object/{flag}": [0] * len(objects) for flag in ("is_crowd", "difficult", "group_of")}
        assert {key: record.pop(f"image/{key}") for key in expected} == expected
    return zip(records, SCENES.values(), strict=True)


def check_detection(folder, built):
    assert [record for record, _ in beyond_boxes(folder, built)] == [{}, {}]


def check_instances(folder, built):
    for record, objects in beyond_boxes(folder, built):
        assert record.keys() == {"image/object/mask"}
        masks = [tensorflow_pixels(each, 1)[..., 0] for each in record["image/object/mask"]]
        assert_array_equal(masks, [padded(covered_by(*place)) for _, *place in objects])


def check_keypoints(folder, built):
    for record, objects in beyond_boxes(folder, built):
        expected = {
            "x": pytest.approx([at / 40 for _, x, _, side in objects for at in (x, x + side)]),
            "y": pytest.approx([at / 40 for _, _, y, _ in objects for at in (y + 5, y + 6)]),
            "visibility": [2, 1] * len(objects),
            "num": [2] * len(objects),
            "text": [b"nose", b"tail"] * len(objects),
        }
        assert record == {f"image/object/keypoint/{key}": each for key, each in expected.items()}


def check_segmentation(folder, built):
    for record, objects in beyond_boxes(folder, built):
        classes = np.zeros((30, 40), np.uint8)
        for label, *place in objects:
            classes[covered_by(*place) == 1] = label
        mask = tensorflow_pixels(record.pop("image/segmentation/class/encoded"), 1)
        assert_array_equal(mask[..., 0], padded(classes))
        assert record == {"image/segmentation/class/format": b"png"}


CHECKS = {
    "arrays": check_arrays,
    "celeba": check_celeba,
    "detection": check_detection,
    "instances": check_instances,
    "kaggle": check_kaggle,
    "keypoints": check_keypoints,
    "pixels": check_pixels,
    "segmentation": check_segmentation,
}
