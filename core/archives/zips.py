"""Lists a zip file's members, from its directory."""

import itertools
import stat
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from shardmill.archives.members import LINK, METHODS, Member
from shardmill.errors import DataError
from shardmill.wording import excerpt

_OTHER_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "xz", 98: "PPMd"}
_UNPACK = "Unpack it with 7-Zip or unzip, and give the folder."
# A local header, with the longest name and extra field.
_LONGEST_HEADER = 30 + 2 * 0xFFFF


def list_zip(file: BinaryIO, path: str, encoding: str | None) -> Iterator[tuple[str, Member]]:
    """`encoding` is that of the names that the file does not mark as UTF-8."""
    try:
        with zipfile.ZipFile(file, metadata_encoding=encoding or "utf-8") as archive:
            entries, end = archive.infolist(), archive.start_dir
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path}: the name {error.object!r} is not {encoding or 'UTF-8'}. Give the names' "
            "encoding with --encoding, such as cp437 for a zip from Western-language Windows."
        ) from None
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise _incomplete(
            path, f"the directory at its end is missing or unreadable: {error}"
        ) from None
    starts = sorted({end, *(entry.header_offset for entry in entries)})
    if starts[0] < 0 or starts[-1] > end:
        raise _incomplete(path, "its directory names bytes that it does not have")
    following = dict(itertools.pairwise([*starts, end]))
    for entry in entries:
        name, offset = entry.filename.replace("\\", "/"), entry.header_offset
        if name.endswith("/"):
            continue
        _require_readable(entry, path)
        span = min(following[offset] - offset, entry.compress_size + _LONGEST_HEADER)
        method = LINK if stat.S_ISLNK(entry.external_attr >> 16) else entry.compress_type
        yield name, Member(offset, span, entry.file_size, method, entry.compress_size, entry.CRC)


def _require_readable(entry: zipfile.ZipInfo, path: str) -> None:
    if entry.flag_bits & 1:
        raise DataError(f"{path}: {excerpt(entry.filename)} is encrypted. {_UNPACK}")
    if (method := entry.compress_type) not in METHODS:
        raise DataError(
            f"{path}: {excerpt(entry.filename)} is compressed with "
            f"{_OTHER_METHODS.get(method, f'method {method}')}, which shardmill cannot read. "
            f"{_UNPACK}"
        )
    if entry.volume:
        raise DataError(f"{path} is the last part of a zip in several files. {_UNPACK}")


def _incomplete(path: str, fault: str) -> DataError:
    return DataError(f"{path} is a cut-off or damaged zip file ({fault}). Download it again.")
