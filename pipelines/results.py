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
    """A report on a running build, which `build` passes to `on_progress`.

    Attributes:
        done: The number of rows that are finished.
        total: The number of rows that this run has to read.
        rejected: The number of rows that are known to be bad so far.
        notes: What was detected automatically, such as the column of labels.
        warnings: The warnings so far.
    """

    done: int
    total: int
    rejected: int = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class BuildResult:
    """The dataset as a run left it, and what the run did. `--json` prints the same fields.

    Attributes:
        status: What happened: "built", "overwritten", "appended", "synced", "up_to_date" or
            "nothing_new". It is "submitted" for a job that was not waited for, and "prepared" for
            one that was not submitted.
        out: The dataset's folder.
        generation: The dataset's version number, which rises each time that it changes.
        records: The number of records in the whole dataset.
        rejected: The number of rows that were left out of it as bad.
        splits: The number of records in each split.
        files: The number of shards.
        duplicates: The counts of identical records, as in dataset.json.
        near_duplicates: The counts of near-duplicates. It is empty if there was no search.
        objects: The counts of annotated objects. It is empty if the dataset has none.
        written: The number of records that this run made, which is `added` plus `changed`.
        added: The number of records that this run added.
        changed: The number of records that a sync rewrote.
        removed: The number of records that a sync removed.
        merged: How many fewer shards there are because a sync merged small ones.
        reused: The number of rows that were taken over from an interrupted run.
        vanished: The number of the dataset's rows that an append did not find in the source.
        new_classes: The classes that this run added to an existing dataset.
        warnings: The run's warnings.
        job_id: The runner's name for a job that was submitted and not waited for.
        seconds: How long the call took.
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
