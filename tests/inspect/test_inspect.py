"""`inspect` and `verify` on files that TensorFlow wrote, and on a dataset."""

import base64
import gzip
import json
import subprocess
import sys

import cv2
import pytest
import tensorflow as tf
from google.protobuf import text_format

from support.builds import shard_files, shardmill, tree
from support.layouts import classes
from support.photos import draw
from support.public_data import public_data

JPEG = cv2.imencode(".jpg", draw(0, 40, 30))[1].tobytes()
PNG = cv2.imencode(".png", draw(1, 8, 50))[1].tobytes()


def example(features):
    message = tf.train.Example()
    for key, values in features.items():
        feature = message.features.feature[key]
        lists = {bytes: feature.bytes_list, float: feature.float_list, int: feature.int64_list}
        if values:
            lists[type(values[0])].value.extend(values)
    return message.SerializeToString()


def write(path, payloads, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


def inspect(*words):
    outcome = shardmill("inspect", *words, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return classes(tmp_path_factory.mktemp("set"), splits="train=0.75,val=0.25")


@pytest.mark.parametrize(
    ("name", "records", "compression", "kind"),
    [
        ("mnist.tfrecord", 1000, "none", "Example"),
        ("penguin_example.gz", 234, "gzip", "Example"),
        ("sequence_example.gz", 4500, "gzip", "SequenceExample"),
        ("taxi-sharded/*", 5091, "gzip", "Example"),
        ("train_numerical_elwc.tfrecord", 27, "none", "other"),
    ],
)
def test_public_files(name, records, compression, kind):
    path = public_data("tfrecords") / name
    found = inspect(path)
    assert (found["records"], found["compression"]) == (records, [compression])
    assert found["kinds"] == {kind: records}
    assert shardmill("verify", path).out.startswith(f"OK: {records:,} records")


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("count", [0, 3])
def test_compression_is_told_by_the_content(tmp_path, compression, count):
    path = write(tmp_path / "misleading.gz", [example({"a": [1]})] * count, compression)
    found = inspect(path)
    assert (found["records"], found["compression"]) == (count, [compression.lower() or "none"])
    assert shardmill("inspect", path).out.startswith(f"{count} records in 1 file")


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_plain_file_that_starts_with_a_magic_number(tmp_path, length):
    assert inspect(write(tmp_path / "a", [bytes(length)]))["compression"] == ["none"]


def test_gzip_members_are_read_as_one_file(tmp_path):
    plain = write(tmp_path / "plain", [b"abc"] * 3).read_bytes()
    (tmp_path / "a").write_bytes(b"".join(map(gzip.compress, [plain[:5], b"", plain[5:]])))
    assert inspect(tmp_path / "a")["records"] == 3


def test_keys_types_lengths_and_values(tmp_path):
    false_jpeg = b"\xff\xd8\xff\x00"
    first = {"image": [JPEG], "n": [-1, 2**62], "x": [0.1, float("nan")], "raw": [false_jpeg]}
    second = {"image": [PNG], "n": [], "x": [3], "name": ["é".encode(), b"abc"]}
    path = write(tmp_path / "a", [example(first), example(second)])
    found = inspect(path, "--show=1")
    keys = found["features"]
    assert keys["image"]["contents"] == {"jpeg": 1, "png": 1}
    assert (keys["image"]["width"], keys["image"]["height"]) == ([8, 40], [30, 50])
    assert keys["n"] == {"records": 2, "types": ["int64"], "length": [0, 2]}
    assert keys["x"]["types"] == ["float", "int64"]
    assert keys["name"] == {
        "records": 1,
        "types": ["bytes"],
        "length": [2, 2],
        "size": [2, 3],
        "contents": {"text": 2},
    }
    assert [record["features"] for record in found["first"]] == [
        {
            "image": [{"bytes": len(JPEG), "image": "jpeg", "width": 40, "height": 30}],
            "n": [-1, 2**62],
            "x": [0.1, "nan"],
            "raw": [{"bytes": 4, "base64": base64.b64encode(false_jpeg).decode()}],
        }
    ]
    shown = shardmill("inspect", path).out
    assert "jpeg or png, 8 to 40 wide, 30 to 50 high" in shown and "'é', 'abc'" in shown


def test_a_sequence_example(tmp_path):
    text = """context { feature { key: "id" value { int64_list { value: 7 } } } }
    feature_lists { feature_list { key: "at" value {
        feature { float_list { value: [1, 2] } } feature { float_list { value: 3 } } } } }"""
    message = text_format.Parse(text, tf.train.SequenceExample())
    message.feature_lists.feature_list["frames"].feature.add().bytes_list.value.append(PNG)
    found = inspect(write(tmp_path / "a", [message.SerializeToString()]), "--save-images", tmp_path)
    assert found["kinds"] == {"SequenceExample": 1}
    assert found["feature_lists"]["at"] == {
        "records": 1,
        "types": ["float"],
        "steps": [2, 2],
        "length": [1, 2],
    }
    assert found["first"][0]["features"] == {"id": [7]}
    assert found["first"][0]["feature_lists"]["at"] == [[1, 2], [3]]
    assert (tmp_path / "000000-0-frames.png").read_bytes() == PNG


def test_other_messages_are_not_taken_for_examples(tmp_path):
    inner = example({"a": [1]})
    others = [
        tf.compat.v1.Event(step=3, file_version="brain.Event:2").SerializeToString(),
        tf.io.serialize_tensor([1.0]).numpy(),
        b"\x0a" + bytes([len(inner)]) + inner,  # a list of Examples
        b"a line of text",
        JPEG,
    ]
    assert inspect(write(tmp_path / "a", [*others, inner]))["kinds"] == {"other": 5, "Example": 1}
    assert "neither Example nor" in shardmill("inspect", write(tmp_path / "b", others)).out


def test_a_limit_is_not_passed_off_as_the_count(tmp_path):
    path = write(tmp_path / "a", [example({"a": [1]})] * 5)
    assert [inspect(path, f"--limit={n}")["records"] for n in (0, 4, 5)] == [None, None, 5]
    assert shardmill("inspect", path, "--limit=4").out.startswith("At least 4 records")


def test_no_key_steers_the_terminal_or_leads_out_of_the_folder(tmp_path):
    keys = ["../../up", str(tmp_path / "absolute"), "a/b", "a_b", "A_B", "\x1b[2J\n\0", "k" * 999]
    path = write(tmp_path / "a", [example({key: [JPEG + key.encode()] for key in keys})])
    outcome = shardmill("inspect", path, "--save-images", tmp_path / "x" / "y" / "images")
    assert "\x1b" not in outcome.out
    saved = {name: data for name, data in tree(tmp_path).items() if name != "a"}
    assert {name.rpartition("/")[0] for name in saved} == {"x/y/images"}
    assert sorted(saved.values()) == sorted(JPEG + key.encode() for key in keys)


def test_saving_replaces_no_other_file(tmp_path):
    path = write(tmp_path / "a", [example({"image": [JPEG]})])
    (tmp_path / "000000-0-image.jpg").write_bytes(b"mine")
    assert "Give an empty folder" in shardmill("inspect", path, "--save-images", tmp_path).err
    assert (tmp_path / "000000-0-image.jpg").read_bytes() == b"mine"


@pytest.mark.parametrize("command", ["inspect", "verify"])
def test_damage_is_placed_and_the_other_files_are_still_read(tmp_path, command):
    cut = write(tmp_path / "1.rec", [b"abcd"] * 3)
    cut.write_bytes(cut.read_bytes()[:-1])
    (tmp_path / "2.rec").write_bytes(JPEG)
    write(tmp_path / "3.rec", [b"abcd"] * 3)
    outcome = shardmill(command, tmp_path / "*.rec", "--json")
    first, second = outcome.json["problems"]
    assert (outcome.status, outcome.json["status"]) == (1, "damaged")
    assert f"{cut} is damaged at offset 40" in first and "not a TFRecord file" in second
    assert outcome.json["records_read" if command == "inspect" else "records"] == 5


@pytest.mark.parametrize("command", ["inspect", "verify"])
def test_paths_that_hold_nothing_finished(tmp_path, command):
    write(tmp_path / "train-00000.tfrecord", [b"a"])
    for path, status, words in (
        (tmp_path, 1, "no finished dataset"),
        (tmp_path, 1, "should be the OUT of a build"),
        (tmp_path / "absent", 1, "Check the path"),
        (tmp_path / "val-*", 2, "No file matches"),
    ):
        outcome = shardmill(command, path)
        assert outcome.status == status and words in outcome.err


def test_a_dataset(out, tmp_path):
    found = inspect(out, "--limit=2")
    assert (found["records"], found["records_read"]) == (12, 2)
    assert found["dataset"]["splits"]["val"]["classes"] == {"cat": 1, "dog": 1, "owl": 1}
    assert inspect(*shard_files(out))["features"] == inspect(out / "dataset.json")["features"]
    shown = shardmill("inspect", out, "--save-images", tmp_path).out
    assert "uint8 ?x?x3" in shown and "class owl" in shown
    assert sorted(tree(tmp_path).values()) == sorted(tree(out.parent / "photos").values())


def test_neither_tensorflow_nor_beam_is_imported(out, tmp_path):
    script = """if True:
        import sys
        from shardmill.launch.cli import main
        for path in sys.argv[2:]:
            assert main(["inspect", path, "--save-images", sys.argv[1]]) == 0
            assert main(["verify", path]) == 0
        assert not {"tensorflow", "apache_beam"} & sys.modules.keys()"""
    command = [sys.executable, "-c", script, tmp_path, out, shard_files(out)[0]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
