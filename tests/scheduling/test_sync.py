import shutil
from pathlib import Path
from unittest import mock

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from apache_beam.options.pipeline_options import PipelineOptions

from shardmill import DataError, Spec, UsageError, load, transforms
from shardmill.write import records

from support.builds import (
    IN_PROCESS,
    build,
    description,
    records_table,
    shard_bytes,
    shard_files,
    shardmill,
    shardmill_process,
    tree,
)
from support.comparisons import records_by_split
from support.containers import KINDS, photo
from support.image_samples import saved
from support.living import LIVING, labelled, places
from support.oracle import examples, payloads
from support.photos import class_folders, draw, manifest, write_image
from support.plain_runner import PlainRunner

SPLITS = "train=0.6,val=0.2,test=0.2"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def table(tmp_path):
    def write(rows, header="image,label"):
        return manifest(tmp_path / "source/train.csv", header, rows)

    return write


def run(source, out, *, mode="sync", rules=(), **keys):
    """Without the engine, which is quicker. The result has to pass `verify`."""
    result = PlainRunner().build(source, out, Spec(**keys), **{mode: True}, **dict(rules))
    outcome = shardmill("verify", out)
    assert outcome.status == 0, outcome.err
    return result


def counts(result):
    return result.added, result.changed, result.removed


def test_three_labels_and_two_takedowns_after_three_appends(table, out):
    flags = "--splits", SPLITS, "--shards", 10, "--resize", 16
    for count in (60, 63, 66, 69):
        assert shardmill("build", table(labelled(count)), out, *flags, "--append").status == 0
    before, old_bytes, old_rows = places(out), shard_bytes(out), records_table(out)
    rows = labelled(69)
    rows[:3] = [(name, "eel") for name, _ in rows[:3]]
    source = table(rows[:-2])
    refusal = shardmill("build", source, out, *flags, "--append")
    assert (refusal.status, "Give --sync" in refusal.err) == (1, True)

    with mock.patch.object(records, "_serialize", wraps=records._serialize) as encoding:
        outcome = shardmill("build", source, out, *flags, "--sync", "--json")
    assert encoding.call_count == 3
    facts = [outcome.json[key] for key in ("status", "added", "changed", "removed", "records")]
    assert facts == ["synced", 0, 3, 2, 67]
    assert "Rows: 0 added, 3 changed, 2 removed" in outcome.err
    assert places(out) == {name: before[name] for name, _ in rows[:-2]}
    numbers = {"cat": 0, "dog": 1, "owl": 2, "eel": 3}
    labels = {record["id"].decode(): record["label"] for record in examples(out)}
    assert labels == {name: numbers[label] for name, label in rows[:-2]}
    touched = {r["file"] for r in old_rows if r["id"] in dict([*rows[:3], *rows[-2:]])}
    assert {
        name for name, data in old_bytes.items() if shard_bytes(out).get(name) != data
    } == touched
    order = [row["id"] for row in old_rows if row["id"] in labels]
    assert [row["id"] for row in records_table(out)] == order
    assert shardmill("verify", out).status == 0

    files = tree(out)
    for mode in (["--sync"], []):
        assert (
            shardmill("build", source, out, *flags, *mode, "--json").json["status"] == "up_to_date"
        )
    assert tree(out) == files


@pytest.mark.parametrize("kind", LIVING)
def test_it_gives_what_a_full_build_with_the_same_splits_does(kind, tmp_path, out):
    source, spec, expected = LIVING[kind](tmp_path / "source", out)
    assert counts(build(source, out, spec, sync=True)) == expected
    assert shardmill("verify", out).status == 0
    build(source, tmp_path / "anew", spec.model_copy(update={"splits_from": str(out)}))
    assert records_by_split(out) == records_by_split(tmp_path / "anew")
    ours, theirs = description(out), description(tmp_path / "anew")
    for key in ("records", "reencoded", "classes", "objects", "near_duplicates"):
        assert ours.get(key) == theirs.get(key)
    assert ours["fingerprints"]["source"] == theirs["fingerprints"]["source"]


def test_real_workers_and_beams_own_sharding(tmp_path, out):
    source, spec, _ = LIVING["images"](tmp_path / "source", out)
    (tmp_path / "spec.yaml").write_text(spec.to_yaml())
    workers, stock = (shutil.copytree(out, tmp_path / name) for name in ("workers", "stock"))
    flags = "--spec", tmp_path / "spec.yaml", "--sync"
    assert shardmill("build", source, out, *flags).status == 0
    assert shardmill_process("build", source, workers, *flags, "--workers", 3).status == 0
    assert tree(workers) == tree(out)
    assert shardmill("build", source, stock, *flags, "--sharding", "beam").status == 0
    assert records_by_split(stock) == records_by_split(out)


