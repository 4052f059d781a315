"""The few requests that an object store must answer, and the credentials that they go with."""

import errno
import functools
import os
import re
import threading
from typing import NamedTuple, Protocol

from shardmill.errors import UsageError
from shardmill.storage.pacing import PassingError, ThrottledError
from shardmill.storage.protocol import Stat

# Requests in flight, and so connections kept open, in one process.
CONNECTIONS = 32
CONNECT_SECONDS = 10
SILENCE_SECONDS = 30
# Every name in a dataset may be written again, so no cache may keep what it holds.
CACHE_CONTROL = "no-store"

ANONYMOUS = "SHARDMILL_ANONYMOUS"
REQUESTER_PAYS = "SHARDMILL_REQUESTER_PAYS"

_ENTRY = re.compile(r"(?P<bucket>(?:s3|gs)://[\w.-]+)/?(?:=(?P<project>[\w.:-]+))?")
_FORMS = {
    ANONYMOUS: "s3://BUCKET or gs://BUCKET",
    REQUESTER_PAYS: "s3://BUCKET or gs://BUCKET=PROJECT_TO_BILL",
}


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
    """Some of a listing's objects and folders, and the token for the rest, if there is more."""

    names: list[str]
    stats: list[Stat]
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

    def page(self, prefix: Key, token: str | None, *, deep: bool, limit: int, after: str) -> Page:
        """Lists the names that start with a prefix; unless `deep`, those with no further slash.

        It starts at `after`, or just behind it.
        """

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


class Access(NamedTuple):
    """The buckets to read without credentials or to pay for, carried from launcher to workers.

    Each is named, since OUT needs its credentials, and a manifest can lead to anyone's bucket.
    """

    variables: dict[str, str]  # which hold no secret

    @classmethod
    def here(cls) -> "Access":
        return cls({name: os.environ[name] for name in _FORMS if _buckets(name)})

    def adopt(self) -> None:
        os.environ.update(self.variables)


def _is_anonymous(bucket: str) -> bool:
    return bucket in _buckets(ANONYMOUS)


def is_paid_for(bucket: str) -> bool:
    return bucket in _buckets(REQUESTER_PAYS)


def project_to_bill(bucket: str) -> str | None:
    return _buckets(REQUESTER_PAYS).get(bucket)


def _advice(bucket: str) -> str:
    """What to try when a bucket refuses to be read. S3 does not say that it wants payment."""
    if _is_anonymous(bucket):
        return f"No credentials were sent, since {ANONYMOUS} names {bucket}."
    public = f"If the bucket is public, set {ANONYMOUS}={bucket}."
    if bucket.startswith("gs://") or is_paid_for(bucket):
        return public
    return f"{public} If it is Requester Pays, {REQUESTER_PAYS}={bucket} has it bill your account."


def _buckets(variable: str) -> dict[str, str | None]:
    return _parse(variable, os.environ.get(variable, ""))


@functools.cache
def _parse(variable: str, value: str) -> dict[str, str | None]:
    buckets = {}
    for entry in value.replace(",", " ").split():
        found = _ENTRY.fullmatch(entry)
        needs_project = variable == REQUESTER_PAYS and entry.startswith("gs://")
        if not found or bool(found["project"]) != needs_project:
            raise UsageError(
                f"{variable} has {entry!r}. Write {_FORMS[variable]}, with commas between buckets."
            )
        buckets[found["bucket"]] = found["project"]
    return buckets


class Connect(Protocol):
    def __call__(self, *, anonymous: bool) -> Store: ...


class Clients:
    """A process's clients for one kind of store: one with credentials, and one without."""

    # Why there are no credentials. Looking for them takes seconds, so it is remembered.
    _lack: str
    _has_looked: bool

    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._forget()
        # A forked child must not talk over its parent's connections, or inherit a held lock.
        os.register_at_fork(after_in_child=self._forget)

    def writer(self, key: Key) -> Store:
        try:
            with self._connecting:
                return self._client(anonymous=_is_anonymous(key.bucket_url))
        except NoCredentialsError as error:
            raise OSError(str(error)) from None

    def reader(self, key: Key) -> Store:
        """Someone who has no credentials at all can still read what is public."""
        with self._connecting:
            if _is_anonymous(key.bucket_url):
                return self._client(anonymous=True)
            if not self._has_looked:
                try:
                    self._client(anonymous=False)
                except NoCredentialsError as error:
                    self._lack = str(error)
                self._has_looked = True
            return self._client(anonymous=bool(self._lack))

    def explain(self, key: Key, refusal: PermissionError) -> PermissionError:
        """Adds to a refused read the setting that may allow it."""
        # The next request looks for credentials again, in case the advice has been taken.
        self._has_looked = False
        return PermissionError(f"{refusal} {self._lack or _advice(key.bucket_url)}")

    def _client(self, *, anonymous: bool) -> Store:
        if anonymous not in self._clients:
            self._clients[anonymous] = self._connect(anonymous=anonymous)
            # Credentials that a write has found are for reads as well.
            self._lack = self._lack if anonymous else ""
        return self._clients[anonymous]

    def _forget(self) -> None:
        self._clients: dict[bool, Store] = {}
        self._connecting = threading.Lock()
        self._lack, self._has_looked = "", False
