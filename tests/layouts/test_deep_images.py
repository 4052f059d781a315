"""Datasets of 16-bit, float and many-band images, and the warnings about conversions."""

import base64
import io
import re

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import shardmill
from shardmill import Spec
from shardmill.errors import DataError, UsageError

from support.builds import IN_PROCESS, build, description, shard_files, tree
from support.builds import shardmill as command
from support.image_samples import saved, texture, tiff
from support.oracle import parse, payloads
from support.plain_runner import PlainRunner

RAMP = np.linspace(0, 4095, 32 * 32).astype(np.uint16).reshape(32, 32, 1)


def folder_of(root, *files):
    (root / "in").mkdir(exist_ok=True)
    for at, data in enumerate(files):
        (root / f"in/{at}.tif").write_bytes(data)
    return root / "in"


def quickly(source, out, **keys):
    rules = {key: keys.pop(key) for key in ("append", "max_rejects") if key in keys}
    return PlainRunner().build(source, out, Spec(shuffle=False, **keys), **rules)


def noise(dtype, height, bands):
    values = np.random.default_rng(height).uniform(0, 250, (height, 9, bands))
    scale = {"uint8": 1, "uint16": 260, "int16": -100}.get(dtype, 1e-3)
    return (values * scale).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "bands", "depth", "is_png"),
    [
        ("uint16", 1, 16, True),
        ("uint16", 3, 16, True),
        ("uint16", 4, 16, True),
        ("uint8", 4, 8, True),
        ("uint16", 2, 16, False),
        ("uint16", 13, 16, False),
        ("int16", 1, 16, False),
        ("float32", 3, "float", False),
        ("float64", 1, "float", False),
    ],
)
def test_values_come_back_exactly(tmp_path, dtype, bands, depth, is_png):
    images, out = [noise(dtype, height, bands) for height in (5, 8)], tmp_path / "out"
    result = quickly(folder_of(tmp_path, *map(tiff, images)), out, depth=depth, channels="all")
    assert result.warnings == ()
    assert description(out)["format_version"] == 2
    loaded = shardmill.load(out)
    assert loaded.element_spec["image"] == tf.TensorSpec((None, None, bands), dtype)
    stored = map(parse, payloads(shard_files(out)[0]))
    for image, ours, theirs, record in zip(
        images, shardmill.open(out), loaded, stored, strict=True
    ):
        assert_array_equal(ours["image"], image, strict=True)
        assert_array_equal(theirs["image"].numpy(), image, strict=True)
        if is_png:
            assert_array_equal(tf.io.decode_png(record["image"], dtype=dtype), image)
        else:
            assert record["image"] == image.tobytes()
    assert command("verify", out).status == 0


def test_a_grey_png_is_spread_over_rgb_by_both_readers(tmp_path):
    quickly(folder_of(tmp_path, saved(RAMP, "PNG")), out := tmp_path / "out", depth=16)
    assert description(out)["reencoded"] == 0
    assert_array_equal(shardmill.open(out)[0]["image"], RAMP.repeat(3, 2), strict=True)
    assert_array_equal(next(iter(shardmill.load(out)))["image"], RAMP.repeat(3, 2))


def test_raw_images_get_a_height_where_the_record_has_none(tmp_path):
    image, out = noise("float32", 5, 6), tmp_path / "out"
    features = {"tile": {"type": "image"}, "small": {"type": "image", "size": 2}}
    keys = {"depth": "float", "channels": "all", "export_images": tmp_path / "saved"}
    quickly(folder_of(tmp_path, tiff(image)), out, features=features, **keys)
    record = next(iter(shardmill.load(out)))
    assert (record["tile/height"], record["small"].shape) == (5, (2, 2, 6))
    assert_array_equal(record["tile"], image)
    assert_array_equal(tifffile.imread(tmp_path / "saved/0.tif"), image)


def test_files_unlike_the_first_are_rejected(tmp_path):
    usual = tiff(noise("uint16", 5, 4))
    odd = tiff(noise("uint16", 5, 3)), tiff(noise("int16", 5, 4))
    source = folder_of(tmp_path, odd[0], b"junk", usual, usual, odd[1])
    with pytest.raises(DataError, match="3 of 5 rows") as raised:
        quickly(source, tmp_path / "out", depth=16, channels="all")
    assert "has 3 channels here, and 4 in the first rows" in str(raised.value)
    assert re.search("int16 values from -.* give --depth float", str(raised.value))


@pytest.mark.parametrize(
    "keys", [{"depth": 16, "format": "jpeg"}, {"depth": "float", "format": "png"}]
)
def test_a_format_that_cannot_hold_them_is_refused(tmp_path, keys):
    with pytest.raises(UsageError, match="Leave out --format"):
        quickly(folder_of(tmp_path, tiff(RAMP)), tmp_path / "out", **keys)


