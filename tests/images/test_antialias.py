"""--antialias is held to Pillow's pixels, and changes nothing where it is not given."""

import io
import os
import pickle
import subprocess
import sys
from importlib import metadata
from typing import get_args

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import shardmill
from shardmill import Spec, UsageError
from shardmill.images import antialias
from shardmill.images.geometry import fit_pixels
from shardmill.images.libraries import codec_versions
from shardmill.images.picture import open_picture
from shardmill.images.settings import Fit, Size
from shardmill.model.identity import identify
from shardmill.spec.model import record_settings, stored_form
from shardmill.spec.options import ImageOptions

from support.builds import description
from support.builds import shardmill as command
from support.image_samples import processed, rejection, saved, texture, tiff
from support.photos import scenes
from support.plain_runner import PlainRunner
from support.public_data import public_data

PILLOWS = {"linear": Image.BILINEAR, "cubic": Image.BICUBIC, "lanczos": Image.LANCZOS}
TENSORFLOWS = {"linear": "bilinear", "cubic": "bicubic", "lanczos": "lanczos3"}
CUBIC = {"filter": "cubic", "antialias": True}
PHOTO = texture(160, 120)
# Rounding alone leaves about 55 dB. Another filter, or none of the widening, is below 50.
FLOOR = 52

every_filter = pytest.mark.parametrize("filter", PILLOWS)


