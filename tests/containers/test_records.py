"""Anybody's TFRecords as a source, and a dataset of our own."""

import gzip
import hashlib
from collections import Counter

import cv2
import numpy as np
import pytest
import tensorflow as tf

import shardmill
from shardmill import DataError, Spec, UsageError

from support import builds
from support.annotated import pixels_of
from support.containers import example, feature, pack, photo, photo_records, write_records
from support.oracle import parse, payloads
from support.photos import class_folders, draw, manifest, scenes, write_image
from support.public_data import public_data


def verified(made):
    outcome = builds.shardmill("verify", made.out)
    assert outcome.status == 0, outcome.err
    return made


@pytest.fixture
def old(tmp_path):
    for part in range(2):
        write_records(
            tmp_path / f"old/{part}.tfrec", photo_records(range(15 * part, 15 * part + 15))
        )
    return tmp_path / "old/*.tfrec"


def payloads_in(pattern, is_gzip=False):
    return [
        each for path in sorted(tf.io.gfile.glob(str(pattern))) for each in payloads(path, is_gzip)
    ]


@pytest.mark.parametrize(
    ("name", "is_gzip", "count"),
    [
        ("mnist.tfrecord", False, 1000),
        ("penguin_example.gz", True, 234),
        ("sequence_example.gz", True, 4500),
        ("taxi-sharded/*.gz", True, 5091),
        ("train_numerical_elwc.tfrecord", False, 27),
    ],
)
def test_public_records_are_copied_exactly_and_read_back(make, name, is_gzip, count):
    source = public_data("tfrecords") / name
    made = verified(make(source, shards=3, gzip=not is_gzip))
    assert made.payloads == sorted(payloads_in(source, is_gzip))
    loaded, opened = list(shardmill.load(made.out)), list(shardmill.open(made.out))
    assert len(loaded) == len(opened) == count
    for tensors, arrays in zip(loaded[:20], opened, strict=False):
        assert tensors.keys() == arrays.keys()
        for key, value in tensors.items():
            is_ragged = isinstance(value, tf.RaggedTensor)
            ours = [list(each) for each in arrays[key]] if is_ragged else arrays[key]
            np.testing.assert_equal(value.to_list() if is_ragged else value.numpy(), ours)
    assert sum(1 for _ in shardmill.load(source)) == count


def test_folds_are_balanced_on_the_label_and_no_byte_changes(make, old):
    made = verified(make(old, folds=5))
    assert made.payloads == sorted(payloads_in(old))
    assert set(Counter((row["split"], row["label"]) for row in made.rows.values()).values()) == {2}
    assert sorted(made.rows) == [f"p{n:04d}" for n in range(30)]
    images, labels = next(iter(shardmill.load(made.out, fold=0, supervised=True, batch_size=4)))
    assert (images.shape, labels.shape, made.warnings) == ((4, 30, 40, 3), (4,), ())
    assert make(old.parent, folds=5).bytes == made.bytes
    assert builds.shardmill("report", made.out).status == 0


def test_without_a_shuffle_the_files_are_joined_in_order(make, old, tmp_path):
    joined = b"".join(path.read_bytes() for path in sorted(old.parent.iterdir()))
    assert list(make(old, shuffle=False).bytes.values()) == [joined]
    for name, data in {"a.gz": gzip.compress(joined), "b.zip": None}.items():
        path = pack(tmp_path / name, old.parent) if data is None else tmp_path / name
        data and path.write_bytes(data)
        assert list(make(path, shuffle=False).bytes.values()) == [joined]
    zlib = write_records(tmp_path / "z", payloads_in(old), "ZLIB")
    assert list(make(zlib, shuffle=False).bytes.values()) == [joined]
    assert sum(1 for _ in shardmill.load(zlib)) == 30


def test_a_resize_remakes_the_image_and_what_describes_it_and_keeps_the_rest(make, tmp_path):
    def record(n):
        data = photo(n, ".png", 40 + n)
        about = {"format": b"png", "key/sha256": hashlib.sha256(data).hexdigest().encode()}
        about |= {
            "encoded": data,
            "width": 40 + n,
            "height": 30,
            "class/label": n + 1,
            "class/text": b"c%d" % n,
        }
        return {f"image/{k}": v for k, v in about.items()} | {
            "height": 170 + n,
            "raw": b"\xff\0",
            "n": [n] * n,
        }

    made = verified(
        make(write_records(tmp_path / "a.tfrec", [*map(record, range(1, 4))]), resize=16)
    )
    assert made.classes == {"c1": 2, "c2": 3, "c3": 4}
    loose = class_folders(tmp_path / "loose", 0)
    for found in made.examples:
        n, image = found["image/class/label"] - 1, found["image/encoded"]
        write_image(loose / "a.png", draw(n, 40 + n))
        assert image == make(loose / "a.png", resize=16).examples[0]["image"]
        changed = {
            "image/encoded": image,
            "image/width": 16,
            "image/height": 16,
            "image/format": b"jpeg",
        }
        changed["image/key/sha256"] = hashlib.sha256(image).hexdigest().encode()
        assert found == parse(example(record(n) | changed))


