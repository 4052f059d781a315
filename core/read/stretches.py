"""Stretches of files: how records are shared among training workers."""

from collections.abc import Sequence
from typing import NamedTuple

from shardmill.errors import UsageError
from shardmill.format.info import ShardInfo


class Stretch(NamedTuple):
    """`take` records of a shard, after the first `skip`."""

    shard: ShardInfo
    skip: int
    take: int


def share_of(files: Sequence[Stretch], shard: tuple[int, int]) -> list[Stretch]:
    """Gives worker `index` of `count` its records. Shares differ by at most one record."""
    index, count = shard
    if not 0 <= index < count:
        raise UsageError(f"shard is {shard}. Give (index, count), with index from 0 to count - 1.")
    total = sum(file.take for file in files)
    first, last = total * index // count, total * (index + 1) // count
    share, start = [], 0
    for file in files:
        skip, stop = max(first - start, 0), min(last - start, file.take)
        if skip < stop:
            share.append(file._replace(skip=skip, take=stop - skip))
        start += file.take
    return share
