"""One .npy file a sample: which sources are read so, and what becomes of each file."""

import io
import pickle
import re

import numpy as np
import pytest
import tensorflow as tf

import shardmill
from shardmill import DataError, Spec, UsageError
from shardmill.errors import BadRowError
from shardmill.model import npy
from shardmill.model.fetch import load_rows
from shardmill.sources.loading import check_source, load_source
from shardmill.splits.assign import assign_splits

from support import builds
from support.builds import build, description
from support.oracle import examples
from support.photos import draw, write_image
from support.public_data import public_data

PLAIN = np.zeros((4, 3), "f4")


def saved(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def save(desk, names, values=PLAIN):
    return [desk.write(f"{name}.npy", saved(values)) for name in names]


def load(desk, name="", **options):
    source, spec = str(desk.root / name), Spec(**options)
    check_source(source, spec)
    return load_source(source, spec)


def types(manifest):
    return {field.key: field.describe_type() for field in manifest.layout.fields}


def stored(manifest, key="array"):
    """Each row's bytes under a key, or its reject, by its id."""
    found = {}
    for sample in load_rows(manifest.rows.to_pylist(), manifest.blobs):
        try:
            value = sample.reject or manifest.layout.encode(sample, None)[0][key]
        except BadRowError as error:
            value = error
        found[sample.row["id"]] = value
    return found


def test_class_folders_give_the_splits_and_classes_that_images_would(desk):
    names = [f"{split}/{kind}/{n}" for split in ("train", "valid") for kind in "ab" for n in "01"]
    save(desk, [f"arrays/{name}" for name in names])
    desk.touch("arrays/plot.png", *(f"images/{name}.jpg" for name in names))
    arrays, images = load(desk, "arrays"), load(desk, "images")
    columns = ["split", "label", "label_name"]
    assert arrays.rows.select(columns) == images.rows.select(columns)
    assert types(arrays) == {"array": "float32 4x3", "id": "string", "label": "int64"}
    assert arrays.warnings == ()


@pytest.mark.parametrize(
    ("names", "records", "warning"),
    [
        (["sample_000", "sample_001"], 2, None),
        (["1", "2", "3"], 3, None),
        (["cat_001", "cat_002", "dog_001"], 3, None),
        ([f"{n * 7919:x}e1" for n in range(25)], 25, None),
        (["img_000", "img_001", "img_002", "mask_000"], 4, "'mask_000.npy'"),
        (["w/w_1", "y/y_1"], 2, None),
        (["x/1", "y/1"], 2, "treated as classes"),
        (["x", "y"], None, None),
        (["x1", "x2"], None, None),
        (["x1", "x2", "x3", "y"], None, None),
        ([*(f"f{n}" for n in range(120)), "target"], None, None),
        (["t850", "z500", "u10"], None, "--array-shape 4,3"),
        ([f"band_{n:03d}" for n in range(30)], None, "--array-shape 4,3"),
        (["mean", *(f"cat/{n}" for n in range(10))], None, "'cat/0.npy'"),
    ],
)
def test_names_tell_samples_from_the_keys_of_a_record(desk, names, records, warning):
    save(desk, names)
    manifest = load(desk)
    assert (len(manifest.rows), "array" in types(manifest)) == (records or 4, bool(records))
    assert [warning in text for text in manifest.warnings] == [True] * bool(warning)


def test_either_advice_settles_doubtful_names(desk):
    save(desk, names := ["t850", "z500", "u10"])
    samples = load(desk, array_shape="4,3")
    keys = load(desk, features={name: {"type": "array"} for name in names})
    assert (len(samples.rows), len(keys.rows), samples.warnings + keys.warnings) == (3, 4, ())


def test_a_folder_of_whole_arrays_for_each_split_is_not_taken_for_samples(desk):
    save(desk, ["train/x", "train/y", "test/x", "test/y"])
    with pytest.raises(DataError, match="--source test=FOLDER"):
        load(desk)
    assert len(load(desk, "train", source={"test": desk.root / "test"}).rows) == 8


@pytest.mark.parametrize("glob", ["*.npy", "**/*.npy", "part-?.npz"])
def test_a_glob_of_arrays_is_refused_with_what_to_give_instead(desk, glob):
    save(desk, ["0", "1"])
    np.savez(desk.root / "part-0.npz", x=PLAIN)
    with pytest.raises(UsageError, match=r"is a glob, .* a folder of \.npy files, or a table"):
        load(desk, glob)


def test_the_refusal_of_unequal_files_leads_to_samples(desk):
    save(desk, ["chair"]), save(desk, ["lamp"], PLAIN[:2])
    with pytest.raises(DataError, match=r"differ in length.*give --array-shape any,3"):
        load(desk)
    assert types(load(desk, array_shape="any,3"))["array"] == "float32 ?x3"


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("path,label\nd/a.npy,x\nd/b.npy,y\n", {}),
        ("id,mel,label\n1,d/a.npy,x\n2,d/b.npy,y\n", {}),
        ("x,d/a.npy\ny,d/b.npy\n", {}),
        ("d/a.npy x\nd/b.npy y\n", {}),
        ("id,target\na,x\nb,y\n", {"images": "d"}),
        ("id,target\na,x\nb,y\n", {"image_template": "d/{id}.npy"}),
        ("image,mel,label\n1.jpg,d/a.npy,x\n2.jpg,d/b.npy,y\n", {"image_column": "mel"}),
    ],
)
def test_a_table_names_arrays_as_it_does_images(desk, monkeypatch, table, options):
    files = save(desk, ["d/a", "d/b"])
    desk.write("t.csv", table)
    monkeypatch.chdir(desk.root)
    manifest = load(desk, "t.csv", **options)
    assert manifest.rows.select(["path", "label_name"]).to_pydict() == {
        "path": files,
        "label_name": ["x", "y"],
    }
    assert (list(stored(manifest).values()), manifest.warnings) == ([PLAIN.tobytes()] * 2, ())


