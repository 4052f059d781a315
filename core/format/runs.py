"""Which runs may still commit, and so whose work must be left alone.

Nobody can tell a dead run from a stalled one. So a launcher gives its job a ticket, a file that is
written once, and the commit has to claim it. Revoking a ticket and claiming it exclude each other,
and only a run whose ticket is gone counts as ended. A detached run has no ticket, and its work
stays until a commit has made it useless.
"""

import contextlib
from collections.abc import Iterable

from shardmill.errors import DataError
from shardmill.format.workspace import Workspace
from shardmill.storage import paths
from shardmill.storage.protocol import DRAFT_PREFIX

_OPEN, _CLAIMED = b"open", b"claimed"
_LONGEST_TICKET_BYTES = 1 << 20


class OvertakenError(DataError):
    @classmethod
    def at(cls, out: str) -> "OvertakenError":
        return cls(
            f"This run was overtaken by another, which has changed {out} or taken it over. "
            "Let that finish, and run the command again."
        )


def issue_ticket(workspace: Workspace) -> None:
    if workspace.has_launcher:
        workspace.storage.write(workspace.ticket, _OPEN)


def has_ended(workspace: Workspace) -> bool:
    return workspace.has_launcher and not workspace.storage.stat(workspace.ticket)


def require_ticket(workspace: Workspace) -> None:
    if has_ended(workspace):
        raise OvertakenError.at(workspace.out)


def claim_ticket(workspace: Workspace) -> bool:
    """Returns whether the run may commit. If so, that can no longer be revoked."""
    if not workspace.has_launcher:
        return True
    if version := _unclaimed_version(workspace):
        workspace.storage.swap(workspace.ticket, _CLAIMED, version)
    return _is_claimed(workspace)


def ticket_name(workspace: Workspace) -> str:
    return workspace.ticket.removeprefix(workspace.path(""))


def claimed_tickets(workspace: Workspace) -> list[str]:
    return [ticket_name(run) for run in all_runs(workspace) if _is_claimed(run)]


def revoke_ticket(workspace: Workspace) -> None:
    if version := _unclaimed_version(workspace):
        workspace.storage.delete_version(workspace.ticket, version)


def all_runs(workspace: Workspace) -> list[Workspace]:
    storage, root = workspace.storage, workspace.root
    tickets = [name for name in storage.children(root) if name.endswith(".ticket")]
    found = {*storage.subfolders(root), *(name.removesuffix(".ticket") for name in tickets)}
    return [Workspace(workspace.out, run) for run in sorted(found)]


def disposable_runs(workspace: Workspace) -> list[Workspace]:
    """The other runs, if all have ended. One that has not may be reusing any of their work."""
    others = [run for run in all_runs(workspace) if run != workspace]
    return others if all(map(has_ended, others)) else []


def discard(dead: Iterable[Workspace]) -> None:
    """Deletes the work of runs that can never commit, and that dataset.json does not name."""
    for run in dead:
        run.storage.delete_folder(run.path(run.folder))
        run.storage.delete(run.ticket)
        run.storage.prune(run.root)


def retire(run: Workspace) -> None:
    """Ends a run unless it is committing, and keeps only what a later one could resume from."""
    revoke_ticket(run)
    if not has_ended(run):
        return
    if not run.storage.children(run.path(run.receipts)):
        discard([run])
    for folder in (run.arrays, run.rows, run.source):
        run.storage.delete_folder(folder)


def clear_up_after_kills(workspace: Workspace) -> None:
    """For the holder of the lock, who knows that no other launcher is left."""
    storage = workspace.storage
    for run in all_runs(workspace):
        if run.is_local or has_ended(run):
            retire(run)
    for folder in (workspace.out, workspace.root):
        for name in storage.children(folder):
            is_news = folder == workspace.root and "news" in name
            if is_news or name.startswith(DRAFT_PREFIX):
                storage.delete(paths.join(folder, name))


def _read_ticket(workspace: Workspace) -> tuple[bytes | None, str | None]:
    with contextlib.suppress(FileNotFoundError):
        data, found = workspace.storage.fetch(workspace.ticket, _LONGEST_TICKET_BYTES)
        return data, found.version
    return None, None


def _is_claimed(workspace: Workspace) -> bool:
    """A damaged ticket counts, since that is the safe mistake."""
    return _read_ticket(workspace)[0] not in (None, _OPEN)


def _unclaimed_version(workspace: Workspace) -> str | None:
    data, version = _read_ticket(workspace)
    return version if data == _OPEN else None
