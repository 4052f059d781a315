"""Makes records that are whole, and wrong."""

from shardmill.storage.local import LocalStorage
from shardmill.tfrecord.example import encode_example, parse_example
from shardmill.tfrecord.framing import frame, read_file


def rewrite_record(shard, index, **values):
    """Gives one record of an uncompressed shard other values, under valid checksums."""
    payloads = list(read_file(str(shard), False, LocalStorage().open))
    parsed = parse_example(payloads[index])
    record = {key: each[0] if isinstance(each, list) else each for key, each in parsed.items()}
    payloads[index] = encode_example((record | values).items())
    shard.write_bytes(b"".join(map(frame, payloads)))
