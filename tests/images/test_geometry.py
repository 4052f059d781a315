from typing import get_args

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shardmill.errors import BadRowError
from shardmill.images.geometry import fit_pixels
from shardmill.images.settings import Filter, Fit, Size

from support.image_samples import texture


def test_crop_takes_the_centre_and_resizes_once():
    face = texture(178, 218)
    expected = cv2.resize(face[20:198], (128, 128), interpolation=cv2.INTER_LINEAR)
    assert_array_equal(fit_pixels(face, Size(128, 128), "crop", "linear"), expected)


@pytest.mark.parametrize(
    ("fit", "shape"),
    [("stretch", (20, 20)), ("shorter", (20, 27)), ("longer", (15, 20))],
)
def test_auto_shrinks_by_area(fit, shape):
    expected = cv2.resize(texture(), shape[::-1], interpolation=cv2.INTER_AREA)
    assert_array_equal(fit_pixels(texture(), Size(20, 20), fit, "auto"), expected)


def test_pad_centres_on_black():
    padded = fit_pixels(np.full((4, 8, 1), 9, np.uint8), Size(4, 4), "pad", "auto")
    assert padded[..., 0].tolist() == [[0] * 4, [9] * 4, [9] * 4, [0] * 4]


def test_nearest_takes_the_pixel_under_each_centre():
    row = np.arange(9, dtype=np.uint8).reshape(1, 9, 1)
    assert fit_pixels(row, Size(3, 1), "stretch", "nearest").ravel().tolist() == [1, 4, 7]


@pytest.mark.parametrize("fit", get_args(Fit))
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 500, 1), (500, 1, 3)])
def test_tiny_and_thin_images_reach_the_size(shape, fit):
    for filter in get_args(Filter):
        result = fit_pixels(np.full(shape, 7, np.uint8), Size(8, 8), fit, filter)
        sides = result.shape[:2]
        assert {"shorter": {min(sides)}, "longer": {max(sides)}}.get(fit, set(sides)) == {8}
        assert (result.shape[2], result.max()) == (shape[2], 7)


def test_a_thin_image_cannot_grow_past_the_pixel_limit():
    with pytest.raises(BadRowError, match=r"too_large.*--fit"):
        fit_pixels(np.zeros((1, 60_000, 3), np.uint8), Size(224, 224), "shorter", "auto")
