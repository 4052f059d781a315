"""What a run says when it will not go on from the dataset that is there, or has doubts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from shardmill.commit.job import Job
from shardmill.errors import DataError, UsageError
from shardmill.format.info import MIXED, DatasetInfo
from shardmill.format.workspace import Workspace
from shardmill.storage import paths, storage_for
from shardmill.wording import counted, first_few

_RECORD_FILE = re.compile(r"[^.].*\.tfrec", re.IGNORECASE)
RESTORE = "Restore what is damaged, or give --overwrite to rebuild the dataset."
_CHOOSE = (
    "Give --sync to bring its rows up to date, --append to add only the new ones, --overwrite to "
    "replace it, or another folder."
)
_REPLACE = "Give --overwrite to replace it, or another folder."
_ANEW = (
    "Put that back as it was, or give --overwrite to rebuild the dataset; with --splits-from "
    "and the same folder, its rows keep their splits."
)


def holds_a_trial(out: str, differences: Sequence[str]) -> DataError:
    return DataError(
        f"{out} holds a trial, made with --limit, that differs:{_bullets(differences)}\n"
        f"Nothing can be appended to a trial. {_REPLACE}"
    )


def holds_another(
    out: str, differences: Sequence[str], *, is_damaged: bool, can_build_on: bool
) -> DataError:
    fix = RESTORE if is_damaged else _CHOOSE if can_build_on else _REPLACE
    return DataError(f"{out} holds a different dataset:{_bullets(differences)}\n{fix}")


def cannot_build_on(job: Job, differences: Sequence[str], *, is_damaged: bool = False) -> DataError:
    fix = RESTORE if is_damaged else _ANEW
    if not job.sync:
        return cannot_append(job.out, differences, fix)
    return DataError(
        f"--sync cannot update the dataset in {job.out}:{_bullets(differences)}\n{fix}"
    )


def cannot_append(out: str, differences: Sequence[str], fix: str = _ANEW) -> DataError:
    return DataError(f"--append cannot add to the dataset in {out}:{_bullets(differences)}\n{fix}")


def cannot_append_changes(out: str, changes: Sequence[str]) -> DataError:
    fix = "Give --sync instead, which also rewrites changed rows and removes those that are gone."
    return cannot_append(out, changes, fix)


@dataclass(frozen=True)
class Ids:
    """How many rows there are of some kind, and the ids of the first few."""

    SHOWN: ClassVar[int] = 5

    count: int = 0
    first: Sequence[str] = ()

    def __len__(self) -> int:
        return self.count

    def __add__(self, other: "Ids") -> "Ids":
        return Ids(self.count + other.count, [*self.first, *other.first][: self.SHOWN])


def described(ids: Ids, state: str) -> list[str]:
    verb, shown = "is" if len(ids) == 1 else "are", ", ".join(ids.first)
    more = f" and {len(ids) - len(ids.first):,} more" if len(ids) > len(ids.first) else ""
    return [f"{counted(len(ids), 'row')} {verb} {state}: {shown}{more}"] if ids else []


def _bullets(lines: Sequence[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)


def refuse_loose_files(workspace: Workspace) -> None:
    if loose := sorted(filter(_RECORD_FILE.match, workspace.storage.children(workspace.out))):
        raise DataError(
            f"{workspace.out} holds TFRecord files that no dataset.json names: {first_few(loose)}. "
            "A reader's glob would mix them with the new ones. Move them away, choose another "
            "folder, or give --first-index to continue their numbering. If shardmill wrote them, "
            "--overwrite replaces them."
        )


def lapsed_policies(job: Job, info: DatasetInfo) -> Iterator[str]:
    """A forgotten flag would let in every copy that was kept out so far."""
    was_in_force = {
        "duplicates": info.spec["duplicates"] not in ("report", MIXED),
        "near_duplicates": info.spec.get("near_duplicates") not in ("report", None),
    }
    for key, was in was_in_force.items():
        if was and key not in job.spec.model_fields_set:
            flag = "--" + key.replace("_", "-")
            yield (
                f"The dataset was made with {flag} and this run is not, so copies can reach "
                f"different splits. Give that again, or {flag} report."
            )


def check_exported_images(job: Job, info: DatasetInfo) -> list[str]:
    """Once a record is gone, nothing says any more which exported image was its own."""
    was, now = info.spec.get("export_images"), job.spec.export_images
    if was and (not now or was not in (paths.name(now), MIXED)):
        name = "" if was == MIXED else f" to a folder called {was!r}"
        raise UsageError(
            f"The images of {job.out} were also saved with --export-images{name}, where this sync "
            "would leave some that are out of date. Give that folder again, even if it is gone."
        )
    if was and now and not storage_for(now).is_folder(now):
        return [f"There is no folder {now}, so no image that was exported earlier is deleted."]
    return []
