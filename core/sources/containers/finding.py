"""Finds the files that a glob stands for, or a folder that holds containers and no images."""

import re
from collections.abc import Iterable

from shardmill.archives.folders import ArchiveFolder
from shardmill.archives.shelf import EXTENSION
from shardmill.errors import DataError, UsageError
from shardmill.format import names
from shardmill.format.info import find_info
from shardmill.sources.arrays.naming import is_npy
from shardmill.sources.containers.file_splits import train_first
from shardmill.sources.folders.contents import is_metadata
from shardmill.sources.folders.naming import split_name
from shardmill.sources.folders.passed_over import RECORD_FILE
from shardmill.sources.locate import is_hidden, real_folder
from shardmill.sources.source import Source
from shardmill.storage import globs, paths, storage_for
from shardmill.tables.formats import split_member
from shardmill.wording import quoted

# The location to read, and the files that it stands for if it is not one itself.
Narrowed = tuple[str, tuple[str, ...]]

_ARCHIVE = re.compile(rf"{EXTENSION}\Z")
_PARQUET = re.compile(r"(?i)\.parquet\Z")
_TABLE = re.compile(r"(?i)\.(csv|tsv|jsonl|xlsx)\Z")


def narrowed(source: Source) -> Narrowed:
    location = source.location
    storage = storage_for(location)
    if isinstance(storage, ArchiveFolder) and storage.is_of_several(location):
        return location, ()
    if storage.is_folder(location):
        return _of_folder(source)
    if storage.stat(location) or not globs.is_glob(location) or split_member(location)[1]:
        return location, ()
    if not (found := globs.matches(location, storage_for)):
        raise UsageError(
            f"There is no file or folder {location}, and no file matches it as a glob. "
            "If it matches folders, add /* for the files in them."
        )
    if not (found := _outside(found, source.exclude)):
        raise UsageError(f"All that matches {location} is in OUT. Give another folder for OUT.")
    return location, tuple(sorted(found, key=train_first))


def is_dataset(folder: str) -> bool:
    try:
        return find_info(folder) is not None
    except DataError:  # another program's file of that name
        return False


def _outside(files: list[str], folders: Iterable[str]) -> list[str]:
    excluded = tuple(map(real_folder, folders))
    homes = {home: real_folder(home) for home in set(map(paths.parent, files))}
    return [file for file in files if not homes[paths.parent(file)].startswith(excluded)]


def _of_folder(source: Source) -> Narrowed:
    folder, files, images = source.location, [], source.names
    for file in source.files_in(folder):
        if is_hidden(file):
            continue
        is_image = images.has_extension(file) or images.is_rare_image(file)
        if is_image or is_npy(paths.name(file)) or is_metadata(file):
            return folder, ()
        files.append(file)
    # As Kaggle's train.csv.zip.
    if len(files) == 1 and _TABLE.search(files[0]) and storage_for(folder).stat(folder):
        return paths.join(folder, files[0]), ()
    if source.spec.images and source.spec.wants:
        return folder, ()
    if names.INFO in files and is_dataset(folder):
        return paths.join(folder, names.INFO), ()
    return _of_containers(folder, sorted(files, key=train_first))


def _of_containers(folder: str, files: list[str]) -> Narrowed:
    archives = list(filter(_ARCHIVE.search, files))
    # img2dataset writes a Parquet file beside each tar.
    stems = {_ARCHIVE.sub("", file) for file in archives}
    tables = [f for f in filter(_PARQUET.search, files) if _PARQUET.sub("", f) not in stems]
    kinds = [each for each in (archives, tables, [*filter(RECORD_FILE.search, files)]) if each]
    if not kinds:
        return folder, ()
    endings = {file[len(_ARCHIVE.sub("", file)) :] for file in archives}
    # A download often has the same images in several sizes, each in a folder.
    homes = {(*(n for n in file.split("/")[:-1] if not split_name(n)),): file for file in kinds[0]}
    if len(kinds) > 1 or len(endings) > 1 or len(homes) > 1:
        unlike = {*homes.values(), *(each[0] for each in kinds)}
        unlike |= {next(file for file in archives if file.endswith(end)) for end in endings}
        raise UsageError(
            f"{folder} may hold several datasets, or several forms of one: "
            f"{quoted(sorted(unlike))}. Give a file, or a glob in quotes for just what you mean."
        )
    if archives:
        return paths.join(folder, archives[0] if len(archives) == 1 else f"**/*{endings.pop()}"), ()
    return folder, tuple(paths.join(folder, file) for file in kinds[0])
