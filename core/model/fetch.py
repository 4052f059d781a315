"""Reads rows' blobs, and tells whether they have changed since."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import xxhash

from shardmill import hashing
from shardmill.errors import BadRowError, DataError, UsageError
from shardmill.limits import MAX_FILE_BYTES
from shardmill.model.blobs import IMAGE, MASK, Blob, Blobs, Locator, Row
from shardmill.model.columns import PREPARED
from shardmill.model.rows import Listing
from shardmill.model.samples import Origin, Sample
from shardmill.model.units import Slot
from shardmill.storage import FileTooLargeError, Stat, Version, change_time, map_ahead, storage_for
from shardmill.wording import byte_size

AnyListing = TypeVar("AnyListing", bound=Listing)

# A disk fetches one batch of files while the batch before it is decoded.
_ROWS_AHEAD = 32
_READ_BYTES = 2 << 20
# In a bucket, confirming a version is a request, so one serves several reads.
_CONFIRM_BYTES = 4 * _READ_BYTES


class _Located(NamedTuple):
    row: Row
    slot: Slot | None
    locators: Mapping[str, Locator]
    files: dict[str, str]
    ranges: dict[str, Blob]

    def places(self) -> list[tuple[str, int | None]]:
        """What tells apart files of one size and modification time."""
        return [(path, change_time(path)) for path in self.files.values()]

    def stamp(self, places: Sequence[object], stats: Iterable[Stat | None]) -> int:
        facts = [*places, *(stat and tuple(stat) for stat in stats)]
        for name, blob in self.ranges.items():
            facts += [_stamp_of(blob.version), *map(self.row.get, self.locators[name].columns)]
        return xxhash.xxh3_64_intdigest(repr(facts).encode())


def unpack(listing: AnyListing, folder: str) -> AnyListing:
    """Makes every blob readable by itself, streaming copies into `folder` as needed."""
    every = [each for part in listing.blobs for named in part.values() for each in named.values()]
    threads = min(os.cpu_count() or 1, 4)
    done = iter(list(map_ahead(lambda each: each.unpacked(folder), every, threads)))
    images, arrays = (
        {source: {name: next(done) for name in named} for source, named in part.items()}
        for part in listing.blobs
    )
    changes: dict[str, Any] = {"images": images, "arrays": arrays}
    return dataclasses.replace(listing, **changes)


def columns_to_load(rows: pa.Table, blobs: Blobs) -> pa.Table:
    """Just what `load_rows` needs to give each row's `Origin`."""
    prepared = [name for name in rows.column_names if name.startswith(PREPARED)]
    return rows.select([*blobs.columns, "reason", *prepared])


def load_rows(rows: Sequence[Row], blobs: Blobs, slots: Iterable[Slot] = ()) -> Iterator[Sample]:
    """Yields a sample for each row, in order. Neighbouring ranges are read together.

    A range is held back until its file is known to have been the planned one when it was read.
    """
    located = _locate(rows, blobs, slots)
    if located and not all(each.is_seekable for each in located[0].locators.values()):
        raise UsageError("This source can be read only in order. Put UnpackArrays after it.")
    concurrency = _concurrency(located)
    ranges = [blob for each in located for blob in each.ranges.values()]
    versions = {blob.version for blob in ranges if blob.version and blob.version.path == blob.uri}

    def confirm() -> None:
        list(map_ahead(Version.confirm, versions, concurrency))

    held: list[Sample] = []
    size = 0
    try:
        for samples, read in map_ahead(_read, _neighbours(_announced(located)), concurrency):
            if not versions:
                yield from samples
                continue
            held += samples
            if (size := size + read) > _CONFIRM_BYTES:
                confirm()
                yield from held
                held, size = [], 0
    except (FileNotFoundError, DataError):
        confirm()
        raise
    confirm()
    yield from held


def stamps_differ(rows: Sequence[Row], origins: Sequence[Origin], blobs: Blobs) -> list[int]:
    """The positions of the rows whose files may not be the ones that they were."""

    def holds(pair: tuple[_Located, Origin]) -> bool:
        now, was = pair
        if was.stamp is None:
            return True
        stats = [storage_for(path).stat(path) for path in now.files.values()]
        # Published stamps are never renewed, and those of release 0.1 have no places.
        return was.stamp == now.stamp([], stats) or was.stamp == now.stamp(now.places(), stats)

    located = _locate(rows, blobs)
    threads = _concurrency(located) if located and located[0].files else 1
    verdicts = map_ahead(holds, zip(located, origins, strict=True), threads)
    return [index for index, held in enumerate(verdicts) if not held]


def contents_differ(
    rows: Sequence[Row], origins: Sequence[Origin], blobs: Blobs, suspects: Sequence[int]
) -> list[int]:
    """Those of `suspects` whose content has changed, and not only been touched or copied."""
    pairs = zip(suspects, load_rows([rows[index] for index in suspects], blobs), strict=True)
    return [index for index, sample in pairs if sample.origin[1:] != origins[index][1:]]


