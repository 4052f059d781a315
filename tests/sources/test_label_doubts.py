"""Labels that could be misread. Each test follows the advice, and checks where that leads."""

import json
import re

import pytest

from shardmill.errors import DataError, UsageError
from shardmill.format import staging
from shardmill.format.class_counts import count_classes

from support.builds import build, description, records_table, shardmill
from support.photos import draw, write_image

NAMES = ["ant", "bee", "cow"]


def table(header, *rows):
    return f"image,{header}\n" + "".join(f"a.jpg,{row}\n" for row in rows)


def column(name, cells):
    return table(name, *(f'"{cell}"' for cell in cells))


def only_warning(manifest):
    [warning] = manifest.warnings
    return warning


def values(manifest, name="label"):
    return manifest.rows[name].to_pylist()


def suggested_maps(message):
    return [json.loads(each) for each in re.findall(r"\{.*?\}", message)]


@pytest.mark.parametrize(
    "cells",
    [[f"a view of gate {at}" for at in range(5)], [f"k{at}x" for at in range(30)]],
    ids=["sentences", "codes"],
)
def test_unique_texts_are_no_classes(desk, cells):
    warning = only_warning(desk.table(column("text", cells)))
    assert f"{len(cells)} different values in {len(cells)} rows" in warning
    stored = desk.follow(warning, "as text")
    assert (stored.classes, stored.warnings) == ({}, ())
    assert values(stored, "column:text") == cells
    kept = desk.follow(warning, "If they are classes")
    assert (len(kept.classes), kept.warnings) == (len(cells), ())


def test_paths_are_no_classes(desk):
    desk.touch("m/1.png", "m/2.png")
    warning = only_warning(
        desk.table(column("label", ["m/1.png", "m/2.png"]), image_column="image")
    )
    masked = desk.follow(warning, "masks", "--image-column image")
    assert values(masked, "mask_path") == [str(desk.root / f"m/{at}.png") for at in (1, 2)]
    assert (masked.classes, masked.warnings) == ({}, ())


def test_measurements_are_no_classes(desk):
    ages = [at % 40 + 20 for at in range(200)]
    manifest = desk.follow(only_warning(desk.table(column("age", ages))), "measurements")
    assert (values(manifest), manifest.warnings) == (ages, ())


@pytest.mark.parametrize(
    "cells",
    [
        ["cat", "dog", "owl"],
        [at % 40 for at in range(200)],
        ["great white shark", "tiger shark", "tiger"] * 2,
        ["tench, Tinca tinca", "goldfish, Carassius auratus"] * 2,
    ],
    ids=["one each", "many numbers", "several words", "ImageNet"],
)
def test_plain_classes_get_no_warning(desk, cells):
    manifest = desk.table(column("label", cells))
    assert (values(manifest, "label_name"), manifest.warnings) == (list(map(str, cells)), ())


@pytest.mark.parametrize("cell", ["{} {} {}", "{},{},{}", "{}|{}|{}", "[{}, {}, {}]"])
def test_rows_of_flags_become_vectors_and_not_the_classes_0_and_1(desk, cell):
    flags = [[1, 0, 0], [0, 1, 1], [0, 0, 1]]
    content = column("label", [cell.format(*row) for row in flags])
    for options in ({}, {"label_type": "multi"}):
        warning = only_warning(desk.table(content, **options))
        assert "--label-type multi" not in warning
        manifest = desk.follow(warning, "one for each class")
        assert (values(manifest), manifest.warnings) == (flags, ())


def test_a_list_with_a_second_number_offers_each_reading(desk):
    warning = only_warning(desk.table("a.jpg 3 7\nb.jpg 4 9\n"))
    assert values(desk.follow(warning, "scores")) == [[3, 7], [4, 9]]
    assert values(desk.follow(warning, "numbers of classes"), "label_name") == ["3|7", "4|9"]
    assert values(desk.follow(warning, "only the first")) == [3, 4]


def test_labels_that_clearly_count_from_one(desk):
    manifest = desk.table(column("label", [1, 2, 3] * 2), classes=NAMES)
    assert values(manifest, "label_name") == NAMES * 2
    assert (values(manifest), manifest.warnings) == ([1, 2, 3] * 2, ())
    appended = desk.table(column("label", [2]), classes=NAMES, known_classes=manifest.classes)
    assert values(appended, "label_name") == ["bee"]


