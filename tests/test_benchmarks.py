"""The benchmark's judgement: of whether outputs agree, and of whether targets are met."""

import json
import sys
import tarfile
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))

from harness import containers, results, tables
from harness.agreement import DisagreementError, Layout, by_id, compare, read_whole
from harness.inputs import files_of
from harness.targets import TARGETS, judge

LAYOUT = Layout(exact=("raw",), picture=("image",), sample_every=1)
LABELS = {b"a": 0, b"b": 1}


def grey(level, side=8):
    return cv2.imencode(".png", np.full((side, side, 3), level, np.uint8))[1].tobytes()


A = {"id": b"a", "label": 0, "raw": b"first", "image": grey(100)}
B = {"id": b"b", "label": 1, "raw": b"second", "image": grey(200)}


def read_back(folder, *records, read=LAYOUT.read):
    folder.mkdir()
    for index, record in enumerate(records):
        example = tf.train.Example()
        for key, value in record.items():
            feature = example.features.feature[key]
            (feature.int64_list if key == "label" else feature.bytes_list).value.append(value)
        with tf.io.TFRecordWriter(str(folder / f"{index}.tfrecord.gz"), "GZIP") as writer:
            writer.write(example.SerializeToString())
    return by_id(read(folder), LABELS)


def test_outputs_agree_in_any_order_and_within_the_tolerance(tmp_path):
    reference = read_back(tmp_path / "one", A, B)
    found = read_back(tmp_path / "other", B | {"image": grey(202)}, A)
    assert compare(found, reference, 40) == pytest.approx(20 * np.log10(255 / 2))


@pytest.mark.parametrize(
    ("records", "complaint"),
    [
        ([], "no records"),
        ([A], "lacks 1 records"),
        ([A, B, B], "2 times"),
        ([A, B, B | {"id": b"c"}], "too many"),
        ([A, B | {"label": 0}], "has the label 0, not 1"),
        ([A, B | {"raw": b"Second"}], "other content"),
        ([A, B | {"image": grey(203)}], "38.6 dB"),
        ([A, B | {"image": grey(200, side=9)}], "another size"),
        ([A, B | {"image": b"no picture"}], "cannot be decoded"),
        ([A, {"id": b"b", "label": 1, "raw": b"second"}], "lacks 'image'"),
    ],
)
def test_each_kind_of_difference_is_caught(tmp_path, records, complaint):
    reference = read_back(tmp_path / "one", A, B)
    with pytest.raises(DisagreementError, match=complaint):
        compare(read_back(tmp_path / "other", *records), reference, 40)


def test_a_copied_record_may_not_gain_a_key(tmp_path):
    reference = read_back(tmp_path / "one", A, B, read=read_whole)
    found = read_back(tmp_path / "other", A, B | {"more": b""}, read=read_whole)
    with pytest.raises(DisagreementError, match="other content"):
        compare({b"b": found[b"b"]}, reference, 40)


def unpacked(kind, path):
    """Yields the name and the bytes of each image in one of a container's files."""
    if kind == "folder":
        yield f"{path.parent.name}/{path.name}", path.read_bytes()
    elif kind.startswith("zip"):
        with zipfile.ZipFile(path) as archive:
            yield from ((name, archive.read(name)) for name in archive.namelist())
    elif kind == "parquet":
        table = pq.read_table(path)
        features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
        for row in table.to_pylist():
            assert row["image"]["path"][0] == features["label"]["names"][row["label"]]
            yield row["image"]["path"], row["image"]["bytes"]
    elif kind == "tfrecords":
        for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
            features = tf.train.Example.FromString(record).features.feature
            yield features["id"].bytes_list.value[0].decode(), features["image"].bytes_list.value[0]
    else:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.name.endswith(".cls"):
                    assert archive.extractfile(member).read().decode() == member.name[0]
                else:
                    yield member.name, archive.extractfile(member).read()