def _locate(rows: Sequence[Row], blobs: Blobs, slots: Iterable[Slot] = ()) -> list[_Located]:
    locators_of, located = functools.cache(blobs.of), []
    for row, slot in itertools.zip_longest(rows, slots):
        each = _Located(row, slot, locators_of(row["source"]), {}, {})
        for name, locator in each.locators.items():
            if (blob := locator.blob(row)) and blob.offset is None:
                each.files[name] = blob.uri
            elif blob:
                each.ranges[name] = blob
        located.append(each)
    return located


def _announced(located: Sequence[_Located]) -> Iterator[_Located]:
    """Yields each row some time after its storage has been told to expect it."""
    waiting: Sequence[_Located] = ()
    for start in range(0, len(located), _ROWS_AHEAD):
        batch = located[start : start + _ROWS_AHEAD]
        for path in (path for each in batch for path in each.files.values()):
            storage_for(path).start_fetch(path)
        yield from waiting
        waiting = batch
    yield from waiting


def _neighbours(located: Iterable[_Located]) -> Iterator[list[_Located]]:
    """Gathers rows of which every blob starts where that of the row before ends."""
    run: list[_Located] = []
    size, ends = 0, None
    for each in located:
        ranges = each.ranges.values()
        follows = not each.files and ends == [blob[:2] for blob in ranges]
        if run and (size > _READ_BYTES or not follows):
            yield run
            run, size = [], 0
        run.append(each)
        size += sum(blob.size for blob in ranges)
        ends = [(blob.uri, (blob.offset or 0) + blob.size) for blob in ranges]
        if each.files:  # nothing follows on from a whole file
            yield run
            run, size = [], 0
    if run:
        yield run


def _read(run: list[_Located]) -> tuple[list[Sample], int]:
    """Also returns the size of the ranges."""
    columns = {name: _read_ranges([each.ranges[name] for each in run]) for name in run[0].ranges}
    samples = [
        _sample(each, {name: cells[at] for name, cells in columns.items()})
        for at, each in enumerate(run)
    ]
    return samples, sum(len(cell) for cells in columns.values() for cell in cells)


def _read_ranges(blobs: Sequence[Blob]) -> list[bytes]:
    ends = list(itertools.accumulate((blob.size for blob in blobs), initial=0))
    uri, offset, *_ = blobs[0]
    data = storage_for(uri).read(uri, offset or 0, ends[-1]) if ends[-1] else b""
    if len(data) != ends[-1]:
        raise DataError(f"{uri} shrank while it was being read. Run the command again.")
    return [data[start:end] for start, end in itertools.pairwise(ends)]


def _sample(located: _Located, found: dict[str, bytes]) -> Sample:
    # Before the read, so that a write during it leaves a stamp that no longer holds.
    places = located.places()
    stats: list[Stat | None] = []
    faults: dict[str, BadRowError] = {}
    for name, path in located.files.items():
        found[name], stat, fault = _fetch(path)
        stats.append(stat)
        if fault and name == MASK:
            faults[name] = BadRowError("bad_mask", f"{path}: {fault.detail}")
        elif fault:
            faults[name] = fault
    for name, data in found.items():
        try:
            found[name] = located.locators[name].content(data)
        except BadRowError as error:
            faults.setdefault(name, BadRowError(error.reason, error.detail))

    row, has_image = located.row, IMAGE in located.locators
    data, mask = found.pop(IMAGE, b""), found.pop(MASK, None)
    if has_image:
        digest = hashing.digest(data, *found.values()) if data else None
    else:
        # Text arrays are among the row's cells, and are as much its content.
        cells = (repr(row[name]).encode() for name in row if name.startswith(PREPARED))
        digest = hashing.digest(*found.values(), *cells)
    origin = Origin(located.stamp(places, stats), digest, hashing.digest(mask) if mask else None)
    reject = next(iter(faults.values()), None)
    return Sample(data, row, located.slot, origin, mask, None, found, reject, has_image)


def _fetch(path: str) -> tuple[bytes, Stat | None, BadRowError | None]:
    """Any other fault than these may pass, so it fails the run and rejects nothing."""
    storage = storage_for(path)
    try:
        data, stat = storage.fetch(path, MAX_FILE_BYTES)
    except FileNotFoundError:
        return b"", None, BadRowError("missing", "there is no such file")
    except FileTooLargeError:
        detail = f"the file is over the limit of {byte_size(MAX_FILE_BYTES)}"
        return b"", storage.stat(path), BadRowError("too_large", detail)
    return data, stat, None if data else BadRowError("empty", "the file has no bytes")


@functools.lru_cache(maxsize=256)
def _stamp_of(version: Version | None) -> int:
    return xxhash.xxh3_64_intdigest(repr(version).encode())


def _concurrency(located: Sequence[_Located]) -> int:
    """A row over the size of one read is not worth holding many times."""
    if not located or sum(blob.size for blob in located[0].ranges.values()) > _READ_BYTES:
        return 1
    uris = [*located[0].files.values(), *(blob.uri for blob in located[0].ranges.values())]
    return max((storage_for(uri).concurrency for uri in uris), default=1)
