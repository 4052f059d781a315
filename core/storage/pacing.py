"""Paces requests: many in flight, and repeated when a fault may pass or a server throttles."""

import contextlib
import itertools
import os
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# The longest pause after each failed attempt: a minute in all, or 45 seconds on average.
PAUSE_SECONDS: tuple[float, ...] = (0.1, 0.2, 0.5, 1, 2, 4, 8, 15, 30)
# Throttling gets the last pause this many more times, which makes 15 minutes on average.
THROTTLED_PAUSES = 38
# How many folders or large files are worth reading at once, where most of that is waiting.
FILES_AT_ONCE = 8
_ITEMS_A_TRIAL = 64

_is_patient = ContextVar("is_patient", default=True)
_called_off: ContextVar[threading.Event | None] = ContextVar("called_off", default=None)

Listener = Callable[[float], None]

_listeners: list[Listener] = []
_paused_until = 0.0
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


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
            note_pause(pause)
        if (called_off := _called_off.get()) is None:
            time.sleep(pause)
        elif called_off.wait(pause):
            raise OSError("The request was cancelled.")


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


@contextlib.contextmanager
def throttling_reported_to(listener: Listener) -> Iterator[None]:
    """The newest listener gets the seconds, from any thread, as each pause begins."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def note_pause(seconds: float) -> None:
    """Time in which several requests pause together counts once."""
    global _paused_until
    with _lock:
        start = time.monotonic()
        added = start + seconds - max(start, _paused_until)
        if added > 0:
            _paused_until = start + seconds
            for listener in _listeners[-1:]:
                listener(added)


def busy_threads() -> int:
    """How many are worth having for work that runs outside the interpreter."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(max(cores or 1, 2), 8)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], concurrency: int
) -> Iterator[Result]:
    """Like `map`, in order, with at most `concurrency` results running or waiting."""
    if concurrency <= 1:
        yield from map(function, items)
        return
    is_over = threading.Event()

    def call(item: Item) -> Result:
        give_up_at(is_over)
        return function(item)

    with ThreadPoolExecutor(concurrency) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                if len(pending) == concurrency:
                    yield pending.popleft().result()
                pending.append(pool.submit(copy_context().run, call, item))
            while pending:
                yield pending.popleft().result()
        finally:
            # After an error or Ctrl-C, nobody wants to wait out the others' retries.
            is_over.set()


def map_if_waiting(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like `map_ahead` for as long as items mostly wait, as for a cold disk or a network.

    For Python work on files that are in memory, threads only get in each other's way.
    """
    for start in range(0, len(items), _ITEMS_A_TRIAL):
        first, *rest = items[start : start + _ITEMS_A_TRIAL]
        began, worked = time.perf_counter(), time.thread_time()
        result = function(first)
        has_waited = time.perf_counter() - began > 1.5 * (time.thread_time() - worked)
        yield result
        yield from map_ahead(function, rest, min(len(rest), FILES_AT_ONCE) if has_waited else 1)
