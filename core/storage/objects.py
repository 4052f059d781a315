"""Storage on an object store."""

import contextlib
import errno
import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar, cast

from shardmill.storage import allowance, listings, paths, streams
from shardmill.storage.lease import Lease
from shardmill.storage.pacing import map_ahead, retried
from shardmill.storage.protocol import FileTooLargeError, Span, Stat
from shardmill.storage.store import (
    CONNECTIONS,
    ChangedError,
    Clients,
    Condition,
    Connect,
    Key,
    Page,
    PastTheEndError,
    Store,
    Stored,
    UnequalPartsError,
    UnsupportedError,
    missing_bucket,
)
from shardmill.storage.streams import PART_BYTES, ObjectReader, ObjectWriter

Result = TypeVar("Result")

_READ_BUFFER_BYTES = 4 << 20
_PARTS_READ_AHEAD = 4
_PAGE_NAMES = 1000
_LONGEST_NAME_BYTES = 1024


class ObjectStorage:
    """See `Storage` for what each method promises."""

    concurrency = CONNECTIONS
    keeps_partial_files = False

    def __init__(self, connect: Connect) -> None:
        self._clients = Clients(connect)
        self._known_buckets: set[str] = set()
        self._wants_equal_parts = False

    def stat(self, path: str) -> Stat | None:
        try:
            return self._head(path).stat
        except FileNotFoundError:
            return None
        except PermissionError:
            # A grant on FOLDER/* says nothing of FOLDER itself, which is thus meant as a folder.
            key = Key.parse(path)
            if self._is_listed(key) is None and self._is_listed(_prefix(path)) is not None:
                return None
            raise

    def listed_stats(self, files: Iterable[str]) -> dict[str, Stat]:
        keys = sorted(key for key in map(Key.parse, set(files)) if _is_possible(key.name))
        found: dict[Key, Stat] = {}
        for _, own in itertools.groupby(keys, lambda key: key.bucket):
            found |= listings.listed_stats(list(own), self._page)
        return {str(key): stat for key, stat in found.items()}

    def is_folder(self, path: str) -> bool:
        prefix = _prefix(path)
        return any(page.names for page in self._pages(prefix, limit=1)) or not prefix.name

    def children(self, folder: str) -> list[str]:
        prefix = _prefix(folder)
        pages = self._pages(prefix, deep=False)
        return list(_files(prefix, (name for page in pages for name in page.names)))

    def subfolders(self, folder: str) -> list[str]:
        prefix = _prefix(folder)
        found = {name for page in self._pages(prefix, deep=False) for name in page.folders}
        # Two slashes in a row make a folder with no name, which no path can lead to.
        return sorted({name.removeprefix(prefix.name).removesuffix("/") for name in found} - {""})

    def walk(self, folder: str) -> Iterator[str]:
        prefix = _prefix(folder)
        return _files(prefix, listings.names_below(prefix, self._explained_page))

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        if size == 0:  # HTTP has no empty range.
            self._head(path)
            return b""
        data, stored = self._get(path, offset, size)
        if not streams.is_gzip_encoded(path, stored.encoding):
            return data
        with self.open(path) as file:
            file.seek(offset)
            return file.read(-1 if size is None else size)

    def fetch(self, path: str, limit: int) -> tuple[bytes, Stat]:
        data, stored = self._get(path, 0, limit + 1)
        if len(data) > limit:
            raise FileTooLargeError(f"{path} has {self._head(path).stat.size:,} bytes")
        if streams.is_gzip_encoded(path, stored.encoding):
            data = streams.inflate(path, data, limit)
        return data, stored.stat

    def open(self, path: str) -> BinaryIO:
        stored = self._head(path)
        reader = ObjectReader(path, stored.stat, functools.partial(self._get, path))
        file = io.BufferedReader(reader, _READ_BUFFER_BYTES)
        is_labelled = streams.is_gzip_encoded(path, stored.encoding)
        if is_labelled and file.peek().startswith(streams.GZIP_MAGIC):
            return io.BufferedReader(streams.InflatingReader(path, file))
        return file

    def create(self, path: str) -> BinaryIO:
        return cast(BinaryIO, self._writer(path))

    def start_fetch(self, path: str) -> bool:
        """Callers keep `concurrency` requests in flight instead."""
        return False

    def start_sync(self, path: str) -> None:
        """An object is durable as soon as it exists."""

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        with self._writer(path) as writer:
            writer.write(data)

    def swap(self, path: str, data: bytes, version: str | None) -> bool:
        attempts = 0

        def attempt(store: Store, key: Key) -> None:
            nonlocal attempts
            attempts += 1
            store.put(key, data, Condition(version))

        try:
            self._change(path, attempt)
        except (ChangedError, FileNotFoundError):
            # An attempt whose answer was lost may itself be the change that stopped the next one.
            return attempts > 1 and self._holds(path, data)
        return True

    def concatenate(self, path: str, parts: Sequence[bytes | Span]) -> None:
        if not self._wants_equal_parts:
            with contextlib.suppress(UnequalPartsError):
                self._concatenate(path, parts, None)
                return
        # What comes through this process goes up in parts of one size.
        self._concatenate(path, parts, None, may_copy=False)
        self._wants_equal_parts = True

    def link(self, source: str, path: str) -> None:
        self._concatenate(path, [self._whole(source)], None)

    def link_if(self, source: str, path: str, version: str | None) -> bool:
        """False can also mean that this link landed and its answer was lost, so look again."""
        try:
            self._concatenate(path, [self._whole(source)], Condition(version))
        except ChangedError:
            return False
        return True

    def delete(self, path: str) -> None:
        self.delete_version(path, None)

    def delete_version(self, path: str, version: str | None) -> None:
        """Deletes a file, unless a version is given and the file has moved on from it."""
        with contextlib.suppress(FileNotFoundError, ChangedError):
            try:
                self._change(path, lambda store, key: store.delete(key, version))
            except UnsupportedError:
                if version is None:
                    raise
                if self._head(path).stat.version == version:
                    self.delete(path)

    def delete_folder(self, folder: str) -> None:
        prefix = _prefix(folder)
        names = [name for page in self._pages(prefix) for name in page.names]
        urls = (str(prefix._replace(name=name)) for name in names)
        for _ in map_ahead(self.delete, urls, self.concurrency):
            pass

    def prune(self, folder: str) -> None:
        """A folder is only a prefix of names, so an empty one is gone already."""

    def lock(self, path: str, holder: str) -> Lease:
        return Lease(self, path, holder)

    def _change(self, path: str, send: Callable[[Store, Key], None]) -> None:
        key = _key(path)
        self._request(self._clients.writer(key), key, send)

    def _look(self, path: str, send: Callable[[Store, Key], Result]) -> Result:
        key = _key(path)
        try:
            return self._request(self._clients.reader(key), key, send)
        except PermissionError as refusal:
            # Under a policy for one folder, a name that is absent may be refused like any other.
            if self._is_listed(key) is False:
                raise FileNotFoundError(errno.ENOENT, "No such file", path) from None
            raise self._clients.explain(key, refusal) from None

    def _request(self, store: Store, key: Key, send: Callable[[Store, Key], Result]) -> Result:
        try:
            return retried(lambda: send(store, key))
        except FileNotFoundError:
            self._require_bucket(key)
            raise

    def _require_bucket(self, key: Key) -> None:
        """A 404 does not always say whether the object or its bucket is missing. A listing does."""
        if key.bucket not in self._known_buckets:
            # Only a bucket that exists can refuse. Directory buckets list only whole folders.
            with contextlib.suppress(PermissionError):
                self._page(_prefix(paths.parent(str(key))), None, deep=True, limit=1)
            self._known_buckets.add(key.bucket)

    def _is_listed(self, key: Key) -> bool | None:
        """Whether a listing shows this very name, which would come first. None if refused."""
        try:
            page = self._page(key, None, deep=True, limit=1)
            while page.token and not page.names:
                page = self._page(key, page.token, deep=True, limit=1)
        except PermissionError:
            return None
        return key.name in page.names

    def _head(self, path: str) -> Stored:
        allowance.spend(requests=1)
        return self._look(path, lambda store, key: store.head(key))

    def _get(self, path: str, offset: int, size: int | None) -> tuple[bytes, Stored]:
        size = allowance.affordable(size)
        try:
            data, found = self._look(path, lambda store, key: store.get(key, offset, size))
        except PastTheEndError:
            found = self._head(path)
            # The object may have been replaced by a longer one between the two requests.
            return self._get(path, offset, size) if found.stat.size > offset else (b"", found)
        allowance.spend(requests=1, size=len(data))
        return data, found

    def _holds(self, path: str, data: bytes) -> bool:
        try:
            return self.read(path, 0, len(data) + 1) == data
        except FileNotFoundError:
            return False

    def _page(
        self, prefix: Key, token: str | None, *, deep: bool = True, after: str = "", limit: int = 0
    ) -> Page:
        store, limit = self._clients.reader(prefix), limit or _PAGE_NAMES
        try:
            page = retried(lambda: store.page(prefix, token, deep=deep, limit=limit, after=after))
        except FileNotFoundError:
            raise missing_bucket(prefix) from None
        allowance.spend(requests=1, names=(*page.names, *page.folders))
        return page

    def _explained_page(self, prefix: Key, token: str | None, **options: Any) -> Page:
        try:
            return self._page(prefix, token, **options)
        except PermissionError as refusal:
            raise self._clients.explain(prefix, refusal) from None

    def _pages(self, prefix: Key, *, deep: bool = True, limit: int = 0) -> Iterator[Page]:
        token = None
        while True:
            yield (page := self._explained_page(prefix, token, deep=deep, limit=limit))
            if not (token := page.token):
                return

    def _writer(self, path: str, condition: Condition | None = None) -> ObjectWriter:
        def put(data: bytes) -> None:
            self._change(path, lambda store, key: store.put(key, data, condition))

        target = Key.parse(path)
        return ObjectWriter(self._clients.writer(target), target, put, condition)

    def _concatenate(
        self,
        path: str,
        parts: Sequence[bytes | Span],
        condition: Condition | None,
        *,
        may_copy: bool = True,
    ) -> None:
        def prepare(part: bytes | Span) -> bytes | Span:
            return self._read_span(part) if isinstance(part, Span) and part not in copied else part

        spans = [part for part in parts if may_copy and isinstance(part, Span)]
        verdicts = map_ahead(functools.partial(self._can_copy, path), spans, self.concurrency)
        copied = {span for span, can_copy in zip(spans, verdicts, strict=True) if can_copy}
        with self._writer(path, condition) as writer:
            for part in map_ahead(prepare, _sliced(parts, copied), _PARTS_READ_AHEAD):
                if isinstance(part, Span):
                    writer.copy(part, self._read_span)
                else:
                    writer.write(part)

    def _whole(self, path: str) -> Span:
        return Span(path, 0, self._head(path).stat.size)

    def _can_copy(self, target: str, span: Span) -> bool:
        """Whether the server can put a span into `target` without its bytes coming here."""
        store = self._clients.writer(Key.parse(target))
        same_bucket = Key.parse(span.path).bucket == Key.parse(target).bucket
        if not same_bucket or span.size <= store.smallest_part:
            return False
        size = self._head(span.path).stat.size
        _require_end(span, size)
        return store.copies_ranges or span.size == size

    def _read_span(self, span: Span) -> bytes:
        data, _ = self._get(*span)
        _require_end(span, span.offset + len(data))
        return data


