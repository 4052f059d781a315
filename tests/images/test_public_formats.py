"""Public samples of each format, against OpenCV, Pillow and TensorFlow."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from shardmill.images.codec import decode_pixels
from shardmill.images.header import read_header
from shardmill.images.picture import encode_picture

from support.image_samples import processed, stored, tensorflow_pixels
from support.public_data import public_data

FOLDERS = ["pngsuite", "jpeg-variants", "exif-orientation"]


def samples(folder):
    found = sorted(public_data(f"formats/{folder}").rglob("*.[jp][pn]g"))
    assert found
    return found


@pytest.mark.parametrize("folder", FOLDERS)
def test_opaque_pixels_are_opencvs(folder):
    for path in samples(folder):
        data = path.read_bytes()
        if not read_header(data).transparent:
            assert np.array_equal(decode_pixels(data), cv2.imread(str(path))[..., ::-1]), path.name


def test_transparent_pixels_go_on_white():
    import tensorflow as tf

    transparent = [p for p in samples("pngsuite") if read_header(p.read_bytes()).transparent]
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
def test_tensorflow_sees_the_upright_picture(folder, channels):
    for path in samples(folder):
        data = path.read_bytes()
        picture = processed(data, channels=channels)
        result = encode_picture(picture, None, 95)
        seen, expected = tensorflow_pixels(result, channels), decode_pixels(data, channels)
        assert seen.shape == (picture.height, picture.width, channels), path.name
        if result is data or path.suffix == ".png":
            assert np.array_equal(seen, expected), path.name
        else:
            assert cv2.PSNR(seen, expected) > 28, path.name


def test_only_cmyk_jpegs_are_converted():
    for path in samples("jpeg-variants"):
        data = path.read_bytes()
        with Image.open(path) as image:
            assert (stored(data) is data) == (image.mode != "CMYK"), path.name


def test_no_codec_prints(capfd):
    for path in samples("pngsuite") + samples("jpeg-variants"):
        stored(path.read_bytes(), resize=8)
    assert capfd.readouterr() == ("", "")
