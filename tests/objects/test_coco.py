import gzip
import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks

from shardmill import DataError, Spec, UsageError
from shardmill import open as open_records

from support.annotated import coco
from support.plain_runner import PlainRunner

BOX = {"bbox": [4, 3, 10, 12]}
CAT = ("cat", 4, 3, 14, 15)
MASK = np.zeros((30, 40), np.uint8)
MASK[3:15, 4:14] = 1
SQUARE = [4, 3, 14, 3, 14, 15, 4, 15]
RUNS = [4 * 30 + 3, *[12, 18] * 9, 12, 15 + 26 * 30]
PACKED = coco_masks.encode(np.asfortranarray(MASK))["counts"].decode()


def test_an_image_without_annotations_is_kept_with_empty_lists(studio):
    built = studio.build_file("a.json", coco(BOX))
    assert built.objects == {"a.jpg": [CAT], "b.jpg": []}
    assert built["b.jpg"].keys() == built["a.jpg"].keys()
    assert (built["a.jpg"]["source_id"], built.warnings) == ([b"1"], "")


@pytest.mark.parametrize(
    "segmentation",
    [
        [SQUARE],
        SQUARE,
        [[1, 1, 9, 9], SQUARE],
        [[4, 3, 9, 3, 9, 15, 4, 15], [9, 3, 14, 3, 14, 15, 9, 15]],
        {"size": [30, 40], "counts": RUNS},
        {"size": [30, 40], "counts": PACKED},
    ],
    ids=["polygon", "bare polygon", "two points first", "two parts", "runs", "packed runs"],
)
def test_masks_are_told_apart_by_their_type_and_not_by_iscrowd(studio, segmentation):
    shapes = ({"segmentation": segmentation, "iscrowd": crowd} | BOX for crowd in (0, 1))
    record = studio.build_file("a.json", coco(*shapes), "instances")["a.jpg"]
    np.testing.assert_array_equal(record.masks, [MASK, MASK], strict=True)
    assert (record["object/is_crowd"], record["object/area"]) == ([0, 1], [120, 120])


@pytest.mark.parametrize("segmentation", [[SQUARE], {"size": [30, 40], "counts": PACKED}])
def test_a_missing_bbox_is_that_of_the_mask(studio, segmentation):
    assert studio.build_file("a.json", coco({"segmentation": segmentation}))["a.jpg"].objects == [
        CAT
    ]


@pytest.mark.parametrize(
    ("annotation", "said"),
    [
        ({"segmentation": {"size": [30, 40], "counts": RUNS[:-1]}}, "runs cover 405 pixels"),
        ({"segmentation": {"size": [30, 40], "counts": [*RUNS, 5]}}, "runs cover 1,205 pixels"),
        ({"segmentation": {"size": [30, 40], "counts": []}}, "runs cover 0 pixels"),
        ({"segmentation": {"size": [30, 40], "counts": [1300, -100]}}, "negative length"),
        ({"segmentation": {"size": [30, 40], "counts": "é~"}}, "not run lengths"),
        ({"segmentation": {"size": [40, 30], "counts": RUNS}}, "its mask is 30x40"),
        ({"segmentation": [SQUARE[:-1]]}, "odd count"),
        ({"segmentation": [[0, 0, 1e9, 0, 0, 1e9]]}, "far outside"),
        ({"segmentation": "round"}, "neither polygons nor runs"),
        ({"bbox": [4, 3, 10]}, "3 numbers"),
        ({"bbox": [4, 3, -2, 5]}, "ends before it starts"),
        ({"bbox": [4, 3, 100, 5]}, "far outside the image, which is 40x30"),
        ({"bbox": None}, "no box, no outline"),
        ({"category_id": 9}, "category_id is 9"),
    ],
)
def test_a_bad_annotation_rejects_its_image_by_file_and_object(studio, annotation, said):
    good = BOX | {"segmentation": [SQUARE]}
    document = coco(good, BOX | annotation, good | {"image_id": 2})
    built = studio.build_file("a.json", document, "instances")
    assert (list(built.records), built.counts["dropped"]) == (["b.jpg"], {"rejected": 2})
    assert "a.json, annotation 2" in built.rejects["a.jpg"]
    assert said in built.rejects["a.jpg"]


