"""Checks files that no dataset.json describes: all that can be known is their checksums."""

from collections.abc import Sequence

from shardmill.storage import map_ahead
from shardmill.tfrecord.framing import DamageError, compression_of, read_file


def verify_files(files: Sequence[str]) -> tuple[int, list[str]]:
    """Returns the number of sound records, and the first problem in each damaged file."""
    results = list(map_ahead(_check, files, 4))
    return sum(records for records, _ in results), [problem for _, problem in results if problem]


def _check(path: str) -> tuple[int, str | None]:
    records = 0
    try:
        for _ in read_file(path, compression_of(path) != "none"):
            records += 1
    except DamageError as error:
        return records, str(error)
    return records, None
