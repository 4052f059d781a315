"""Columns of lists, and booleans as numbers."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill as api
from shardmill.errors import DataError, UsageError
from shardmill.model.samples import Sample
from shardmill.sources.loading import load_source
from shardmill.spec import Spec
from shardmill.tfrecord.example import encode_example, parse_example

from support import oracle
from support.builds import build, shard_bytes, shardmill
from support.photos import draw, write_image

COLUMNS = {
    "image": ["a.jpg", "b.jpg", "c.jpg"],
    "label": [0, 1, 0],
    "embedding": [[0.5, -1.25], [2.0, 3.0], [0.0, 0.125]],
    "tokens": [[7, -300, 2**40], [], None],
    "captions": [["un éléphant", ""], None, ["[unreadable]"]],
    "boxes": [[[1, 2, 3, 4], [5, 6, 7, 8]], [], [[9, 8, 7, 6]]],
    "one": [["x"], ["y"], ["z"]],
    "times": [[1700000000.5, 1700000030.5], [], [0.1]],
}
STORED = {key: [[] if v is None else v for v in COLUMNS[key]] for key in list(COLUMNS)[2:]}
OPTIONS = {"columns": "all", "float64": "times", "shuffle": False, "resize": 8}


def write_rows(path, columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
    else:
        path.write_text(
            json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows))
        )
    return str(path)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("lists")
    for at, name in enumerate(COLUMNS["image"]):
        write_image(root / name, draw(at))
    return root


@pytest.fixture(scope="module")
def out(root):
    [warning] = build(write_rows(root / "all.json", COLUMNS), root / "out", **OPTIONS).warnings
    assert "'boxes' seem to be pixel coordinates" in warning
    return root / "out"


@pytest.fixture
def lay_out(root):
    def lay_out(values, suffix=".jsonl", feature=None, **options):
        columns = {"image": COLUMNS["image"][: len(values)], "x": values}
        features = {"x": {"column": "x", **feature}} if feature else None
        spec = Spec(columns="x", label_type="none", features=features, **options)
        return load_source(write_rows(root / f"t{suffix}", columns), spec)

    return lay_out


def decoded(manifest):
    """Each row's `x` after a trip through an Example, or why the row is a reject."""
    [field] = (each for each in manifest.layout.fields if each.key == "x")
    layout = type(manifest.layout)((field,))
    values = []
    for row in manifest.rows.to_pylist():
        if not (value := row["detail"]):
            encoded, _ = layout.encode(Sample(row=row), Spec().image_settings)
            record = parse_example(encode_example(encoded.items()))
            assert layout.problem(record) is None
            value = np.asarray(field.feature.decode(field, record)).tolist()
        values.append(value)
    return field.describe_type(), values


def test_tensorflows_own_parser_finds_plain_lists(out):
    first, second, _ = oracle.examples(out)
    assert (first["embedding"], first["tokens"]) == ([0.5, -1.25], [7, -300, 2**40])
    assert (first["captions"], first["boxes"]) == (["un éléphant".encode(), b""], [*range(1, 9)])
    assert (second["tokens"], second["captions"], second["boxes"]) == ([], [], [])


def test_open_gives_the_lists_back(out):
    records = api.open(out)[:]
    assert {key: [np.asarray(r[key]).tolist() for r in records] for key in STORED} == STORED
    assert (records[1]["boxes"].shape, records[0]["embedding"].dtype) == ((0, 4), np.float32)


def test_load_batches_fixed_lists_densely_and_others_as_ragged(out):
    [batch] = api.load(out, batch_size=3)
    assert batch["embedding"].numpy().tolist() == STORED["embedding"]
    assert batch["one"].numpy().tolist() == [[b"x"], [b"y"], [b"z"]]
    for key in ("tokens", "boxes", "times"):
        assert batch[key].to_list() == STORED[key]
    assert batch["captions"].to_list() == [[t.encode() for t in row] for row in STORED["captions"]]
    assert batch["image"].numpy().shape == (3, 8, 8, 3)
    [(_, labels)] = api.load(out, batch_size=3, supervised=True)
    assert labels.numpy().tolist() == COLUMNS["label"]


def test_the_other_commands_take_them(out):
    for command in (["verify"], ["inspect"], ["report"], ["export", "tfds"]):
        assert (outcome := shardmill(*command, out)).status == 0, outcome.err
    assert "<code>embedding</code>" in (out / "report.html").read_text().split("Array values")[1]
    described = json.loads((out / "features.json").read_text())["featuresDict"]["features"]
    expected = {"shape": {"dimensions": ["-1"]}, "dtype": "string", "encoding": "none"}
    assert described["captions"]["tensor"] == expected


