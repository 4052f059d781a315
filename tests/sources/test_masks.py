"""--masks, and masks that nobody has named."""

import re

import numpy as np
import pytest

from shardmill.errors import DataError, UsageError
from shardmill.spec import Spec

from support.builds import build, records_table, shard_bytes, shardmill
from support.photos import draw, write_image


def pairs(desk, manifest):
    rows = manifest.rows.select(["path", "mask_path"]).to_pylist()
    return dict([path.removeprefix(f"{desk.root}/") for path in row.values()] for row in rows)


# SOURCE, --masks, and each image's mask.
LAYOUTS = {
    "mirrored": ("i", "m", {"i/a/1.jpg": "m/a/1.png", "i/b/1.jpg": "m/b/1.png"}),
    "flat masks": ("i", "m", {"i/a/1.jpg": "m/1.png", "i/b/2.jpg": "m/2.png"}),
    "suffixes": (
        "i",
        "m",
        {"i/1.jpg": "m/1_mask.gif", "i/2.png": "m/2_L.png", "i/3.jpg": "m/3_Segmentation.png"},
    ),
    "a suffix of its own": ("i", "m", {"i/1.jpg": "m/1_1stHO.png", "i/1_b.jpg": "m/1_b_1stHO.png"}),
    "dots and accents": ("i", "m", {"i/v1.2.jpg": "m/v1.2.png", "i/é.jpg": "m/e\u0301.png"}),
    "prefixes": ("i", "m", {"i/image_1.jpg": "m/mask_1.png", "i/image_11.jpg": "m/mask_11.png"}),
    "DRIVE": ("images", "1st_manual", {"images/21_training.tif": "1st_manual/21_manual1.gif"}),
    "Cityscapes": (
        "leftImg8bit",
        "gtFine",
        {
            f"leftImg8bit/{at}_leftImg8bit.png": f"gtFine/{at}_gtFine_labelIds.png"
            for at in ("train/ulm/ulm_1", "val/bonn/bonn_1")
        },
    ),
}
# Where SOURCE holds the masks too: --masks, and each image's mask.
MIXED = {
    "two folders": ("masks", {"images/1.png": "masks/1.png", "images/2.png": "masks/2.png"}),
    "any name": ("masks", {"CXR_png/1.png": "masks/1_mask.png"}),
    "VOC": ("SegmentationClass", {"JPEGImages/1.jpg": "SegmentationClass/1.png"}),
    "side by side": ("", {"a.png": "a_mask.png", "b.png": "b_mask.png"}),
    "DeepGlobe": ("", {"train/1_sat.jpg": "train/1_mask.png"}),
    "by format": ("", {"a.jpg": "a.png", "b.jpg": "b.png"}),
    "in each split": ("", {f"{s}/images/1.jpg": f"{s}/masks/1.jpg" for s in ("train", "val")}),
    "splits in each": (
        "",
        {f"images/{s}/1.jpg": f"annotations/{s}/1.png" for s in ("training", "validation")},
    ),
    "CamVid": ("", {f"{s}/1.png": f"{s}_labels/1_L.png" for s in ("train", "val")}),
    "SegNet": ("", {f"{s}/1.png": f"{s}annot/1.png" for s in ("train", "val")}),
    "beside the classes": ("masks", {"ill/1.jpg": "masks/1.png", "well/2.jpg": "masks/2.png"}),
    "in each class": ("", {f"{c}/images/1.png": f"{c}/lung masks/1.png" for c in ("ill", "well")}),
}


