"""dataset.json as it was at one moment, whole, damaged or absent."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from shardmill import hashing
from shardmill.format import names
from shardmill.format.info import DamagedDescriptionError, DatasetInfo, parse_info
from shardmill.format.workspace import Workspace
from shardmill.limits import MAX_FILE_BYTES
from shardmill.storage import map_ahead


@dataclass(frozen=True)
class Snapshot:
    workspace: Workspace
    data: bytes | None = None
    version: str | None = None

    @classmethod
    def take(cls, workspace: Workspace) -> "Snapshot":
        with contextlib.suppress(FileNotFoundError):
            data, found = workspace.storage.fetch(workspace.path(names.INFO), MAX_FILE_BYTES)
            return cls(workspace, data, found.version)
        return cls(workspace)

    @property
    def path(self) -> str:
        return self.workspace.path(names.INFO)

    @property
    def digest(self) -> str:
        return "" if self.data is None else hashing.digest(self.data)

    @cached_property
    def info(self) -> DatasetInfo | None:
        """None if there is no dataset.json, or if it is damaged."""
        with contextlib.suppress(DamagedDescriptionError):
            return self.require_legible()
        return None

    @property
    def is_damaged(self) -> bool:
        return self.data is not None and self.info is None

    @property
    def generation(self) -> int:
        return self.info.generation if self.info else 0

    @property
    def file_names(self) -> set[str]:
        return self.info.file_names if self.info else set()

    @property
    def first_index(self) -> int | None:
        """Files with lower numbers are no part of this dataset, whoever wrote them."""
        return min((shard.index for shard in self.info.shards), default=0) if self.info else None

    def require_legible(self) -> DatasetInfo | None:
        return None if self.data is None else parse_info(self.data, self.path)

    def is_current(self) -> bool:
        found = self.workspace.storage.stat(self.path)
        return (found.version if found else None) == self.version

    def is_settled(self) -> bool:
        """Whether no commit has begun since. The order of the two looks matters."""
        return not self.workspace.storage.stat(self.workspace.journal) and self.is_current()

    def replace_with(self, info: DatasetInfo) -> None:
        """Does nothing if dataset.json has changed since."""
        self.workspace.storage.swap(self.path, info.to_bytes(), self.version)

    def versions_of(self, files: Iterable[str]) -> dict[str, str]:
        """Those files that exist. It is safe to act on them if this is still current afterwards."""
        storage, listed = self.workspace.storage, list(files)
        stats = map_ahead(storage.stat, map(self.workspace.path, listed), storage.concurrency)
        return {name: found.version for name, found in zip(listed, stats, strict=True) if found}


@dataclass(frozen=True)
class Replaced:
    """What a run's commit goes on top of.

    Attributes:
        generation: 0 for no dataset, or for one whose dataset.json is damaged.
        salvage: files of ours that no legible dataset.json names, found beside the one of `digest`.
    """

    generation: int = 0
    salvage: frozenset[str] = frozenset()
    digest: str | None = None

    @classmethod
    def at(cls, base: Snapshot, salvage: Iterable[str]) -> "Replaced":
        return cls(base.generation, frozenset(salvage), base.digest)

    def files_in(self, now: Snapshot) -> set[str]:
        """What the commit may replace or delete. Raises if dataset.json is not ours."""
        if now.digest == self.digest:
            return now.file_names | self.salvage
        if now.is_damaged:
            now.require_legible()
        return now.file_names
