import gzip
import pickle
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

from shardmill import DataError, UsageError, load, mirror, write_arrays

from support.builds import build, description, shard_bytes, shard_files, shardmill
from support.oracle import examples
from support.public_data import public_data

DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16 >i2 >u8 >f2 >f4 >c16"


def every_dtype(rows=7):
    random, arrays = np.random.default_rng(0), {}
    for index, code in enumerate(DTYPES.split()):
        dtype = np.dtype(code)
        values = np.frombuffer(random.bytes(rows * 6 * dtype.itemsize), dtype).reshape(rows, 2, 3)
        values = random.random(values.shape) > 0.5 if code == "?" else values.copy()
        values[:, 1, 2] = 0  # rows that end in zero bytes
        if dtype.kind in "fc":
            values[0, 0] = np.nan, np.inf, -0.0
        arrays[f"a{index:02d}"] = np.asfortranarray(values) if index % 2 else values
    return arrays | {"out_scalar": np.arange(rows, dtype=">i4"), "empty": np.zeros((rows, 0), "f4")}


def raw(values):
    return np.asarray(values).astype(np.asarray(values).dtype.newbyteorder("<")).tobytes()


def assert_holds(out, arrays):
    """Both for plain TensorFlow and for `load`, bit for bit."""
    keys = {name: tf.io.FixedLenFeature([], tf.string) for name in arrays}
    files = tf.data.TFRecordDataset(list(map(str, shard_files(out))), "GZIP")
    records = [tf.io.parse_single_example(each, keys) for each in files]
    loaded = list(load(out).as_numpy_iterator())
    for name, values in arrays.items():
        assert [record[name].numpy() for record in records] == [
            raw(values[i : i + 1]) for i in range(len(values))
        ]
        found = np.stack([record[name] for record in loaded])
        assert (found.shape, found.dtype.name, raw(found)) == (
            values.shape,
            values.dtype.name,
            raw(values),
        )


def test_every_dtype_and_every_form_of_source_gives_the_same_exact_records(tmp_path):
    arrays = every_dtype()
    np.savez(tmp_path / "stored.npz", **arrays)
    np.savez_compressed(tmp_path / "deflated.npz", **arrays)
    (tmp_path / "folder").mkdir()
    for name, values in arrays.items():
        np.save(tmp_path / "folder" / name, values)
    build(arrays, tmp_path / "out")
    assert_holds(tmp_path / "out", arrays)
    for name in ("stored.npz", "deflated.npz", "folder"):
        assert shardmill("build", tmp_path / name, tmp_path / f"out-{name}").status == 0
        assert shard_bytes(tmp_path / f"out-{name}") == shard_bytes(tmp_path / "out")

    assert write_arrays(tmp_path / "one file", arrays) == 7
    [shard] = shard_bytes(tmp_path / "out").values()
    assert gzip.decompress((tmp_path / "one file").read_bytes()) == gzip.decompress(shard)


def test_public_files_round_trip(tmp_path):
    by_length = {}
    for path in sorted(public_data("arrays").rglob("*.npy")):
        if shape := np.load(path).shape:
            by_length.setdefault(shape[0], []).append(path)
        else:
            assert "is a scalar" in shardmill("build", path, tmp_path / "scalar").err
    for length, files in by_length.items():
        (tmp_path / str(length)).mkdir()
        for path in files:
            (tmp_path / str(length) / path.name).symlink_to(path)
        build(tmp_path / str(length), tmp_path / f"out{length}")
        assert_holds(tmp_path / f"out{length}", {path.stem: np.load(path) for path in files})


def test_arrays_share_splits_shuffle_and_shards_with_images(tmp_path):
    x = np.arange(60, dtype="i8")
    names = np.array([f"é{number}" for number in x])
    np.savez_compressed(tmp_path / "a.npz", x=x, out_y=x % 2, person=x // 4, name=names)
    np.savez(tmp_path / "t.npz", x=x[:2] + 99, out_y=x[:2], person=x[:2] + 99, name=names[:2])
    flags = "--folds", 3, "--label-column", "out_y", "--group", "person", "--shuffle", "--no-gzip"
    outcome = shardmill(
        "build", tmp_path / "a.npz", tmp_path / "out", *flags, "--source", f"test={tmp_path}/t.npz"
    )
    assert outcome.status == 0, outcome.err
    assert description(tmp_path / "out")["splits"]["fold0"]["classes"] == {"0": 10, "1": 10}
    assert [record["x"] for record in examples(tmp_path / "out", "test")] in (
        [raw(99), raw(100)],
        [raw(100), raw(99)],
    )
    seen = []
    for fold in range(3):
        pairs = list(load(tmp_path / "out", "val", fold=fold, supervised=True).as_numpy_iterator())
        assert all(
            t == {"out_y": i["x"] % 2} and i["name"].decode() == f"é{i['x']}" for i, t in pairs
        )
        assert len({inputs["person"] for inputs, _ in pairs}) == 5
        seen += [inputs["x"] for inputs, _ in pairs]
    assert sorted(seen) == x.tolist()
    assert seen[:20] != sorted(seen[:20])


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a": np.zeros(3), "b": np.zeros((4, 2))}, "'a' has 3, 'b' has 4"),
        ({"a": np.zeros(3), "b": [1, 2, 3]}, "'b' is a list, not an array"),
        ({"a": np.array([{}, {}])}, "dtype object"),
        ({"a": np.zeros(2, "datetime64[s]")}, "TensorFlow cannot decode"),
        ({}, "empty"),
    ],
)
def test_what_cannot_be_records_is_refused(arrays, words, tmp_path):
    for write in (
        lambda: write_arrays(tmp_path / "file", arrays),
        lambda: build(arrays, tmp_path / "out"),
    ):
        with pytest.raises(DataError, match=words):
            write()
    assert list(tmp_path.iterdir()) == []


