"""Exports are part of the dataset, whatever happens to it. tests/interop reads them for real."""

import itertools
import json
import shutil

import numpy as np
import pytest

from shardmill import DataError
from shardmill.commit.publish import exclusive
from shardmill.exports import CannotExportError
from shardmill.exports.tfds import check_split_name, fit_template
from shardmill.format.workspace import Workspace
from shardmill.storage.local import LocalStorage

from support.builds import build, description, shard_files, shardmill, tree
from support.layouts import classes, labelled
from support.photos import class_folders

KINDS = ("index", "tfds")


def export_all(out):
    for kind in KINDS:
        outcome = shardmill("export", kind, out)
        assert outcome.status == 0, outcome.err


def walk_frames(path):
    data, offset = path.read_bytes(), 0
    while offset < len(data):
        length = int.from_bytes(data[offset : offset + 8], "little") + 16
        yield f"{offset} {length}"
        offset += length


def assert_true_exports(out):
    assert shardmill("verify", out).status == 0
    assert not (out / ".shardmill").exists()
    indexes = {name: data.decode().splitlines() for name, data in tree(out / "index").items()}
    assert indexes == {f"{path.name}.idx": list(walk_frames(path)) for path in shard_files(out)}
    splits = json.loads((out / "dataset_info.json").read_text())["splits"]
    assert {split["name"]: list(map(int, split["shardLengths"])) for split in splits} == {
        name: [len(list(walk_frames(path))) for path in shard_files(out, name)]
        for name in description(out)["splits"]
    }


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return classes(tmp_path_factory.mktemp("set"), shards=2).parent


@pytest.fixture
def out(built, tmp_path):
    return shutil.copytree(built, tmp_path, dirs_exist_ok=True) / "out"


@pytest.fixture
def photos(out):
    return out.parent / "photos"


def test_an_export_changes_nothing_else_and_can_be_undone(out, photos):
    before = tree(out)
    export_all(out)
    assert_true_exports(out)
    exported = tree(out)
    export_all(out)
    assert build(photos, out, shards=2).status == "up_to_date"
    assert tree(out) == exported
    for kind in KINDS * 2:
        assert shardmill("export", kind, out, "--remove").status == 0
    assert tree(out) == before and not (out / "index").exists()


def test_an_append_and_an_overwrite_renew_them(out, photos):
    export_all(out)
    first_index = out / "index" / "train-00000.tfrecord.idx"
    written = first_index.stat()
    build(class_folders(photos, 4, ("ant",), start=50), out, append=True)
    assert_true_exports(out)
    assert first_index.stat().st_ino == written.st_ino
    assert (out / "label.labels.txt").read_text() == "cat\ndog\nowl\nant\n"
    build(photos, out, splits="train=0.5,val=0.5", label_type="none", overwrite=True)
    assert_true_exports(out)
    assert not (out / "label.labels.txt").exists()


def test_an_overwrite_that_cannot_have_them_removes_them_and_warns(out, photos, tmp_path):
    export_all(out)
    result = build(photos, out, gzip=True, overwrite=True)
    assert [text.partition(".")[0] for text in result.warnings] == [
        f"The {kind} export was removed" for kind in KINDS
    ]
    build(photos, tmp_path / "fresh", gzip=True)
    assert tree(out).keys() == tree(tmp_path / "fresh").keys()


@pytest.mark.parametrize(
    ("kinds", "keys", "words"),
    [
        (KINDS, {"gzip": True}, "--no-gzip"),
        (["tfds"], {"shards": 5, "file_name": "{index}-{count}.tfrec"}, "--file-name"),
        (["tfds"], {"shards": 1, "file_name": "features.json"}, "A shard has the name"),
    ],
)
def test_what_cannot_be_done_is_explained(tmp_path, kinds, keys, words):
    out = classes(tmp_path, **keys)
    before = tree(out)
    for kind in kinds:
        outcome = shardmill("export", kind, out)
        assert outcome.status == 1 and words in outcome.err
    assert tree(out) == before


