"""Joins pieces into a shard that waits, whole and on the disk, for the commit."""

import itertools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.format.published import joined
from shardmill.format.staging import StagedShard, stage_shard
from shardmill.format.workspace import Workspace, run_of
from shardmill.storage import Span, map_ahead
from shardmill.write import receipts
from shardmill.write.pack import PackedShard, PlacedSegment


def join_shard(shard: PackedShard, workspace: Workspace) -> StagedShard:
    """Safe to repeat, also at the same time."""
    compression = shard.segments[0].receipt.unit.compression
    segments = [each.segment for each in shard.segments]
    header, trailer = compression.header, compression.trailer(segments)
    size, crc = compression.size_and_crc(segments)
    _concatenate(workspace.path(shard.staged), size, header, shard.segments, trailer, workspace)
    entries = _hand_over_receipts(shard, len(header), workspace)
    for piece in shard.spent:
        workspace.storage.delete(workspace.path(piece))
    return stage_shard(shard.name, shard.staged, size, crc, entries, workspace)


def _concatenate(
    path: str,
    size: int,
    header: bytes,
    segments: Sequence[PlacedSegment],
    trailer: bytes,
    workspace: Workspace,
) -> None:
    def has_landed() -> bool:
        found = workspace.storage.stat(path)
        return found is not None and found.size == size

    if has_landed():
        return
    # Every piece starts with the header, so the first can be taken from its very start.
    spans = [Span(workspace.path(segments[0].receipt.piece), 0, len(header))]
    for each in segments:
        piece, last = workspace.path(each.receipt.piece), spans[-1]
        if (piece, each.offset) == (last.path, last.offset + last.size):
            spans[-1] = last._replace(size=last.size + each.segment.size)
        else:
            spans.append(Span(piece, each.offset, each.segment.size))
    parts: list[bytes | Span] = [*(span for span in spans if span.size), trailer]
    if run_of(segments[0].receipt.piece) != workspace.run:
        # Not to be extended in place: an earlier run's worker may wake, and write on in it.
        parts.insert(0, b"")
    try:
        workspace.storage.concatenate(path, parts)
    except FileNotFoundError as error:
        if not has_landed():  # or else another attempt finished first, and spent the pieces
            raise receipts.VanishedWorkError.at(workspace) from error


def _hand_over_receipts(shard: PackedShard, offset: int, workspace: Workspace) -> pa.Table:
    """Points the spent pieces' receipts at the shard, so that a kill loses no work.

    Returns the entries of the shard's records.
    """
    units = []
    for _, group in itertools.groupby(shard.segments, lambda each: each.receipt.name):
        segments = list(group)
        units.append((segments, offset))
        offset += sum(each.segment.size for each in segments)

    def hand_over(unit: tuple[list[PlacedSegment], int]) -> pa.Table:
        segments, offset = unit
        receipt = segments[0].receipt
        entries = receipts.load_entries(receipt, workspace)
        if receipt.piece in shard.spent:
            receipts.move(receipt, entries, shard.staged, offset, workspace)
        count = sum(each.segment.records for each in segments)
        return entries.filter(pc.is_null(entries["reason"])).slice(segments[0].skipped, count)

    return joined(map_ahead(hand_over, units, workspace.storage.concurrency))
