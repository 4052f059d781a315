"""A caption in a .txt file beside each image."""

import pytest

import shardmill
from shardmill.errors import DataError, UsageError
from shardmill.model.columns import COLUMN

from support.builds import build
from support.photos import draw, write_image


def captions(manifest):
    return manifest.rows[COLUMN + "caption"].to_pylist()


def test_captions_however_they_were_saved(desk):
    saved = {
        "1.txt": b"a cat\n",
        "2.txt": "\ufeffun café\r\nau lait\r\n".encode(),
        "3.TXT": "猫です\r\n".encode("utf-16"),
        "4.jpg.txt": b"007",
        "5.txt": b"",
    }
    for name, content in saved.items():
        desk.touch(f"{name[0]}.jpg")
        desk.write(name, content)
    [warning] = desk.read().warnings
    assert "5 .txt files" in warning
    assert "--columns caption" in warning
    manifest = desk.read(columns="caption")
    assert captions(manifest) == ["a cat", "un café\nau lait", "猫です", "007", ""]
    assert (manifest.label_type, manifest.warnings) == ("none", ())


def test_an_old_encoding_gets_one_warning(desk):
    for name in "ab":
        desk.touch(f"{name}.jpg")
        desk.write(f"{name}.txt", "кот".encode("cp1251"))
    [warning] = desk.read(columns="caption").warnings
    assert "--encoding. The same goes for 1 other caption." in warning
    manifest = desk.read(columns="caption", encoding="cp1251")
    assert (captions(manifest), manifest.warnings) == (["кот", "кот"], ())


def test_a_missing_caption_is_a_warning_unless_its_split_has_none(desk):
    desk.touch("test/1.jpg", "train/1.jpg", "train/2.jpg")
    desk.write("train/2.txt", "a dog")
    manifest = desk.read(columns="caption")
    assert captions(manifest) == ["", "", "a dog"]
    [warning] = manifest.warnings
    assert "1 image, such as 'train/1.jpg'" in warning
    desk.touch("train/1.txt")
    assert desk.read(columns="caption").warnings == ()
    manifest = desk.read("train", columns="caption", source={"test": desk.root / "test"})
    assert (captions(manifest), manifest.warnings) == (["", "a dog", ""], ())


def test_a_tables_captions_come_first(desk):
    desk.touch("in/1.jpg")
    table = desk.write("t.csv", "image,caption\n1.jpg,joined\n")
    assert captions(desk.read("in", columns="caption", join=table)) == ["joined"]
    desk.write("in/1.txt", "beside")
    desk.write("in/metadata.csv", "file_name,label\n1.jpg,cat\n")
    assert captions(desk.read("in", columns="caption")) == ["beside"]
    desk.write("in/metadata.csv", "file_name,caption\n1.jpg,listed\n")
    assert captions(desk.read("in", columns="caption")) == ["listed"]


def test_what_is_no_caption_is_refused(desk):
    desk.touch("1.jpg")
    with pytest.raises(UsageError, match=r"as '1\.txt' would be"):
        desk.read(columns="caption")
    desk.write("1.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    with pytest.raises(DataError, match=r"1\.txt is not UTF-8 text"):
        desk.read(columns="caption")
    desk.write("1.txt", "x" * 2**21)
    with pytest.raises(DataError, match="a caption's limit"):
        desk.read(columns="caption")


def test_an_edited_caption_makes_the_dataset_out_of_date(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    write_image(source / "1.jpg", draw(1))
    (source / "1.txt").write_text("a cat\n")
    build(source, out, columns="caption")
    assert shardmill.open(out, "train")[0]["caption"] == "a cat"
    (source / "1.txt").write_text("a dog\n")
    with pytest.raises(DataError, match=r"changed.*1\.jpg"):
        build(source, out, columns="caption")
