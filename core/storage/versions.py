"""Tells one version of a source file from another, without reading it."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from shardmill.errors import DataError
from shardmill.storage import Stat, paths, storage_for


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
