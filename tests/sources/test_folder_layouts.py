"""Folders as public datasets lay them out: what is read, what is doubted, and the advice."""

import json
import re
import zipfile

import pytest

from shardmill.errors import DataError

JPEG = b"\xff\xd8\xff\xe0"


def placed(manifest):
    return {row["id"]: (row["split"], row["label_name"]) for row in manifest.rows.to_pylist()}


def only_warning(manifest):
    [warning] = manifest.warnings
    return warning


CLEAR = {
    "a lone container": {"data/a.jpg": (None, None), "data/b.jpg": (None, None)},
    "a container of classes": {"images/cat/1.jpg": (None, "cat"), "images/ox/1.jpg": (None, "ox")},
    "a wrapper of splits": {
        "chest_xray/test/ill/1.jpg": ("test", "ill"),
        "chest_xray/train/ill/1.jpg": ("train", "ill"),
        "chest_xray/train/well/1.jpg": ("train", "well"),
    },
    "years": {"train2017/1.jpg": ("train", None), "val2017/2.jpg": ("val", None)},
    "Kaggle": {"test_images/1.jpg": ("test", None), "train_images/1.jpg": ("train", None)},
    "dogs and cats": {"test1/test1/1.jpg": ("test", None), "train/train/1.jpg": ("train", None)},
    "Intel's scenes": {
        "seg_pred/seg_pred/1.jpg": ("pred", None),
        "seg_test/seg_test/sea/1.jpg": ("test", "sea"),
        "seg_train/seg_train/sea/1.jpg": ("train", "sea"),
        "seg_train/seg_train/street/1.jpg": ("train", "street"),
    },
    "words": {"Test Set/1.jpg": ("test", None), "TrainingSet/1.jpg": ("train", None)},
    "Food-11": {"evaluation/1.jpg": ("evaluation", None), "training/1.jpg": ("train", None)},
    "images above": {"images/train/1.jpg": ("train", None), "images/val/1.jpg": ("val", None)},
    "images below": {"train/images/1.jpg": ("train", None), "valid/images/1.jpg": ("val", None)},
    "Keras' test folder": {
        "test/unknown/1.jpg": ("test", None),
        "train/cat/1.jpg": ("train", "cat"),
        "train/dog/1.jpg": ("train", "dog"),
    },
    "a class called unknown": {
        "test/unknown/1.jpg": ("test", "unknown"),
        "train/cat/1.jpg": ("train", "cat"),
        "train/unknown/1.jpg": ("train", "unknown"),
    },
    "splits in classes": {
        "cat/test/1.jpg": ("test", "cat"),
        "cat/train/1.jpg": ("train", "cat"),
        "dog/train/1.jpg": ("train", "dog"),
    },
}


@pytest.mark.parametrize("expected", CLEAR.values(), ids=CLEAR)
def test_a_clear_layout_is_read_without_a_warning(desk, expected):
    desk.touch(*expected)
    manifest = desk.read()
    assert placed(manifest) == expected
    assert list(manifest.classes) == sorted({label for _, label in expected.values()} - {None})
    assert manifest.warnings == ()
    assert manifest.rows["reason"].null_count == len(expected)


@pytest.mark.parametrize(
    "classes",
    [
        "bus car train",
        "test_tube train_station",
        "bullet_train freight_train",
        "invalid valid",
        "control test",
        "negative_test positive_test",
        "photos sketches",
        "cat_images dog_images",
        "mask no_mask",
        "masks no_masks",
        "face mask",
        "mask_weared_incorrect with_mask without_mask",
        "bottle cap label",
    ],
)
@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_classes_that_only_sound_like_structure(desk, classes, extension):
    desk.touch(*(f"{name}/{at}.{extension}" for name in classes.split() for at in (1, 2)))
    manifest = desk.read()
    assert list(manifest.classes) == classes.split()
    # Two folders of PNGs with the same names are how masks are kept.
    assert len(manifest.warnings) == ((classes, extension) == ("face mask", "png"))


def test_tiny_imagenet(desk):
    desk.touch("train/n1/images/a.JPEG", "train/n2/images/b.JPEG")
    desk.touch("val/images/c.JPEG", "test/images/d.JPEG")
    desk.write("wnids.txt", "n2\nn1\n")
    desk.write("words.txt", "n1\tfish\nn2\tfrog, toad\n")
    desk.write("train/n1/n1_boxes.txt", "a.JPEG\t0\t10\t63\t58\n")
    desk.write("val/val_annotations.txt", "c.JPEG\tn2\t0\t32\t44\t62\n")
    manifest = desk.read()
    assert manifest.classes == {"n1": 0, "n2": 1}
    assert manifest.rows["label"].to_pylist() == [-1, 0, 1, 1]
    assert manifest.rows["split"].to_pylist() == ["test", "train", "train", "val"]
    assert manifest.warnings == ()
    assert desk.read(classes=desk.root / "wnids.txt").rows["label"].to_pylist() == [-1, 1, 0, 0]

    desk.write("val/val_annotations.txt", "c.JPEG\tn3\t0\t32\t44\t62\n")
    manifest = desk.read()
    assert manifest.rows["label"].to_pylist() == [-1, 0, 1, -1]
    assert any("val_annotations.txt" in warning for warning in manifest.warnings)


