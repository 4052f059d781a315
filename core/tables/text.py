"""A table's file, and its text as UTF-8 whatever its encoding, line ends and compression."""

import codecs
import contextlib
import functools
import gzip
import io
import json
import re
import statistics
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.limits import MAX_CELL_CHARACTERS, MAX_DOCUMENT_BYTES
from shardmill.spill import paced
from shardmill.storage import storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks, cell_too_long, check_rows
from shardmill.wording import byte_size, folded

Row = Sequence[str]

HEAD_BYTES = 4 << 20
_MAX_LINE_BYTES = 16 * MAX_CELL_CHARACTERS
# A longer text has its lines counted before more of it is kept.
_UNCOUNTED_BYTES = 256 << 20
_BLOCK_BYTES = 4 << 20
_START_BYTES = 2048
_GZIP = b"\x1f\x8b"
# DOS programs end a file with Ctrl-Z.
_DOS_END = b"\x1a"


@dataclass(frozen=True)
class TableFile:
    """A table whose rows name files, and what its caller knows of it.

    Attributes:
        member: the workbook's sheet, or the JSON object's key, that holds the table.
        head: whether the first rows are enough.
        is_main: whether `delimiter` and `header` must fit it. Other tables take them if they do.
        decimal: the mark with which its numbers will be read, "point" or "comma", if one is given.
        known_names: folded names that mark a row as the header.
        path_names: those of them that the column of paths may have.
        path_column: what that column is called if the file gives it no name.
        extension: a pattern for the end of a path, which marks a row as data.
        invent_header: names the columns of a table that has no header, from its rows and width.
    """

    location: str
    member: str | None
    remarks: Remarks
    head: bool
    is_main: bool
    encoding: str | None
    delimiter: str | None
    decimal: str | None
    header: Row
    known_names: Collection[str]
    path_names: Collection[str]
    path_column: str
    extension: str
    invent_header: Callable[[Sequence[Row], int], list[str]]

    @functools.cached_property
    def start(self) -> bytes:
        return storage_for(self.location).read(self.location, 0, _START_BYTES)

    @functools.cached_property
    def opening(self) -> bytes:
        """Like `start`, of what a gzip file holds."""
        return self.peek(_START_BYTES) if self.start.startswith(_GZIP) else self.start

    def peek(self, size: int) -> bytes:
        return peek(self.location, size)

    def blocks(self) -> Iterator[bytes]:
        """The text, in whole lines and a few megabytes at a time."""
        return (self._blocks[at].as_py() for at in paced(range(len(self._blocks))))

    @functools.cached_property
    def _blocks(self) -> Cells:
        if self.head:
            blocks = _column_of([read_text(self.location, self.encoding, self.remarks, head=True)])
        else:
            blocks = _read_blocks(self.location, self.encoding, self.remarks)
        start = b"".join(blocks[:2].to_pylist())[: 1 << 20]
        if not re.search(r"[^\s,;|\"]", start.decode(errors="ignore")):
            raise self.no_rows()
        return blocks

    def no_rows(self) -> DataError:
        return DataError(f"{self.location} has no rows. Give a table with one row for each image.")

    def count_column_names(self, row: Row) -> int:
        return sum(folded(cell) in self.known_names for cell in row)

    def is_path(self, cell: str) -> bool:
        return bool(re.search(self.extension + r"\Z", cell))

    def has_path(self, row: Row) -> bool:
        return any(self.is_path(cell.strip()) for cell in row)


def peek(location: str, size: int) -> bytes:
    """The start of a file, or of what a gzip file holds."""
    with _opened(location) as stream:
        return stream.read(size)


def roughly_text(start: bytes) -> bytes:
    """Spells ASCII as UTF-8 does, from the first word on. That is enough to tell a format."""
    return start.replace(b"\0", b"").lstrip(codecs.BOM_UTF8 + codecs.BOM_UTF16).lstrip()


