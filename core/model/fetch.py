"""Reads rows' blobs, and tells whether they have changed since."""

import dataclasses
import functools
import io
import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import pyarrow as pa
import xxhash

from shardmill import hashing
from shardmill.archives.shelf import Shelf
from shardmill.errors import BadRowError, DataError, UsageError
from shardmill.limits import MAX_FILE_BYTES
from shardmill.model.blobs import (
    IMAGE,
    MASK,
    RECORD,
    ArrayLocators,
    Blob,
    Blobs,
    Locator,
    Row,
    are_whole_files,
    empty_file,
    file_too_large,
)
from shardmill.model.columns import FILE, PREPARED
from shardmill.model.rows import Listing
from shardmill.model.samples import Origin, Sample
from shardmill.model.units import Slot
from shardmill.storage import FileTooLargeError, Stat, Version, change_time, map_ahead, storage_for
from shardmill.storage.local import FetchedStat

AnyListing = TypeVar("AnyListing", bound=Listing)

# A disk fetches one batch of files while the batch before it is decoded.
_ROWS_AHEAD = 32
_FILES_TRIED = 4
_READ_BYTES = 2 << 20
# In a bucket, confirming a version is a request, so one serves several reads.
_CONFIRM_BYTES = 4 * _READ_BYTES


class _Lot(NamedTuple):
    """Rows that are read together: one that has whole files, or several that have only ranges."""

    rows: Sequence[Row]
    locators: Mapping[str, Locator]
    files: dict[str, str]
    ranges: dict[str, list[Blob]]

    @property
    def size(self) -> int:
        """Of the ranges."""
        return sum(blob.size for blobs in self.ranges.values() for blob in blobs)

    def versions(self) -> Iterator[Version]:
        """Of the source's own files that its ranges are in."""
        firsts = (blobs[0] for blobs in self.ranges.values())
        return (each.version for each in firsts if each.version and each.version.path == each.uri)

    def places(self) -> list[tuple[str, int | None]]:
        """What tells apart files of one size and modification time."""
        return [(path, change_time(path)) for path in self.files.values()]

    def stamps(self, places: Sequence[object], stats: Iterable[Stat | None]) -> list[int]:
        """`stamps.confirmed` spells out the same text for whole files."""
        facts = [*places, *[stat and tuple(stat) for stat in stats]]
        if not self.ranges:
            return [xxhash.xxh3_64_intdigest(repr(facts).encode())] * len(self.rows)
        facts += [_stamp_of(blobs[0].version) for blobs in self.ranges.values()]
        shared = xxhash.xxh3_64_intdigest(repr(facts).encode())
        names = {each for name in self.ranges for each in self.locators[name].stamped_columns}
        if not names:
            return [shared] * len(self.rows)
        where = map(operator.itemgetter(*sorted(names)), self.rows)
        return [xxhash.xxh3_64_intdigest(repr(cells).encode(), shared) for cells in where]


def unpack(listing: AnyListing, folder: str) -> AnyListing:
    """Makes every blob readable by itself, streaming copies into `folder` as needed."""
    blobs = unpacked(listing.blobs, folder)
    changes: dict[str, Any] = {"rows": with_copies(listing.rows, blobs, folder), **blobs._asdict()}
    return dataclasses.replace(listing, **changes)


def unpacked(blobs: Blobs, folder: str) -> Blobs:
    """The part of `unpack` that is done once, whichever rows are read."""
    every = [each for part in blobs for named in part.values() for each in named.values()]
    threads = min(os.cpu_count() or 1, 4)
    with Shelf(folder).opened():
        done = iter(list(map_ahead(lambda each: each.unpacked(folder), every, threads)))
    images, arrays = (
        {source: {name: next(done) for name in named} for source, named in part.items()}
        for part in blobs
    )
    return Blobs(images, cast(ArrayLocators, arrays))


def with_copies(rows: pa.Table, blobs: Blobs, folder: str) -> pa.Table:
    """The part of `unpack` that is done for just these rows."""
    with Shelf(folder).opened():
        for source, named in blobs.images.items():
            for locator in named.values():
                rows = locator.with_copies(rows, source, folder)
    return rows


def columns_to_load(rows: pa.Table, blobs: Blobs) -> pa.Table:
    """Just what `load_rows` needs to give each row's `Origin`."""
    prepared = [name for name in rows.column_names if name.startswith(PREPARED)]
    return rows.select([*blobs.columns, "reason", *prepared])