@pytest.mark.parametrize("name", ["all", "a.b", "_"])
def test_split_names_that_tfds_refuses(name):
    with pytest.raises(CannotExportError, match=f"split named '{name}'"):
        check_split_name(name)


@pytest.mark.parametrize("numbers", [(9, 10), (10**9, 10**9 + 1)])
def test_shard_numbers_that_tfds_cannot_write(numbers):
    with pytest.raises(CannotExportError, match="fixed width"):
        fit_template({number: f"data_{number}" for number in numbers})


def test_an_index_of_one_record_is_warned_of(tmp_path):
    assert "one record" in shardmill("export", "index", labelled(tmp_path, "a")).err


def test_somebody_elses_file_is_not_replaced(out):
    (out / "features.json").write_text("mine")
    before = tree(out)
    assert "already holds features.json" in shardmill("export", "tfds", out).err
    assert tree(out) == before


def test_no_dataset_or_a_locked_one(out, tmp_path):
    assert "no finished dataset" in shardmill("export", "tfds", tmp_path / "absent").err
    assert not (tmp_path / "absent").exists()
    with exclusive(Workspace.start(out, "local")):
        assert "Another run is writing" in shardmill("export", "tfds", out).err


def test_verify_finds_a_damaged_export_and_exporting_mends_it(out):
    export_all(out)
    (out / "features.json").unlink()
    (out / "index" / "train-00001.tfrecord.idx").write_text("0 1\n")
    assert len(shardmill("verify", out, "--json").json["problems"]) == 2
    export_all(out)
    assert_true_exports(out)


def test_a_failed_builds_finished_work_outlives_an_export(out, photos):
    (photos / "cat" / "new.jpg").write_bytes(b"no image")
    with pytest.raises(DataError):
        build(photos, out, overwrite=True)
    work = tree(out / ".shardmill")
    export_all(out)
    assert tree(out / ".shardmill") == work
    assert build(photos, out, overwrite=True, max_rejects=1).reused == 12
    assert_true_exports(out)


@pytest.mark.parametrize(
    ("report", "stays"),
    [(b"<!doctype html>\n<!-- shardmill report -->\n<p>", False), (b"<!doctype html>\n<p>", True)],
)
def test_a_commit_deletes_our_report_and_no_other(out, photos, report, stays):
    (out / "report.html").write_bytes(report)
    export_all(out)
    build(photos, out, shards=2)
    assert (out / "report.html").exists()
    build(photos, out, overwrite=True)
    assert (out / "report.html").exists() == stays


@pytest.mark.parametrize("change", ["export", "mend", "overwrite"])
def test_a_kill_after_any_write_leaves_a_whole_dataset(tmp_path, monkeypatch, change):
    out, numbered = tmp_path / "out", itertools.count()

    build({"n": np.arange(6)}, out, shards=2, gzip=False)
    if change != "export":
        export_all(out)
    if change == "mend":
        (out / "features.json").write_text("{}")

    def then_copy(operation):
        def spy(storage, *arguments, **options):
            result = operation(storage, *arguments, **options)
            if (out / ".shardmill" / "journal.json").exists():
                shutil.copytree(out, tmp_path / f"killed-{next(numbered)}")
            return result

        return spy

    with monkeypatch.context() as patch:
        for name in ("write", "swap", "link_if", "delete", "delete_version"):
            patch.setattr(LocalStorage, name, then_copy(getattr(LocalStorage, name)))
        if change == "overwrite":
            build({"n": np.arange(9)}, out, shards=1, gzip=False, overwrite=True)
        else:
            export_all(out)
    assert next(numbered) >= 4
    for killed in tmp_path.glob("killed-*"):
        problems = shardmill("verify", killed, "--json").json["problems"]
        assert problems == [] or (change == "mend" and "features.json" in "".join(problems))
        export_all(killed)
        assert_true_exports(killed)
