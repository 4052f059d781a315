"""A glob of table files is one table."""

import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import DataError, spill
from shardmill.tables import formats


@pytest.fixture
def parts(desk):
    desk.touch(*(f"{name}.jpg" for name in "abcdef"))

    def read(files, **options):
        for name, content in files.items():
            desk.write(f"part-{name}", content)
        return desk.read("part-*", **options)

    return read


@pytest.mark.parametrize("held_bytes", [0, 1 << 20])
def test_files_of_every_format_follow_one_another(desk, parts, monkeypatch, held_bytes):
    monkeypatch.setattr(spill, "_HELD_BYTES", held_bytes)
    pq.write_table(pa.table({"image": ["d.jpg"], "label": [4]}), desk.root / "part-3.parquet")
    found = parts(
        {
            "1.csv": "Label;Image\n1;a.jpg\n2;b.jpg\n",
            "2.jsonl": '{"image": "c.jpg", "label": 3}\n',
            "4.txt": "e.jpg 5\nf.jpg 6\n",
        }
    )
    assert found.rows["id"].to_pylist() == [f"{name}.jpg" for name in "abcdef"]
    assert found.rows["label"].to_pylist() == [1, 2, 3, 4, 5, 6]
    assert not found.warnings


def test_files_are_read_at_once_and_keep_their_order(parts, monkeypatch):
    second_is_read, read_table = threading.Event(), formats.read_table

    def second_first(file):
        if not file.head and file.location.endswith("1.csv"):
            assert second_is_read.wait(60)
        table = read_table(file)
        if file.location.endswith("2.csv"):
            second_is_read.set()
        return table

    monkeypatch.setattr(formats, "read_table", second_first)
    found = parts({"1.csv": "One\nimage,label\na.jpg,x\n", "2.csv": "Two\nimage,label\nb.jpg,y\n"})
    assert found.rows["id"].to_pylist() == ["a.jpg", "b.jpg"]
    assert [note[-5:] for note in found.notes if "title" in note] == ["'One'", "'Two'"]


def test_the_first_fault_is_named_with_its_file_and_line(parts):
    files = {f"{at}.csv": "image,label\na.jpg,x\nb.jpg,y\nc.jpg,y,z\n" for at in range(2, 9)}
    with pytest.raises(DataError, match=r"part-2\.csv, line 4: 3 cells"):
        parts({"1.csv": "image,label\na.jpg,x\n"} | files)


def test_a_bad_cell_is_placed_in_its_own_file(parts):
    files = {"1.csv": "image,f\na.jpg,0\n", "2.csv": "image,f\nb.jpg,1\nc.jpg,x\n"}
    with pytest.raises(DataError, match=r"part-2\.csv, row 2: the fold in 'f' is 'x'"):
        parts(files, fold_column="f")


def test_a_column_without_any_fold_is_no_fault_of_one_row(parts):
    files = {"1.csv": "image,f\na.jpg,\n", "2.csv": "image,f\nb.jpg,\n"}
    with pytest.raises(DataError, match="has no folds: its column 'f' is empty"):
        parts(files, fold_column="f")


@pytest.mark.parametrize("content", ["", "image,label\n"])
def test_an_empty_part_is_refused(parts, content):
    with pytest.raises(DataError, match=r"part-2\.csv has no rows"):
        parts({"1.csv": "image,label\na.jpg,x\n", "2.csv": content})


@pytest.mark.parametrize(("typed", "text"), [(1.125, "1,5"), (["cat", "dog"], "cat|dog")])
def test_text_is_not_mixed_with_what_it_could_spell_otherwise(desk, parts, typed, text):
    pq.write_table(pa.table({"image": ["b.jpg"], "label": [typed]}), desk.root / "part-2.parquet")
    with pytest.raises(DataError, match=r"'label' is string in .*1\.csv and .* in .*2\.parquet"):
        parts({"1.csv": f"image;label\na.jpg;{text}\n"})


def test_spellings_are_matched_also_if_the_first_file_lacks_the_column(parts):
    files = {"1.csv": "image\na.jpg\n", "2.csv": "image,Site\nb.jpg,7\n"}
    found = parts(files | {"3.csv": "image,site\nc.jpg,7\n"}, group=["site"], label_type="none")
    assert found.rows["group"].to_pylist()[1:] == ["7", "7"]


def test_a_column_that_a_file_lacks_is_pointed_out_if_it_is_used(parts):
    files = {"1.csv": "image,label,site\na.jpg,x,1\n", "2.csv": "image,label\nb.jpg,x\n"}
    assert not parts(files).warnings
    [warning] = parts(files, group=["site"]).warnings
    assert "no column 'site'" in warning
    assert "part-2.csv" in warning


def test_a_test_set_may_lack_its_labels(parts):
    found = parts({"train.csv": "image,label\na.jpg,x\n", "test.csv": "image\nb.jpg\n"})
    assert found.rows["split"].to_pylist() == ["train", "test"]
    assert not found.warnings


def test_a_file_in_which_no_cell_happens_to_be_a_list(parts):
    files = {
        "1.jsonl": '{"image": "a.jpg", "label": ["x", "y"]}\n{"image": "b.jpg", "label": ["y"]}\n',
        "2.jsonl": '{"image": "c.jpg", "label": "x"}\n{"image": "d.jpg", "label": null}\n',
    }
    assert parts(files, label_type="multi").rows["label"].to_pylist() == [[0, 1], [1], [0], []]