def test_a_sequence_example_keeps_its_lists_when_its_image_is_resized(make, tmp_path):
    steps = {"feature_list": {"words": {"feature": [feature(b"a"), feature(b"b")]}}}
    given = tf.train.SequenceExample(
        context={"feature": {"x": feature(photo(1))}}, feature_lists=steps
    )
    made = verified(make(write_records(tmp_path / "a", [given.SerializeToString()]), resize=8))
    found = tf.train.SequenceExample.FromString(made.payloads[0])
    assert found.feature_lists == given.feature_lists
    [record] = shardmill.load(made.out)
    assert (record["x"].shape, record["words"].numpy().tolist()) == ((8, 8, 3), [b"a", b"b"])


def test_filtering_by_a_function_by_classes_and_of_duplicates(make, old, tmp_path):
    def only_cats(image, row):
        if row["class"] != 1:
            raise shardmill.Reject("no cat")
        return image

    cats = sorted(each for each in payloads_in(old) if parse(each)["class"] == 1)
    in_process = {"beam_options": builds.IN_PROCESS, "max_rejects": "100%"}
    builds.pipelines.build(old, tmp_path / "cats", transform=only_cats, **in_process)
    assert sorted(payloads(builds.shard_files(tmp_path / "cats")[0])) == cats
    assert make(old, classes={"cat": 1}, max_rejects=20).payloads == cats
    write_records(old.parent / "2.tfrec", [{**photo_records([3])[0], "id": b"z"}])
    assert make(old).info["duplicates"]["sets"] == 1


def test_a_preset_makes_new_records(make, old):
    made = make(old, preset="pixels")
    assert len(made.examples) == 30
    assert "pic" not in made.examples[0]
    assert sorted(each["image/class/label"] for each in made.examples) == sorted([0, 1, 2] * 10)


def test_splits_come_from_the_files_names_and_are_dealt_anew_on_request(make, tmp_path):
    write_records(tmp_path / "set/train00-12.tfrec", photo_records(range(12)))
    write_records(tmp_path / "set/val00-6.tfrec", photo_records(range(12, 18)))
    write_records(tmp_path / "set/test00-1.tfrec", [{"pic": photo(50), "id": b"t"}])
    made = verified(make(tmp_path / "set"))
    assert (made.splits, made.warnings) == ({"train": 12, "val": 6, "test": 1}, ())
    assert [int(label) for _, label in shardmill.load(made.out, "test", supervised=True)] == [-1]
    assert make(tmp_path / "set", folds=2).splits == {"fold0": 9, "fold1": 9, "test": 1}


def test_a_damaged_record_is_a_reject_and_a_cut_file_an_error(make, old, tmp_path):
    path = old.parent / "1.tfrec"
    whole = path.read_bytes()
    for data in (whole[:500] + b"?" + whole[501:], gzip.compress(whole[:500] + b"?" + whole[501:])):
        path.write_bytes(data)
        made = make(old, max_rejects=1)
        assert (made.result.records, made.warnings) == (29, ())
        assert made.rejects == {"1.tfrec#1": "corrupt: the record fails its checksum"}
    for data in (whole[:-1], gzip.compress(whole)[:-9], b"junk" + whole):
        path.write_bytes(data)
        with pytest.raises(DataError, match=r"1.tfrec is .*damaged at offset"):
            make(old)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"classes": {"1": 0, "0": 1, "2": 2}}, "the record, which is copied, has"),
        ({"image_column": "id"}, "has no images in a key 'id'"),
        ({"mask_column": "weights"}, "has no images in a key 'weights'"),
        ({"source": "test=PHOTOS"}, "holds none of their kind"),
        ({"join": "JOINED", "label_column": "kind"}, "'kind' is none of them"),
    ],
)
def test_what_a_copy_cannot_do_is_refused(make, old, photos, tmp_path, keys, message):
    joined = tmp_path / "j.csv"
    joined.write_text("id,kind\n" + "".join(f"p{n:04d},a\n" for n in range(30)))
    given = {"test=PHOTOS": f"test={photos}", "JOINED": joined}
    with pytest.raises(UsageError, match=message):
        make(old, **{k: given.get(str(v), v) for k, v in keys.items()})


