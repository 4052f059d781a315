"""Any bytes give either a BadRowError or a file that TensorFlow decodes at the stated size."""

import contextlib
import os
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from shardmill.errors import BadRowError
from shardmill.images.header import read_header
from shardmill.images.picture import encode_picture
from shardmill.images.structure import read_orientation

from support.image_samples import png_chunk, processed, saved, tensorflow_pixels, texture
from support.public_data import public_data

PIXELS = texture(24, 18)
MADE = {
    "jpeg": [
        saved(PIXELS, "JPEG", 1),
        saved(PIXELS, "JPEG", 6, progressive=True),
        saved(PIXELS, "JPEG", progressive=True),
        saved(PIXELS, "JPEG", restart_marker_blocks=1, optimize=True),
        saved(Image.fromarray(PIXELS).convert("CMYK"), "JPEG"),
    ],
    "png": [saved(PIXELS, "PNG"), saved(Image.fromarray(PIXELS).quantize(4), "PNG", 3)],
    "others": [
        *(saved(PIXELS[:6, :8], format) for format in ("GIF", "BMP", "PPM", "WEBP", "AVIF")),
        *(saved(PIXELS[:6, :8], "TIFF", compression=name) for name in ("raw", "tiff_lzw", "jpeg")),
    ],
}
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SHARDMILL_FUZZ_EXAMPLES", 150)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@st.composite
def mutated(draw, files):
    data = bytearray(files[draw(st.integers(0, len(files) - 1))])
    for _ in range(draw(st.integers(1, 3))):
        at, new = draw(st.integers(0, len(data))), draw(st.binary(max_size=3))
        data[at : at + draw(st.sampled_from([len(new)] * 5 + [0, 9, len(data)]))] = new
    return with_checksums(bytes(data)) if data.startswith(b"\x89PNG") else bytes(data)


def with_checksums(data):
    """Mends a PNG's checksums, so that the damage reaches what lies behind them."""
    mended, at = data[:8], 8
    while (end := at + 12 + int.from_bytes(data[at : at + 4])) <= len(data):
        mended += png_chunk(data[at + 4 : at + 8], data[at + 8 : end - 4])
        at = end
    return mended + data[at:]


def assert_trainable_or_rejected(data, resize, capfd):
    capfd.readouterr()
    result = None
    with warnings.catch_warnings(record=True) as raised, contextlib.suppress(BadRowError):
        warnings.simplefilter("always")
        header = read_header(data)
        if header.width * header.height < 1_000_000:  # larger ones only take longer
            picture = processed(data, resize=resize)
            result = encode_picture(picture, None, 95)
    assert (capfd.readouterr().err, raised) == ("", [])
    if result:
        assert tensorflow_pixels(result).shape == (picture.height, picture.width, 3)


@pytest.mark.parametrize("kind", MADE)
@seeded
@given(data=st.data(), resize=st.sampled_from([None, None, 3]))
def test_mutated_files(kind, data, resize, capfd):
    assert_trainable_or_rejected(data.draw(mutated(MADE[kind])), resize, capfd)


@pytest.fixture(scope="module")
def public_files():
    paths = sorted(public_data("formats").rglob("*.[jp][pn]g"))
    return [path.read_bytes() for path in paths if path.stat().st_size < 4000]


@seeded
@given(data=st.data())
def test_mutated_public_files(public_files, data, capfd):
    assert_trainable_or_rejected(data.draw(mutated(public_files)), None, capfd)


@seeded
@given(start=st.sampled_from([f[:16] for files in MADE.values() for f in files]), rest=st.binary())
def test_noise_after_a_signature(start, rest, capfd):
    assert_trainable_or_rejected(start + rest, None, capfd)


@seeded
@given(mutated([b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"]))
def test_any_exif_block_gives_an_orientation(exif):
    assert 1 <= read_orientation(exif) <= 8
