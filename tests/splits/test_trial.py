import json
from collections import Counter

import numpy as np
import pytest

import shardmill as api
from shardmill.errors import DataError, UsageError
from shardmill.sources.loading import load_source
from shardmill.spec import Spec
from shardmill.splits.assign import assign_splits
from shardmill.splits.trial import limit_rows

from support.builds import build, description, records_table, shardmill, tree
from support.photos import class_folders

SPLITS = {"train": 0.8, "val": 0.1, "test": 0.1}
LABELS = ["cat"] * 700 + ["dog"] * 280 + ["emu"] * 19 + ["owl"]


@pytest.fixture
def place(tmp_path):
    """Plans a table of which only the first image exists."""
    (tmp_path / "0.jpg").touch()

    def place(labels=LABELS, backwards=False, **options):
        lines = [f"{at}.jpg,{label},{at // 4}" for at, label in enumerate(labels)]
        lines = ["image,label,site", *(lines[::-1] if backwards else lines)]
        (tmp_path / "t.csv").write_text("\n".join(lines))
        spec = Spec(**options)
        return assign_splits(limit_rows(load_source(str(tmp_path / "t.csv"), spec), spec), spec)

    return place


def places(manifest):
    return {r["id"]: (r["split"], r["fold"], r["label"]) for r in manifest.rows.to_pylist()}


def counts(manifest, column):
    return Counter(manifest.rows[column].to_pylist())


@pytest.mark.parametrize(
    "options",
    [{"splits": SPLITS}, {"folds": 4, "group": "site"}, {"splits": SPLITS, "stratify": "none"}],
)
@pytest.mark.parametrize("limit", [1, 4, 30, 999])
def test_rows_keep_their_places_and_all_kinds_are_there(place, options, limit):
    full, trial = place(**options), place(limit=limit, **options)
    assert len(trial.rows) == limit
    assert places(trial).items() <= places(full).items()
    assert (trial.classes, trial.warnings) == (full.classes, full.warnings)
    for column in ("split", "label"):
        assert len(counts(trial, column)) == min(limit, len(counts(full, column)))


def test_splits_and_classes_keep_their_shares(place):
    trial = place(limit=100, splits=SPLITS)
    assert counts(trial, "split") == pytest.approx({"train": 80, "val": 10, "test": 10}, abs=1)
    shares = {"cat": 70, "dog": 28, "emu": 2, "owl": 1}
    assert counts(trial, "label_name") == pytest.approx(shares, abs=2)


def test_the_seed_alone_decides(place):
    first = places(place(limit=20))
    assert places(place(limit=20, backwards=True)) == first
    assert places(place(limit=20, seed=1)).keys() != first.keys()


def test_every_class_of_a_multi_label_is_there(place):
    labels = ["a"] * 200 + ["a|b"] * 50 + ["a|c", "b|d"]
    trial = place(labels, limit=4, label_type="multi")
    assert {each for label in trial.rows["label"].to_pylist() for each in label} == {0, 1, 2, 3}


def test_rows_that_are_known_to_be_bad_are_counted_and_left_out(place):
    trial = place(["cat", "", "dog", "dog"], limit=3)
    assert trial.rows["id"].to_pylist() == ["0.jpg", "2.jpg", "3.jpg"]
    assert "leaves out 1 row that a full build rejects (row 2: the label" in trial.notes[-1]


def test_a_limit_beyond_the_rows_keeps_all_and_one_below_1_is_refused(place):
    assert place(limit=5000, splits=SPLITS).rows == place(splits=SPLITS).rows
    for limit in (0, -3):
        with pytest.raises(UsageError, match=f"limit is {limit}"):
            Spec(limit=limit)


def test_a_trial_is_never_taken_for_the_dataset(tmp_path):
    photos, out = class_folders(tmp_path / "photos"), tmp_path / "out"
    outcome = shardmill("build", photos, out, "--limit", 5)
    assert "a trial on 5 of 24 rows" in outcome.err
    assert "This is a trial, made with --limit 5" in outcome.err
    assert json.loads(shardmill("plan", photos, "--limit", 5, "--json").out)["rows"] == 5
    chosen, before = {row["id"] for row in records_table(out)}, tree(out)
    for other in photos.glob("*/*"):
        if f"{other.parent.name}/{other.name}" not in chosen:
            other.write_bytes(other.read_bytes() + b"\0")
    assert build(photos, out, limit=5).status == "up_to_date"
    for options in ({}, {"append": True}, {"limit": 6}):
        with pytest.raises(DataError, match=r"(?s)holds a trial.*Give overwrite=True"):
            build(photos, out, **options)
    with pytest.raises(UsageError, match="Leave out append=True"):
        build(photos, out, limit=5, append=True)
    assert tree(out) == before
    assert build(photos, out, overwrite=True).records == 24
    assert "limit" not in description(out)["spec"]


def test_a_trial_of_arrays_keeps_each_row_whole(tmp_path):
    arrays = {"x": np.arange(600).reshape(200, 3), "y": np.arange(200) // 99}
    build(arrays, tmp_path / "out", limit=6, label_column="y")
    records = list(api.open(tmp_path / "out"))
    assert len(records) == 6
    assert {int(record["y"]) for record in records} == {0, 1, 2}
    for record, row in zip(records, records_table(tmp_path / "out"), strict=True):
        assert record["x"].tolist() == arrays["x"][int(row["id"])].tolist()
