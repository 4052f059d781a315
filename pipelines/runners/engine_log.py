"""Keeps what Beam and its job server log off the terminal, and at hand if the job fails."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import apache_beam as beam

from shardmill.errors import DataError, ShardmillError
from shardmill.pipelines.runners.failures import find_user_error, gist
from shardmill.stalls import LOG

_BEAM_FOLDER = os.path.dirname(beam.__file__) + os.sep


@contextlib.contextmanager
def engine_log(engine: str) -> Iterator[Path]:
    """Yields a log file, and turns any failure into a message.

    The file is kept, and named, only if it may tell more than the message does.
    """
    descriptor, name = tempfile.mkstemp(".log", "shardmill-")
    os.close(descriptor)
    log, keep = Path(name), False
    try:
        with _diverting_beam(log):
            yield log
    except ShardmillError as error:
        keep = name in str(error)
        raise
    except Exception as error:
        if ours := find_user_error(str(error)):
            raise ours from None
        keep = True
        with log.open("a", errors="backslashreplace") as file:
            print(error, file=file)
        raise DataError(
            f"{engine} failed: {gist(error)}. Its log is {log}. Once that is fixed, run the same "
            "command again; finished work is kept."
        ) from error
    finally:
        if not keep:
            log.unlink()


@contextlib.contextmanager
def _diverting_beam(log: Path) -> Iterator[None]:
    """Goes by where a record was made, since Beam also logs to the root logger."""

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return not record.pathname.startswith(_BEAM_FOLDER)

    root = logging.getLogger()
    others, ours = list(root.handlers), logging.FileHandler(log, errors="backslashreplace")
    ours.addFilter(lambda record: not from_elsewhere(record))
    added: list[logging.Handler] = [ours]
    if not others:
        # Python prints warnings by itself only while there is no handler at all.
        added.append(logging.StreamHandler())
        added[-1].addFilter(logging.Filter(LOG.name))
    for handler in added:
        root.addHandler(handler)
    for handler in others:
        handler.addFilter(from_elsewhere)
    try:
        yield
    finally:
        for handler in others:
            handler.removeFilter(from_elsewhere)
        for handler in added:
            root.removeHandler(handler)
        ours.close()
