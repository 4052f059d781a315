"""Reads a dataset's records by position, and measures a sample of them in one pass."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from shardmill.features.base import Field, Summary
from shardmill.features.drawing import real_values, viewable
from shardmill.format.published import Published
from shardmill.images.likeness import LOOK, Looks, look_of
from shardmill.storage import Span, map_ahead, storage_for
from shardmill.tfrecord.framing import FRAME_OVERHEAD, DamageError, read_file, read_frames

Positions = NDArray[np.int64]
OnProgress = Callable[[], object]

# Each thread holds a decoded image, and more would only wait for the interpreter.
_MAX_THREADS = 8


class Entry(NamedTuple):
    id: str
    label: str | None
    split: str


class Catalogue:
    """Positions run through the splits, their shards and their records, in order."""

    def __init__(self, dataset: Published) -> None:
        self.dataset, self.info = dataset, dataset.recounted()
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

    def decode(self, payload: bytes, fields: Sequence[Field] | None = None) -> dict[str, Any]:
        layout = self.info.layout
        values, fields = layout.parse(payload), layout.fields if fields is None else fields
        return {field.key: field.feature.decode(field, values) for field in fields}


def sample_of(among: Positions | int, most: int) -> Positions:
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
    payloads, end = read_file(path, True, storage_for(path).open), 0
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


@dataclass(frozen=True)
class Moments:
    """Of `count` finite values in each channel. `spread` is the sum of squared deviations."""

    count: int
    mean: Any
    spread: Any
    not_finite: int = 0

    @classmethod
    def of(cls, array: NDArray[Any], summary: Summary | None) -> Self:
        if summary == "photo" and (array.dtype != np.uint8 or array.shape[2] > 4):
            pixels = array.reshape(-1, array.shape[2])
            whole = pixels[np.isfinite(pixels).all(axis=1)].astype(np.float64)
            mean = whole.sum(axis=0) / max(len(whole), 1)
            return cls(
                len(whole), mean, np.square(whole - mean).sum(axis=0), len(pixels) - len(whole)
            )
        if summary == "photo":
            count = array.shape[0] * array.shape[1]
            mean, deviation = cv2.meanStdDev(array)
            return cls(count, mean.ravel(), np.square(deviation.ravel()) * count)
        if summary == "flags":
            return cls(1, array.astype(float), 0.0)
        values = real_values(array)
        finite = values[np.isfinite(values)]
        with np.errstate(over="ignore", invalid="ignore"):
            mean = finite.sum() / max(finite.size, 1)
            return cls(finite.size, mean, np.square(finite - mean).sum(), values.size - finite.size)

    @property
    def deviation(self) -> Any:
        return np.sqrt(self.spread / max(self.count, 1))

    def __add__(self, other: "Moments") -> "Moments":
        # Chan's update: a sum of squares would lose a small deviation beside a large mean.
        count = self.count + other.count
        share = other.count / max(count, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            gap = other.mean - self.mean
            spread = self.spread + other.spread + gap * gap * self.count * share
            return Moments(
                count, self.mean + gap * share, spread, self.not_finite + other.not_finite
            )


NO_MOMENTS = Moments(0, 0.0, 0.0)


@dataclass(frozen=True)
class Survey:
    """`sizes` (width, height) and `looks` are those of the main image, if records have one.

    `box_sides` counts boxes by the root of their area in pixels, rounded down.
    """

    positions: Positions
    moments: dict[str, Moments]
    sizes: Counter[tuple[int, int]]
    looks: Looks | None
    box_sides: Counter[int]


class _Observation(NamedTuple):
    moments: dict[str, Moments]
    size: tuple[int, int] | None = None
    look: Looks | None = None
    box_sides: Sequence[int] = ()


def take_survey(catalogue: Catalogue, most: int, on_progress: OnProgress) -> Survey:
    layout = catalogue.info.layout
    images, measured = layout.photos, [field for field in layout.fields if field.feature.summary]
    boxes = layout.targets and layout.targets.of_boxes()

    def observe(payload: bytes) -> _Observation:
        record = catalogue.decode(payload, [*measured, *(boxes.parts.values() if boxes else ())])
        moments = {f.key: Moments.of(record[f.key], f.feature.summary) for f in measured}
        if not images:
            return _Observation(moments)
        pixels = record[images[0].key]
        sizes = boxes.gather(record, "xywh")["boxes"][:, 2:] if boxes else np.empty((0, 2))
        sides = np.sqrt(sizes.prod(axis=1)).astype(int).tolist()
        size = pixels.shape[1], pixels.shape[0]
        return _Observation(moments, size, look_of(viewable(pixels)), sides)

    positions = sample_of(len(catalogue), most)
    looks = np.empty(len(positions), LOOK) if images else None
    survey = Survey(positions, {}, Counter(), looks, Counter())
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    for index, seen in enumerate(map_ahead(observe, catalogue.payloads(positions), threads)):
        for key, moments in seen.moments.items():
            survey.moments[key] = survey.moments.get(key, NO_MOMENTS) + moments
        if seen.size and survey.looks is not None:
            survey.sizes[seen.size] += 1
            survey.looks[index] = seen.look
        survey.box_sides.update(seen.box_sides)
        on_progress()
    return survey
