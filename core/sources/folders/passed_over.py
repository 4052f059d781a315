"""Warns of the files in a folder that are not read, if the dataset is the poorer for it.

Each check opens no more than a few files, however many there are.
"""

import contextlib
import re
import zipfile
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.images.header import sniff_format
from shardmill.sources.folders.captions import CAPTION, caption_files, wants_captions
from shardmill.sources.folders.checks import chooses_splits
from shardmill.sources.folders.unread_tables import TABLE_NAME, LabelTable, how_to_use, sort_tables
from shardmill.sources.locate import (
    ImageNames,
    as_paths,
    folders_of,
    is_hidden,
    is_litter,
    is_utf8,
    stems_of,
)
from shardmill.sources.source import Source
from shardmill.storage import map_ahead, paths, storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks, Table
from shardmill.wording import counted, quoted

RECORD_FILE = re.compile(r"(?i)(\.(tfrec|tfrecords?|records?)(-\d+-of-\d+)?|-\d+-of-\d+)(\.gz)?$")

_PAPERWORK = re.compile(
    r"(?i)(^|/)(readme|licen[cs]es?|copying|copyright|notice|citation|credits|attributions?|authors"
    r"|changelog|checksums?|md5(sums?)?|sha\d+(sums?)?|sample_?submission)(\.[^/]*)?\Z"
)
_SIDECAR = r"(?i)\.(txt|xml|json|mat|csv|pts|cls)$"
_ARCHIVE = r"(?i)\.(zip|tar|tgz|tar\.(gz|bz2|xz|zst)|7z|rar)$"
_NEEDS_DECODER = r"(?i)\.(dcm|dicom|nii(\.gz)?|nrrd|mha|svs|ndpi|czi|fits?|exr|dng|nef|cr[23]|arw)$"
_NO_IMAGE = r"(?i)\.(md|pdf|html?|ya?ml|py|ipynb|xmp|np[yz]|mp4|mov|avi|bak|dng|nef|cr2|arw|svs)$"
_WITH_QUERY = r"(?i)\.(jpe?g|png|gif|webp|avif)([?&]|%3F)[^/]*$"
_NUMBERS = re.compile(rb"[-+.,\deE\s]*")
_IMAGES = ImageNames(has_decoder=False)
_PROBES = 20
_START_BYTES = 256


def without_clutter(files: Sequence[str]) -> list[str]:
    """Leaves out what says nothing about the images, such as a README."""
    return [file for file in files if not (is_litter(file) or _PAPERWORK.search(file))]


def warn_of_unread(source: Source, table: Table, others: Sequence[str], remarks: Remarks) -> None:
    """`table` is the folder's listing, and `others` are the rest of its files but the clutter."""
    if not len(files := _unused(source, others)):
        return
    images = table.columns["image"]
    stems = pc.replace_substring_regex(stems_of(files), f"{source.names.extension}$", "")
    is_paired = cells.to_flags(pc.is_in(stems, value_set=stems_of(images)))
    is_sidecar = is_paired & cells.matches(files, _SIDECAR)
    is_dataset = cells.matches(files, rf"{RECORD_FILE.pattern}|-of-\d+[^/]*\.parquet$")
    is_table = cells.matches(files, TABLE_NAME) & ~is_sidecar
    is_archive = cells.matches(files, _ARCHIVE)
    captions, annotations = _sort_sidecars(source, images, files.filter(is_sidecar))
    tables = sort_tables(source.location, table, files.filter(is_table).to_pylist())
    found = [
        *_of_captions(source, captions),
        *_of_labels(source, table, tables.labels),
        *_of_annotations(source, table, [*tables.annotations, *annotations.to_pylist()]),
        *_of_split_lists(source, table, tables.split_lists),
    ]
    if source.has_images:
        found += _of_datasets(files.filter(is_dataset))
        found += _of_archives(source, images, files.filter(is_archive))
        found += _of_unnamed_images(source, files.filter(~(is_sidecar | is_table | is_archive)))
        found += _of_undecoded(files.filter(~is_paired))
    remarks.warnings.extend(f"{source.location}: ignored {text}" for text in found)


def _unused(source: Source, files: Sequence[str]) -> Cells:
    spec, start = source.spec, paths.join(source.location, "")
    named = [spec.classes, *spec.join, *spec.source.values(), source.main and source.main.location]
    return as_paths([file for file in files if start + file not in named and is_utf8(file)])


def _sort_sidecars(source: Source, images: Cells, files: Cells) -> tuple[Cells, Cells]:
    """Parts the files that go with one image each into captions and annotations."""
    if not len(files):
        return files, files
    texts = pa.chunked_array([pc.unique(caption_files(images, files.to_pylist()).drop_null())])
    if not (wants_captions(source) or _are_words(source, texts)):
        return texts[:0], files
    return texts, files.filter(pc.invert(pc.is_in(files, value_set=texts)))


def _are_words(source: Source, texts: Cells) -> bool:
    """YOLO's text files hold only numbers."""
    starts = [start for start in _starts(source, cells.spread(texts, _PROBES)) if start.strip()]
    return sum(not _NUMBERS.fullmatch(start) for start in starts) * 2 > len(starts)