def _key(path: str) -> Key:
    key = Key.parse(path)
    if not _is_possible(key.name):
        raise FileNotFoundError(errno.ENOENT, "Not a possible name for an object", path)
    return key


def _files(prefix: Key, names: Iterable[str]) -> Iterator[str]:
    # Web consoles stand for a folder with an empty object whose name ends in a slash.
    return (name.removeprefix(prefix.name) for name in names if not name.endswith("/"))


def _prefix(folder: str) -> Key:
    return Key.parse(folder.rstrip("/") + "/")


def _is_possible(name: str) -> bool:
    try:
        return 0 < len(name.encode()) <= _LONGEST_NAME_BYTES and "\0" not in name
    except UnicodeEncodeError:
        return False


def _require_end(span: Span, reached: int) -> None:
    if reached < (end := span.offset + span.size):
        raise OSError(f"{span.path} ends at byte {reached:,}, not at {end:,}")


def _sliced(parts: Sequence[bytes | Span], kept_whole: set[Span]) -> Iterator[bytes | Span]:
    """Cuts the spans that have to be read into slices that fit in memory."""
    for part in parts:
        if isinstance(part, Span) and part not in kept_whole:
            for start in range(0, part.size, PART_BYTES):
                yield Span(part.path, part.offset + start, min(PART_BYTES, part.size - start))
        else:
            yield part
