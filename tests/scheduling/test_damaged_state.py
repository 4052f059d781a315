"""Damages each of shardmill's own files in turn, in a finished dataset and in a killed run's."""

import functools
import json
import os
import shutil
from importlib import metadata

import pytest

from shardmill import DataError, Spec
from shardmill.commit.exports import export
from shardmill.commit.job import Job
from shardmill.format.published import Published
from shardmill.read.verify import verify_dataset
from shardmill.storage.local import LocalStorage

from support.builds import description, shardmill, tree
from support.photos import class_folders
from support.plain_runner import PlainRunner

SPEC = Spec(resize=4, shards=2)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGES = {
    "emptied": lambda data: b"",
    "zeroed in the middle": lambda data: (
        data[: len(data) // 2].ljust(len(data) * 3 // 4, b"\0") + data[len(data) * 3 // 4 :]
    ),
    "one bit": lambda data: flipped(data, len(data) // 3),
    "deleted": None,
}


def damage(path, how):
    data = path.read_bytes()
    path.unlink()  # it may have a second name
    if DAMAGES[how]:
        path.write_bytes(DAMAGES[how](data))


@pytest.fixture(autouse=True)
def quicker(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(metadata, "version", functools.cache(metadata.version))


@pytest.fixture
def run(tmp_path):
    source = class_folders(tmp_path / "source", 6)
    (source / "cat/000.jpg").write_bytes(b"")
    shutil.copy(source / "dog/001.jpg", source / "dog/copy.jpg")
    return functools.partial(PlainRunner().build, source, max_rejects=1)


def assert_is_sound(out, expected):
    """The generation counts the overwrites, and may differ."""
    assert list(verify_dataset(Published.at(out))) == []
    files, wanted = tree(out), tree(expected)
    for each in (files, wanted):
        info = json.loads(each["dataset.json"])
        del info["generation"], info["fingerprints"]["description"]
        each["dataset.json"] = info
    assert [name for name in files | wanted if files.get(name) != wanted.get(name)] == []


@pytest.mark.parametrize("how", DAMAGES)
def test_overwrite_recovers_from_damage_to_any_file(how, run, tmp_path):
    run(whole := tmp_path / "whole", SPEC)
    (whole / "notes.txt").write_text("mine")
    for number, name in enumerate(sorted(tree(whole).keys() - {"notes.txt"})):
        out = shutil.copytree(whole, tmp_path / str(number))
        damage(out / name, how)
        assert run(out, SPEC, overwrite=True).status != "up_to_date", name
        assert_is_sound(out, whole)
    assert number == 7


@pytest.mark.parametrize("how", ["emptied", "deleted"])
def test_overwrite_leaves_no_file_of_a_dataset_that_has_lost_its_description(how, run, tmp_path):
    run(out := tmp_path / "out", Spec(shards=3, first_index=5))
    for kind in ("index", "tfds"):
        export(out, kind)
    damage(out / "dataset.json", how)
    with pytest.raises(DataError, match="--overwrite"):
        run(out, SPEC)
    run(out, SPEC, overwrite=True)
    run(tmp_path / "fresh", SPEC)
    assert tree(out) == tree(tmp_path / "fresh")


@pytest.mark.parametrize("key", ['"rejected": ', '"number": ', '"cat": ', '"index": ', '"sets": '])
def test_a_wrong_digit_in_the_description_is_noticed(key, run, tmp_path):
    run(out := tmp_path / "out", SPEC)
    whole, data = shutil.copytree(out, tmp_path / "whole"), (out / "dataset.json").read_bytes()
    (out / "dataset.json").write_bytes(flipped(data, data.index(key.encode()) + len(key)))
    assert "does not match its own checksum" in shardmill("verify", out).err
    with pytest.raises(DataError, match=r"(?s)own checksum.*--overwrite"):
        run(out, SPEC, append=True)
    run(out, SPEC, overwrite=True)
    assert_is_sound(out, whole)


def test_overwrite_recovers_when_the_description_has_lost_its_side_files(run, tmp_path):
    run(out := tmp_path / "out", SPEC)
    whole, text = shutil.copytree(out, tmp_path / "whole"), (out / "dataset.json").read_text()
    (out / "dataset.json").write_text(text.replace('"side_files"', '"side_filer"'))
    run(out, SPEC, overwrite=True)
    assert_is_sound(out, whole)


@pytest.mark.parametrize(
    "victim", ["train-00005.tfrecord", "dataset.json", "journal", "first journal"]
)
def test_no_recovery_takes_the_shards_that_first_index_was_to_keep(victim, tmp_path):
    source, out, later = (
        class_folders(tmp_path / "source", 4),
        tmp_path / "out",
        Spec(first_index=5),
    )
    PlainRunner().build(source, out, SPEC)
    (out / "dataset.json").unlink()
    kept = tree(out)
    if victim != "first journal":
        PlainRunner().build(source, out, later)
    (out / ".shardmill").mkdir()
    (out / (".shardmill/journal.json" if "journal" in victim else victim)).write_bytes(b"")
    PlainRunner().build(source, out, later, overwrite=True)
    assert kept.items() <= tree(out).items()
    assert list(verify_dataset(Published.at(out))) == []


def test_keys_of_a_later_release_are_no_damage(run, tmp_path):
    run(out := tmp_path / "out", SPEC)
    info = description(out) | {"later": 1}
    info["splits"]["train"]["shards"][0]["later"] = 2
    (out / "dataset.json").write_text(json.dumps(info))
    assert run(out, SPEC, overwrite=True).status == "up_to_date"


@pytest.mark.parametrize("name", ["records/train-00001.parquet", "rejects.parquet"])
def test_an_append_trusts_no_table_with_a_flipped_bit(name, run, tmp_path):
    run(out := tmp_path / "out", SPEC)
    class_folders(tmp_path / "source", 1, start=6)
    data = (out / name).read_bytes()
    for at in range(0, len(data), len(data) // 15):
        (out / name).write_bytes(flipped(data, at))
        with pytest.raises(DataError, match=f"{name} is missing or damaged.*--overwrite"):
            run(out, SPEC, append=True)


def killed_before(operation, target, count, action, out, monkeypatch):
    """Leaves `out` as it is just before the nth such operation on a path that contains `target`."""
    original, paths, aside = getattr(LocalStorage, operation), [], out.with_name("aside")

    def spy(storage, *arguments):
        if any(target in each for each in arguments if isinstance(each, str)):
            paths.append(arguments)
            if len(paths) == count:
                shutil.copytree(out, aside)
        return original(storage, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStorage, operation, spy)
        action()
    shutil.rmtree(out)
    return aside.rename(out)


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize(
    ("old", "moment"),
    [
        (None, ("concatenate", "staged", 2)),
        (None, ("link_if", ".tfrecord", 2)),
        (Spec(shards=3), ("link_if", ".tfrecord", 2)),
        (Spec(shards=3), ("delete_version", ".tfrecord", 1)),
    ],
    ids=["joining", "linking", "replacing", "deleting"],
)
def test_a_rerun_redoes_whatever_was_damaged_after_a_kill(
    old, moment, how, run, tmp_path, monkeypatch
):
    killed, options = tmp_path / "killed", {"overwrite": bool(old)}
    run(tmp_path / "whole", SPEC)
    if old:
        run(killed, old)
    killed_before(*moment, lambda: run(killed, SPEC, **options), killed, monkeypatch)
    work = [name for name in tree(killed) if name.startswith(".")]
    for number, name in enumerate(work):
        if how == "deleted" and name.endswith(("journal.json", ".ticket")):
            continue  # no crash loses a flushed file
        out = shutil.copytree(killed, tmp_path / str(number))
        damage(out / name, how)
        run(out, SPEC, **options)
        assert_is_sound(out, tmp_path / "whole")
    assert len(work) >= 8


@pytest.mark.parametrize("old", [None, Spec(shards=3)])
def test_overwrite_recovers_when_the_workspace_is_deleted_mid_commit(
    old, run, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    run(tmp_path / "whole", SPEC)
    if old:
        run(out, old)
    killed_before(
        "link_if", ".tfrecord", 2, lambda: run(out, SPEC, overwrite=True), out, monkeypatch
    )
    shutil.rmtree(out / ".shardmill")
    with pytest.raises(DataError, match="--overwrite"):
        run(out, SPEC)
    run(out, SPEC, overwrite=True)
    assert_is_sound(out, tmp_path / "whole")


def test_a_killed_commit_is_finished_in_a_copy_of_its_folder(run, tmp_path, monkeypatch):
    run(tmp_path / "whole", SPEC)
    run(out := tmp_path / "out", Spec(shards=3))
    killed_before(
        "link_if", ".tfrecord", 1, lambda: run(out, SPEC, overwrite=True), out, monkeypatch
    )
    copy = shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copy)
    assert run(copy, SPEC).status == "up_to_date"
    assert_is_sound(copy, tmp_path / "whole")


def test_a_staged_file_that_is_lost_mid_commit_is_no_success(run, tmp_path, monkeypatch):
    def lose_it_first(storage, source, path, version):
        if path.endswith("00001.tfrecord"):
            storage.delete(source)
        return link_if(storage, source, path, version)

    run(out := tmp_path / "out", Spec(shards=3))
    link_if = LocalStorage.link_if
    monkeypatch.setattr(LocalStorage, "link_if", lose_it_first)
    with pytest.raises(DataError, match=r"lost or damaged in the middle of a commit.*--overwrite"):
        run(out, SPEC, overwrite=True)


def test_an_append_that_was_planned_mid_commit_names_no_staged_file(run, tmp_path, monkeypatch):
    out, spec = tmp_path / "out", Spec(gzip=True, gzip_level=1)
    run(out, Spec(gzip=True, gzip_level=0))
    killed_before(
        "link_if", ".tfrecord", 1, lambda: run(out, spec, overwrite=True), out, monkeypatch
    )
    source = class_folders(tmp_path / "source", 1, start=6)
    job = Job(str(source), str(out), spec, append=True, max_rejects=1, run="detached-1")
    assert description(out)["pending_renames"]
    PlainRunner().run(job)
    assert description(out)["generation"] == 3
    assert list(verify_dataset(Published.at(out))) == []


def test_a_commit_that_the_first_release_left_halfway_is_finished(run, tmp_path):
    """Its journal is a list of names, and its one workspace is called work."""
    run(out := tmp_path / "out", SPEC)
    whole, info, place = tree(out), description(out), ".shardmill/work/staged/0"
    shard = info["splits"]["train"]["shards"][0]
    (out / place).parent.mkdir(parents=True)
    (out / shard["file"]).rename(out / place)
    for name in (shard["file"], "stale.tfrecord"):
        (out / name).write_text("the old dataset's")
    (out / ".shardmill/journal.json").write_text(json.dumps([shard["file"], "stale.tfrecord"]))
    shard["file"], info["pending_renames"] = place, {place: shard["file"]}
    (out / "dataset.json").write_text(json.dumps(info))
    assert run(out, SPEC).status == "up_to_date"
    assert tree(out) == whole
