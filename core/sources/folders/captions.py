"""The column `caption`, from a text file beside each of a folder's images."""

import dataclasses
import functools
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.limits import MAX_CELL_CHARACTERS
from shardmill.sources.locate import as_paths, below, is_utf8, without_extensions
from shardmill.sources.source import Part, Source
from shardmill.sources.table import read_table
from shardmill.storage import FileTooLargeError, map_ahead, storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks
from shardmill.tables.text import decode_text
from shardmill.wording import composed, counted, folded

CAPTION = "caption"
_BATCH_FILES = 4096


def wants_captions(source: Source) -> bool:
    """Whether the spec names the column, and no joined table has it."""
    spec = source.spec
    if CAPTION not in map(folded, (*spec.columns, *spec.feature_columns)):
        return False
    joins = () if source.split else spec.join
    joined = (read_table(source, each, Remarks(), head=True, is_join=True) for each in joins)
    return not any(table.find(CAPTION) for table in joined)


def caption_files(images: Cells, others: Sequence[str]) -> Cells:
    """Gives each image's NAME.txt or NAME.jpg.txt among `others`, or null."""
    texts = [file for file in others if file.lower().endswith(".txt") and is_utf8(file)]
    bare = as_paths([composed(file[: -len(".txt")]) for file in texts])
    if not pc.all(pc.string_is_ascii(images)).as_py():
        images = cells.Distinct(images).map(composed, pa.large_string())
    found = (pc.index_in(names, value_set=bare) for names in (images, without_extensions(images)))
    return as_paths(texts).take(pc.coalesce(*found))


def with_captions(source: Source, part: Part, others: Sequence[str], remarks: Remarks) -> Part:
    """`others` are the folder's files that are no images."""
    folder = source.location
    images = pc.utf8_slice_codeunits(part.paths, len(folder.rstrip("/")) + 1)
    files = caption_files(images, others)
    is_absent = cells.to_flags(pc.is_null(files))
    if is_absent.all() and not source.split:
        raise UsageError(
            f"{folder} has no column {CAPTION!r}: no image has a .txt file of its name beside it, "
            f"as {without_extensions(images[:1])[0].as_py() + '.txt'!r} would be. Put the captions "
            "there, or give a table of them with --join."
        )
    found = _read_all(source, below(folder, files.filter(~is_absent)), remarks)
    positions = pa.array((~is_absent).cumsum() - 1, mask=is_absent)
    columns = part.table.columns | {CAPTION: pc.fill_null(found.take(positions), "")}
    remarks.notes.append(
        f"{folder}: captions for {len(found):,} of {counted(len(images), 'image')}, from .txt files"
    )
    if len(lacking := _lacking(part, images, files)):
        remarks.warnings.append(
            f"{folder}: there is no .txt file beside {counted(len(lacking), 'image')}, such as "
            f"{lacking[0].as_py()!r}, so the caption is empty. Add one, which may be empty."
        )
    return dataclasses.replace(part, table=dataclasses.replace(part.table, columns=columns))


def _lacking(part: Part, images: Cells, files: Cells) -> Cells:
    """The images with no caption, but for a split that has none at all, as test sets have."""
    table = part.table
    one_split = cells.repeated("", len(table), pa.string())
    splits = table.text(table.split_column) if table.split_column else one_split
    captioned = pc.unique(splits.filter(pc.is_valid(files)))
    return images.filter(pc.and_(pc.is_null(files), pc.is_in(splits, value_set=captioned)))


def _read_all(source: Source, files: Cells, remarks: Remarks) -> Cells:
    storage, guesses = storage_for(source.location), Remarks()
    read = functools.partial(_read, encoding=source.spec.encoding, remarks=guesses)
    chunks = []
    for start in range(0, len(files), _BATCH_FILES):
        batch = files[start : start + _BATCH_FILES].to_pylist()
        for path in batch:
            storage.start_fetch(path)
        chunks.append(pa.array(list(map_ahead(read, batch, storage.concurrency)), pa.string()))
    if guesses.warnings:
        more = len(guesses.warnings) - 1
        others = f" The same goes for {counted(more, 'other caption')}." if more else ""
        remarks.warnings.append(min(guesses.warnings) + others)
    return pa.chunked_array(chunks, pa.string())


def _read(path: str, encoding: str | None, remarks: Remarks) -> str:
    try:
        data, _ = storage_for(path).fetch(path, MAX_CELL_CHARACTERS)
    except FileTooLargeError as error:
        raise DataError(
            f"{error}, and a caption's limit is {MAX_CELL_CHARACTERS:,}. Shorten it."
        ) from None
    try:
        text = decode_text(path, data, encoding, remarks).decode()
    except DataError:
        raise DataError(
            f"{path} is not {encoding or 'UTF-8'} text, so it is not a caption. Name its encoding "
            "with --encoding, or save it as UTF-8."
        ) from None
    return text.strip()
