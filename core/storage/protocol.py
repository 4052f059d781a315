"""What shardmill needs from a file system or an object store."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple, Protocol

# A kill in the middle of a write may leave a file with this prefix beside its target.
DRAFT_PREFIX = ".shardmill-draft-"


class Stat(NamedTuple):
    """A file's size, its modification time in nanoseconds, and a token for `Storage.swap`."""

    size: int
    modified: int
    version: str


class Span(NamedTuple):
    """A range of bytes in a file."""

    path: str
    offset: int
    size: int


class FileTooLargeError(OSError):
    """A file is over the limit that was given to `Storage.fetch`."""


class Storage(Protocol):
    """Paths are absolute, or whole URLs.

    A file that is absent raises FileNotFoundError, and any other fault an OSError, after faults
    that may pass have been retried. Folders are made as needed. Every method is thread-safe.
    """

    # How many reads are worth keeping in flight at once.
    concurrency: int
    # Whether the flushed part of a file from `create` can be read, and outlives a killed process.
    keeps_partial_files: bool

    def stat(self, path: str) -> Stat | None:
        """Describes a file; None if there is no file of that name."""

    def listed_stats(self, files: Iterable[str]) -> dict[str, Stat]:
        """Describes those of the files that listings show at less cost than `stat` does."""

    def is_folder(self, path: str) -> bool: ...

    def children(self, folder: str) -> list[str]:
        """Names the files directly in a folder, in any order; none if it is absent."""

    def subfolders(self, folder: str) -> list[str]:
        """Names the folders directly in a folder, in any order; none if it is absent."""

    def walk(self, folder: str) -> Iterator[str]:
        """Yields every file below a folder, relative to it, in any order."""

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        """Reads a range, which comes back short where the file ends."""

    def fetch(self, path: str, limit: int) -> tuple[bytes, Stat]:
        """Reads a whole file of at most `limit` bytes, and describes it."""

    def start_fetch(self, path: str) -> bool:
        """Hints that a file will soon be fetched. Any fault is left for `fetch` to raise.

        True if the hint was a waste: the file is small, and in memory already.
        """

    def open(self, path: str) -> BinaryIO:
        """Opens a buffered, seekable stream."""

    def create(self, path: str) -> BinaryIO:
        """Starts a new file, which is complete once it is closed."""

    def start_sync(self, path: str) -> None:
        """Hints that a growing file will have to reach the disk, so that it can start now."""

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        """Replaces a file in one step. If `durable`, it is on the disk when this returns."""

    def swap(self, path: str, data: bytes, version: str | None) -> bool:
        """Writes durably, but only if the file is still at `version` (None: still absent)."""

    def concatenate(self, path: str, parts: Sequence[bytes | Span]) -> None:
        """Writes the parts as one file, durably and in one step.

        A first part that is a whole file may be extended in place, which saves copying it. Nobody
        may still have that file open for writing.
        """

    def link(self, source: str, path: str) -> None:
        """Gives a finished file's content a second name, durably, replacing what is there."""

    def link_if(self, source: str, path: str, version: str | None) -> bool:
        """Links, but only if `path` is still at `version` (None: still absent)."""

    def delete(self, path: str) -> None:
        """Deletes a file, if it exists."""

    def delete_version(self, path: str, version: str) -> None:
        """Deletes a file, but only if it is still at `version`."""

    def delete_folder(self, folder: str) -> None:
        """Deletes a folder and all that it holds, if it exists."""

    def prune(self, folder: str) -> None:
        """Deletes a folder if it is empty."""

    def lock(self, path: str, holder: str) -> AbstractContextManager[None]:
        """Holds the lock file `path`, or raises LockedError with its present holder's words.

        A killed holder's lock does not block. The file is gone once the lock is released, and
        LostLockError is raised then if another run had taken it meanwhile.
        """


class LockedError(OSError):
    """Another run holds the lock; the message is how that run described itself."""


class LostLockError(OSError):
    """The holder fell silent, or its file was deleted, and so the lock was free for others."""
