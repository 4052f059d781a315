import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shardmill.images.codec import decode_pixels, encode_pixels

from support.image_samples import processed, rejection, saved, stored, tensorflow_pixels, texture

END, SCAN = b"\xff\xd9", b"\xff\xda"
BASELINE = saved(texture(), "JPEG")
PROGRESSIVE = saved(texture(), "JPEG", progressive=True)
RESTARTS = saved(texture(), "JPEG", restart_marker_blocks=1)
ODDITIES = {
    "between markers": lambda data: data.replace(b"\xff\xdb", b"stray\xff\xdb", 1),
    "before each scan": lambda data: data.replace(SCAN, b"\0" * 20 + SCAN),
    "after each scan": lambda data: data.replace(b"\xff\xc4", b"\0" * 20 + b"\xff\xc4"),
    "before the end": lambda data: data[:-2] + b"stray bytes " * 3 + END,
    "after the end": lambda data: data + b"a trailer \xff\xd8",
    "JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "scan fields": lambda data: data.replace(b"\x03\x11\0\x3f\0", b"\x03\x11\0\0\0"),
}


def oddly_sampled():
    """4:2:0 relabelled, with as many blocks to a unit: luma 2x1, chroma 1x2 and 2x1."""
    data = saved(np.full((48, 64, 3), 128, np.uint8), "JPEG", keep_rgb=True, subsampling=0)
    frame = data.index(b"\xff\xc0")
    factors = bytearray(data)
    factors[frame + 11 : frame + 18 : 3] = b"\x21\x12\x21"
    # Every block is the same six bits, so the 72 blocks needed are half of those written.
    return bytes(factors)


@pytest.mark.parametrize("oddity", ODDITIES.values(), ids=ODDITIES)
@pytest.mark.parametrize("clean", [BASELINE, PROGRESSIVE], ids=["baseline", "progressive"])
def test_a_harmless_oddity_is_stored_untouched_and_hides_no_cut(clean, oddity):
    data = oddity(clean)
    assert stored(data) is data
    assert_array_equal(decode_pixels(data), decode_pixels(clean))
    assert_array_equal(tensorflow_pixels(data), decode_pixels(clean))
    assert rejection(data[: len(clean) * 3 // 4] + END).reason == "truncated"


@pytest.mark.parametrize("ending", [b"", END])
@pytest.mark.parametrize("data", [BASELINE, PROGRESSIVE, RESTARTS], ids=["base", "prog", "rst"])
def test_every_cut_is_rejected(data, ending):
    for length in range(data.index(SCAN) + 14, len(data) - 4, 5):
        assert rejection(data[:length] + ending).reason in ("truncated", "corrupt"), length


def test_a_cut_between_scans_is_rejected():
    assert rejection(PROGRESSIVE[: PROGRESSIVE.rindex(SCAN)] + END).reason == "truncated"


@pytest.mark.parametrize("data", [BASELINE[:-2], BASELINE[:2] + b"stray" + BASELINE[2:]])
def test_a_whole_picture_that_tensorflow_would_refuse_is_converted(data):
    assert stored(data) == encode_pixels(decode_pixels(BASELINE), "jpeg", 95)


def test_the_header_check_sees_a_missing_end_but_decodes_nothing():
    cut = BASELINE[:-200]
    assert rejection(cut, check="header").reason == "truncated"
    assert stored(cut + END, check="header") == cut + END


def test_unusual_subsampling_is_read_and_its_cuts_are_seen():
    data = oddly_sampled()
    assert_array_equal(tensorflow_pixels(stored(data)), np.full((48, 64, 3), 128))
    assert processed(data, resize=5).pixels.shape == (5, 5, 3)
    assert rejection(data[: data.index(SCAN) + 30] + END).reason == "truncated"


def test_a_depth_that_no_decoder_reads_is_refused_by_name():
    error = rejection(BASELINE.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0a"))
    assert (error.reason, "10 bits" in error.detail) == ("unsupported", True)


def test_a_flood_of_scans_is_refused():
    last = PROGRESSIVE[PROGRESSIVE.rindex(SCAN) : -2]
    assert rejection(PROGRESSIVE[:-2] + last * 300 + END).reason == "too_large"


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("quality", [1, 75, 95, 100])
def test_encoding_gives_opencvs_bytes(quality, channels):
    pixels = texture(37, 21, channels)[2:, 3:]
    expected = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    assert encode_pixels(pixels, "jpeg", quality) == expected.tobytes()