@pytest.mark.parametrize(("source", "masks", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_masks_in_a_folder_apart(desk, source, masks, expected):
    desk.touch(*expected, *expected.values(), f"{masks}/README", f"{masks}/._1.png")
    manifest = desk.read(source, masks=desk.root / masks, label_type="none")
    assert (pairs(desk, manifest), manifest.warnings) == (expected, ())


@pytest.mark.parametrize(("masks", "expected"), MIXED.values(), ids=MIXED)
def test_masks_among_the_images_are_noticed_and_the_advice_pairs_them(desk, masks, expected):
    desk.touch(*expected, *expected.values())
    unaided = desk.read(label_type="none")
    assert unaided.rows.num_rows == 2 * len(expected)
    [warning] = unaided.warnings
    advised = re.search(r"give --masks (\S+)\.", warning)[1]
    assert advised == str(desk.root / masks)
    manifest = desk.read(masks=advised)
    assert (pairs(desk, manifest), manifest.warnings) == (expected, ())
    assert set(manifest.classes) == {"ill", "well"} & {each.split("/")[0] for each in expected}
    assert desk.read(masks=desk.root).rows == manifest.rows


def test_splits_and_classes_stay(desk):
    for folder in ("train/ill", "train/well", "val/ill"):
        desk.touch(f"{folder}/1.png", f"{folder}/1_mask.png")
    rows = desk.read(masks=desk.root).rows.to_pydict()
    assert (rows["split"], rows["label"]) == (["train", "train", "val"], [0, 1, 0])


@pytest.mark.parametrize(
    "files", ["1_L.png 1_R.png", "a.jpg a.png b.jpg c.jpg d.jpg", "a.jpg ski_mask.jpg"]
)
def test_photos_that_only_sound_like_masks(desk, files):
    desk.touch(*files.split())
    assert desk.read().warnings == ()


@pytest.mark.parametrize("masks", ["masks", ""])
def test_a_table_may_list_some_of_the_images(desk, masks):
    desk.touch(*(f"{kind}/{at}.png" for kind in ("images", "masks") for at in "ab"))
    desk.write("t.csv", "id,width\na,1\na,2\n")
    manifest = desk.read("t.csv", images=desk.root / "images", masks=desk.root / masks)
    assert manifest.rows["mask_path"].to_pylist() == [f"{desk.root}/masks/a.png"] * 2
    assert (manifest.label_type, manifest.warnings) == ("none", ())


def test_further_sources_share_the_folder(desk):
    expected = {f"i/{split}/1.jpg": f"m/{split}/1.png" for split in ("train", "val")}
    desk.touch(*expected, *expected.values(), "m/test/1.png")
    manifest = desk.read("i/train", source={"val": desk.root / "i/val"}, masks=desk.root / "m")
    assert (pairs(desk, manifest), manifest.warnings) == (expected, ())


def test_a_mask_does_not_cross_into_another_split(desk):
    desk.touch("train/1.jpg", "test/1.jpg", "train_masks/1_mask.gif")
    found = pairs(desk, desk.read(masks=desk.root / "train_masks"))
    assert found == {"test/1.jpg": "", "train/1.jpg": "train_masks/1_mask.gif"}


def test_an_image_with_no_mask_is_a_reject_and_a_mask_with_no_image_a_warning(desk):
    desk.touch("i/a.jpg", "i/b.jpg", "m/a_left.png", "m/b.png")
    manifest = desk.read("i", masks=desk.root / "m")
    assert manifest.rows["reason"].to_pylist() == ["bad_mask", None]
    [warning] = manifest.warnings
    assert "no image for 1 mask, such as 'a_left.png'" in warning


@pytest.mark.parametrize(
    ("files", "error", "message"),
    [
        ("i/a.jpg m/a.png m/a_mask.png", DataError, "several masks.*'a.png', 'a_mask.png'"),
        ("i/a.jpg m/a_mask.png m/a_mask_1.png", DataError, "several masks"),
        ("i/a.jpg m/a_1stHO.png m/a_2ndHO.png", DataError, "several masks"),
        ("i/x/1.jpg i/y/1.jpg m/1.png", DataError, "either of .*x/1.jpg.*y/1.jpg"),
        ("i/1.jpg m/1_2.png", UsageError, "no image has a mask.*'1_2.png'"),
        ("i/1.jpg m/README", UsageError, "holds no masks"),
        ("i/1.jpg", UsageError, "there is no folder"),
    ],
)
def test_an_unclear_pairing_is_refused(desk, files, error, message):
    desk.touch(*files.split())
    with pytest.raises(error, match=message):
        desk.read("i", masks=desk.root / "m")


def test_only_one_option_says_where_the_masks_are():
    with pytest.raises(UsageError, match="give one"):
        Spec(masks="masks", mask_column="mask")


def test_the_records_are_those_of_a_mask_column_and_can_be_added_to(tmp_path):
    def add(at):
        write_image(tmp_path / f"images/{at}.jpg", draw(at))
        write_image(tmp_path / f"masks/{at}_mask.png", np.full((30, 40), at, np.uint8))

    images, masks, out = (tmp_path / name for name in ("images", "masks", "out"))
    add(1)
    add(2)
    table = tmp_path / "t.csv"
    table.write_text("image,mask\n1.jpg,../masks/1_mask.png\n2.jpg,../masks/2_mask.png\n")
    build(table, tmp_path / "listed", images=images, mask_column="mask")
    build(images, out, masks=masks)
    assert shard_bytes(out) == shard_bytes(tmp_path / "listed")
    assert "mask (uint8" in shardmill("plan", images, "--masks", masks).out

    add(3)
    build(images, out, masks=masks, append=True)
    assert sorted(row["id"] for row in records_table(out)) == ["1.jpg", "2.jpg", "3.jpg"]
    write_image(masks / "1_mask.png", np.eye(30, 40, dtype=np.uint8))
    with pytest.raises(DataError, match=r"changed.*1\.jpg"):
        build(images, out, masks=masks)
