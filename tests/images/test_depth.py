"""Values of more than 8 bits, and more bands than three, on their way to stored pixels."""

import io
from typing import get_args

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from shardmill import Spec
from shardmill.errors import UsageError
from shardmill.images.settings import Filter

from support.image_samples import processed, rejection, saved, stored, texture, tiff

RAMP = np.linspace(0, 4095, 48 * 64).astype(np.uint16).reshape(48, 64, 1)
BANDS = np.random.default_rng(0).integers(0, 10_000, (12, 16, 13), np.uint16)
RGBA = np.dstack([texture(), np.where(texture(channels=1) > 128, 255, 0).astype(np.uint8)])


def kinds(data, **settings):
    return [loss.kind for loss in processed(data, **settings).losses]


@pytest.mark.parametrize(
    ("source", "depth", "dtype"),
    [
        ("uint8", 16, "uint16"),
        ("uint16", 16, "uint16"),
        ("int16", 16, "int16"),
        ("int32", 16, "uint16"),
        ("uint16", "float", "float32"),
        ("float32", "float", "float32"),
        ("int32", "float", "float64"),
        ("float64", "float", "float64"),
    ],
)
def test_values_are_kept(source, depth, dtype):
    values = (BANDS % 256).astype(source)
    pixels = processed(tiff(values), depth=depth, channels="all").pixels
    assert pixels.dtype == dtype
    assert_array_equal(pixels, values)


@pytest.mark.parametrize(
    ("depth", "expected"),
    [(8, [0, 0, 51, 255, 255]), (16, [0, 0, 13107, 65535, 65535]), ("float", [0, 0, 0.2, 1, 1])],
)
def test_range_gives_black_and_white(depth, expected):
    data = tiff(np.array([[[-2000], [-1000], [-720], [400], [3000]]], np.int16))
    pixels = processed(data, depth=depth, range="-1000,400", channels=1).pixels
    assert_allclose(pixels.ravel(), expected, rtol=1e-6)


def test_range_leaves_alpha_its_own_scale():
    values = np.array([[[1000, 1000, 1000, 65535], [0, 0, 0, 32896]]], np.uint16)
    data = tiff(values, photometric="rgb", extrasamples=["unassalpha"])
    pixels = processed(data, range=(0, 1000), channels=4).pixels
    assert pixels.tolist() == [[[255, 255, 255, 255], [0, 0, 0, 128]]]
    assert processed(data, range=(0, 1000)).pixels.tolist() == [[[255] * 3, [127] * 3]]


@pytest.mark.parametrize("range", ["5", "9,3", "1,1", "0,inf", "a,b", "1,2,3"])
def test_a_range_is_two_rising_numbers(range):
    with pytest.raises(UsageError, match="as in 0,4095"):
        Spec(range=range)


def test_an_undeclared_white_is_asked_for():
    heights = tiff(RAMP.astype(np.float32) / 8)
    assert "0 to 511.875" in (detail := rejection(heights).detail)
    assert "--depth float" in detail and "--range" in detail
    assert "--depth float" in rejection(heights, depth=16).detail
    assert "--depth 16" in rejection(tiff(RAMP.astype(np.int16))).detail


def test_channels():
    assert_array_equal(processed(saved(RGBA, "PNG"), channels=4).pixels, RGBA)
    opaque = np.array(Image.fromarray(texture()).convert("RGBA"))
    assert_array_equal(processed(saved(texture(), "PNG"), channels=4).pixels, opaque)
    grey = Image.fromarray(RGBA).convert("LA")
    assert_array_equal(processed(saved(grey, "PNG"), channels=4).pixels, grey.convert("RGBA"))
    for channels in (1, 3, 4):
        pixels = processed(tiff(BANDS), channels=channels, depth=16).pixels
        assert_array_equal(pixels, BANDS[..., :channels])


def test_a_png_that_needs_no_change_is_stored_untouched():
    deep, clear = saved(RAMP, "PNG"), saved(RGBA, "PNG")
    assert stored(deep, depth=16) is deep
    assert stored(clear, channels=4) is clear
    assert stored(deep, depth=16, range="0,4095") is not deep
    assert processed(saved(texture(), "PNG"), depth=16).original is None


