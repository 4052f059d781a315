"""The hashes behind splits, shuffles and fingerprints. They are part of the dataset format."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

_BATCH_ROWS, _BATCH_BYTES = 1 << 16, 1 << 24


def digest(*parts: bytes) -> str:
    """Identifies content: 128 bits of XXH3, in hex."""
    if len(parts) == 1:
        return xxhash.xxh3_128_hexdigest(parts[0])
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(part)
    return state.hexdigest()


def fingerprint(value: Any) -> str:
    """Identifies plain data. The order of a dict's keys counts."""
    return digest(json.dumps(value, default=repr).encode())


def seal(data: bytes) -> bytes:
    """Puts a digest before state that will be read back, perhaps after a power cut."""
    return f"{digest(data)}\n".encode() + data


def unseal(sealed: bytes) -> bytes | None:
    """None if the bytes are not as they were sealed."""
    given, _, data = sealed.partition(b"\n")
    return data if given == digest(data).encode() else None


def hash_rows(table: pa.Table, columns: Sequence[str]) -> NDArray[np.uint64]:
    """Hashes each row's cells, as text, in the given columns."""
    hashes = np.empty(len(table), np.uint64)
    for start, texts in _row_texts(table, columns):
        found = map(xxhash.xxh3_64_intdigest, texts)
        hashes[start : start + len(texts)] = np.fromiter(found, np.uint64, len(texts))
    return hashes


def hash_rows_widely(table: pa.Table, columns: Sequence[str]) -> NDArray[np.uint64]:
    """Like `hash_rows`, with two numbers a row, for where a clash among billions would matter."""
    batches = (texts for _, texts in _row_texts(table, columns))
    digests = b"".join(b"".join(map(xxhash.xxh3_128_digest, texts)) for texts in batches)
    return np.frombuffer(digests, np.uint64).reshape(-1, 2)


def draw(hashes: NDArray[np.uint64], seed: int, purpose: str) -> NDArray[np.uint64]:
    """Gives each hash a random number that depends on nothing but it, the seed and the purpose."""
    drawn = hashes ^ np.uint64(xxhash.xxh3_64_intdigest(purpose.encode(), seed))
    for start in range(0, len(drawn), _BATCH_ROWS):
        # The finalizer of SplitMix64.
        mixed = drawn[start : start + _BATCH_ROWS]
        mixed ^= mixed >> 30
        mixed *= np.uint64(0xBF58476D1CE4E5B9)
        mixed ^= mixed >> 27
        mixed *= np.uint64(0x94D049BB133111EB)
        mixed ^= mixed >> 31
    return drawn


def _row_texts(table: pa.Table, columns: Sequence[str]) -> Iterator[tuple[int, list[bytes]]]:
    """Yields a batch's position, and each of its rows' cells in one text."""
    separator = pa.scalar(b"\x1e", pa.large_binary())
    row_bytes = sum(table[name].nbytes for name in columns) // max(len(table), 1)
    step = min(_BATCH_ROWS, _BATCH_BYTES // (row_bytes + 1) + 1)
    for start in range(0, len(table), step):
        cells = [_as_bytes(table[name].slice(start, step)) for name in columns]
        joined = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
        yield start, joined.to_pylist()


def _as_bytes(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_integer(cells.type) or cells.type in (pa.bool_(), pa.float32(), pa.float64()):
        cells = cells.cast(pa.string())
    return cells.cast(pa.large_binary())
