"""A TIFF's samples come out exactly, with the meaning that its tags declare."""

import io
import itertools
import random
import struct

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from shardmill.errors import BadRowError
from shardmill.images.decoders import decode_bands, decode_indexes, pending_orientation
from shardmill.images.header import read_header

from support.image_samples import saved, texture

PIXELS = texture(20, 18)


def samples(dtype, bands):
    top = 1e4 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max
    return np.random.default_rng(0).uniform(0, top, (18, 20, bands)).astype(dtype)


def tiff(values, photometric="minisblack", *, planar=False, **settings):
    if values.shape[2] == 1:
        values = values[..., 0]
    else:
        settings["planarconfig"] = "separate" if planar else "contig"
        values = values.transpose(2, 0, 1) if planar else values
    file = io.BytesIO()
    tifffile.imwrite(file, values, photometric=photometric, metadata=None, **settings)
    return file.getvalue()


def retagged(data, **tags):
    file = io.BytesIO(data)
    with tifffile.TiffFile(file, mode="r+") as opened:
        for name, value in tags.items():
            opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def by_hand(strip, width, height, bits, photometric, bands=1, more=()):
    """For what tifffile does not write. Each tag has one value or two."""
    tags = {256: [width], 257: [height], 258: [bits], 262: [photometric], 273: [8], 277: [bands]}
    tags |= {279: [len(strip)], **dict(more)}
    entries = b"".join(
        struct.pack("<HHI2H", tag, 3, len(values), *[*values, 0][:2])
        for tag, values in sorted(tags.items())
    )
    start = struct.pack("<I", 8 + len(strip))
    return b"II*\0" + start + strip + struct.pack("<H", len(tags)) + entries + bytes(4)


def bands_in(data):
    header = read_header(data)
    bands, _ = decode_bands(data, header)
    assert bands.values.shape == (header.height, header.width, header.channels)
    assert (header.grey, header.transparent) == (bands.colours == 1, bands.has_alpha)
    return bands


def indexes_in(data):
    return decode_indexes(data, read_header(data)).values


def refusal(data):
    with pytest.raises(BadRowError) as caught:
        bands_in(data)
    return caught.value


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("count", [1, 13])
def test_any_type_and_number_of_bands_is_exact(dtype, count):
    values = samples(dtype, count)
    data = tiff(values, byteorder=">")
    bands = bands_in(data)
    assert_array_equal(bands.values, values, strict=True)
    assert bands[1:] == (1, False, {"u1": 255, "u2": 65535}.get(dtype))
    assert read_header(data).bits == 8 * values.itemsize
    assert_array_equal(indexes_in(data), values, strict=True)


@pytest.mark.parametrize(
    "layout",
    [
        {"planar": True},
        {"tile": (16, 16), "compression": "zstd"},
        {"bigtiff": True, "compression": "lzw", "predictor": True},
        {"planar": True, "rowsperstrip": 5, "compression": "zlib"},
        {"compression": "jpeg2000"},
    ],
)
def test_sixteen_bit_colour_keeps_its_bits_in_any_layout(layout):
    values = samples("u2", 4)
    bands = bands_in(tiff(values, "rgb", extrasamples=["unassalpha"], **layout))
    assert_array_equal(bands.values, values, strict=True)
    assert bands[1:] == (3, True, 65535)


def test_what_opencv_wrote_is_read_in_rgb_order():
    values = samples("u2", 3)
    assert_array_equal(
        bands_in(cv2.imencode(".tif", values)[1].tobytes()).values, values[..., ::-1]
    )


def test_twelve_bits_keep_their_values_and_declare_their_white():
    data = by_hand(bytes.fromhex("000001800fff"), 4, 1, 12, photometric=1)
    bands = bands_in(data)
    assert bands.values.ravel().tolist() == [0, 1, 2048, 4095]
    assert (bands.white, read_header(data).bits) == (4095, 12)


def test_four_bits_are_spread_in_a_picture_and_kept_in_a_mask():
    data = by_hand(b"\x01\x2f", 4, 1, 4, photometric=1)
    assert bands_in(data).values.ravel().tolist() == [0, 17, 34, 255]
    assert indexes_in(data).ravel().tolist() == [0, 1, 2, 15]


