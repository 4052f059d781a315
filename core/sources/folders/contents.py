"""Sorts a folder's files into images, metadata and the rest, with no object kept for an image."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.sources.locate import ImageNames, as_paths, is_hidden, is_utf8, require_utf8
from shardmill.sources.splitting import SPLITS
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.wording import composed

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_BATCH_FILES = 1 << 14
# `is_hidden` is asked only about paths with a part that starts so.
_MAY_BE_HIDDEN = r"(^|/)[._@$]"


class Contents(NamedTuple):
    """Each is sorted, with accents in one spelling."""

    images: Cells
    metadata: list[str]
    skipped: list[str]


def contents_of(folder: str, files: Iterable[str], names: ImageNames) -> Contents:
    remaining, chunks, others = iter(files), [], list[str]()
    while batch := list(itertools.islice(remaining, _BATCH_FILES)):
        try:
            listed = as_paths(batch)
        except UnicodeEncodeError:
            others += itertools.filterfalse(is_utf8, batch)
            listed = as_paths(list(filter(is_utf8, batch)))
        is_sure = cells.matches(listed, f"{names.extension}$")
        is_sure &= ~cells.matches(listed, _MAY_BE_HIDDEN)
        chunks += listed.filter(is_sure).chunks
        others += listed.filter(~is_sure).to_pylist()
    images: list[str] = []
    metadata: list[str] = []
    skipped: list[str] = []
    for file in sorted(others, key=lambda file: (composed(file), file)):
        if is_hidden(file):
            skipped.append(file)
        elif is_metadata(file):
            metadata.append(file)
        else:
            (images if names.is_image(file) else skipped).append(file)
    if not (any(map(len, chunks)) or images or metadata):
        images = [file for file in skipped if names.is_rare_image(file) and not is_hidden(file)]
        skipped = sorted(set(skipped).difference(images))
    require_utf8(folder, images)
    every = pa.concat_arrays([*chunks, pa.array(images, pa.large_string())])
    del chunks
    return Contents(_sorted(every), metadata, skipped)


def is_metadata(file: str) -> bool:
    folder, _, name = file.lower().rpartition("/")
    return name in _METADATA and (not folder or folder in SPLITS)


def _sorted(files: pa.Array) -> Cells:
    """Arrow sorts by UTF-8 bytes, which is the order of Python's strings."""
    keys = {"file": files}
    if pc.all(pc.string_is_ascii(files)).as_py() is False:
        batches = (files[at : at + _BATCH_FILES] for at in range(0, len(files), _BATCH_FILES))
        spelled = [as_paths(list(map(composed, batch.to_pylist()))) for batch in batches]
        keys = {"composed": cells.chained(spelled).combine_chunks(), **keys}
    order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys])
    return pa.chunked_array([files.take(order)])