@pytest.mark.parametrize("name", ["a.jpg", "a"])
def test_images_stay_images_beside_arrays(desk, name):
    save(desk, ["depth/a"]), desk.touch("a.jpg")
    desk.write("t.csv", f"id,depth,label\n{name},depth/a.npy,x\n")
    assert "image" in types(load(desk, "t.csv"))
    assert "image" in types(load(desk))


def test_columns_groups_and_rows_of_one_file_work_as_for_images(desk):
    save(desk, map(str, range(12)))
    lines = "".join(f"{n % 12}.npy,{n % 2},p{n // 2},{n}\n" for n in range(24))
    desk.write("t.csv", f"file,label,patient,age\n{lines}")
    options = {"folds": 3, "group": "patient", "columns": "age"}
    manifest = load(desk, "t.csv", **options)
    folds = assign_splits(manifest, Spec(**options)).rows["fold"].to_pylist()
    assert (set(folds), folds[::2], folds[:12]) == ({0, 1, 2}, folds[1::2], folds[12:])
    assert types(manifest)["age"] == "int64"


def test_a_further_source_must_hold_the_same_kind(desk):
    save(desk, ["a/cat/0", "test/one", "test/two"]), desk.touch("photos/0.jpg")
    np.savez(desk.root / "rows.npz", x=PLAIN)
    rows = load(desk, "a", source={"test": desk.root / "test"}).rows
    assert rows["label"].to_pylist() == [0, -1, -1]
    with pytest.raises(DataError, match=r"photos holds no \.npy files"):
        load(desk, "a", source={"test": desk.root / "photos"})
    with pytest.raises(UsageError, match="has a row for each record"):
        load(desk, "a", source={"test": desk.root / "rows.npz"})
    with pytest.raises(UsageError, match="holds no arrays like those of"):
        load(desk, "rows.npz", source={"test": desk.root / "a"})


