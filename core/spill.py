"""Keeps long columns in temporary files, where Arrow sees them as it sees any others.

A file has no name, so it is gone with its last column, however the process ends. It is mapped, and
what has been read of it counts as the process's memory until its pages are dropped. So a pass over
a long column goes piece by piece, through `paced`.
"""

import itertools
import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TypeVar

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.wording import byte_size

Item = TypeVar("Item")

# Up to this much of one table or column stays in memory.
_HELD_BYTES = 32 << 20
# A drop goes through all that is mapped, so a fixed number of them keeps a pass linear.
_DROPS_A_PASS = 64
# Linux caches one write in one piece, and a look at any cell of that maps all of it.
_WRITE_BYTES = 64 << 10

_maps: weakref.WeakValueDictionary[int, mmap.mmap] = weakref.WeakValueDictionary()


def spilled(pieces: Iterable[pa.Table]) -> list[pa.Table]:
    """Gives the same tables: from one temporary file, if they are large together."""
    remaining, held, size = iter(pieces), [], 0
    for piece in remaining:
        held.append(piece)
        if (size := size + piece.nbytes) > _HELD_BYTES:
            break
    else:
        return held
    with _temporary_file() as file:
        ends = [_append(file, held.pop(0)) for _ in range(len(held))]
        ends += (_append(file, piece) for piece in remaining)
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _maps[id(mapping)] = mapping
    data, spans = pa.py_buffer(mapping), list(itertools.pairwise([0, *ends]))
    return [pa.ipc.open_stream(data[start:end]).read_all() for start, end in paced(spans)]


def paced(items: Sequence[Item]) -> Iterator[Item]:
    """Yields the steps of a pass, and drops the pages that the steps so far have read."""
    stride = len(items) // _DROPS_A_PASS + 1
    for start in range(0, len(items), stride):
        yield from items[start : start + stride]
        drop_pages()


def drop_pages() -> None:
    """The columns stay as they are. What is read again comes from the system's cache or disk."""
    for reference in _maps.valuerefs():
        if (mapping := reference()) is not None:
            mapping.madvise(mmap.MADV_DONTNEED)


def _temporary_file() -> IO[bytes]:
    try:
        return tempfile.TemporaryFile(prefix="shardmill-", buffering=0)
    except OSError as error:
        raise _no_room("a temporary file could not be made", error) from None


def _append(file: IO[bytes], piece: pa.Table) -> int:
    """Gives the position of the piece's end."""
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, piece.schema) as writer:
        writer.write_table(piece)
    data = memoryview(buffer.getvalue())
    try:
        while data:
            data = data[file.write(data[:_WRITE_BYTES]) :]
    except OSError as error:
        event = f"one in {tempfile.gettempdir()} could not grow past {byte_size(file.tell())}"
        raise _no_room(event, error) from None
    return file.tell()


def _no_room(event: str, error: OSError) -> DataError:
    return DataError(
        f"The rows of a long source are kept in temporary files, and {event} ({error.strerror}). "
        "Make room, or set TMPDIR to a folder on a larger disk."
    )