def test_a_further_source_may_have_a_wrapper(desk):
    desk.touch("a/cat/1.jpg", "a/dog/1.jpg", "b/unknown/1.jpg")
    manifest = desk.read("a", source={"test": desk.root / "b"})
    assert (manifest.classes, manifest.warnings) == ({"cat": 0, "dog": 1}, ())


@pytest.mark.parametrize(
    "options",
    [{"classes": ["data"]}, {"known_classes": {"data": 0}}, {"label_column": "label"}],
    ids=str,
)
def test_a_container_is_a_class_on_request(desk, options):
    desk.touch("data/1.jpg")
    assert desk.read(**options).rows["label_name"].to_pylist() == ["data"]


@pytest.mark.parametrize(
    ("folders", "evidence"),
    [
        ("cat dog images", "'images' may only be"),
        ("train_images train_images/old val_images", "'train_images', 'val_images' may only be"),
        ("masks scans", "'masks' may only be"),
        ("extra test train", "'test', 'train' may only be"),
        ("testA testB trainA trainB", "'testA', 'testB', 'trainA', 'trainB' may only be"),
        ("images_001/images images_002/images", "'images_001', 'images_002' may only be"),
        ("cat", "the only class is the folder 'cat'"),
        ("cat/tabby dog/pug", "in folders below them"),
        ("train/cat train/dog val/cat val/owl", "'val' has 1 class that train lacks: 'owl'."),
        ("train/daisy train/rose val/roses", "'roses' (train has 'rose')"),
    ],
)
def test_doubtful_classes_stay_and_are_settled_by_listing_them(desk, folders, evidence):
    desk.touch(*(f"{folder}/{at}.jpg" for at, folder in enumerate(folders.split())))
    manifest = desk.read()
    assert evidence in only_warning(manifest)
    assert "--classes" in only_warning(manifest)
    settled = desk.read(classes=list(manifest.classes))
    assert (settled.rows, settled.warnings) == (manifest.rows, ())


def test_a_lone_folder(desk):
    desk.touch("holiday/1.jpg")
    assert "--label-type none" in only_warning(desk.read())
    assert desk.read(label_type="none").warnings == ()
    assert desk.read(known_classes={"work": 0}).warnings == ()


def test_a_refusal_names_the_folder_to_give(desk):
    desk.touch("Pets/cat/1.jpg", "Pets/dog/1.jpg")
    with pytest.raises(DataError) as refusal:
        desk.read()
    assert desk.typed(re.search(r"such as (\S+),", str(refusal.value))[1]).classes == {
        "cat": 0,
        "dog": 1,
    }


def test_a_further_source_with_a_class_in_another_case(desk):
    desk.touch("a/cat/1.jpg", "a/dog/1.jpg", "b/Cat/1.jpg")
    warnings = desk.read("a", source={"val": desk.root / "b"}).warnings
    assert "'Cat' (train has 'cat')" in warnings[-1]


def test_splits_beside_a_stray_image_are_not_guessed(desk):
    desk.touch("test_images/1.jpg", "train_images/1.jpg", "preview.png")
    manifest = desk.read(label_type="none")
    assert manifest.rows["split"].null_count == 3
    assert "--splits train=1" in only_warning(manifest)
    assert desk.read(label_type="none", splits="train=1").warnings == ()


def test_an_unlabelled_val_is_a_warning_and_an_unlabelled_test_a_note(desk):
    desk.touch("train/cat/1.jpg", "train/dog/1.jpg", "val/1.jpg", "test/1.jpg")
    manifest = desk.read()
    assert re.search("'val' is unlabelled.*--label-type class", only_warning(manifest))
    assert any("'test' is unlabelled" in note for note in manifest.notes)
    assert desk.read(label_type="class").warnings == ()