def test_new_rows_alone_are_added_as_by_an_append(table, out, tmp_path):
    keys = {"splits": SPLITS, "shards": 4}
    assert run(table(labelled(20)), out, **keys).status == "built"
    appended, source = shutil.copytree(out, tmp_path / "appended"), table(labelled(40))
    run(source, appended, mode="append", **keys)
    assert counts(run(source, out, **keys)) == (20, 0, 0)
    assert tree(out) == tree(appended)


@pytest.mark.parametrize("keys", [{"splits": SPLITS}, {"folds": 3}, {"folds": 3, "val_fold": 1}])
def test_a_file_that_is_moved_to_another_class_keeps_its_split(keys, tmp_path, out):
    source = class_folders(tmp_path / "source", 30)
    run(source, out, **keys)
    before = {Path(row["id"]).name: (row["split"], row["fold"]) for row in records_table(out)}
    (source / "cat").rename(source / "kitten")
    for path in list((source / "dog").iterdir())[:5]:
        path.rename(source / "owl" / path.name)
    assert counts(run(source, out, **keys)) == (0, 15, 0)
    assert {Path(r["id"]).name: (r["split"], r["fold"]) for r in records_table(out)} == before
    classes = [(c["name"], c["number"], c["records"]) for c in description(out)["classes"]]
    assert classes == [("cat", 0, 0), ("dog", 1, 5), ("owl", 2, 15), ("kitten", 3, 10)]


def test_an_arrays_rows_keep_their_splits_and_order_when_one_before_them_is_deleted(out):
    values, keys = np.arange(40), {"splits": SPLITS, "shards": 5}
    run({"x": values}, out, **keys)
    before = {split: [int(r["x"]) for r in load(out, split)] for split in ("train", "val", "test")}
    assert counts(run({"x": np.delete(values, 3)}, out, **keys)) == (0, 36, 1)
    for split, rows in before.items():
        assert [int(r["x"]) for r in load(out, split)] == [row for row in rows if row != 3]


@pytest.mark.parametrize("write", KINDS.values(), ids=KINDS)
def test_rows_keep_their_splits_when_a_container_is_written_anew(write, tmp_path, out):
    run(write(tmp_path / "set", 0, range(20)), out, splits=SPLITS)
    [key] = (key for key, each in description(out)["features"].items() if each["type"] == "image")
    before = places(out, key)
    result = run(write(tmp_path / "set", 0, range(2, 21)), out, splits=SPLITS)
    assert (result.added, result.removed) == (1, 2)
    after = places(out, key)
    assert after.keys() == {photo(n) for n in range(2, 21)}
    assert all(after[photo(n)] == before[photo(n)] for n in range(2, 20))


def test_the_sources_own_split_and_fold_columns_move_rows(table, out):
    header, keys = "image,label,part,k", {"split_column": "part", "fold_column": "k"}
    rows = [(*row, "test" if n < 3 else "train", n % 2) for n, row in enumerate(labelled(12))]
    run(table(rows, header), out, **keys)
    before = places(out)
    rows[0], rows[4], rows[5] = (
        (*rows[0][:2], "train", 1),
        (*rows[4][:2], "test", 0),
        (*rows[5][:3], 0),
    )
    assert counts(run(table(rows, header), out, **keys)) == (0, 3, 0)
    assert places(out) == before | {"000.jpg": "fold1", "004.jpg": "test", "005.jpg": "fold0"}


def test_a_row_that_is_no_longer_train_only_gets_a_fold_and_is_not_held_out(table, out):
    keys = {"folds": 2, "splits": "test=0.5", "train_only": "extra=1"}
    run(
        table([(*row, int(n < 8)) for n, row in enumerate(labelled(20))], "image,label,extra"),
        out,
        **keys,
    )
    run(
        table([(*row, int(n < 1)) for n, row in enumerate(labelled(20))], "image,label,extra"),
        out,
        **keys,
    )
    assert {places(out)[name] for name, _ in labelled(7, 1)} == {"fold0", "fold1"}


