"""Reads any source into a manifest whose records are laid out."""

import contextlib
import dataclasses
from collections.abc import Sequence

import pyarrow.compute as pc

from shardmill.archives.shelf import Shelf, UnlistedError
from shardmill.errors import UsageError
from shardmill.features.base import Decode
from shardmill.format.published import Published
from shardmill.sources.arrays.naming import are_stacked_arrays
from shardmill.sources.arrays.samples import ArrayFolderSource, ArrayTableSource
from shardmill.sources.arrays.splits import SplitArraySource
from shardmill.sources.arrays.stacked import ArraySource
from shardmill.sources.columns import choose_columns
from shardmill.sources.containers.dataset import DatasetSource
from shardmill.sources.containers.finding import narrowed
from shardmill.sources.containers.gathered import GatheredSource
from shardmill.sources.containers.members import with_archive_splits, with_members
from shardmill.sources.containers.parquet import ParquetSource
from shardmill.sources.containers.records import RecordSource
from shardmill.sources.containers.webdataset import WebDatasetSource
from shardmill.sources.folders.checks import ignored_split_folders
from shardmill.sources.folders.listing import FolderSource, ImageGlobSource, ImageSource
from shardmill.sources.folders.masks import check_masks_folder, with_paired_masks
from shardmill.sources.inheriting import with_inherited_splits
from shardmill.sources.labels.classes import given_classes
from shardmill.sources.locate import NoImagesError, real_folder
from shardmill.sources.manifest import Manifest, lay_out, manifest_of
from shardmill.sources.objects.coco import CocoSource
from shardmill.sources.objects.folder import AnnotatedFolderSource, YoloSettingsSource
from shardmill.sources.objects.table import ObjectTableSource
from shardmill.sources.source import Part, Parts, Source
from shardmill.sources.table import TableSource, with_files, with_joins, with_masks
from shardmill.spec import Spec
from shardmill.spec.model import with_array_defaults
from shardmill.storage import storage_for
from shardmill.tables.table import Remarks, check_rows

# Every kind of source. The first that claims a location reads it, and the last claims any.
SOURCES: list[type[Source]] = [
    GatheredSource,
    DatasetSource,
    WebDatasetSource,
    ParquetSource,
    RecordSource,
    ImageGlobSource,
    AnnotatedFolderSource,
    YoloSettingsSource,
    CocoSource,
    ArrayFolderSource,
    SplitArraySource,
    ArraySource,
    FolderSource,
    ImageSource,
    ObjectTableSource,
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
    scratch: str | None = None,
    decode: Decode | None = None,
) -> Manifest:
    """Like `read_source`, with the spec's features laid out, for which `decode` opens images."""
    with Shelf(scratch, spec.encoding).opened() as shelf:
        manifest = _read(Source(source, spec, exclude, roles), published, shelf)
        return lay_out(manifest, spec, decode, published)


def read_source(
    source: str,
    spec: Spec,
    exclude: Sequence[str] = (),
    published: Published | None = None,
    *,
    roles: frozenset[str] = frozenset(),
    scratch: str | None = None,
) -> Manifest:
    """Reads SOURCE and the spec's further sources.

    Args:
        source: an absolute path or a URL.
        exclude: folders that are never read as input.
        published: the dataset whose classes keep their numbers.
        roles: the kinds of user function that the build has. Any of them may read every cell of a
            row, and a "decoder" may read any file.
        scratch: where compressed tars are unpacked. The rows can be read for as long as it lasts.
    """
    with Shelf(scratch, spec.encoding).opened() as shelf:
        return _read(Source(source, spec, exclude, roles), published, shelf)


def _read(given: Source, published: Published | None, shelf: Shelf) -> Manifest:
    spec = given.spec
    known = published.info.class_numbers if published else {}
    sources = _sources(dataclasses.replace(given, known_classes=known))
    counts = [each.declared_rows() for each in sources]
    _check_count(sources, counts)
    remarks, parts = Remarks(), []
    for at, each in enumerate(sources):
        part = with_archive_splits(each, each.read(remarks), remarks)
        parts.append(_completed(each, part, remarks))
        counts[at] = len(parts[at].table)
        _check_count(sources, counts)
    parts = with_paired_masks(sources[0], parts, remarks)
    if sources[0].folder != sources[0].location:
        remarks.warnings.extend(ignored_split_folders(parts[0], spec))
    implied = spec.model_copy(update=parts[0].implied)
    manifest = manifest_of(
        Parts(parts, spec.decimal), implied, published, remarks, bool(given.roles)
    )
    manifest = with_members(manifest)
    manifest = dataclasses.replace(manifest, warnings=(*sorted(shelf.warnings), *manifest.warnings))
    if spec.export_images:
        return _guard_export_folder(manifest, given.location, spec.export_images)
    return manifest


def check_source(
    source: str, spec: Spec, exclude: Sequence[str] = (), *, roles: frozenset[str] = frozenset()
) -> None:
    """Reads just enough of each source to fail early. That stops at a tar, which has no index."""
    with contextlib.suppress(UnlistedError), Shelf(None, spec.encoding, glance=True).opened():
        sources = _sources(Source(source, spec, exclude, roles))
        _check_count(sources, [each.declared_rows() for each in sources], planned_here=False)
        given_classes(spec, Remarks())
        for each in sources:
            _check_start(each)
        check_masks_folder(spec.masks)


def spec_for(source: str, spec: Spec) -> Spec:
    """Fills in what the spec leaves unsaid from the defaults of the source's kind."""
    try:
        with Shelf(None, spec.encoding, glance=True).opened():
            spec = _claimed(Source(source, spec), SOURCES).spec_with_defaults()
    except UnlistedError as tar:
        if source.endswith((".npz", ".npy")) or are_stacked_arrays(tar.names):
            spec = with_array_defaults(spec)
    if spec.gzip_level is not None and not spec.gzip:
        raise UsageError(f"--gzip-level {spec.gzip_level} does nothing by itself. Add --gzip.")
    return with_inherited_splits(spec)


def _claimed(unknown: Source, kinds: Sequence[type[Source]]) -> Source:
    """If none claims it, the last says what is wrong with it."""
    location, matched = narrowed(unknown)
    known = dataclasses.replace(unknown, location=location, matched=matched)
    tried = [kind(**vars(known)) for kind in kinds]
    return next((each for each in tried if each.claims()), tried[-1])


def _sources(given: Source) -> list[Source]:
    """SOURCE, and then the further sources."""
    spec = given.spec
    given = dataclasses.replace(
        given, exclude=[*given.exclude, *filter(None, [spec.export_images])]
    )
    sources = [main := _claimed(given, SOURCES)]
    for folder in spec.images if main.has_images else ():
        if not storage_for(folder).is_folder(folder):
            raise UsageError(f"--images: there is no folder {folder}. Check the path.")
    kinds = [kind for kind in SOURCES if kind.has_images == main.has_images]
    for split, location in spec.source.items():
        further = dataclasses.replace(given, location=location, split=split, main=main)
        sources.append(_claimed(further, kinds))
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
    has_no_use = spec.image_template or (spec.images and not source.takes_images)
    if part.table.listed and not spec.source and has_no_use:
        raise UsageError(
            f"{source.location} is not a table, so --images and --image-template do not apply. "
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
