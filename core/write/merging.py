"""Which of a split's files a sync merges, so that nightly runs leave no pile of small ones."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shardmill.format.info import MIXED, DatasetInfo
from shardmill.spec import Spec
from shardmill.write.counts import DEFAULT_FILE_BYTES, fill, share_files

# Merging has to save this many files, or every run would rewrite the last one's.
_WORTHWHILE = 8
_COUNTING_KEYS = ("shards", "shard_records", "max_shard_size")


class FileSize(NamedTuple):
    records: int
    size: int


def with_file_options(spec: Spec, info: DatasetInfo) -> Spec:
    """A sync cuts and names files as the dataset's were, unless the spec says otherwise."""
    inherited: dict[str, Any] = {}
    for keys in (_COUNTING_KEYS, ("file_name",), ("first_index",), ("gzip_level",)):
        was = {key: info.spec[key] for key in keys}
        if MIXED not in was.values() and not spec.model_fields_set.intersection(keys):
            inherited |= was
    return spec.model_copy(update=inherited)


def has_files_to_merge(info: DatasetInfo, spec: Spec) -> bool:
    files = {
        name: [FileSize(shard.records, shard.bytes) for shard in split.shards]
        for name, split in info.splits.items()
    }
    return any(files_to_merge(files, with_file_options(spec, info), info).values())


def files_to_merge(
    files: Mapping[str, Sequence[FileSize]], spec: Spec, info: DatasetInfo
) -> dict[str, list[list[int]]]:
    """Gives for each split the groups of files, by their positions, that are to become one."""
    records = {split: sum(file.records for file in each) for split, each in files.items()}
    wanted = share_files(spec.shards, records) if isinstance(spec.shards, int) else spec.shards
    is_unknown = not any(getattr(spec, key) for key in _COUNTING_KEYS)
    is_unknown &= any(info.spec[key] for key in _COUNTING_KEYS)
    max_bytes = min(spec.max_shard_size or math.inf, DEFAULT_FILE_BYTES)
    groups = {}
    for split, each in files.items():
        max_records = spec.shard_records or math.inf
        if wanted and split in wanted:
            max_records = math.ceil(records[split] / wanted[split])
        elif is_unknown:
            max_records = max(file.records for file in each)
        groups[split] = _groups(each, max_bytes, max_records, keeps_order=not spec.shuffle)
    return groups


def _groups(
    files: Sequence[FileSize], max_bytes: float, max_records: float, *, keeps_order: bool
) -> list[list[int]]:
    def is_small(at: int) -> bool:
        return files[at].records * 2 < max_records and files[at].size * 2 < max_bytes

    runs = [list(run) for small, run in itertools.groupby(range(len(files)), is_small) if small]
    if not keeps_order:
        runs = [list(itertools.chain(*runs))]
    parts = (
        run[part]
        for run in runs
        for part in fill([files[at] for at in run], max_bytes, max_records)
    )
    groups = [part for part in parts if len(part) > 1]
    return groups if sum(len(group) - 1 for group in groups) >= _WORTHWHILE else []
