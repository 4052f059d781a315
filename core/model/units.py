"""Units: the small, even lots of rows in which work is dealt, written and resumed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa

    from shardmill.features.layout import Layout
    from shardmill.model.columns import LabelType
    from shardmill.sources.arrays.files import ArrayFile
    from shardmill.tfrecord.segments import Compression


@dataclass(frozen=True)
class UnitHead:
    """All that a worker needs to write a unit's records, wherever they turn up.

    Attributes:
        key: a fingerprint of everything but the source files that decides the unit's bytes.
        index: its place among all of the plan's units.
        file: the index of the first unit of its file, if the plan fixes that file's rows.
        segment_bytes: how finely its records can be cut apart later.
    """

    key: str
    index: int
    size: int
    split: str
    file: int | None
    layout: Layout
    label_type: LabelType
    compression: Compression
    segment_bytes: int


class Slot(NamedTuple):
    unit: UnitHead
    position: int


@dataclass(frozen=True, eq=False)
class Unit:
    """Rows to be read, and their positions in the unit: all, unless some are already written."""

    head: UnitHead
    rows: pa.Table
    positions: Sequence[int]
    arrays: Mapping[str, Mapping[str, ArrayFile]]

    def slots(self) -> Iterator[Slot]:
        return (Slot(self.head, position) for position in self.positions)
