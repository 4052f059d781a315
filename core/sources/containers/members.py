"""Tells the rows whose files are members of archives where in those they lie."""

import dataclasses

import numpy as np
import pyarrow.compute as pc

from shardmill.archives.folders import ArchiveFolder, Entry
from shardmill.archives.shelf import EXTENSION
from shardmill.model.blobs import Files
from shardmill.model.packed import Members
from shardmill.model.rows import with_column
from shardmill.sources.containers.file_splits import with_file_splits
from shardmill.sources.containers.ids import owners_of
from shardmill.sources.locate import as_paths, is_utf8
from shardmill.sources.manifest import Manifest
from shardmill.sources.source import Part, Source
from shardmill.storage import storage_for
from shardmill.tables.cells import Cells, chained, matches
from shardmill.tables.table import Remarks


def with_members(manifest: Manifest) -> Manifest:
    """A member that an archive lacks stays a path, and is missed as a loose file would be."""
    rows, blobs = manifest.rows, manifest.blobs
    images = {source: blobs.of(source) for source in pc.unique(rows["source"]).to_pylist()}
    loose = {
        each for named in images.values() for each in named.values() if isinstance(each, Files)
    }
    packed = {}
    for files in sorted(loose, key=lambda each: each.column):
        column = rows[files.column]
        if not matches(column, f"{EXTENSION}/").any():
            continue
        if any(entries := list(map(_entry, column.to_pylist()))):
            packed[files] = Members(files.column, files)
            for name, cells in packed[files].places_of(entries).items():
                # Another kind of source may have filled them for its own rows.
                filled = pc.coalesce(cells, rows[name]) if name in rows.column_names else cells
                rows = with_column(rows, name, filled)
    if not packed:
        return manifest
    images = {
        source: {name: packed.get(each, each) for name, each in named.items()}  # type: ignore[call-overload]
        for source, named in images.items()
    }
    return dataclasses.replace(manifest, rows=rows, images=images)


def with_archive_splits(source: Source, part: Part, remarks: Remarks) -> Part:
    """Keeps train.zip and test.zip apart, where a glob has made one folder of them."""
    storage = storage_for(source.location)
    is_listed = part.table.listed
    if not (
        is_listed and isinstance(storage, ArchiveFolder) and storage.is_of_several(source.location)
    ):
        return part
    archives = [each.version.path for each in storage.archives]
    # Its own folder is the glob, and the archives' names are to be seen from above that.
    outer = Source(source.location, source.spec, split=source.split)
    table = with_file_splits(outer, part.table, archives, _owners(storage, part.paths), remarks)
    return dataclasses.replace(part, table=table)


def _owners(folder: ArchiveFolder, files: Cells) -> np.ndarray:
    """The number of the first archive that has each of the folder's files."""
    listed = [as_paths(list(filter(is_utf8, each.members))) for each in folder.archives]
    members, counts = chained(listed), list(map(len, listed))
    names = pc.utf8_replace_slice(files, 0, len(folder.path) + 1, folder.top)
    return np.asarray(owners_of(counts)[pc.index_in(names, members).fill_null(0).to_numpy()])


def _entry(path: str | None) -> Entry | None:
    if path and isinstance(storage := storage_for(path), ArchiveFolder) and path != storage.path:
        return storage.entry(path)
    return None
