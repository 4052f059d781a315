"""Settles the files, once every record's size and every reject is known."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardmill import hashing
from shardmill.format import runs
from shardmill.format.staging import ShardName
from shardmill.format.workspace import Workspace, run_of
from shardmill.spec import file_names
from shardmill.tfrecord.segments import Segment
from shardmill.wording import first_few
from shardmill.write.counts import DEFAULT_FILE_BYTES, fill
from shardmill.write.plan import Plan
from shardmill.write.receipts import Receipt


class PlacedSegment(NamedTuple):
    """A segment, where it lies in its receipt's piece, and how many records come before it."""

    receipt: Receipt
    segment: Segment
    offset: int
    skipped: int


@dataclass(frozen=True)
class PackedShard:
    """A file to be joined.

    Attributes:
        staged: where it waits for the commit; named after its content.
        spent: the pieces that no other file needs, and no other run.
    """

    name: ShardName
    staged: str
    segments: tuple[PlacedSegment, ...]
    spent: frozenset[str]


def pack_shards(
    plan: Plan, unit_receipts: Iterable[Receipt], workspace: Workspace
) -> list[PackedShard]:
    """Takes one whole receipt for each unit. No file is empty, and numbers have no gaps."""
    ordered = sorted(unit_receipts, key=lambda receipt: receipt.unit.index)
    segments = (each for receipt in ordered for each in _placed(receipt))
    files = {
        split: _cut_into_files(list(of_split), plan, split)
        for split, of_split in itertools.groupby(segments, lambda each: each.receipt.unit.split)
    }
    counts = {
        s: [sum(c.segment.records for c in file) for file in each] for s, each in files.items()
    }
    contents = [tuple(file) for each in files.values() for file in each]
    staged = [f"{workspace.staged}/{_fingerprint(content)}" for content in contents]
    pieces = [{each.receipt.piece for each in content} for content in contents]
    users = Counter(itertools.chain(staged, *pieces))
    done_with = {workspace.run, *(each.run for each in runs.disposable_runs(workspace))}
    spare = {piece for piece, count in users.items() if count == 1 and run_of(piece) in done_with}
    return [
        PackedShard(name, path, content, frozenset(used & spare))
        for name, path, content, used in zip(
            name_shards(plan, counts), staged, contents, pieces, strict=True
        )
    ]


def name_shards(plan: Plan, counts: dict[str, list[int]]) -> list[ShardName]:
    """Names each split's files from their true record counts."""
    names = []
    for split, records in counts.items():
        template, first = plan.splits[split].template, plan.splits[split].first_index
        for index, count in enumerate(records, start=first):
            file = file_names.file_name(template, split, index, count, len(records))
            names.append(ShardName(split, index, file))
    published = plan.published.shards if plan.published and not plan.sync else []
    file_names.check_distinct([each.file for each in published] + [each.file for each in names])
    return names


def _placed(receipt: Receipt) -> Iterator[PlacedSegment]:
    offset, skipped = receipt.offset, 0
    for segment in receipt.segments:
        yield PlacedSegment(receipt, segment, offset, skipped)
        offset, skipped = offset + segment.size, skipped + segment.records


def _cut_into_files(
    segments: list[PlacedSegment], plan: Plan, split: str
) -> list[list[PlacedSegment]]:
    if plan.splits[split].is_fixed:
        return [
            list(file)
            for _, file in itertools.groupby(segments, lambda each: each.receipt.unit.file)
        ]
    if cap := plan.spec.max_shard_size:
        room = cap - plan.compression.overhead, plan.spec.shard_records or math.inf
        return [segments[part] for part in fill([each.segment for each in segments], *room)]
    return _even_out(segments)


def _even_out(segments: Sequence[PlacedSegment]) -> list[list[PlacedSegment]]:
    total = sum(each.segment.size for each in segments)
    count = math.ceil(total / DEFAULT_FILE_BYTES)
    files: dict[int, list[PlacedSegment]] = {}
    start = 0
    for each in segments:
        files.setdefault((start + each.segment.size // 2) * count // total, []).append(each)
        start += each.segment.size
    return list(files.values())


def _fingerprint(segments: Sequence[PlacedSegment]) -> str:
    return hashing.fingerprint(
        [(each.receipt.unit.key, each.skipped, each.segment) for each in segments]
    )


def packing_warnings(plan: Plan, shards: Sequence[PackedShard]) -> Iterator[str]:
    cap = plan.spec.max_shard_size or math.inf
    sizes = {s.name.file: sum(each.segment.size for each in s.segments) for s in shards}
    if over := [file for file, size in sizes.items() if size + plan.compression.overhead > cap]:
        yield f"A record over --max-shard-size gets a file of its own: {first_few(over)}."
    if lost := plan.splits.keys() - {shard.name.split for shard in shards}:
        yield f"Every new row of {first_few(sorted(lost))} was rejected, so it gets no file."
