"""A dataset's records by position: what its table says of each, and what its shard holds."""

import itertools
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.format.published import Published
from shardmill.storage import Span, map_ahead, storage_for
from shardmill.tfrecord.example import parse_example
from shardmill.tfrecord.framing import FRAME_OVERHEAD, DamageError, read_file, read_frames

Positions = NDArray[np.int64]
Record = dict[str, Any]


class Entry(NamedTuple):
    id: str
    label: str | None
    split: str


class Catalogue:
    """Positions run through the splits, their shards and their records, in order."""

    def __init__(self, dataset: Published) -> None:
        self.dataset, self.info = dataset, dataset.info
        self.table = dataset.records(
            ["id", "label", "label_name", "split", "digest", "offset", "length"]
        )

    def __len__(self) -> int:
        return len(self.table)

    def entries(self, positions: Positions) -> list[Entry]:
        rows = self.table.select(["id", "label_name", "split"]).take(positions)
        return [Entry(*row.values()) for row in rows.to_pylist()]

    def payloads(self, positions: Positions) -> Iterator[bytes]:
        """Reads the records at ascending positions, and checks each against its checksum."""
        shards = self.info.shards
        files = [self.dataset.path(shard.file) for shard in shards]
        homes = np.searchsorted(np.cumsum([shard.records for shard in shards]), positions, "right")
        offsets, lengths = (self.table[name].to_numpy()[positions] for name in ("offset", "length"))
        spans = (
            Span(files[home], int(offset), int(length))
            for home, offset, length in zip(homes, offsets, lengths, strict=True)
        )
        if not self.info.gzip:
            yield from map_ahead(_read_plain, spans, storage_for(self.dataset.folder).concurrency)
            return
        for path, wanted in itertools.groupby(spans, lambda span: span.path):
            yield from _read_compressed(path, wanted)

    def decode(self, payload: bytes) -> Record:
        values = parse_example(payload)
        return {field.key: field.feature.decode(field, values) for field in self.info.layout.fields}


def draw(among: Positions | int, most: int) -> Positions:
    """Up to `most` positions, ascending. They are random, but the same on every run."""
    count = among if isinstance(among, int) else len(among)
    return np.sort(np.random.default_rng(count).choice(among, min(most, count), replace=False))


def _read_plain(span: Span) -> bytes:
    data = storage_for(span.path).read(*span)
    for payload in read_frames(BytesIO(data), span.path, span.offset):
        return payload
    raise _ends_early(span)


def _read_compressed(path: str, spans: Iterable[Span]) -> Iterator[bytes]:
    """A GZIP stream has no random access, so this passes through it once."""
    payloads, end = read_file(path, compressed=True, open_file=storage_for(path).open), 0
    for span in spans:
        for payload in payloads:
            end += len(payload) + FRAME_OVERHEAD
            if end == span.offset + span.size:
                yield payload
                break
        else:
            raise _ends_early(span)


def _ends_early(span: Span) -> DamageError:
    return DamageError(span.path, span.offset, "the record that belongs there is missing")