def test_copies_that_were_gathered_stay_together_and_those_that_cannot_be_are_named(table, out):
    rows, header = [(*row, n % 3) for n, row in enumerate(labelled(6))], "image,label,k"
    source, keys = table(rows, header), {"fold_column": "k", "duplicates": "together"}
    shutil.copy(source.parent / "000.jpg", source.parent / "002.jpg")
    run(source, out, **keys)
    before, rows[2] = places(out), ("002.jpg", "dog", 2)
    assert before["002.jpg"] == "fold0"
    assert (run(table(rows, header), out, **keys).changed, places(out)) == (1, before)

    dealt, keys = (
        out.with_name("dealt"),
        {"folds": 2, "duplicates": "together", "label_type": "none"},
    )
    run(source, dealt, **keys)
    other = next(name for name, split in places(dealt).items() if split != places(dealt)["000.jpg"])
    shutil.copy(source.parent / "000.jpg", source.parent / other)
    assert any(f"in other splits: {other}" in each for each in run(source, dealt, **keys).warnings)


def test_a_split_that_is_emptied_is_named(table, out):
    rows = [(*row, "test" if n < 2 else "train") for n, row in enumerate(labelled(9))]
    run(table(rows, "image,label,part"), out, split_column="part")
    result = run(table(rows[2:], "image,label,part"), out, split_column="part")
    assert (result.splits, result.warnings) == ({"train": 7}, ("No record is left in test.",))


def test_a_row_that_joins_a_group_in_another_split_is_refused(table, out):
    rows = [(*row, f"p{n}") for n, row in enumerate(labelled(8))]
    run(table(rows, "image,label,person"), out, folds=2, group="person")
    before, found = tree(out), places(out)
    other = next(row for row in rows if found[row[0]] != found["000.jpg"])
    source = table([(*rows[0][:2], other[2]), *rows[1:]], "image,label,person")
    with pytest.raises(DataError, match=f"known rows keep their splits, which leaves '{other[2]}'"):
        run(source, out, folds=2, group="person")
    assert tree(out) == before


def test_removed_means_gone(tmp_path, out):
    source, exported = class_folders(tmp_path / "source", 9), tmp_path / "exported"
    secret = saved(np.arange(900, dtype=np.uint16).reshape(30, 30, 1), "PNG")
    for name in ("cat/secret-a.png", "eel/secret-b.png"):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_bytes(secret)
    (source / "dog/secret-c.jpg").write_bytes(b"")
    flags = "--export-images", exported, "--max-rejects", 1, "--near-duplicates", "report"
    assert shardmill("build", source, out, *flags, "--shards", 3).status == 0
    for words in (["export", "index"], ["export", "tfds"], ["report"]):
        assert shardmill(*words, out).status == 0
    [digest] = {row["digest"] for row in records_table(out) if "secret" in row["id"]}
    holders = {name for name, data in tree(out).items() if b"secret" in data}
    assert holders >= {"dataset.json", "duplicates.csv", "rejects.csv", "report.html"}
    for path in list(source.glob("*/secret*")):
        path.unlink()
    files = tree(out)
    refusal = shardmill("build", source, out, *flags[2:], "--sync")
    assert (refusal.status, "Give that folder again" in refusal.err, tree(out)) == (2, True, files)

    backup = shutil.copytree(exported, tmp_path / "backup")
    refusal = shardmill("build", source, out, *flags, "--export-images", backup, "--sync")
    assert ("called 'exported'" in refusal.err, tree(backup)) == (True, tree(exported))

    assert shardmill("build", source, out, *flags, "--sync").status == 0
    assert [name for name, data in tree(out).items() if b"secret" in data] == []
    assert not any("secret" in str(row) or row["digest"] == digest for row in records_table(out))
    assert digest not in str(pq.read_table(out / "looks.parquet").to_pylist())
    assert tree(exported) == tree(source)
    assert not (exported / "eel").exists()
    for shard in shard_files(out):
        lines = (out / f"index/{shard.name}.idx").read_text().splitlines()
        assert [int(line.split()[1]) - 16 for line in lines] == list(map(len, payloads(shard)))
    assert shardmill("verify", out).status == 0


def test_an_exported_image_does_not_outlive_its_row_under_another_ending(table, out, tmp_path):
    source, keys = table(labelled(4)), {"export_images": tmp_path / "exported"}
    run(source, out, **keys)
    (source.parent / "000.jpg").write_bytes(saved(draw(7), "PNG"))
    run(source, out, **keys)
    assert sorted(tree(tmp_path / "exported")) == ["000.jpg.png", "001.jpg", "002.jpg", "003.jpg"]
    run(table(labelled(3)), out, mode="overwrite", **keys)
    assert sorted(tree(tmp_path / "exported")) == ["000.jpg.png", "001.jpg", "002.jpg"]


