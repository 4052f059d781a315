"""Makes a file of other files' records, which are checked and copied but never decoded."""

import contextlib
import io
import itertools
import math
import uuid
from collections.abc import Generator, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.format import names, runs
from shardmill.format.info import ShardInfo
from shardmill.format.published import Checksummed, Positions, joined, read_tables
from shardmill.format.staging import ShardName, StagedShard, crc_text, stage_shard
from shardmill.format.workspace import Workspace
from shardmill.storage import Span
from shardmill.tfrecord.framing import DamageError, frame, read_opened
from shardmill.tfrecord.segments import Segment, SegmentWriter, segment_bytes_for
from shardmill.write.counts import fill
from shardmill.write.naming import Made
from shardmill.write.regroup import Draft

_READ_BYTES = 1 << 20


def splice(draft: Draft, workspace: Workspace) -> Iterator[Made]:
    """Yields the file; and further ones, if its new records have made it outgrow the cap."""
    runs.require_ticket(workspace)
    tables = list(read_tables(workspace.out, [shard.table for shard in draft.sources]))
    starts = np.cumsum([0, *map(len, tables)])
    homes, positions = (column.to_numpy() for column in draft.picks.read().columns)
    entries = joined(tables).take(starts[homes] + positions)
    piece = workspace.path(f"{workspace.pieces}/{uuid.uuid4().hex}")
    try:
        segments = _write(piece, _payloads(draft, homes, positions, workspace), draft, workspace)
    except DamageError as error:
        raise DataError(
            f"{error}. A sync copies no damaged record, so nothing was changed. Restore the file, "
            "or build again with --overwrite."
        ) from None
    header, room = draft.compression.header, (draft.cap or math.inf) - draft.compression.overhead
    offset, done = len(header), 0
    for number, part in enumerate(fill(segments, room, math.inf)):
        own = segments[part]
        size, count = sum(each.size for each in own), sum(each.records for each in own)
        # The first is taken with the piece's header, so that a disk need not copy it.
        body = (header, Span(piece, offset, size)) if number else (Span(piece, 0, offset + size),)
        shard = _stage(draft, body, own, entries.slice(done, count), workspace)
        yield Made(shard, None if number else draft.place, (draft.rank, number))
        offset, done = offset + size, done + count
    workspace.storage.delete(piece)


def _write(
    piece: str, payloads: Iterable[bytes], draft: Draft, workspace: Workspace
) -> list[Segment]:
    segments, count, limit = [], 0, segment_bytes_for(draft.cap)
    with workspace.storage.create(piece) as file:
        file.write(draft.compression.header)
        writer = SegmentWriter(file, draft.compression)
        for framed in map(frame, payloads):
            if count and writer.raw_size + len(framed) > limit:
                segments.append(writer.end_segment(count))
                count = 0
            writer.write(framed)
            count += 1
        return [*segments, writer.end_segment(count)]


def _stage(
    draft: Draft,
    body: Sequence[bytes | Span],
    segments: Sequence[Segment],
    entries: pa.Table,
    workspace: Workspace,
) -> StagedShard:
    """Under the name of its place, which it keeps unless a count in that is no longer true."""
    staged, like = f"{workspace.staged}/{uuid.uuid4().hex}", draft.place or draft.sources[0]
    trailer, (size, crc) = (
        draft.compression.trailer(segments),
        draft.compression.size_and_crc(segments),
    )
    workspace.storage.concatenate(workspace.path(staged), [*body, trailer])
    name = ShardName(draft.split, like.index, like.file)
    return stage_shard(name, staged, size, crc, entries, workspace)


def _payloads(
    draft: Draft, homes: Positions, positions: Positions, workspace: Workspace
) -> Iterator[bytes]:
    """Passes through each source once. A record that comes before its turn waits in memory."""
    readers = []
    for home, shard in enumerate(draft.sources):
        wanted = set(positions[homes == home].tolist())
        readers.append(_read(shard, wanted, draft.compression.gzip, workspace))
    early: dict[tuple[int, int], bytes] = {}
    with contextlib.ExitStack() as stack:
        for reader in readers:
            stack.callback(reader.close)
        for home, position in zip(homes.tolist(), positions.tolist(), strict=True):
            while (home, position) not in early:
                at, payload = next(readers[home])
                early[home, at] = payload
            yield early.pop((home, position))


def _read(
    shard: ShardInfo, wanted: set[int], gzip: bool, workspace: Workspace
) -> Generator[tuple[int, bytes], None, None]:
    """The last wanted record is held back until the file is known to be the listed one.

    A file of another dataset's would pass every check of its records.
    """
    path, last, storage = workspace.path(shard.file), max(wanted), workspace.storage
    with storage.open(path) as stored:
        checksummed = Checksummed(stored)
        stream = io.BufferedReader(checksummed, _READ_BYTES)
        payloads = enumerate(read_opened(stream, path, gzip, storage.open))
        yield from (each for each in itertools.islice(payloads, last) if each[0] in wanted)
        final = next(payloads, None)
        if not shard.file.startswith(f"{names.WORK}/"):
            while stream.read(_READ_BYTES):
                pass
            if crc_text(checksummed.crc) != shard.crc32:
                final = None
        if final is None:
            raise DamageError(path, 0, f"it is not the file that {names.INFO} lists")
    yield final
