"""Reads any source into a manifest whose records are laid out."""

import dataclasses
import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.lib import format as npy

from shardmill.errors import DataError, UsageError
from shardmill.format.published import Published
from shardmill.sources.arrays.samples import ArrayFolderSource, ArrayTableSource
from shardmill.sources.arrays.splits import SplitArraySource, rows_in_memory
from shardmill.sources.arrays.stacked import ArraySource
from shardmill.sources.columns import choose_columns
from shardmill.sources.folders.checks import ignored_split_folders
from shardmill.sources.folders.listing import FolderSource, ImageSource
from shardmill.sources.folders.masks import check_masks_folder, with_paired_masks
from shardmill.sources.labels.classes import given_classes
from shardmill.sources.locate import NoImagesError, real_folder
from shardmill.sources.manifest import Manifest, lay_out, manifest_of
from shardmill.sources.source import Part, Parts, Source
from shardmill.sources.table import TableSource, with_files, with_joins, with_masks
from shardmill.spec import Spec
from shardmill.storage import paths, storage_for
from shardmill.tables.table import Remarks, check_rows

# Every kind of source. The first that claims a location reads it, and the last claims any.
SOURCES: list[type[Source]] = [
    ArrayFolderSource,
    SplitArraySource,
    ArraySource,
    FolderSource,
    ImageSource,
    ArrayTableSource,
    TableSource,
]


def load_source(
    source: str,
    spec: Spec,
    exclude: Sequence[str] = (),
    published: Published | None = None,
    *,
    roles: frozenset[str] = frozenset(),
) -> Manifest:
    """Like `read_source`, with the spec's features laid out."""
    manifest = read_source(source, spec, exclude, published, roles=roles)
    return lay_out(manifest, spec, published=published)


def read_source(
    source: str,
    spec: Spec,
    exclude: Sequence[str] = (),
    published: Published | None = None,
    *,
    roles: frozenset[str] = frozenset(),
) -> Manifest:
    """Reads SOURCE and the spec's further sources.

    Args:
        source: an absolute path or a URL.
        exclude: folders that are never read as input.
        published: the dataset whose classes keep their numbers.
        roles: the kinds of user function that the build has. Any of them may read every cell of a
            row, and a "decoder" may read any file.
    """
    known = {each.name: each.number for each in published.info.classes} if published else {}
    sources = _sources(source, spec, exclude, roles)
    sources = [dataclasses.replace(each, known_classes=known) for each in sources]
    counts = [each.declared_rows() for each in sources]
    _check_count(sources, counts)
    remarks, parts = Remarks(), []
    for at, each in enumerate(sources):
        parts.append(_completed(each, each.read(remarks), remarks))
        counts[at] = len(parts[at].table)
        _check_count(sources, counts)
    parts = with_paired_masks(sources[0], parts, remarks)
    if sources[0].folder != sources[0].location:
        remarks.warnings.extend(ignored_split_folders(parts[0], spec))
    implied = spec.model_copy(update=parts[0].implied)
    manifest = manifest_of(Parts(parts, spec.decimal), implied, known, remarks, bool(roles))
    if spec.export_images:
        return _guard_export_folder(manifest, source, spec.export_images)
    return manifest


def check_source(
    source: str, spec: Spec, exclude: Sequence[str] = (), *, roles: frozenset[str] = frozenset()
) -> None:
    """Reads just enough of each source to fail early."""
    sources = _sources(source, spec, exclude, roles)
    _check_count(sources, [each.declared_rows() for each in sources], planned_here=False)
    given_classes(spec, Remarks())
    for each in sources:
        _check_start(each)
    check_masks_folder(spec.masks)


def spec_for(source: str, spec: Spec) -> Spec:
    """Fills in what the spec leaves unsaid from the defaults of the source's kind."""
    spec = _claimed(source, spec).spec_with_defaults()
    if spec.gzip_level is not None and not spec.gzip:
        raise UsageError(f"--gzip-level {spec.gzip_level} does nothing by itself. Add --gzip.")
    return spec


