"""The few requests that an object store must answer for `ObjectStorage` to be built on it."""

import errno
from typing import NamedTuple, Protocol

from shardmill.storage.protocol import Stat
from shardmill.storage.retry import PassingError, ThrottledError

# Requests in flight, and so connections kept open, in one process.
CONNECTIONS = 32
CONNECT_SECONDS = 10
SILENCE_SECONDS = 30
# Every name in a dataset may be written again, so no cache may keep what it holds.
CACHE_CONTROL = "no-store"


class Key(NamedTuple):
    """An object's address. The name is literal: nothing in it is a pattern or an escape."""

    scheme: str
    bucket: str
    name: str

    @classmethod
    def parse(cls, url: str) -> "Key":
        scheme, _, rest = url.partition("://")
        bucket, _, name = rest.partition("/")
        return cls(scheme, bucket, name)

    @property
    def bucket_url(self) -> str:
        return f"{self.scheme}://{self.bucket}"

    def __str__(self) -> str:
        return f"{self.bucket_url}/{self.name}"


class Stored(NamedTuple):
    """An object as the server keeps it, with its Content-Encoding."""

    stat: Stat
    encoding: str


class Page(NamedTuple):
    """Some of a listing's names and folders, and the token for the rest, if there is more."""

    names: list[str]
    folders: list[str]
    token: str | None


class Condition(NamedTuple):
    """A write lands only if its object is at `version` (None: absent), or raises ChangedError."""

    version: str | None


class Upload(Protocol):
    """An object sent in parts, unseen until it is finished. Any call is safe to repeat."""

    def send(self, index: int, data: bytes) -> None: ...

    def copy(self, index: int, source: Key, offset: int, size: int) -> None:
        """Has the server make a part from another object in the bucket."""

    def finish(self) -> None: ...

    def clean_up(self) -> None:
        """Frees what the parts take up, whether or not the upload was finished."""


class Store(Protocol):
    """Each call is one attempt, and fails with an OSError that quotes no credential."""

    # The least size of any part of an upload but its last.
    smallest_part: int
    # Whether `Upload.copy` takes any range, or only a whole object.
    copies_ranges: bool

    def head(self, key: Key) -> Stored: ...

    def get(self, key: Key, offset: int, size: int | None) -> tuple[bytes, Stored]:
        """Reads a range of the live version's stored bytes. The Stat's size is the range's."""

    def page(self, prefix: Key, token: str | None, *, deep: bool, limit: int) -> Page:
        """Lists the names that start with a prefix; unless `deep`, those with no further slash."""

    def put(self, key: Key, data: bytes, condition: Condition | None) -> None: ...

    def delete(self, key: Key, version: str | None = None) -> None:
        """Deletes an object, or raises ChangedError if it is not at a given `version`."""

    def start_upload(self, key: Key, condition: Condition | None) -> Upload: ...


class ChangedError(OSError):
    """An object is not at the version that a request expected."""


class PastTheEndError(OSError):
    """A range starts where its object has already ended."""


class UnsupportedError(OSError):
    """The server lacks a feature that a request used."""


class UnequalPartsError(OSError):
    """The server would not join an upload's parts, as when it wants them all of one size."""


class NoCredentialsError(OSError):
    """The user has set up no credentials, as opposed to some that do not work."""


def refusal(key: Key, status: int, code: str) -> OSError:
    """Returns the error for an HTTP status. The response's text may echo credentials: leave it."""
    answer = f"{key}: the server answered {status} {code}".rstrip()
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such file", str(key))
    if status in (401, 403):
        return PermissionError(f"{answer}. Check the credentials, and what they may do there.")
    if status == 412:
        return ChangedError(answer)
    if status == 416:
        return PastTheEndError(answer)
    if status == 501 or code == "NotImplemented":
        return UnsupportedError(answer)
    if status == 429:
        return ThrottledError(answer)
    if status in (408, 500, 502, 503, 504):
        return PassingError(answer)
    return OSError(answer)


def missing_bucket(key: Key) -> OSError:
    """Not a FileNotFoundError, which would turn every row into a reject and let the run go on."""
    return OSError(f"The bucket {key.bucket_url} does not exist. Check its name.")
