"""The launcher of a remote job does no more for a large source than for a smaller one.

Its work is counted at the system's calls and at a proxy, and not by the allowance that limits it.
"""

import contextlib
import io
import json
import os
import re
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from shardmill import DataError, ShardmillError, Spec, UsageError
from shardmill.commit.job import Job
from shardmill.pipelines.launching import launch
from shardmill.sources.glance import late_defaults
from shardmill.sources.loading import spec_for
from shardmill.storage import allowance, objects, storage_for
from shardmill.tables import text
from shardmill.tfrecord.framing import frame
from shardmill.transforms import BuildDataset

from support.builds import description, shard_files
from support.comparisons import upload
from support.containers import example, photo
from support.plain_runner import PlainRunner
from support.proxy import proxy_to
from support.servers import Server, s3_server

PHOTO = photo(0)
FEW, MANY, MORE = 6, 400, 800
MODES = {"rerun": {}, "append": {"append": True}, "sync": {"sync": True}}


@pytest.fixture(autouse=True)
def small_allowance(monkeypatch):
    """So that hundreds of rows are what hundreds of thousands would be."""
    monkeypatch.setattr(allowance, "REQUESTS", 300)
    monkeypatch.setattr(allowance, "NAMES", 200)
    monkeypatch.setattr(allowance, "BYTES", 200_000)
    monkeypatch.setattr(allowance, "BYTES_AT_ONCE", 20_000)
    monkeypatch.setattr(text, "HEAD_BYTES", 2000)
    monkeypatch.setattr(objects, "_PAGE_NAMES", 50)
    monkeypatch.setattr(objects, "_READ_BUFFER_BYTES", 8000)


class Submitting:
    waits, outlives_launcher = False, True

    def check(self, job):
        pass

    def run(self, job):
        self.job = job
        return "job-1"


def submit(source, out, spec, **rules):
    """Returns the job that the runner was given."""
    result = launch(Job(str(source), str(out), spec, **rules), runner := Submitting(), None)
    assert result.status == "submitted"
    return runner.job


def put(path, data=PHOTO):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def names(rows):
    return [f"a-photo-with-a-rather-long-name-{row:06d}" for row in range(rows)]


def flat(folder, rows):
    for name in names(rows):
        put(folder / f"{name}.jpg")
    return folder


def classes(folder, rows):
    for label in ("cat", "dog"):
        flat(folder / label, rows)
    return folder


def table(folder, rows, blank=False):
    flat(folder / "images", rows)
    cells = [f"images/{name}.jpg,cat,{'a note ' * 100}\n" for name in names(rows)]
    if blank and rows > FEW:
        cells[:-1] = [cell.replace("images/", "missing/") for cell in cells[:-1]]
    return put(folder / "train.csv", "".join(["image,label,note\n", *cells]).encode())


def json_lines(folder, rows):
    flat(folder, rows)
    lines = (json.dumps({"image": f"{name}.jpg", "note": "n" * 700}) for name in names(rows))
    return put(folder / "train.jsonl", "\n".join(lines).encode())


def tables(folder, rows):
    flat(folder, rows)
    for name in names(rows):
        put(folder / f"{name}.csv", f"image,label\n{name}.jpg,cat\n".encode())
    return folder / "*.csv"


def zipped(folder, rows):
    with zipfile.ZipFile(put(folder / "photos.zip"), "w") as archive:
        for name in names(rows):
            archive.writestr(f"cat/{name}.jpg", PHOTO)
    return folder / "photos.zip"


def tarred(folder, rows):
    with tarfile.open(put(folder / "shard-0.tar"), "w") as archive:
        for name in names(rows):
            (member := tarfile.TarInfo(f"{name}.jpg")).size = len(PHOTO)
            archive.addfile(member, io.BytesIO(PHOTO))
    return folder / "shard-*.tar"


def parquet(folder, rows):
    images = [{"bytes": PHOTO, "path": f"{name}.jpg"} for name in names(rows)]
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"image": images}), put(folder / "train.parquet"), **plain)
    return folder / "train.parquet"


def records(folder, rows):
    return put(folder / "old.tfrec", frame(example({"image": PHOTO})) * rows)


def samples(folder, rows):
    for name in names(rows):
        np.save(put(folder / f"{name}.npy"), np.zeros(3))
    return folder


def stacked(folder, rows):
    np.savez(put(folder / "arrays.npz"), x=np.zeros((rows, 100)), y=np.ones((rows, 100)))
    return folder / "arrays.npz"


