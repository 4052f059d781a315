"""One run of the pipeline, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardmill.spec import Spec
    from shardmill.storage import Version


@dataclass(frozen=True)
class Job:
    """All that the graph is made from. It holds no rows.

    Attributes:
        run: the name of its folder in the workspace.
        replaces: the generation of the dataset in `out`; 0 for none.
        compared: array files that must still be as the launcher saw them.
        workers: their number, if it is known and fixed.
        beam_shards: files per split, for Beam's own sharding.
    """

    source: str
    out: str
    spec: Spec
    run: str
    holds_arrays: bool = False
    append: bool = False
    replaces: int = 0
    compared: frozenset[Version] = frozenset()
    max_rejects: int | str = 0
    workers: int | None = None
    beam_shards: Mapping[str, int] | None = None
