"""The commit protocol. It is safe with any number of attempts, at any speed, killed at any point.

A commit begins by creating the journal, of which there can be one. The journal says all that is
left to do, so whoever finds it does that too, and nothing is ever taken back:

1. Link the new files whose names are free.
2. Replace dataset.json. If the old dataset uses some of the names, it gives those files where they
   are staged; then they are linked over the old ones, and it is replaced again.
3. Delete the old files, the runs' folders and the journal.

Each change is conditional on a version that was seen while that step was due. An attempt that was
stalled, and wakes after others have gone on, therefore changes nothing.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Annotated

import pydantic

from shardmill import hashing
from shardmill.dataset import names, runs
from shardmill.dataset.info import DatasetInfo, FileInfo, RelativePath
from shardmill.dataset.ownership import recognize_files
from shardmill.dataset.published import damaged_files
from shardmill.dataset.snapshot import Snapshot
from shardmill.dataset.workspace import Workspace, run_of
from shardmill.errors import DataError
from shardmill.limits import MAX_FILE_BYTES
from shardmill.storage import paths
from shardmill.storage.concurrent import map_ahead

# A step is repeated only when another actor has made progress, so this is ample.
_MOST_ATTEMPTS = 100


class Journal(pydantic.BaseModel):
    """One commit.

    Attributes:
        base: the digest of the dataset.json that it replaces.
        early, late: where each new file is staged, by its name. The late ones' names are in use.
        obsolete: the files to delete, with their versions.
        dead_runs: the other runs that started from no later dataset, and so can never commit.
    """

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)

    run: Annotated[str, pydantic.Field(pattern=r"^[\w-]+$")]
    base: str
    info: DatasetInfo
    early: Mapping[RelativePath, RelativePath] = {}
    late: Mapping[RelativePath, RelativePath] = {}
    obsolete: Mapping[RelativePath, str] = {}
    dead_runs: tuple[RelativePath, ...] = ()

    @cached_property
    def interim(self) -> DatasetInfo:
        return self.info.renamed(self.late, {place: name for name, place in self.late.items()})

    def staged_files(self, places: Mapping[str, str]) -> list[FileInfo]:
        staged = (each for each in self.info.files if each.file in places)
        return [each.model_copy(update={"file": places[each.file]}) for each in staged]

    def begin(self, workspace: Workspace) -> None:
        """Does nothing if another commit has begun first."""
        data = hashing.seal(self.model_dump_json().encode())
        workspace.storage.swap(workspace.journal, data, None)


def attempts(workspace: Workspace) -> Iterator[None]:
    """For a loop that repeats until it wins a race. A storage that lies must not hang it."""
    yield from [None] * _MOST_ATTEMPTS
    raise DataError(
        f"The files in {workspace.out} keep changing, or its storage reports old versions of them. "
        "End whatever else writes there, and run the command again."
    )


def settle(workspace: Workspace) -> Snapshot:
    """Finishes any commit that has begun. Returns the dataset as it was with none under way."""
    for _ in attempts(workspace):
        try:
            data, found = workspace.storage.fetch(workspace.journal, MAX_FILE_BYTES)
        except FileNotFoundError:
            now = Snapshot.take(workspace)
            if journal := _for_pending_renames(now):
                journal.begin(workspace)
            elif now.is_settled():
                return now
            continue
        if journal := _parse(data):
            _carry_out(journal, workspace)
        else:
            _delete_strays(data, found.version, workspace)
        workspace.storage.delete_version(workspace.journal, found.version)
    raise AssertionError


def _carry_out(journal: Journal, workspace: Workspace) -> None:
    """Returns once the commit is complete, or can never be."""
    interim, final = (hashing.digest(each.to_bytes()) for each in (journal.interim, journal.info))
    run = Workspace(workspace.out, journal.run)
    for _ in attempts(workspace):
        now = Snapshot.take(workspace)
        if now.digest == journal.base:
            if not runs.claim_ticket(run):
                return
            due, following = journal.early, journal.interim
        elif now.digest == interim != final:
            due, following = journal.late, journal.info
        else:
            break
        # Another run's files may have lain through a power cut, so those are read through.
        needed = journal.staged_files({**due, **journal.late})
        if damaged_files(workspace.out, needed, look_inside=run != workspace):
            if now.is_current():
                _give_up(journal, now)
                return
        elif _link(due, now):
            if now.digest == final:
                break
            now.replace_with(following)
    if now.digest == final:
        _delete(journal.obsolete, workspace)
        runs.discard([*(Workspace(workspace.out, each) for each in journal.dead_runs), run])


def _link(places: Mapping[str, str], now: Snapshot) -> bool:
    """Returns whether all have their names. Records tables go first: they vouch for shards."""
    workspace, versions = now.workspace, now.versions_of(places)

    def link(name: str) -> bool:
        source, path = workspace.path(places[name]), workspace.path(name)
        for _ in attempts(workspace):
            with contextlib.suppress(FileNotFoundError):
                if workspace.storage.link_if(source, path, versions.get(name)):
                    return True
            versions.pop(name, None)
            versions.update(now.versions_of([name]))
            if not (now.is_current() and workspace.storage.stat(source)):
                break
        return False

    return now.is_current() and all(_for_each(link, group, workspace) for group in _by_kind(places))


def _delete(versions: Mapping[str, str], workspace: Workspace) -> None:
    def delete(name: str) -> bool:
        workspace.storage.delete_version(workspace.path(name), versions[name])
        return True

    for group in reversed(_by_kind(versions)):
        _for_each(delete, group, workspace)
    for folder in sorted({folder for name in versions for folder in _folders(name)}, reverse=True):
        workspace.storage.prune(workspace.path(folder))


def _give_up(journal: Journal, now: Snapshot) -> None:
    """For a commit whose staged files are damaged. A rerun redoes them."""
    ours = {*journal.early, *runs.claimed_tickets(now.workspace)}
    versions = now.versions_of(ours - now.file_names)
    if now.is_current():
        _delete(versions, now.workspace)


def _for_pending_renames(now: Snapshot) -> Journal | None:
    """Makes up for a journal that was lost halfway through its commit."""
    if not (now.info and (pending := now.info.pending_renames)):
        return None
    places = {name: place for place, name in pending.items()}
    info = now.info.renamed(pending, {})
    journal = Journal(run="recovery", base=now.digest, info=info, early=places)
    is_staged = all(place.startswith(f"{names.WORK}/") for place in pending)
    if not is_staged or damaged_files(now.workspace.out, journal.staged_files(places), True):
        return None
    return journal.model_copy(update={"dead_runs": tuple({run_of(place) for place in pending})})


def _parse(data: bytes) -> Journal | None:
    with contextlib.suppress(pydantic.ValidationError):
        return Journal.model_validate_json(hashing.unseal(data) or b"")
    return None


def _delete_strays(data: bytes, version: str, workspace: Workspace) -> None:
    """For a journal that is damaged, or only lists names, as the first release's does."""
    now, ours = Snapshot.take(workspace), recognize_files(workspace)
    with contextlib.suppress(ValueError):
        ours.update(filter(paths.stays_inside, pydantic.TypeAdapter(list[str]).validate_json(data)))
    ours.update(runs.claimed_tickets(workspace))
    versions = now.versions_of(ours - now.file_names)
    journal = workspace.storage.stat(workspace.journal)
    if journal and journal.version == version and not now.is_damaged:
        _delete(versions, workspace)


def _for_each(action: Callable[[str], bool], files: list[str], workspace: Workspace) -> bool:
    return all(list(map_ahead(action, files, workspace.storage.concurrency)))


def _by_kind(files: Iterable[str]) -> tuple[list[str], list[str]]:
    tables = [name for name in files if name.startswith(f"{names.RECORDS}/")]
    return tables, sorted(set(files) - set(tables))


def _folders(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name
