"""Files with which other frameworks read a dataset's own shards."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardmill.errors import DataError


class CannotExportError(DataError):
    """The other framework has no way to read this dataset."""


class Rendering(NamedTuple):
    """An export's files as (name, content), and what their reader will do otherwise than `load`."""

    files: Iterable[tuple[str, bytes]]
    caveats: Sequence[str] = ()
