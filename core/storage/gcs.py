"""Google Cloud Storage, through Google's client."""

import contextlib
import http.client
import os
import re
import uuid
from collections.abc import Iterator
from typing import Any

import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import (
    DefaultCredentialsError,
    GoogleAuthError,
    InvalidOperation,
    TransportError,
)
from google.cloud.storage import Blob, Bucket, Client
from google.cloud.storage.exceptions import DataCorruption

from shardmill.storage import store
from shardmill.storage.pacing import PassingError
from shardmill.storage.protocol import DRAFT_PREFIX, Stat
from shardmill.storage.store import Condition, Key, Page, PastTheEndError, Stored

# The client's own retries would hide that a conditional write was repeated.
_ONCE: dict[str, Any] = {"retry": None, "timeout": (store.CONNECT_SECONDS, store.SILENCE_SECONDS)}
_BROKEN_CONNECTION = (
    ConnectionError,
    DataCorruption,
    TransportError,
    http.client.HTTPException,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
)
_BINARY = "application/octet-stream"
_MOST_COMPOSED = 32
_UNCACHED = re.compile("no-store|no-cache|private")


class GcsStore:
    """See `Store` for what each method promises."""

    smallest_part = 0
    copies_ranges = False

    def __init__(self, *, anonymous: bool) -> None:
        try:
            # Objects need no project, and users' own credentials often name none.
            self._client = Client.create_anonymous_client() if anonymous else Client(project=None)
            session = self._client._http
        except GoogleAuthError as error:
            is_named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
            if isinstance(error, DefaultCredentialsError) and not is_named:
                raise store.NoCredentialsError(str(_bad_credentials(error))) from None
            raise _bad_credentials(error) from None
        # The client has no setting for its pool, and would reconnect for every request past ten.
        for adapter in session.adapters.values():
            adapter.init_poolmanager(store.CONNECTIONS, store.CONNECTIONS)

    def head(self, key: Key) -> Stored:
        with self._blob(key) as blob:
            blob.reload(**_ONCE)
            return _describe(blob, blob.size)

    def get(self, key: Key, offset: int, size: int | None) -> tuple[bytes, Stored]:
        """A public object's data may come from a cache, for an hour. Its metadata does not."""
        try:
            data, blob = self._download(key, offset, size)
        except PastTheEndError:
            # That too may be the word of a cache, about a shorter version.
            data, blob = self._download_version(key, offset, size, self.head(key).stat.version)
        else:
            may_be_stale = not _UNCACHED.search(blob.cache_control or "")
            if may_be_stale and (live := self.head(key).stat.version) != str(blob.generation):
                data, blob = self._download_version(key, offset, size, live)
        return data, _describe(blob, len(data))

    def page(self, prefix: Key, token: str | None, *, deep: bool, limit: int, after: str) -> Page:
        with _translated(prefix):
            listing = self._client.list_blobs(
                self._bucket(prefix),
                prefix=prefix.name,
                delimiter=None if deep else "/",
                page_size=limit,
                page_token=token,
                start_offset=after or None,
                fields="items(name,size,generation),prefixes,nextPageToken",
                **_ONCE,
            )
            blobs = list(next(listing.pages))
        names, stats = [b.name for b in blobs], [_describe(b, b.size).stat for b in blobs]
        return Page(names, stats, sorted(listing.prefixes), listing.next_page_token)

    def put(self, key: Key, data: bytes, condition: Condition | None) -> None:
        with self._blob(key) as blob:
            blob.cache_control = store.CACHE_CONTROL
            blob.upload_from_string(data, _BINARY, **_only_if(condition), **_ONCE)

    def delete(self, key: Key, version: str | None = None) -> None:
        with self._blob(key) as blob:
            blob.delete(if_generation_match=int(version) if version else None, **_ONCE)

    def start_upload(self, key: Key, condition: Condition | None) -> "_ComposedUpload":
        return _ComposedUpload(self, key, condition)

    def compose(self, key: Key, sources: list[Key], condition: Condition | None) -> None:
        with self._blob(key) as blob:
            blob.content_type, blob.cache_control = _BINARY, store.CACHE_CONTROL
            parts = [blob.bucket.blob(source.name) for source in sources]
            blob.compose(parts, **_only_if(condition), **_ONCE)

    def _download(
        self, key: Key, offset: int, size: int | None, generation: int | None = None
    ) -> tuple[bytes, Blob]:
        last = None if size is None else offset + size - 1
        with self._blob(key, generation) as blob:
            # Raw, or an object with a gzip Content-Encoding would not match its size or ranges.
            data = blob.download_as_bytes(
                start=offset, end=last, raw_download=True, single_shot_download=True, **_ONCE
            )
            return data, blob

    def _download_version(
        self, key: Key, offset: int, size: int | None, version: str
    ) -> tuple[bytes, Blob]:
        try:
            return self._download(key, offset, size, int(version))
        except FileNotFoundError:
            raise PassingError(f"{key} was replaced while it was being read") from None

    def _bucket(self, key: Key) -> Bucket:
        return self._client.bucket(key.bucket, store.project_to_bill(key.bucket_url))

    @contextlib.contextmanager
    def _blob(self, key: Key, generation: int | None = None) -> Iterator[Blob]:
        with _translated(key):
            yield self._bucket(key).blob(key.name, generation=generation)


