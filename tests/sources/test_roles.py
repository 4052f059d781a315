"""What a source gives when the build has a user's function."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import DataError, Spec, UsageError
from shardmill.model.columns import CELL
from shardmill.sources.loading import check_source, load_source, spec_for

TRANSFORM, DECODER = frozenset({"transform"}), frozenset({"decoder"})
TABLE = "image,label,x,gain,code\na.jpg,cat,3,0.5,007\nb.jpg,dog,4,,008\n"


def load(source, roles, /, **keys):
    check_source(str(source), Spec(**keys), roles=roles)
    return load_source(str(source), Spec(**keys), roles=roles)


def cells_of(manifest):
    columns = manifest.rows.to_pydict().items()
    return {name.removeprefix(CELL): each for name, each in columns if name.startswith(CELL)}


@pytest.mark.parametrize("roles", [TRANSFORM, DECODER])
def test_every_cell_is_kept_and_none_is_stored(desk, roles):
    desk.touch("a.jpg", "b.jpg")
    table, join = desk.write("t.csv", TABLE), desk.write("j.csv", "image,site\nb,y\na,x\n")
    manifest, plain = load(table, roles, join=join), load(table, frozenset(), join=join)
    np.testing.assert_equal(
        cells_of(manifest),
        {
            "image": ["a.jpg", "b.jpg"],
            "label": ["cat", "dog"],
            "x": [3, 4],
            "gain": [0.5, np.nan],
            "code": ["007", "008"],
            "site": ["x", "y"],
        },
    )
    assert manifest.rows[CELL + "x"].type == pa.int64()
    assert cells_of(plain) == {}
    assert (manifest.layout, manifest.warnings) == (plain.layout, plain.warnings)


def test_a_folder_has_no_cells_and_a_further_source_has_empty_ones(desk):
    desk.touch("train/cat/1.jpg", "test/2.jpg")
    manifest = load(desk.root / "train", TRANSFORM, source={"test": desk.root / "test"})
    assert cells_of(manifest) == {}
    (table := desk.root / "train/t.csv").write_text("image,note\ncat/1.jpg,fine\n")
    manifest = load(table, TRANSFORM, source={"test": desk.root / "test"})
    assert cells_of(manifest) == {"image": ["cat/1.jpg", "2.jpg"], "note": ["fine", ""]}


def test_a_column_that_could_not_be_stored_is_text_or_left_out(desk):
    desk.touch("a.jpg")
    columns = {
        "image": ["a.jpg"],
        "box": [[1, 2.5]],
        "day": [datetime.date(2020, 1, 2)],
        "huge": pa.array([2**64 - 1], pa.uint64()),
        "nothing": pa.nulls(1),
        "raw": [b"\xff"],
        "nested": [{"a": 1}],
        "objects": [[{"a": 1}]],
    }
    pq.write_table(pa.table(columns), desk.root / "t.parquet")
    manifest = load(desk.root / "t.parquet", TRANSFORM, label_type="none")
    assert cells_of(manifest) == {
        "image": ["a.jpg"],
        "box": ["1|2.5"],
        "day": ["2020-01-02"],
        "huge": [str(2**64 - 1)],
        "nothing": [""],
    }
    assert sum("neither text nor numbers" in note for note in manifest.notes) == 3
    doubtful = desk.write("t.csv", "image;label;weight\na.jpg;cat;1.234\n")
    assert cells_of(load(doubtful, TRANSFORM))["weight"] == ["1.234"]


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [(",3,", ",5,", [True, False]), ("gain", "gait", [True, True]), (",", ";", [False, False])],
    ids=["cell", "name", "separator"],
)
def test_a_row_changes_with_what_the_function_may_read(desk, old, new, differs):
    desk.touch("a.jpg", "b.jpg")
    tables = desk.write("1.csv", TABLE), desk.write("2.csv", TABLE.replace(old, new))
    for roles, expected in ((TRANSFORM, differs), (frozenset(), [False, False])):
        before, after = (load(each, roles).rows["row_digest"].to_numpy() for each in tables)
        assert (before != after).tolist() == expected


@pytest.mark.parametrize("role", ["transform", "decoder"])
@pytest.mark.parametrize("read", [check_source, load_source])
def test_arrays_are_refused(desk, read, role):
    np.savez(source := str(desk.root / "a.npz"), x=np.arange(3))
    with pytest.raises(UsageError, match=rf"--{role} is for images, and .*a\.npz holds arrays"):
        read(source, Spec(), roles=frozenset({role}))


def test_a_sources_defaults_may_be_filled_in_twice():
    spec = spec_for("/not/yet/a.npz", Spec(shuffle=True))
    assert (spec.gzip, spec.shuffle) == (True, True)
    assert spec_for("/not/yet/a.npz", spec) == spec


def test_a_decoder_gets_every_file_that_is_no_document(desk):
    images = ["a/1.2.840", "a/1.DCM", "a/IM0001", "b/2.nef", "b/3.jpg", "b/license_plate.odd"]
    others = ["README", "LICENSE", "a/.DS_Store", "a/notes.TXT", "b/2.xmp", "l.csv.gz", "b/3.json"]
    desk.touch(*images, *others)
    manifest = load(desk.root, DECODER)
    assert manifest.rows["id"].to_pylist() == images
    assert "skipped 7 files" in manifest.notes[0]
    assert load(desk.root, TRANSFORM).rows["id"].to_pylist() == ["b/3.jpg"]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("d/x.dcm", "d/x.dcm"),
        ("d\\x.odd", "d/x.odd"),
        ("x", "x.odd"),
        ("x", "x.nii.gz"),
        ("IM0001", "IM0001"),
        ("1.2.840", "1.2.840.dcm"),
    ],
)
def test_a_table_names_a_decoders_files(desk, name, file):
    path, _ = desk.touch(file, "x.json")
    rows = load(desk.write("t.csv", f"id,label\n{name},cat\n"), DECODER).rows
    assert (rows["id"].to_pylist(), rows["path"].to_pylist()) == ([name], [path])


def test_an_id_is_never_taken_for_another_file(desk):
    desk.touch("a.dcm", "1.2.840.5")
    table = desk.write("t.csv", "id,label\na,x\n1.2.840,y\n")
    assert load(table, DECODER).rows["path"][1].as_py() == f"{desk.root}/1.2.840"
    with pytest.raises(UsageError, match="found none of the 2 files"):
        load(table, TRANSFORM)
    desk.touch("a.png")
    with pytest.raises(DataError, match="'a' matches several files"):
        load(table, DECODER)


@pytest.mark.parametrize(
    "content",
    ["cat,a.dcm\ndog,b.nef\n", "a.dcm cat\nb.nef dog\n", "scan,kind\na.dcm,cat\nb.nef,dog"],
)
def test_a_decoders_files_show_which_column_is_which(desk, content):
    files = desk.touch("a.dcm", "b.nef")
    rows = load(desk.write("table", content), DECODER).rows
    assert (rows["path"].to_pylist(), rows["label_name"].to_pylist()) == (files, ["cat", "dog"])


def test_one_file_for_a_decoder(desk):
    [path] = desk.touch("scan.dcm")
    assert load(path, DECODER, label=2).rows["path"].to_pylist() == [path]
