from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from shardmill.images.codec import decode_pixels, encode_mask
from shardmill.images.settings import Fit

from support.image_samples import processed, rejection, saved, tensorflow_pixels

CLASSES = np.random.default_rng(0).integers(0, 4, (12, 20, 1), np.uint8)
IMAGE = saved(CLASSES, "PNG")


def with_palette():
    image = Image.fromarray(CLASSES[..., 0])
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    return image


EXACT = {
    "grey": IMAGE,
    "palette": saved(with_palette(), "PNG", transparency=0),
    "GIF": saved(with_palette(), "GIF"),
    "BMP": saved(with_palette(), "BMP"),
    "16 bits": saved(CLASSES.astype(np.uint16), "PNG"),
    "32 bits": saved(CLASSES.astype(np.int32), "TIFF"),
    "equal channels": saved(CLASSES.repeat(3, axis=2), "PNG"),
}


@pytest.mark.parametrize("mask", EXACT.values(), ids=EXACT)
def test_values_are_kept_exactly(mask):
    assert_array_equal(tensorflow_pixels(encode_mask(processed(IMAGE, mask).mask), 1), CLASSES)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_one_bit_is_zero_or_one(format):
    mask = processed(IMAGE, saved(CLASSES > 1, format)).mask
    assert mask.tobytes() == (CLASSES > 1).tobytes()


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (saved(with_palette().convert("RGB"), "PNG"), "in colour"),
        (saved(CLASSES.repeat(2, axis=2), "PNG"), "transparent"),
        (saved(CLASSES.astype(np.uint16) * 100, "PNG"), "outside 0 to 255"),
        (saved(CLASSES.astype(np.int32) - 1, "TIFF"), "outside 0 to 255"),
        (saved(CLASSES[1:], "PNG"), "20x11 and its image is 20x12"),
        (IMAGE[:60], "cannot be read"),
        (b"", "no bytes"),
    ],
)
def test_a_mask_that_cannot_be_exact_is_rejected(mask, words):
    error = rejection(IMAGE, mask=mask)
    assert error.reason == "bad_mask"
    assert words in error.detail


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_follows_its_images_rotation(orientation):
    image = saved(CLASSES, "PNG", orientation)
    upright = decode_pixels(image, 1)
    masks = [IMAGE, image, saved(CLASSES, "TIFF", orientation)]
    if orientation >= 5:
        masks.append(saved(upright, "PNG"))
    for mask in masks:
        assert_array_equal(processed(image, mask).mask, upright)


@pytest.mark.parametrize("fit", get_args(Fit))
@pytest.mark.parametrize("side", [7, 33])
def test_a_mask_has_its_images_geometry(fit, side):
    nearest = processed(IMAGE, resize=side, fit=fit, filter="nearest", channels=1)
    assert_array_equal(processed(IMAGE, IMAGE, resize=side, fit=fit).mask, nearest.pixels)
