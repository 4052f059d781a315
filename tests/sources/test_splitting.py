import pytest

from shardmill.errors import DataError, UsageError
from shardmill.model.rows import GROUP_SEPARATOR
from shardmill.spec import Spec
from shardmill.splits.assign import assign_splits

HALVES = "train=0.5,val=0.5"


def table(header, *rows):
    return f"image,label,{header}\n" + "".join(f"a.jpg,x,{row}\n" for row in rows)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TRAIN", "VALIDATION", "valid", "Test"], ["train", "val", "val", "test"]),
        (["0", "1.0", "2"], ["train", "val", "test"]),
        (["holdout"], ["holdout"]),
    ],
)
def test_split_names_are_normalised(desk, cells, expected):
    assert desk.columns(table("s", *cells), split_column="s")["split"] == expected


@pytest.mark.parametrize(
    ("cell", "fix"), [("", "--splits"), ("3", "--fold-column"), ("../x", "letters")]
)
def test_a_bad_split_is_an_error(desk, cell, fix):
    with pytest.raises(DataError, match=f"row 2, column 's'.*{fix}"):
        desk.table(table("s", "train", cell), split_column="s")


def test_an_empty_split_is_left_to_be_dealt(desk):
    rows = desk.columns(table("s", "test", ""), split_column="s", splits=HALVES)
    assert rows["split"] == ["test", None]


def test_only_rows_that_cannot_be_validated_on_may_lack_a_fold(desk):
    content = table("s,fold,year", "train,1.0,2020", "test,,2020", "train,-1,2019.0")
    options = {"split_column": "s", "fold_column": "fold"}
    rows = desk.columns(content, train_only="year=2019", **options)
    assert (rows["fold"], rows["train_only"]) == ([1, None, None], [False, False, True])
    with pytest.raises(DataError, match=r"row 3.*'-1'.*--train-only"):
        desk.table(content, **options)


def test_train_only_must_match_a_row(desk):
    with pytest.raises(UsageError, match=r"matches no row.*'2019'"):
        desk.table(table("year", 2019), train_only="year=2091")


def test_groups_join_their_columns(desk):
    rows = desk.columns(table("p,q", "007,a", ",b"), group="p,q")
    assert [group.split(GROUP_SEPARATOR) for group in rows["group"]] == [["007", "a"], ["", "b"]]


def test_strata_come_from_the_named_column(desk):
    content = table("site,age", *(f"{at % 2},{at}" for at in range(100)))
    assert desk.columns(content, stratify="site")["stratum"] == ["0", "1"] * 50
    assert desk.columns(content, stratify="age")["stratum"] == [
        f"bin {at // 10}" for at in range(100)
    ]
    assert desk.columns(content, stratify="label")["stratum"] == ["x"] * 100
    assert desk.columns(content, stratify="none")["stratum"] == [None] * 100


@pytest.mark.parametrize(
    ("column", "flag"),
    [
        ("lesion_id", "--group"),
        ("PatientID", "--group"),
        ("Split", "--split-column"),
        ("kfold", "--fold-column"),
    ],
)
def test_an_unused_column_gets_a_hint_and_no_role(desk, column, flag):
    manifest = desk.table(table(column, 0, 0), splits=HALVES)
    [warning] = manifest.warnings
    assert f"{flag} {column!r}" in warning
    assert [manifest.rows[name].null_count for name in ("group", "split", "fold")] == [2, 2, 2]


def test_no_group_hint_where_nothing_can_leak(desk):
    assert desk.table(table("patient_id", 1, 2), splits=HALVES).warnings == ()
    assert desk.table(table("patient_id", 1, 1), splits=HALVES, group="patient_id").warnings == ()


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("1.0", "-1"), ("True", "False"), ("Y", "n")])
@pytest.mark.parametrize(
    ("name", "splits"),
    [
        ("is_train", ["train", "test"]),
        ("is_training_img", ["train", "test"]),
        ("Train", ["train", "test"]),
        ("isValid", ["val", "train"]),
        ("test_set", ["test", "train"]),
        ("not_train", ["test", "train"]),
    ],
)
def test_yes_and_no_mean_what_the_column_is_called(desk, name, splits, yes, no):
    manifest = desk.table(table(name, yes, no), split_column=name)
    assert (manifest.rows["split"].to_pylist(), manifest.warnings) == (splits, ())


def test_an_unused_column_of_yes_and_no_is_pointed_out(desk):
    [warning] = desk.table(table("is_valid", "False", "True")).warnings
    assert desk.follow(warning, "To use it").rows["split"].to_pylist() == ["train", "val"]


@pytest.mark.parametrize(
    ("name", "cells", "evidence"),
    [
        ("s", ["1", "1", "0"], "'1' is val (2 rows)"),
        ("s", ["yes", "no"], "does not say to what"),
        ("s", ["1", "1", "2"], "train is not the largest"),
        ("is_train", ["1", "0", "2"], "more than yes and no"),
        ("s", ["train", "Extra", "extra"], "differ only in case"),
    ],
)
def test_a_doubtful_split_column(desk, name, cells, evidence):
    [warning] = desk.table(table(name, *cells), split_column=name).warnings
    assert evidence in warning


def test_a_second_column_of_yes_and_no(desk):
    content = table("is_val,is_test", "0,0", "1,0", "0,1")
    [warning] = desk.table(content, split_column="is_val").warnings
    assert "'is_test' is unused, and marks 1 row" in warning


def test_only_an_unlabelled_source_may_share_a_group(desk):
    desk.touch("a.jpg", "b.jpg", "c.jpg")
    desk.write("train.csv", "image,label,site\na.jpg,x,1\nb.jpg,x,2\n")

    def assigned(test):
        options = {"group": "site", "splits": HALVES, "source": {"test": desk.write("t", test)}}
        return assign_splits(desk.read("train.csv", **options), Spec(**options))

    manifest = assigned("image,site\nc.jpg,1\n")
    assert sorted(manifest.rows["split"].to_pylist()) == ["test", "train", "val"]
    [warning] = manifest.warnings
    assert "the unlabelled --source test shares '1'" in warning
    with pytest.raises(DataError, match="more than one split"):
        assigned("image,label,site\nc.jpg,x,1\n")
