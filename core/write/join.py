"""Joins pieces into a shard that waits, whole and on the disk, for the commit."""

import itertools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng import zlib_ng

from shardmill.errors import DataError
from shardmill.format.staging import StagedShard, stage_shard
from shardmill.format.workspace import Workspace, run_of
from shardmill.storage import Span, map_ahead
from shardmill.tfrecord.segments import combine_crcs
from shardmill.write import receipts
from shardmill.write.pack import Cut, PackedShard


def join_shard(shard: PackedShard, workspace: Workspace) -> StagedShard:
    """Safe to repeat, also at the same time."""
    compression = shard.cuts[0].receipt.unit.compression
    segments = [cut.segment for cut in shard.cuts]
    header, trailer = compression.header, compression.trailer(segments)
    size = compression.overhead + sum(segment.size for segment in segments)
    crc = zlib_ng.crc32(header)
    for segment in segments:
        crc = combine_crcs(crc, segment.crc, segment.size)

    _concatenate(workspace.path(shard.staged), size, header, shard.cuts, trailer, workspace)
    entries = _hand_over_receipts(shard, len(header), workspace)
    for piece in shard.spent:
        workspace.storage.delete(workspace.path(piece))
    crc = zlib_ng.crc32(trailer, crc)
    return stage_shard(shard.name, shard.staged, size, crc, entries, workspace)


def _concatenate(
    path: str, size: int, header: bytes, cuts: Sequence[Cut], trailer: bytes, workspace: Workspace
) -> None:
    def has_landed() -> bool:
        found = workspace.storage.stat(path)
        return found is not None and found.size == size

    if has_landed():
        return
    # Every piece starts with the header, so the first can be taken from its very start.
    spans = [Span(workspace.path(cuts[0].receipt.piece), 0, len(header))]
    for cut in cuts:
        piece, last = workspace.path(cut.receipt.piece), spans[-1]
        if (piece, cut.offset) == (last.path, last.offset + last.size):
            spans[-1] = last._replace(size=last.size + cut.segment.size)
        else:
            spans.append(Span(piece, cut.offset, cut.segment.size))
    parts: list[bytes | Span] = [*(span for span in spans if span.size), trailer]
    if run_of(cuts[0].receipt.piece) != workspace.run:
        # Not to be extended in place: an earlier run's worker may wake, and write on in it.
        parts.insert(0, b"")
    try:
        workspace.storage.concatenate(path, parts)
    except FileNotFoundError as error:
        if not has_landed():  # or else another attempt finished first, and spent the pieces
            raise DataError(
                f"Finished work has vanished from {workspace.root}. If another job for "
                f"{workspace.out} is still running, let it finish. Then run the command again."
            ) from error


def _hand_over_receipts(shard: PackedShard, offset: int, workspace: Workspace) -> pa.Table:
    """Points the spent pieces' receipts at the shard, so that a kill loses no work.

    Returns the entries of the shard's records.
    """
    units = []
    for _, group in itertools.groupby(shard.cuts, lambda cut: cut.receipt.name):
        cuts = list(group)
        units.append((cuts, offset))
        offset += sum(cut.segment.size for cut in cuts)

    def hand_over(unit: tuple[list[Cut], int]) -> pa.Table:
        cuts, offset = unit
        receipt = cuts[0].receipt
        entries = receipts.load_entries(receipt, workspace)
        if receipt.piece in shard.spent:
            receipts.move(receipt, entries, shard.staged, offset, workspace)
        count = sum(cut.segment.records for cut in cuts)
        return entries.filter(pc.is_null(entries["reason"])).slice(cuts[0].skipped, count)

    return pa.concat_tables(map_ahead(hand_over, units, workspace.storage.concurrency))
