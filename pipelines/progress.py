"""Follows a job by its receipts. Beam's local engine has no live metrics, and Spark none at all."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from shardmill import stalls
from shardmill.format.workspace import News, Workspace
from shardmill.pipelines.results import Progress
from shardmill.write import receipts

_LEAST_PAUSE_SECONDS = 0.25
# Listing many receipts is slow, so it may take only this share of the time.
_DUTY = 0.02
# Longer than for one read, since a cluster may be replacing a worker.
_PATIENCE = 5


@contextlib.contextmanager
def watching(
    workspace: Workspace, on_progress: Callable[[Progress], None] | None
) -> Iterator[None]:
    """Calls `on_progress` while the block runs, and once more when it ends. Warns of a stall."""
    reporting = _reporting(workspace, on_progress) if on_progress else contextlib.nullcontext()
    with _watching_rows(workspace), reporting:
        yield


def _watching_rows(workspace: Workspace) -> contextlib.AbstractContextManager[None]:
    """The stages before and after the rows leave no sign of life, so they are not judged."""
    most = 0

    def look() -> Iterator[tuple[int, int, int]]:
        nonlocal most
        with contextlib.suppress(OSError):
            if (news := workspace.news()) and news.rows is not None:
                units = _receipts_by_unit(workspace, news)
                done = sum(map(receipts.rows_done, units))
                # The commit clears the receipts away.
                if (most := max(most, done)) < news.rows:
                    yield done, news.rows, sum(map(len, units))

    def describe(state: tuple[int, int, int]) -> str:
        return (
            f"Nothing has advanced since {{since}}: {state[0]:,} of {state[1]:,} rows are done. "
            "Check that the workers are running. One that waits for a file names it in its log."
        )

    return stalls.watch(look, describe, _PATIENCE)


@contextlib.contextmanager
def _reporting(workspace: Workspace, on_progress: Callable[[Progress], None]) -> Iterator[None]:
    stop, done = threading.Event(), 0

    def report(finished: bool = False) -> None:
        nonlocal done
        # Only the display depends on this look. The job itself fails on a fault that lasts.
        with contextlib.suppress(OSError):
            if (news := workspace.news()) and news.rows is not None:
                seen = sum(map(receipts.rows_done, _receipts_by_unit(workspace, news)))
                done = news.rows if finished else min(max(done, seen), news.rows)
                on_progress(Progress(done, news.rows, news.rejected, news.notes, news.warnings))

    def keep_reporting() -> None:
        pause = _LEAST_PAUSE_SECONDS
        while not stop.wait(pause):
            started = time.monotonic()
            report()
            pause = max(_LEAST_PAUSE_SECONDS, (time.monotonic() - started) / _DUTY)

    thread = threading.Thread(target=keep_reporting, daemon=True)
    thread.start()
    finished = False
    try:
        yield
        finished = True
    finally:
        stop.set()
        thread.join()
        report(finished)


def _receipts_by_unit(workspace: Workspace, news: News) -> list[list[str]]:
    runs = (Workspace(workspace.out, run) for run in {workspace.run, *news.resumed_runs})
    return list(receipts.names_by_unit(runs).values())
