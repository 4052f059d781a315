"""The buckets that the user reads without credentials, or has agreed to pay for.

Each is named, since OUT needs its credentials, and a manifest can lead to anyone's bucket.
"""

import functools
import os
import re
from typing import NamedTuple

from shardmill.errors import UsageError

ANONYMOUS = "SHARDMILL_ANONYMOUS"
REQUESTER_PAYS = "SHARDMILL_REQUESTER_PAYS"

_ENTRY = re.compile(r"(?P<bucket>(?:s3|gs)://[\w.-]+)/?(?:=(?P<project>[\w.:-]+))?")
_FORMS = {
    ANONYMOUS: "s3://BUCKET or gs://BUCKET",
    REQUESTER_PAYS: "s3://BUCKET or gs://BUCKET=PROJECT_TO_BILL",
}


class Access(NamedTuple):
    """The two settings, to be carried from a launcher to its workers. They hold no secret."""

    variables: dict[str, str]

    @classmethod
    def here(cls) -> "Access":
        return cls({name: os.environ[name] for name in _FORMS if _buckets(name)})

    def adopt(self) -> None:
        os.environ.update(self.variables)


def is_anonymous(bucket: str) -> bool:
    return bucket in _buckets(ANONYMOUS)


def is_paid_for(bucket: str) -> bool:
    return bucket in _buckets(REQUESTER_PAYS)


def project_to_bill(bucket: str) -> str | None:
    return _buckets(REQUESTER_PAYS).get(bucket)


def advice(bucket: str) -> str:
    """What to try when a bucket refuses to be read. S3 does not say that it wants payment."""
    if is_anonymous(bucket):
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
