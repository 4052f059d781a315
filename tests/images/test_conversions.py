"""Drawn and public samples of each format, against OpenCV, Pillow and TensorFlow."""

import cv2
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from PIL import Image

from shardmill.images.codec import decode_pixels
from shardmill.images.header import read_header
from shardmill.images.picture import encode_picture

from support.builds import build
from support.drawn_formats import drawn_formats
from support.image_samples import processed, rejection, stored, tensorflow_pixels
from support.oracle import examples
from support.public_data import public_data

FOLDERS = ["pngsuite", "jpeg-variants", "exif-orientation"]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    root, made = tmp_path_factory.mktemp("formats"), drawn_formats()
    for name, sample in made.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(sample.data)
    return root, made


@pytest.fixture(params=["drawn", "public"])
def root(request, drawn):
    return drawn[0] if request.param == "drawn" else public_data("formats")


def samples(folder):
    found = sorted(folder.rglob("*.[jp][pn]g"))
    assert found
    return found


@pytest.mark.parametrize("folder", FOLDERS)
def test_opaque_pixels_are_opencvs(root, folder):
    for path in samples(root / folder):
        data = path.read_bytes()
        if not read_header(data).transparent:
            assert np.array_equal(decode_pixels(data), cv2.imread(str(path))[..., ::-1]), path.name


def test_transparent_pixels_go_on_white(root):
    transparent = [p for p in samples(root / "pngsuite") if read_header(p.read_bytes()).transparent]
    assert len(transparent) > 20
    for path in transparent:
        rgba = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        if rgba.ndim == 2:  # OpenCV ignores a grey image's transparent level
            rgba = tf.io.decode_png(path.read_bytes(), 4).numpy()
        rgba = rgba >> 8 if rgba.itemsize == 2 else rgba
        alpha = rgba[..., 3:] / 255
        expected = np.round(rgba[..., 2::-1] * alpha + 255 * (1 - alpha))
        assert_array_equal(decode_pixels(path.read_bytes()), expected, path.name)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("folder", FOLDERS)
def test_tensorflow_sees_the_upright_picture(root, folder, channels):
    for path in samples(root / folder):
        data = path.read_bytes()
        picture = processed(data, channels=channels)
        result = encode_picture(picture, None, 95)
        seen, expected = tensorflow_pixels(result, channels), decode_pixels(data, channels)
        assert seen.shape == (picture.height, picture.width, channels), path.name
        if result is data or path.suffix == ".png":
            assert np.array_equal(seen, expected), path.name
        else:
            assert cv2.PSNR(seen, expected) > 28, path.name


def test_only_cmyk_jpegs_are_converted(root):
    for path in samples(root / "jpeg-variants"):
        data = path.read_bytes()
        with Image.open(path) as image:
            assert (stored(data) is data) == (image.mode != "CMYK"), path.name


def test_no_codec_prints(root, capfd):
    for path in samples(root / "pngsuite") + samples(root / "jpeg-variants"):
        stored(path.read_bytes(), resize=8)
    assert capfd.readouterr() == ("", "")


def test_a_build_stores_the_pictures_that_were_drawn(drawn, tmp_path):
    root, made = drawn
    build(root, tmp_path)
    records = {record["id"].decode(): record for record in examples(tmp_path)}
    assert records.keys() == made.keys()
    for name, (_, shown) in made.items():
        seen = tensorflow_pixels(records[name]["image"])
        assert seen.shape == shown.shape == (records[name]["height"], records[name]["width"], 3)
        if name.endswith(".jpg"):
            assert cv2.PSNR(seen, np.ascontiguousarray(shown)) > 35, name
        else:
            assert_array_equal(seen, shown, name)


def test_half_of_any_kind_of_file_is_rejected(drawn):
    for name, (data, _) in drawn[1].items():
        assert rejection(data[: len(data) // 2]).reason in ("truncated", "corrupt"), name