def coco(folder, rows):
    flat(folder, rows)
    size = {"width": 40, "height": 30, "note": "n" * 3000}
    images = [{"id": at, "file_name": f"{n}.jpg", **size} for at, n in enumerate(names(rows))]
    boxes = [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [1, 1, 9, 9]}]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]}
    return put(folder / "train.json", json.dumps(content).encode())


def yolo(folder, rows):
    flat(folder / "images", rows)
    for name in names(rows):
        put(folder / f"labels/{name}.txt", b"0 0.5 0.5 0.2 0.2\n")
    return folder


SOURCES = {
    "a flat folder": flat,
    "class folders": classes,
    "a glob of images": lambda folder, rows: classes(folder, rows) / "*/*.jpg",
    "a table": table,
    "a table whose first images are missing": lambda *given: table(*given, blank=True),
    "JSON lines": json_lines,
    "a glob of tables": tables,
    "a zip": zipped,
    "a folder with a zip": lambda *given: zipped(*given).parent,
    "tars": tarred,
    "Parquet": parquet,
    "TFRecords": records,
    "a file for each array": samples,
    "stacked arrays": stacked,
    "COCO": coco,
    "YOLO": yolo,
}


@contextlib.contextmanager
def system_calls():
    counts, stat, scandir = Counter(), os.stat, os.scandir

    def counted_stat(*arguments, **keywords):
        counts["stat"] += 1
        return stat(*arguments, **keywords)

    @contextlib.contextmanager
    def counted_scandir(folder):
        with scandir(folder) as entries:
            yield (counts.update(["names"]) or entry for entry in entries)

    def bytes_read():
        return int(re.search(r"rchar: (\d+)", Path("/proc/thread-self/io").read_text())[1])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "stat", counted_stat)
        patch.setattr(os, "scandir", counted_scandir)
        before = bytes_read()
        yield counts
        counts["bytes"] = bytes_read() - before


@pytest.mark.parametrize("kind", SOURCES)
def test_twice_the_rows_cost_no_more(kind, tmp_path):
    spec = Spec.from_preset("detection") if kind in ("COCO", "YOLO") else Spec()
    few, many, more = (SOURCES[kind](tmp_path / str(rows), rows) for rows in (FEW, MANY, MORE))
    PlainRunner().build(str(few), tmp_path / "out", spec)
    submit(many, tmp_path / "new", spec)  # whatever is imported on first use

    for out, rules in [("new", {}), *(("out", each) for each in MODES.values())]:
        with system_calls() as smaller:
            submit(many, tmp_path / out, spec, **rules)
        with system_calls() as larger:
            job = submit(more, tmp_path / out, spec, **rules)
        assert larger["stat"] <= smaller["stat"] and larger["names"] <= smaller["names"]
        # Less than a byte for each further row.
        assert larger["bytes"] < smaller["bytes"] + MORE - MANY
        later = late_defaults(job.source, job.spec) if job.lacks_defaults else {}
        assert job.spec.model_copy(update=later) == spec_for(str(more), spec)


def test_a_larger_dataset_costs_no_more(tmp_path):
    source, costs = flat(tmp_path / "source", 60), []
    for limit in (FEW, 60):
        spec, out = Spec(shard_records=20), tmp_path / f"out-{limit}"
        PlainRunner().build(str(flat(tmp_path / str(limit), limit)), out, spec)
        with system_calls() as counts:
            for rules in MODES.values():
                submit(source, out, spec, **rules)
        costs.append(counts["stat"])
    assert costs[1] <= costs[0]


def test_nor_does_the_graph_of_a_pipeline_of_ones_own(tmp_path):
    listed = []
    for rows in (MANY, MORE):
        source = flat(tmp_path / str(rows), rows)
        pipeline = beam.Pipeline("FlinkRunner", PipelineOptions([]))
        with system_calls() as counts:
            _ = pipeline | BuildDataset(source, tmp_path / "out")
        listed.append(counts["names"])
    assert listed[1] <= listed[0]


def test_in_a_bucket(tmp_path):
    with (
        s3_server(tmp_path) as server,
        proxy_to(server.port) as proxy,
        Server("s3", proxy.server_port).in_use(),
    ):
        bucket, costs = server.new_bucket(), []
        PlainRunner().build(str(flat(tmp_path / "few", FEW)), tmp_path / "out", Spec())
        out = upload(tmp_path / "out", f"{bucket}/out")
        for first, last in ((0, 220), (220, 330)):
            for name in names(last)[first:]:
                storage_for(bucket).write(f"{bucket}/photos/{name}.jpg", PHOTO)
            lines = (f"photos/{name}.jpg,{'n' * 100}\n" for name in names(last))
            storage_for(bucket).write(
                f"{bucket}/train.csv", f"image,note\n{''.join(lines)}".encode()
            )
            proxy.reset()
            for source in ("photos", "train.csv"):
                submit(f"{bucket}/{source}", out, Spec(), append=True)
            costs.append(len(proxy.client_ports))
    assert costs[1] <= costs[0] < 220


