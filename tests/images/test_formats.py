"""What the header says of each format, and the exact values that its decoder gives.

The HEIC files were made with pillow-heif from `QUARTERS`, at quality 90 with no subsampling.
"""

import struct
import sys
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import shardmill
from shardmill.errors import BadRowError
from shardmill.images.codec import decode_pixels
from shardmill.images.decoders import decode_bands, decode_indexes
from shardmill.images.header import read_header

from support.builds import build
from support.image_samples import png_chunk, rejection, saved, texture

PIXELS = texture(20, 18)
DEEP = np.random.default_rng(0).integers(0, 2**16, (18, 20, 4), np.uint16)
TWELVE = DEEP[..., :3] >> 4
COLOURS = [[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [230, 230, 230]]]
QUARTERS = np.array(COLOURS, np.uint8).repeat(16, axis=0).repeat(24, axis=1)


def heic(name):
    return (Path(__file__).parent / "heic" / f"{name}.heic").read_bytes()


def bands_in(data):
    header = read_header(data)
    bands, _ = decode_bands(data, header)
    assert bands.values.shape == (header.height, header.width, header.channels)
    return bands


def animation(format, **settings):
    first, *rest = (Image.fromarray(np.roll(PIXELS, step, 0)) for step in range(3))
    return saved(first, format, save_all=True, append_images=rest, **settings)


def mpo(kind):
    """Three pictures, of which the index says that the last two are of this kind."""
    data = bytearray(animation("MPO"))
    first = data.index(struct.pack("<I", 0x030000), data.index(b"MPF\0") + 50)
    for picture in range(kind >> 16 != 2, 3):
        struct.pack_into("<I", data, first + 16 * picture, kind)
    return bytes(data)


# Each with its bits, its channels, its pages and whether it is lossy.
DECLARED = {
    "JPEG": (saved(PIXELS[..., 0], "JPEG"), 8, 1, 1, True),
    "CMYK JPEG": (saved(Image.fromarray(PIXELS).convert("CMYK"), "JPEG"), 8, 3, 1, True),
    "MPO with previews": (mpo(0x010001), 8, 3, 1, True),
    "MPO with views": (mpo(0x020002), 8, 3, 3, True),
    "PNG": (imagecodecs.png_encode(DEEP[..., :2].copy()), 16, 2, 1, False),
    "PNG with a clear colour": (saved(PIXELS, "PNG", transparency=(1, 2, 3)), 8, 4, 1, False),
    "APNG": (animation("PNG"), 8, 3, 3, False),
    "APNG with a still": (animation("PNG", default_image=True), 8, 3, 3, False),
    "GIF": (animation("GIF"), 8, 3, 3, False),
    "lossy WebP": (animation("WEBP"), 8, 3, 3, True),
    "lossless WebP": (saved(texture(20, 18, 4), "WEBP", lossless=True), 8, 4, 1, False),
    "AVIF": (animation("AVIF", speed=10), 8, 3, 3, True),
    "BMP": (saved(PIXELS[..., 0], "BMP"), 8, 1, 1, False),
    "PGM": (b"P5 1 1 1023\n\1\2" * 2, 10, 1, 2, False),
    "HEIC with a thumbnail": (heic("plain"), 8, 3, 1, True),
    "HEIC with alpha": (heic("alpha"), 8, 4, 1, True),
    "grey HEIC": (heic("grey"), 8, 1, 1, True),
    "HEIC burst": (heic("burst"), 8, 3, 2, True),
    "lossy JPEG 2000": (saved(PIXELS, "JPEG2000", irreversible=True), 8, 3, 1, True),
    "lossy JPEG XL": (imagecodecs.jpegxl_encode(PIXELS, distance=2), 8, 3, 1, True),
    "12-bit JPEG": (imagecodecs.jpeg8_encode(TWELVE, bitspersample=12), 12, 3, 1, True),
}


@pytest.mark.parametrize("name", DECLARED)
def test_the_header_declares(name):
    data, *expected = DECLARED[name]
    header = read_header(data)
    assert [header.bits, header.channels, header.pages, header.lossy_source] == expected
    if not header.jpeg:
        assert bands_in(data).has_alpha == (header.channels in (2, 4))


