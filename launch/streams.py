"""Standard output and error, which may be closed, full or a pipe that nobody reads."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast


class Stream:
    """Notes a fault instead of raising it, so that no work is lost for want of an audience."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.fault: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self.fault = error
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self.fault = error

    def finish(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            # Python would try again as it exits, complain, and change the exit status.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def guarded_streams() -> Iterator[Stream]:
    """Yields standard output. A stream that was closed on purpose discards what it is given."""
    # Python leaves None for a closed stream.
    out, err = (Stream(each or io.StringIO()) for each in (sys.stdout, sys.stderr))
    with (
        contextlib.redirect_stdout(cast(TextIO, out)),
        contextlib.redirect_stderr(cast(TextIO, err)),
    ):
        try:
            yield out
        finally:
            out.finish()
            err.finish()