@pytest.mark.parametrize("kind", containers.KINDS)
def test_every_container_holds_the_same_photos_under_the_same_names(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(containers, "_PARQUET_FILE_BYTES", 500)
    monkeypatch.setattr(containers, "_ROW_GROUP_BYTES", 200)
    for index in range(20):
        (tmp_path / f"{index}.jpg").write_bytes(grey(index))
    manifest = tmp_path / "photos.csv"
    manifest.write_text("image,label\n" + "".join(f"{n}.jpg,{n % 5}\n" for n in range(20)))
    packed = containers.Containers(manifest, tmp_path)
    packed.make(kind)
    found = [each for path in files_of(packed.source(kind)) for each in unpacked(kind, path)]
    assert sorted(found) == sorted((f"{n % 5}/{n}.jpg", grey(n)) for n in range(20))


def ran(*seconds, peak=5e8):
    return {"runs": [{"seconds": each, "peak_bytes": peak} for each in seconds]}


def verdict(job, what, contenders):
    (target,) = (each for each in TARGETS if each.job == job and each.what.startswith(what))
    return judge(target, {job: {"contenders": contenders}})[1:]


@pytest.mark.parametrize(
    ("loop", "expected"),
    [
        (ran(30, 1, 31), (3, "met")),
        (ran(29, 29, 900), (2.9, "MISSED")),
        (ran(90) | {"error": "it differs"}, (None, "FAILED")),
    ],
)
def test_speed_is_judged_on_the_medians_of_sound_runs(loop, expected):
    contenders = {"shardmill": ran(10, 10, 10), "loop": loop}
    assert verdict("untouched", "speed of shardmill", contenders) == expected


def test_the_pool_bounds_the_time_from_above():
    assert (
        verdict("faces", "time of shardmill", {"shardmill": ran(12), "pool": ran(10)})[1] == "met"
    )
    slower = {"shardmill": ran(13), "pool": ran(10)}
    assert verdict("faces", "time of shardmill", slower)[1] == "MISSED"


def test_the_faster_peer_counts_and_both_must_have_run():
    contenders = {"antialias": ran(10), "img2dataset": ran(50)}
    assert verdict("resize", "speed", contenders) == (None, "not run")
    assert verdict("resize", "speed", contenders | {"tfds": ran(15)}) == (1.5, "MISSED")


def test_memory_counts_every_shardmill_run_and_no_baseline():
    contenders = {"shardmill": ran(1), "stock-beam": ran(1, peak=9e9)}
    assert verdict("untouched", "peak memory", contenders) == (0.5, "met")
    contenders["one-shard"] = ran(1, peak=1e9)
    assert verdict("untouched", "peak memory", contenders) == (1, "MISSED")


def test_memory_counts_every_container_and_not_the_disk():
    contenders = {"folder": ran(1), "parquet": ran(1, peak=2e9)}
    assert verdict("packed", "peak memory", contenders) == (2, "MISSED")
    contenders = {"shardmill": ran(1), "disk": ran(1, peak=2e9), "loop-fsync": ran(1, peak=2e9)}
    assert verdict("reshard", "peak memory", contenders) == (0.5, "met")


def test_a_miss_is_printed():
    job = {"scale": 1, "contenders": {"shardmill": ran(10), "loop": ran(20)}}
    lines = tables.target_table({"pixels": job}).splitlines()
    (line,) = (line for line in lines if "over loop" in line)
    assert [cell.strip() for cell in line.split("|")[3:6]] == ["at least 4x", "2.00x", "MISSED"]


def test_a_rerun_keeps_other_jobs_and_only_comparable_contenders(tmp_path):
    path = tmp_path / "results.json"
    for job in ("faces", "pixels"):
        results.merge(path, job, {"scale": 1, "contenders": {"loop": ran(9), "shardmill": ran(5)}})
    results.merge(path, "faces", {"scale": 1, "contenders": {"shardmill": ran(4)}})
    results.merge(path, "pixels", {"scale": 0.1, "contenders": {"shardmill": ran(1)}})
    assert {name: job["contenders"] for name, job in results.read(path).items()} == {
        "faces": {"loop": ran(9), "shardmill": ran(4)},
        "pixels": {"shardmill": ran(1)},
    }
