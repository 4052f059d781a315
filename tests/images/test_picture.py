import subprocess
import sys

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from shardmill.images.codec import decode_pixels
from shardmill.images.header import read_header, sniff_format
from shardmill.images.picture import encode_picture, open_picture
from shardmill.spec.options import ImageOptions

from support.image_samples import processed, rejection, saved, stored, texture

PIXELS = texture()
JPEG = saved(PIXELS, "JPEG")


def test_an_untouched_image_keeps_pixels_only_when_asked():
    lean = open_picture(JPEG, ImageOptions(), keep_pixels=False)
    full = open_picture(JPEG, ImageOptions(), keep_pixels=True)
    assert lean.pixels is None
    assert encode_picture(lean, "jpeg", 50) is encode_picture(full, None, 50) is JPEG
    assert_array_equal(decode_pixels(encode_picture(lean, "png", 95)), full.pixels)


@pytest.mark.parametrize(("resize", "fit"), [("64x48", "crop"), (48, "shorter"), (64, "longer")])
def test_an_image_of_the_right_size_stays_untouched(resize, fit):
    assert stored(JPEG, resize=resize, fit=fit) is JPEG


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "PPM", "WEBP"])
def test_a_lossless_source_stays_lossless_unless_resized(format):
    data = saved(PIXELS, format, lossless=True)
    assert sniff_format(data) == format.lower()
    assert_array_equal(decode_pixels(stored(data)), PIXELS)
    assert sniff_format(stored(data, resize=8)) == "jpeg"


@pytest.mark.parametrize("format", ["WEBP", "AVIF"])
def test_a_lossy_source_becomes_a_jpeg(format):
    assert sniff_format(stored(saved(PIXELS, format))) == "jpeg"


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "PPM", "WEBP", "GIF", "AVIF"])
def test_a_cut_file_is_rejected(format):
    data = saved(PIXELS, format)
    assert rejection(data[: len(data) * 2 // 3]).reason in ("truncated", "corrupt")


def test_a_gif_gives_its_first_frame():
    frames = [Image.new("RGB", (3, 2), colour) for colour in ("red", "blue")]
    data = saved(frames[0], "GIF", save_all=True, append_images=frames[1:])
    assert_array_equal(decode_pixels(data), np.array(frames[0]))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_alpha_goes_on_white(format):
    rgba = np.array([[[9, 9, 9, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], np.uint8)
    result = stored(saved(rgba, format, lossless=True))
    assert decode_pixels(result).tolist() == [[[255] * 3, [127] * 3, [1, 2, 3]]]


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(format):
    data = saved(np.array([[0, 0x8080, 0xFFFF]], np.uint16), format)
    assert decode_pixels(stored(data), 1).ravel().tolist() == [0, 128, 255]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_ends_upright(format, orientation):
    data = saved(PIXELS, format, orientation)
    image = Image.fromarray(PIXELS)
    image.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(image)
    header = read_header(data)
    assert (header.width, header.height) == upright.size
    assert cv2.PSNR(decode_pixels(stored(data)), np.array(upright)) > 22


def test_one_channel_converts_colour_and_leaves_grey():
    grey = saved(PIXELS[..., 0], "JPEG")
    assert stored(grey, channels=1) is stored(grey) is grey
    assert read_header(stored(JPEG, channels=1)).grey


def test_pillows_pixel_limit_is_neither_applied_nor_changed(monkeypatch):
    files = [saved(PIXELS, "BMP"), saved(PIXELS, "TIFF", compression="tiff_lzw")]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    for data in files:
        assert_array_equal(decode_pixels(data), PIXELS)
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize(
    ("data", "reason", "words"),
    [
        (b"", "empty", "no bytes"),
        (b"BMW parts list, 2nd edition", "not_an_image", "BMW"),
        (b"<!DOCTYPE html><title>404", "not_an_image", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "not_an_image", "git lfs pull"),
        (b"\0\0\0\x18ftypheic", "truncated", "HEIC"),
        (b"P6 60000 60000 255 ", "too_large", "60000x60000"),
        (saved(np.zeros((2, 2), np.float32), "TIFF"), "unsupported", "float"),
    ],
)
def test_a_refusal_says_what_the_file_is(data, reason, words):
    error = rejection(data)
    assert error.reason == reason
    assert words in error.detail


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("fit", "side", "scale"), [("crop", 21, 8), ("shorter", 40, 4)])
def test_a_scaled_decode_is_within_40_db_of_the_exact_one(
    odd_sized_photo, orientation, fit, side, scale
):
    data = saved(odd_sized_photo, "JPEG", orientation, quality=90)
    assert open_picture(data, ImageOptions(resize=side, fit=fit), keep_pixels=True).scale == scale
    exact = processed(data, resize=side, fit=fit, decode="exact")
    assert cv2.PSNR(processed(data, resize=side, fit=fit).pixels, exact.pixels) >= 40


@pytest.mark.parametrize(
    ("settings", "mask"),
    [({"decode": "exact"}, None), ({"filter": "linear"}, None), ({}, saved(PIXELS[..., 0], "PNG"))],
)
def test_some_settings_need_the_full_decode(settings, mask):
    picture = open_picture(JPEG, ImageOptions(resize=4, **settings), keep_pixels=True, mask=mask)
    assert picture.pixels.shape == PIXELS.shape


def test_files_that_start_alike_are_still_checked_one_by_one():
    assert stored(JPEG) is JPEG
    assert rejection(JPEG[:-200] + b"\xff\xd9").reason == "truncated"


def test_a_thumbnails_scan_is_not_taken_for_the_pictures():
    thumbnail = saved(PIXELS[:8, :8], "JPEG")
    comment = b"\xff\xfe" + (len(thumbnail) + 2).to_bytes(2) + thumbnail
    for data, width in (JPEG, 64), (saved(PIXELS[:, :30], "JPEG"), 30):
        assert read_header(data[:2] + comment + data[2:]).width == width


def test_headers_and_versions_need_no_codec():
    program = f"""
import sys
from shardmill.images import export, header, libraries, settings
assert header.read_header({JPEG!r}).width == 64
assert {{"pillow", "simplejpeg"}} < libraries.codec_versions().keys()
print(sorted({{"cv2", "PIL", "simplejpeg"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
