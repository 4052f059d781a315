"""The members of one archive, or of several, as a folder that can be read."""

import contextlib
import errno
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

from shardmill.archives.members import LINK, Chunks, Member, read_member
from shardmill.errors import BadRowError, DataError
from shardmill.storage import FileTooLargeError, Stat, Storage, Version, stored_at
from shardmill.wording import excerpt

_BUFFER_BYTES = 1 << 16
_LITTER = ("__MACOSX", "Thumbs.db", "desktop.ini")


class Archive(NamedTuple):
    """`uri` is where its members can be read by offset: its own file, or our plain copy of it."""

    version: Version
    uri: str
    is_tar: bool
    members: dict[str, Member]


Entry = tuple[Archive, Member]


class ArchiveFolder:
    """Answers what a `Storage` is asked by those who read. Its own path is still a file's too.

    If all that it holds is in one folder, it stands for that folder, whose name may be said or not.
    """

    keeps_partial_files = False

    def __init__(self, path: str, outer: Storage, load: Callable[[], Sequence[Archive]]) -> None:
        self.path, self._outer, self._load = path, outer, load
        self.concurrency = stored_at(path).concurrency

    @cached_property
    def archives(self) -> Sequence[Archive]:
        return self._load()

    @cached_property
    def top(self) -> str:
        """The folder that is looked through, with a slash, or else ""."""
        names = (name for archive in self.archives for name in archive.members)
        tops = {"".join(name.partition("/")[:2]) for name in names}
        tops = {top for top in tops if not top.startswith((".", *_LITTER))}
        return top if len(tops) == 1 and (top := tops.pop()).endswith("/") else ""

    def is_of_several(self, path: str) -> bool:
        """Whether the path is a glob that stands for archives."""
        return path == self.path and self._outer.stat(path) is None

    def entry(self, path: str) -> Entry | None:
        return self._files.get(self._name(path))

    def stat(self, path: str) -> Stat | None:
        if path == self.path:
            return self._outer.stat(path)
        if not (found := self.entry(path)) or found[1].method == LINK:
            return None
        version = found[0].version
        assert version.stat is not None
        return Stat(
            found[1].size, version.stat.modified, f"{version.stat.version}-{version.changed}"
        )

    def is_folder(self, path: str) -> bool:
        return path == self.path or self._name(path) in self._folders

    def children(self, folder: str) -> list[str]:
        return list(self._folders.get(self._name(folder), ()))

    def subfolders(self, folder: str) -> list[str]:
        inner, name = (each.rpartition("/") for each in self._folders), self._name(folder)
        return [own for parent, _, own in inner if own and parent == name]

    def walk(self, folder: str) -> Iterator[str]:
        start = f"{self._name(folder)}/".lstrip("/")
        return (name[len(start) :] for name in self._files if name.startswith(start))

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        with self.open(path) as file:
            file.seek(offset)
            return file.read(-1 if size is None else size)

    def fetch(self, path: str, limit: int) -> tuple[bytes, Stat]:
        if path == self.path:
            return self._outer.fetch(path, limit)
        if (stat := self.stat(path)) is None:
            raise _absent(path)
        if stat.size > limit:
            raise FileTooLargeError(f"{path} has {stat.size:,} bytes")
        return fetch_entry(self._files[self._name(path)], path), stat

    def start_fetch(self, path: str) -> bool:
        """Its archive is being read already."""
        return False

    def open(self, path: str) -> BinaryIO:
        if path == self.path:
            return self._outer.open(path)
        if not (found := self.entry(path)):
            raise _absent(path)
        return io.BufferedReader(_MemberReader(found, path), _BUFFER_BYTES)

    def _name(self, path: str) -> str:
        name = path[len(self.path) :].strip("/")
        if self.top and f"{name}/".startswith(self.top) and not self._has_its_namesake:
            return name[len(self.top) :]
        return name

    @cached_property
    def _has_its_namesake(self) -> bool:
        return self.top[:-1] in self._folders

    @cached_property
    def _files(self) -> dict[str, Entry]:
        files: dict[str, Entry] = {}
        for archive in self.archives:
            for name, member in archive.members.items():
                if not name.startswith(self.top):
                    continue
                other, known = files.setdefault(name[len(self.top) :], (archive, member))
                if other is not archive and not _are_alike((other, known), (archive, member), name):
                    raise DataError(
                        f"{other.version.path} and {archive.version.path} have different files "
                        f"called {excerpt(name)}, and a glob's archives are read as one folder. "
                        "Unpack each into a folder of its own, or give one with --source."
                    )
        return files

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        """The names of each folder's files."""
        folders = defaultdict(list)
        for path in self._files:
            folder, _, name = path.rpartition("/")
            folders[folder].append(name)
        for folder in list(folders):
            while folder:
                folders.setdefault(folder := folder.rpartition("/")[0], [])
        return dict(folders)


def fetch_entry(entry: Entry, path: str) -> bytes:
    """Reads a small member with one request. `path` is for the message."""
    archive, member = entry
    with _naming_faults(archive, path):
        span = stored_at(archive.uri).read(archive.uri, member.offset, member.span)
        return b"".join(read_member(member._replace(offset=0), io.BytesIO(span)))


def _are_alike(one: Entry, other: Entry, name: str) -> bool:
    """Each part of a download may bring the same licence."""
    is_small = one[1].size == other[1].size <= 1 << 20
    return is_small and fetch_entry(one, name) == fetch_entry(other, name)


@contextlib.contextmanager
def _naming_faults(archive: Archive, path: str) -> Iterator[None]:
    try:
        yield
    except BadRowError as error:
        if archive.uri == archive.version.path:
            archive.version.confirm()
        fix = "Download the archive again." if error.reason == "corrupt" else "Unpack the archive."
        raise DataError(f"{path}: {error.detail}. {fix}") from None


def _absent(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such file", path)


class _MemberReader(io.RawIOBase):
    """Holds one chunk, so a seek in a zip's member may have to start again from its first byte."""

    def __init__(self, entry: Entry, path: str) -> None:
        self.name, (self._archive, self._member) = path, entry
        self._file = stored_at(self._archive.uri).open(self._archive.uri)
        self._chunks: Chunks | None = None
        self._chunk, self._start, self._position = b"", 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._member.size)[whence]) < 0:
            raise OSError(errno.EINVAL, "Cannot seek to before the start", self.name)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._member.size:
            return 0
        skips = self._archive.is_tar and self._position > self._start + len(self._chunk)
        if self._chunks is None or self._position < self._start or skips:
            self._chunk, self._start = b"", self._position
            self._chunks = read_member(self._member, self._file, self._position)
        with _naming_faults(self._archive, self.name):
            while self._position >= self._start + len(self._chunk):
                self._start, self._chunk = self._start + len(self._chunk), next(self._chunks)
        data = memoryview(self._chunk)[self._position - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
