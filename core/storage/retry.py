"""Repeats a request whose fault may pass."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from shardmill.storage import throttling

Result = TypeVar("Result")

# The longest pause after each failed attempt: a minute in all, or 45 seconds on average.
PAUSE_SECONDS: tuple[float, ...] = (0.1, 0.2, 0.5, 1, 2, 4, 8, 15, 30)
# Throttling gets the last pause this many more times, which makes 15 minutes on average.
THROTTLED_PAUSES = 38

_is_patient = ContextVar("is_patient", default=True)
_called_off: ContextVar[threading.Event | None] = ContextVar("called_off", default=None)


class PassingError(OSError):
    """A busy server or a broken connection. The request may or may not have taken effect."""


class ThrottledError(PassingError):
    """The server is up, and asks for fewer requests."""


def retried(request: Callable[[], Result]) -> Result:
    further = THROTTLED_PAUSES if _is_patient.get() else 0
    after_faults = iter(PAUSE_SECONDS)
    after_throttling = itertools.chain(PAUSE_SECONDS, itertools.repeat(PAUSE_SECONDS[-1], further))
    attempts = 0
    while True:
        attempts += 1
        try:
            return request()
        except PassingError as error:
            is_throttled = isinstance(error, ThrottledError)
            longest = next(after_throttling if is_throttled else after_faults, None)
            if longest is None:
                advice = ". Use fewer workers, or raise the quota" if is_throttled else ""
                raise OSError(f"{error}. Gave up after {attempts} attempts{advice}.") from None
        # Jitter, so that workers that were turned away together do not return together.
        pause = random.uniform(longest / 2, longest)
        if is_throttled:
            throttling.note_pause(pause)
        if (called_off := _called_off.get()) is None:
            time.sleep(pause)
        elif called_off.wait(pause):
            raise OSError("The request was called off.")


def give_up_at(event: threading.Event) -> None:
    """For a background thread: once the event is set, its requests are not tried again."""
    _called_off.set(event)


@contextlib.contextmanager
def impatient() -> Iterator[None]:
    """Gives throttling in this thread no more time than other faults, for optional requests."""
    token = _is_patient.set(False)
    try:
        yield
    finally:
        _is_patient.reset(token)
