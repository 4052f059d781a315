"""Amazon S3, and servers that speak its protocol, through boto3."""

import contextlib
import email.utils
import uuid
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import boto3
import botocore.session
import botocore.utils
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from urllib3.exceptions import HTTPError

from shardmill.storage import store
from shardmill.storage.pacing import PassingError, ThrottledError
from shardmill.storage.protocol import Stat
from shardmill.storage.store import ChangedError, Condition, Key, Page, Stored

# These come with a status that otherwise means a lasting fault, or even success.
_PASSING_CODES = {
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "OperationAborted",
    "RequestTimeout",
}
_THROTTLING_CODES = {"KMS.ThrottlingException", "SlowDown", "ThrottlingException"}
_BROKEN_CONNECTION = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    HTTPError,
)
_UPLOAD_MARK = "shardmill-upload"


class S3Store:
    """See `Store` for what each method promises."""

    smallest_part = 5 << 20
    copies_ranges = True

    def __init__(self, *, anonymous: bool) -> None:
        config = Config(
            signature_version=UNSIGNED if anonymous else None,
            max_pool_connections=store.CONNECTIONS,
            connect_timeout=store.CONNECT_SECONDS,
            read_timeout=store.SILENCE_SECONDS,
            # boto3's own retries miss a body that breaks off, and hide that a write was repeated.
            retries={"total_max_attempts": 1},
        )
        session = botocore.session.Session()
        parsers = session.get_component("response_parser_factory")
        parsers.set_parser_defaults(timestamp_parser=_parse_time)
        try:
            if not anonymous and session.get_credentials() is None:
                raise store.NoCredentialsError(str(_bad_settings(exceptions.NoCredentialsError())))
            self._client = boto3.Session(botocore_session=session).client("s3", config=config)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise _bad_settings(error) from None

    def head(self, key: Key) -> Stored:
        with _translated(key):
            return _describe(self._client.head_object(**_address(key)))

    def get(self, key: Key, offset: int, size: int | None) -> tuple[bytes, Stored]:
        with _translated(key):
            response = self._client.get_object(**_address(key), Range=_range(offset, size))
            with contextlib.closing(response["Body"]) as body:
                return body.read(), _describe(response)

    def page(self, prefix: Key, token: str | None, *, deep: bool, limit: int, after: str) -> Page:
        start = {"ContinuationToken": token} if token else {"StartAfter": after or None}
        options = _given(Delimiter=None if deep else "/", **start)
        with _translated(prefix):
            response = self._client.list_objects_v2(
                **_bucket(prefix), Prefix=prefix.name, MaxKeys=limit, **options
            )
        entries = response.get("Contents", ())
        names, stats = [entry["Key"] for entry in entries], list(map(_listed_stat, entries))
        folders = [entry["Prefix"] for entry in response.get("CommonPrefixes", ())]
        return Page(names, stats, folders, response.get("NextContinuationToken"))

    def put(self, key: Key, data: bytes, condition: Condition | None) -> None:
        with _writing(key, condition) as headers:
            self._client.put_object(
                **_address(key), Body=data, CacheControl=store.CACHE_CONTROL, **headers
            )

    def delete(self, key: Key, version: str | None = None) -> None:
        with _translated(key):
            self._client.delete_object(**_address(key), **_given(IfMatch=version))

    def start_upload(self, key: Key, condition: Condition | None) -> "_MultipartUpload":
        return _MultipartUpload(self._client, key, condition)


class _MultipartUpload:
    def __init__(self, client: Any, key: Key, condition: Condition | None) -> None:
        self._client = client
        self._key = key
        self._condition = condition
        self._mark = uuid.uuid4().hex
        self._etags: dict[int, str] = {}
        self._finished = False
        with _translated(key):
            started = client.create_multipart_upload(
                **_address(key),
                CacheControl=store.CACHE_CONTROL,
                Metadata={_UPLOAD_MARK: self._mark},
            )
        self._upload = {**_address(key), "UploadId": started["UploadId"]}

    def send(self, index: int, data: bytes) -> None:
        with _translated(self._key):
            response = self._client.upload_part(**self._upload, PartNumber=index + 1, Body=data)
        self._etags[index] = response["ETag"]

    def copy(self, index: int, source: Key, offset: int, size: int) -> None:
        with _translated(source):
            response = self._client.upload_part_copy(
                **self._upload,
                PartNumber=index + 1,
                CopySource={"Bucket": source.bucket, "Key": source.name},
                CopySourceRange=_range(offset, size),
            )
        self._etags[index] = response["CopyPartResult"]["ETag"]

    def finish(self) -> None:
        parts = [{"PartNumber": i + 1, "ETag": etag} for i, etag in sorted(self._etags.items())]
        try:
            with _writing(self._key, self._condition) as headers:
                self._require_version()
                self._complete(MultipartUpload={"Parts": parts}, **headers)
        except OSError:
            # If an attempt landed and its answer was lost, the server has forgotten the upload.
            if not self._has_landed():
                raise
        self._finished = True

    def clean_up(self) -> None:
        if not self._finished:
            with _translated(self._key):
                self._client.abort_multipart_upload(**self._upload)

    def _require_version(self) -> None:
        """Some servers ignore If-Match when they complete an upload."""
        if self._condition and (version := self._condition.version):
            found = self._client.head_object(**_address(self._key))
            if found["ETag"] != version:
                raise _changed(self._key)

    def _complete(self, **request: Any) -> None:
        try:
            self._client.complete_multipart_upload(**self._upload, **request)
        except exceptions.ClientError as error:
            # After a conflict, S3 wants the whole upload made again, not this request repeated.
            if self._condition and _code(error.response) == "ConditionalRequestConflict":
                raise _changed(self._key) from None
            raise

    def _has_landed(self) -> bool:
        with contextlib.suppress(FileNotFoundError), _translated(self._key):
            metadata = self._client.head_object(**_address(self._key))["Metadata"]
            return self._mark in metadata.values()
        return False


