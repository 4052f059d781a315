"""Reads a text file as UTF-8, whatever its encoding, line ends and compression."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from shardmill.errors import DataError
from shardmill.limits import MAX_CELL_CHARACTERS
from shardmill.storage import storage_for
from shardmill.tables.capacity import check_rows
from shardmill.tables.table import Remarks, cell_too_long

HEAD_BYTES = 4 << 20
_MAX_LINE_BYTES = 16 * MAX_CELL_CHARACTERS
# A longer text has its lines counted before more of it is kept.
_UNCOUNTED_BYTES = 256 << 20
_GZIP = b"\x1f\x8b"
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# The first byte beyond ASCII decides, so that a file's head and its whole are read alike.
_STARTS_AS_UTF8 = re.compile(
    rb"[\x00-\x7f]*+([\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3})"
)


def read_text(location: str, encoding: str | None, remarks: Remarks, *, head: bool) -> bytes:
    """Gives UTF-8 with line feeds. With `head`, only the whole lines of the first few megabytes."""
    data, whole = _read_bytes(location, head)
    encoding = _marked_encoding(data) or encoding or _unmarked_encoding(location, data, remarks)
    if encoding != "utf-8" or not (data.isascii() or b"\0" in data):
        data = _recode(location, data, encoding, whole)
    if b"\0" in data:
        raise DataError(
            f"{location} holds binary data, so it is no table. Give a CSV, Parquet or JSON Lines "
            "file; if this one is text, name its encoding with --encoding."
        )
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # DOS programs end a file with Ctrl-Z.
    return data.removesuffix(b"\x1a") if whole else data[: data.rfind(b"\n") + 1]


def _read_bytes(location: str, head: bool) -> tuple[bytes, bool]:
    """Reads in blocks, to refuse an endless line or table before it has taken the memory."""
    data = io.BytesIO()
    open_line, is_counted = 0, False
    with _opened(location) as stream:
        while block := stream.read(HEAD_BYTES):
            data.write(block)
            last_break = max(block.rfind(b"\n"), block.rfind(b"\r"))
            open_line = open_line + len(block) if last_break < 0 else len(block) - last_break
            if open_line > _MAX_LINE_BYTES:
                raise cell_too_long(f"{location}, from byte {max(data.tell() - open_line, 0):,}")
            if head and last_break >= 0 and len(block) == HEAD_BYTES:
                return data.getvalue(), False
            if data.tell() > _UNCOUNTED_BYTES and not is_counted:
                _check_line_count(location)
                is_counted = True
    return data.getvalue(), True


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


def _marked_encoding(data: bytes) -> str | None:
    return next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)


def _unmarked_encoding(location: str, data: bytes, remarks: Remarks) -> str:
    # Mostly-ASCII text in UTF-16 has a zero in every other byte.
    even, odd = data[0:400:2], data[1:400:2]
    for zeros, others, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2 > others.count(0) * 4:
            return name
    if data.isascii() or b"\0" in data or _STARTS_AS_UTF8.match(data):
        return "utf-8"
    remarks.warnings.append(
        f"{location} is not UTF-8, and was read as Windows-1252. "
        "If its accents come out wrong, give --encoding."
    )
    return "cp1252"


def _recode(location: str, data: bytes, encoding: str, whole: bool) -> bytes:
    decoder = codecs.getincrementaldecoder(encoding)()
    recoded = io.BytesIO()
    try:
        for start in range(0, len(data), HEAD_BYTES):
            last = whole and start + HEAD_BYTES >= len(data)
            text = decoder.decode(data[start : start + HEAD_BYTES], last)
            # Files that were joined end to end have a mark at each seam.
            recoded.write(text.replace("\ufeff", "").encode())
    except UnicodeError as error:
        line = data[: start + getattr(error, "start", 0)].count(b"\n") + 1
        raise DataError(
            f"{location}, line {line:,}: this is not {encoding} text. "
            "Name the file's encoding with --encoding, or save it as UTF-8."
        ) from None
    return recoded.getvalue()
