"""Records with several images and masks, and masks of colours or of many classes."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import shardmill
from shardmill import Spec
from shardmill.errors import DataError, UsageError
from shardmill.sources.labels.colours import given_colours

from support.builds import description
from support.builds import shardmill as command
from support.image_samples import saved, texture, tiff
from support.plain_runner import PlainRunner

IMAGE = {"type": "image"}
CLASSES = np.random.default_rng(0).integers(0, 3, (6, 8, 1), np.uint8).repeat(4, 0).repeat(4, 1)
PALETTE = np.array([[0, 0, 0], [128, 64, 128], [0, 0, 142]], np.uint8)
PHOTO = texture(32, 24)


@pytest.fixture
def built(tmp_path):
    """Builds one row, whose columns name the given files."""

    def build(files, features=None, **keys):
        for column, data in files.items():
            (tmp_path / f"{column}.png").write_bytes(data)
        row = ",".join(f"{column}.png" for column in files)
        (tmp_path / "t.csv").write_text(f"{','.join(files)}\n{row}\n")
        spec, build.out = Spec(features=features, **keys), tmp_path / "out"
        result = PlainRunner().build(tmp_path / "t.csv", build.out, spec, overwrite=True)
        build.warnings = result.warnings
        assert command("verify", build.out).status == 0
        return shardmill.open(build.out)[0]

    return build


def png(pixels, **settings):
    return saved(pixels, "PNG", **settings)


def test_each_image_keeps_its_own_size(built):
    large = PHOTO.repeat(4, 0).repeat(4, 1)
    features = {key: IMAGE | {"column": key} for key in ("lr", "hr")}
    record = built({"lr": png(PHOTO), "hr": png(large)}, features)
    assert_array_equal(record["lr"], PHOTO)
    assert_array_equal(record["hr"], large)
    assert (built.warnings, description(built.out)["format_version"]) == ((), 2)
    given, target = next(iter(shardmill.load(built.out, supervised=True)))
    assert_array_equal(given, PHOTO)
    assert_array_equal(target, large)


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_a_larger_copy_keeps_just_the_same_part(built, fit):
    small = texture(31, 24)  # an odd number of pixels is cut off, or padded
    side = 31 if fit == "pad" else 24
    features = {"image": IMAGE, "hr": IMAGE | {"column": "hr", "size": side * 4}}
    files = {"image": png(small), "hr": png(small.repeat(4, 0).repeat(4, 1))}
    record = built(files, features, resize=side, fit=fit, format="png", filter="nearest")
    if fit == "stretch":
        assert record["hr"].shape == (96, 96, 3)
    else:
        assert_array_equal(record["hr"], record["image"].repeat(4, 0).repeat(4, 1))


def test_images_and_masks_share_the_geometry_and_the_turn(built):
    heights = CLASSES.astype(np.uint16) * 3000
    files = {"image": png(CLASSES, orientation=6), "z": png(heights)}
    files |= {"m1": png(CLASSES), "m2": png(CLASSES + 1)}
    features = {
        "image": IMAGE,
        "z": IMAGE | {"column": "z", "depth": 16, "channels": 1},
        "m1": {"type": "mask"},
        "m2": {"type": "mask", "column": "m2"},
        "small": {"type": "mask", "column": "m2", "size": 6},
    }
    record = built(files, features, mask_column="m1", resize=12, filter="nearest", format="png")
    expected = np.rot90(CLASSES, -1)[4:28][1::2, 1::2]
    assert_array_equal(record["image"][..., :1], expected)
    assert_array_equal(record["z"], expected * np.uint16(3000), strict=True)
    assert_array_equal(record["m1"], expected)
    assert_array_equal(record["m2"], expected + 1)
    assert_array_equal(record["small"], expected[::2, ::2] + 1)
    assert built.warnings == ()
    assert command("report", built.out).status == 0


def test_what_a_further_image_loses_is_told_by_its_key(built):
    files = {"image": png(PHOTO), "z": png(texture(24, 24, 1).astype(np.uint16) * 16)}
    built(files, {"image": IMAGE, "z": IMAGE | {"column": "z"}}, resize=8)
    collapsed, unaligned = built.warnings
    assert collapsed.startswith("In 'z' of 1 of 1 record, such as 'image.png', the range collapsed")
    assert "other proportions" in unaligned


@pytest.mark.parametrize(
    ("type", "data", "words"),
    [
        ("image", b"junk", r"not_an_image: \S+/b.png \('b'\): no known"),
        ("mask", png(CLASSES[1:]), r"bad_mask: \S+/b.png \('b'\): the mask is 32x23"),
    ],
)
def test_a_reject_names_the_further_file(built, type, data, words):
    with pytest.raises(DataError, match=words):
        built(
            {"image": png(PHOTO), "b": data}, {"image": IMAGE, "b": {"type": type, "column": "b"}}
        )


def test_only_a_further_image_has_its_own_depth():
    with pytest.raises(UsageError, match="give depth beside `features`"):
        Spec(features={"image": IMAGE | {"depth": 16}})


def test_a_mask_of_many_classes(built):
    instances = CLASSES.astype(np.uint16) * 26001
    files = {"image": png(PHOTO), "mask": tiff(instances.astype(np.int32))}
    with pytest.raises(DataError, match="give --depth 16"):
        built(files, mask_column="mask")
    assert_array_equal(built(files, mask_column="mask", depth=16)["mask"], instances, strict=True)
    assert_array_equal(next(iter(shardmill.load(built.out)))["mask"], instances)
    features = {"image": IMAGE, "mask": {"type": "mask", "depth": 16}}
    record = built(files, features, mask_column="mask")
    assert (record["image"].dtype, record["mask"].max()) == ("uint8", 52002)


def test_colours_become_class_numbers(built, tmp_path):
    colours = PALETTE[CLASSES[..., 0]]
    files, keys = {"image": png(PHOTO), "mask": png(colours)}, {"mask_column": "mask"}
    with pytest.raises(DataError, match="give --classes a map of its colours"):
        built(files, **keys)
    keys["classes"] = {"road": "#804080", "void": [0, 0, 0], "car": "0,0,142"}
    expected = np.array([1, 0, 2], np.uint8)[CLASSES]
    # The palette's own order is another, and says nothing.
    for mask in (png(colours), png(Image.fromarray(colours).quantize(3))):
        assert_array_equal(built(files | {"mask": mask}, **keys)["mask"], expected, strict=True)
    assert description(built.out)["features"]["mask"]["names"] == ["road", "void", "car"]
    assert (built.warnings, description(built.out)["classes"]) == ((), [])
    del keys["classes"]["car"]
    with pytest.raises(DataError, match="the colour #00008e, which --classes lacks"):
        built(files, **keys)


def test_the_advice_for_a_jpeg_mask_gives_two_classes(built, tmp_path):
    y, x = np.mgrid[:24, :32]
    disc = ((x - 15) ** 2 + (y - 12) ** 2 < 70).astype(np.uint8)[..., None]
    files = {"image": png(PHOTO), "mask": saved(disc * 255, "JPEG")}
    assert len(np.unique(built(files, mask_column="mask")["mask"])) > 2
    [warning] = built.warnings
    assert "lossy" in warning
    (tmp_path / "c.json").write_text(warning[warning.index("{") : warning.index("}") + 1])
    record = built(files, mask_column="mask", classes=str(tmp_path / "c.json"))
    assert_array_equal(record["mask"], disc)
    assert built.warnings == ()


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"void": [0, 0, 0], "road 2": [128, 64, 128]}),
        json.dumps({"#000000": "void", "128,64,128": "road 2"}),
        "0 0 0\tvoid\n128 64 128\t\troad 2\n",
        "name, r, g, b\r\nvoid, 0, 0, 0\r\nroad 2, 128, 64, 128\r\n,,,\r\n",
        '\ufeff"name";"colour"\n"void";"#000000"\n"road 2";"#804080"',
        "# label:color_rgb:parts:actions\nvoid:0,0,0::\nroad 2:128,64,128::\n",
        "name,color\nvoid,0,0,0\nroad 2,128,64,128",
        "Our classes,,,\n,,,\nName,R,G,B,Remarks\nvoid,0.0,0.0,0.0,\nroad 2,128.0,64.0,128.0,new",
        "sep=;\nid;class name;red;green;blue\n1;road 2;128;64;128\n0;void;0;0;0\n",
    ],
)
def test_colour_maps_as_people_write_them(tmp_path, text):
    (path := tmp_path / "classes.txt").write_text(text)
    found = given_colours(Spec(classes=str(path)))
    assert found == ({"#000000": 0, "#804080": 1}, ("void", "road 2"))


def test_a_colour_table_means_what_its_header_says(tmp_path):
    (path := tmp_path / "classes.csv").write_text('b,g,r,name,id\n30,20,10,"sky, clear",2\n')
    assert given_colours(Spec(classes=str(path))) == ({"#0a141e": 2}, ("0", "1", "sky, clear"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name,r,g,b\na,0,0,0\nb,,1,1", "not in the line 'b,,1,1'"),
        ("name,r,g,b,id\na,0,0,0,-1", "the line 'a,0,0,0,-1' has no class number"),
        ("0,a,0,0,0\n1,b,1,1,1", "Add a first line that names the columns"),
        ("a,0,0,0\nb,1,1,1\nc,300,0,0", "not in the line 'c,300,0,0'"),
        ("a,0,0,0\nb,0,0,0", "gives the colour #000000 to 'a' and to 'b'"),
    ],
)
def test_a_faulty_colour_map_is_refused(tmp_path, text, words):
    (path := tmp_path / "classes.txt").write_text(text)
    with pytest.raises(DataError, match=words):
        given_colours(Spec(classes=str(path)))


@pytest.mark.parametrize("text", ["cat\ndog", "1\n2\n3", '{"0": "cat"}', "747\nBoeing 737 800"])
def test_names_are_not_colours(tmp_path, text):
    (path := tmp_path / "classes.txt").write_text(text)
    assert given_colours(Spec(classes=str(path))) is None
