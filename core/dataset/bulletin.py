"""What a running job tells its launcher. A file reaches it from any runner."""

import contextlib
from typing import Any

import pydantic

from shardmill.dataset.workspace import Workspace


class Bulletin(pydantic.BaseModel):
    """`rows` are to be read. `reused`, `rejected` and `late_warnings` come once they have been.

    Attributes:
        resumed_runs: those that have finished some of the same work.
        is_committing: the job has reached its commit, which may itself change the dataset.
    """

    rows: int = 0
    reused: int = 0
    rejected: int = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    late_warnings: tuple[str, ...] = ()
    resumed_runs: tuple[str, ...] = ()
    is_committing: bool = False


def read_bulletin(workspace: Workspace) -> Bulletin | None:
    try:
        return Bulletin.model_validate_json(workspace.storage.read(workspace.bulletin))
    except FileNotFoundError:
        return None


def post(workspace: Workspace, **news: Any) -> None:
    bulletin = (read_bulletin(workspace) or Bulletin()).model_copy(update=news)
    # A later launcher clears the draft away if this job's own is gone, and then nobody listens.
    with contextlib.suppress(FileNotFoundError):
        data = bulletin.model_dump_json().encode()
        workspace.storage.write(workspace.bulletin, data, durable=False)
