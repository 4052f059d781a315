"""A real build that a test can interfere with."""

import contextlib
import subprocess
import time
from pathlib import Path

import psutil

from support.builds import COMMAND


def wait_for(condition, seconds=120, pause=0.002):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
    return result


def receipts(out):
    return list(Path(out).glob(".shardmill/*/receipts/[!.]*"))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def started(*words, **popen):
    """Yields the launcher. Whatever it started is gone when the block ends."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    launcher = psutil.Popen([*COMMAND, *map(str, words)], **pipes | popen)
    try:
        yield launcher
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in (*launcher.children(recursive=True), launcher):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        launcher.communicate()


def workers_of(launcher):
    return [worker for engine in launcher.children() for worker in engine.children()]