def test_labels_that_may_count_from_one(desk):
    content = column("label", [1, 2])
    manifest = desk.table(content, classes=NAMES)
    assert values(manifest, "label_name") == ["bee", "cow"]
    for classes, names in zip(
        suggested_maps(only_warning(manifest)), (["ant", "bee"], ["bee", "cow"]), strict=True
    ):
        settled = desk.table(content, classes=classes)
        assert (values(settled, "label_name"), settled.warnings) == (names, ())


@pytest.mark.parametrize(
    ("labels", "classes", "names"),
    [
        ([0, 1, 2], NAMES, NAMES),
        ([1, 2], ["background", "ant", "bee"], ["ant", "bee"]),
        ([2, 1], ["1 ant", "2 bee", "3 cow"], ["2 bee", "1 ant"]),
    ],
)
def test_lists_whose_start_is_clear(desk, labels, classes, names):
    manifest = desk.table(column("label", labels), classes=classes)
    assert (values(manifest, "label_name"), manifest.warnings) == (names, ())


def test_a_heading_in_the_list_of_names(desk):
    manifest = desk.table(column("label", [0, 1, 2]), classes=["name", *NAMES])
    assert "is a heading, remove it" in only_warning(manifest)


def test_a_stray_word_among_numbers_can_leave_them_their_values(desk):
    content = column("label", [2, 10, "?"])
    [classes] = suggested_maps(only_warning(desk.table(content)))
    manifest = desk.table(content, classes=classes)
    assert (values(manifest)[:2], values(manifest, "reason")[2]) == ([2, 10], "bad_label")


def test_minus_one_as_a_class_or_as_none(desk):
    content = column("label", [1, -1])
    warning = only_warning(desk.table(content))
    pair = desk.table(content, classes=suggested_maps(warning)[0])
    assert (values(pair, "label_name"), pair.warnings) == (["1", "-1"], ())
    unlabelled = desk.table(content, fill=-1)
    assert (values(unlabelled), unlabelled.warnings) == ([1, -1], ())


@pytest.mark.parametrize(
    ("cells", "how", "names"),
    [
        (["sea lion|seal", "seal"], "at bars", "sea lion|seal"),
        (["sea lion; seal", "seal"], "at semicolons", "sea lion|seal"),
        (["rust scab", "scab", "rust"], "at spaces", "rust|scab"),
        (["['sea lion', 'seal']", "['seal']"], "are lists", "sea lion|seal"),
    ],
)
def test_a_note_says_how_cells_were_split(desk, cells, how, names):
    manifest = desk.table(column("label", cells), label_type="multi")
    assert any(how in note for note in manifest.notes)
    assert (values(manifest, "label_name")[0], manifest.warnings) == (names, ())


def test_names_that_spaces_would_cut_in_two(desk):
    content = column("label", ["sea lion", "sea lion seal", "seal"])
    assert "'sea lion'" in only_warning(desk.table(content, label_type="multi"))
    manifest = desk.table(content, label_type="multi", classes=["sea lion", "seal"])
    assert (values(manifest), manifest.warnings) == ([[0], [0, 1], [1]], ())


def test_a_vector_leaves_out_what_is_no_class(desk):
    content = table("age,rust,scab", "63,1,0", "41,0,1")
    warning = only_warning(desk.table(content, label_type="vector"))
    manifest = desk.follow(warning, "Give", "--label-type vector")
    assert (values(manifest), manifest.warnings) == ([[1, 0], [0, 1]], ())


@pytest.mark.parametrize(
    ("rows", "counts"),
    [
        (["1,1,0", "0,0,0", "0,1,-1"], {0: 1, 1: 2}),
        (["0.2,0.7,0.1", "0.3,0.3,0.4"], {1: 1, 2: 1}),
        (["3,5,2"], {1: 1}),
    ],
    ids=["flags", "probabilities", "votes"],
)
def test_what_a_vector_counts_for(desk, rows, counts):
    manifest = desk.table(table("a,b,c", *rows), label_type="vector", label_column="a,b,c")
    assert count_classes(manifest.rows) == counts


