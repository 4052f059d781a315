"""`load(resize=)`, against Pillow and against a build that stretches."""

from typing import Literal

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import shardmill
from shardmill import Spec, UsageError, load
from shardmill.features import base
from shardmill.features.base import Feature, Field

from support.containers import photo, write_records
from support.photos import manifest, scenes, write_image
from support.plain_runner import PlainRunner
from support.public_data import ROOT

RELEASED = ROOT / "tests/compatibility/format-1"
WIDTH, HEIGHT = SIZE = 63, 22
EDGES = ("xmin", "ymin", "xmax", "ymax")
PHOTOS = {
    "image": {"type": "image"},
    "raw": {"type": "pixels", "order": "bgr"},
    "small": {"type": "image", "size": 5},
    "deep": {"type": "image", "column": "other", "depth": 16, "channels": 1},
    "floats": {"type": "image", "column": "other", "depth": "float", "channels": 1},
    "mask": {"type": "mask", "depth": 16},
    "coarse": {"type": "mask", "size": 4},
    "height": {"type": "image_size", "of": "height"},
    "width": {"type": "image_size", "of": "width"},
    "small/width": {"type": "image_size", "of": "width", "image": "small"},
}
OBJECTS = {
    "image": {"type": "image"},
    **{edge: {"type": "box", "of": edge, "unit": "pixel"} for edge in EDGES},
    **{part: {"type": "keypoint", "of": part, "unit": "pixel"} for part in ("x", "visibility")},
    "y": {"type": "keypoint", "of": "y"},
    "fraction": {"type": "box", "of": "xmax"},
    "label": {"type": "object", "of": "label"},
    "area": {"type": "object", "of": "area"},
    "each": {"type": "object_mask"},
    "classes": {"type": "class_mask"},
}


def built(source, out, **keys):
    PlainRunner().build(str(source), out, Spec(shuffle=False, **keys))
    return out


def by_pillow(values, filter):
    bands = np.moveaxis(np.atleast_3d(values).astype(np.float32), 2, 0)
    resized = np.dstack([Image.fromarray(band).resize(SIZE, filter) for band in bands])
    return resized.reshape(HEIGHT, WIDTH, *values.shape[2:])


def assert_nearest(resized, stored):
    """Where a centre falls on the line between two pixels, either is right."""
    expected = by_pillow(stored, Image.NEAREST)
    ties = [
        (2 * np.arange(new) + 1) * old % (2 * new) == 0
        for old, new in zip(stored.shape, (HEIGHT, WIDTH), strict=False)
    ]
    clear = np.ix_(~ties[0], ~ties[1])
    np.testing.assert_array_equal(resized[clear], expected[clear])
    assert resized.dtype == stored.dtype


def first(dataset):
    return next(dataset.as_numpy_iterator())


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for at, sides in enumerate([(70, 90), (15, 31)]):
        write_image(root / f"{at}.png", random.integers(0, 256, (*sides, 3), np.uint8))
        write_image(root / f"o{at}.png", random.integers(0, 65536, sides, np.uint16))
        write_image(root / f"m{at}.png", random.choice(np.uint8([0, 9, 200]), sides))
    rows = [(f"{at}.png", f"o{at}.png", f"m{at}.png") for at in range(2)]
    source = manifest(root / "list.csv", "image,other,mask", rows)
    keys = {"image_column": "image", "mask_column": "mask", "label_type": "none"}
    return built(source, root / "out", features=PHOTOS, **keys)


@pytest.fixture(scope="module")
def scenery(tmp_path_factory):
    """Its images differ in size, and have none, one, two and three objects in turn."""
    return scenes(tmp_path_factory.mktemp("scenes"), 4)


@pytest.fixture(scope="module")
def objects(scenery, tmp_path_factory):
    return built(scenery, tmp_path_factory.mktemp("objects"), features=OBJECTS)


def test_photos_are_blended_masks_are_not_and_own_sizes_stay(photos):
    batches = load(photos, resize=SIZE, batch_size=2, drop_remainder=True)
    assert all(spec.shape.is_fully_defined() for spec in batches.element_spec.values())
    batch = first(batches)
    for at, stored in enumerate(load(photos).as_numpy_iterator()):
        for key, tolerance in {"image": 0.51, "raw": 0.51, "deep": 1, "floats": 0.5}.items():
            expected = by_pillow(stored[key], Image.BILINEAR)
            np.testing.assert_allclose(batch[key][at], expected, atol=tolerance)
            assert batch[key].dtype == stored[key].dtype
        assert_nearest(batch["mask"][at], stored["mask"])
        for key in ("small", "coarse", "small/width"):
            np.testing.assert_array_equal(batch[key][at], stored[key], strict=True)
    assert (batch["height"].tolist(), batch["width"].tolist()) == ([HEIGHT] * 2, [WIDTH] * 2)


@pytest.mark.parametrize(("given", "sides"), [(7, (7, 7)), ("9x4", (4, 9)), ([9, 4], (4, 9))])
def test_sizes_are_written_as_in_a_spec(given, sides, photos):
    pair = load(photos, supervised=True, resize=given).element_spec
    assert [spec.shape for spec in pair] == [(*sides, 3), (*sides, 1)]