def _of_captions(source: Source, files: Cells) -> Iterator[str]:
    if len(files) and not wants_captions(source):
        yield (
            f"{counted(len(files), '.txt file')} named after images, such as {files[0].as_py()!r}. "
            f"To store each as its image's caption, give --columns {CAPTION}."
        )


def _of_labels(source: Source, table: Table, files: dict[str, LabelTable]) -> Iterator[str]:
    if files and not _has_chosen_labels(source):
        yield (
            f"{quoted(list(files), 3)}, which may hold the images' labels. To use them, "
            f"{how_to_use(source.location, table, files)}. {_how_to_go_without(table)}"
        )


def _of_annotations(source: Source, table: Table, files: Sequence[str]) -> Iterator[str]:
    if files and not _has_chosen_labels(source):
        yield (
            f"{counted(len(files), 'file')} of annotations, such as {files[0]!r}, from which "
            "nothing is stored. If they are COCO, VOC, YOLO or LabelMe, --preset detection "
            f"stores their objects; any others need a table as SOURCE. {_how_to_go_without(table)}"
        )


def _has_chosen_labels(source: Source) -> bool:
    spec = source.spec
    return bool(spec.label_type or spec.label_column or spec.join or spec.masks)


def _how_to_go_without(table: Table) -> str:
    if "label" in table.columns:
        return "To keep just the folders' names as labels, give --label-type class."
    return "To store the images alone, give --label-type none."


def _of_split_lists(source: Source, table: Table, files: Sequence[str]) -> Iterator[str]:
    if files and not (table.split_column or source.split or chooses_splits(source.spec)):
        yield (
            f"{quoted(files, 3)}, which may give the images' splits, so all go into train. Give a "
            "table of images and splits with --join and --split-column, or make new splits "
            "with --splits."
        )


def _of_datasets(files: Cells) -> Iterator[str]:
    if len(files):
        yield (
            f"{counted(len(files), 'file')} such as {files[0].as_py()!r}, which may hold a whole "
            "dataset. To read those, give a glob of them as SOURCE; if not, move them away."
        )


def _of_archives(source: Source, images: Cells, files: Cells) -> Iterator[str]:
    if not len(files):
        return
    folders = {
        name for each in pc.unique(folders_of(images)).to_pylist() for name in each.split("/")
    }
    folders.add(paths.name(source.location))
    packed = [f for f in files.to_pylist() if re.sub(_ARCHIVE, "", paths.name(f)) not in folders]
    probed, rest = packed[:_PROBES], packed[_PROBES:]
    if packed := [f for f in probed if _may_add(paths.join(source.location, f), images)]:
        yield (
            f"{quoted(packed + rest, 3)}, which may hold more images. Unpack the archives that "
            "do, and move the others away."
        )


def _may_add(archive: str, images: Cells) -> bool:
    """A zip file lists its members, so it can show that it has no images that are not here."""
    with contextlib.suppress(OSError, ValueError, zipfile.BadZipFile):
        if archive.lower().endswith(".zip"):
            with storage_for(archive).open(archive) as file, zipfile.ZipFile(file) as opened:
                names = [n for n in opened.namelist() if _IMAGES.is_image(n) and not is_hidden(n)]
            is_here = pc.is_in(stems_of(as_paths(names)), value_set=stems_of(images))
            return not cells.to_flags(is_here).all()
    return True


def _of_unnamed_images(source: Source, files: Cells) -> Iterator[str]:
    has_query = cells.matches(files, _WITH_QUERY)
    unknown = files.filter(~has_query & ~cells.matches(files, _NO_IMAGE))
    sample = cells.spread(unknown, _PROBES)
    starts = zip(sample, _starts(source, sample), strict=True)
    sniffed = [file for file, start in starts if sniff_format(start)]
    if found := files.filter(has_query).to_pylist() + sniffed:
        untried = len(unknown) - len(sample) if sniffed else 0
        count = f"{'up to ' if untried else ''}{counted(len(found) + untried, 'image')}"
        yield (
            f"{count} with no image extension at the end of the name, such as "
            f"{quoted(found[:3])}. Rename them, or list the images in a table and give that "
            "as SOURCE."
        )


def _of_undecoded(files: Cells) -> Iterator[str]:
    if len(found := files.filter(cells.matches(files, _NEEDS_DECODER))):
        yield (
            f"{counted(len(found), 'image')} in a format that shardmill cannot read by itself, "
            f"such as {found[0].as_py()!r}. Give --decoder, or move them away."
        )


def _starts(source: Source, files: Sequence[str]) -> list[bytes]:
    storage = storage_for(source.location)

    def start(file: str) -> bytes:
        path = paths.join(source.location, file)
        try:
            # A named pipe has no `stat`, and would hang the reading.
            return storage.read(path, 0, _START_BYTES) if storage.stat(path) else b""
        except OSError:
            return b""

    return list(map_ahead(start, files, storage.concurrency))
