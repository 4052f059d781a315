"""Describes a column of files at far less than the cost of a `stat` for each."""

import contextlib
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.storage import SCHEMES, Stat, allowance, paths, stat_program, stored_at

# From here on, a process is worth the time that it takes to start.
_MANY_FILES = 8192


class Described(NamedTuple):
    """`Stat`'s fields and `change_time`. All are null for a file that has to be asked by itself."""

    size: pa.Array
    modified: pa.Array
    version: pa.Array
    changed: pa.Array


def describe(files: pa.Array) -> Described:
    """Takes paths, none of them null. Any fault is left for `Storage.stat` to raise."""
    is_local = pc.all(pc.starts_with(pc.filter(files, pc.not_equal(files, "")), "/")).as_py()
    return _from_listings(files) if is_local is False else _on_disk(files)


def _from_listings(files: pa.Array) -> Described:
    listed = files.to_pylist()
    found: dict[str, Stat] = {}
    for scheme in SCHEMES:
        if own := [file for file in listed if file.startswith(f"{scheme}://")]:
            found |= stored_at(own[0]).listed_stats(own)
    stats = list(map(found.get, listed))
    size, modified, version = (
        pa.array([each and each[field] for each in stats], kind)
        for field, kind in enumerate([pa.int64(), pa.int64(), pa.string()])
    )
    return Described(size, modified, version, pa.nulls(len(files), pa.int64()))


def _on_disk(files: pa.Array) -> Described:
    allowance.spend(requests=len(files))
    # No file has such a name, and it would pass for two.
    files = pc.if_else(pc.match_substring(files, "\0"), "", files).cast(pa.large_binary())
    data = _in_another_process(files) if len(files) >= _MANY_FILES else None
    facts = np.frombuffer(data or stat_program.describe(_parted(files)), np.int64).reshape(-1, 3)
    is_unknown = facts[:, 0] == stat_program.UNKNOWN
    size, modified, changed = (pa.array(column, mask=is_unknown) for column in facts.T)
    version = pc.binary_join_element_wise(size.cast(pa.string()), modified.cast(pa.string()), "-")
    return Described(size, modified, version, changed)


def _in_another_process(files: pa.Array) -> bytes | None:
    """Threads would only take turns at the interpreter. None where no process can be had."""
    # The kernel looks up every part of a path, so it is given only the parts that differ.
    folder = paths.shared_folder(*(os.fsdecode(end.as_py()) for end in pc.min_max(files).values()))
    names = pc.binary_replace_slice(files, 0, len(os.fsencode(folder)), b"")
    command = [sys.executable, "-I", "-S", stat_program.__file__]
    with contextlib.suppress(OSError):
        ended = subprocess.run(
            command, input=_parted(names), cwd=folder or "/", capture_output=True
        )
        if len(ended.stdout) == len(files) * stat_program.FACTS.size:
            return ended.stdout
    return None


def _parted(names: pa.Array) -> bytes:
    whole = pa.LargeListArray.from_arrays([0, len(names)], names)
    return bytes(pc.binary_join(whole, pa.scalar(b"\0", names.type))[0].as_py())
