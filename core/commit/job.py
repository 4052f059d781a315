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
from shardmill.sources.glance import check_at_a_glance, spec_at_a_glance
from shardmill.sources.inheriting import with_inherited_splits
from shardmill.sources.loading import check_source, spec_for
from shardmill.spec import Spec
from shardmill.storage import paths
from shardmill.write.rejects import RejectLimit

MODES = ("overwrite", "append", "sync")


@dataclass(frozen=True)
class Job:
    """All that the graph is made from.

    Attributes:
        source: a path, or something in memory until the job is `prepared`.
        scratch: where to unpack the source, if not in the workspace.
        run: the name of its folder in the workspace.
        workers: their number, if it is known and fixed.
        beam_shards: files per split, for Beam's own sharding.
        lacks_defaults: whether the source's defaults are left for the job's first step to find.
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
    scratch: str | None = None
    run: str = ""
    workers: int | None = None
    beam_shards: Mapping[str, int] | None = None
    lacks_defaults: bool = False

    def __post_init__(self) -> None:
        if len(modes := [f"--{mode}" for mode in MODES if getattr(self, mode)]) > 1:
            raise UsageError(f"{modes[0]} and {modes[1]} contradict each other. Give one.")
        if self.builds_on_dataset and self.spec.limit:
            raise UsageError(
                f"--limit makes a trial, which {modes[0]} would mix into a dataset permanently. "
                f"Leave out {modes[0]}, and give the trial a folder of its own."
            )
        if self.max_removed is not None and not self.sync:
            raise UsageError("--max-removed does nothing by itself. Add --sync.")
        RejectLimit.parse(self.max_rejects)
        self.allowed_removals(0)

    @property
    def builds_on_dataset(self) -> bool:
        """Whether the records that are there stay, as far as they are still true."""
        return self.append or self.sync

    def allowed_removals(self, records: int) -> int:
        limit = "50%" if self.max_removed is None else self.max_removed
        return RejectLimit.parse(limit, "--max-removed").allowed(records)

    @property
    def unpacking_folder(self) -> str:
        return self.scratch or self.workspace.arrays

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.out, self.run)

    @property
    def source_path(self) -> str | None:
        return paths.absolute(self.source) if isinstance(self.source, str | os.PathLike) else None

    def in_run(self, run: str) -> Self:
        return dataclasses.replace(self, run=run)

    def check_source(self, *, at_a_glance: bool = False) -> None:
        """Reads just enough of it to fail early; `at_a_glance`, no more than a fixed amount."""
        if source := self.source_path:
            check = check_at_a_glance if at_a_glance else check_source
            check(source, self.spec, [self.out], roles=self.functions.roles)

    def prepared(self, *, at_a_glance: bool = False) -> Self:
        """Saves a source that is in memory, and gives the spec that source's defaults."""
        source, spec = self.source_path, self.spec
        if source is None:
            source, spec = save_source(self.source, spec, self.workspace.source)
        # Beam's own sharding has the launcher read the source anyway.
        is_quick = at_a_glance and spec.sharding == "planned"
        found = spec_at_a_glance(source, spec) if is_quick else spec_for(source, spec)
        spec = found or with_inherited_splits(spec)
        return dataclasses.replace(self, source=source, spec=spec, lacks_defaults=found is None)

    def with_spec(self, spec: Spec) -> Self:
        return dataclasses.replace(self, spec=spec)