def test_an_object_without_an_outline_has_its_box_for_a_mask_and_a_warning(studio):
    built = studio.build_file("a.json", coco({"segmentation": [SQUARE]}, BOX), "instances")
    assert np.array_equal(built["a.jpg"].masks[1], MASK)
    assert built.counts["changed"] == {"box_as_mask": 1}
    assert "its mask is the whole box" in built.warnings


@pytest.mark.parametrize("preset", ["instances", "segmentation", "keypoints"])
def test_a_preset_that_needs_more_than_boxes_says_so(studio, preset):
    with pytest.raises(DataError, match=r"No object of .* has .*--preset detection"):
        studio.build_file("a.json", coco(BOX), preset)


def test_ids_of_mixed_types_and_repeated_annotation_ids(studio):
    images = [{"id": "7", "file_name": "a.jpg"}, {"id": "x", "file_name": "b.jpg"}]
    owners = [{"image_id": 7}, {"image_id": 7.0, "category_id": "2"}, {"image_id": "x"}]
    built = studio.build_file("a.json", coco(*(BOX | o | {"id": 1} for o in owners), images=images))
    assert built.objects == {"a.jpg": [CAT, ("dog", *CAT[1:])], "b.jpg": [CAT]}
    assert built["b.jpg"]["source_id"][0].isdigit()


@pytest.mark.parametrize("spell", [float, str])
def test_whole_numbers_may_have_a_point_or_quotes(studio, spell):
    shape = {"segmentation": {"size": [30, 40], "counts": RUNS}}
    document = json.loads(coco(*(shape | {"iscrowd": flag} for flag in (0, 1, 0))), parse_int=spell)
    record = studio.build_file("a.json", json.dumps(document), "instances")["a.jpg"]
    assert (record.objects, record["object/is_crowd"]) == ([CAT] * 3, [0, 1, 0])


def test_images_that_share_an_id_and_annotations_of_no_image_are_rejects(studio):
    images = ["a.jpg", {"id": 2, "file_name": "b.jpg"}, {"id": 2, "file_name": "c.jpg"}]
    document = coco(BOX, BOX | {"image_id": 2}, BOX | {"image_id": 5}, images=images)
    built = studio.images("c.jpg").build_file("a.json", document)
    assert (list(built.records), built.counts["given"]) == (["a.jpg"], 3)
    assert "several images have the id 2" in built.rejects["c.jpg"]
    assert "no image has the id 5" in built.rejects["image 5 of a.json"]


@pytest.mark.parametrize(
    ("ids", "used", "expected"),
    [
        ({3: "cat", 90: "ant"}, 3, {"cat": 3, "ant": 90}),
        ({0: "pieces", 1: "cat"}, 1, {"cat": 1}),
        ({0: "cat", 1: "cat"}, 1, {"cat": 1}),
        ({0: "cat", 4: "ant"}, 0, {"cat": 1, "ant": 5}),
        ({"c": "cat", "z": "ant"}, "c", {"ant": 1, "cat": 2}),
        ({-1: "cat", 1: "ant"}, -1, {"ant": 1, "cat": 2}),
    ],
)
def test_classes_keep_valid_ids_and_leave_zero_free(studio, ids, used, expected):
    categories = [{"id": id, "name": name} for id, name in ids.items()]
    built = studio.build_file("a.json", coco(BOX | {"category_id": used}, categories=categories))
    assert built.classes == expected
    assert built["a.jpg"]["object/class/label"] == [expected["cat"]]


def test_label_type_none_makes_one_class(studio):
    built = studio.build_file("a.json", coco(BOX, BOX | {"category_id": 2}), label_type="none")
    assert (built.classes, built["a.jpg"]["object/class/label"]) == ({"object": 1}, [1, 1])


def test_a_declared_size_must_be_the_images(studio):
    images = [{"file_name": "a.jpg", "width": 80, "height": 60}, {"file_name": "b.jpg", "width": 0}]
    built = studio.build_file("a.json", coco(BOX, BOX | {"image_id": 2}, images=images))
    assert built.objects == {"b.jpg": [CAT]}
    assert "a.json: it declares the size 80x60, and the image is 40x30" in built.rejects["a.jpg"]


