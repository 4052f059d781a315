"""Decides what a build does with what is already in its folder."""

import re
from dataclasses import dataclass
from typing import Literal

from shardmill.commit import compare
from shardmill.errors import DataError
from shardmill.format.info import DatasetInfo
from shardmill.format.ownership import recognize_files, recognize_side_files
from shardmill.format.published import Published, UnreadableTableError, damaged_files
from shardmill.format.snapshot import Snapshot
from shardmill.format.workspace import Workspace
from shardmill.sources.loading import load_source
from shardmill.spec import Spec
from shardmill.storage import Version, storage_for
from shardmill.wording import counted, first_few

_RECORD_FILE = re.compile(r"[^.].*\.tfrec", re.IGNORECASE)


@dataclass(frozen=True)
class Decision:
    """`action` is the status that the run will end in. `old` is the dataset that is there.

    Attributes:
        compared: the array files whose known rows an append found unchanged.
    """

    action: Literal["built", "overwritten", "appended", "up_to_date", "nothing_new"]
    old: DatasetInfo | None = None
    vanished: int = 0
    warnings: tuple[str, ...] = ()
    compared: frozenset[Version] = frozenset()


def decide(source: str, spec: Spec, base: Snapshot, overwrite: bool, append: bool) -> Decision:
    """Raises DataError, saying what differs, unless the build may go ahead or need not."""
    workspace, old = base.workspace, base.info
    if old is None:
        return _decide_without_dataset(spec, base, overwrite)
    published = Published(workspace.out, old)
    if append:
        return _decide_append(source, spec, published, workspace)
    differences = _differences(source, spec, published, workspace, overwrite)
    if not differences:
        doubts = _described(
            compare.doubtful_rejects(published), "perhaps rejected for lack of memory"
        )
        if not (doubts and overwrite):
            advice = (f"{text}. Give --append or --overwrite to try again." for text in doubts)
            return Decision("up_to_date", old, warnings=tuple(advice))
    if overwrite:
        if _damage(published):
            base.note_salvage(recognize_files(workspace, base.first_index, base.data))
        elif strays := set(recognize_side_files(workspace)) - base.file_names:
            base.note_salvage(strays)
        return Decision("overwritten", old)
    raise DataError(
        f"{workspace.out} holds a different dataset:{_bullets(differences)}\n"
        "Give --overwrite to replace it, --append to add the new rows, or another folder."
    )


def _decide_without_dataset(spec: Spec, base: Snapshot, overwrite: bool) -> Decision:
    # With --first-index, the files that are there are meant to stay.
    may_salvage = overwrite and (base.is_damaged or not spec.first_index)
    if may_salvage and (files := recognize_files(base.workspace, spec.first_index, base.data)):
        base.note_salvage(files)
        return Decision("overwritten" if base.is_damaged else "built")
    base.require_legible()
    if not (overwrite or spec.first_index):
        _refuse_loose_files(base.workspace)
    return Decision("built")


def _differences(
    source: str, spec: Spec, published: Published, workspace: Workspace, overwrite: bool
) -> list[str]:
    found = _damage(published) or compare.spec_differences(published.info, spec, False)
    if spec.export_images and not storage_for(spec.export_images).is_folder(spec.export_images):
        found.append(f"no images have been exported to {spec.export_images}")
    if found:
        return found
    # Classes that appends brought are numbered in the order they came, which is no difference.
    known = published if published.info.appends else None
    manifest = load_source(source, spec, [workspace.out], known)
    found = compare.layout_differences(published.info, manifest, appending=False)
    if found and overwrite:
        return found
    try:
        rows = compare.compare_rows(manifest, published, spec, workspace)
    except UnreadableTableError as error:
        return [str(error)]
    found += _described(rows.added, "new")
    found += _described(rows.changed + rows.mended, "changed")
    found += _described(rows.vanished, "gone from the source")
    if rows.reordered and not (rows.added or rows.vanished):
        found.append("the rows are in another order")
    # Last, since it reads the whole dataset.
    return found or (_damage(published, look_inside=True) if overwrite else [])


def _decide_append(source: str, spec: Spec, published: Published, workspace: Workspace) -> Decision:
    old = published.info
    found = _damage(published) or compare.spec_differences(old, spec, appending=True)
    if not found:
        manifest = load_source(source, spec, [workspace.out], published)
        found = compare.layout_differences(old, manifest, appending=True)
    if not found:
        rows = compare.compare_rows(manifest, published, spec, workspace)
        found = _described(rows.changed, "changed")
    if found:
        raise DataError(
            f"--append cannot add to the dataset in {workspace.out}:{_bullets(found)}\n"
            "Put that back as it was, or give --overwrite to build the dataset anew."
        )
    warnings = [
        f"{text}. Published records stay."
        for text in _described(rows.vanished, "gone from the source")
    ]
    has_work = rows.added or rows.mended or compare.doubtful_rejects(published)
    action: Literal["appended", "nothing_new"] = "appended" if has_work else "nothing_new"
    compared = {file.version for files in manifest.arrays.values() for file in files.values()}  # type: ignore[attr-defined]
    return Decision(action, old, len(rows.vanished), tuple(warnings), frozenset(compared))


def _damage(published: Published, look_inside: bool = False) -> list[str]:
    info = published.info
    # Renames stay pending only if their files are damaged.
    files = damaged_files(published.folder, info.files, look_inside or bool(info.pending_renames))
    found = [f"files are missing or damaged: {first_few(files)}"] if files else []
    try:
        _ = info.layout
    except DataError as error:
        found.append(str(error))
    return [*info.faults(), *found]


def _described(ids: list[str], state: str) -> list[str]:
    verb = "is" if len(ids) == 1 else "are"
    return [f"{counted(len(ids), 'row')} {verb} {state}: {first_few(ids)}"] if ids else []


def _bullets(lines: list[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)


def _refuse_loose_files(workspace: Workspace) -> None:
    if loose := sorted(filter(_RECORD_FILE.match, workspace.storage.children(workspace.out))):
        raise DataError(
            f"{workspace.out} holds TFRecord files that no dataset.json names: {first_few(loose)}. "
            "A reader's glob would mix them with the new ones. Move them away, choose another "
            "folder, or give --first-index to number on from them. If shardmill wrote them, "
            "--overwrite replaces them."
        )