def test_an_option_for_images_needs_some(make, tmp_path):
    with pytest.raises(UsageError, match="--resize is for images, and no key"):
        make(write_records(tmp_path / "a", [{"x": 1}]), resize=8)


def test_a_second_image_follows_as_a_mask_or_is_warned_of(make, tmp_path):
    mask = cv2.imencode(".png", np.full((30, 40), 5, np.uint8))[1].tobytes()
    path = write_records(
        tmp_path / "a", [{"image": photo(1), "seg": mask, "nose_x": 9, "nose_y": 9}]
    )
    assert verified(make(path)).warnings == ()
    stranded = " ".join(verified(make(path, resize=8)).warnings)
    assert "'seg' are kept as they are" in stranded
    assert "'nose_x', 'nose_y' seem to be pixel coordinates" in stranded
    [record] = verified(make(path, resize=8, mask_column="seg")).examples
    assert pixels_of(record["seg"]).tolist() == [[5] * 8] * 8


def test_the_boxes_of_detection_records_follow_or_the_resize_is_refused(make):
    folder = public_data("annotated/odapi-anki")
    [path] = folder.rglob("test.record")
    given = {each["image/filename"]: each for each in map(parse, payloads(path))}
    with pytest.raises(UsageError, match="Give --preset detection"):
        make(path, resize=64)
    assert make(path, resize=64, fit="stretch").warnings == ()
    made = make(path, preset="detection", resize=64, fit="stretch")
    assert made.classes == {"car-red": 1, "car-blue": 2, "phone": 3}
    for record in made.examples:
        for key in ("bbox/xmin", "bbox/ymax", "class/label"):
            old = given[record["image/filename"]][f"image/object/{key}"]
            np.testing.assert_allclose(record[f"image/object/{key}"], old, atol=1e-6)


def test_a_function_may_not_change_the_size_under_boxes_that_are_kept(make, tmp_path):
    path = write_records(
        tmp_path / "a", [{"image/encoded": photo(1), "image/object/bbox/xmin": 0.1}]
    )
    with pytest.raises(DataError, match="cannot follow that"):
        builds.pipelines.build(
            path,
            tmp_path / "out",
            transform=lambda image, _: image[:, :20],
            beam_options=builds.IN_PROCESS,
        )


def test_the_boxes_of_tfds_records(make, tmp_path):
    keys = {
        "image": photo(1),
        "objects/bbox": [0.1, 0.2, 0.5, 0.6, 0.0, 0.0, 1.0, 0.5],
        "objects/label": [3, 1],
    }
    [record] = make(write_records(tmp_path / "a", [keys]), preset="detection").examples
    assert record["image/object/bbox/xmax"] == pytest.approx([0.6, 0.5])
    assert record["image/object/bbox/ymax"] == pytest.approx([0.5, 1.0])
    assert record["image/object/class/label"] == [3, 1]


def test_keys_about_the_image_are_known_by_their_values(make, tmp_path):
    keys = {"image": photo(1), "rows": 30, "img_w": 40, "format": b"voc", "shape": [30, 40, 3]}
    made = verified(make(write_records(tmp_path / "a", [keys]), resize=8))
    [record] = made.examples
    assert (record["rows"], record["img_w"], record["format"]) == (8, 8, b"voc")
    assert "'shape' are kept as they are" in made.warnings[0]


def test_an_append_loosens_what_was_inferred(make, tmp_path):
    write_records(tmp_path / "set/0.tfrec", [{"pic": photo(1), "label": 1, "tags": [1]}])
    first = make(tmp_path / "set")
    new = write_records(
        tmp_path / "set/1.tfrec", [{"pic": photo(2, width=50), "label": 1, "tags": [1, 2]}]
    )
    made = verified(make(new, first.out, append=True))
    found = [
        (each["pic"].shape[1], each["tags"].numpy().tolist()) for each in shardmill.load(made.out)
    ]
    assert found == [(40, [1]), (50, [1, 2])]
    write_records(tmp_path / "set/2.tfrec", [{"pic": photo(3), "label": 1, "tags": b"a"}])
    with pytest.raises(DataError, match="the feature 'tags' was"):
        make(tmp_path / "set", first.out, append=True)