def load_rows(rows: Sequence[Row], blobs: Blobs, slots: Iterable[Slot] = ()) -> Iterator[Sample]:
    """Yields a sample for each row, in order. Neighbouring ranges are read together.

    A range is held back until its file is known to have been the planned one when it was read.
    """
    lots, places = list(_lots(rows, blobs)), iter(slots)
    if lots and not all(each.is_seekable for each in lots[0].locators.values()):
        raise UsageError("This source can be read only in order. Put UnpackArrays after it.")
    concurrency = _concurrency(lots)

    def confirm(versions: Iterable[Version]) -> None:
        list(map_ahead(Version.confirm, versions, concurrency))

    held: list[Iterator[Sample]] = []
    versions: set[Version] = set()
    size = 0
    try:
        for lot, found in zip(lots, map_ahead(_read, _announced(lots), concurrency), strict=True):
            if not (lot.ranges or held):
                yield from _samples(lot, found, places)
                continue
            held.append(_samples(lot, found, places))
            versions.update(lot.versions())
            if not versions or (size := size + lot.size) > _CONFIRM_BYTES:
                if versions:
                    confirm(versions)
                yield from itertools.chain(*held)
                held, size, versions = [], 0, set()
    except (FileNotFoundError, DataError):
        confirm({version for lot in lots for version in lot.versions()})
        raise
    confirm(versions)
    yield from itertools.chain(*held)


def stamps_differ(rows: Sequence[Row], origins: Sequence[Origin], blobs: Blobs) -> list[int]:
    """The positions of the rows whose files may not be the ones that they were."""

    def stamps_now(lot: _Lot) -> Iterable[tuple[int, int]]:
        stats = [storage_for(path).stat(path) for path in lot.files.values()]
        # Published stamps are never renewed, and those of release 0.1 have no places.
        return zip(lot.stamps(lot.places(), stats), lot.stamps([], stats), strict=True)

    lots = list(_lots(rows, blobs))
    threads = _concurrency(lots) if lots and lots[0].files else 1
    now = itertools.chain.from_iterable(map_ahead(stamps_now, lots, threads))
    pairs = enumerate(zip(origins, now, strict=True))
    return [index for index, (was, stamps) in pairs if was.stamp not in (None, *stamps)]


def contents_differ(
    rows: Sequence[Row], origins: Sequence[Origin], blobs: Blobs, suspects: Sequence[int]
) -> list[int]:
    """Those of `suspects` whose content has changed, and not only been touched or copied."""
    pairs = zip(suspects, load_rows([rows[index] for index in suspects], blobs), strict=True)
    return [index for index, sample in pairs if sample.origin[1:] != origins[index][1:]]


def _lots(rows: Sequence[Row], blobs: Blobs) -> Iterator[_Lot]:
    locators_of = functools.cache(blobs.of)
    for source, group in itertools.groupby(rows, operator.itemgetter("source")):
        own, locators = list(group), locators_of(source)
        if are_whole_files(locators.values()):
            named = [(name, each.columns[0]) for name, each in locators.items()]
            for row in own:
                files = {name: row[column] for name, column in named if row[column]}
                yield _Lot((row,), locators, files, {})
            continue
        columns = {name: list(map(each.blob, own)) for name, each in locators.items()}
        starts = {0, len(own)}.union(*map(_starts, columns.values()))
        for start, end in itertools.pairwise(sorted(starts)):
            lot = _Lot(own[start:end], locators, {}, {})
            for name, column in columns.items():
                if (first := column[start]) and first.offset is None:
                    lot.files[name] = first.uri
                elif first:
                    lot.ranges[name] = cast(list[Blob], column[start:end])
            yield lot


def _starts(blobs: Sequence[Blob | None]) -> Iterator[int]:
    """The positions of the blobs that are not read along with the one before."""
    # Where requests run side by side, ranges that lie apart are better off in lots of their own.
    gaps_matter = blobs[0] is None or storage_for(blobs[0].uri).concurrency > 1
    size = 0
    for position, (last, blob) in enumerate(itertools.pairwise(blobs), 1):
        if last and blob and last.offset is not None and blob.offset is not None:
            size += last.size
            is_near = not gaps_matter or blob.offset == last.offset + last.size
            if is_near and size <= _READ_BYTES and blob.uri == last.uri:
                continue
        if last or blob:
            size = 0
            yield position


def _announced(lots: Sequence[_Lot]) -> Iterator[_Lot]:
    """Yields each lot some time after its storage has been told to expect its files."""
    waiting: Sequence[_Lot] = ()
    for start in range(0, len(lots), _ROWS_AHEAD):
        batch = lots[start : start + _ROWS_AHEAD]
        files = (path for each in batch for path in each.files.values())
        hints = (storage_for(path).start_fetch(path) for path in files)
        # A hint costs as much as reading a small file. If a few are in memory, so are the rest.
        if not all(list(itertools.islice(hints, _FILES_TRIED))):
            list(hints)
        yield from waiting
        waiting = batch
    yield from waiting


