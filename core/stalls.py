"""Names what a run has long been waiting for. It only warns, since the wait may yet end."""

import contextlib
import io
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from shardmill.wording import printable

State = TypeVar("State", bound=Hashable)

PATIENCE_SECONDS = 120.0
LOG = logging.getLogger("shardmill")
ADVICE = "The run keeps waiting. If you stop it and run it again, finished work is kept."

# Looks are counted, and not seconds, so that the time a run spends suspended is no stall.
_LOOKS = 12

_turn = threading.Lock()
_listeners: list[Callable[[str], object] | None] = []
_file_watch = contextlib.ExitStack()


def warn(text: str) -> None:
    for listener in filter(None, list(_listeners)):
        listener(text)
    LOG.warning("%s", printable(text))


@contextlib.contextmanager
def watch(
    look: Callable[[], Iterable[State]],
    describe: Callable[[State], str | None],
    patience: float = 1,
) -> Iterator[None]:
    """Warns, once, of a state that every look has found for `patience` times the usual wait.

    Args:
        describe: gives the warning, with "{since}" for the time; None for a state that is no fault.
    """
    stop = threading.Event()

    def keep_looking() -> None:
        seen: dict[State, tuple[int, float]] = {}
        while not stop.wait(patience * PATIENCE_SECONDS / _LOOKS):
            found = {state: seen.get(state, (-1, time.time())) for state in look()}
            seen = {state: (looks + 1, first) for state, (looks, first) in found.items()}
            for state, (looks, first) in seen.items():
                if looks == _LOOKS and (text := describe(state)) and not stop.is_set():
                    since = time.strftime("%H:%M:%S %Z", time.localtime(first))
                    warn(f"{text.replace('{since}', since)} {ADVICE}")
                    # One dead mount holds up every read in flight.
                    break

    # Never joined: a look can hang too.
    threading.Thread(target=keep_looking, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


@contextlib.contextmanager
def watching_files(listener: Callable[[str], object] | None = None) -> Iterator[None]:
    """Watches this process's threads from outside, so a read pays nothing for it.

    Args:
        listener: is given every warning of a stall that this process makes meanwhile.
    """
    with _turn:
        if not _listeners:
            _file_watch.enter_context(watch(_thread_clocks, _describe_thread))
        _listeners.append(listener)
    try:
        yield
    finally:
        with _turn:
            _listeners.remove(listener)
            if not _listeners:
                _file_watch.close()


def _thread_clocks() -> Iterator[tuple[int, int]]:
    """A thread that is merely slow uses some processor time. One that hangs uses none."""
    for thread in threading.enumerate():
        if sys.platform == "linux" and thread.ident and thread.native_id:
            # What pthread_getcpuclockid gives, but that crashes if the thread has just ended.
            clock = ~thread.native_id << 3 | 6
            with contextlib.suppress(OSError):
                yield thread.ident, time.clock_gettime_ns(clock)


def _describe_thread(state: tuple[int, int]) -> str | None:
    if path := next(_files_in_use(state[0]), None):
        return (
            f"Process {os.getpid()} has been waiting for {path} since {{since}}. Check that its "
            "disk, mount or bucket answers, and that it is a plain file and not a pipe."
        )
    return None


def _files_in_use(thread: int) -> Iterator[str]:
    """The paths given to the storage and the open files in a thread's stack, innermost first."""
    top = sys._current_frames().get(thread)
    # A thread that waits for another is not the one to name.
    if top is None or top.f_globals.get("__name__") == "threading":
        return
    for frame, _ in traceback.walk_stack(top):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("shardmill."):
            values = dict(frame.f_locals)
            names = [each.name for each in values.values() if isinstance(each, io.BufferedReader)]
            if module.startswith("shardmill.storage"):
                names = [values.get("path"), values.get("folder"), *names]
            yield from (name for name in names if isinstance(name, str))
