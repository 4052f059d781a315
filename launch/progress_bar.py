"""Shows a build's progress: a bar on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from shardmill.launch.terminal import say

if TYPE_CHECKING:
    from shardmill.pipelines import Progress

_LINE_SECONDS = 10


class ProgressBar:
    """Takes `Progress` reports. The first one's notes and warnings are printed at once."""

    def __init__(self) -> None:
        self.last: Progress | None = None
        self.said: list[str] = []
        self._bar: Any = None
        self._started = self._last_line = time.monotonic()
        self._rows_at_start = self._rows_in_last_line = 0

    def __call__(self, progress: Progress) -> None:
        if self.last is None:
            self._begin(progress)
        self.last = progress
        if self._bar is not None:
            self._bar.update(progress.done - self._bar.n)
            return
        is_due = (
            progress.done == progress.total or time.monotonic() > self._last_line + _LINE_SECONDS
        )
        if is_due and progress.done > self._rows_in_last_line:
            self._print_line(progress)

    def warn(self, warnings: Iterable[str]) -> None:
        """Prints those that have not been said yet."""
        for warning in warnings:
            if warning not in self.said:
                self.said.append(warning)
                say(f"warning: {warning}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _begin(self, progress: Progress) -> None:
        for note in progress.notes:
            say(f"note: {note}")
        self.warn(progress.warnings)
        self._started, self._rows_at_start = time.monotonic(), progress.done
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                total=progress.total, initial=progress.done, unit=" rows", smoothing=0.1
            )

    def _print_line(self, progress: Progress) -> None:
        self._last_line, self._rows_in_last_line = time.monotonic(), progress.done
        line = f"{progress.done:,} of {progress.total:,} rows"
        if rate := (progress.done - self._rows_at_start) / (self._last_line - self._started):
            line += f", {rate:,.0f} rows/s, {(progress.total - progress.done) / rate:,.0f} s left"
        say(line)
