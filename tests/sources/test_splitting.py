import pytest

from shardmill.errors import DataError, UsageError
from shardmill.model.rows import GROUP_SEPARATOR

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
