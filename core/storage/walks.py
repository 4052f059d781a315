"""Walks a tree of local folders, with several being opened at once where the disk is slow."""

import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from shardmill.storage import allowance
from shardmill.storage.pacing import map_if_waiting

_ENTRIES_AT_A_TIME = 4096
_FOLDERS_AT_A_TIME = 256


class _Folder(NamedTuple):
    """`prefix` is its path in the walk, and `ancestors` are their devices and inodes."""

    path: str
    prefix: str = ""
    ancestors: tuple[tuple[int, int], ...] = ()


class _Entries(NamedTuple):
    files: list[str]
    folders: list[_Folder]


def walk(root: str) -> Iterator[str]:
    """Follows links. Neither the order nor the first error depends on timing."""
    waiting = [_Folder(root)]
    while waiting:
        batch = waiting[-_FOLDERS_AT_A_TIME:]
        del waiting[-_FOLDERS_AT_A_TIME:]
        # What threads read ahead would be spent, or not, by chance.
        opened = map(_opened, batch) if allowance.is_limited() else map_if_waiting(_opened, batch)
        for entries in itertools.chain.from_iterable(opened):
            yield from entries.files
            waiting += entries.folders


def is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _opened(folder: _Folder) -> Iterator[_Entries]:
    """Has read the first entries when it returns, and leaves the rest of a large folder."""
    rest = _entries(*folder)
    return itertools.chain(list(itertools.islice(rest, 1)), rest)


def _entries(
    folder: str, prefix: str, ancestors: tuple[tuple[int, int], ...]
) -> Iterator[_Entries]:
    found = os.stat(folder)
    if (identity := (found.st_dev, found.st_ino)) in ancestors:  # a link that loops
        return
    lineage = (*ancestors, identity)
    with os.scandir(folder) as listing:
        while some := allowance.listed(itertools.islice(listing, _ENTRIES_AT_A_TIME)):
            entries = _Entries([], [])
            for entry in some:
                if entry.is_file(follow_symlinks=False) or not is_folder(entry):
                    entries.files.append(prefix + entry.name)
                else:
                    entries.folders.append(_Folder(entry.path, f"{prefix}{entry.name}/", lineage))
            yield entries