def read_text(location: str, encoding: str | None, remarks: Remarks, *, head: bool) -> bytes:
    """Gives UTF-8 with line feeds. With `head`, only the whole lines of the first few megabytes."""
    data, whole = _read_head(location) if head else (b"".join(_read_bytes(location)), True)
    return decode_text(location, data, encoding, remarks, whole=whole)


def read_document(file: TableFile) -> bytes:
    """Like `read_text`, for JSON that has to be parsed at once, and may be one long line."""
    fix = "Write its rows as JSON Lines, with one object per line, or as Parquet."
    return read_whole(file.location, file.encoding, file.remarks, MAX_DOCUMENT_BYTES, fix)


def read_whole(
    location: str, encoding: str | None, remarks: Remarks, limit: int, fix: str
) -> bytes:
    data, stat = io.BytesIO(), storage_for(location).stat(location)
    with _opened(location) as stream:
        while max(stat.size if stat else 0, data.tell()) <= limit:
            if not data.write(stream.read(HEAD_BYTES)):
                return decode_text(location, data.getvalue(), encoding, remarks)
    raise DataError(
        f"{location} is a JSON document of over {byte_size(limit)}, which is the limit. {fix}"
    )


def decode_text(
    location: str, data: bytes, encoding: str | None, remarks: Remarks, *, whole: bool = True
) -> bytes:
    # ASCII is UTF-8 already, which spares most tables the decoder's import and its copy.
    if encoding or not data.isascii() or b"\0" in data:
        data = _as_utf8(location, data, encoding, remarks)
    if b"\0" in data:
        raise DataError(
            f"{location} holds binary data, so it is not a table. Give a CSV, JSON, Parquet or "
            ".xlsx file; if this one is text, name its encoding with --encoding."
        )
    data = _with_line_feeds(data)
    return data.removesuffix(_DOS_END) if whole else data[: data.rfind(b"\n") + 1]


