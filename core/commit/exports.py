"""Turns exports on and off, and makes them anew for each commit.

An export's files are side files of the dataset, so they are published, checked and deleted with it.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from shardmill.commit.publish import exclusive, publish
from shardmill.errors import DataError
from shardmill.exports import CannotExportError, Rendering
from shardmill.exports.index import render_index
from shardmill.exports.tfds import render_tfds
from shardmill.format import runs
from shardmill.format.info import DatasetInfo, FileInfo, read_info
from shardmill.format.published import Published
from shardmill.format.snapshot import Replaced, Snapshot
from shardmill.format.staging import crc_of, stage_file
from shardmill.format.workspace import Workspace
from shardmill.storage import map_ahead, paths

_RENDERERS: dict[str, Callable[[Published], Rendering]] = {
    "index": render_index,
    "tfds": render_tfds,
}


class Exported(NamedTuple):
    files: list[str]
    caveats: list[str]


def export(folder: paths.PathLike, kind: str) -> Exported:
    """Writes an export, or mends it. From then on each commit keeps it true."""
    staged: dict[str, str] = {}
    with _revising(folder) as (base, old):
        rest = _without_export(old, kind)
        info, caveats = _with_export(rest, kind, staged, old, base.workspace)
        if staged or info != old:
            _publish(info, staged, base)
    return Exported(info.exports[kind], caveats)


def remove_export(folder: paths.PathLike, kind: str) -> list[str]:
    """Returns the names of the files that it deleted."""
    with _revising(folder) as (base, old):
        if kind in old.exports:
            _publish(_without_export(old, kind), {}, base)
    return old.exports.get(kind, [])


def carry_exports(
    old: DatasetInfo, info: DatasetInfo, staged: dict[str, str], workspace: Workspace
) -> tuple[DatasetInfo, list[str]]:
    """Gives `info` the exports that `old` has, adding their files to `staged`.

    Also returns a warning for each export that the new dataset cannot have.
    """
    warnings = []
    for kind in old.exports:
        try:
            info, _ = _with_export(info, kind, staged, old, workspace)
        except CannotExportError as error:
            warnings.append(f"The {kind} export was removed. {error}")
    return info, warnings


@contextlib.contextmanager
def _revising(folder: paths.PathLike) -> Iterator[tuple[Snapshot, DatasetInfo]]:
    """Locks a dataset for a change that leaves its records, and so its generation, as they are."""
    workspace = Workspace.start(folder, "local")
    read_info(workspace.out)  # before the lock makes a folder
    with exclusive(workspace) as base:
        try:
            yield base, base.info or read_info(workspace.out)
        except (DataError, OSError) as error:
            # A job with no lock may have committed, and replaced what was being read.
            if Snapshot.take(workspace).generation != base.generation:
                raise runs.OvertakenError.at(workspace.out) from error
            raise


def _publish(info: DatasetInfo, staged: dict[str, str], base: Snapshot) -> None:
    if publish(info, staged, base, Replaced(base.generation)).data != info.to_bytes():
        raise runs.OvertakenError.at(base.workspace.out)


def _without_export(info: DatasetInfo, kind: str) -> DatasetInfo:
    dropped = set(info.exports.get(kind, ()))
    kept = [each for each in info.side_files if each.file not in dropped]
    exports = {name: files for name, files in info.exports.items() if name != kind}
    return info.model_copy(update={"side_files": kept, "exports": exports})


def _with_export(
    info: DatasetInfo, kind: str, staged: dict[str, str], old: DatasetInfo, workspace: Workspace
) -> tuple[DatasetInfo, list[str]]:
    if kind not in _RENDERERS:
        raise CannotExportError("This version of shardmill cannot write it. Upgrade shardmill.")
    where_it_lies = info.renamed(staged, pending={place: name for name, place in staged.items()})
    rendering = _RENDERERS[kind](Published(workspace.out, where_it_lies))
    files = _stage(rendering.files, info, staged, old, workspace)
    update = {
        "side_files": [*info.side_files, *files],
        "exports": info.exports | {kind: [each.file for each in files]},
    }
    return info.model_copy(update=update), list(rendering.caveats)


def _stage(
    contents: Iterable[tuple[str, bytes]],
    info: DatasetInfo,
    staged: dict[str, str],
    old: DatasetInfo,
    workspace: Workspace,
) -> list[FileInfo]:
    """Stages the files that `old` lacks, so that an append rewrites no earlier shard's index."""
    files, taken = list(contents), {each.file.casefold() for each in info.files}
    if clashes := [name for name, _ in files if name.casefold() in taken]:
        raise CannotExportError(f"A shard has the name {clashes[0]}. Give another --file-name.")
    storage, listed = workspace.storage, {each.file: each for each in old.side_files}

    def stage(file: tuple[str, bytes]) -> FileInfo:
        name, data = file
        path = workspace.path(name)
        is_listed = name in listed and listed[name].crc32 == crc_of(data)
        if is_listed and storage.stat(path) and storage.read(path) == data:
            return listed[name]
        described, staged[name] = stage_file(name, data, workspace)
        return described

    return list(map_ahead(stage, files, storage.concurrency))
