"""Loads NumPy, Arrow and OpenCV with care, since at a limit they end the process themselves."""

import importlib
import os
import sys
import threading

from shardmill.shortages import blame_memory_limit, memory_limit, shortage_behind

# Several times what the libraries take.
_AMPLE_BYTES = 2 << 30


def prepare_for(module: str) -> None:
    """Raises DataError if importing `module` would end this process without a word of ours."""
    if "numpy" in sys.modules or threading.active_count() > 1:
        return
    # No command gains from these threads, and one that cannot start raises SIGINT.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Nor from this one of Arrow's, which complains when it cannot.
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    if (memory_limit() or _AMPLE_BYTES) < _AMPLE_BYTES:
        if not _fits(module):
            raise blame_memory_limit("The libraries could not be loaded")
        # Now, while there is as much room as the trial had.
        importlib.import_module(module)


def _fits(module: str) -> bool:
    """Tries it in a copy of this process. Any other fault is left for the real import to raise."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    fits = False
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        importlib.import_module(module)
        fits = True
    except ImportError as error:
        fits = shortage_behind(error) is None
    finally:
        os._exit(0 if fits else 1)
