"""A dataset as a sequence of NumPy records, without TensorFlow."""

import bisect
import itertools
import operator
import reprlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardmill import hashing
from shardmill.errors import UsageError
from shardmill.features.layout import Layout, reading_view
from shardmill.format.published import Published
from shardmill.read.shards import ListedFile, PinnedShards, as_listed, select_splits
from shardmill.spec.arguments import naming_arguments
from shardmill.storage import paths
from shardmill.wording import first_few

_ID_HASH = np.dtype("S16")


class _Shard(NamedTuple):
    file: ListedFile
    table: ListedFile
    records: int


def open(
    dataset: paths.PathLike,
    split: str | Sequence[str] = "train",
    *,
    fold: int | None = None,
    supervised: bool = False,
    box_format: str | None = None,
    transform: Callable[[Any], Any] | None = None,
) -> "Records":
    """Opens a split as a sequence of decoded NumPy records, without TensorFlow.

    Args:
        dataset: The dataset's folder, which may be local, `gs://` or `s3://`.
        split: The name of a split, or a list of names to read one after another.
        fold: In a dataset with folds, "val" then means this fold and "train" means the others.
        supervised: If true, each item is `(image, label)`, or `(inputs, targets)` for arrays,
            instead of a dict. With boxes, the label is a dict in the form that torchvision's
            detectors take.
        box_format: The format of boxes, as in `load`.
        transform: A function that is called on an item every time that it is read. Its result
            replaces the item.

    Returns:
        A `Records` sequence. It can be pickled, and works as a PyTorch map-style dataset or as a
        Grain source.

    Raises:
        UsageError: The dataset has no such split or fold, or an argument does not suit it.
        DataError: The folder holds no finished dataset. Reading an item also raises this if its
            shard is damaged or has been overwritten.
    """
    if transform is not None and not callable(transform):
        raise UsageError(
            f"transform is {reprlib.repr(transform)}, which cannot be called. Give a function "
            "that takes one item and returns what you want in its place."
        )
    with naming_arguments(dataset):
        published = Published.at(dataset)
    info = published.info
    splits = select_splits(info, split, fold)
    shards = [
        _Shard(as_listed(shard, info), as_listed(shard.table, info), shard.records)
        for name in splits
        for shard in info.splits[name].shards
    ]
    view = supervised, box_format, transform
    return Records(published.folder, splits, shards, info.layout, info.gzip, *view)


class Records(Sequence[Any]):
    """The records that a split had when it was opened, in the order in which they were written.

    It supports `len`, iteration, indexing and slicing. GZIP shards cannot be indexed or sliced.
    Indexing keeps 8 bytes in memory for each record of the shards that it has touched, and `by_id`
    keeps 24 more.
    """

    def __init__(
        self,
        folder: str,
        splits: list[str],
        shards: list[_Shard],
        layout: Layout,
        gzip: bool,
        supervised: bool,
        box_format: str | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        self._arguments = folder, splits, shards, layout, gzip, supervised, box_format
        self._folder, self._splits, self._shards = folder, splits, shards
        self._gzip, self._supervised, self._transform = gzip, supervised, transform
        self._layout, self._arrange = reading_view(layout, supervised, box_format)
        self._starts = [0, *itertools.accumulate(shard.records for shard in shards)]
        self._files = PinnedShards(folder)
        self._offsets: dict[int, NDArray[np.int64]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Records, (*self._arguments, *([] if self._transform is None else [self._transform]))

    def __repr__(self) -> str:
        # Grain checks this when it restores a checkpoint, so it tells the content, not the place.
        content = hashing.fingerprint([shard.file for shard in self._shards])
        # A function's own repr has its address, which differs in every process.
        transformed = "" if self._transform is None else "transformed, "
        return (
            f"<shardmill records: {len(self)} of {'+'.join(self._splits)}, "
            f"supervised={self._supervised}, {transformed}content {content}>"
        )

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        for shard in self._shards:
            # Not `map`, which would take a transform's StopIteration for the end of the shard.
            for payload in self._files.read_records(shard.file, self._gzip):
                yield self._decode(payload)

    def __getitem__(self, position: SupportsIndex | slice) -> Any:
        if isinstance(position, slice):
            return [self[each] for each in range(len(self))[position]]
        if isinstance(position, str):
            raise TypeError(
                f"Records are indexed by position. For an id, call by_id({position!r})."
            )
        self._require_seeking()
        at = operator.index(position)
        if not -len(self) <= at < len(self):
            raise IndexError(f"There is no record {at:,} among {len(self):,}.")
        at %= len(self)
        number = bisect.bisect_right(self._starts, at) - 1
        at -= self._starts[number]
        start, end = self._offsets_in(number)[at : at + 2].tolist()
        return self._decode(self._files.read_record(self._shards[number].file, start, end - start))

    def by_id(self, id: str | int) -> Any:
        """Returns the record that has this id.

        Args:
            id: The record's id, which for an image is its path as the source gave it.

        Raises:
            KeyError: No record has this id.
            UsageError: Several records have this id, or the shards are compressed.
        """
        self._require_seeking()
        hashes, positions = self._ids
        wanted = np.array(_hash_id(str(id)), _ID_HASH)
        found = positions[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")]
        if not len(found):
            raise KeyError(f"No record of {'+'.join(self._splits)} has the id {id!r}.")
        if len(found) > 1:
            raise UsageError(
                f"The records {first_few(found.tolist())} all have the id {id!r}. "
                "Take one by its position."
            )
        return self[found[0]]

    def _decode(self, payload: bytes) -> Any:
        record = self._layout.parse(payload)
        item = self._arrange({f.key: f.feature.decode(f, record) for f in self._layout.fields})
        return item if self._transform is None else self._transform(item)

    def _require_seeking(self) -> None:
        if self._gzip:
            with naming_arguments(self._folder):
                raise UsageError(
                    f"The shards in {self._folder} are GZIP files, which can only be read in "
                    "order. Iterate over the records, or build with --no-gzip."
                )

    def _offsets_in(self, number: int) -> NDArray[np.int64]:
        """Where each of a shard's records starts, and then where the last one ends."""
        if number not in self._offsets:
            shard = self._shards[number]
            offsets = self._files.read_table(shard.table, ["offset"])["offset"].to_numpy()
            self._offsets[number] = np.append(offsets, shard.file.size)
        return self._offsets[number]

    @cached_property
    def _ids(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The ids' hashes in sorted order, and the position that each belongs to."""
        hashes = np.empty(len(self), _ID_HASH)
        for shard, start in zip(self._shards, self._starts, strict=False):
            ids = self._files.read_table(shard.table, ["id"])["id"].to_pylist()
            hashes[start : start + shard.records] = list(map(_hash_id, ids))
        positions = hashes.argsort(kind="stable")
        return hashes[positions], positions


def _hash_id(id: str) -> bytes:
    return xxhash.xxh3_128_digest(id.encode(errors="surrogatepass"))
