"""The jobs of millions of rows. Their images are tiny, so that only the cost of a row shows."""

import dataclasses
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from harness.agreement import DisagreementError, Record, record_files
from harness.jobs import SHARDMILL, Bench, Contender, Job, plan
from harness.tiny import TinyImages, family_of, rows_of, warm

_AGREEMENT = "each class's count and checksum of ids"


def million(bench: Bench) -> Job:
    count, tiny = bench.count(1_280_000), TinyImages(bench.cache / "inputs")
    source, shards = tiny.distinct(count), bench.count(1024)

    def build(source: Path, *options: str, **traits) -> Contender:
        return bench.build(source, *options, shards=shards, prepare=partial(warm, source), **traits)

    contenders = {
        "shardmill": build(source),
        "rerun": build(source, follows=True),
        "append": build(tiny.distinct(count + 10), "--append", follows=True),
        "identical": build(tiny.identical(count)),
    }
    title = f"{count:,} PNGs of 8x8 in {shards:,} shards"
    return Job(title, contenders, _read, _expected, _AGREEMENT, compared=False)


def ten_million(bench: Bench) -> Job:
    count, tiny = 10 * bench.count(100_000), TinyImages(bench.cache / "inputs")
    options = "--folds", "5", "--group", "patient", "--duplicates", "together"

    def build(source: Path) -> Contender:
        return bench.build(source, *options, shards=None, prepare=partial(warm, source))

    verify = [SHARDMILL, "verify", bench.out]
    contenders = {
        "tenth": build(tiny.tenfold(count)),
        "shardmill": build(tiny.tenfold(10 * count)),
        "verify": Contender(verify, bench.out, writes=False, follows=True),
    }
    title = f"{10 * count:,} PNGs of 8x8, with folds, groups and --duplicates together"
    read = partial(_read, keeps_families=True)
    return Job(title, contenders, read, _expected, _AGREEMENT, repeated=False, compared=False)


def bucket(bench: Bench) -> Job:
    count = bench.count(50_000)
    contender = bench.script("bucket", TinyImages(bench.cache / "inputs").distinct(count))
    title = f"{count:,} PNGs of 8x8 in an S3 emulator: their upload, a build and a rerun"
    return Job(title, {"shardmill": contender}, _read, _expected, _AGREEMENT, repeated=False)


def hundred_million(bench: Bench) -> Job:
    return dataclasses.replace(plan(bench, tenth=10_000_000), repeated=False)


def _read(out: Path, keeps_families: bool = False) -> Iterable[Record]:
    """A record for each class, since the records themselves are too many to hold."""
    splits: dict[int, str] = {}

    def pairs() -> Iterator[tuple[bytes, int]]:
        for file in record_files(out):
            split = file.name.partition("-")[0]
            for id, label in _ids_and_labels(file):
                if keeps_families and splits.setdefault(family_of(id), split) != split:
                    raise DisagreementError(f"{id!r} is apart from its patient or its copies")
                yield id, label

    return [Record(label, sums) for label, sums in _summed(pairs()).items()]


def _ids_and_labels(file: Path) -> Iterator[tuple[bytes, int]]:
    import tensorflow as tf

    kinds = {"id": tf.string, "label": tf.int64}
    features = {key: tf.io.FixedLenFeature([], kind) for key, kind in kinds.items()}
    for batch in tf.data.TFRecordDataset(str(file)).batch(8192):
        parsed = tf.io.parse_example(batch, features)
        yield from zip(parsed["id"].numpy(), parsed["label"].numpy().tolist(), strict=True)


def _expected(source: Path) -> dict:
    return _summed(rows_of(source))


def _summed(pairs: Iterable[tuple[bytes, int]]) -> dict[int, list[int]]:
    sums: dict[int, list[int]] = defaultdict(lambda: [0, 0])
    for id, label in pairs:
        sums[label][0] += 1
        sums[label][1] += zlib.crc32(id)
    return sums


SCALE_JOBS = {
    "million": million,
    "bucket": bucket,
    "ten-million": ten_million,
    "hundred-million": hundred_million,
}
