"""One build, as plain data."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from shardmill.errors import UsageError
from shardmill.format.workspace import Workspace
from shardmill.model.functions import Functions
from shardmill.sources.containers.memory import save_source
from shardmill.sources.loading import check_source, spec_for
from shardmill.spec import Spec
from shardmill.storage import paths
from shardmill.write.rejects import RejectLimit


@dataclass(frozen=True)
class Job:
    """All that the graph is made from.

    Attributes:
        source: a path, or something in memory until the job is `prepared`.
        run: the name of its folder in the workspace.
        workers: their number, if it is known and fixed.
        beam_shards: files per split, for Beam's own sharding.
    """

    source: Any
    out: str
    spec: Spec
    functions: Functions = field(default_factory=Functions)
    overwrite: bool = False
    append: bool = False
    max_rejects: int | str = 0
    strict: bool = False
    sync: bool = False
    max_removed: int | str | None = None
    run: str = ""
    workers: int | None = None
    beam_shards: Mapping[str, int] | None = None

    def __post_init__(self) -> None:
        if self.overwrite and self.append:
            raise UsageError("--overwrite and --append contradict each other. Give one.")
        if self.append and self.spec.limit:
            raise UsageError(
                "--limit makes a trial, which --append would mix into a dataset for good. "
                "Leave out --append, and give the trial a folder of its own."
            )
        RejectLimit.parse(self.max_rejects)

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.out, self.run)

    @property
    def source_path(self) -> str | None:
        return paths.absolute(self.source) if isinstance(self.source, str | os.PathLike) else None

    def in_run(self, run: str) -> Self:
        return dataclasses.replace(self, run=run)

    def check_source(self) -> None:
        """Reads just enough of it to fail early."""
        if source := self.source_path:
            check_source(source, self.spec, [self.out], roles=self.functions.roles)

    def prepared(self) -> Self:
        """Saves a source that is in memory, and gives the spec that source's defaults."""
        source, spec = self.source_path, self.spec
        if source is None:
            source, spec = save_source(self.source, spec, self.workspace.source)
        return dataclasses.replace(self, source=source, spec=spec_for(source, spec))