@pytest.mark.parametrize(
    ("label_type", "cells", "fill", "expected"),
    [
        ("float", ["2.5", "", "NaN"], "0", [2.5, 0, 0]),
        ("class", ["ox", "", "NA"], "elk", [2, 1, 0]),
        ("class", ["3", ""], "-1", [3, -1]),
        ("multi", ["a|b", ""], "[]", [[0, 1], []]),
    ],
)
def test_fill(desk, label_type, cells, fill, expected):
    manifest = desk.table(column("label", cells), label_type=label_type, fill=fill)
    assert (values(manifest), manifest.warnings) == (expected, ())
    assert manifest.rows["reason"].null_count == len(cells)


def test_fill_invents_no_labels_for_a_test_set(desk):
    test = desk.write("test.csv", "image\nb.jpg\n")
    content = table("rust,scab", "1,", ",")
    manifest = desk.table(content, label_type="vector", fill=0, source={"test": test})
    assert values(manifest) == [[1, 0], [0, 0], [-1, -1]]


@pytest.mark.parametrize(("label_type", "fill"), [("vector", "none"), ("none", "0")])
def test_a_fill_that_cannot_apply(desk, label_type, fill):
    with pytest.raises(UsageError, match="--fill"):
        desk.table(table("a,b", "1,"), label_type=label_type, fill=fill)


def test_splits_of_a_table_that_disagree(desk):
    content = table("label,s", "rose,train", "daisy,train", "roses,val")
    assert "'roses' (train has 'rose')" in only_warning(desk.table(content, split_column="s"))


def test_a_test_set_with_a_placeholder(desk):
    test = desk.write("sample_submission.csv", "image,label\nb.jpg,0\nc.jpg,0\n")
    manifest = desk.table(column("label", [0, 1]), source={"test": test})
    assert "placeholder" in only_warning(manifest)


@pytest.fixture
def photos(tmp_path):
    for at in range(4):
        write_image(tmp_path / f"{at}.jpg", draw(at))

    def listed(header, *rows):
        lines = [f"image,{header}", *(f"{at}.jpg,{row}" for at, row in enumerate(rows))]
        (tmp_path / "t.csv").write_text("\n".join(lines))
        return tmp_path / "t.csv"

    return listed


def test_blank_findings_are_filled_and_counted_for_every_class(photos, tmp_path):
    source, out = photos("rust,scab", "1.0,1.0", ",1.0", "-1.0,", ","), tmp_path / "out"
    words = ["build", source, out, "--label-type", "vector"]
    advice = re.search(r"give (--fill \w+)", shardmill(*words).err)[1]
    assert shardmill(*words, *advice.split(), "--strict").status == 0
    labels = {row["id"]: row["label"] for row in records_table(out)}
    assert labels == {"0.jpg": [1, 1], "1.jpg": [0, 1], "2.jpg": [-1, 0], "3.jpg": [0, 0]}
    info = description(out)
    assert {each["name"]: each["records"] for each in info["classes"]} == {"rust": 1, "scab": 2}
    assert info["splits"]["train"]["classes"] == {"rust": 1, "scab": 2}


def test_dropping_rows_is_not_advised_where_it_would_shift_the_names(photos, tmp_path):
    with pytest.raises(DataError) as refusal:
        build(photos("label", 1, 2, 2, 3), tmp_path / "out", classes=NAMES)
    assert "give max_rejects" not in str(refusal.value)
    classes = suggested_maps(str(refusal.value))[0]
    assert build(tmp_path / "t.csv", tmp_path / "out", classes=classes).warnings == ()
    names = {row["id"]: row["label_name"] for row in records_table(tmp_path / "out")}
    assert names == {"0.jpg": "ant", "1.jpg": "bee", "2.jpg": "bee", "3.jpg": "cow"}


def test_an_append_mends_the_first_releases_counts(photos, tmp_path, monkeypatch):
    out = tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(staging, "count_classes", lambda rows: {0: len(rows)})
        build(photos("rust,scab", "1,1", "0,0"), out, label_type="vector")
    assert [each["records"] for each in description(out)["classes"]] == [2, 0]
    build(photos("rust,scab", "1,1", "0,0", "0,1"), out, label_type="vector", append=True)
    assert [each["records"] for each in description(out)["classes"]] == [1, 2]