def test_files_among_the_records_that_hold_none(make, old):
    (old.parent / "2.tfrec").touch()
    assert "no records in '2.tfrec'" in make(old).warnings[0]
    (old.parent / "labels.txt").write_text("cat")
    with pytest.raises(DataError, match=r"labels.txt is not a TFRecord file"):
        make(old.parent / "*")


class TestADatasetOfOurOwn:
    @pytest.fixture
    def first(self, make, tmp_path):
        rows = [(f"{n}.jpg", ["owl", "cat"][n % 2], f"p{n // 4}") for n in range(32)]
        table = manifest(tmp_path / "set/t.csv", "image,label,patient", rows)
        keys = {"classes": ["owl", "cat", "yak"], "group": "patient", "gzip": True}
        return make(table, splits="train=0.5,val=0.25,test=0.25", **keys)

    @staticmethod
    def facts(made, *columns):
        return {id: [row[name] for name in columns] for id, row in made.rows.items()}

    def test_a_rebuild_gives_the_same_bytes_and_description(self, make, first):
        made = verified(make(first.out))
        assert (made.bytes, made.classes, made.warnings) == (first.bytes, first.classes, ())
        assert made.info["features"] == first.info["features"]
        columns = "split", "group", "label", "label_name", "digest"
        assert self.facts(made, *columns) == self.facts(first, *columns)
        assert make(first.out, made.out).result.status == "up_to_date"

    def test_new_folds_keep_the_groups_and_the_test_set(self, make, first):
        made = make(first.out, folds=3, gzip=False)
        assert made.splits == {"fold0": 8, "fold1": 8, "fold2": 8, "test": 8}
        assert len(set(map(tuple, self.facts(made, "group", "split").values()))) == 8
        tests = [
            {id for id, row in m.rows.items() if row["split"] == "test"} for m in (made, first)
        ]
        assert tests[0] == tests[1]
        assert made.payloads == first.payloads
        assert make(made.out, splits="train=0.5,val=0.5").splits == {
            "train": 12,
            "val": 12,
            "test": 8,
        }

    def test_a_resize_gives_what_the_source_would(self, make, first, tmp_path):
        keys = {k: first.info["spec"][k] for k in ("splits", "group", "gzip")}
        direct = make(tmp_path / "set/t.csv", classes=["owl", "cat", "yak"], resize=16, **keys)
        made = verified(make(first.out, resize=16))
        assert (made.bytes, made.info["features"]) == (direct.bytes, direct.info["features"])

    def test_classes_are_renamed_but_not_renumbered(self, make, first):
        assert make(first.out, classes=["a", "b"]).classes == {"a": 0, "b": 1}
        with pytest.raises(UsageError, match="the record, which is copied, has"):
            make(first.out, classes=["cat", "owl"])
        made = make(first.out, preset="pixels", classes=["cat", "owl"])
        assert made.rows["0.jpg"]["label"] == 1

    def test_its_folds_become_train_and_val(self, make, first):
        folds = make(first.out, folds=3)
        made = make(folds.out, fold_column="fold", val_fold=1)
        assert made.splits == {"train": 16, "val": 8, "test": 8}
        assert all(
            folds.rows[id]["split"] == "fold1"
            for id, row in made.rows.items()
            if row["split"] == "val"
        )

    def test_a_test_set_is_not_dealt_anew_in_silence(self, make, first):
        assert "old test images" in make(first.out, splits="train=0.5,test=0.5").warnings[0]

    def test_another_key_is_not_its_label(self, make, tmp_path):
        table = manifest(tmp_path / "t/t.csv", "image,label,site", [("a.jpg", 1, 2)])
        with pytest.raises(UsageError, match="keeps its label, so that cannot be 'site'"):
            make(make(table, columns="site").out, label_column="site")

    def test_the_masks_of_objects_are_not_left_behind(self, make, tmp_path):
        coco = scenes(tmp_path / "coco")
        first = make(coco, images=coco.parent / "images", preset="instances")
        with pytest.raises(UsageError, match="cannot follow --resize"):
            make(first.out, resize=16, fit="stretch")
        with pytest.raises(UsageError, match="only boxes and classes can be read"):
            make(first.out, preset="instances", resize=16)

    def test_it_is_not_its_own_out(self, make, first):
        with pytest.raises(UsageError, match="both SOURCE and OUT"):
            make(first.out, first.out)

    def test_a_lost_record_is_an_error(self, make, photos):
        [path] = builds.shard_files(make(photos).out)
        write_records(path, payloads(path)[:-1])
        with pytest.raises(DataError, match=r"has 11 records, and dataset.json says 12"):
            make(path.parent)

    def test_every_kind_of_record(self, make, tmp_path):
        np.savez(tmp_path / "a.npz", x=np.arange(40).reshape(10, 4), out_y=np.arange(10.0))
        table = manifest(tmp_path / "t/t.csv", "image,a,b", [(f"{n}.jpg", n, 1) for n in range(4)])
        coco = scenes(tmp_path / "coco")
        for first in (
            make(tmp_path / "a.npz"),
            make(table, label_type="vector", folds=2),
            make(table, label_type="float", label_column="a", train_only="a=1", folds=2),
            make(table, preset="pixels", label_column="a"),
            make(table, label_column="a", depth=16, channels=1),
            make(coco, images=coco.parent / "images", preset="instances", folds=2),
        ):
            made = verified(make(first.out))
            assert made.payloads == first.payloads
            same = "splits", "features", "label_type", "classes", "compression"
            first.info["splits"], made.info["splits"] = first.splits, made.splits
            assert [made.info[key] for key in same] == [first.info[key] for key in same]
            assert self.facts(made, "label", "train_only") == self.facts(
                first, "label", "train_only"
            )
        assert made.info["objects"] == first.info["objects"]

    def test_masks_and_boxes_follow_a_resize(self, make, tmp_path):
        for n in range(3):
            write_image(tmp_path / f"i/{n}.jpg", draw(n))
            write_image(tmp_path / f"m/{n}.png", draw(n)[..., 0] // 100)
        keys = {"masks": tmp_path / "m"}
        first = make(tmp_path / "i", **keys)
        assert make(first.out, resize=16).bytes == make(tmp_path / "i", resize=16, **keys).bytes
        coco = scenes(tmp_path / "coco")
        keys = {"preset": "detection", "images": coco.parent / "images"}
        direct = make(coco, resize=64, **keys)
        made = make(make(coco, **keys).out, preset="detection", resize=64)
        assert made.classes == direct.classes
        for ours, theirs in zip(made.examples, direct.examples, strict=True):
            for key in ("image/encoded", "image/object/class/text", "image/source_id"):
                assert ours[key] == theirs[key]
            np.testing.assert_allclose(
                ours[key := "image/object/bbox/ymax"], theirs[key], atol=1e-6
            )


def test_load_reads_foreign_files_by_what_their_records_hold(old):
    given = [parse(each) for each in payloads_in(old)]
    for record, keys in zip(shardmill.load(old).as_numpy_iterator(), given, strict=True):
        np.testing.assert_array_equal(record["pic"], tf.io.decode_jpeg(keys["pic"]))
        assert (record["class"], record["id"], [*record["weights"]]) == (
            keys["class"],
            keys["id"],
            keys["weights"],
        )
    batches = shardmill.load(
        sorted(old.parent.iterdir()), supervised=True, batch_size=30, shuffle=True
    )
    [(images, labels)] = batches
    assert (images.shape, sorted(labels.numpy())) == ((30, 30, 40, 3), sorted([0, 1, 2] * 10))
    with pytest.raises(UsageError, match="have no splits"):
        shardmill.load(old, "val")
    with pytest.raises(DataError, match=r"has no dataset.json"):
        shardmill.load(old.parent)


def test_load_keeps_the_colours_of_images_after_those_that_it_has_looked_at(tmp_path):
    grey = cv2.imencode(".jpg", draw(1)[..., 0])[1].tobytes()
    path = write_records(tmp_path / "a", [{"x": grey}] * 1000 + [{"x": photo(2)}])
    [last] = shardmill.load(path).skip(1000)
    np.testing.assert_array_equal(last["x"], tf.io.decode_jpeg(photo(2)))


def test_load_batches_lists_that_vary_and_fills_absent_keys(tmp_path):
    path = write_records(tmp_path / "a", [{"v": [1, 2], "s": 0.5}, {"v": [3]}])
    [batch] = shardmill.load(path, batch_size=2)
    assert batch["v"].to_list() == [[1, 2], [3]]
    np.testing.assert_equal(batch["s"].numpy(), [0.5, np.nan])


def test_no_spec_can_ask_for_a_kept_key(make, photos):
    with pytest.raises(UsageError, match="no spec can ask for"):
        builds.build(photos, photos.parent / "out", Spec(features={"a": {"type": "kept"}}))
