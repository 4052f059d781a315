"""A picture that has not the shape that its dataset declares is neither written nor passed."""

import dataclasses
import functools
import json
import shutil

import apache_beam as beam
import cv2
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import shardmill
from shardmill import Spec, UsageError, transforms
from shardmill.images.picture import open_picture, resize_picture
from shardmill.model.samples import Sample
from shardmill.sources.loading import load_source

from support import builds
from support.photos import manifest, write_image
from support.records import rewrite_record

SIDES = {side: {"type": "image_size", "of": side} for side in ("height", "width")}
IMAGE = {"image": {"type": "image"}}
PIXELS = {"pixels": {"type": "pixels"}, **SIDES}
PYRAMID = {"levels": {"type": "pyramid", "levels": {"small": {"size": 8}}}}
MASK = {"mask": {"type": "mask"}}


def png(*shape):
    return cv2.imencode(".png", np.zeros(shape, np.uint8))[1].tobytes()


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Two images of 30 rows and 40 columns, with masks."""
    root = tmp_path_factory.mktemp("shapes")
    write_image(root / "m.png", np.ones((30, 40), np.uint8))
    return manifest(root / "list.csv", "image,mask", [("a.png", "m.png"), ("b.png", "m.png")])


def spec_of(features, **keys):
    return Spec(features=features, mask_column="mask" if "mask" in features else None, **keys)


def crop(picture):
    return dataclasses.replace(picture, pixels=picture.pixels[:10, :12], original=None)


def grey(picture):
    return dataclasses.replace(picture, pixels=picture.pixels[..., :1], original=None)


def flat_grey(picture):
    return dataclasses.replace(picture, pixels=picture.pixels[..., 0], original=None)


def colour(picture):
    return dataclasses.replace(picture, pixels=picture.pixels.repeat(3, 2), original=None)


def crop_mask(picture):
    return dataclasses.replace(picture, mask=picture.mask[:10, :12])


def normalise(picture):
    return dataclasses.replace(picture, pixels=picture.pixels / 255, original=None)


@pytest.mark.parametrize(
    ("features", "keys", "step", "key", "found", "wanted", "fix"),
    [
        (IMAGE, {"resize": 16}, crop, "image", "10x12x3", "16x16x3", "Put ResizeImages after"),
        (PIXELS, {}, grey, "pixels", "30x40x1", "?x?x3", "`channels`"),
        (IMAGE, {"channels": 1}, colour, "image", "30x40x3", "?x?x1", "`channels`"),
        (PIXELS, {"resize": 16}, crop, "pixels", "10x12x3", "16x16x3", "Put ResizeImages after"),
        (PIXELS, {}, flat_grey, "pixels", "30x40", "?x?x3", "`channels`"),
        (PIXELS, {}, normalise, "pixels", "30x40x3", "float64", "Make them uint8"),
        (PYRAMID, {"channels": 1}, colour, "small", "30x40x3", "8x8x1", "`channels`"),
        (PYRAMID, {}, flat_grey, "small", "30x40", "8x8x3", "`channels`"),
        (MASK, {"resize": 16}, crop_mask, "mask", "10x12x1", "16x16x1", "Put ResizeImages after"),
        (IMAGE | MASK, {}, crop, "mask", "30x40x1", "10x12x3", "change its `mask` alike"),
    ],
)
def test_encoding_refuses_another_shape(table, features, keys, step, key, found, wanted, fix):
    spec = spec_of(features, **keys)
    layout = load_source(str(table), spec).layout
    options, mask = spec.image_settings, (table.parent / "m.png").read_bytes()
    picture = open_picture(png(30, 40, 3), options, keep_pixels=True, mask=mask)
    picture = resize_picture(picture, options)
    assert key in layout.encode(Sample(row={"id": "a.png"}, picture=picture), options)[0]
    with pytest.raises(UsageError) as raised:
        layout.encode(Sample(row={"id": "a.png"}, picture=step(picture)), options)
    message = str(raised.value)
    assert message.startswith(f"In the row 'a.png', {key!r} has the shape {found} ")
    assert f" {wanted}. " in message
    assert fix in message


def build_with_a_crop(table, out, spec):
    with beam.Pipeline(options=PipelineOptions(builds.IN_PROCESS)) as pipeline:
        rows = pipeline | transforms.ReadManifest(table, spec) | transforms.AssignSplits(spec)
        plan, units = rows | transforms.PlanShards(spec)
        (
            units
            | transforms.ReadImages()
            | transforms.DecodeImages(spec)
            | transforms.ResizeImages(spec)
            | beam.Map(lambda sample: dataclasses.replace(sample, picture=crop(sample.picture)))
            | transforms.SerializeExamples(spec)
            | transforms.WriteShards(out, plan)
            | transforms.CommitDataset(out, plan)
        )


def test_a_users_crop_after_the_resize_commits_nothing(table, tmp_path):
    with pytest.raises(Exception, match=r"\.png', 'image' has the shape 10x12x3 .* 16x16x3"):
        build_with_a_crop(table, tmp_path, Spec(resize=16))
    assert not (tmp_path / "dataset.json").exists()


def test_stored_sizes_follow_a_users_crop_where_the_size_is_free(table, tmp_path):
    build_with_a_crop(table, tmp_path, spec_of(IMAGE | PIXELS))
    assert builds.shardmill("verify", tmp_path).status == 0
    record = shardmill.open(tmp_path)[0]
    assert record["image"].shape == record["pixels"].shape == (10, 12, 3)
    assert (record["height"], record["width"]) == (10, 12)


DATASETS = {
    "free": spec_of(IMAGE | SIDES | MASK),
    "fixed": spec_of(IMAGE | PIXELS | PYRAMID | MASK, resize="16x12", channels=1),
    "no sides": spec_of(IMAGE | MASK),
    "pixels": spec_of(PIXELS),
}


@pytest.fixture(scope="module")
def dataset(table):
    @functools.cache
    def built(name):
        out = table.parent / name
        builds.build(table, out, DATASETS[name])
        assert builds.shardmill("verify", out).status == 0
        return out

    return built


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("free", {"height": 31}, "the height is 30 in 'image', but 31 in 'height'"),
        ("free", {"image": png(30, 12, 3)}, "the width is 12 in 'image', but 40 in 'width'"),
        ("free", {"mask": png(30, 12)}, "the width is 40 in 'image', but 12 in 'mask'"),
        ("free", {"image": b"text"}, "'image' cannot be read as an image"),
        ("no sides", {"mask": png(9, 40)}, "the height is 30 in 'image', but 9 in 'mask'"),
        (
            "fixed",
            {"image": png(16, 12)},
            "'image' has the shape 16x12x1, but dataset.json says 12x16x1",
        ),
        ("fixed", {"image": png(12, 16, 3)}, "'image' has the shape 12x16x3, but dataset.json"),
        ("fixed", {"small": png(9, 8)}, "'small' has the shape 9x8x1, but dataset.json says 8x8x1"),
        ("fixed", {"mask": png(3, 4)}, "'mask' has the shape 3x4x1, but dataset.json says 12x16x1"),
        ("fixed", {"pixels": bytes(120)}, "'pixels' has 120 values, which do not make the shape"),
        ("pixels", {"pixels": bytes(360)}, "the width is 4 in 'pixels', but 40 in 'width'"),
        ("pixels", {"height": 7}, "'pixels' has 3,600 values, which do not make the shape 7x?x3"),
        ("pixels", {"height": 0}, "'pixels' has 3,600 values, which do not make the shape 0x?x3"),
        ("pixels", {"height": -30}, "'pixels' has 3,600 values, which do not make the shape -30x"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_verify_names_the_record_and_both_values(dataset, tmp_path, name, values, words):
    out = shutil.copytree(dataset(name), tmp_path / "out")
    [shard] = builds.shard_files(out)
    rewrite_record(shard, 1, **values)
    outcome = builds.shardmill("verify", out)
    offset = builds.records_table(out)[1]["offset"]
    assert outcome.status == 1
    assert f"{shard} is damaged at offset {offset}: in record 2, {words}" in outcome.err


def test_verify_finds_a_description_that_declares_another_shape(dataset, tmp_path):
    out = shutil.copytree(dataset("free"), tmp_path / "out")
    info = builds.description(out)
    info["features"]["image"]["shape"] = [32, 32, 3]
    (out / "dataset.json").write_text(json.dumps(info))
    assert "30x40x3, but dataset.json says 32x32x3" in builds.shardmill("verify", out).err
