"""How many files each split gets, and how many rows each file."""

import heapq
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from shardmill.spec.options import FileOptions
from shardmill.wording import counted

# With no shard option, a split gets the fewest even files that stay under this.
DEFAULT_FILE_BYTES = 200_000_000


class Counts(NamedTuple):
    """Each split's rows per file. None where that is left until the records' sizes are known."""

    files: dict[str, list[int] | None]
    warnings: list[str]


def count_files(
    sizes: Mapping[str, int], options: FileOptions, largest_published: Mapping[str, int] = {}
) -> Counts:
    """`sizes` are rows per split. An append makes no more files than it needs to match the old."""
    if options.shard_records:
        cap = options.shard_records
        return Counts({split: _capped_parts(size, cap) for split, size in sizes.items()}, [])
    warnings = []
    wanted = options.shards or {}
    if isinstance(wanted, int):
        total, wanted = wanted, share_files(wanted, sizes)
        if (made := sum(wanted.values())) != total and not largest_published:
            cause = "each split needs one" if made > total else "no file is left empty"
            warnings.append(f"--shards {total} gives {counted(made, 'file')}: {cause}.")
    files: dict[str, list[int] | None] = dict.fromkeys(sizes)
    for split in wanted.keys() & sizes.keys():
        needed = math.ceil(sizes[split] / largest_published.get(split, 1))
        files[split] = even_parts(sizes[split], min(wanted[split], needed))
        if sizes[split] < wanted[split] and not largest_published:
            warnings.append(
                f"{split} has {counted(sizes[split], 'row')}, so it gets as many files "
                f"and not {wanted[split]}: no file is left empty."
            )
    return Counts(files, sorted(warnings))


def share_files(total: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """Shares files out in proportion (Webster's method): at least one, and a row in each."""
    files = dict.fromkeys(sizes, 1)
    claims = [(-size / 1.5, split) for split, size in sizes.items() if size > 1]
    heapq.heapify(claims)
    for _ in range(min(total, sum(sizes.values())) - len(sizes)):
        _, split = heapq.heappop(claims)
        files[split] += 1
        if files[split] < sizes[split]:
            heapq.heappush(claims, (-sizes[split] / (files[split] + 0.5), split))
    return files


def even_parts(total: int, count: int) -> list[int]:
    """Cuts `total` into `count` parts that differ by at most 1, the larger first."""
    size, larger = divmod(total, count)
    return [size + 1] * larger + [size] * (count - larger)


class Lot(Protocol):
    """Records that go into one file together."""

    @property
    def records(self) -> int: ...

    @property
    def size(self) -> int: ...


def fill(lots: Sequence[Lot], max_bytes: float, max_records: float) -> list[slice]:
    """Cuts the lots into files, each as full as the caps allow."""
    starts: list[int] = []
    size = records = 0
    for at, each in enumerate(lots):
        size, records = size + each.size, records + each.records
        if not starts or size > max_bytes or records > max_records:
            starts.append(at)
            size, records = each.size, each.records
    return [slice(*ends) for ends in itertools.pairwise([*starts, len(lots)])]


def _capped_parts(total: int, cap: int) -> list[int]:
    return [min(cap, total - start) for start in range(0, total, cap)]
