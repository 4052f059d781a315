import pytest

from shardmill import DataError, Spec

from support.annotated import voc, voc_object
from support.plain_runner import PlainRunner

CAT, DOG = ("cat", 4, 3, 14, 15), ("dog", 1, 1, 9.5, 9)
BOMB = '<?xml version="1.0"?>\n<!DOCTYPE a [<!ENTITY e "cat">]>' + voc(("&e;", 1, 1, 5, 5))


def beside_a_good_one(studio, text, **keys):
    return studio.images("a.jpg", "b.jpg").files({"a.xml": text, "b.xml": voc(DOG)}).build(**keys)


def test_xml_beside_the_images(studio):
    built = beside_a_good_one(studio, voc(DOG, CAT))
    assert built.objects == {"a.jpg": [DOG, CAT], "b.jpg": [DOG]}
    assert (built.classes, built.warnings) == ({"cat": 1, "dog": 2}, "")


def test_image_sets_give_the_splits(studio):
    for name in "abcde":
        studio.images(f"JPEGImages/{name}.jpg").write(f"Annotations/{name}.xml", voc(CAT))
    lists = {
        "train": "a\n",
        "val": "b\r\n",
        "trainval": "a\nb\nc\n",
        "test": "d\nz",
        "cat_val": "e 1",
    }
    built = studio.files({f"ImageSets/Main/{k}.txt": text for k, text in lists.items()}).build()
    assert built.splits == {"train": {"a.jpg", "c.jpg"}, "val": {"b.jpg"}, "test": {"d.jpg"}}
    assert "left out 1 image that no split's list names" in built.warnings
    assert "no image is called 'z'" in built.rejects["z"]


def test_empty_lists_stop_the_build(studio):
    studio.write("ImageSets/Main/train.txt", "")
    with pytest.raises(DataError, match=r"train\.txt names no image"):
        beside_a_good_one(studio, voc(CAT))


def test_a_file_is_paired_by_its_own_name_before_the_one_inside(studio):
    files = {"a.xml": voc(CAT, filename="b.jpg"), "other.xml": voc(DOG, filename="b.jpg")}
    assert studio.images("a.jpg", "b.jpg").files(files).build().objects == {
        "a.jpg": [CAT],
        "b.jpg": [DOG],
    }


def test_parts_are_no_objects_and_each_bndbox_is_one(studio):
    head = voc_object("head", 5, 5, 7, 7).replace("object", "part")
    second = "<bndbox><ymax>9</ymax><xmax>9</xmax><ymin>2</ymin><xmin>1</xmin></bndbox>"
    text = voc(voc_object(*CAT, more=f"{head}{second}<difficult>1</difficult>"), DOG, size=(0, 0))
    record = beside_a_good_one(studio, text)["a.jpg"]
    assert record.objects == [CAT, ("cat", 1, 2, 9, 9), DOG]
    assert record["object/difficult"] == [1, 1, 0]


@pytest.mark.parametrize(
    ("declared", "encoding"), [("GBK", "gbk"), ("utf-8", "utf-8-sig"), ("UTF-16", "utf-16")]
)
def test_its_encoding_is_the_one_that_it_declares(studio, declared, encoding):
    text = f'<?xml version="1.0" encoding="{declared}"?>' + voc(("猫", 4, 3, 14, 15))
    assert beside_a_good_one(studio, text.encode(encoding))["a.jpg"].objects == [("猫", *CAT[1:])]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "a.xml: line 1, column 1: the file is empty"),
        (voc(CAT)[:-5], "a.xml: line 4, column 1: unclosed token"),
        (voc(("R&D", 1, 1, 5, 5)), "a.xml: line 3, column 18: not well-formed"),
        (BOMB, "a.xml: line 2: it has a DOCTYPE"),
        (BOMB.encode("utf-16"), "a.xml: line 2: it has a DOCTYPE"),
        (
            voc(CAT, ("cat", "1,5", 1, 5, 5)),
            "a.xml, object 2 ('cat'): <xmin> is '1,5', not a number",
        ),
        (voc(("cat", "nan", 1, 5, 5)), "object 1 ('cat'): it has a number that is not finite"),
        (voc(("cat", "", 1, 5, 5)), "its <bndbox> has no <xmin>"),
        (voc("<object><name>cat</name></object>"), "it has no <bndbox>"),
        (voc(("", 1, 1, 5, 5)), "its class has no name"),
        (voc(CAT, size=(400, 300)), "it declares the size 400x300, and the image is 40x30"),
    ],
)
def test_a_damaged_file_rejects_its_image_with_the_place_and_the_cause(studio, text, said):
    built = beside_a_good_one(studio, text)
    assert list(built.records) == ["b.jpg"]
    assert said in built.rejects["a.jpg"]


def test_a_class_that_is_not_listed_rejects_its_image(studio):
    built = beside_a_good_one(studio, voc(DOG, CAT), classes=["owl", "dog"])
    assert built.classes == {"owl": 1, "dog": 2}
    assert built.rejects == {
        "a.jpg": "bad_label: a.xml, object 2: the class 'cat' is not in --classes"
    }


def test_an_image_without_a_file_is_left_out_with_a_warning_unless_told(studio):
    studio.images("a.jpg", "b.jpg", "c.jpg").files({"a.xml": voc(CAT), "b.xml": voc()})
    unasked = studio.build()
    assert unasked.objects == {"a.jpg": [CAT], "b.jpg": []}
    assert "1 image without a VOC file, such as 'c.jpg', left out" in unasked.warnings
    for choice, count in {"skip": 2, "background": 3}.items():
        built = studio.build(unannotated=choice)
        assert (len(built.records), built.warnings) == (count, "")


def test_a_file_without_an_image_is_a_reject(studio):
    studio.write("gone.xml", voc(CAT, CAT))
    built = beside_a_good_one(studio, voc(CAT))
    assert built.rejects["gone.xml"].startswith("missing: gone.xml: no image has its name")
    assert built.counts["dropped"] == {"rejected": 2}


def test_files_of_one_name_stay_with_their_own_folders(studio):
    for split, each in {"train": CAT, "valid": DOG}.items():
        studio.images(f"{split}/images/{split}.jpg", f"{split}/images/same.png")
        studio.files({f"{split}/labels/{name}.xml": voc(each) for name in (split, "same")})
    built = studio.build()
    assert built.counts["splits"] == {"train": {"cat": 2}, "val": {"dog": 2}}


def test_a_folder_without_annotations_stops_the_build(studio):
    with pytest.raises(DataError, match="has 1 image, and no COCO, VOC, YOLO or LabelMe"):
        studio.images("a.jpg").build()


def test_without_a_preset_a_warning_says_that_they_are_there(studio):
    studio.images("a.jpg", "b.jpg").files({"a.xml": voc(CAT), "b.xml": voc(CAT)})
    result = PlainRunner().build(str(studio.root), studio.out, Spec())
    assert (result.records, result.objects) == (2, {})
    assert "--preset detection" in "".join(result.warnings)
