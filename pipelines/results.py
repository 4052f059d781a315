"""What a build says while it runs, and when it has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal[
    "built",
    "overwritten",
    "appended",
    "synced",
    "up_to_date",
    "nothing_new",
    "submitted",
    "prepared",
]


@dataclass(frozen=True)
class Progress:
    """Rows finished and rows to read. `notes` say what was chosen unaided."""

    done: int
    total: int
    rejected: int = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class BuildResult:
    """The dataset as a run left it, and what the run did.

    Attributes:
        records, rejected, splits: the whole dataset's counts.
        written: the records that this run made, which are those `added` and `changed`.
        removed: the records that a sync took out.
        merged: how many files fewer a sync has left, by merging small ones.
        reused: the rows that it took over from an interrupted run.
        vanished: the dataset's rows that an append no longer found in the source.
        job_id: the runner's name for a job that was submitted and not waited for.
        objects: the whole dataset's, as dataset.json counts them; empty if it has none.
        near_duplicates: likewise; empty if they were not searched for.
    """

    status: Status
    out: str
    generation: int = 0
    records: int = 0
    rejected: int = 0
    splits: Mapping[str, int] = field(default_factory=dict)
    files: int = 0
    written: int = 0
    reused: int = 0
    vanished: int = 0
    new_classes: tuple[str, ...] = ()
    duplicates: Mapping[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    job_id: str | None = None
    seconds: float = 0
    objects: Mapping[str, Any] = field(default_factory=dict)
    added: int = 0
    changed: int = 0
    removed: int = 0
    merged: int = 0
    near_duplicates: Mapping[str, int] = field(default_factory=dict)
