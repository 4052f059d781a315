"""Matches a pattern against any storage's listings."""

import fnmatch
import re
from collections.abc import Callable, Sequence

from shardmill.errors import UsageError
from shardmill.storage import paths
from shardmill.storage.pacing import map_ahead
from shardmill.storage.protocol import Storage

StorageFor = Callable[[str], Storage]

_WILDCARD = re.compile(r"[*?[]")
# As WebDataset names its shards: {000..127}.
_RANGE = re.compile(r"\{(\d{1,6})\.\.(\d{1,6})\}")


def is_glob(path: str) -> bool:
    return bool(_WILDCARD.search(path) or _RANGE.search(path))


def fixed_folder(pattern: str, storage_for: StorageFor) -> str:
    """The folder below which its matches lie. One that exists is no pattern, whatever its name."""
    folder = paths.parent(pattern)
    while is_glob(folder) and not storage_for(folder).is_folder(folder):
        folder = paths.parent(folder)
    return folder


def matches(pattern: str, storage_for: StorageFor) -> list[str]:
    """The files that match, sorted. As in a shell, only a dot matches a name's leading dot."""
    if found := _RANGE.search(pattern):
        width = len(found[1]) if found[1].startswith("0") else 0
        numbers = (f"{n:0{width}d}" for n in range(int(found[1]), int(found[2]) + 1))
        named = (pattern[: found.start()] + each + pattern[found.end() :] for each in numbers)
        # Only the last range's names, or the threads would multiply.
        is_last = not _RANGE.search(pattern, found.end())
        threads = storage_for(paths.parent(pattern[: found.start()])).concurrency if is_last else 1
        each_ones = map_ahead(lambda name: _required(name, storage_for), named, threads)
        return sorted(file for files in each_ones for file in files)
    folder = fixed_folder(pattern, storage_for)
    storage, parts = storage_for(folder), pattern[len(folder) :].lstrip("/").split("/")
    is_deep = len(parts) > 1 or parts == ["**"]
    names = storage.walk(folder) if is_deep else storage.children(folder)
    return sorted(paths.join(folder, name) for name in names if _fits(name.split("/"), parts))


def _required(pattern: str, storage_for: StorageFor) -> list[str]:
    is_file = storage_for(paths.parent(pattern)).stat(pattern)
    if not (found := [pattern] if is_file else matches(pattern, storage_for)):
        raise UsageError(f"There is no file {pattern}, though it is in the range that was given.")
    return found


def _fits(names: Sequence[str], parts: Sequence[str]) -> bool:
    if not (names and parts):
        return not names and all(part == "**" for part in parts)
    if parts[0] == "**":
        is_passed = not names[0].startswith(".") and _fits(names[1:], parts)
        return is_passed or _fits(names, parts[1:])
    is_hidden = names[0].startswith(".") and not parts[0].startswith(".")
    return not is_hidden and fnmatch.fnmatchcase(names[0], parts[0]) and _fits(names[1:], parts[1:])
