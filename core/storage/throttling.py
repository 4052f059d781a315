"""Tells a listener how long this process waits for servers that throttle it."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

Listener = Callable[[float], None]

_listeners: list[Listener] = []
_paused_until = 0.0
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextlib.contextmanager
def reported_to(listener: Listener) -> Iterator[None]:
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
