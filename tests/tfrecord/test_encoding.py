import io

import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from shardmill.tfrecord.example import encode_example
from shardmill.tfrecord.framing import frame
from shardmill.tfrecord.segments import Compression, SegmentWriter

from support.oracle import payloads

lengths = st.integers(0, 200)
values = st.one_of(
    st.binary(max_size=300),
    st.integers(0, 20_000).map(bytes),
    st.integers(-(2**63), 2**63 - 1),
    arrays(np.int64, lengths),
    arrays(np.uint8, lengths),
    arrays(np.float32, lengths, elements=st.floats(width=32, allow_nan=False)),
)


def tensorflow_feature(value):
    if isinstance(value, bytes):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))
    numbers = np.ravel(value)
    if numbers.dtype.kind == "f":
        return tf.train.Feature(float_list=tf.train.FloatList(value=numbers.tolist()))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=numbers.tolist()))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.text(min_size=1, max_size=140), values, min_size=1, max_size=5))
def test_examples_equal_tensorflows(record):
    features = {key: tensorflow_feature(value) for key, value in record.items()}
    expected = tf.train.Example(features=tf.train.Features(feature=features))
    encoded = encode_example(record.items())
    assert tf.train.Example.FromString(encoded) == expected
    assert len(encoded) == expected.ByteSize()


def test_frames_equal_tensorflows(tmp_path):
    records = [b"", b"abc", bytes(range(256)) * 9]
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for record in records:
            writer.write(record)
    assert b"".join(map(frame, records)) == (tmp_path / "theirs").read_bytes()


def test_tensorflow_reads_every_record_wherever_a_segment_ends(tmp_path):
    """Files of several gzip members lose records when one ends near a 256 KiB boundary."""
    compression, random = Compression(0), np.random.default_rng(0)
    for size in range(2**18 - 90, 2**18 - 20):
        records = [random.bytes(size), b"last"]
        file = io.BytesIO()
        writer, segments = SegmentWriter(file, compression), []
        for record in records:
            writer.write(frame(record))
            segments.append(writer.end_segment(1))
        path = tmp_path / "joined"
        path.write_bytes(compression.header + file.getvalue() + compression.trailer(segments))
        assert payloads(path, gzip=True) == records
