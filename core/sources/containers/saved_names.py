"""The files in which a source from memory is saved, and what messages call them instead."""

import re

from shardmill.errors import AFTER_A_FAULT

ARRAYS, TABLE, GATHERED = "arrays.npz", "table.parquet", "rows.gathered"
GATHERED_PLACE = "the PCollection"

_NAMES = {ARRAYS: "`source`", TABLE: "`source`", GATHERED: GATHERED_PLACE}
_START = r"(?:/|\w+://)"
# OUT may have spaces, so its path runs from the last word that starts as a path does.
_SAVED = re.compile(
    rf"(?<![^\s'\"(=]){_START}(?:(?![\s'\"(]{_START}).)*?"
    rf"/\.shardmill/[\w-]+/source/({'|'.join(map(re.escape, _NAMES))})"
)


def naming_the_source(message: str) -> str:
    """The caller has never seen that file, and it is gone by the time that they read of it."""
    # A full disk is a fault of the file's, and not of what it holds.
    if "/.shardmill/" not in message or AFTER_A_FAULT in message:
        return message
    return _SAVED.sub(lambda found: _NAMES[found[1]], message)
