"""The errors that users see. Each message gives the place, the value and the fix."""

import contextlib
import contextvars
import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from shardmill.wording import first_few

Reason = Literal[
    "missing",
    "empty",
    "not_an_image",
    "truncated",
    "corrupt",
    "unsupported",
    "too_large",
    "bad_mask",
    "bad_label",
    "bad_annotation",
    "bad_value",
    "duplicate",
    "decoder",
    "transform",
]

AFTER_A_FAULT = "Once that is fixed, run the same command again; finished work is kept."
_KEEPS_FLAGS = contextvars.ContextVar("keeps_flags", default=False)


class ShardmillError(Exception):
    """The base class of shardmill's errors. The message says what is wrong and how to fix it.

    Attributes:
        exit_status: The status with which the command exits after this error.
    """

    exit_status = 1


class DataError(ShardmillError):
    """There is a problem with the data, or the run failed. The exit status is 1."""

    @classmethod
    def from_os_error(cls, error: OSError) -> "DataError":
        place = f"{error.filename}: " if error.filename else ""
        fault = str(error.strerror or error).removesuffix(".")
        return cls(f"{place}{fault}. {AFTER_A_FAULT}")


class UsageError(ShardmillError):
    """There is a mistake in the arguments or the spec. The exit status is 2."""

    exit_status = 2


class BadRowError(DataError):
    """One row cannot become a record. The pipeline turns this into a reject and goes on."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


class Reject(ShardmillError):  # noqa: N818
    """Raise this in your transform or decoder to leave the row out, as in `Reject("too dark")`.

    The row counts towards `max_rejects`, and is listed in rejects.csv with your message.
    """


@contextlib.contextmanager
def keeping_flags() -> Iterator[None]:
    """Errors in this block, and those of a graph that is made in it, are not translated."""
    token = _KEEPS_FLAGS.set(True)
    try:
        yield
    finally:
        _KEEPS_FLAGS.reset(token)


def keeps_flags() -> bool:
    return _KEEPS_FLAGS.get()


def reword(error: ShardmillError, change: Callable[[str], str]) -> None:
    """In place, so that the error keeps its class, its cause and its traceback."""
    if isinstance(error, BadRowError):
        error.detail = change(error.detail)
        error.args = error.reason, error.detail
    elif error.args == (str(error),) and not isinstance(error, Reject):
        error.args = (change(str(error)),)


def refuse_warnings(warnings: Sequence[str]) -> None:
    """What --strict does with them."""
    if warnings:
        listed = "".join(f"\n  {warning}" for warning in warnings)
        raise DataError(
            f"--strict allows no warning, so nothing was committed:{listed}\n"
            "Fix what they describe, or leave out --strict."
        )


def suggest(value: str, choices: Iterable[str]) -> str:
    """Returns a sentence that names the nearest choice, if one is near, and lists them all."""
    known = list(choices)
    folded = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(value.casefold(), folded, n=1)
    guess = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    return f"{guess}The choices are: {first_few(known, 45)}."
