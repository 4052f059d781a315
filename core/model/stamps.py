"""Confirms the stamps of whole files a column at a time, with no Python object for each row.

`fetch` makes a stamp by hashing the `repr` of a list. This spells out the same text in Arrow. It
only ever confirms: a row that it cannot is left to `fetch.stamps_differ`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill import hashing
from shardmill.model.blobs import Blobs, are_whole_files
from shardmill.storage import bulk, map_ahead, paths, stored_at
from shardmill.storage.pacing import busy_threads

Flags = NDArray[np.bool_]

# A whole number of a listing's pages.
_BATCH_ROWS = 32_000
# What `repr` is sure to put between single quotes as it is.
_PLAIN = bytes(range(ord(" "), ord("~") + 1)).translate(None, b"'\\")


def confirmed(rows: pa.Table, stamps: NDArray[np.uint64], is_asked: Flags, blobs: Blobs) -> Flags:
    """Which of the rows that are asked about still have the files that `stamps` were made from."""
    holds = np.zeros(len(rows), np.bool_)
    for source in pc.unique(rows["source"]).to_pylist():
        locators = list(blobs.of(source).values())
        is_own = is_asked & pc.equal(rows["source"], source).to_numpy()
        if is_own.any() and are_whole_files(locators):
            files = rows.select([each.columns[0] for each in locators])
            holds |= _confirmed_files(files, stamps, is_own)
    return holds


def _confirmed_files(files: pa.Table, stamps: NDArray[np.uint64], is_asked: Flags) -> Flags:
    first = files.slice(int(is_asked.argmax()), 1).to_pylist()[0]
    order: Any = slice(None)
    threads = busy_threads()
    if remote := next((name for name, path in first.items() if paths.scheme(path or "")), None):
        # So that each batch is one range of the bucket's listing.
        order = pc.sort_indices(files[remote]).to_numpy()
        order = order[is_asked[order]]
        files, stamps = files.take(order), stamps[order]
        threads = min(stored_at(first[remote]).concurrency, 8)
    holds, is_asked = np.zeros(len(is_asked), np.bool_), is_asked[order]
    verdicts = np.zeros(len(files), np.bool_)

    def confirm(start: int) -> None:
        if len(own := start + np.flatnonzero(is_asked[start : start + _BATCH_ROWS])):
            batch = files.slice(start, _BATCH_ROWS).take(own - start)
            verdicts[own] = _hold([each.combine_chunks() for each in batch.columns], stamps[own])

    starts = range(0, len(files), _BATCH_ROWS)
    list(map_ahead(confirm, starts, min(threads, len(starts))))
    holds[order] = verdicts
    return holds


def _hold(columns: Sequence[pa.Array], stamps: NDArray[np.uint64]) -> Flags:
    places, stats, is_known = [], [], np.ones(len(stamps), np.bool_)
    for column in columns:
        files = column.fill_null("")
        if not pc.any(has_file := pc.not_equal(files, "")).as_py():
            continue
        size, modified, version, changed = bulk.describe(files)
        is_known &= np.asarray(pc.equal(has_file, pc.is_valid(size)))
        place = _joined("(", *_repr(files), ", ", _text(changed).fill_null("None"), "), ")
        places.append(pc.if_else(has_file, place, ""))
        stats.append(_joined("(", size, ", ", modified, ", ", *_repr(version), "), ").fill_null(""))
    holds = _stamps(places + stats) == stamps if stats else np.zeros(len(stamps), np.bool_)
    if stats and not holds.all():
        # Those of release 0.1 have no places.
        holds |= _stamps(stats) == stamps
    return holds & is_known


def _stamps(items: Sequence[pa.Array]) -> NDArray[np.uint64]:
    """Each item ends in a comma and a space."""
    listed = _joined("[", *items).cast(pa.large_binary())
    closed = pc.binary_replace_slice(listed, -2, np.iinfo(np.int32).max, b"]")
    return hashing.hash_rows(pa.table({"text": closed}), ["text"])


def _repr(texts: pa.Array) -> tuple[pa.Array | str, ...]:
    """In parts, to be joined."""
    if not bytes(texts.buffers()[-1] or b"").translate(None, _PLAIN):
        return "'", texts, "'"
    shown = [None if text is None else repr(text) for text in texts.to_pylist()]
    return (pa.array(shown, pa.large_string()),)


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*map(_text, (*parts, "")))


def _text(cells: pa.Array | str) -> pa.Array:
    return (pa.scalar(cells) if isinstance(cells, str) else cells).cast(pa.large_string())