def test_a_warning_counts_and_its_advice_works(tmp_path):
    source = folder_of(tmp_path, saved(RAMP, "PNG"), saved(RAMP // 2, "PNG"))
    planned = command("plan", source)
    built = command("build", source, tmp_path / "dark")
    assert "warning: In 2 of 2 sampled rows, such as '0.tif', the range collapsed" in planned.err
    assert "warning: In 2 of 2 records, such as '0.tif', the range collapsed" in built.err
    assert description(tmp_path / "dark")["format_version"] == 1
    advice = dict(re.findall(r"--(depth|range) ([\d,]+)", built.err))
    assert advice == {"depth": "16", "range": "0,4095"}
    for (key, value), brightest in zip(advice.items(), (4095, 255), strict=True):
        assert quickly(source, tmp_path / key, **{key: value}).warnings == ()
        assert shardmill.open(tmp_path / key)[0]["image"].max() == brightest


def test_a_range_may_start_below_zero(tmp_path):
    source = folder_of(tmp_path, tiff(RAMP.astype(np.int16) - 1024))
    planned = command("plan", source, "--range", "-1000,400", "--print-spec", "--json")
    assert planned.json["range"] == [-1000, 400]


def test_an_append_warns_of_its_own_rows_and_of_a_mix(tmp_path):
    shallow, out = saved(texture(), "PNG"), tmp_path / "out"
    assert quickly(folder_of(tmp_path, shallow), out, depth=16).warnings == ()
    source = folder_of(tmp_path, shallow, saved(RAMP, "PNG"))
    [warning] = quickly(source, out, depth=16, append=True).warnings
    assert warning.startswith("In 1 of 2 records, such as '0.tif', white is 255")
    source = folder_of(tmp_path, shallow, saved(RAMP, "PNG"), saved(RAMP + 1, "PNG"))
    assert quickly(source, out, depth=16, append=True).warnings == ()


def test_strict_commits_nothing_and_keeps_the_work(tmp_path):
    source, out = folder_of(tmp_path, saved(RAMP, "PNG")), tmp_path / "out"
    refused = command("build", source, out, "--strict")
    assert refused.status == 1
    assert "nothing was committed:\n  In 1 of 1 record" in refused.err
    assert not [name for name in tree(out) if not name.startswith(".")]
    assert build(source, out).reused == 1
    with pytest.raises(DataError, match="the range collapsed"):
        build(source, out, strict=True)
    assert command("plan", source, "--strict").status == 1
    assert build(source, out, depth=16, strict=True, overwrite=True).status == "overwritten"
    assert build(source, out, depth=16, strict=True).status == "up_to_date"


def test_strict_refuses_a_plans_warning_before_any_image_is_read(tmp_path):
    for name in ("cat", "Cat"):
        (tmp_path / f"{name}.jpg").write_bytes(b"not read")
    (tmp_path / "t.csv").write_text("image,label\ncat.jpg,cat\nCat.jpg,Cat\n")
    with pytest.raises(DataError, match=r"(?s)strict=True allows no warning.*differ only in case"):
        build(tmp_path / "t.csv", tmp_path / "out", strict=True)


def test_the_users_functions_work_in_the_stored_depth(tmp_path):
    def decode(data, row):
        return np.frombuffer(data, "<i2").reshape(4, 4)

    def add_a_band(image, row):
        return np.dstack([image, -image])

    values, out = np.arange(-8, 8, dtype="<i2").reshape(4, 4) * 300, tmp_path / "out"
    source, spec = folder_of(tmp_path, values.tobytes()), Spec(depth=16, channels="all")
    options = {"decoder": decode, "transform": add_a_band, "beam_options": IN_PROCESS}
    shardmill.pipelines.build(source, out, spec, **options)
    assert_array_equal(shardmill.open(out)[0]["image"], np.dstack([values, -values]), strict=True)


def test_the_report_stretches_them(tmp_path):
    tile = np.dstack([RAMP / 1e4] * 5).astype(np.float32)
    tile[0, 0] = np.nan
    quickly(folder_of(tmp_path, tiff(tile)), out := tmp_path / "out", depth="float", channels="all")
    assert command("report", out).status == 0
    page = (out / "report.html").read_text()
    [thumbnail] = re.findall(r"data:image/png;base64,([\w+/=]+)", page)
    shown = np.array(Image.open(io.BytesIO(base64.b64decode(thumbnail))))
    assert (shown.min(), shown.max(), round(shown.mean())) == (0, 255, 127)
    assert "band 5" in page and f"{np.nanmean(tile, dtype=float):.6g}" in page