def _bucket(key: Key) -> dict[str, str]:
    payer = "requester" if store.is_paid_for(key.bucket_url) else None
    return _given(Bucket=key.bucket, RequestPayer=payer)


def _address(key: Key) -> dict[str, str]:
    return {**_bucket(key), "Key": key.name}


def _given(**options: str | None) -> dict[str, str]:
    return {name: value for name, value in options.items() if value is not None}


def _range(offset: int, size: int | None) -> str:
    return f"bytes={offset}-{'' if size is None else offset + size - 1}"


def _parse_time(value: Any) -> datetime:
    """Reads S3's two formats directly. boto3's general parser slows every read and listing."""
    with contextlib.suppress(AttributeError, ValueError):
        if value.endswith("GMT"):
            return email.utils.parsedate_to_datetime(value)
        if value.endswith("Z"):
            return datetime.fromisoformat(value)
    parsed: datetime = botocore.utils.parse_timestamp(value)
    return parsed


def _describe(response: dict[str, Any]) -> Stored:
    stat = Stat(response["ContentLength"], _modified(response), response["ETag"])
    return Stored(stat, response.get("ContentEncoding", ""))


def _listed_stat(entry: dict[str, Any]) -> Stat:
    """As a HEAD gives it. Some servers list an ETag without its quotes, or list only names."""
    etag = entry.get("ETag", "").strip('"')
    return Stat(
        entry.get("Size", 0), _modified(entry) if "LastModified" in entry else 0, f'"{etag}"'
    )


def _modified(described: dict[str, Any]) -> int:
    """A listing may give milliseconds, but a header has only seconds."""
    return int(described["LastModified"].timestamp()) * 10**9


@contextlib.contextmanager
def _translated(key: Key) -> Iterator[None]:
    """Replaces boto3's errors, whose text can hold credentials, with plain ones."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _refusal(key, error.response) from None
    except _BROKEN_CONNECTION as error:
        raise PassingError(f"{key}: the connection failed ({type(error).__name__})") from None
    except exceptions.ParamValidationError:
        raise OSError(f"{key} is not a valid S3 address. Write s3://BUCKET/NAME.") from None
    except exceptions.BotoCoreError as error:
        raise _bad_settings(error) from None


@contextlib.contextmanager
def _writing(key: Key, condition: Condition | None) -> Iterator[dict[str, str]]:
    """Gives a condition's headers. S3 answers 404, not 412, if the expected object is gone."""
    try:
        with _translated(key):
            if condition is None:
                yield {}
            else:
                yield _given(IfMatch=condition.version) or {"IfNoneMatch": "*"}
    except FileNotFoundError:
        if condition and condition.version:
            raise _changed(key) from None
        raise


def _changed(key: Key) -> ChangedError:
    return ChangedError(f"{key} was changed by another writer.")


def _code(response: dict[str, Any]) -> str:
    return response.get("Error", {}).get("Code") or ""


def _refusal(key: Key, response: dict[str, Any]) -> OSError:
    status = response["ResponseMetadata"]["HTTPStatusCode"]
    code = _code(response)
    if code == "NoSuchBucket":
        return store.missing_bucket(key)
    if code == "NoSuchUpload":
        return OSError(f"{key}: the upload was cancelled on the server. Run the command again.")
    if code == "InvalidPart":
        return store.UnequalPartsError(
            f"{key}: the server answered {status} {code}. One that wants parts of equal size, such "
            "as R2, takes files of up to 8 GB. Give a smaller --max-shard-size."
        )
    # The answer to a HEAD has no code. A gateway whose server is down gives no request id.
    headers = response["ResponseMetadata"]["HTTPHeaders"]
    is_bare_slow_down = code == "503" and "x-amz-request-id" in headers
    if code in _THROTTLING_CODES or is_bare_slow_down:
        return ThrottledError(f"{key}: the server answered {status}, to ask for fewer requests")
    if code in _PASSING_CODES:
        return PassingError(f"{key}: the server answered {status} {code}")
    return store.refusal(key, status, "" if code.isdigit() else code)


def _bad_settings(error: Exception) -> OSError:
    return OSError(
        f"The AWS credentials or settings are missing or unusable ({type(error).__name__}). "
        "Check AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL."
    )