def save_source(source: Any, spec: Spec, folder: str) -> tuple[str, Spec]:
    """Saves a source that is in memory, since rows must not travel in a pipeline's graph.

    Takes a dict of arrays, an Arrow table or a DataFrame. Returns its file and its spec.
    """
    storage = storage_for(folder)
    if isinstance(source, Mapping):
        check_rows(rows_in_memory(source), "the dict", planned_here=False)
        path = paths.join(folder, "arrays.npz")
        with storage.create(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, values in source.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, values, allow_pickle=False)
        return path, spec
    path = paths.join(folder, "table.parquet")
    table = _as_table(source)
    with storage.create(path) as file:
        pq.write_table(table, file)
    # A table in memory has no folder of its own for image paths to start from.
    return path, spec.model_copy(update={"images": spec.images or (os.getcwd(),)})


def _claimed(
    location: str, spec: Spec, exclude: Sequence[str] = (), roles: frozenset[str] = frozenset()
) -> Source:
    tried = (kind(location, spec, exclude, roles) for kind in SOURCES)
    return next(each for each in tried if each.claims())


def _sources(
    source: str, spec: Spec, exclude: Sequence[str], roles: frozenset[str]
) -> list[Source]:
    """SOURCE, and then the further sources."""
    exclude = [*exclude, *filter(None, [spec.export_images])]
    sources = [main := _claimed(source, spec, exclude, roles)]
    for folder in spec.images if main.has_images else ():
        if not storage_for(folder).is_folder(folder):
            raise UsageError(f"--images: there is no folder {folder}. Check the path.")
    kinds = [kind for kind in SOURCES if kind.has_images == main.has_images]
    for split, location in spec.source.items():
        tried = [kind(location, spec, exclude, roles, split, main) for kind in kinds]
        # If none claims it, the last says what is wrong with it.
        sources.append(next((each for each in tried if each.claims()), tried[-1]))
    return sources


def _check_count(sources: list[Source], counts: list[int], *, planned_here: bool = True) -> None:
    place = " and ".join(each.location for each in sources)
    check_rows(sum(counts), place, planned_here=planned_here)


def _completed(source: Source, part: Part, remarks: Remarks, *, head: bool = False) -> Part:
    """Applies the options that are the same for every kind, or refuses them."""
    spec = source.spec
    if spec.label is not None and not (source.split or isinstance(source, ImageSource)):
        raise UsageError(
            f"--label {spec.label} is for a SOURCE that is one image, and {source.location} is "
            "not. To choose a table's column, give --label-column."
        )
    if part.table.listed and not spec.source and (spec.images or spec.image_template):
        raise UsageError(
            f"{source.location} is no table, so --images and --image-template have no use. "
            "Leave them out, or give the table as SOURCE."
        )
    part = with_masks(source, with_joins(source, part, remarks, head=head))
    return dataclasses.replace(with_files(source, part), split=source.split)


def _check_start(source: Source) -> None:
    def whole() -> Part:
        return _completed(source, source.read(Remarks()), Remarks())

    try:
        if (part := source.check()) is None:
            return
        part = _completed(source, part, Remarks(), head=True)
    except NoImagesError:
        # The images may start further down, which only the whole table can tell.
        part = whole()
    if source.split:
        return
    spec = source.spec.model_copy(update=part.implied)
    try:
        choose_columns(part, spec, Remarks())
    except UsageError:
        if not part.table.sparse:
            raise
        choose_columns(whole(), spec, Remarks())


def _guard_export_folder(manifest: Manifest, source: str, folder: str) -> Manifest:
    """Refuses a folder that holds any row's image or mask, also by way of a link."""
    inside = real_folder(folder)
    for column in ("path", "mask_path"):
        homes = pc.replace_substring_regex(manifest.rows[column].drop_null(), "/[^/]*$", "")
        for home in filter(None, pc.unique(homes).to_pylist()):
            if real_folder(home).startswith(inside):
                raise UsageError(
                    f"--export-images {folder} holds the source's images in {home}, and could "
                    "write over them. Give another folder."
                )
    if not folder.startswith(source + "/"):
        return manifest
    note = f"{folder} is for --export-images, so nothing in it is read as input"
    return dataclasses.replace(manifest, notes=(*manifest.notes, note))


def _as_table(source: Any) -> pa.Table:
    try:
        if hasattr(source, "iloc") and hasattr(source, "columns"):
            named = source.map(
                lambda cell: os.fspath(cell) if isinstance(cell, os.PathLike) else cell
            )
            return pa.Table.from_pandas(named, preserve_index=False)
        if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "iloc"):
            return pa.table(source)
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"The table has a column of mixed types ({error}). Convert it.") from None
    raise UsageError(
        f"The source is a {type(source).__name__}. Give a path, a DataFrame, an Arrow table "
        "or a dict of arrays."
    )
