"""What can be known of TFRecord files that have no dataset.json."""

import itertools
import math
import os
from collections.abc import Sequence

from shardmill.errors import DataError
from shardmill.features.inferred import inferred_fields
from shardmill.features.layout import Layout
from shardmill.model.schema import Schema
from shardmill.sources.containers.columns import likeliest_images
from shardmill.sources.containers.record_files import compression_in
from shardmill.sources.containers.record_keys import image_keys, label_keys
from shardmill.storage import find_files, globs, paths, storage_for
from shardmill.tfrecord.example import recognise
from shardmill.tfrecord.framing import read_file

_SAMPLED_RECORDS, _SAMPLED_FILES = 1000, 16


def loose_files(given: paths.PathLike | Sequence[paths.PathLike]) -> list[str]:
    """Empty for a folder: the files of an unfinished build are never passed as whole."""
    if not isinstance(given, str | os.PathLike):
        return find_files(given)
    storage = storage_for(path := paths.absolute(given))
    is_glob = globs.is_glob(path) and not storage.is_folder(path)
    return find_files(path) if is_glob or storage.stat(path) else []


def common_compression(files: Sequence[str]) -> str:
    kinds = {compression_in(file): file for file in files}
    if len(kinds) > 1:
        first, second, *_ = (kinds[kind] for kind in sorted(kinds, key="none".__eq__))
        raise DataError(
            f"{first} and {second} are not compressed in the same way. Load them separately."
        )
    return next(iter(kinds), "none")


def inferred_layout(files: Sequence[str], *, with_sizes: bool) -> Layout:
    """From the first records of some files, spread over them all."""
    chosen, schema = files[:: math.ceil(len(files) / _SAMPLED_FILES)], Schema()
    for path in chosen:
        payloads = read_file(path, compression_in(path) != "none", storage_for(path).open)
        for payload in itertools.islice(payloads, _SAMPLED_RECORDS // len(chosen)):
            schema.add(recognise(payload))
    images, labels = likeliest_images(image_keys(schema)), label_keys(schema)
    image, label = (each[0] if len(each) == 1 else None for each in (images, labels))
    return Layout(
        tuple(inferred_fields(schema, image, label, with_sizes=with_sizes, is_sample=True))
    )
