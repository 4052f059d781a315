"""Takes a dataset's folder for a run, and works out what a commit has to change in it."""

import contextlib
import os
import socket
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime

from shardmill.commit.journal import Journal, settle
from shardmill.errors import DataError
from shardmill.format import names, runs
from shardmill.format.info import DatasetInfo
from shardmill.format.ownership import is_marked
from shardmill.format.published import damaged_files
from shardmill.format.snapshot import Replaced, Snapshot
from shardmill.format.workspace import Workspace
from shardmill.spec.file_names import file_name
from shardmill.storage import pacing
from shardmill.storage.protocol import LockedError, LostLockError
from shardmill.wording import first_few
from shardmill.write.plan import Plan


@contextlib.contextmanager
def exclusive(workspace: Workspace) -> Iterator[Snapshot]:
    """Keeps other launchers out while a run lasts. Yields the dataset that the run starts from.

    The lock only spares a second run its wasted work. The commit is safe without it.
    """
    storage, since = workspace.storage, datetime.now(UTC).isoformat(" ", "seconds")
    holder = f"process {os.getpid()} on {socket.gethostname()}, started {since}"
    try:
        with storage.lock(workspace.lock, holder):
            base = settle(workspace)
            runs.clear_up_after_kills(workspace)
            try:
                runs.issue_ticket(workspace)
                yield base
            finally:
                with pacing.impatient():
                    runs.retire(workspace)
                    storage.delete(workspace.news_file)
    except LockedError as error:
        raise DataError(
            f"Another run is writing to {workspace.out}: {error}. Wait for it, or end it."
        ) from None
    except LostLockError as error:
        raise runs.OvertakenError(
            f"This run was overtaken: its lock on {workspace.out} went to {error}. "
            "Let that finish, and run the command again."
        ) from None
    finally:
        storage.prune(workspace.root)


def publish(
    info: DatasetInfo, staged: Mapping[str, str], base: Snapshot, replaced: Replaced
) -> Snapshot:
    """Makes `info` the dataset, unless another commit comes first. Returns what is there after.

    Args:
        staged: where each new file lies, by the name that `info` gives it.
    """
    workspace = base.workspace
    ours = replaced.files_in(base) | set(_failure_listings(base))
    _refuse_foreign(staged, ours, base)
    old = {each.file.casefold(): each for each in base.info.files} if base.info else {}
    new = {each.file: each for each in info.files}
    # Without regard to case, since some file systems have none.
    late = {name for name in staged if old.get(name.casefold(), new[name]) != new[name]}
    is_new_generation = info.generation != base.generation
    journal = Journal(
        run=workspace.run,
        base=base.digest,
        info=info,
        early={name: place for name, place in staged.items() if name not in late},
        late={name: place for name, place in staged.items() if name in late},
        obsolete=tuple(sorted(ours - new.keys())),
        dead_runs=tuple(
            each.run for each in runs.all_runs(workspace) if is_new_generation and each != workspace
        ),
    )
    if missing := damaged_files(workspace.out, journal.staged_files(staged), look_inside=False):
        raise DataError(
            f"Unfinished work in {workspace.out} was deleted or damaged during the run: "
            f"{first_few(missing)}. Run the command again."
        )
    # Or else the runs that were listed may be a later dataset's.
    if base.is_current():
        journal.begin(workspace)
    return settle(workspace)


def refuse_taken_names(plan: Plan, workspace: Workspace) -> None:
    """Tries each split's first name now. The commit tries them all, but only after the work."""
    base = Snapshot.take(workspace)
    firsts = [
        file_name(split.template, name, split.first_index, split.parts[0], len(split.parts))
        for name, split in plan.splits.items()
    ]
    try:
        _refuse_foreign(firsts, (plan.replaces or Replaced()).files_in(base), base)
    except DataError:
        if base.is_settled():
            raise


def _refuse_foreign(wanted: Collection[str], ours: Collection[str], base: Snapshot) -> None:
    """Raises if a wanted name is taken by a file that is not ours."""
    folded = {name.casefold() for name in ours}
    taken = base.versions_of(name for name in wanted if name.casefold() not in folded)
    if taken:
        raise DataError(
            f"{base.workspace.out} already holds {first_few(taken)}, which no dataset.json names, "
            "and shardmill replaces only its own files. Move them away, or choose another folder."
        )


def remove_report(base: Snapshot) -> None:
    """Deletes report.html, unless it is somebody else's or a later dataset's."""
    _remove(base, [names.REPORT] if is_marked(names.REPORT, base.workspace) else [])


def clear_failures(base: Snapshot) -> None:
    """Deletes what failed runs left, now that the dataset has turned out to be the wanted one."""
    _remove(base, _failure_listings(base))
    runs.discard(runs.disposable_runs(base.workspace))


def _failure_listings(base: Snapshot) -> list[str]:
    unnamed = (name for name in names.FAILURE_LISTINGS if name not in base.file_names)
    return [name for name in unnamed if is_marked(name, base.workspace)]


def _remove(base: Snapshot, files: list[str]) -> None:
    workspace = base.workspace
    if (versions := base.versions_of(files)) and base.is_settled():
        for name, version in versions.items():
            workspace.storage.delete_version(workspace.path(name), version)