def _with_line_feeds(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _read_blocks(location: str, encoding: str | None, remarks: Remarks) -> Cells:
    """Like `read_text`, a cell for each block. Only a text that is not UTF-8 is held whole."""
    read = _column_of(_in_whole_lines(_read_bytes(location)))

    def blocks() -> Iterator[bytes]:
        return (read[at].as_py() for at in paced(range(len(read))))

    may_be_utf8 = codecs.lookup(encoding or "utf-8").name in ("utf-8", "utf-8-sig")
    if not (may_be_utf8 and all(map(_is_utf8, blocks()))):
        text = decode_text(location, b"".join(blocks()), encoding, remarks)
        starts = range(0, len(text), _BLOCK_BYTES)
        return _column_of(_in_whole_lines(text[at : at + _BLOCK_BYTES] for at in starts))
    if all(_tidied(block) == block for block in blocks()):
        return read
    return _column_of(map(_tidied, blocks()))


def _is_utf8(data: bytes) -> bool:
    return b"\0" not in data and (data.isascii() or _valid_start(data, "utf-8").encode() == data)


def _tidied(block: bytes) -> bytes:
    """What `decode_text` does to UTF-8."""
    unmarked = block if block.isascii() else block.replace(codecs.BOM_UTF8, b"")
    return _with_line_feeds(unmarked).removesuffix(_DOS_END)


def _column_of(blocks: Iterable[bytes]) -> Cells:
    return cells.collected(pa.array([block], pa.large_binary()) for block in blocks)


def _in_whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Moves each cut back to a line's end. The last block is what has none, and may be empty."""
    rest = b""
    for block in blocks:
        rest += block
        # A carriage return at the very end may be half of a line's end.
        if end := rest.rfind(b"\n") + 1 or rest.rfind(b"\r", 0, -1) + 1:
            yield rest[:end]
            rest = rest[end:]
    yield rest


def _as_utf8(location: str, data: bytes, encoding: str | None, remarks: Remarks) -> bytes:
    from bs4 import UnicodeDammit

    # json judges by one character, and a table's first need not be ASCII.
    starts = range(0, min(len(data), 400) or 1, 2)
    usual = statistics.mode(json.detect_encoding(data[at : at + 2]) for at in starts)
    # Latin-1 takes any bytes, so no declaration and no installed guesser is ever consulted.
    decoded = UnicodeDammit(data, user_encodings=[encoding or usual, "cp1252", "latin-1"])
    expected, used = decoded.tried_encodings[0][0], decoded.original_encoding
    if used in ("utf-16", "utf-32"):  # named for a file with no mark, of which they make nonsense
        raise _not_text(location, "", expected)
    if used != expected and not (expected == "utf-8" and b"\0" in data):  # refused as binary
        valid = _valid_start(decoded.markup, expected)
        is_known = encoding or decoded.detector.sniffed_encoding or usual != "utf-8"
        # Windows-1252 would garble any UTF-8 above a stray byte.
        if is_known or used != "cp1252" or not valid.isascii():
            raise _not_text(location, valid, expected)
        remarks.warnings.append(
            f"{location} is not UTF-8, and was read as Windows-1252. "
            "If its accents come out wrong, give --encoding."
        )
    text = decoded.unicode_markup or ""
    try:
        data = decoded.markup if used == "utf-8" else text.encode()
    except UnicodeEncodeError as error:  # UTF-7 can spell half a character
        raise _not_text(location, text[: error.start], expected) from None
    # Files that were joined end to end have a mark at each seam.
    return data.replace(codecs.BOM_UTF8, b"")


def _valid_start(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeError as error:
        return data[: getattr(error, "start", 0)].decode(encoding, "ignore")


def _not_text(location: str, valid_start: str, encoding: str) -> DataError:
    line = valid_start.count("\n") + 1
    return DataError(
        f"{location}, line {line:,}: this is not {encoding} text. "
        "Name the file's encoding with --encoding, or save it as UTF-8."
    )


def _whole_characters(head: bytes) -> bytes:
    if b"\0" not in head:
        return head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    # Wide text: bytes below 128 are no half of a surrogate pair.
    ends = range(len(head), 0, -4)
    return head[: next((end for end in ends if head[end - 2 : end].isascii()), 0)]


def _read_head(location: str) -> tuple[bytes, bool]:
    """Also gives whether that is the whole file."""
    data = b""
    for block in _read_bytes(location, HEAD_BYTES):
        data += block
        if len(block) == HEAD_BYTES and (b"\n" in block or b"\r" in block):
            return _whole_characters(data), False
    return data, True


def _read_bytes(location: str, size: int | None = None) -> Iterator[bytes]:
    """Reads in blocks, to refuse an endless line or table before it has taken the room."""
    total, open_line, is_counted = 0, 0, False
    with _opened(location) as stream:
        while block := stream.read(size or _BLOCK_BYTES):
            total += len(block)
            last_break = max(block.rfind(b"\n"), block.rfind(b"\r"))
            open_line = open_line + len(block) if last_break < 0 else len(block) - last_break
            if open_line > _MAX_LINE_BYTES:
                raise cell_too_long(f"{location}, from byte {max(total - open_line, 0):,}")
            if total > _UNCOUNTED_BYTES and not is_counted:
                _check_line_count(location)
                is_counted = True
            yield block


def _check_line_count(location: str) -> None:
    """Reads through the file, keeping nothing. Empty lines and a header do not count."""
    rows = -1
    with _opened(location) as stream:
        while block := stream.read(HEAD_BYTES):
            text = np.frombuffer(block.replace(b"\0", b""), np.uint8)  # UTF-16 has zeros between
            breaks = (text == ord("\n")) | (text == ord("\r"))
            rows += int(np.count_nonzero(breaks[1:] > breaks[:-1]))
            check_rows(rows, location)


@contextlib.contextmanager
def _opened(location: str) -> Iterator[BinaryIO | gzip.GzipFile]:
    with storage_for(location).open(location) as file:
        compressed = file.read(len(_GZIP)) == _GZIP
        file.seek(0)
        try:
            yield gzip.GzipFile(fileobj=file) if compressed else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(
                f"{location} is a truncated or damaged gzip file ({error}). Copy it again."
            ) from None