@pytest.fixture(params=["simd", "pillow"])
def either_kernel(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(antialias, "_has_fast_kernel", lambda: False)


def psnr(one, other):
    assert one.shape == other.shape
    return 10 * np.log10(255**2 / max(np.mean((one - other.astype(float)) ** 2), 1e-9))


def pillows(pixels, size, filter="cubic"):
    bands = map(Image.fromarray, np.moveaxis(pixels, 2, 0))
    return np.dstack([band.resize(size, PILLOWS[filter]) for band in bands])


@every_filter
@pytest.mark.parametrize("size", [(37, 23), (150, 110), (400, 333), (40, 300), (160, 50)], ids=str)
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
def test_it_shrinks_and_enlarges_as_pillow_does(either_kernel, filter, size, channels):
    pixels = texture(160, 120, channels)
    resized = fit_pixels(pixels, Size(*size), "stretch", filter, antialias=True)
    assert psnr(resized, pillows(pixels, size, filter)) > FLOOR
    assert (resized.dtype, resized.flags.writeable) == (np.uint8, True)


@every_filter
def test_the_floor_tells_the_filters_apart(filter):
    expected = pillows(PHOTO, (70, 50), filter)
    for other in PILLOWS:
        for is_widened in (False, True):
            found = psnr(fit_pixels(PHOTO, Size(70, 50), "stretch", other, is_widened), expected)
            assert (found > FLOOR) == (is_widened and other == filter)


@every_filter
def test_real_photos_are_within_50_db_of_pillows(filter):
    for path in sorted(public_data("flowers").glob("*/*.jpg"))[::40]:
        with Image.open(path) as photo:
            expected = np.array(photo.convert("RGB").resize((224, 160), PILLOWS[filter]))
        keys = {"resize": "224x160", "fit": "stretch", "filter": filter, "decode": "exact"}
        assert psnr(processed(path.read_bytes(), antialias=True, **keys).pixels, expected) > 50


@pytest.mark.parametrize("side", [48, 240])
@pytest.mark.parametrize("fit", get_args(Fit))
def test_every_fit(fit, side):
    inside = pillows(PHOTO, (side, side * 3 // 4))
    expected = {
        "crop": pillows(PHOTO[:, 20:140], (side, side)),
        "pad": np.pad(inside, [(side // 8, side // 8), (0, 0), (0, 0)]),
        "stretch": pillows(PHOTO, (side, side)),
        "shorter": pillows(PHOTO, (side * 4 // 3, side)),
        "longer": inside,
    }
    found = processed(saved(PHOTO, "PNG"), resize=side, fit=fit, **CUBIC)
    assert psnr(found.pixels, expected[fit]) > FLOOR


@every_filter
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 500, 1), (500, 1, 3)])
def test_tiny_and_thin_images_keep_their_level(either_kernel, filter, shape):
    resized = fit_pixels(np.full(shape, 7, np.uint8), Size(8, 8), "stretch", filter, True)
    assert_array_equal(resized, np.full((8, 8, shape[2]), 7))


@every_filter
@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize(
    ("dtype", "gain", "offset", "depth", "tolerance"),
    [
        ("uint16", 200, 5000, 16, 1.5),
        ("int16", 200, -25000, 16, 0.6),
        ("float32", 0.01, -1, "float", 1e-5),
        ("float64", 0.01, -1, "float", 1e-5),
    ],
)
def test_deep_values_keep_their_type_and_their_precision(
    either_kernel, filter, channels, dtype, gain, offset, depth, tolerance
):
    values = (texture(64, 48, channels).astype(float) * gain + offset).astype(dtype)
    keys = {"fit": "stretch", "filter": filter, "depth": depth, "channels": "all"}
    for size in (20, 12), (128, 96):
        found = processed(tiff(values), resize=size, antialias=True, **keys).pixels
        assert found.dtype == dtype
        assert_allclose(found, pillows(values.astype("float32"), size, filter), 0, tolerance)
        expected = tf.image.resize(values, size[::-1], TENSORFLOWS[filter], antialias=True)
        assert_allclose(found, expected, 0, tolerance + gain / 10)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16"])
def test_an_overshoot_is_clipped_and_does_not_wrap_around(either_kernel, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edge = np.array([low] * 4 + [high] * 4, dtype).reshape(1, 8, 1)
    row = fit_pixels(edge, Size(32, 1), "stretch", "cubic", True).ravel().tolist()
    assert (row, row[0], row[-1]) == (sorted(row), low, high)


def test_values_beyond_float32_are_rejected():
    error = rejection(tiff(np.full((8, 8, 1), -1e300)), resize=4, depth="float", **CUBIC)
    assert (error.reason, "1e+300" in error.detail) == ("unsupported", True)


def test_a_clear_pixel_keeps_its_colour():
    rgba = np.dstack([PHOTO, np.zeros((120, 160), np.uint8)])
    found = processed(saved(rgba, "PNG"), resize="40x30", channels=4, **CUBIC)
    assert psnr(found.pixels, pillows(rgba, (40, 30))) > FLOOR


@every_filter
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("fit", "side", "scale"), [("crop", 21, 8), ("stretch", 40, 4)])
def test_a_scaled_decode_is_within_42_db_of_pillows_full_one(
    odd_sized_photo, filter, orientation, fit, side, scale
):
    data = saved(odd_sized_photo, "JPEG", orientation, quality=90)
    keys = {"resize": side, "fit": fit, "filter": filter, "antialias": True}
    assert open_picture(data, ImageOptions(**keys), keep_pixels=True).scale == scale
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if fit == "crop":
        left, top = ((length - 497) // 2 for length in upright.size)
        upright = upright.crop((left, top, left + 497, top + 497))
    expected = np.array(upright.resize((side, side), PILLOWS[filter]))
    assert psnr(processed(data, **keys).pixels, expected) > 42
    assert psnr(processed(data, decode="exact", **keys).pixels, expected) > 50


@every_filter
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_every_instruction_set_gives_the_same_bytes(monkeypatch, filter, dtype):
    fast = pytest.importorskip("cykooz_resizer")
    make, sets = fast.Resizer, fast.CpuExtensions
    best = make().cpu_extensions
    usable = {sets.none, best, *([sets.sse4_1] if best == sets.avx2 else [])}

    def results(extensions):
        (resizer := make()).cpu_extensions = extensions
        monkeypatch.setattr(fast, "Resizer", lambda: resizer)
        noise = np.random.default_rng(0).integers(
            np.iinfo(dtype).max, size=(83, 131, 4), dtype=dtype
        )
        return tuple(
            antialias.resample(noise[..., :channels], size, filter).tobytes()
            for channels in range(1, 5)
            for size in (Size(7, 5), Size(57, 43), Size(201, 150))
        )

    assert len(set(map(results, usable))) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads and caps memory as Linux does")
def test_the_kernel_starts_no_thread_and_survives_a_lack_of_memory():
    script = """if True:
        import os, resource, numpy as np
        from shardmill.images.antialias import Size, resample
        pixels, before = np.zeros((2000, 3000, 3), np.uint8), os.listdir("/proc/self/task")
        resample(pixels, Size(999, 999), "cubic")
        print(os.listdir("/proc/self/task") == before)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 30_000_000,) * 2)
        try:
            resample(pixels, Size(2999, 1999), "cubic")
        except MemoryError:
            print("no room")"""
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    found = subprocess.check_output([sys.executable, "-c", script], text=True, env=env)
    assert found == "True\nno room\n"


def built(source, out, spec):
    PlainRunner().build(source, out, spec)
    return shardmill.open(out)


def test_every_photo_of_a_record_follows_and_its_mask_does_not(tmp_path):
    classes = np.random.default_rng(0).integers(0, 2, (120, 160, 1), np.uint8) * 9
    large = texture(320, 240)
    for name, pixels in {"a": PHOTO, "b": large, "m": classes}.items():
        (tmp_path / f"{name}.png").write_bytes(saved(pixels, "PNG"))
    (tmp_path / "t.csv").write_text("image,b,m\na.png,b.png,m.png\n")
    features = {
        "image": {"type": "image"},
        "small": {"type": "pixels", "size": "20x15", "filter": "lanczos"},
        "blocky": {"type": "pixels", "size": "16x12", "filter": "nearest"},
        "further": {"type": "image", "column": "b"},
        "mask": {"type": "mask"},
    }
    spec = Spec(resize="32x24", format="png", mask_column="m", features=features, **CUBIC)
    [record] = built(tmp_path / "t.csv", tmp_path / "out", spec)
    assert psnr(record["image"], pillows(PHOTO, (32, 24))) > FLOOR
    assert psnr(record["small"], pillows(record["image"], (20, 15), "lanczos")) > FLOOR
    assert psnr(record["further"], pillows(large, (32, 24))) > FLOOR
    assert_array_equal(record["blocky"], record["image"][1::2, 1::2])
    assert_array_equal(record["mask"], classes[2::5, 2::5])


def test_a_presets_own_filter_is_enough(tmp_path):
    face = texture(178, 218)
    (tmp_path / "a.png").write_bytes(saved(face, "PNG"))
    (tmp_path / "t.csv").write_text("image,Young\na.png,1\n")
    spec = Spec.from_preset("celeba", antialias=True, format="png")
    [record], above = built(tmp_path / "t.csv", tmp_path / "out", spec), face[20:198]
    for key in ("image", "image64", "image32", "image16", "image8"):
        assert psnr(record[key], pillows(above, record[key].shape[:2], "linear")) > 50
        above = record[key]


def test_boxes_and_their_masks_are_what_they_are_without_it(tmp_path):
    source, specs = scenes(tmp_path, 4), ({"filter": "cubic"}, CUBIC)
    plain, smooth = (
        built(source, tmp_path / f"out{at}", Spec.from_preset("instances", resize=20, **keys))
        for at, keys in enumerate(specs)
    )
    for one, other in zip(plain, smooth, strict=True):
        differing = {key for key in one if not np.array_equal(one[key], other[key])}
        assert differing == {"image/encoded", "image/key/sha256"}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"filter": "cubic"}, "no image is resized; give resize"),
        ({"filter": "cubic", "features": {"b": {"type": "image", "column": "b"}}}, "no image is"),
        ({"resize": 8}, "to the filter 'auto'; give filter linear, cubic or lanczos"),
        ({"resize": 8, "filter": "area"}, "to the filter 'area'"),
        ({"resize": 8, "filter": "nearest"}, "to the filter 'nearest'"),
        (
            {"filter": "cubic", "features": {"a": {"type": "image", "size": 8, "filter": "area"}}},
            "to the filter 'area'",
        ),
    ],
)
def test_it_is_refused_where_it_would_do_nothing(keys, words):
    with pytest.raises(UsageError, match=words):
        Spec(antialias=True, **keys)


def test_a_dataset_says_that_it_was_given_and_an_append_has_to_agree(tmp_path):
    (tmp_path / "a.png").write_bytes(saved(PHOTO, "PNG"))
    words = ["build", tmp_path / "a.png", tmp_path / "out", "--resize", 8, "--filter", "cubic"]
    assert command(*words, "--antialias").status == 0
    assert description(tmp_path / "out")["spec"]["antialias"] is True
    assert "cykooz-resizer" in description(tmp_path / "out")["versions"]
    refused = command(*words, "--append")
    assert refused.status and "antialias was True and is now False" in refused.err


def test_without_it_nothing_that_is_stored_or_hashed_knows_of_it():
    plain, given = Spec(resize=8, filter="cubic"), Spec(resize=8, **CUBIC)
    for form in (stored_form, record_settings):
        assert form(given) == form(plain) | {"antialias": True}
        assert "antialias" not in form(plain)
    assert b"antialias" not in pickle.dumps(plain)
    assert [pickle.loads(pickle.dumps(spec)) for spec in (plain, given)] == [plain, given]
    assert identify(plain) != identify(given)
    assert "cykooz-resizer" not in codec_versions()
    pytest.importorskip("cykooz_resizer")
    assert codec_versions(antialias=True)["cykooz-resizer"] == metadata.version("cykooz-resizer")
