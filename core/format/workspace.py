"""Where a run keeps its unfinished work, inside the dataset's folder."""

import contextlib
import uuid
from dataclasses import dataclass
from typing import Any, Literal

import pydantic

from shardmill import stalls
from shardmill.format import names
from shardmill.storage import Storage, paths, storage_for

# A local job ends with its launcher, a cluster job may outlive it, and a detached job has none.
RunKind = Literal["local", "cluster", "detached"]


def new_run(kind: RunKind) -> str:
    return f"{kind}-{uuid.uuid4().hex}"


def run_of(place: str) -> str:
    """The run in whose folder a file lies."""
    return place.split("/")[1]


class News(pydantic.BaseModel):
    """`rows` are to be read. `reused`, `rejected` and `late_warnings` come once they have been.

    Attributes:
        rows: None until the plan is made.
        is_idle: the job has found nothing to do.
        changed, removed, merged: a sync's records, and the small files that it has merged.
        resumed_runs: those that have finished some of the same work.
        is_committing: the job has reached its commit, which may itself change the dataset.
    """

    rows: int | None = None
    is_idle: bool = False
    vanished: int = 0
    changed: int = 0
    removed: int = 0
    merged: int = 0
    reused: int = 0
    rejected: int = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    late_warnings: tuple[str, ...] = ()
    resumed_runs: tuple[str, ...] = ()
    is_committing: bool = False


@dataclass(frozen=True)
class Workspace:
    """One run's folder. A run reads what others have finished, but writes only in its own."""

    out: str
    run: str

    @classmethod
    def start(cls, out: paths.PathLike, kind: RunKind) -> "Workspace":
        return cls(paths.absolute(out), new_run(kind))

    @property
    def storage(self) -> Storage:
        return storage_for(self.out)

    @property
    def is_local(self) -> bool:
        return self.run.startswith("local-")

    @property
    def has_launcher(self) -> bool:
        return self.run.startswith(("local-", "cluster-"))

    def path(self, relative: str) -> str:
        """A path from one that is relative to the dataset's folder."""
        return paths.join(self.out, relative)

    # What all runs share.

    @property
    def root(self) -> str:
        return self.path(names.WORK)

    @property
    def lock(self) -> str:
        return f"{self.root}/lock"

    @property
    def journal(self) -> str:
        return f"{self.root}/journal.json"

    # Relative to the dataset's folder, so that work can be resumed after that has moved.

    @property
    def folder(self) -> str:
        return f"{names.WORK}/{self.run}"

    @property
    def pieces(self) -> str:
        return f"{self.folder}/pieces"

    @property
    def receipts(self) -> str:
        return f"{self.folder}/receipts"

    @property
    def staged(self) -> str:
        return f"{self.folder}/staged"

    # Whole paths.

    @property
    def ticket(self) -> str:
        """Beside the folder, since it has to be there first."""
        return self.path(f"{self.folder}.ticket")

    @property
    def news_file(self) -> str:
        """What the job tells its launcher. If there is one, this outlasts the folder."""
        return self.path(self.folder + (".news" if self.has_launcher else "/news"))

    @property
    def rejects(self) -> str:
        return self.path(f"{self.folder}/rejects")

    @property
    def rows(self) -> str:
        return self.path(f"{self.folder}/rows")

    @property
    def arrays(self) -> str:
        return self.path(f"{self.folder}/arrays")

    @property
    def source(self) -> str:
        """Where a source that was given in memory is saved."""
        return self.path(f"{self.folder}/source")

    def news(self) -> News | None:
        try:
            return News.model_validate_json(self.storage.read(self.news_file))
        except FileNotFoundError:
            return None

    def post(self, **news: Any) -> None:
        """Tells the launcher. With none to show them, warnings go to the log."""
        if not self.has_launcher:
            for warning in (*news.get("warnings", ()), *news.get("late_warnings", ())):
                stalls.warn(warning)
        data = (self.news() or News()).model_copy(update=news).model_dump_json().encode()
        # A later launcher clears the draft away if this job's own is gone, and then nobody listens.
        with contextlib.suppress(FileNotFoundError):
            self.storage.write(self.news_file, data, durable=False)