def test_losing_over_half_of_the_rows_takes_a_word_from_the_user(table, out):
    run(source := table(labelled(10)), out)
    before = tree(out)
    for rows in (labelled(4), labelled(4) + labelled(9, 10)):
        outcome = shardmill("build", table(rows), out, "--sync")
        assert outcome.status == 1
        assert "remove at least 6 of the 10 records" in outcome.err
    table(labelled(10))
    for name, _ in labelled(6):
        (source.parent / name).unlink()
    outcome = shardmill("build", source, out, "--sync", "--max-rejects", "100%")
    assert (outcome.status, "give --max-removed 100%" in outcome.err) == (1, True)
    assert {name: data for name, data in tree(out).items() if name[0] != "."} == before
    assert shardmill("build", table(labelled(9)), out, "--sync", "--max-removed", 0).status == 1
    assert counts(run(table(labelled(5)), out)) == (0, 0, 5)
    assert counts(run(table(labelled(1)), out, rules={"max_removed": "100%"})) == (0, 0, 4)


def test_a_deleted_file_whose_row_stays_is_a_reject(table, out):
    run(source := table(labelled(6)), out)
    (source.parent / "002.jpg").unlink()
    with pytest.raises(DataError, match=r"002\.jpg: missing"):
        run(source, out)
    result = run(source, out, rules={"max_rejects": 1})
    assert (counts(result), result.rejected, len(places(out))) == ((0, 0, 1), 1, 5)


@pytest.mark.parametrize(
    ("keys", "most"),
    [
        ({}, 3),
        ({"shards": 5}, 8),
        ({"shard_records": 10}, 9),
        ({"shuffle": False, "gzip": True}, 3),
    ],
)
def test_a_pile_of_small_files_is_merged(keys, most, table, out):
    keys = keys | {"splits": SPLITS, "file_name": "{split}{index:02d}-{count}.tfrec"}
    for count in range(10, 61, 5):
        PlainRunner().build(source := table(labelled(count)), out, Spec(**keys), append=True)
    before = {split: examples(out, split) for split in ("train", "val", "test")}
    piled = len(shard_files(out))
    result = run(source, out, **keys)
    assert (result.status, counts(result), result.merged) == (
        "synced",
        (0, 0, 0),
        piled - result.files,
    )
    assert piled >= 33 and result.files <= most + (11 if "shard_records" in keys else 0)
    for split, rows in before.items():
        assert sorted(map(str, examples(out, split))) == sorted(map(str, rows))
        assert "shuffle" not in keys or examples(out, split) == rows
    for path in shard_files(out):
        count = len(payloads(path, "gzip" in keys))
        assert path.name.endswith(f"-{count}.tfrec") and count <= keys.get("shard_records", 60)
    assert set(out.glob("*.tfrec")) == set(shard_files(out))
    assert run(source, out, **keys).status == "up_to_date"


def test_nightly_syncs_leave_no_pile(table, out):
    files = [run(table(labelled(count)), out).files for count in range(1, 20)]
    assert (max(files), files[-1]) == (8, 3)


def test_files_that_were_asked_for_are_not_merged_when_the_option_is_left_out(table, out):
    run(table(labelled(40)), out, shards=20, file_name="part{index}-{count}")
    for count in (39, 38):
        assert run(table(labelled(count)), out).merged == 0
    assert sum(int(path.name.split("-")[1]) for path in shard_files(out)) == 38
    assert len(shard_files(out)) >= 19


def test_totals_in_names_stay_true(table, out):
    keys = {"shard_records": 3, "shuffle": False, "file_name": "t-{index}-of-{total}"}
    run(table(labelled(9)), out, **keys)
    for rows, total in ((labelled(12), 4), (labelled(3) + labelled(6, 6), 3)):
        run(table(rows), out, **keys)
        assert sorted(p.name for p in out.glob("t-*")) == [
            f"t-{n}-of-{total}" for n in range(total)
        ]
        assert [r["id"].decode() for r in examples(out)] == [name for name, _ in rows]
    with pytest.raises(UsageError, match="if --file-name is what it was"):
        run(table(labelled(12)), out, **keys | {"file_name": "u-{index}"})


