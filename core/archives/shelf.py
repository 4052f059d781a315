"""Makes folders of the archives that paths lead through, and lists each once."""

import contextlib
import itertools
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, cast

from shardmill.archives import tars
from shardmill.archives.folders import Archive, ArchiveFolder
from shardmill.archives.members import LINK, Member
from shardmill.archives.zips import list_zip
from shardmill.errors import DataError, UsageError
from shardmill.hashing import fingerprint
from shardmill.storage import (
    Storage,
    Version,
    allowance,
    files_at_once,
    globs,
    map_ahead,
    overlaid,
    paths,
    storage_for,
    stored_at,
)
from shardmill.storage.streams import InflatingReader
from shardmill.wording import counted, quoted

EXTENSION = r"\.(?i:zip|tar|tgz|tbz2?|txz|tar\.(?:gz|bz2|xz|lzma))"
# Each may hold a page of a Parquet file, and those can have 100 MB.
UNPACKING_THREADS = 2

_ARCHIVE = re.compile(rf"{EXTENSION}(?=/|\Z)")
_TEXT = re.compile(rb"[^\0-\x08\x0e-\x1f]{16,}")
_OTHER_FORMATS = (b"7z\xbc\xaf", b"Rar!", b"\x28\xb5\x2f\xfd")
_SHOWN_BYTES = 40
_COPY_BYTES = 1 << 20
_GLANCED_MEMBERS = 16


class UnlistedError(Exception):
    """A glance has met an archive that takes a whole pass to list. `names` are its first."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


class Shelf:
    """The archives that one reading of a source has opened.

    Args:
        scratch: a folder for plain copies of those that cannot be read by offset.
        encoding: that of a zip's names.
        glance: raise UnlistedError where a listing would take a pass over the archive.
    """

    def __init__(
        self, scratch: str | None, encoding: str | None = None, *, glance: bool = False
    ) -> None:
        self._scratch, self._encoding, self._glance = scratch, encoding, glance
        self._folders: dict[str, ArchiveFolder | None] = {}
        self._archives: dict[str, Archive] = {}
        self._impostors: dict[str, bytes] = {}
        self.warnings: list[str] = []

    @contextlib.contextmanager
    def opened(self) -> Iterator["Shelf"]:
        with overlaid(lambda path: cast(Storage | None, self.folder_of(path))):
            yield self
        # Tables and annotations have been read from them since they were listed.
        for archive in self._archives.values():
            if archive.uri == archive.version.path:
                archive.version.confirm()

    def folder_of(self, path: str) -> ArchiveFolder | None:
        """The innermost archive that the path leads into, or names."""
        found = None
        for match in _ARCHIVE.finditer(path):
            if (place := path[: match.end()]) not in self._folders:
                outer = cast(Storage, found) if found else stored_at(place)
                self._folders[place] = self._open(place, outer)
            if place in self._impostors and place != path:
                raise DataError(
                    f"{place} is not a zip or tar file: it starts with {self._impostors[place]!r}. "
                    "Download it again or, if it is another kind of archive, unpack it."
                )
            found = self._folders[place] or found
        return found

    def _open(self, place: str, outer: Storage) -> ArchiveFolder | None:
        if outer.stat(place):
            if _is_something_else(start := outer.read(place, 0, tars.BLOCK)):
                self._impostors[place] = start[:_SHOWN_BYTES]
                return None
            files = [place]
        elif globs.is_glob(place) and not outer.is_folder(place):
            files = globs.matches(place, lambda _: outer)
        else:
            return None

        def load() -> list[Archive]:
            return list(map_ahead(self._listed, files, files_at_once(files)))

        return ArchiveFolder(place, outer, load) if files else None

    def _listed(self, path: str) -> Archive:
        if path not in self._archives:
            version = Version.of(path)
            with version.reading():
                self._archives[path] = self._list(version)
        return self._archives[path]

    def _list(self, version: Version) -> Archive:
        path = uri = version.path
        with storage_for(path).open(path) as file:
            start = file.read(tars.BLOCK)
            file.seek(0)
            is_zip = start.startswith(b"PK") or path.lower().endswith(".zip")
            is_tar = tars.is_header(start) or tars.is_compressed(start) or not is_zip
            needs_copy = tars.is_compressed(start) or not is_read_by_offset(path)
            if self._glance and (is_tar or needs_copy):
                with tars.inflating(file, path) as plain:
                    first = itertools.islice(tars.list_tar(plain, path), _GLANCED_MEMBERS)
                    raise UnlistedError([name for name, _ in first] if is_tar else [])
            if needs_copy:
                with tars.inflating(file, path) as plain:
                    uri = self._copy(version, plain)
        with stored_at(uri).open(uri) as file:
            found = tars.list_tar(file, path) if is_tar else list_zip(file, path, self._encoding)
            listed = [(_tidy(name), member) for name, member in found]
        allowance.spend(names=(name for name, _ in listed))
        self.warnings += _doubts(path, listed)
        return Archive(version, uri, is_tar, dict(listed))

    def _copy(self, version: Version, content: BinaryIO) -> str:
        if self._scratch is None:
            raise UsageError(
                f"{version.path} can be read only in order, so it is unpacked into the dataset's "
                "folder. Give ReadManifest its `out`."
            )
        # A note names the copy once that is whole, for the run's later readings of the source.
        storage, note = stored_at(self._scratch), paths.join(self._scratch, fingerprint(version))
        if storage.stat(note):
            return storage.read(note).decode()
        with storage.create(path := f"{note}-{uuid.uuid4().hex}") as copy:
            _pour(content, copy)
        storage.write(note, path.encode(), durable=False)
        return path


def is_read_by_offset(path: str) -> bool:
    """Not a member of an archive, nor an object with `Content-Encoding: gzip`."""
    if isinstance(storage_for(paths.parent(path)), ArchiveFolder):
        return False
    with stored_at(path).open(path) as file:
        return not isinstance(getattr(file, "raw", None), InflatingReader)


def _pour(content: BinaryIO, copy: BinaryIO) -> None:
    """Writes each chunk while the next is inflated."""
    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(copy.write, b"")
        while chunk := content.read(_COPY_BYTES):
            writing.result()
            writing = writer.submit(copy.write, chunk)
        writing.result()


def _is_something_else(start: bytes) -> bool:
    """Such as the page that a failed download leaves. The readers of tables know what it is."""
    is_text = _TEXT.fullmatch(start) is not None and not tars.is_compressed(start)
    return is_text or start.startswith(_OTHER_FORMATS)


def _tidy(name: str) -> str:
    """Where unpacking would put it, which is never outside its folder."""
    return "/".join(part for part in name.split("/") if part not in ("", ".", ".."))


def _doubts(path: str, listed: list[tuple[str, Member]]) -> Iterator[str]:
    if links := [name for name, member in listed if member.method == LINK]:
        yield (
            f"{path} holds {counted(len(links), 'link')}, which will not be followed: "
            f"{quoted(links, 3)}. Pack the files themselves, as tar's --dereference and "
            "--hard-dereference do."
        )
    if twice := [name for name, count in Counter(name for name, _ in listed).items() if count > 1]:
        yield (
            f"{path} has several members called {quoted(twice, 3)}. As in unpacking, only the "
            "last of each is read. If the others matter, pack them under names of their own."
        )