def text_of(values):
    return " ".join(map(str, values.ravel())).encode()


FLOATS = DEEP[..., :1].astype(np.float32) / -7
# Each with its values and their white.
EXACT = {
    "PNG RGBA": (imagecodecs.png_encode(DEEP), DEEP, 65535),
    "PNG grey and alpha": (imagecodecs.png_encode(DEEP[..., :2].copy()), DEEP[..., :2], 65535),
    "PPM": (b"P6 #a\n20 18\n4095\n" + TWELVE.astype(">u2").tobytes(), TWELVE, 4095),
    "PPM as text": (b"P3 20 18 4095\n" + text_of(TWELVE), TWELVE, 4095),
    "PFM": (cv2.imencode(".pfm", FLOATS)[1].tobytes(), FLOATS, None),
    "JPEG 2000": (imagecodecs.jpeg2k_encode(TWELVE, bitspersample=12), TWELVE, 4095),
    "bare JPEG 2000": (saved(PIXELS, "JPEG2000", no_jp2=True), PIXELS, 255),
    "JPEG XL": (imagecodecs.jpegxl_encode(DEEP, lossless=True, usecontainer=True), DEEP, 65535),
    "float JPEG XL": (imagecodecs.jpegxl_encode(FLOATS[..., 0], lossless=True), FLOATS, None),
    "lossless JPEG": (
        imagecodecs.jpeg8_encode(TWELVE, lossless=True, bitspersample=12),
        TWELVE,
        4095,
    ),
    "JPEG-LS": (imagecodecs.jpegls_encode(TWELVE), TWELVE, 65535),
    "QOI": (imagecodecs.qoi_encode(PIXELS), PIXELS, 255),
    "TGA": (saved(PIXELS, "TGA", rle=True), PIXELS, 255),
    "PCX": (saved(PIXELS, "PCX"), PIXELS, 255),
    "PSD": (
        struct.pack(">4sH6xHIIHH14x", b"8BPS", 1, 3, 18, 20, 8, 3)
        + PIXELS.transpose(2, 0, 1).tobytes(),
        PIXELS,
        255,
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_values_are_exact(name):
    data, values, white = EXACT[name]
    bands = bands_in(data)
    assert_array_equal(bands.values, values, strict=True)
    assert (bands.white, read_header(data).lossy_source) == (white, False)


@pytest.mark.parametrize("name", [*EXACT, "12-bit JPEG", "HEIC with alpha"])
def test_a_cut_file_is_truncated(name):
    data = (EXACT | DECLARED)[name][0]
    with pytest.raises(BadRowError) as caught:
        bands_in(data[: len(data) * 9 // 10])
    assert caught.value.reason == "truncated"


def test_a_twelve_bit_jpeg_is_read_and_a_cut_shows_despite_an_end_marker():
    values = PIXELS[..., :1].astype(np.uint16) * 16
    data = imagecodecs.jpeg8_encode(values, level=100, bitspersample=12)
    assert_allclose(bands_in(data).values, values, atol=2)
    assert rejection(data[:-60] + data[-2:]).reason == "truncated"


@pytest.mark.parametrize(
    ("data", "picture", "mask"),
    [
        (b"P5 3 1 3\n\0\1\3", [0, 85, 255], [0, 1, 3]),
        (b"P4 3 1\n\xa0", [0, 255, 0], [0, 1, 0]),
        (b"P1 3 1\n10#a\n1", [0, 255, 0], [0, 1, 0]),
    ],
)
def test_few_levels_are_spread_in_a_picture_and_kept_in_a_mask(data, picture, mask):
    assert bands_in(data).values.ravel().tolist() == picture
    assert decode_indexes(data, read_header(data)).values.ravel().tolist() == mask


@pytest.mark.parametrize(
    ("values", "white"),
    [
        (np.arange(4096), 4095),
        (np.arange(4096) << 4, 65535),
        (np.arange(256) << 4, 65535),
        (np.rint(np.arange(255) * 65535 / 4095), 65535),
    ],
    ids=["unscaled", "shifted", "dark and shifted", "dark and scaled"],
)
def test_significant_bits_give_the_white_only_of_values_that_were_not_scaled(values, white):
    plain = saved(values.astype(np.uint16)[np.newaxis], "PNG")
    bands = bands_in(plain[:33] + png_chunk(b"sBIT", b"\x0c") + plain[33:])
    assert (bands.values.ravel().tolist(), bands.white) == (values.tolist(), white)
    assert bands_in(plain).white == 65535


def test_a_jpeg_xl_made_from_a_jpeg_is_lossy_and_is_turned_once():
    jpeg = saved(QUARTERS, "JPEG", orientation=6, subsampling=0, quality=95)
    data = imagecodecs.jpegxl_encode_jpeg(jpeg)
    assert read_header(data).lossy_source
    assert_allclose(decode_pixels(data), np.rot90(QUARTERS, -1), atol=4)


def test_heic_is_read_with_its_alpha_and_its_bits():
    assert_allclose(decode_pixels(heic("plain")), QUARTERS, atol=4)
    assert bands_in(heic("alpha")).values[0, [0, -1], 3].tolist() == [255, 0]
    deep = bands_in(heic("ten-bits"))
    assert (deep.white, read_header(heic("ten-bits")).bits) == (1023, 10)
    assert_allclose(deep.values, QUARTERS / 255 * 1023, atol=16)


def test_heic_is_turned_once_though_its_exif_repeats_the_turn():
    assert_allclose(decode_pixels(heic("turned")), np.rot90(QUARTERS, -1), atol=4)


def test_a_heic_whose_item_has_a_damaged_type_is_corrupt():
    assert rejection(heic("turned").replace(b"Exif", b"E\xeaif", 1)).reason == "corrupt"


def test_a_heic_that_claims_more_bits_than_it_holds_is_corrupt():
    data = bytearray(heic("grey"))
    data[data.index(b"hvcC") + 21] += 2
    assert read_header(bytes(data)).bits == 10
    assert rejection(bytes(data)).reason == "corrupt"


def test_heic_without_its_decoder_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    error = rejection(heic("plain"))
    assert (error.reason, "pip install 'shardmill[heic]'" in error.detail) == ("unsupported", True)


def test_avif_under_the_general_brand_is_not_taken_for_heic():
    data = saved(PIXELS, "AVIF", speed=10).replace(b"ftypavif", b"ftypmif1")
    assert read_header(data).format == "avif"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (bytes(128) + b"DICM", "DICOM"),
        (b"II*\0\x08\0\0\0".ljust(128, b"\0") + b"DICM", "DICOM"),
        (b"IIRO\x08\0\0\0", "camera RAW"),
        (b"\0\0\0\x18ftypcrx ", "camera RAW"),
        (b"v/1\x01\2\0\0\0", "OpenEXR"),
        (b"%PDF-1.7", "PDF"),
        (b'<?xml version="1.0"?>\n<!-- a -->\n<svg width="1"/>', "SVG"),
        (struct.pack(">4sH6xHIIHH14x", b"8BPS", 1, 3, 1, 1, 16, 3), "Photoshop file of 16 bits"),
        (imagecodecs.jpegxl_encode(np.stack([PIXELS] * 2)), "animated JPEG XL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_valid_file_that_cannot_be_read_is_named(data, words):
    error = rejection(data)
    assert (error.reason, words in error.detail) == ("unsupported", True)


def test_a_folder_gives_its_rare_formats_only_if_it_has_no_usual_ones(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.tga").write_bytes(saved(QUARTERS, "TGA"))
    build(folder, tmp_path / "rare")
    (record,) = shardmill.open(tmp_path / "rare")
    assert_array_equal(record["image"], QUARTERS)

    (folder / "b.HEIC").write_bytes(heic("turned"))
    build(folder, tmp_path / "usual", format="png")
    (record,) = shardmill.open(tmp_path / "usual")
    assert_allclose(record["image"], np.rot90(QUARTERS, -1), atol=4)
