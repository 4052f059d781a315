import os

import numpy as np
import pytest
import tensorflow as tf

from shardmill import RotatingWriter, UsageError
from shardmill.write import pack

from support.builds import build, shard_files, shardmill
from support.oracle import examples, payloads
from support.photos import class_folders

CAP = 20_000


def rows(count=1500):
    """Rows of about 400 bytes, of which some compress well and some not at all."""
    values = np.random.default_rng(0).integers(0, 256, (count, 400), np.uint8)
    values[count // 3 : count // 2] &= 1
    return values


def assert_well_filled(files):
    sizes = [path.stat().st_size for path in files]
    assert len(sizes) >= 10
    assert max(sizes) <= CAP
    assert np.mean(sizes) >= 0.8 * CAP


@pytest.mark.parametrize("gzip", [False, True])
def test_the_cap_holds_on_disk_and_files_are_well_filled(gzip, tmp_path):
    build({"x": rows()}, tmp_path, max_shard_size="20kB", gzip=gzip)
    assert_well_filled(shard_files(tmp_path))
    assert [record["x"] for record in examples(tmp_path)] == [row.tobytes() for row in rows()]
    assert shardmill("verify", tmp_path).status == 0


def test_both_caps_hold_together(tmp_path):
    build({"x": rows()}, tmp_path, max_shard_size=CAP, shard_records=100)
    counts = [len(payloads(path, gzip=True)) for path in shard_files(tmp_path)]
    assert (sum(counts), 90 < max(counts) <= 100) == (1500, True)
    assert_well_filled(shard_files(tmp_path))


def test_a_record_over_the_cap_gets_its_own_file_and_a_warning(tmp_path):
    source = class_folders(tmp_path / "source", 9)
    big = source / "dog/004.jpg"
    big.write_bytes(big.read_bytes() + bytes(9000))
    outcome = shardmill("build", source, tmp_path / "out", "--max-shard-size", "5kB")
    [over] = [path for path in shard_files(tmp_path / "out") if path.stat().st_size > 5000]
    assert len(payloads(over)) == 1
    assert (
        f"warning: A record over --max-shard-size gets a file of its own: {over.name}"
        in outcome.err
    )


def test_with_no_option_files_are_even_and_near_the_default_size(tmp_path, monkeypatch):
    monkeypatch.setattr(pack, "DEFAULT_FILE_BYTES", 100_000)
    build(class_folders(tmp_path / "source", 200), tmp_path / "out")
    sizes = [path.stat().st_size for path in shard_files(tmp_path / "out")]
    assert len(sizes) == 3
    assert all(50_000 < size < 110_000 for size in sizes)


def test_a_template_per_split_numbers_on_beside_earlier_files(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "learn-6.tfrecord").write_text("an earlier run's")
    names = (
        "--file-name",
        "train=learn-{index}.tfrecord",
        "--file-name",
        "{split}/{index}-of-{total}",
    )
    flags = "--splits", "train=0.5,val=0.5", "--shards", 4, "--first-index", 7
    shardmill("build", class_folders(tmp_path / "source"), out, *names, *flags)
    files = [str(path.relative_to(out)) for path in shard_files(out)]
    assert files == ["learn-7.tfrecord", "learn-8.tfrecord", "val/7-of-2", "val/8-of-2"]
    assert (out / "learn-6.tfrecord").read_text() == "an earlier run's"


@pytest.mark.parametrize("gzip", [False, True])
def test_the_rotating_writer_keeps_the_cap_and_the_order(gzip, tmp_path):
    records = [row.tobytes() for row in rows()]
    with RotatingWriter(tmp_path, "{split}-{index}-{count}", CAP, gzip=gzip) as writer:
        for record in records:
            writer.write(record)
    files = sorted(tmp_path.iterdir(), key=lambda path: int(path.name.split("-")[1]))
    assert list(map(str, files)) == writer.files
    assert_well_filled(files)
    assert [each for path in files for each in payloads(path, gzip)] == records
    assert all(
        path.name == f"train-{i}-{len(payloads(path, gzip))}" for i, path in enumerate(files)
    )


def test_the_rotating_writer_numbers_on_and_never_overwrites(tmp_path):
    (tmp_path / "a-004.tfr").write_text("old")
    (tmp_path / "b-099.tfr").write_text("another series")
    example = tf.train.Example(features={"feature": {"n": {"int64_list": {"value": [3]}}}})
    for last_index, expected in ((None, "a-005.tfr"), (3, "a-006.tfr"), (20, "a-021.tfr")):
        with RotatingWriter(tmp_path, "a-{index:03d}.tfr", "1MB", last_index) as writer:
            writer.write(example)
        assert payloads(tmp_path / expected) == [example.SerializeToString()]
    RotatingWriter(tmp_path, "a-{index:03d}.tfr", "1MB").close()
    assert ((tmp_path / "a-004.tfr").read_text(), len(list(tmp_path.iterdir()))) == ("old", 5)


def test_the_rotating_writer_never_shows_an_unfinished_file(tmp_path, monkeypatch):
    seen = set()

    def then_look(operation):
        def look(*arguments):
            result = operation(*arguments)
            seen.update(len(payloads(path)) for path in tmp_path.glob("[!.]*"))
            return result

        return look

    for name in ("link", "replace", "open"):
        monkeypatch.setattr(os, name, then_look(getattr(os, name)))
    with RotatingWriter(tmp_path, "{index}", 100) as writer:
        for _ in range(2):
            writer.write(bytes(60))
    assert seen == {1}


def test_the_rotating_writer_warns_of_a_record_over_the_cap(tmp_path):
    with (
        pytest.warns(UserWarning, match="over the cap"),
        RotatingWriter(tmp_path, "{index}", 100) as writer,
    ):
        for record in (b"a", bytes(200), b"b"):
            writer.write(record)
    assert [payloads(path) for path in writer.files] == [[b"a"], [bytes(200)], [b"b"]]


@pytest.mark.parametrize("template", ["same", "../{index}", "{index}-of-{total}", "{idx}"])
def test_the_rotating_writer_refuses_a_bad_template(template, tmp_path):
    with pytest.raises(UsageError):
        RotatingWriter(tmp_path, template, CAP)


def test_the_gzip_level_trades_size(tmp_path):
    sizes = []
    for level in (0, 1, 9):
        build({"x": rows() & 3}, tmp_path / str(level), gzip_level=level)
        sizes.append(shard_files(tmp_path / str(level))[0].stat().st_size)
        assert len(examples(tmp_path / str(level))) == 1500
    assert sizes[0] > sizes[1] > sizes[2]
