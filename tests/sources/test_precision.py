"""Warnings of what float32 loses, and float64, which loses nothing."""

import json
import shlex
import struct

import numpy as np
import pytest

import shardmill
from shardmill import DataError, Spec
from shardmill.features.precision import float32_loss
from shardmill.sources.loading import load_source

from support.builds import description
from support.builds import shardmill as command
from support.oracle import examples
from support.photos import manifest

TIMES = [1700000000.5, 1700000030.5]
WHEN = {"when": {"type": "number", "column": "t"}}
RANDOM = np.random.default_rng(0)


def table(folder, cells, header="image,T"):
    return manifest(folder / "list.csv", header, [(f"{n}.png", c) for n, c in enumerate(cells)])


@pytest.mark.parametrize(
    ("values", "evidence"),
    [
        (TIMES, "1700000000.5 and 1700000030.5 both become 1700000000.0"),
        ([0, 1000000.01, 1000000.02], "both become 1000000.0"),
        ([37.774929, 37.77493, -122.4], "37.774929 and 37.77493 both"),
        ([1.5, 16777217, np.nan], "16777217.0 becomes 16777216.0"),
        ([9.99, 123456789.25], "123456789.25 becomes 123456792.0"),
        (1.4e9 + RANDOM.random(50) * 3e8, "becomes"),
        (1e6 + RANDOM.random(500), "both become"),
    ],
)
def test_losses_that_matter(values, evidence):
    assert evidence in float32_loss(np.array(values))


@pytest.mark.parametrize(
    "values",
    [
        [0.1, 3.14159, np.nan, np.inf, 1.5e10, 6.02214076e23],
        [0.1, 0.3, 0.1 + 0.2],
        [np.nan],
        RANDOM.random(300_000),
        RANDOM.random(100_000).round(10),
        RANDOM.normal(1000, 1, 100_000),
        RANDOM.normal(0, 1e9, 1000),
        (RANDOM.random(10_000) * 5000).round(2),
    ],
)
def test_ordinary_rounding_is_no_loss(values):
    assert float32_loss(np.array(values)) is None


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        ([0.5, 1e40], {"columns": "t", "label_type": "none"}),
        (TIMES, {"columns": "all", "label_type": "none"}),
        (TIMES, {"features": WHEN, "label_type": "none"}),
        ([16777217, ""], {"features": WHEN, "label_type": "none"}),
        (TIMES, {"label_type": "float"}),
        (['"1700000000,5"', '"1700000030,5"'], {"label_type": "vector"}),
    ],
)
def test_the_advice_settles_the_warning_and_changes_no_label(tmp_path, cells, keys):
    source = str(table(tmp_path, cells))
    before = load_source(source, Spec(**keys))
    [warning] = before.warnings
    advised = shlex.split(warning.rpartition("--float64")[2])
    after = load_source(source, Spec(**keys, float64=advised))
    assert after.warnings == ()
    assert after.rows["label"] == before.rows["label"]
    assert [field.dtype for field in after.layout.fields].count("float64") == 1
    assert {f.key for f in after.layout.fields if f.dtype == "float32"} <= {"label"}


def test_a_stated_dtype_and_a_label_that_is_not_stored_get_no_warning(tmp_path):
    features = {"t": {"type": "number", "column": "t", "dtype": "float32"}}
    spec = Spec(features=features, label_type="float")
    assert load_source(str(table(tmp_path, TIMES)), spec).warnings == ()


def test_a_label_out_of_range_and_a_cell_that_is_no_number(tmp_path):
    [warning] = load_source(str(table(tmp_path, [1, 1e40])), Spec(label_type="float")).warnings
    assert "1e+40 is beyond float32's range" in warning
    with pytest.raises(DataError, match="row 2: 'T' is 'soon', which is not a float64"):
        load_source(str(table(tmp_path, [1, "soon"])), Spec(label_type="none", float64="t"))


def test_float64_is_exact_for_every_reader(tmp_path):
    values, out = [*TIMES, 1e300, np.nan], tmp_path / "out"
    words = "build", table(tmp_path, [*values[:3], "NA"], "image,t"), out, "--no-shuffle"
    words += "--columns", "t", "--label-type", "none", "--max-rejects", 1
    assert "give --float64 t\n" in command(*words).err
    stored_spec = description(out)["spec"]
    again = command(*words, "--float64", "t", "--overwrite")
    assert (again.status, "warning" in again.err) == (0, False)
    assert description(out)["spec"] == stored_spec and "float64" not in stored_spec
    assert command(*words, "--float64", "t", "--json").json["status"] == "up_to_date"

    assert [each["t"] for each in examples(out)] == [struct.pack("<d", each) for each in values]
    for records in (shardmill.open(out), shardmill.load(out).as_numpy_iterator()):
        read = np.array([record["t"] for record in records])
        np.testing.assert_array_equal(read, np.array(values), strict=True)
    assert command("inspect", out, "--json").json["first"][0]["features"]["t"] == TIMES[:1]
    assert command("verify", out).status == command("report", out).status == 0
    assert "float64" in (out / "report.html").read_text()
    assert command("export", "tfds", out).status == 0
    described = json.loads((out / "features.json").read_text())["featuresDict"]["features"]["t"]
    assert (described["tensor"]["dtype"], described["tensor"]["encoding"]) == ("float64", "bytes")