def test_parquet_gives_the_same_bytes_and_a_changed_item_is_noticed(root, out):
    build(write_rows(root / "all.parquet", COLUMNS), root / "again", **OPTIONS)
    assert shard_bytes(root / "again") == shard_bytes(out)
    changed = COLUMNS | {"captions": [["un éléphant"], None, ["[unreadable]"]]}
    with pytest.raises(DataError, match=r"1 row is changed: a\.jpg"):
        build(write_rows(root / "all.parquet", changed), root / "again", **OPTIONS)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize(
    ("values", "feature", "expected"),
    [
        ([[1, None], [2, 3]], None, ("float32 2", [[1.0, np.nan], [2.0, 3.0]])),
        ([["007", None], ["8"]], None, ("string ?", [["007", ""], ["8"]])),
        ([[], None], None, ("string ?", [[], []])),
        ([[[[1], [2]]], [[[3], [4]]]], None, ("int64 1x2x1", [[[[1], [2]]], [[[3], [4]]]])),
        ([[1, 2], [3, 4]], {"shape": [None]}, ("int64 ?", [[1, 2], [3, 4]])),
        ([[1, 2], None], {"shape": [2]}, ("int64 2", [[1, 2], "x has a length of 0, not 2"])),
        (
            [[2.0], [2.5]],
            {"dtype": "int64"},
            ("int64 1", [[2], "x holds 2.5, which is not a valid int64"]),
        ),
        ([[True, False]], {"dtype": "int64"}, ("int64 2", [[1, 0]])),
        ([[1, 2]], {"dtype": "string"}, ("string 2", [["1", "2"]])),
    ],
)
def test_types_and_shapes(lay_out, suffix, values, feature, expected):
    manifest = lay_out(values, suffix, feature and {"type": "list", **feature})
    assert (repr(decoded(manifest)), manifest.warnings) == (repr(expected), ())


def test_precision_is_warned_of_only_where_it_matters(lay_out):
    embeddings = np.random.default_rng(0).normal(size=(3, 768)).tolist()
    assert lay_out(embeddings).warnings == ()
    assert lay_out(np.round(embeddings, 8).tolist()).warnings == ()
    assert "give --float64 x" in lay_out(COLUMNS["times"]).warnings[0]
    exact = lay_out(COLUMNS["times"], float64="x")
    assert (decoded(exact), exact.warnings) == (("float64 ?", COLUMNS["times"]), ())


def test_a_word_among_numbers_is_warned_of_until_the_dtype_is_stated(lay_out):
    values = [[1, 2], [3, "four"]]
    assert "because of 'four' (for b.jpg)" in lay_out(values).warnings[0]
    stated = lay_out(values, feature={"type": "list", "dtype": "int64"})
    assert decoded(stated)[1] == [[1, 2], "x holds 'four', which is not a valid int64"]
    assert stated.warnings == ()


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_what_is_no_tensor_is_refused(lay_out, suffix):
    with pytest.raises(DataError, match=r"row 2: 'x' holds a list of 3 inside .* first such has 2"):
        lay_out([[[1, 2]], [[1, 2], [1, 2, 3]]], suffix)
    with pytest.raises(DataError, match=r"'x' holds lists of (JSON objects|struct)"):
        lay_out([[{"left": 1}]], suffix)
    with pytest.raises(UsageError, match=r"Store it with \{type: list, column: x\}"):
        lay_out([[1]], suffix, {"type": "number"})
    with pytest.raises(UsageError, match="holds none"):
        lay_out([1], suffix, {"type": "list"})


def test_a_further_source_without_the_column_has_empty_lists(lay_out, root):
    (root / "test.csv").write_text("image\nc.jpg\n")
    manifest = lay_out([[0.5, 1.5]], ".parquet", source={"test": root / "test.csv"})
    assert decoded(manifest) == ("float32 ?", [[0.5, 1.5], []])


def test_a_text_feature_still_joins_a_list(lay_out):
    assert decoded(lay_out([["a", "b"]], feature={"type": "text"})) == ("string", ["a\x1eb"])


@pytest.mark.parametrize(
    ("values", "suffix", "expected"),
    [
        ([True, False], ".json", ("int64", [1, 0])),
        ([True, False], ".parquet", ("int64", [1, 0])),
        (["YES", "no", "False"], ".jsonl", ("int64", [1, 0, 0])),
        (["y", "n", "NA"], ".jsonl", ("float32", [1.0, 0.0, np.nan])),
        ([True, None], ".parquet", ("float32", [1.0, np.nan])),
    ],
)
def test_booleans_are_numbers_on_request(lay_out, values, suffix, expected):
    assert decoded(lay_out(values, suffix))[0] == "string"
    manifest = lay_out(values, suffix, {"type": "number"})
    assert (repr(decoded(manifest)), manifest.warnings) == (repr(expected), ())
    exact = decoded(lay_out(values, suffix, float64="x"))
    assert repr(exact) == repr(("float64", [float(each) for each in expected[1]]))


def test_no_is_not_zero_among_other_numbers(lay_out):
    with pytest.raises(DataError, match="x is 'no', which is not a valid float32"):
        decoded(lay_out(["no", 25], feature={"type": "number"}))
