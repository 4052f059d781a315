"""What is done about a process of the run that has been stopped by a signal or a debugger."""

import contextlib
import ctypes
import signal
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from shardmill import stalls

_PR_SET_PDEATHSIG = 1


def watching_processes(ids: Callable[[], Iterable[int]]) -> contextlib.AbstractContextManager[None]:
    return stalls.watch(
        lambda: filter(_is_stopped, ids()),
        lambda pid: (
            f"Worker process {pid} has been stopped since {{since}}. "
            f"Resume it with: kill -CONT {pid}."
        ),
    )


def die_with_parent() -> None:
    """A stopped process cannot notice that its run has ended, and would write on once woken."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _is_stopped(pid: int) -> bool:
    try:
        status = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return False
    return status.rpartition(b") ")[2].startswith((b"T", b"t"))