def beside_other_files(folder):
    for name in names(MANY):
        put(folder / f"{name}.txt", b"")
    for key in "xy":
        np.save(folder / f"{key}.npy", np.zeros((9, 2)))
    return folder


def in_a_zip(folder):
    with zipfile.ZipFile(put(folder / "arrays.zip"), "w") as archive:
        for key in "abcdefghijklmno":
            with archive.open(f"{key}.npy", "w") as member:
                np.save(member, np.zeros((9, 3000)))
    return folder


def a_dataset(folder):
    source = flat(folder / "photos", FEW)
    PlainRunner().build(str(source), folder / "dataset", Spec(gzip=True, shuffle=False))
    for name in names(MANY):
        put(folder / f"dataset/{name}.txt", b"")
    return folder / "dataset"


def among_photos(make):
    """Puts that source in a zip that has many photos besides."""

    def packed(folder):
        source = make(folder / "inner")
        with zipfile.ZipFile(zipped(folder, MANY), "a") as archive:
            for path in source.rglob("*"):
                archive.write(path, f"inner/{path.relative_to(source)}")
        return folder / "photos.zip/inner"

    return packed


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    "make", [beside_other_files, in_a_zip, a_dataset, among_photos(beside_other_files)]
)
def test_a_source_too_large_for_a_glance_keeps_its_defaults(make, is_remote, tmp_path, monkeypatch):
    monkeypatch.setattr(allowance, "BYTES", 5000)
    source, out = str(make(tmp_path / "source")), tmp_path / "out"
    runner = PlainRunner(outlives_launcher=is_remote)
    assert [runner.build(source, out, None).status for _ in "12"] == ["built", "up_to_date"]
    spec = description(out)["spec"]
    assert (spec["gzip"], spec["shuffle"]) == (True, False)
    assert all(file.read_bytes().startswith(b"\x1f\x8b") for file in shard_files(out))


def test_a_dataset_that_a_glance_misses_is_not_built_with_other_settings(tmp_path):
    def grey(folder):
        PlainRunner().build(str(flat(folder / "photos", FEW)), folder / "grey", Spec(channels=1))
        return folder / "grey"

    source, out = str(among_photos(grey)(tmp_path / "source")), tmp_path / "out"
    with pytest.raises(UsageError, match=r"look up its channels before .*\. Unpack it"):
        PlainRunner(outlives_launcher=True).build(source, out, None)
    PlainRunner().build(source, out, None)
    assert description(out)["spec"]["channels"] == 1


def test_what_needs_no_row_is_still_refused_at_once(tmp_path):
    source, out = flat(tmp_path / "source", MANY), tmp_path / "out"
    with pytest.raises(UsageError, match="--masks: there is no folder"):
        submit(source, out, Spec(masks=str(tmp_path / "masks")))
    with pytest.raises(UsageError, match="--gzip-level 3 does nothing"):
        submit(source, out, Spec(gzip_level=3))
    put(tmp_path / "loose/a.tfrec")
    with pytest.raises(DataError, match=r"no dataset\.json names"):
        submit(source, tmp_path / "loose", Spec())
    PlainRunner().build(str(flat(tmp_path / "few", FEW)), out, Spec())
    with pytest.raises(DataError, match="gzip was False"):
        submit(source, out, Spec(gzip=True))
    assert submit(source, out, Spec(gzip=True), overwrite=True).overwrite


def test_the_real_allowance_covers_the_checks_of_a_table(tmp_path, monkeypatch):
    monkeypatch.undo()
    source = table(tmp_path / "source", MANY)
    with pytest.raises(UsageError, match="no column 'kind'"):
        submit(source, tmp_path / "out", Spec(label_column="kind"))
    (tmp_path / "source/images").rename(tmp_path / "elsewhere")
    with pytest.raises(ShardmillError, match="--images"):
        submit(source, tmp_path / "out", Spec())


def test_the_job_itself_compares_the_rows(tmp_path):
    source, out = flat(tmp_path / "source", FEW), tmp_path / "out"
    runner = PlainRunner(outlives_launcher=True)
    assert [runner.build(str(source), out, None).status for _ in "12"] == ["built", "up_to_date"]
    flat(source, FEW + 1)
    with pytest.raises(DataError, match="1 row is new"):
        runner.build(str(source), out, None)
    assert runner.build(str(source), out, None, append=True).added == 1
