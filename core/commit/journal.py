"""The commit protocol, for any number of attempts, at any speed, killed at any point.

A commit begins by creating the journal, of which there can be one. The journal says all that is
left to do, so whoever finds it does that too:

1. Link the new files whose names are free.
2. Replace dataset.json. If the old dataset uses some of the names, it gives those files where they
   are staged; then they are linked over the old ones, and it is replaced again.
3. Delete the old files, the runs' folders and the journal.

Each change is conditional on a version that was seen while that step was due, so it fails for an
attempt that wakes after others have gone on. docs/architecture/writing.md has the limits of that.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, TypeVar

import pydantic

from shardmill import hashing
from shardmill.errors import DataError
from shardmill.format import names, runs
from shardmill.format.info import DatasetInfo, FileInfo, RelativePath
from shardmill.format.ownership import recognize_files
from shardmill.format.published import damaged_files
from shardmill.format.snapshot import Snapshot
from shardmill.format.workspace import Workspace, run_of
from shardmill.limits import MAX_FILE_BYTES
from shardmill.storage import map_ahead, paths

Result = TypeVar("Result")

# A step is repeated only when another actor has made progress, so this is ample.
_MOST_ATTEMPTS = 100


class Journal(pydantic.BaseModel):
    """One commit.

    Attributes:
        base: the digest of the dataset.json that it replaces.
        early, late: where each new file is staged, by its name. The late ones' names are in use.
        dead_runs: the other runs that started from no later dataset, and so can never commit.
    """

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)

    run: Annotated[str, pydantic.Field(pattern=r"^[\w-]+$")]
    base: str
    info: DatasetInfo
    early: Mapping[RelativePath, RelativePath] = {}
    late: Mapping[RelativePath, RelativePath] = {}
    obsolete: tuple[RelativePath, ...] = ()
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
            _Attempt(journal, found.version, workspace).carry_out()
        else:
            _delete_strays(data, found.version, workspace)
        workspace.storage.delete_version(workspace.journal, found.version)
    raise AssertionError


class _Attempt:
    """One actor's work on the journal that it found at `version`."""

    def __init__(self, journal: Journal, version: str, workspace: Workspace) -> None:
        self._journal, self._version, self._workspace = journal, version, workspace
        self._run = Workspace(workspace.out, journal.run)
        self._created: set[str] = set()
        # Another run's files on a disk may have lain through a power cut.
        self._must_read_files = self._run != workspace and workspace.storage.keeps_partial_files

    def carry_out(self) -> None:
        """Returns once the commit is complete, or can never be."""
        journal = self._journal
        interim, final = (hashing.digest(d.to_bytes()) for d in (journal.interim, journal.info))
        for _ in attempts(self._workspace):
            now = Snapshot.take(self._workspace)
            if now.digest == journal.base:
                if not runs.claim_ticket(self._run):
                    return
                due, following = journal.early, journal.interim
            elif now.digest == interim != final:
                due, following = journal.late, journal.info
            else:
                break
            if not self._are_staged({**due, **journal.late}):
                if now.is_current():
                    self._give_up(now)
                    return
            elif self._link(due, now):
                if now.digest == final:  # an export that was only mended
                    break
                now.replace_with(following)
        if now.digest == final:
            self._clear_up(now)
        elif self._created:
            self._take_back()

    def _are_staged(self, places: Mapping[str, str]) -> bool:
        look_inside, self._must_read_files = self._must_read_files, False
        files = self._journal.staged_files(places)
        return not damaged_files(self._workspace.out, files, look_inside)

    def _link(self, places: Mapping[str, str], now: Snapshot) -> bool:
        """Returns whether all have their names. Records tables go first: they vouch for shards."""
        workspace, versions = self._workspace, now.versions_of(places)

        def link(name: str) -> bool:
            source, path = workspace.path(places[name]), workspace.path(name)
            version = versions.get(name)
            for _ in attempts(workspace):
                with contextlib.suppress(FileNotFoundError):
                    if workspace.storage.link_if(source, path, version):
                        if version is None:
                            self._created.add(name)
                        return True
                version = now.versions_of([name]).get(name)
                if not (now.is_current() and workspace.storage.stat(source)):
                    break
            return False

        if not now.is_current():
            return False
        return all(all(_for_each(link, group, workspace)) for group in _by_kind(places))

    def _clear_up(self, now: Snapshot) -> None:
        journal = self._journal
        versions = now.versions_of(journal.obsolete)
        # Where a file system has no case, an old name can be a new file's.
        folded = {name.casefold() for name in versions}
        twins = now.versions_of(name for name in now.file_names if name.casefold() in folded)
        self._delete({name: v for name, v in versions.items() if v not in twins.values()})
        runs.discard([*(Workspace(self._run.out, run) for run in journal.dead_runs), self._run])

    def _give_up(self, now: Snapshot) -> None:
        """For a commit whose staged files are damaged. A rerun redoes them."""
        ours = {*self._journal.early, runs.ticket_name(self._run)}
        versions = now.versions_of(ours - now.file_names)
        if now.is_current():
            self._delete(versions)

    def _take_back(self) -> None:
        """A name is as free after a later commit has dropped it as before this one took it."""
        versions = Snapshot(self._workspace).versions_of(self._created)
        in_use = settle(self._workspace).file_names
        _delete({name: versions[name] for name in versions.keys() - in_use}, self._workspace)

    def _delete(self, versions: Mapping[str, str]) -> None:
        if versions and _is_still_the_journal(self._version, self._workspace):
            _delete(versions, self._workspace)


def _is_still_the_journal(version: str, workspace: Workspace) -> bool:
    found = workspace.storage.stat(workspace.journal)
    return found is not None and found.version == version


def _delete(versions: Mapping[str, str], workspace: Workspace) -> None:
    def delete(name: str) -> None:
        workspace.storage.delete_version(workspace.path(name), versions[name])

    for group in reversed(_by_kind(versions)):
        _for_each(delete, group, workspace)
    for folder in sorted({folder for name in versions for folder in _folders(name)}, reverse=True):
        workspace.storage.prune(workspace.path(folder))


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
    now = Snapshot.take(workspace)
    try:
        ours = set(filter(paths.stays_inside, pydantic.TypeAdapter(list[str]).validate_json(data)))
    except ValueError:
        ours = {*recognize_files(workspace, now.first_index), *runs.claimed_tickets(workspace)}
    versions = now.versions_of(ours - now.file_names)
    if _is_still_the_journal(version, workspace) and not now.is_damaged:
        _delete(versions, workspace)


def _for_each(
    action: Callable[[str], Result], files: list[str], workspace: Workspace
) -> list[Result]:
    return list(map_ahead(action, files, workspace.storage.concurrency))


def _by_kind(files: Iterable[str]) -> tuple[list[str], list[str]]:
    tables = [name for name in files if name.startswith(f"{names.RECORDS}/")]
    return tables, sorted(set(files) - set(tables))


def _folders(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name