@pytest.mark.parametrize(
    ("extra", "is_alpha"), [({}, False), ({338: [0]}, False), ({338: [2]}, True)]
)
def test_a_fourth_band_is_alpha_only_if_declared(extra, is_alpha):
    bands = bands_in(by_hand(bytes([10, 20, 30, 40]), 1, 1, 8, photometric=2, bands=4, more=extra))
    assert (bands.values.ravel().tolist(), bands.has_alpha) == ([10, 20, 30, 40], is_alpha)


def test_alpha_behind_another_band_is_only_a_band():
    assert not bands_in(tiff(samples("u1", 5), "rgb", extrasamples=[0, 2])).has_alpha


@pytest.mark.parametrize(
    ("dtype", "stored", "expected"),
    [
        ("u1", [[10, 51], [0, 0]], [[50, 51], [0, 0]]),
        ("u2", [[1000, 13107], [0, 0]], [[5000, 13107], [0, 0]]),
        ("f4", [[0.125, 0.25], [0, 0]], [[0.5, 0.25], [0, 0]]),
    ],
)
def test_premultiplied_alpha_is_divided_out(dtype, stored, expected):
    bands = bands_in(tiff(np.array([stored], dtype), extrasamples=["assocalpha"]))
    assert (bands.values.tolist(), bands.has_alpha) == ([expected], True)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_white_as_zero_is_inverted_but_not_in_a_mask(dtype, compression):
    values = samples(dtype, 1)
    data = tiff(values, "miniswhite", compression=compression)
    assert_array_equal(bands_in(data).values, np.iinfo(dtype).max - values)
    assert_array_equal(indexes_in(data), values)


@pytest.mark.parametrize(("dtype", "unit"), [("u1", 257), ("u1", 1), ("u2", 257)])
def test_a_palette_gives_colours_or_indexes(dtype, unit):
    values = samples(dtype, 1)
    colours = np.random.default_rng(1).integers(0, 256, (np.iinfo(dtype).max + 1, 3), "u2")
    data = tiff(values, "palette", colormap=colours.T * unit)
    assert_array_equal(bands_in(data).values, colours[values[..., 0]])
    assert_array_equal(indexes_in(data), values, strict=True)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        ("1", "group4"),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
        ("YCbCr", "tiff_lzw"),
        ("CMYK", "raw"),
        ("LAB", "raw"),
    ],
)
def test_other_colour_spaces_come_out_as_pillow_shows_them(mode, compression):
    data = saved(Image.fromarray(PIXELS).convert(mode), "TIFF", compression=compression)
    expected = Image.open(io.BytesIO(data)).convert("L" if mode == "1" else "RGB")
    assert_array_equal(bands_in(data).values.squeeze(), expected)
    assert read_header(data).lossless
    assert read_header(data).lossy_source == (compression == "jpeg")


def test_sixteen_bit_cmyk_and_lab_become_sixteen_bit_rgb():
    inks = np.array([[[0, 65535, 1000, 0], [0, 0, 0, 1000]]], "u2")
    assert bands_in(tiff(inks, "separated")).values.tolist() == [[[65535, 0, 64535], [64535] * 3]]
    # sRGB's white and green, under D50.
    lab = np.array([[[100, 0, 0], [87.82, -79.27, 80.99]]]) * [655.35, 256, 256]
    values = bands_in(tiff(lab.round().astype(int).astype("u2"), "cielab")).values
    assert_allclose(values, [[[65535] * 3, [0, 65535, 0]]], atol=400)


