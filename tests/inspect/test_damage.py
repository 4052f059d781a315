"""Whatever the bytes, reading gives true records or our own error, in little memory."""

import contextlib
import gzip
import json
import random
import struct
import tracemalloc
import zlib

import google_crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.example import example_pb2

from shardmill.errors import DataError
from shardmill.inspect.describing import headline, key_rows, record_rows
from shardmill.inspect.survey import survey
from shardmill.storage.local import LocalStorage
from shardmill.tfrecord import framing
from shardmill.tfrecord.example import parse_example, recognise
from shardmill.tfrecord.framing import DamageError, compression_of, frame, read_file

from support.builds import shard_files, shardmill
from support.layouts import arrays
from support.photos import draw, write_image

PACKERS = {"none": bytes, "gzip": gzip.compress, "zlib": zlib.compress}


def mutated(data, dice):
    data = bytearray(data)
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(data) + 1)
        data[at : at + dice.choice([0, 1, 1, 1, 4, 10**6])] = dice.randbytes(dice.choice([0, 1, 1]))
    return bytes(data)


def header(length):
    """A length with a valid checksum."""
    crc = google_crc32c.value(packed := struct.pack("<Q", length))
    return packed + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


@pytest.mark.parametrize("trusted", [4, framing._TRUSTED_BYTES])
@pytest.mark.parametrize("packer", PACKERS)
def test_a_mutated_file_gives_all_its_records_or_some_and_an_error(
    tmp_path, monkeypatch, packer, trusted
):
    monkeypatch.setattr(framing, "_TRUSTED_BYTES", trusted)
    dice, path, failures = random.Random(packer), tmp_path / "file", 0
    for attempt in range(300):
        payloads = [dice.randbytes(dice.randrange(12)) for _ in range(5)]
        whole = PACKERS[packer](b"".join(map(frame, payloads)))
        path.write_bytes(data := mutated(whole, dice) if attempt else whole)
        found = []
        try:
            compressed = compression_of(data[: framing.FRAME_OVERHEAD]) != "none"
            found.extend(read_file(str(path), compressed, LocalStorage().open))
        except DamageError:
            failures += 1
            assert data != whole
        else:
            # A plain file that is cut between two records is a sound, shorter file.
            assert found == payloads or data == b"".join(map(frame, found))
        assert found == payloads[: len(found)]
    assert failures > 200


def test_a_mutated_message_is_described_or_called_neither_kind(tmp_path):
    message = example_pb2.SequenceExample()
    for ending in ("jpg", "png", "webp", "bmp", "tiff"):
        image = write_image(tmp_path / f"image.{ending}", draw(0, 2, 2)).read_bytes()
        message.context.feature[ending].bytes_list.value.append(image)
    message.context.feature["n"].int64_list.value.extend([1, -1])
    message.feature_lists.feature_list["x"].feature.add().float_list.value.extend([1, np.inf])
    dice, whole = random.Random(0), message.SerializeToString(deterministic=True)
    payloads = [mutated(whole, dice) for _ in range(1500)]
    for payload in payloads:
        with contextlib.suppress(DataError):
            parse_example(payload)
    (tmp_path / "file").write_bytes(b"".join(map(frame, payloads)))
    found = survey([str(tmp_path / "file")], len(payloads), None, None)
    json.dumps([found, *headline(found), key_rows(found)], allow_nan=False)
    assert len(list(map(record_rows, found["first"]))) == 1500
    assert found["kinds"]["other"] > 100 and found["kinds"]["SequenceExample"] > 100


_VALUES = (
    st.tuples(st.just("bytes_list"), st.lists(st.binary()))
    | st.tuples(st.just("float_list"), st.lists(st.floats(width=32, allow_nan=False)))
    | st.tuples(st.just("int64_list"), st.lists(st.integers(-(2**63), 2**63 - 1)))
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text(), _VALUES))
def test_any_example_is_recognised_with_its_values(features):
    listed = {key: {kind: {"value": values}} for key, (kind, values) in features.items()}
    payload = example_pb2.Example(features={"feature": listed}).SerializeToString()
    message = recognise(payload)
    assert message.lists is None
    for parsed in (message.features, parse_example(payload)):
        assert {key: list(each) for key, each in parsed.items()} == {
            key: values for key, (_, values) in features.items()
        }


def peak_of(*words):
    shardmill(*words)  # imports are not the file's doing
    tracemalloc.start()
    try:
        return shardmill(*words), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def bomb(length):
    """A GZIP file whose one record claims `length` bytes, followed by 256 MiB of zeros."""
    return gzip.compress(header(length)) + gzip.compress(bytes(8 << 20)) * 32


@pytest.mark.parametrize("command", ["inspect", "verify"])
@pytest.mark.parametrize("length", [200 << 20, 2**31 - 1, 2**63])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_false_length_takes_no_memory(tmp_path, command, length, compressed):
    with (tmp_path / "file").open("wb") as file:
        file.write(bomb(length) if compressed else header(length))
        file.truncate(None if compressed else 256 << 20)
    outcome, peak = peak_of(command, tmp_path / "file")
    assert outcome.status == 1 and "damaged at offset 0" in outcome.err
    assert peak < 16 << 20


def test_nor_does_one_in_a_dataset(tmp_path):
    out = arrays(tmp_path, gzip=True)
    shard_files(out)[0].write_bytes(bomb(2**31 - 1))
    outcome, peak = peak_of("verify", out)
    assert outcome.status == 1 and "damaged at offset 0" in outcome.err
    assert peak < 16 << 20
