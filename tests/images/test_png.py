import zlib

import pytest

from shardmill.errors import BadRowError
from shardmill.images.codec import require_storable

from support.image_samples import grey_png, png_chunk, rejection, stored, tensorflow_pixels

ROWS = b"\0\1\2\3" * 2
COMPRESSED = zlib.compress(ROWS)
WHOLE = grey_png(3, 2, COMPRESSED)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (WHOLE[:20], "truncated"),
        (WHOLE[:-20], "truncated"),
        (grey_png(3, 3, COMPRESSED), "truncated"),
        (WHOLE[:-13] + b"?" + WHOLE[-12:], "corrupt"),
        (grey_png(3, 2, COMPRESSED[:-1] + b"?"), "corrupt"),
        (grey_png(3, 2, zlib.compress(b"\5" + ROWS[1:])), "corrupt"),
        (grey_png(0, 2, COMPRESSED), "corrupt"),
        (grey_png(60_000, 60_000, COMPRESSED), "too_large"),
        (grey_png(1_000_001, 1, COMPRESSED), "too_large"),
    ],
)
@pytest.mark.parametrize("resize", [None, 2])
def test_damage_is_rejected_quietly(data, reason, resize, capfd):
    assert rejection(data, resize=resize).reason == reason
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "data",
    [
        WHOLE[:-12],
        grey_png(3, 2, COMPRESSED[:-4]),
        grey_png(3, 2, zlib.compress(ROWS * 2)),
        grey_png(3, 2, COMPRESSED, extra=png_chunk(b"NEWS")),
        grey_png(3, 2, COMPRESSED, extra=png_chunk(b"tEXt", b"a\0b")[:-1] + b"?"),
    ],
)
def test_a_whole_picture_in_an_irregular_file_is_converted(data):
    assert stored(data) != data
    assert tensorflow_pixels(stored(data), 1)[..., 0].tolist() == [[1, 2, 3]] * 2


def test_a_bad_colour_profile_is_neither_a_reject_nor_noise(capfd):
    data = grey_png(3, 2, COMPRESSED, extra=png_chunk(b"iCCP", b"name\0\0junk"))
    assert stored(data) is data
    assert stored(data, format="jpeg").startswith(b"\xff\xd8")
    assert capfd.readouterr().err == ""


def test_sizes_that_cannot_be_stored_name_the_fix():
    wide = grey_png(70_000, 1, zlib.compress(bytes(70_001)))
    assert stored(wide) is wide
    error = rejection(wide, format="jpeg")
    assert (error.reason, "--resize" in error.detail) == ("too_large", True)
    require_storable(16_000, 16_000, 1, "png")
    with pytest.raises(BadRowError, match=r"TensorFlow.*--resize"):
        require_storable(16_000, 16_000, 3, "png")
