"""A dataset as a `tf.data.Dataset`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.errors import UsageError, suggest
from shardmill.features.arrays import ArrayFeature
from shardmill.features.base import Field
from shardmill.features.layout import Layout, reading_view
from shardmill.features.targets import PADDING, Arithmetic
from shardmill.features.values import TextFeature
from shardmill.format.published import Published
from shardmill.model.arrays import is_storable
from shardmill.read.foreign import common_compression, inferred_layout, loose_files
from shardmill.read.payloads import Order, dataset_payloads, loose_payloads
from shardmill.read.resize import Resizer, parse_size
from shardmill.read.shards import select_splits
from shardmill.spec.arguments import naming_arguments
from shardmill.storage import find_files, paths

_SHUFFLE_RECORDS = 2048
_TENSORFLOW = Arithmetic(tf, lambda values: tf.cast(values, tf.float32))

Tensors = Mapping[str, Any]


def load(
    path: paths.PathLike | Sequence[paths.PathLike],
    split: str | Sequence[str] = "train",
    *,
    fold: int | None = None,
    supervised: bool = False,
    shuffle: bool | int = False,
    seed: int | None = None,
    batch_size: int | None = None,
    drop_remainder: bool = False,
    shard: tuple[int, int] | None = None,
    features: Mapping[str, Mapping[str, Any]] | None = None,
    box_format: str | None = None,
    resize: int | str | Sequence[int] | None = None,
) -> tf.data.Dataset:
    """Loads a split as a `tf.data.Dataset` of decoded records.

    Args:
        path: A dataset's folder, which may be local, `gs://` or `s3://`. It can also be any
            TFRecord files, as a name, a glob or a list. Their keys are then inferred from their
            first records, unless you pass `features`.
        split: The name of a split, or a list of names to read one after another.
        fold: In a dataset with folds, "val" then means this fold and "train" means the others.
        supervised: If true, each element is `(image, label)` instead of a dict. For arrays it is
            `(inputs, targets)`, where the targets are the arrays whose names start with "out_".
            With boxes, the label is a dict of "boxes", "labels" and any "masks" and "keypoints".
            A batch pads those with -1, and masks with 0.
        shuffle: If true, several shards are read at once, in a different order each epoch, through
            a buffer of 2,048 records. A number sets the size of the buffer. If false, records come
            in the order in which they were written.
        seed: The seed that makes the shuffle repeatable.
        batch_size: The number of records in a batch. By default, records are not batched.
        drop_remainder: If true, a last batch that is smaller than `batch_size` is dropped.
        shard: `(index, count)` selects one training worker's even share of the records.
        features: The arrays in files that have no dataset.json, as
            `{name: {"dtype": ..., "shape": ...}}`. Each shape is that of one row.
        box_format: "xyxy" (the default), "xywh", "center_xywh" or "yxyx" gives boxes in pixels, and
            the prefix "rel_" gives fractions of the image. Without `supervised`, passing it adds
            the keys of the label's dict to each record.
        resize: The size to stretch images to: a square's side, `(width, height)` or
            "WIDTHxHEIGHT". Masks, boxes and keypoints are resized with them.

    Returns:
        A prefetching dataset whose elements have static shapes where the records allow it. For a
        dataset's folder, its length is known.

    Raises:
        UsageError: The dataset has no such split or fold, or an argument does not suit it, such as
            a `batch_size` for images of different sizes.
        DataError: The folder holds no finished dataset, or the files cannot be read.
    """
    size = None if resize is None else parse_size(resize)
    label_parts: list[str] = []
    buffer_size = _SHUFFLE_RECORDS if shuffle is True else int(shuffle)
    order = Order(buffer_size > 0, seed)
    if features is not None:
        layout = Layout(tuple(_field(name, entry) for name, entry in features.items()))
        files = find_files(path)
        records = loose_payloads(files, common_compression(files), shard, order)
    elif files := loose_files(path):
        if split not in ("train", ["train"], ("train",)) or fold is not None:
            raise UsageError(
                "Files without a dataset.json have no splits. Choose them by the glob."
            )
        layout = inferred_layout(files, with_sizes=bool(batch_size) and not size)
        records = loose_payloads(files, common_compression(files), shard, order)
    else:
        assert isinstance(path, str | os.PathLike)
        with naming_arguments(path):
            dataset = Published.at(path)
        layout, splits = dataset.info.layout, select_splits(dataset.info, split, fold)
        records = dataset_payloads(dataset, splits, shard, order)
        if dataset.info.label_type == "vector":
            label_parts = list(dataset.info.class_numbers)
    if buffer_size:
        records = records.shuffle(buffer_size, seed)
    wanted, arrange = reading_view(layout, supervised, box_format, _TENSORFLOW)
    resizer = Resizer(wanted, size, label_parts) if size else None
    decoded = _decode(records, layout, wanted, resizer, arrange)
    if batch_size:
        decoded = _batch(decoded, layout, box_format, batch_size, drop_remainder)
    options = tf.data.Options()
    # An order that nobody can repeat need not wait for a slow record.
    options.deterministic = not buffer_size or seed is not None
    return decoded.prefetch(tf.data.AUTOTUNE).with_options(options)


def _decode(
    records: tf.data.Dataset,
    layout: Layout,
    wanted: Layout,
    resizer: Resizer | None,
    arrange: Callable[[Tensors], Any],
) -> tf.data.Dataset:
    needed = {key for field in wanted.fields for key in field.feature.keys_read(field)}

    def decode(serialized: tf.Tensor) -> Any:
        record = layout.parse_tensor(serialized, needed, tf)
        values = {f.key: f.feature.decode_tensor(f, record, tf) for f in wanted.fields}
        return arrange(resizer(values, tf) if resizer else values)

    # Nothing here branches on a tensor, and AutoGraph's rewriting is slow.
    return records.map(tf.autograph.experimental.do_not_convert(decode), tf.data.AUTOTUNE)


def _batch(
    decoded: tf.data.Dataset, layout: Layout, box_format: str | None, size: int, drop: bool
) -> tf.data.Dataset:
    specs = decoded.element_spec
    fills = {f.key: fill for f in layout.fields if (fill := f.feature.padding(f)) is not None}
    if fills and isinstance(specs, dict):
        lists = {f.key: "" if f.dtype == "string" else -1 for f in layout.fields if _is_ragged(f)}
        fills |= lists | (PADDING if box_format else {})
        _check_batchable([spec for key, spec in specs.items() if key not in fills])
        return decoded.padded_batch(size, None, _padding(specs, fills), drop)
    if fills and isinstance(specs[-1], dict):
        # Padding at the right and the bottom moves no pixel, but it would change every fraction.
        _check_batchable(specs[0] if (box_format or "").startswith("rel_") else [])
        padding = tf.zeros((), specs[0].dtype), _padding(specs[1], PADDING)
        return decoded.padded_batch(size, None, padding, drop).map(_with_one_place)
    ragged = {field.key for field in layout.fields if _is_ragged(field)}
    if isinstance(specs, dict):
        specs = [spec for key, spec in specs.items() if key not in ragged]
    _check_batchable(specs)
    return (decoded.ragged_batch if ragged else decoded.batch)(size, drop)


def _is_ragged(field: Field) -> bool:
    return field.feature.takes_lists and None in field.shape


def _padding(specs: Tensors, fills: Mapping[str, int | str]) -> dict[str, tf.Tensor]:
    return {
        key: tf.constant(fills[key], spec.dtype) if key in fills else tf.zeros((), spec.dtype)
        for key, spec in specs.items()
    }


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _with_one_place(images: tf.Tensor, targets: Tensors) -> tuple[tf.Tensor, Tensors]:
    """A detector looks for the best of an image's boxes, and fails on a batch that has none."""
    lacking = tf.maximum(1 - tf.shape(targets["boxes"])[1], 0)

    def padded(key: str, values: tf.Tensor) -> tf.Tensor:
        amounts = [[0, 0], [0, lacking], *[[0, 0]] * (values.shape.rank - 2)]
        filled = tf.pad(values, amounts, constant_values=PADDING[key])
        return tf.ensure_shape(filled, values.shape)

    return images, {key: padded(key, values) for key, values in targets.items()}


def _check_batchable(specs: Any) -> None:
    if not all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(specs)):
        raise UsageError(
            "These records may differ in shape, so they cannot be batched as they are. For images, "
            "give load a size, as in resize=224. For arrays, leave out batch_size and call "
            ".padded_batch."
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
    """Reverses one example's genomic window, to augment a dataset of arrays.

    Use it as `dataset.map(shardmill.mirror)` on a supervised dataset, before batching.

    Args:
        inputs: The example's input arrays, by name.
        targets: The example's target arrays, by name.
        factors: The name of the input that is reversed along axis 0.
        matrix: The name of the square target that is reflected across its anti-diagonal, so that
            `new[i, j] = old[n-1-j, n-1-i]`.

    Returns:
        `(inputs, targets)` with those two arrays replaced.

    Raises:
        UsageError: One of the two arrays is missing, or the matrix is not square.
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