class _ComposedUpload:
    """Each part is an object: one that was there already, or a draft beside the target."""

    def __init__(self, gcs: GcsStore, key: Key, condition: Condition | None) -> None:
        self._gcs = gcs
        self._key = key
        self._condition = condition
        folder, slash, _ = key.name.rpartition("/")
        self._draft_prefix = f"{folder}{slash}{DRAFT_PREFIX}{uuid.uuid4().hex}"
        self._parts: dict[int, Key] = {}
        self._drafts: set[Key] = set()

    def send(self, index: int, data: bytes) -> None:
        self._parts[index] = self._draft(f"part-{index}")
        self._gcs.put(self._parts[index], data, None)

    def copy(self, index: int, source: Key, offset: int, size: int) -> None:
        self._parts[index] = source

    def finish(self) -> None:
        # Progress is kept between attempts, so a retry repeats only the request that failed.
        while len(indexes := sorted(self._parts)) > _MOST_COMPOSED:
            *earlier, last = batch = indexes[:_MOST_COMPOSED]
            joined = self._draft(f"up-to-{last}")
            self._gcs.compose(joined, [self._parts[index] for index in batch], None)
            self._parts[last] = joined
            for index in earlier:
                del self._parts[index]
        self._gcs.compose(self._key, [self._parts[index] for index in indexes], self._condition)

    def clean_up(self) -> None:
        for draft in list(self._drafts):
            with contextlib.suppress(FileNotFoundError):
                self._gcs.delete(draft)
            self._drafts.remove(draft)

    def _draft(self, suffix: str) -> Key:
        draft = self._key._replace(name=f"{self._draft_prefix}-{suffix}")
        self._drafts.add(draft)
        return draft


def _only_if(condition: Condition | None) -> dict[str, int]:
    return {} if condition is None else {"if_generation_match": int(condition.version or 0)}


def _describe(blob: Blob, size: int) -> Stored:
    # The generation is the time of writing in microseconds. Unlike the update time, it comes with
    # a download too, and stays put when only metadata or the storage class changes.
    stat = Stat(size, blob.generation * 1000, str(blob.generation))
    return Stored(stat, blob.content_encoding or "")


@contextlib.contextmanager
def _translated(key: Key) -> Iterator[None]:
    """Replaces the client's errors, whose text can hold credentials, with plain ones."""
    try:
        yield
    except GoogleAPICallError as error:
        status = int(error.code or 0)
        if status == 400 and "requester pays" in str(error).lower():
            raise OSError(
                f"{key} is in a Requester Pays bucket. To have a project billed for it, set "
                f"{store.REQUESTER_PAYS}={key.bucket_url}=PROJECT."
            ) from None
        raise store.refusal(key, status, http.client.responses.get(status, "")) from None
    except _BROKEN_CONNECTION as error:
        raise PassingError(f"{key}: the connection failed ({type(error).__name__})") from None
    except InvalidOperation:
        # After a 401 the client tries to refresh its credentials, even when it has none.
        raise store.refusal(key, 401, "Unauthorized") from None
    except GoogleAuthError as error:
        if error.retryable:
            raise PassingError(f"{key}: the credentials could not be refreshed") from None
        raise _bad_credentials(error) from None
    except (ValueError, IndexError):
        raise OSError(f"{key} is not a valid address. Write gs://BUCKET/NAME.") from None


def _bad_credentials(error: Exception) -> OSError:
    return OSError(
        f"The Google credentials are missing or unusable ({type(error).__name__}). Run "
        "`gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
    )
