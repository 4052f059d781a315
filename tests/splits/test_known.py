"""--splits-from, the overwrite's warning, and plan --against."""

import shutil

import numpy as np
import pytest

from shardmill import DataError, Spec, UsageError, load

from support.builds import description, records_table, shardmill, tree
from support.living import LIVING, labelled, places
from support.oracle import examples
from support.photos import class_folders, draw, manifest, write_image
from support.plain_runner import PlainRunner

SPLITS = "train=0.6,val=0.2,test=0.2"


def run(source, out, mode=None, **keys):
    return PlainRunner().build(source, out, Spec(**keys), **({mode: True} if mode else {}))


def grown(tmp_path, **keys):
    """No full build gives its splits or its class numbers."""
    source, out = class_folders(tmp_path / "source", 15, ["dog", "owl"]), tmp_path / "first"
    run(source, out, **keys)
    run(class_folders(source, 15, ["cat", "dog"], start=15), out, "append", **keys)
    return source, out


def seats(out):
    return {row["id"]: (row["split"], row["fold"], row["label"]) for row in records_table(out)}


@pytest.mark.parametrize(
    "keys", [{"splits": SPLITS}, {"folds": 3}, {"folds": 3, "val_fold": 1, "splits": "test=0.2"}]
)
def test_another_size_has_the_same_splits_folds_and_class_numbers(keys, tmp_path):
    (source, first), out = grown(tmp_path, **keys), tmp_path / "out"
    flags = "--resize", 8, "--splits-from", first, "--json"
    assert shardmill("build", source, out, *flags).json["warnings"] == []
    assert (seats(out), places(out)) == (seats(first), places(first))
    assert {r["id"]: r["label"] for r in examples(out)} == {
        r["id"]: r["label"] for r in examples(first)
    }
    assert shardmill("build", source, out, *flags).json["status"] == "up_to_date"
    run(source, tmp_path / "dealt", **keys)
    assert places(tmp_path / "dealt") != places(first)


def test_new_rows_are_dealt_in_its_fractions_and_renamed_ones_are_recognized(tmp_path):
    (source, first), out = grown(tmp_path, splits=SPLITS), tmp_path / "out"
    class_folders(source, 10, ["ant"], start=30)
    rows = [
        (path.relative_to(tmp_path).as_posix(), path.parent.name) for path in source.glob("*/*")
    ]
    result = run(manifest(tmp_path / "all.csv", "image,label", rows), out, splits_from=first)
    assert {f"source/{id}": seat for id, seat in seats(first).items()}.items() <= seats(out).items()
    ants = [split for id, (split, _, label) in seats(out).items() if label == 3]
    assert ([ants.count(name) for name in result.splits], len(ants)) == ([6, 2, 2], 10)


def test_arrays_are_recognized_by_their_content(tmp_path):
    run({"x": np.arange(20)}, tmp_path / "first", splits=SPLITS)
    run({"x": np.arange(20)[::-1]}, tmp_path / "out", splits_from=tmp_path / "first")
    for split in ("train", "val", "test"):
        first, out = ({int(r["x"]) for r in load(tmp_path / n, split)} for n in ("first", "out"))
        assert first == out


def test_another_validation_fold_and_folds_inside_train(tmp_path):
    source, first = grown(tmp_path / "a", folds=3)
    run(source, tmp_path / "b", splits_from=first, val_fold=2)
    assert places(tmp_path / "b") == {
        id: "val" if split == "fold2" else "train" for id, split in places(first).items()
    }
    source, first = grown(tmp_path / "c", splits="train=0.8,test=0.2")
    result = run(source, tmp_path / "d", splits_from=first, folds=2, splits="test=0.2")
    assert result.splits == {"fold0": 12, "fold1": 12, "test": 6}
    assert examples(tmp_path / "d", "test") and all(
        (split == "test") == (places(first)[id] == "test")
        for id, split in places(tmp_path / "d").items()
    )


def test_other_labels_are_numbered_by_themselves(tmp_path):
    rows = [(*row, ("big", "small")[n % 2]) for n, row in enumerate(labelled(12))]
    source, first = manifest(tmp_path / "t.csv", "image,label,size", rows), tmp_path / "first"
    run(source, first, folds=2, label_column="label")
    run(source, tmp_path / "out", splits_from=first, label_column="size")
    assert places(tmp_path / "out") == places(first)
    assert [c["number"] for c in description(tmp_path / "out")["classes"]] == [0, 1]