def test_image_options_are_never_ignored(desk):
    save(desk, ["cat/0", "dog/0"])
    with pytest.raises(UsageError, match="--resize is for images"):
        load(desk, resize=8)
    assert "--channels is for images" in load(desk, channels=1).warnings[0]
    with pytest.raises(UsageError, match="--array-shape is for a source with one"):
        load(desk, "cat/0.npy", array_shape="3")
    decoded = load_source(str(desk.root), Spec(resize=8), roles=frozenset({"decoder"}))
    assert "image" in types(decoded)


@pytest.mark.parametrize(
    "values",
    [
        np.asfortranarray(np.arange(24, dtype=">f8").reshape(2, 3, 4)) / 7,
        np.array([[True, False]]),
        np.array([np.nan, -0.0, 65504], ">f2"),
        np.array(2**63 + 1, ">u8"),
        np.zeros((0, 3), "i2"),
    ],
)
def test_every_form_of_file_keeps_its_values(desk, values):
    save(desk, ["cat/0"], values)
    manifest = load(desk)
    field, [data] = manifest.layout.fields[0], stored(manifest).values()
    assert data == values.astype(values.dtype.newbyteorder("<")).tobytes()
    record = {"array": [data]}
    tensor = field.feature.decode_tensor(field, {"array": tf.constant(data)}, tf)
    for found in (field.feature.decode(field, record), np.asarray(tensor)):
        np.testing.assert_array_equal(found, values.astype(values.dtype.name), strict=True)
    assert field.feature.check(field, record) is None


def test_public_files_keep_their_values():
    for path in public_data("arrays").rglob("*.npy"):
        np.testing.assert_array_equal(
            npy.read_sample(path.read_bytes()), np.load(path), strict=True
        )


def test_planning_samples_the_files_and_each_odd_one_is_a_reject(desk, monkeypatch):
    odd = {
        1: (saved(PLAIN[:2]), "bad_value", "give --array-shape any,3"),
        2: (saved(PLAIN.T), "bad_value", "give --array-shape any,any"),
        4: (saved(PLAIN.view("i4")), "bad_value", "is int32, and the others are float32"),
        5: (saved(PLAIN.ravel()), "bad_value", "one number of axes"),
        7: (saved(np.array([{}])), "unsupported", "is an object array"),
        8: (saved(np.array(["a"])), "unsupported", "dtype <U1"),
        10: (saved(PLAIN)[:-1], "truncated", "is cut short"),
        11: (saved(PLAIN) * 2, "corrupt", "bytes after its array"),
        0: (b"", "empty", "no bytes"),
        3: (b"text", "corrupt", "is not a NumPy array"),
    }
    for n in range(200):
        desk.write(f"cat/{n:03d}.npy", odd[n][0] if n in odd else saved(PLAIN))
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("it was unpickled"))
    opened, header_of = set(), npy._header_or_fault
    monkeypatch.setattr(npy, "_header_or_fault", lambda path: opened.add(path) or header_of(path))
    manifest = load(desk)
    assert (len(opened), types(manifest)["array"]) == (64, "float32 4x3")
    for n, value in enumerate(stored(manifest).values()):
        if n in odd:
            assert (value.reason, odd[n][2] in value.detail) == (odd[n][1], True), value
        else:
            assert value == PLAIN.tobytes()
    assert stored(load(desk, array_shape="any,3"))["cat/001.npy"] == PLAIN[:2].tobytes()


def test_a_lone_odd_shape_warns_and_both_answers_settle_it(desk):
    save(desk, [f"cat/{n}" for n in range(9)]), save(desk, ["dog/odd"], PLAIN[:2])
    [warning] = load(desk).warnings
    varying, fixed = (
        load(desk, array_shape=shape) for shape in re.findall(r"--array-shape (\S+\d)", warning)
    )
    assert varying.warnings + fixed.warnings == ()
    assert stored(varying)["dog/odd.npy"] == PLAIN[:2].tobytes()
    assert stored(fixed)["dog/odd.npy"].reason == "bad_value"