class _Found(NamedTuple):
    """A lot's bytes by the blob's name, its rows' stamps, and what was wrong with its files."""

    data: dict[str, list[bytes]]
    stamps: list[int]
    fault: BadRowError | None


def _read(lot: _Lot) -> _Found:
    data = {name: _read_ranges(blobs) for name, blobs in lot.ranges.items()}
    places, stats, first_fault = [], [], None
    for name, path in lot.files.items():
        content, stat, fault = _fetch(path)
        data[name] = [content]
        # From before the read, so that a write during it leaves a stamp that no longer holds.
        places.append((path, stat.changed if isinstance(stat, FetchedStat) else change_time(path)))
        stats.append(stat)
        first_fault = first_fault or (fault and _blamed(fault, name, lot.rows[0]))
    return _Found(data, lot.stamps(places, stats), first_fault)


def _blamed(fault: BadRowError, name: str, row: Row) -> BadRowError:
    """Names the file, unless it is the row's own. It is fresh, and so holds on to no bytes."""
    if name == MASK:
        return BadRowError("bad_mask", f"{row['mask_path']}: {fault.detail}")
    place = f"{row[name]}: " if name.startswith(FILE) else ""
    return BadRowError(fault.reason, place + fault.detail)


def _read_ranges(blobs: Sequence[Blob]) -> list[bytes]:
    """Takes ranges of one file. Those that adjoin are one request."""
    uri, found, start = blobs[0].uri, [], 0
    read = storage_for(uri).read
    for end, (last, following) in enumerate(itertools.pairwise([*blobs, None]), 1):
        assert last and last.offset is not None
        if following and following.offset == last.offset + last.size:
            continue
        first = blobs[start].offset or 0
        size = last.offset + last.size - first
        if len(data := read(uri, first, size) if size else b"") != size:
            raise DataError(f"{uri} shrank while it was being read. Run the command again.")
        stream = io.BytesIO(data)
        found += [stream.read(blob.size) for blob in blobs[start:end]]
        start = end
    return found


def _samples(lot: _Lot, found: _Found, slots: Iterator[Slot]) -> Iterator[Sample]:
    has_image = IMAGE in lot.locators
    # Text arrays are among the row's cells, and are as much its content.
    texts = [] if has_image else [name for name in lot.rows[0] if name.startswith(PREPARED)]
    for position, row in enumerate(lot.rows):
        named: dict[str, bytes] = {}
        reject = found.fault
        for name, cells in found.data.items():
            try:
                named |= lot.locators[name].contents(name, cells[position], row)
            except BadRowError as error:
                named[name] = cells[position]
                reject = reject or _blamed(error, name, row)
        data, mask = named.pop(IMAGE, b""), named.pop(MASK, None)
        further = mask
        digest: str | None
        if (record := named.get(RECORD)) is not None:
            # Records are duplicates if their images are, and have changed if anything in them has.
            digest, further = hashing.digest(data or record), record
        elif has_image:
            digest = hashing.digest(data, *named.values()) if data else None
        elif lot.files:
            digest = None if found.fault else hashing.digest(*named.values())
        else:
            digest = hashing.digest(*named.values(), *[repr(row[name]).encode() for name in texts])
        origin = Origin(
            found.stamps[position], digest, hashing.digest(further) if further else None
        )
        yield Sample(data, row, next(slots, None), origin, mask, None, named, reject, has_image)


def _fetch(path: str) -> tuple[bytes, Stat | None, BadRowError | None]:
    """Any other fault than these may pass, so it fails the run and rejects nothing."""
    storage = storage_for(path)
    try:
        data, stat = storage.fetch(path, MAX_FILE_BYTES)
    except FileNotFoundError:
        return b"", None, BadRowError("missing", "there is no such file")
    except FileTooLargeError:
        return b"", storage.stat(path), file_too_large()
    return data, stat, None if data else empty_file()


@functools.lru_cache(maxsize=256)
def _stamp_of(version: Version | None) -> int:
    return xxhash.xxh3_64_intdigest(repr(version).encode())


def _concurrency(lots: Sequence[_Lot]) -> int:
    """A row over the size of one read is not worth holding many times."""
    firsts = [blobs[0] for blobs in lots[0].ranges.values()] if lots else []
    if not lots or sum(blob.size for blob in firsts) > _READ_BYTES:
        return 1
    uris = [*lots[0].files.values(), *(blob.uri for blob in firsts)]
    return max((storage_for(uri).concurrency for uri in uris), default=1)