def test_an_object_array_is_never_unpickled(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", x=np.array([{"a": 1}], object))
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("it was unpickled"))
    outcome = shardmill("build", tmp_path / "a.npz", tmp_path / "out")
    assert (outcome.status, "is an object array" in outcome.err) == (1, True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("damage", ["flip", "cut"])
def test_a_damaged_archive_is_an_error(save, damage, tmp_path):
    save(tmp_path / "a.npz", x=np.random.default_rng(0).random((400, 10)))
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[20_000] ^= 1
    (tmp_path / "a.npz").write_bytes(data[:25_000] if damage == "cut" else data)
    with pytest.raises(DataError, match=r"a\.npz is (damaged|not a complete)"):
        build(tmp_path / "a.npz", tmp_path / "out")


@pytest.mark.parametrize("order", ["C", "F"])
def test_no_whole_array_is_ever_in_memory(order, tmp_path):
    values = np.zeros((40_000, 1024), "f4", order)
    values[:, 5] = np.arange(len(values))
    np.savez_compressed(tmp_path / "a.npz", x=values.reshape(-1, 16, 1024, order="A"))
    build({"warm": np.zeros(1)}, tmp_path / "imports")
    tracemalloc.start()
    try:
        assert build(tmp_path / "a.npz", tmp_path / "out").records == 2500
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 2
    finally:
        tracemalloc.stop()
    [last] = load(tmp_path / "out", shard=(2499, 2500)).as_numpy_iterator()
    np.testing.assert_array_equal(last["x"], values.reshape(-1, 16, 1024, order="A")[-1])


@pytest.mark.parametrize("compression", ["GZIP", ""])
def test_files_written_elsewhere_load_from_a_description(compression, tmp_path):
    x, y = np.arange(24, dtype="f4").reshape(4, 2, 3), np.arange(4, dtype="u1")
    for part in range(2):
        with tf.io.TFRecordWriter(str(tmp_path / f"part{part}.tfr"), compression) as writer:
            for row in (2 * part, 2 * part + 1):
                lists = {"x": [x[row].tobytes()], "out_y": [y[row].tobytes()]}
                features = {key: {"bytes_list": {"value": value}} for key, value in lists.items()}
                writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    described = {
        "x": {"dtype": tf.float32, "shape": (2, 3)},
        "out_y": {"dtype": "uint8", "shape": ()},
    }
    [(inputs, targets)] = load(
        tmp_path / "*.tfr", features=described, supervised=True, batch_size=4
    )
    np.testing.assert_array_equal(inputs["x"], x)
    np.testing.assert_array_equal(targets["out_y"], y)
    only_inputs = load([tmp_path / "part1.tfr"], features={"x": described["x"]}, supervised=True)
    assert only_inputs.element_spec == ({"x": tf.TensorSpec((2, 3))},)
    with pytest.raises(UsageError, match="one row's shape"):
        load(tmp_path / "*.tfr", features={"x": {"dtype": "float32"}})


def test_mirror_reverses_factors_and_reflects_the_matrix(tmp_path):
    random, n = np.random.default_rng(0), 4
    factors, matrix = random.random((2, 6, 3)), random.random((2, n, n, 2))
    build({"factorData": factors, "out_matrixData": matrix, "other": np.arange(2)}, tmp_path)
    for row, (inputs, targets) in enumerate(load(tmp_path, supervised=True).map(mirror)):
        np.testing.assert_array_equal(inputs["factorData"], factors[row, ::-1])
        expected = [[matrix[row, n - 1 - j, n - 1 - i] for j in range(n)] for i in range(n)]
        np.testing.assert_array_equal(targets["out_matrixData"], expected)
        assert inputs["other"] == row
    inputs, targets = mirror(
        {"f": tf.range(3)}, {"m": tf.constant([[1, 2], [3, 4]])}, factors="f", matrix="m"
    )
    assert (inputs["f"].numpy().tolist(), targets["m"].numpy().tolist()) == (
        [2, 1, 0],
        [[4, 2], [3, 1]],
    )
