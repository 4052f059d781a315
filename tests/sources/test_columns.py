import math

import pytest

from shardmill.errors import DataError

TABLE = "image,label\na.jpg,x\nb.jpg,y\n"


def stored(desk, cells, separator=",", **options):
    lines = ["image,label,Extra Value", *(f"a.jpg,x,{{{at}}}" for at in range(len(cells)))]
    content = "\n".join(lines).replace(",", separator).format(*(f'"{cell}"' for cell in cells))
    return desk.columns(content, columns="extra_value", **options)["column:extra_value"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "+3"], [1, -2, 3]),
        (["1", "2.5", "1e3"], [1.0, 2.5, 1000.0]),
        (["1", "", "NA"], [1.0, math.nan, math.nan]),
        (["1"] * 200 + ["x", ""], None),
        (["000123", "7"], None),
        (["9007199254740993", ""], None),
        (["99999999999999999999"], None),
        (["", "NA"], None),
        (["1,5", "2"], None),
    ],
)
def test_a_column_is_typed_from_all_its_cells(desk, cells, expected):
    assert repr(stored(desk, cells)) == repr(expected or cells)


def test_decimal_commas(desk):
    assert stored(desk, ["0,5", "1.234,25", "3"], ";") == [0.5, 1234.25, 3]
    assert stored(desk, ["1,5"], decimal="comma") == [1.5]


def test_a_comma_that_could_mark_thousands_needs_the_option(desk):
    with pytest.raises(DataError, match=r"row 2.*'1,234'.*--decimal"):
        stored(desk, ["7", "1,234"], ";")
    assert stored(desk, ["1,234"], ";", decimal="comma") == [1.234]
    assert stored(desk, ["1,234"], ";", decimal="point") == [1234]


def test_a_point_is_in_doubt_only_beside_semicolons(desk):
    assert stored(desk, ["1.200"]) == [1.2]
    assert stored(desk, ["1.200", "0.5"], ";") == [1.2, 0.5]
    with pytest.raises(DataError, match="--decimal"):
        stored(desk, ["1.200"], ";")


def test_typeset_numbers(desk):
    assert stored(desk, ["\N{MINUS SIGN}2,5", "1\N{NO-BREAK SPACE}200"], ";") == [-2.5, 1200]


def test_the_cell_that_makes_numbers_text_is_named(desk):
    manifest = desk.table("image,label,age\na.jpg,x,1\nb.jpg,x,2\nc.jpg,x,3?\n", columns="age")
    assert "because of '3?'" in manifest.warnings[0]


def test_all_leaves_out_paths_labels_and_the_index(desk):
    content = ",image,mask,label,age,site\n0,a.jpg,b.jpg,x,3,n\n"
    manifest = desk.table(content, columns="all", mask_column="mask", group="site")
    assert (manifest.stored_columns, manifest.spare_columns) == (["age", "site"], ("age",))


@pytest.mark.parametrize("names", [("b.jpg", "a.jpg"), ("b", "a"), ("d\\b.png", "d\\a.png")])
def test_a_join_matches_on_the_images_name(desk, names):
    join = desk.write("more.csv", "file,age\n{},2\n{},1\nunused.jpg,3\n".format(*names))
    manifest = desk.table(TABLE, join=join, columns="age")
    assert manifest.rows["column:age"].to_pylist() == [1, 2]
    assert manifest.spare_columns == ()


def test_a_join_may_bring_the_labels(desk):
    desk.touch("flat/a.jpg", "flat/b.jpg")
    manifest = desk.read("flat", join=desk.write("labels.csv", "id,label\nb,4\na,9\n"))
    assert manifest.rows["label"].to_pylist() == [9, 4]


@pytest.mark.parametrize(
    ("main", "other", "message"),
    [
        (TABLE, "image,age\na.jpg,1\n", r"1 row .* matched no row .*'b.jpg' \(row 2\)"),
        (TABLE, "image,age\na.jpg,1\na.jpg,2\nb.jpg,1\n", "several rows .*'a.jpg'"),
        (TABLE + "d/a.jpg,x\n", "image,age\na.jpg,1\nb.jpg,1\n", "same row as another image"),
        (TABLE, "image,label\na.jpg,y\nb.jpg,y\n", "both have a column 'label'"),
    ],
)
def test_a_doubtful_join_fails(desk, main, other, message):
    with pytest.raises(DataError, match=message):
        desk.table(main, join=desk.write("more.csv", other))


def test_further_sources_go_whole_into_their_splits(desk):
    desk.touch("v/ant/1.jpg", "t/1.jpg")
    further = {"val": desk.root / "v", "test": desk.write("t/list.csv", "image\n1.jpg\n")}
    rows = desk.columns("image,target,site\na.jpg,bee,n\n", source=further, columns="site")
    assert rows["source"] == ["", "val", "test"]
    assert rows["split"] == [None, "val", "test"]
    assert rows["row"] == [1, 1, 1]
    assert rows["path"] == [f"{desk.root}/{name}" for name in ("a.jpg", "v/ant/1.jpg", "t/1.jpg")]
    assert rows["label"] == [1, 0, -1]
    assert rows["reason"] == [None] * 3
    assert rows["column:site"] == ["n", "", ""]


def test_a_further_folder_needs_none_of_the_tables_options(desk):
    desk.touch("t/1.jpg")
    options = {"image_template": "{n}.jpg", "label_type": "vector", "group": "site"}
    rows = desk.columns("n,p,q,site\na,0,1,s\n", source={"test": desk.root / "t"}, **options)
    assert (rows["label"], rows["group"]) == ([[0, 1], [-1, -1]], ["s", ""])
    assert rows["reason"] == [None, None]


@pytest.mark.parametrize(
    ("header", "row", "options", "advice"),
    [
        ("xmin,ymin", "12,40", {"resize": 64}, "Leave out --resize"),
        ("nose_x,nose_y", "12,40", {"resize": 64, "fit": "stretch"}, "Leave out --resize"),
        ("bbox", "1 2 30 40", {"resize": 64}, "Leave out --resize"),
        ("cx,cy", "0.5,0.25", {"resize": 64, "fit": "crop"}, "--fit stretch"),
        ("cx,cy", "0.5,0.25", {"resize": 64, "fit": "stretch"}, None),
        ("xmin,ymin", "12,40", {}, None),
        ("x,boxes", "12,3", {"resize": 64}, None),
    ],
)
def test_coordinates_that_a_resize_leaves_behind(desk, header, row, options, advice):
    content = f"image,label,{header}\na.jpg,cat,{row}\n"
    warnings = desk.table(content, columns="all", **options).warnings
    assert [advice in each for each in warnings] == [True] * bool(advice)
