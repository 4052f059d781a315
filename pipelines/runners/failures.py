"""Recovers the user's message from a worker's exception."""

import re

from shardmill.errors import DataError, ShardmillError, UsageError
from shardmill.shortages import shortage_behind

# Beam adds this to the message of whatever a stage raises.
_STAGE_NOTE = re.compile(r" \[while running '.*", re.DOTALL)
_RAISED = re.compile(
    r"^(?:[\w.]+\.)?(?P<kind>\w+Error): ?"
    r"(?P<message>(?:(?!\nTraceback |\n\tat ).)*?) \[while running '",
    re.DOTALL | re.MULTILINE,
)
_USERS_FAULTS = DataError, UsageError, OSError, MemoryError
_GIST_CHARACTERS = 500


def as_user_error(error: BaseException) -> ShardmillError | None:
    """None if the error is no fault of the user's, and so deserves its traceback."""
    # Beam makes a RuntimeError of an exception whose message it cannot add its note to.
    if isinstance(error, RuntimeError) and _STAGE_NOTE.search(str(error)):
        error = error.__context__ or error
    if not isinstance(error, ShardmillError):
        error = shortage_behind(error, "A worker") or error
    if isinstance(error, OSError):
        error = DataError.from_os_error(error)
    if not isinstance(error, ShardmillError):
        return None
    kind = UsageError if isinstance(error, UsageError) else DataError
    return kind(_STAGE_NOTE.sub("", str(error)))


def find_user_error(report: str) -> ShardmillError | None:
    """The same for another engine's report, which quotes the worker's traceback as text."""
    # The last match is the exception itself, and the others are its causes.
    for found in reversed(list(_RAISED.finditer(report))):
        for kind in _USERS_FAULTS:
            if _includes(kind, found["kind"]):
                return as_user_error(kind(found["message"].strip()))
    return None


def _includes(kind: type[Exception], name: str) -> bool:
    return kind.__name__ == name or any(_includes(each, name) for each in kind.__subclasses__())


def gist(error: BaseException) -> str:
    """The last line of a report that is no part of a Java or Python stack."""
    lines = [line for line in str(error).splitlines() if line[:1].strip()]
    telling = [line for line in lines if not line.endswith(":")] or [type(error).__name__]
    return telling[-1][:_GIST_CHARACTERS].rstrip(".")