def test_objects_are_where_a_build_puts_them(scenery, objects, tmp_path):
    theirs = shardmill.open(built(scenery, tmp_path, features=OBJECTS, resize=SIZE, fit="stretch"))
    ours = load(objects, resize=SIZE).as_numpy_iterator()
    for record, expected, stored in zip(ours, theirs, shardmill.open(objects), strict=True):
        for key in (*EDGES, "x", "y", "visibility", "fraction", "label", "area"):
            np.testing.assert_allclose(record[key], expected[key], rtol=1e-5, err_msg=key)
        assert record["each"].shape == expected["each"].shape
        assert_nearest(record["classes"], stored["classes"])
        for mask, original in zip(record["each"], stored["each"], strict=True):
            assert_nearest(mask, original)


def test_a_detectors_batch_has_boxes_around_its_shapes(objects):
    images, targets = first(
        load(objects, supervised=True, resize=SIZE, batch_size=4, box_format="rel_yxyx")
    )
    assert (images.shape, targets["masks"].shape) == ((4, HEIGHT, WIDTH, 3), (4, 3, HEIGHT, WIDTH))
    present = targets["labels"] >= 0
    assert present.sum(axis=1).tolist() == [0, 1, 2, 3]
    for box, mask in zip(targets["boxes"][present], targets["masks"][present], strict=True):
        places = np.argwhere(mask)
        around = [*places.min(axis=0), *places.max(axis=0) + 1]
        # A triangle's tips cover no pixel's centre.
        np.testing.assert_allclose(box * np.tile((HEIGHT, WIDTH), 2), around, atol=2)


def loose(folder, **keys):
    records = [{"image": photo(at, ".png", 40 + at, 30), "label": at, **keys} for at in range(2)]
    return write_records(folder / "old.tfrec", records)


def test_anybodys_files(tmp_path):
    mask = write_image(tmp_path / "m.png", np.tril(np.full((30, 40), 7, np.uint8))).read_bytes()
    boxes = {"image/object/bbox/xmin": [0.25], "image/object/bbox/label": [40]}
    file = loose(tmp_path, mask=mask, height=30, width=40, **boxes, **{"image/height": 30})
    batch = first(load(file, resize=SIZE).batch(2))
    for resized, stored in zip(batch["image"], load(file).as_numpy_iterator(), strict=True):
        np.testing.assert_allclose(resized, by_pillow(stored["image"], Image.BILINEAR), atol=0.51)
    assert (batch["mask"].shape, set(batch["mask"].flat)) == ((2, HEIGHT, WIDTH, 1), {0, 7})
    assert [batch[key][0].tolist() for key in boxes] == list(boxes.values())
    assert batch["image/height"].tolist() == [HEIGHT] * 2
    # The second image is 41 wide, so those two are not its sides.
    assert (batch["height"].tolist(), batch["width"].tolist()) == ([HEIGHT, 30], [WIDTH, 40])


@pytest.mark.parametrize(
    "keys",
    [
        {"image/object/mask": [photo(0, ".png")]},
        {"image/object/area": [12.0]},
        {"bbox": [1, 2, 30, 20]},
        {"nose_x": 3, "nose_y": 4},
        {"segmentation": b"\xff\x00"},
        {"shape": [30, 40, 3]},
        {"extra": photo(0, ".png")},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_copied_keys_that_cannot_follow_are_refused_if_they_are_read(keys, tmp_path):
    file = loose(tmp_path, **keys)
    with pytest.raises(UsageError, match=f"'{next(iter(keys))}' .* cannot follow resize"):
        load(file, resize=8)
    assert load(file, resize=8, supervised=True).element_spec[0].shape == (8, 8, 3)


def test_a_copy_with_floats_that_turn_out_to_be_pixels_fails(tmp_path):
    copy = built(loose(tmp_path, **{"image/object/bbox/xmax": [25.0]}), tmp_path / "out")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"xmax.*holds coordinates in pixels"):
        first(load(copy, resize=8))


@pytest.mark.parametrize(
    "keys", [{"columns": "all"}, {"label_type": "vector", "label_column": "nose_x,nose_y"}]
)
def test_columns_that_seem_to_be_coordinates_get_a_warning(keys, tmp_path):
    source = manifest(tmp_path / "list.csv", "image,label,nose_x,nose_y", [("a.png", "a", 9, 8)])
    with pytest.warns(UserWarning, match="'nose_x', 'nose_y' seem to be coordinates"):
        load(built(source, tmp_path / "out", **keys), resize=8)


def test_an_annotation_that_does_not_say_how_it_follows_is_refused(monkeypatch):
    monkeypatch.setattr(base, "TYPES", dict(base.TYPES))

    class Spot(Feature):
        type: Literal["spot"] = "spot"

        def annotation(self, field, ingredients):
            return None

    with pytest.raises(UsageError, match="'nose' is drawn on the image, and its type 'spot'"):
        Spot().resized(Field("nose", Spot(), "float32", (2,)), None, None)


def test_nothing_to_resize(tmp_path):
    with pytest.raises(UsageError, match=r"resize is for images\. These records have none"):
        load(RELEASED / "arrays", resize=8)
    source = manifest(tmp_path / "list.csv", "image,label", [("a.png", "a")])
    with pytest.raises(UsageError, match="a `size` of their own"):
        load(built(source, tmp_path / "out", features={"small": PHOTOS["small"]}), resize=8)


@pytest.mark.parametrize("given", [0, True, 2.5, (1, 2, 3), "big"])
def test_a_wrong_size(given, photos):
    with pytest.raises(UsageError, match="the width and then the height"):
        load(photos, resize=given)