def test_a_name_without_a_number_stays_one_file(table, out):
    run(table(labelled(6)), out, shards=1, file_name="{split}.tfrecord")
    assert counts(run(table(labelled(8, 1)), out)) == (3, 0, 1)
    assert (shard_files(out), len(examples(out))) == ([out / "train.tfrecord"], 8)


@pytest.mark.parametrize("gzip", [False, True])
def test_a_file_that_outgrows_its_cap_is_cut(gzip, table, out):
    keys = {"max_shard_size": 8000, "gzip": gzip}
    run(source := table(labelled(20)), out, **keys)
    noise = np.random.default_rng(0).integers(0, 256, (4, 48, 48, 3), np.uint8)
    for (name, _), pixels in zip(labelled(4), noise, strict=True):
        write_image(source.parent / name, pixels)
    assert counts(run(source, out, gzip=gzip)) == (0, 4, 0)
    assert max(path.stat().st_size for path in shard_files(out)) <= 8000
    stored = {record["id"].decode(): record["image"] for record in examples(out)}
    assert stored == {name: (source.parent / name).read_bytes() for name, _ in labelled(20)}


@pytest.mark.parametrize("damage", ["a flipped bit", "another shard"])
def test_a_damaged_shard_is_not_copied(damage, out):
    values = np.arange(8)
    run({"x": values}, out, shards=2, gzip=False)
    first, second = shard_files(out)
    data = bytearray(first.read_bytes())
    data[20] ^= 1
    first.write_bytes(second.read_bytes() if damage == "another shard" else data)
    before = description(out)
    values[1] = -1
    with pytest.raises(DataError, match=f"{first.name} is damaged.*copies no damaged record"):
        run({"x": values}, out, shards=2, gzip=False)
    assert description(out) == before


def test_a_reader_stops_at_a_sync_that_changes_its_records_and_not_at_one_that_adds(table, out):
    run(table(labelled(6)), out, resize=8)
    reader = load(out)
    run(table(labelled(7)), out, resize=8)
    assert len(list(reader)) == 6
    run(table(labelled(6, 1)), out, resize=8)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Call shardmill\.load again"):
        list(reader)


def test_a_dataset_of_the_first_release(tmp_path):
    kept = Path(__file__).parents[1] / "compatibility/format-1"
    folder, spec = shutil.copytree(kept, tmp_path / "copy"), Spec.from_file(kept / "images.yaml")
    source, out = folder / "source/table.csv", folder / "images"
    before = {row["id"]: row["split"] for row in records_table(out)}
    header, first, second, *others = source.read_text().splitlines()
    source.write_text("\n".join([header, second.replace("1.5", "9.5"), *others]) + "\n")
    assert counts(build(source, out, spec, sync=True, max_rejects=1)) == (0, 1, 1)
    del before[first.partition(",")[0]]
    assert {row["id"]: row["split"] for row in records_table(out)} == before
    assert sorted(record["age"] for record in examples(out)) == [2.5, 3.5, 9.5]
    assert counts(
        build({"x": np.arange(4, dtype="f2").reshape(2, 2)}, folder / "arrays", sync=True)
    ) == (0, 0, 1)
    assert [shardmill("verify", each).status for each in (out, folder / "arrays")] == [0, 0]


def test_rows_of_ones_own(out):
    def write(numbers):
        with beam.Pipeline(options=PipelineOptions(IN_PROCESS)) as pipeline:
            rows = pipeline | beam.Create([{"image": photo(n), "label": n % 2} for n in numbers])
            _ = rows | transforms.WriteDataset(out, Spec(folds=2), sync=True)
        return places(out, "image")

    before, after = write(range(10)), write(range(1, 11))
    assert after.keys() == {photo(n) for n in range(1, 11)}
    assert all(after[photo(n)] == before[photo(n)] for n in range(1, 10))


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--sync --append", 2, "--append and --sync contradict each other"),
        ("--sync --limit 2", 2, "which --sync would mix"),
        ("--overwrite --max-removed 3", 2, "Add --sync"),
        ("--sync --max-removed half", 2, "--max-removed is 'half'"),
        ("--sync --resize 8", 1, "resize was not set"),
    ],
)
def test_refusals(flags, status, words, table, out):
    run(source := table(labelled(3)), out)
    before, outcome = tree(out), shardmill("build", source, out, *flags.split())
    assert (outcome.status, words in outcome.err, tree(out)) == (status, True, before)
