"""A dataset as a `tf.data.Dataset`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.errors import DataError, UsageError, suggest
from shardmill.features.arrays import ArrayFeature
from shardmill.features.base import Field
from shardmill.features.layout import Layout, supervised_view
from shardmill.features.values import TextFeature
from shardmill.format.published import Published
from shardmill.model.arrays import is_storable
from shardmill.read.payloads import Order, dataset_payloads, loose_payloads
from shardmill.read.shards import select_splits
from shardmill.storage import find_files, paths, storage_for
from shardmill.tfrecord.framing import FRAME_OVERHEAD, compression_of

_SHUFFLE_RECORDS = 2048
_KINDS = {"bytes": tf.string, "float": tf.float32, "int64": tf.int64}

Tensors = Mapping[str, Any]


def load(
    path: paths.PathLike | Sequence[paths.PathLike],
    split: str = "train",
    *,
    fold: int | None = None,
    supervised: bool = False,
    shuffle: bool | int = False,
    seed: int | None = None,
    batch_size: int | None = None,
    drop_remainder: bool = False,
    shard: tuple[int, int] | None = None,
    features: Mapping[str, Mapping[str, Any]] | None = None,
) -> tf.data.Dataset:
    """Returns a split's records as dicts of decoded tensors, with static shapes and a known length.

    Args:
        path: a dataset's folder. With `features`: a file, a glob or a list of them.
        fold: makes "val" that fold, and "train" the others.
        supervised: yield `(image, label)`, or for arrays `(inputs, targets)`, where the targets
            are the arrays whose names start with "out_".
        shuffle: read several files at once, in a new order each epoch, through a buffer. A number
            sets the buffer's size in records. Without it, records come as they were written.
        seed: makes the shuffle repeatable.
        shard: `(index, count)`, for this training worker's even share of the records.
        features: for array files without a dataset.json, `{name: {"dtype": ..., "shape": ...}}`.
    """
    buffer_size = _SHUFFLE_RECORDS if shuffle is True else int(shuffle)
    order = Order(buffer_size > 0, seed)
    if features is not None:
        layout = Layout(tuple(_field(name, entry) for name, entry in features.items()))
        files = find_files(path)
        records = loose_payloads(files, _common_compression(files), shard, order)
    elif isinstance(path, Sequence) and not isinstance(path, str):
        raise UsageError("A list of files has no dataset.json. Describe it with features=.")
    else:
        dataset = Published.at(path)
        layout, splits = dataset.info.layout, select_splits(dataset.info, split, fold)
        records = dataset_payloads(dataset, splits, shard, order)
    if buffer_size:
        records = records.shuffle(buffer_size, seed)
    decoded = _decode(records, layout, supervised)
    if batch_size:
        ragged = {f.key for f in layout.fields if f.feature.takes_lists and None in f.shape}
        _check_batchable(decoded, ragged)
        decoded = (decoded.ragged_batch if ragged else decoded.batch)(batch_size, drop_remainder)
    options = tf.data.Options()
    # An order that nobody can repeat need not wait for a slow record.
    options.deterministic = not buffer_size or seed is not None
    return decoded.prefetch(tf.data.AUTOTUNE).with_options(options)


def _decode(records: tf.data.Dataset, layout: Layout, supervised: bool) -> tf.data.Dataset:
    wanted, arrange = supervised_view(layout) if supervised else (layout, dict)
    needed = {key for field in wanted.fields for key in field.feature.keys_read(field)}
    parsers = {field.key: _parser(field) for field in layout.fields if field.key in needed}

    def decode(serialized: tf.Tensor) -> Any:
        record = tf.io.parse_single_example(serialized, parsers)
        return arrange({f.key: f.feature.decode_tensor(f, record, tf) for f in wanted.fields})

    # Nothing here branches on a tensor, and AutoGraph's rewriting is slow.
    return records.map(tf.autograph.experimental.do_not_convert(decode), tf.data.AUTOTUNE)


def _parser(field: Field) -> Any:
    kind, length = field.feature.stored_as(field)
    if length is None:
        return tf.io.FixedLenSequenceFeature((), _KINDS[kind], allow_missing=True)
    return tf.io.FixedLenFeature(() if length == 1 else (length,), _KINDS[kind])


def _common_compression(files: Sequence[str]) -> bool:
    starts = {file: storage_for(file).read(file, 0, FRAME_OVERHEAD) for file in files}
    kinds = {compression_of(start) == "gzip": file for file, start in starts.items()}
    if len(kinds) > 1:
        raise DataError(f"{kinds[True]} is compressed and {kinds[False]} is not. Load them apart.")
    return True in kinds


def _check_batchable(decoded: tf.data.Dataset, ragged: set[str]) -> None:
    if isinstance(specs := decoded.element_spec, dict):
        specs = [spec for key, spec in specs.items() if key not in ragged]
    if not all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(specs)):
        raise UsageError(
            "These records may differ in shape, so they cannot be batched as they are. Build with "
            "--resize, or leave out batch_size and resize with .map before .batch. For arrays, "
            "leave out batch_size and call .padded_batch."
        )


def _field(name: str, entry: Mapping[str, Any]) -> Field:
    """Reads `{"dtype": ..., "shape": ...}`, where the shape is one row's."""
    try:
        given = entry["dtype"]
        if given is str or str(getattr(given, "name", given)) == "string":
            return Field(name, TextFeature(column=name), "string")
        dtype = np.dtype(getattr(given, "as_numpy_dtype", given))
        lengths = [entry["shape"]] if isinstance(entry["shape"], int) else entry["shape"]
        shape = tuple(None if length in (None, -1) else int(length) for length in lengths)
        if is_storable(dtype):
            return Field(name, ArrayFeature(), dtype.name, shape)
    except (KeyError, TypeError, ValueError):
        pass  # as wrong as a dtype that cannot be decoded
    raise UsageError(
        f"features[{name!r}] is {entry!r}. Give a numeric dtype and one row's shape, "
        "as in {'dtype': 'float32', 'shape': (28, 28)}."
    )


def mirror(
    inputs: Tensors,
    targets: Tensors,
    *,
    factors: str = "factorData",
    matrix: str = "out_matrixData",
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Reads one example's genomic window backwards: `dataset.map(shardmill.mirror)`, unbatched.

    `inputs[factors]` is reversed along axis 0, and the square `targets[matrix]` is reflected
    across its anti-diagonal: `new[i, j] = old[n-1-j, n-1-i]`.
    """
    for argument, name, group in (("factors", factors, inputs), ("matrix", matrix, targets)):
        if name not in group:
            raise UsageError(
                f"mirror's {argument} is {name!r}, which is absent. {suggest(name, group)}"
            )
    shape = targets[matrix].shape
    if len(shape) not in (2, 3) or shape[0] != shape[1]:
        raise UsageError(
            f"{matrix!r} has the shape {tuple(shape)}, and mirror needs (n, n, channels). "
            "Apply it before batching."
        )
    reflected = tf.transpose(tf.reverse(targets[matrix], axis=[0, 1]), [1, 0, 2][: len(shape)])
    backwards = tf.reverse(inputs[factors], axis=[0])
    return {**inputs, factors: backwards}, {**targets, matrix: reflected}