def test_several_arrays_a_row(desk):
    save(desk, ["a"]), save(desk, ["b"], np.arange(2))
    desk.write("t.csv", "noisy,clean\na.npy,b.npy\n")
    [warning] = load(desk, "t.csv", image_column="noisy", label_type="none").warnings
    assert "{type: array, column: clean}" in warning
    features = {
        "x": {"type": "array", "column": "noisy"},
        "out_y": {"type": "array", "column": "clean"},
    }
    manifest = load(desk, "t.csv", features=features)
    assert (types(manifest), manifest.warnings) == ({"x": "float32 4x3", "out_y": "int64 2"}, ())
    assert stored(manifest, "out_y") == {"a.npy": np.arange(2).tobytes()}


def test_varying_shapes_come_back_from_every_reader(desk):
    random, source, out = np.random.default_rng(0), desk.root / "in", desk.root / "out"
    shapes = [(5, 2, 3), (0, 2, 4), (1, 2, 1), (7, 2, 3)]
    arrays = {f"{'ab'[n % 2]}/{n}.npy": random.random(shape) for n, shape in enumerate(shapes)}
    for name, values in arrays.items():
        desk.write(f"in/{name}", saved(np.asfortranarray(values)))
    desk.write("in/b/copy.npy", (source / "b/3.npy").read_bytes())
    result = build(source, out, duplicates="drop")
    assert (result.records, result.warnings) == (4, ())

    # Alone, the new file would suggest a fixed shape.
    arrays["a/new.npy"] = random.random((9, 2, 9))
    desk.write("later/a/new.npy", saved(arrays["a/new.npy"]))
    assert build(desk.root / "later", out, append=True).records == 5

    records = examples(out)
    assert sorted(record["id"].decode() for record in records) == sorted(arrays)
    for plain, tensors, opened in zip(
        records, shardmill.load(out), shardmill.open(out), strict=True
    ):
        parsed = tf.reshape(tf.io.decode_raw(plain["array"], tf.float64), plain["array_shape"])
        for found in (parsed.numpy(), tensors["array"].numpy(), opened["array"]):
            np.testing.assert_array_equal(found, arrays[opened["id"]], strict=True)
    with pytest.raises(UsageError, match="padded_batch"):
        shardmill.load(out, batch_size=5)
    [(batch, labels)] = shardmill.load(out, supervised=True).padded_batch(5)
    assert (batch.shape, sorted(labels.numpy())) == ((5, 9, 2, 9), [0, 0, 0, 1, 1])
    assert builds.shardmill("verify", out).status == 0


@pytest.mark.parametrize(("shape", "words"), [([3, 3], "48 bytes, not 36"), ([3, 4], "says ?x3")])
def test_verify_holds_the_data_to_its_stored_shape(desk, shape, words):
    save(desk, ["cat/0"])
    field = load(desk, array_shape="any,3").layout.fields[0]
    record = {"array": [PLAIN.tobytes()], "array_shape": np.array(shape)}
    assert words in field.feature.check(field, record)


def test_an_array_beside_an_image(desk):
    depths = [np.full((n + 1, 2), n / 3, "f2") for n in range(2)]
    for n, depth in enumerate(depths):
        write_image(desk.root / f"{n}.jpg", draw(n)), save(desk, [n], depth)
    table, out = desk.write("t.csv", "image,depth\n0.jpg,0.npy\n1.jpg,1.npy\n"), desk.root / "out"
    features = {"image": {"type": "image"}, "out_depth": {"type": "array", "column": "depth"}}
    build(table, out, features=features, shuffle=False)
    assert description(out)["features"]["out_depth"]["shape"] == [None, 2]
    for (image, depth), expected in zip(shardmill.open(out, supervised=True), depths, strict=True):
        assert image.shape[2] == 3
        np.testing.assert_array_equal(depth, expected, strict=True)