def test_a_turned_box_of_cvat_is_enclosed(studio):
    document = coco({"bbox": [10, 10, 12, 4], "attributes": {"rotation": 90}})
    assert studio.build_file("a.json", document)["a.jpg"].objects == [("cat", 14, 6, 18, 18)]


def test_label_studios_paths_are_found_by_their_names(studio):
    studio.images("images/a.jpg").write(
        "result.json", coco(BOX, images=["..\\..\\media\\1\\a.jpg"])
    )
    assert [each.objects for each in studio.build("result.json").records.values()] == [[CAT]]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True).replace("\n", "\r\n"),
    ],
    ids=["BOM", "UTF-16", "gzip", "indented"],
)
def test_however_it_is_saved(studio, save):
    assert studio.build_file("a.json", save(coco(BOX))).objects == {"a.jpg": [CAT], "b.jpg": []}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (coco(BOX)[:-20], "line 1, column .*ends too soon"),
        (
            coco(BOX).replace('"annotations"', '\n\n"annotations"').replace("12", "NaN"),
            "line 3, .*NaN",
        ),
        (coco(), "No image of .* has an object"),
        (coco({"bbox": [0.1, 0.1, 0.5, 0.5]}), "seem to be fractions"),
        (coco({"segments_info": []}), "panoptic"),
    ],
)
def test_a_file_that_cannot_be_used_stops_the_build(studio, text, said):
    with pytest.raises(DataError, match=said):
        studio.build_file("a.json", text)
    assert not studio.out.exists()


def test_a_further_file_is_a_split_with_the_same_class_numbers(studio):
    val = studio.images("c.jpg").write("val.json", coco(BOX | {"category_id": 2}, images=["c.jpg"]))
    built = studio.build_file("train.json", coco(BOX), source={"val": val})
    assert built.splits == {"train": {"a.jpg", "b.jpg"}, "val": {"c.jpg"}}
    assert built["c.jpg"]["object/class/label"] == [2]
    assert len({record["source_id"][0] for record in built.records.values()}) == 3


def test_files_that_number_their_classes_differently_agree_by_name(studio):
    swapped = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    val = studio.images("c.jpg").write("val.json", coco(BOX, images=["c.jpg"], categories=swapped))
    built = studio.build_file("train.json", coco(BOX), source={"val": val})
    assert [built[name]["object/class/label"] for name in ("a.jpg", "c.jpg")] == [[1], [2]]


def test_keypoints_are_joined_by_annotation_id(studio):
    person = [{"id": 1, "name": "cat", "keypoints": ["nose", "tail", "paw"]}]
    points = {"id": 2, "keypoints": [5, 6, 2, 0, 0, 0, 90, 6, 1]}
    poses = studio.write("poses.json", coco(BOX | points, categories=person))
    built = studio.build_file("a.json", coco(BOX, BOX), "keypoints", join=poses)
    assert built["a.jpg"].keypoints == [("nose", 5, 6, 2)]
    assert built["a.jpg"]["object/keypoint/num"] == [0, 1]
    assert built.counts["changed"] == {"keypoints_outside": 1}


def test_a_joined_file_of_other_images_gets_a_warning(studio):
    captions = studio.write("captions.json", coco({"caption": "A cat."}, images=["c.jpg"]))
    built = studio.build_file("a.json", coco(BOX), join=captions)
    assert "none of its images is in 'captions.json'" in built.warnings


def test_a_file_of_captions_needs_no_preset(studio):
    captions = [{"image_id": 1, "caption": text} for text in ("A cat.", "It sits.")]
    document = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": captions}
    source = studio.images("a.jpg").write("captions.json", json.dumps(document))
    PlainRunner().build(source, studio.out, Spec())
    assert open_records(studio.out)[0]["caption"] == ["A cat.", "It sits."]


def test_without_a_preset_the_error_names_one(studio):
    source = studio.images("a.jpg", "b.jpg").write("a.json", coco(BOX))
    with pytest.raises((DataError, UsageError), match="--preset detection"):
        PlainRunner().build(source, studio.out, Spec())


def test_a_folder_with_two_files_for_one_image_asks_which(studio):
    studio.images("a.jpg", "b.jpg").files({"one.json": coco(BOX), "two.json": coco(BOX)})
    with pytest.raises(UsageError, match=r"both 'one\.json' and 'two\.json' annotate"):
        studio.build()