def test_the_columns_that_made_the_splits_are_asked_for_once_there_are_new_rows(tmp_path):
    def table(count):
        rows = [(*row, f"p{n // 2}", 1 + n // 2 % 2) for n, row in enumerate(labelled(count))]
        return manifest(tmp_path / "t.csv", "image,label,person,k", rows)

    grouped, given = tmp_path / "grouped", tmp_path / "given"
    run(table(12), grouped, folds=2, group="person", label_column="label")
    run(table(12), given, fold_column="k", val_fold=2, label_column="label")
    run(table(12), tmp_path / "a", splits_from=given, label_column="label")
    assert places(tmp_path / "a") == places(given)
    result = run(table(14), tmp_path / "b", splits_from=grouped, label_column="label")
    assert any("was made with --group" in warning for warning in result.warnings)
    with pytest.raises(DataError, match=r"no place for 2 rows .* --fold-column k"):
        run(table(14), tmp_path / "c", splits_from=given, label_column="label")


def test_train_only_rows_and_splits_from_a_column_last_through_a_sync(tmp_path):
    def table(label):
        rows = [
            (name, label, "test" if n < 4 else "train", int(n > 13))
            for n, (name, _) in enumerate(labelled(18))
        ]
        return manifest(tmp_path / "t.csv", "image,label,part,extra", rows)

    first, out, keys = tmp_path / "first", tmp_path / "out", {"label_column": "label", "folds": 2}
    run(table("a"), first, split_column="part", train_only="extra=1", **keys)
    assert run(table("a"), out, splits_from=first, **keys).splits == {
        "train": 4,
        "fold0": 5,
        "fold1": 5,
        "test": 4,
    }
    assert run(table("b"), out, "sync", **keys).changed == 18
    assert places(out) == places(first)


def test_groups_are_asked_for_when_known_rows_get_folds(tmp_path):
    rows = [(*row, f"g{n // 2}") for n, row in enumerate(labelled(16))]
    source, keys = manifest(tmp_path / "t.csv", "image,label,g", rows), {"label_column": "label"}
    run(source, tmp_path / "first", splits="train=0.75,test=0.25", group="g", **keys)
    result = run(source, tmp_path / "out", splits_from=tmp_path / "first", folds=2, **keys)
    assert any("no place for 12 rows" in each and "--group" in each for each in result.warnings)


def test_copies_that_were_dropped_go_where_their_twins_are(tmp_path):
    source, first = class_folders(tmp_path / "source", 15), tmp_path / "first"
    for path in list(source.glob("*/*")):
        shutil.copy(path, path.with_suffix(".copy.jpg"))
    run(source, first, splits=SPLITS, duplicates="drop")
    result = run(source, tmp_path / "out", splits_from=first)
    assert (result.records, result.duplicates["across_splits"]) == (30, 0)

    (source / "cat/000.copy.jpg").unlink()
    flags = "--against", first, "--splits", SPLITS, "--duplicates", "drop", "--json"
    rows = shardmill("plan", source, *flags).json["rows"]
    assert (rows["examples"]["changed"], rows["gone"]) == (["cat/000.copy.jpg -> cat/000.jpg"], 0)


@pytest.mark.parametrize("by_sync", [True, False])
def test_an_arrays_row_is_recognized_though_it_moves_and_its_label_changes(by_sync, tmp_path):
    def inputs(out):
        return {int(r["x"][0]): s for s in ("train", "val", "test") for r in load(out, s)}

    x, first = np.arange(100).reshape(50, 2), tmp_path / "first"
    run({"y": np.zeros(50, int), "x": x}, first, splits=SPLITS)
    before, mended = inputs(first), {"y": np.ones(49, int), "x": x[1:]}
    out, keys = (first, {"mode": "sync"}) if by_sync else (tmp_path / "out", {"splits_from": first})
    assert run(mended, out, splits=SPLITS, **keys).warnings == ()
    assert inputs(out) == {key: split for key, split in before.items() if key}


def test_a_row_that_is_known_only_by_a_position_that_has_moved_gets_a_warning(tmp_path):
    run({"x": np.arange(10)}, tmp_path, splits=SPLITS)
    [warning] = run({"x": np.array([-1, *range(2, 10)])}, tmp_path, "sync", splits=SPLITS).warnings
    assert "1 row with new content took the split" in warning


def test_mistakes(tmp_path):
    (source, first), out = grown(tmp_path, folds=3), tmp_path / "out"
    for keys, words in [
        ({"splits_from": source}, "--splits-from: .* has no dataset.json"),
        ({"folds": 2}, "has 3 folds"),
        ({"splits": SPLITS}, "has 3 folds"),
        ({"val_fold": 3}, "no such fold"),
        ({"classes": ["cat", "dog", "owl"]}, "does not fit the dataset's classes"),
    ]:
        with pytest.raises(UsageError, match=words):
            run(source, out, **{"splits_from": first} | keys)
    with pytest.raises(DataError, match="has none of the source's rows"):
        run(class_folders(tmp_path / "other", 6, start=50), out, splits_from=first)
    assert not (out / "dataset.json").exists()


def test_a_dataset_that_was_dealt_otherwise_is_not_up_to_date(tmp_path):
    source, first, out = class_folders(tmp_path / "source", 30), tmp_path / "a", tmp_path / "b"
    run(source, first, splits=SPLITS, seed=1)
    run(source, out, splits=SPLITS)
    moved = len(places(out).items() - places(first).items())
    with pytest.raises(DataError, match=f"{moved} rows are in another split or fold"):
        run(source, out, splits_from=first)
    assert run(source, out, "sync", splits_from=first).changed == moved
    assert places(out) == places(first)


def test_an_overwrite_says_how_many_rows_it_moves_unless_it_takes_the_old_splits(tmp_path):
    source, out = grown(tmp_path, splits=SPLITS)
    before, kept = places(out), shutil.copytree(out, tmp_path / "kept")
    assert run(source, kept, "overwrite", resize=8, splits_from=kept).warnings == ()
    assert places(kept) == before

    flags = "--splits", SPLITS, "--resize", 8, "--overwrite"
    foreseen = shardmill("plan", source, "--against", out, *flags, "--json").json
    assert shardmill("build", source, out, *flags, "--strict").status == 1
    assert places(out) == before
    err = shardmill("build", source, out, *flags).err
    ways = [(was, places(out)[id]) for id, was in before.items() if places(out)[id] != was]
    assert f"moves {len(ways)} of 30 known rows to another split" in err
    assert f"{ways.count(ways[0])} from {ways[0][0]} to {ways[0][1]}" in err
    assert "--sync" in err and "--splits-from" in err
    assert foreseen["outcomes"]["overwrite"]["moved"] == len(ways)


@pytest.mark.parametrize("kind", LIVING)
def test_a_plan_against_a_dataset_foretells_the_sync_and_writes_nothing(kind, tmp_path):
    source, spec, counts = LIVING[kind](tmp_path / "source", out := tmp_path / "out")
    (tmp_path / "spec.yaml").write_text(spec.to_yaml())
    flags = "--spec", tmp_path / "spec.yaml", "--json"
    before = tree(tmp_path), {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    found = shardmill("plan", source, "--against", out, *flags).json
    assert (tree(tmp_path), {p: p.stat().st_mtime_ns for p in tmp_path.rglob("*")}) == before
    statuses = {mode: each["status"] for mode, each in found["outcomes"].items()}
    assert statuses == {
        "build": "refused",
        "append": "refused",
        "sync": "synced",
        "overwrite": "overwritten",
    }
    assert tuple(found["rows"][key] for key in ("new", "changed", "gone")) == counts
    result = shardmill("build", source, out, *flags, "--sync").json
    for key in ("added", "changed", "removed", "splits"):
        assert found["outcomes"]["sync"][key] == result[key]


def test_what_a_plan_against_a_dataset_prints(tmp_path):
    source, out = class_folders(tmp_path / "source", 6), tmp_path / "out"
    assert "--sync would write 6 rows" in shardmill("plan", source, "--against", out, "--sync").out
    assert not out.exists()
    run(source, out)
    assert (
        "A plain build would have nothing to do" in shardmill("plan", source, "--against", out).out
    )
    (source / "cat/000.jpg").rename(source / "dog/000.jpg")
    (source / "dog/001.jpg").unlink()
    write_image(source / "owl/new.jpg", draw(9))
    assert shardmill("plan", source, "--against", out, "--sync").out.splitlines()[1:] == [
        "  new        1  owl/new.jpg",
        "  changed    1  cat/000.jpg -> dog/000.jpg",
        "  gone       1  dog/001.jpg",
        "  unusable   0",
        "  unchanged  4",
        "--sync would add 1 row, change 1, remove 1, and rewrite 1 file.",
        "    The splits would be train 6.",
    ]
    refused = shardmill("plan", source, "--against", out, "--sync", "--max-removed", 0)
    assert (refused.status, "would be refused" in refused.out) == (1, True)
    assert "is a file" in shardmill("plan", source, "--against", out / "dataset.json").err
    (out / "train-00000.tfrecord").unlink()
    assert shardmill("plan", source, "--against", out).out.count("Restore what is damaged") == 3
    assert "Name that with --against" in shardmill("plan", source, "--sync").err
