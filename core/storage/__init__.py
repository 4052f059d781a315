"""Files and objects behind one small protocol, and what can be asked of a path on any of them."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from shardmill.errors import DataError, UsageError
from shardmill.storage import globs, paths
from shardmill.storage.local import LocalStorage
from shardmill.storage.pacing import FILES_AT_ONCE, busy_threads, map_ahead
from shardmill.storage.protocol import FileTooLargeError, LockedError, Span, Stat, Storage

# Passed on, for those who need nothing else of their modules.
__all__ = ["FileTooLargeError", "LockedError", "Span", "Stat", "Storage", "map_ahead", "paths"]

_LOCAL = LocalStorage()
_EXTRAS = {"gs": "gcs", "s3": "s3"}
SCHEMES = tuple(_EXTRAS)

Overlay = Callable[[str], Storage | None]
_overlay: ContextVar[Overlay | None] = ContextVar("overlay", default=None)


def storage_for(path: str) -> Storage:
    """Returns the storage that holds `path`, which is absolute or a URL."""
    overlay = _overlay.get()
    return (overlay and overlay(path)) or stored_at(path)


@contextlib.contextmanager
def overlaid(overlay: Overlay) -> Iterator[None]:
    """Within the block, `storage_for` first asks the overlay for a storage of its own."""
    token = _overlay.set(overlay)
    try:
        yield
    finally:
        _overlay.reset(token)


def stored_at(path: str) -> Storage:
    """Like `storage_for`, whatever is overlaid."""
    if path.startswith("/") or not (scheme := paths.scheme(path)):
        return _LOCAL
    if scheme not in _EXTRAS:
        raise UsageError(f"{scheme}:// paths are not supported. Use a local path, gs:// or s3://.")
    if "@" in path.split("/")[2]:
        raise UsageError(
            f"A {scheme}:// path has credentials before its bucket. Write {scheme}://BUCKET/NAME, "
            "and put the credentials in the environment."
        )
    return _object_storage(scheme)


@functools.cache
def _object_storage(scheme: str) -> Storage:
    # Imported here because the clients are optional, and slow to import.
    from shardmill.storage.objects import ObjectStorage

    try:
        if scheme == "s3":
            from shardmill.storage.s3 import S3Store

            return ObjectStorage(S3Store)
        from shardmill.storage.gcs import GcsStore

        return ObjectStorage(GcsStore)
    except ModuleNotFoundError as error:
        extra = _EXTRAS[scheme]
        raise UsageError(
            f"{scheme}:// paths need the {extra} extra. "
            f'In shardmill\'s folder, run: pip install ".[{extra}]"'
        ) from error


def files_at_once(files: Sequence[str]) -> int:
    """How many of these large files to scan side by side. Each may hold a buffer or a page."""
    is_remote = bool(files) and stored_at(files[0]).concurrency > 1
    return min(len(files), FILES_AT_ONCE if is_remote else min(busy_threads(), 4))


class Version(NamedTuple):
    """A file at one moment. It has no inode number, which can differ between machines."""

    path: str
    stat: Stat | None
    changed: int | None

    @classmethod
    def of(cls, path: str) -> "Version":
        return cls(path, storage_for(path).stat(path), change_time(path))

    def confirm(self) -> None:
        if Version.of(self.path) != self:
            raise DataError(
                f"{self.path} changed while it was being read, so nothing was committed. Once "
                "nothing writes to it, run the same command again."
            ) from None

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Confirms after the block. A change explains any fault in it, so it is raised instead."""
        try:
            yield
        except Exception:
            self.confirm()
            raise
        self.confirm()


def change_time(path: str) -> int | None:
    """Moves with every write and rename of a local file, and no archive or copy can set it back."""
    if not path.startswith("/") and paths.scheme(path):
        return None
    try:
        return os.stat(path).st_ctime_ns
    except (OSError, ValueError):
        # What the fault means is for the storage to say, which is asked too.
        return None


def find_files(patterns: paths.PathLike | Sequence[paths.PathLike]) -> list[str]:
    """Takes file names or globs. A name that exists is never read as a glob."""
    listed = (
        patterns if isinstance(patterns, Sequence) and not isinstance(patterns, str) else [patterns]
    )
    return [file for pattern in listed for file in _matches(paths.absolute(pattern))]


def _matches(pattern: str) -> list[str]:
    storage = storage_for(pattern)
    if storage.stat(pattern):
        return [pattern]
    found = globs.matches(pattern, storage_for)
    if not (found := [path for path in found if paths.scheme(path) or storage.stat(path)]):
        raise UsageError(f"No file matches {pattern}. Check the path.")
    return found
