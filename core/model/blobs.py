"""Reads rows' images or array data, and tells whether they have changed since."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import xxhash

from shardmill import hashing
from shardmill.errors import BadRowError
from shardmill.limits import MAX_FILE_BYTES
from shardmill.model.columns import PREPARED
from shardmill.model.samples import Origin, Sample
from shardmill.model.units import Slot
from shardmill.sources.arrays.files import ArrayFile
from shardmill.sources.arrays.rows import read_rows
from shardmill.storage import FileTooLargeError, Stat, storage_for
from shardmill.storage.concurrent import map_ahead
from shardmill.storage.versions import change_time
from shardmill.wording import byte_size

Row = Mapping[str, Any]
Arrays = Mapping[str, Mapping[str, ArrayFile]]

# A disk fetches one batch of files while the batch before it is decoded.
_ROWS_AHEAD = 32


def columns_to_load(rows: pa.Table) -> pa.Table:
    """Just what `load_rows` needs to give each row's `Origin`."""
    prepared = [name for name in rows.column_names if name.startswith(PREPARED)]
    return rows.select(["row", "source", "path", "mask_path", "reason", *prepared])


def load_rows(
    rows: Sequence[Row], arrays: Arrays, slots: Iterable[Slot | None] | None = None
) -> Iterator[Sample]:
    """Yields a sample for each row, in order. `arrays` is empty for images."""
    places = slots or [None] * len(rows)
    if not arrays:
        placed = zip(_announced(rows), places, strict=True)
        yield from map_ahead(lambda each: _load_image(*each), placed, _concurrency(rows))
        return
    stamps = _array_stamps(arrays)
    for row, slot, values in zip(rows, places, read_rows(rows, arrays), strict=True):
        # Text arrays are among the row's cells, and are as much its content.
        cells = (repr(row[name]).encode() for name in row if name.startswith(PREPARED))
        origin = Origin(stamps[row["source"]], hashing.digest(*values.values(), *cells))
        yield Sample(row=row, slot=slot, origin=origin, arrays=values)


def stamps_differ(rows: Sequence[Row], origins: Sequence[Origin], arrays: Arrays) -> list[int]:
    """The positions of the rows whose files may not be the ones that they were."""
    pairs = zip(rows, origins, strict=True)
    if arrays:
        stamps = _array_stamps(arrays)
        holds: Iterable[bool] = (was.stamp in (stamps[row["source"]], None) for row, was in pairs)
    else:
        holds = map_ahead(lambda pair: _image_stamp_holds(*pair), pairs, _concurrency(rows))
    return [index for index, held in enumerate(holds) if not held]


def contents_differ(
    rows: Sequence[Row], origins: Sequence[Origin], arrays: Arrays, suspects: Sequence[int]
) -> list[int]:
    """Those of `suspects` whose content has changed, and not only been touched or copied."""
    samples = load_rows([rows[index] for index in suspects], arrays)
    pairs = zip(suspects, samples, strict=True)
    return [index for index, sample in pairs if sample.origin[1:] != origins[index][1:]]


def _announced(rows: Sequence[Row]) -> Iterator[Row]:
    """Yields each row some time after its storage has been told to expect it."""
    waiting: Sequence[Row] = ()
    for start in range(0, len(rows), _ROWS_AHEAD):
        batch = rows[start : start + _ROWS_AHEAD]
        for row in batch:
            for path in _files_of(row):
                storage_for(path).start_fetch(path)
        yield from waiting
        waiting = batch
    yield from waiting


def _files_of(row: Row) -> list[str]:
    return [row["path"], row["mask_path"]] if row["mask_path"] else [row["path"]]


def _load_image(row: Row, slot: Slot | None) -> Sample:
    # Before the read, so that a write during it leaves a stamp that no longer holds.
    places = _places(row)
    data, stat, fault = _fetch(row["path"])
    digest = hashing.digest(data) if data else None
    if not row["mask_path"]:
        return Sample(data, row, slot, Origin(_image_stamp(places, [stat]), digest), reject=fault)
    mask, mask_stat, mask_fault = _fetch(row["mask_path"])
    if mask_fault and not fault:
        fault = BadRowError("bad_mask", f"{row['mask_path']}: {mask_fault.detail}")
    stamp = _image_stamp(places, [stat, mask_stat])
    origin = Origin(stamp, digest, hashing.digest(mask) if mask else None)
    return Sample(data, row, slot, origin, mask, reject=fault)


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


def _image_stamp_holds(row: Row, origin: Origin) -> bool:
    if origin.stamp is None:
        return True
    stats = [storage_for(path).stat(path) for path in _files_of(row)]
    # Published stamps are never renewed, and those of release 0.1 have no places.
    return origin.stamp in (_image_stamp([], stats), _image_stamp(_places(row), stats))


def _places(row: Row) -> list[tuple[str, int | None]]:
    """What tells apart files of one size and modification time."""
    return [(path, change_time(path)) for path in _files_of(row)]


def _image_stamp(places: Sequence[object], stats: Sequence[Stat | None]) -> int:
    return _stamp([*places, *(stat and tuple(stat) for stat in stats)])


def _array_stamps(arrays: Arrays) -> dict[str, int]:
    return {
        source: _stamp([each.version for each in files.values()])
        for source, files in arrays.items()
    }


def _stamp(facts: Sequence[object]) -> int:
    return xxhash.xxh3_64_intdigest(repr(facts).encode())


def _concurrency(rows: Sequence[Row]) -> int:
    return storage_for(rows[0]["path"]).concurrency if rows else 1