@pytest.mark.parametrize("above", ["", "train/"])
def test_an_empty_class_folder(desk, above):
    desk.touch(f"{above}ant/1.jpg", f"{above}bee/Thumbs.db", f"{above}cow/1.jpg")
    for name in ("out", ".ipynb_checkpoints"):
        (desk.root / above / name).mkdir()
    out = [str(desk.root / above / "out")]
    manifest = desk.read(exclude=out)
    assert manifest.classes == {"ant": 0, "cow": 1}
    assert f": '{above}bee' holds no images" in only_warning(manifest)
    settled = desk.read(exclude=out, classes=["ant", "bee", "cow"])
    assert (settled.rows["label"].to_pylist(), settled.warnings) == ([0, 2], ())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README.md", "cat/1.jpg is a cat"),
        ("LICENSE.txt", "cat/1.jpg CC-BY by somebody\ndog/2.jpg CC-BY by somebody\n"),
        ("cat/Thumbs.db", JPEG),
        ("cat/.DS_Store", b"\0"),
        ("cat/1.xmp", "<x/>"),
        ("cat/1.cr2", b"II*\0"),
        ("docs/paper.pdf", "%PDF-"),
        ("about/README.md", "words"),
        ("Makefile", "all:"),
        ("labels.txt", "cat\ndog\n"),
        ("label_map.json", '{"1": "cat", "2": "dog"}'),
        ("class_dict.csv", "name,r,g,b\nsky,0,0,255\n"),
        ("sample_submission.csv", "image,label\n1.jpg,0.5\n2.jpg,0.5\n"),
        ("same.csv", "image,label\ncat/1.jpg,cat\ndog/2.jpg,dog\n"),
        ("numbered.txt", "cat/1.jpg 0\ndog/2.jpg 1\n"),
        ("files.txt", "cat/1.jpg\ndog/2.jpg\n"),
        ("binary.csv", b"\0\1\2\xff"),
        ("cat.tar.gz", b"\x1f\x8b"),
        ("caf\udce9.txt", "x"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_files_that_do_not_matter(desk, name, content):
    desk.touch("cat/1.jpg", "dog/2.jpg")
    desk.write(name, content)
    assert desk.read().warnings == ()


TABLES = {
    "beside": (
        {"labels.csv": "image,label\nimages/a.jpg,cat\nimages/b.jpg,dog\n"},
        {"images/a.jpg": (None, "cat"), "images/b.jpg": (None, "dog")},
    ),
    "ids": (
        {"my labels.csv": "id,breed\na,cat\nb,dog\n"},
        {"images/a.jpg": (None, "cat"), "images/b.jpg": (None, "dog")},
    ),
    "Kaggle": (
        {"train.csv": "image_id,label\na.jpg,cat\n"},
        {"train_images/a.jpg": (None, "cat"), "test_images/a.jpg": ("test", None)},
    ),
    "one a split": (
        {
            "train/_classes.csv": "filename, class\na.jpg, cat\nb.jpg, dog\n",
            "valid/_classes.csv": "filename, class\na.jpg, dog\n",
        },
        {"train/a.jpg": (None, "cat"), "train/b.jpg": (None, "dog"), "valid/a.jpg": ("val", "dog")},
    ),
    "Roboflow": (
        {
            "train/_classes.csv": "filename, x, y\na.jpg, 1, 0\n",
            "valid/_classes.csv": "filename, x, y\nb.jpg, 1, 1\n",
        },
        {"train/a.jpg": (None, "1 0"), "valid/b.jpg": ("val", "1 1")},
    ),
    "for val alone": (
        {"val/truth.txt": "c.jpg dog\n"},
        {"train/cat/a.jpg": (None, "cat"), "train/dog/b.jpg": (None, "dog")}
        | {"val/c.jpg": ("val", "dog")},
    ),
}


@pytest.mark.parametrize(("tables", "expected"), TABLES.values(), ids=TABLES)
def test_the_advice_for_tables_of_labels_leads_to_their_labels(desk, tables, expected):
    desk.touch(*expected)
    for name, content in tables.items():
        desk.write(name, content)
    warning = desk.read().warnings[0]
    source, options = re.search(r"give (.*) as SOURCE(?:, with (.*?))?\. To", warning).groups("")
    manifest = desk.typed(f"{source} {options}")
    found = {r["path"]: (r["split"], r["label_name"]) for r in manifest.rows.to_pylist()}
    assert found == {str(desk.root / name): place for name, place in expected.items()}
    assert manifest.warnings == ()
    assert (
        desk.typed(f"{desk.root} {re.search(r'--label-type (class|none)', warning)[0]}").warnings
        == ()
    )


def test_a_table_over_several_splits_is_joined(desk):
    desk.touch("train/a.jpg", "val/b.jpg")
    desk.write("labels.csv", "image,kind\na.jpg,cat\nb.jpg,cat\n")
    option = re.search(r"--join [^,]+", only_warning(desk.read()))[0]
    manifest = desk.typed(f"{desk.root} {option} --label-column kind")
    assert placed(manifest) == {"train/a.jpg": ("train", "cat"), "val/b.jpg": ("val", "cat")}
    assert manifest.warnings == ()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("Annotations/a.xml", "<annotation/>"),
        ("labels/a.txt", "0 0.5 0.5 0.2 0.2\n"),
        ("images/a.txt", "0 0.5 0.5 0.2 0.2\n"),
        ("images/a.json", '{"shapes": []}'),
        ("result.json", '{"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": []}'),
        ("imagelabels.mat", b"MATLAB\0"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_annotations(desk, name, content):
    desk.touch("images/a.jpg")
    desk.write(name, content)
    assert re.search(f"annotations, such as '{name}'.*--label-type none", only_warning(desk.read()))
    assert desk.read(label_type="none").warnings == ()


def test_lists_of_splits(desk):
    desk.touch("images/pie/1.jpg", "images/soup/2.jpg", "images/soup/3.jpg")
    desk.write("meta/train.txt", "pie/1\n")
    desk.write("meta/test.txt", "soup/2\n")
    assert "may give the images' splits" in only_warning(desk.read())
    assert desk.read(splits="train=0.5,val=0.5").warnings == ()
    table = desk.write("splits.csv", "image,part\n1.jpg,train\n2.jpg,test\n3.jpg,train\n")
    manifest = desk.read(join=table, split_column="part")
    assert (list(placed(manifest).values()), manifest.warnings) == (
        [("train", "pie"), ("test", "soup"), ("train", "soup")],
        (),
    )


def test_images_without_an_extension(desk):
    desk.touch("a/1.jpg", "b/2.jpg")
    files = [desk.write(name, JPEG) for name in ("b/3.jpg?w=64", "c/frame4")]
    desk.write("c/notes", "words")
    warning = only_warning(desk.read())
    assert "2 images with no image extension" in warning
    assert "'b/3.jpg?w=64', 'c/frame4'" in warning
    desk.write("list.csv", "image,label\nb/3.jpg?w=64,b\nc/frame4,c\n")
    assert desk.read("list.csv").rows["path"].to_pylist() == files


def test_images_that_need_a_decoder(desk):
    desk.touch("1.jpg", "2.dcm")
    assert "'2.dcm'. Give --decoder" in only_warning(desk.read())


@pytest.mark.parametrize(("member", "matters"), [("x/1.jpg", 0), ("a.py", 0), ("x/2.jpg", 1)])
def test_an_archive_matters_if_it_has_further_images(desk, member, matters):
    desk.touch("1.jpg")
    with zipfile.ZipFile(desk.root / "archive.zip", "w") as archive:
        archive.writestr(member, b"")
    assert ["'archive.zip'" in each for each in desk.read().warnings] == [True] * matters


def write_metadata(desk, rows, name="metadata.jsonl"):
    desk.touch(*(row["file_name"] for row in rows))
    desk.write(name, "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("above", ["", "./", "data/"])
def test_one_metadata_file_above_the_splits(desk, above):
    rows = [{"file_name": f"{above}{split}/1.jpg", "label": "cat"} for split in ("train", "valid")]
    write_metadata(desk, [*rows, {"file_name": f"{above}test/1.jpg"}])
    manifest = desk.read()
    assert list(placed(manifest).values()) == [("train", "cat"), ("val", "cat"), ("test", None)]
    assert (manifest.rows["reason"].null_count, manifest.warnings) == (3, ())


def test_metadata_of_splits_that_disagree(desk):
    for split, row in {"train": "1.jpg,cat", "test": "1.jpg,owl"}.items():
        desk.write(f"{split}/metadata.csv", f"file_name,label\n{row}\n")
    desk.write("val/metadata.csv", "file_name\n1.jpg\n")
    desk.touch("train/1.jpg", "val/1.jpg", "test/1.jpg")
    untrained, unlabelled = desk.read().warnings
    assert "train lacks: 'owl'" in untrained
    assert "'val' is unlabelled" in unlabelled


def test_the_metadatas_own_column_of_splits_is_not_overruled(desk):
    write_metadata(desk, [{"file_name": f"{s}/1.jpg", "split": "val"} for s in ("train", "test")])
    assert "--split-column" in only_warning(desk.read())
    assert desk.read(split_column="split").rows["split"].to_pylist() == ["val", "val"]


def test_a_table_whose_paths_span_splits(desk):
    write_metadata(desk, [{"file_name": f"{s}/1.jpg"} for s in ("train", "test")], "all.jsonl")
    manifest = desk.read("all.jsonl")
    assert manifest.rows["split"].null_count == 2
    assert "'test', 'train', but all go into train" in only_warning(manifest)
    assert desk.read("all.jsonl", splits="train=1").warnings == ()
