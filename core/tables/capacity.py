"""Refuses more rows than can be planned, before the memory for them is taken."""

import os

from shardmill.errors import DataError
from shardmill.limits import MAX_ROWS
from shardmill.wording import byte_size

# Well under what the leanest source takes, so that nothing that would fit is refused.
_LEAST_BYTES_A_ROW = 48
_FIX = "Divide the rows among several datasets"


def check_rows(count: int, place: str, *, planned_here: bool = True) -> None:
    """`count` may be a part of the rows. A launcher's memory says nothing about a worker's."""
    if count > MAX_ROWS:
        raise DataError(
            f"{place}: at least {count:,} rows, and a dataset's limit is {MAX_ROWS:,}. {_FIX}."
        )
    if planned_here and (needed := count * _LEAST_BYTES_A_ROW) > (memory := _memory()):
        raise DataError(
            f"{place}: at least {count:,} rows, which take over {byte_size(needed)} of memory to "
            f"plan, and this machine has {byte_size(memory)}. {_FIX}, or use a larger machine."
        )


def _memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
