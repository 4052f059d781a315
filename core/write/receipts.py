"""Receipts: which of a unit's records lie where. Each is also a file, which outlives a kill."""

import dataclasses
import json
import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.format.workspace import Workspace
from shardmill.model.rows import seal_table, unseal_table
from shardmill.model.units import UnitHead
from shardmill.storage import paths
from shardmill.tfrecord.framing import read_frames
from shardmill.tfrecord.segments import Segment, inflate

_NAME = re.compile(r"(?P<key>\w+)-\d+-\w+")


@dataclass(frozen=True)
class Receipt:
    """Consecutive positions of one unit, whose records lie back to back in a piece.

    Attributes:
        name: the path of its own file, which also holds the rows' entries.
        piece: the piece's path. Both are relative to the dataset's folder.
        stale: positions that a resumed run does again, and that this no longer vouches for.
        reused: how many of its rows an earlier run wrote.
    """

    unit: UnitHead
    name: str
    positions: range
    piece: str
    offset: int
    segments: tuple[Segment, ...]
    stale: frozenset[int] = frozenset()
    reused: int = 0

    @property
    def is_whole(self) -> bool:
        return len(self.positions) == self.unit.size and not self.stale

    @property
    def records(self) -> int:
        return sum(segment.records for segment in self.segments)


class VanishedWorkError(DataError):
    """A job that is still alive deletes its pieces as it joins them, whoever is reusing them."""

    @classmethod
    def at(cls, workspace: Workspace) -> "VanishedWorkError":
        return cls(
            f"Finished work has vanished from {workspace.root}. If another job for "
            f"{workspace.out} is still running, let it finish. Then run the command again."
        )


def new_name(unit: UnitHead, positions: range, workspace: Workspace) -> str:
    return f"{workspace.receipts}/{unit.key}-{len(positions)}-{uuid.uuid4().hex}"


def names_by_unit(runs: Iterable[Workspace]) -> dict[str, list[str]]:
    """These runs' receipts, by their unit's key."""
    found: dict[str, list[str]] = {}
    for run in runs:
        for name in sorted(run.storage.children(run.path(run.receipts))):
            if parts := _NAME.fullmatch(name):
                found.setdefault(parts["key"], []).append(f"{run.receipts}/{name}")
    return found


def rows_done(names: Iterable[str]) -> int:
    """The rows behind one unit's receipts, judged by their names. It serves the progress bar."""
    return max(int(paths.name(name).split("-")[1]) for name in names)


def save(receipt: Receipt, entries: pa.Table, workspace: Workspace) -> None:
    """Not flushed to the disk: a resumed run checks each receipt against its piece."""
    facts = [receipt.positions.start, receipt.piece, receipt.offset, receipt.segments]
    entries = entries.replace_schema_metadata({"receipt": json.dumps(facts)})
    workspace.storage.write(workspace.path(receipt.name), seal_table(entries), durable=False)


def load(unit: UnitHead, name: str, workspace: Workspace) -> tuple[Receipt, pa.Table]:
    """Returns a receipt and its entries."""
    entries = unseal_table(_read(name, workspace), workspace.path(name))
    start, piece, offset, segments = json.loads(entries.schema.metadata[b"receipt"])
    positions = range(start, start + len(entries))
    receipt = Receipt(unit, name, positions, piece, offset, tuple(Segment(*s) for s in segments))
    return receipt, entries.replace_schema_metadata(None)


def load_entries(receipt: Receipt, workspace: Workspace) -> pa.Table:
    return load(receipt.unit, receipt.name, workspace)[1]


def move(
    receipt: Receipt, entries: pa.Table, piece: str, offset: int, workspace: Workspace
) -> None:
    """Saves it among this run's, pointing at another copy of its bytes."""
    name = f"{workspace.receipts}/{paths.name(receipt.name)}"
    save(dataclasses.replace(receipt, name=name, piece=piece, offset=offset), entries, workspace)


def read_segments(receipt: Receipt, workspace: Workspace) -> Iterator[tuple[Segment, bytes]]:
    offset = receipt.offset
    for segment in receipt.segments:
        yield segment, _read(receipt.piece, workspace, offset, segment.size)
        offset += segment.size


def read_payloads(receipt: Receipt, workspace: Workspace) -> Iterator[bytes]:
    for _, data in read_segments(receipt, workspace):
        yield from read_frames(BytesIO(inflate(data, receipt.unit.compression)), receipt.piece)


def _read(name: str, workspace: Workspace, offset: int = 0, size: int | None = None) -> bytes:
    try:
        return workspace.storage.read(workspace.path(name), offset, size)
    except FileNotFoundError as error:
        raise VanishedWorkError.at(workspace) from error
