"""The serialized records of a dataset's shards, or of loose files, as a `tf.data.Dataset`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from shardmill.format.published import Published
from shardmill.read.guard import Guard, Turn
from shardmill.read.pinned_shards import OverwrittenError, PinnedShards, identify
from shardmill.read.stretches import Stretch, share_of
from shardmill.storage import paths
from shardmill.tfrecord.framing import read_file

Dataset: TypeAlias = tf.data.Dataset

_FILES_AT_ONCE = 16


@dataclass(frozen=True)
class Order:
    """Files come one after another or, with `shuffle`, several at once and in a new order."""

    shuffle: bool
    seed: int | None

    def files(self, *columns: tf.Tensor) -> Dataset:
        files, count = Dataset.from_tensor_slices(columns), columns[0].shape[0]
        return files.shuffle(count, self.seed) if self._mixes(count) else files

    def records(self, files: Dataset, count: int, read: Callable[..., Dataset]) -> Dataset:
        if not self._mixes(count):
            return files.flat_map(read).prefetch(tf.data.AUTOTUNE)
        at_once = min(count, _FILES_AT_ONCE)
        return files.interleave(read, at_once, num_parallel_calls=tf.data.AUTOTUNE)

    def _mixes(self, count: int) -> bool:
        return self.shuffle and count > 0


def loose_payloads(
    files: Sequence[str], gzip: bool, shard: tuple[int, int] | None, order: Order
) -> Dataset:
    """`shard` takes every nth record, since the files' counts are unknown."""

    def read(path: tf.Tensor) -> Dataset:
        if any(map(paths.scheme, files)):
            records = _from_python(lambda name: read_file(name.decode(), gzip), path)
        else:
            records = _from_disk(path, gzip)
        return records.shard(shard[1], shard[0]) if shard else records

    return order.records(order.files(tf.constant(files, tf.string)), len(files), read)


# The branches here are explicit, and AutoGraph's rewriting is slow.
@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def dataset_payloads(
    dataset: Published, splits: Sequence[str], shard: tuple[int, int] | None, order: Order
) -> Dataset:
    """Exactly the records that the splits have now, or an error."""
    shards = [each for name in splits for each in dataset.info.splits[name].shards]
    whole = [Stretch(each, 0, each.records) for each in shards]
    stretches = share_of(whole, shard) if shard else whole
    if paths.scheme(dataset.folder):
        records = _from_bucket(dataset, stretches, order)
    else:
        records = _from_folder(dataset, splits, stretches, order)
    return records.apply(tf.data.experimental.assert_cardinality(sum(s.take for s in stretches)))


def _from_folder(
    dataset: Published, splits: Sequence[str], stretches: Sequence[Stretch], order: Order
) -> Dataset:
    info, guard = dataset.info, Guard(dataset, splits, _overwritten(dataset))
    places = [dataset.path(each.shard.file) for each in stretches]
    finals = [dataset.path(info.final_name(each.shard)) for each in stretches]

    def read(stretch: Sequence[tf.Tensor], turn: Turn) -> Dataset:
        place, final, skip, take = stretch

        def read_at(path: tf.Tensor) -> Dataset:
            return _from_disk(path, info.gzip).skip(skip)

        if places == finals:
            return guard.explained(guard.checked(read_at(place), turn), take, turn)
        return guard.explained(guard.followed(read_at, take, place, final, turn), take, turn)

    files = order.files(
        tf.constant(places, tf.string), tf.constant(finals, tf.string), *_ranges(stretches)
    )
    return order.records(guard.in_turns(files), len(stretches), read)


def _from_bucket(dataset: Published, stretches: Sequence[Stretch], order: Order) -> Dataset:
    pinned = PinnedShards(dataset.folder)
    shards = [identify(each.shard, dataset.info) for each in stretches]

    def payloads(number: int) -> Iterator[bytes]:
        try:
            yield from pinned.read_records(shards[number], dataset.info.gzip)
        except OverwrittenError:
            # TensorFlow makes this the InvalidArgumentError that a dataset on disk gives.
            raise ValueError(_overwritten(dataset)) from None

    def read(number: tf.Tensor, skip: tf.Tensor, take: tf.Tensor) -> Dataset:
        return _from_python(payloads, number).skip(skip).take(take)

    return order.records(order.files(tf.range(len(shards)), *_ranges(stretches)), len(shards), read)


def _ranges(stretches: Sequence[Stretch]) -> tuple[tf.Tensor, tf.Tensor]:
    skips, takes = [each.skip for each in stretches], [each.take for each in stretches]
    return tf.constant(skips, tf.int64), tf.constant(takes, tf.int64)


def _from_disk(path: tf.Tensor, gzip: bool) -> Dataset:
    return tf.data.TFRecordDataset(path, "GZIP" if gzip else "")


def _from_python(payloads: Callable[[Any], Iterator[bytes]], file: tf.Tensor) -> Dataset:
    # TensorFlow has no S3 of its own, and would find GCS's credentials and endpoint otherwise.
    signature = tf.TensorSpec((), tf.string)
    return Dataset.from_generator(payloads, args=(file,), output_signature=signature)


def _overwritten(dataset: Published) -> str:
    return f"{dataset.folder} was overwritten. Call shardmill.load again."