def test_subsampled_ycbcr_needs_no_compression():
    block = bytes([0, 80, 160, 255, 128, 128])
    data = by_hand(block, 2, 2, 8, photometric=6, bands=3, more={530: [2, 2]})
    assert bands_in(data).values.tolist() == [[[0] * 3, [80] * 3], [[160] * 3, [255] * 3]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_many_bands_are_turned_once(orientation):
    values = samples("f4", 9)
    data = tiff(values, extratags=[(274, "H", 1, orientation)])
    last = Image.fromarray(values[..., -1])
    last.getexif()[274] = orientation
    assert_array_equal(bands_in(data).values[..., -1], ImageOps.exif_transpose(last))
    assert pending_orientation(read_header(data)) == 1


def test_a_filled_up_last_strip_and_a_missing_empty_tile_are_no_damage():
    values = samples("u2", 3)
    data = retagged(tiff(values, "rgb", compression="zlib", rowsperstrip=9), ImageLength=14)
    assert_array_equal(bands_in(data).values, values[:14])

    file, tile = io.BytesIO(), PIXELS[:16, :16]
    tifffile.imwrite(file, iter([tile, None]), shape=(16, 32, 3), dtype="u1", tile=(16, 16))
    assert_array_equal(bands_in(file.getvalue()).values, np.hstack([tile, 0 * tile]))


def pages(*each):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for values, settings in each:
            writer.write(values, metadata=None, **settings)
    return file.getvalue()


def test_overviews_thumbnails_and_transparency_masks_are_not_pages():
    small = (PIXELS[::2, ::2], {"subfiletype": 1})
    mask = (PIXELS[..., 0] > 99, {"subfiletype": 4, "photometric": "mask"})
    data = pages(small, (PIXELS, {}), mask, small)
    assert read_header(data).pages == 1
    assert_array_equal(bands_in(data).values, PIXELS)
    assert read_header(pages((PIXELS, {}), small, (PIXELS[:5], {}))).pages == 2


@pytest.mark.parametrize(
    "settings", [{}, {"volumetric": True, "tile": (16, 16)}, {"imagej": True, "truncate": True}]
)
def test_a_stacks_slices_are_pages(settings):
    stack, file = samples("u2", 5).transpose(2, 0, 1), io.BytesIO()
    tifffile.imwrite(file, stack, **settings)
    assert read_header(file.getvalue()).pages == 5
    assert_array_equal(bands_in(file.getvalue()).values[..., 0], stack[0])


def test_pages_in_a_ring_come_to_an_end():
    data = by_hand(b"\7", 1, 1, 8, photometric=1)
    assert read_header(data[:-4] + data[4:8]).pages == 1


def test_the_limit_counts_bands_and_bytes():
    data = retagged(tiff(samples("f4", 200)), ImageWidth=2000, ImageLength=2000)
    with pytest.raises(BadRowError, match="2000x2000 in 200 bands of 32 bits") as caught:
        read_header(data)
    assert caught.value.reason == "too_large"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (by_hand(bytes(4), 2, 2, 8, photometric=32803), "camera RAW"),
        (pages((PIXELS, {"subfiletype": 1, "subifds": 1}), (samples("u2", 1), {})), "camera RAW"),
        (by_hand(bytes(4), 2, 2, 8, photometric=32844), "LOGL"),
        (by_hand(bytes(4), 2, 2, 8, photometric=1, more={259: [34661]}), "JBIG"),
        (tiff(np.zeros((2, 2, 1), "c8")), "COMPLEX"),
    ],
    ids=["mosaic", "behind a preview", "LogL", "JBIG", "complex"],
)
def test_a_valid_file_that_cannot_be_read_is_named(data, words):
    error = refusal(data)
    assert (error.reason, words in error.detail) == ("unsupported", True)


WHOLE = [
    tiff(samples("u2", 5)),
    tiff(samples("f4", 2), compression="lzw", predictor=True, tile=(16, 16)),
    tiff(PIXELS, "rgb", compression="jpeg", planar=True),
    cv2.imencode(".tif", samples("u2", 3))[1].tobytes(),
]


@pytest.mark.parametrize("data", WHOLE, ids=range(len(WHOLE)))
def test_a_cut_file_is_truncated(data):
    for length in (6, 40, len(data) // 2, len(data) - 3):
        assert refusal(data[:length]).reason == "truncated", length


def test_missing_strips_are_not_left_blank():
    data = tiff(samples("u2", 5), compression="zlib", rowsperstrip=9)
    assert refusal(retagged(data, ImageLength=27)).reason == "corrupt"


def test_damage_gives_a_reject_or_the_declared_picture_and_prints_nothing(capfd):
    chance, reasons = random.Random(0), set()
    for data in itertools.islice(itertools.cycle(WHOLE[:3]), 300):
        changed = bytearray(data)
        changed[chance.randrange(4, 400)] = chance.choice([0, 1, 2, 3, 9])
        try:
            bands_in(bytes(changed))
        except BadRowError as error:
            reasons.add(error.reason)
    assert {"corrupt", "truncated"} <= reasons
    assert capfd.readouterr() == ("", "")