@pytest.mark.parametrize("filter", get_args(Filter))
@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32", "float64"])
def test_every_band_is_resized_as_one_alone_is(filter, dtype):
    values = BANDS.astype(dtype)
    settings = {"depth": "float" if "float" in dtype else 16, "channels": "all"}
    settings |= {"resize": 7, "fit": "pad", "filter": filter}
    pixels = processed(tiff(values), **settings).pixels
    assert (pixels.shape, pixels.dtype) == ((7, 7, 13), dtype)
    for band in (0, 5, 12):
        alone = processed(tiff(values[..., [band]]), **settings).pixels
        assert_allclose(pixels[..., [band]], alone, rtol=1e-4, atol=1 if "int" in dtype else 0.01)


def test_shrinking_averages():
    pixels = processed(tiff(BANDS), depth="float", channels="all", resize="4x3").pixels
    assert_allclose(pixels, BANDS.reshape(3, 4, 4, 4, 13).mean(axis=(1, 3)), rtol=1e-6)


def test_many_bands_are_turned_upright():
    data = tiff(BANDS, extratags=[(274, "H", 1, 6)])
    assert_array_equal(processed(data, depth=16, channels="all").pixels, np.rot90(BANDS, -1))


def pages():
    tifffile.imwrite(file := io.BytesIO(), np.stack([texture(channels=1)[..., 0]] * 5))
    return file.getvalue()


def with_stray_pixel():
    values = RAMP.copy()
    values[0, 0] = 65535
    return values


WHITE_ON_CLEAR = np.dstack([np.full_like(texture(), 255), RGBA[..., 3]])
HARMED = {
    "12 bits": (saved(RAMP, "PNG"), {}, ["collapsed"]),
    "14 bits": (saved(RAMP * 4, "PNG"), {}, ["collapsed"]),
    "a narrow, bright range": (saved(RAMP + 40_000, "PNG"), {}, ["collapsed"]),
    "12 bits and a hot pixel": (saved(with_stray_pixel(), "PNG"), {}, ["collapsed"]),
    "two values": (saved(RAMP // 2048 * 4095, "PNG"), {}, ["collapsed"]),
    "8 bits in 16": (saved(RAMP // 16, "PNG"), {}, ["collapsed", "blank"]),
    "too wide a range": (saved(RAMP, "PNG"), {"range": "0,65535"}, ["out_of_range"]),
    "too low a range": (saved(RAMP, "PNG"), {"range": "0,255"}, ["out_of_range"]),
    "NaN": (tiff(np.where(RAMP > 9, RAMP, np.nan)), {"range": "0,4095"}, ["not_a_number"]),
    "white on clear": (saved(WHITE_ON_CLEAR, "PNG"), {}, ["hidden"]),
    "infrared as alpha": (saved(texture(channels=4), "PNG"), {}, ["translucent"]),
    "infrared": (tiff(texture(channels=4), photometric="rgb", extrasamples=[0]), {}, ["bands"]),
    "13 bands": (tiff(BANDS), {"depth": 16, "channels": 4}, ["bands"]),
    "a stack": (pages(), {}, ["pages"]),
}
UNHARMED = {
    "all 16 bits": (saved(RAMP * 16, "PNG"), {}),
    "a dark 8-bit picture, widened": (saved(RAMP // 400 * 257, "PNG"), {}),
    "a flat picture": (saved(RAMP * 0, "PNG"), {}),
    "a range that fits": (saved(RAMP, "PNG"), {"range": "0,4095"}),
    "a window": (saved(RAMP, "PNG"), {"range": "1000,1400"}),
    "kept values": (saved(RAMP, "PNG"), {"depth": 16}),
    "a cut-out": (saved(RGBA, "PNG"), {}),
    "colour made grey": (saved(texture(), "JPEG"), {"channels": 1}),
    "three plain bands": (tiff(texture()), {}),
}


@pytest.mark.parametrize(("data", "settings", "expected"), HARMED.values(), ids=HARMED)
def test_harm_is_noticed(data, settings, expected):
    assert kinds(data, **settings) == kinds(data, resize=8, **settings) == expected


@pytest.mark.parametrize(("data", "settings"), UNHARMED.values(), ids=UNHARMED)
def test_a_harmless_conversion_is_not(data, settings):
    assert kinds(data, **settings) == []
