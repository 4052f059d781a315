"""Writes records to pieces, in whatever order and however often a runner delivers them."""

import dataclasses
import heapq
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Protocol, runtime_checkable

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.format import runs
from shardmill.format.entries import entry_of, entry_schema
from shardmill.format.workspace import Workspace
from shardmill.model.samples import Record
from shardmill.model.units import Slot, UnitHead
from shardmill.tfrecord.segments import Segment, SegmentWriter
from shardmill.write import receipts
from shardmill.write.receipts import Receipt


@runtime_checkable
class Sink(Protocol):
    """The part of Beam's TFRecord sink that frames records."""

    def write_record(self, file_handle: Any, value: bytes) -> None: ...

    def close(self, file_handle: Any) -> None: ...


class PieceWriter:
    """Opens a uniquely named piece whenever a record is not the last one's successor.

    Where a piece can be read while it grows, it runs on through the units of one file. If it gets
    them all, it becomes that file without being copied.
    """

    def __init__(self, workspace: Workspace, sink: Sink) -> None:
        self._workspace, self._sink = workspace, sink
        self._piece: _Piece | None = None

    def write(self, record: Record) -> list[Receipt]:
        """Returns the receipts that this record completes."""
        unit, position = record.slot
        done = []
        if self._piece and not self._piece.is_followed_by(record.slot):
            done = self.close()
        if self._piece is None:
            self._piece = _Piece(self._workspace, self._sink, record.slot)
        self._piece.write(record)
        if position + 1 < unit.size:
            return done
        if unit.file is not None and self._workspace.storage.keeps_partial_files:
            return done + self._piece.issue_receipt(closing=False)
        return done + self.close()

    def close(self) -> list[Receipt]:
        piece, self._piece = self._piece, None
        return piece.issue_receipt(closing=True) if piece else []


class _Piece:
    def __init__(self, workspace: Workspace, sink: Sink, first: Slot) -> None:
        self._workspace, self._sink = workspace, sink
        self._name = f"{workspace.pieces}/{uuid.uuid4().hex}"
        self._file: BinaryIO = workspace.storage.create(workspace.path(self._name))
        self._writer = SegmentWriter(self._file, first.unit.compression)
        self._starts_file = (first.unit.index, first.position) == (first.unit.file, 0)
        self._file.write(first.unit.compression.header)
        self._offset = len(first.unit.compression.header)
        self._last = first
        self._entries: list[dict[str, Any]] = []
        self._segments: list[Segment] = []
        self._records_in_segment = 0

    def is_followed_by(self, slot: Slot) -> bool:
        unit, position = self._last
        if position + 1 < unit.size:
            return (slot.unit.key, slot.position) == (unit.key, position + 1)
        return (slot.unit.file, slot.unit.index, slot.position) == (unit.file, unit.index + 1, 0)

    def write(self, record: Record) -> None:
        self._last = record.slot
        self._entries.append(entry := entry_of(record))
        if record.payload is not None:
            if self._writer.raw_size + entry["length"] > record.slot.unit.segment_bytes:
                self._end_segment()
            self._sink.write_record(self._writer, record.payload)
            self._records_in_segment += 1

    def issue_receipt(self, closing: bool) -> list[Receipt]:
        """Covers what was written since the last receipt, if anything was."""
        self._end_segment()
        if closing:
            self._sink.close(self._writer)
        else:
            self._file.flush()
        if not self._entries:
            return []
        runs.require_ticket(self._workspace)
        if self._starts_file:
            self._workspace.storage.start_sync(self._workspace.path(self._name))
        unit, last = self._last
        positions = range(last + 1 - len(self._entries), last + 1)
        name = receipts.new_name(unit, positions, self._workspace)
        receipt = Receipt(unit, name, positions, self._name, self._offset, tuple(self._segments))
        entries = pa.Table.from_pylist(self._entries, entry_schema(unit.label_type))
        receipts.save(receipt, entries, self._workspace)
        self._offset += sum(segment.size for segment in self._segments)
        self._entries, self._segments = [], []
        return [receipt]

    def _end_segment(self) -> None:
        if self._records_in_segment:
            self._segments.append(self._writer.end_segment(self._records_in_segment))
            self._records_in_segment = 0


def settle_unit(unit_receipts: Iterable[Receipt], workspace: Workspace, sink: Sink) -> Receipt:
    """Returns one receipt for the whole unit, rewriting it from fragments if none is whole."""
    ordered = sorted(unit_receipts, key=lambda receipt: (receipt.positions.start, receipt.name))
    if whole := next((receipt for receipt in ordered if receipt.is_whole), None):
        return whole
    unit = ordered[0].unit
    writer = PieceWriter(workspace, sink)
    written = [each for record in _merge(unit, ordered, workspace) for each in writer.write(record)]
    writer.close()
    reused = sum(receipt.reused for receipt in ordered)
    return dataclasses.replace(written[0], reused=min(reused, unit.size))


def _merge(unit: UnitHead, fragments: list[Receipt], workspace: Workspace) -> Iterator[Record]:
    """Yields each position's record once, in order."""
    streams = [_vouched_records(fragment, workspace) for fragment in fragments]
    expected = 0
    for record in heapq.merge(*streams, key=lambda record: record.slot.position):
        if record.slot.position == expected:
            yield record
            expected += 1
    if expected < unit.size:
        raise DataError(
            f"Row {expected} of a unit of {unit.split} never reached the writer. Between "
            "PlanShards and WriteShards, mark a row as a reject instead of dropping it, "
            'with sample.rejected(shardmill.Reject("why")).'
        )


def _vouched_records(fragment: Receipt, workspace: Workspace) -> Iterator[Record]:
    payloads = receipts.read_payloads(fragment, workspace)
    entries = receipts.load_entries(fragment, workspace).to_pylist()
    for position, entry in zip(fragment.positions, entries, strict=True):
        payload = None if entry["reason"] else next(payloads)
        if position not in fragment.stale:
            yield Record(Slot(fragment.unit, position), entry, payload)
