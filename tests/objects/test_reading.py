"""What `load` and `open` give a detector."""

from typing import get_args

import keras
import numpy as np
import pytest

from shardmill import Spec, UsageError, load
from shardmill import open as open_records
from shardmill.images.settings import BoxFormat

from support.annotated import build_objects
from support.layouts import assert_same, classes
from support.photos import scenes
from support.plain_runner import PlainRunner

FEATURES = Spec.from_preset("instances").features | Spec.from_preset("keypoints").features


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return scenes(tmp_path_factory.mktemp("source"), 4)


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    """Its images differ in size, and have none, one, two and three objects in turn."""
    return build_objects(source, tmp_path_factory.mktemp("out"), features=FEATURES, shuffle=False)


def test_open_gives_corners_in_pixels_and_load_the_same(built):
    pairs = list(open_records(built.out, supervised=True))
    image, target = pairs[2]
    np.testing.assert_allclose(target["boxes"], [[2, 3, 14, 19], [11, 3, 23, 19]], atol=1e-4)
    np.testing.assert_allclose(target["keypoints"][1], [[11, 3, 2], [23, 3, 1]], atol=1e-4)
    assert np.array_equal(target["masks"], built["002.png"].masks)
    assert (target["labels"].tolist(), image.shape) == ([1, 2], (32, 42, 3))
    assert {key: (value.shape, value.dtype) for key, value in pairs[0][1].items()} == {
        "boxes": ((0, 4), "float32"),
        "labels": ((0,), "int64"),
        "masks": ((0, 30, 40), "uint8"),
        "keypoints": ((0, 2, 3), "float32"),
    }
    assert_same(pairs, list(load(built.out, supervised=True).as_numpy_iterator()))


@pytest.mark.parametrize("box_format", sorted(set(get_args(BoxFormat)) - {"rel_center_xywh"}))
def test_each_box_format_is_keras_own(built, box_format):
    corners = np.float32([[2, 4, 14, 20], [11, 4, 23, 20], [20, 4, 32, 20]])
    expected = keras.utils.bounding_boxes.convert_format(corners, "xyxy", box_format, 33, 43)
    _, target = open_records(built.out, supervised=True, box_format=box_format)[3]
    [record] = load(built.out, box_format=box_format).skip(3)
    for boxes in (target["boxes"], record["boxes"]):
        np.testing.assert_allclose(boxes, expected, atol=1e-4)


def test_a_batch_is_padded(built):
    [(images, batch)] = load(built.out, supervised=True, batch_size=4).as_numpy_iterator()
    assert batch["labels"].tolist() == [[-1, -1, -1], [2, -1, -1], [1, 2, -1], [2, 1, 2]]
    assert (images.shape, batch["masks"].shape) == ((4, 33, 43, 3), (4, 3, 33, 43))
    is_padding = batch["labels"] < 0
    assert set(batch["boxes"][is_padding].flat) == set(batch["keypoints"][is_padding].flat) == {-1}
    assert np.array_equal(batch["masks"].any(axis=(2, 3)), ~is_padding)
    np.testing.assert_allclose(batch["boxes"][1, 0], [2, 2, 14, 18], atol=1e-4)


def test_a_batch_of_backgrounds_has_one_empty_place(built):
    _, batch = next(load(built.out, supervised=True, batch_size=1).as_numpy_iterator())
    assert (batch["boxes"].tolist(), batch["labels"].tolist()) == ([[[-1] * 4]], [[-1]])


def test_fractions_are_not_batched_over_padded_images(built, source, tmp_path):
    with pytest.raises(UsageError, match="resize=224"):
        load(built.out, supervised=True, batch_size=4, box_format="rel_yxyx")
    resized = build_objects(source, tmp_path, "instances", resize=32, shuffle=False)
    [batch] = load(resized.out, batch_size=4, box_format="rel_yxyx").as_numpy_iterator()
    assert batch["image/object/class/text"][1].tolist() == [b"dog", b"", b""]
    assert np.array_equal(batch["boxes"][..., 1], batch["image/object/bbox/xmin"])


def test_keys_of_ones_own_in_pixels_give_the_same_targets(built, source, tmp_path):
    edges = {e: {"type": "box", "of": e, "unit": "pixel"} for e in ("ymax", "xmax", "ymin", "xmin")}
    features = {"photo": {"type": "image"}, "class": {"type": "object", "of": "label"}, **edges}
    PlainRunner().build(str(source), tmp_path, Spec(features=features, shuffle=False))
    assert open_records(tmp_path)[2]["xmax"].tolist() == [14, 23]
    ours, usual = (open_records(out, box_format="rel_xywh")[2] for out in (tmp_path, built.out))
    np.testing.assert_allclose(ours["boxes"], usual["boxes"], atol=1e-6)


def test_segmentation_pairs_the_image_with_its_class_mask(built, source, tmp_path):
    build_objects(source, tmp_path, "segmentation", shuffle=False)
    _, mask = open_records(tmp_path, supervised=True)[1]
    assert np.array_equal(mask[..., 0], 2 * built["001.png"].masks[0])


def test_a_box_format_is_checked(built, tmp_path):
    with pytest.raises(UsageError, match="xyxy"):
        open_records(built.out, box_format="xxyy")
    with pytest.raises(UsageError, match="no images with boxes"):
        open_records(classes(tmp_path), box_format="xyxy")
