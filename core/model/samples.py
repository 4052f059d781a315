"""A row on its way to becoming a record."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from shardmill.errors import BadRowError, Reject

if TYPE_CHECKING:
    from shardmill.images.picture import Picture
    from shardmill.model.units import Slot


class Origin(NamedTuple):
    """What a record was made from. `stamp` hashes the files' paths, sizes and times."""

    stamp: int | None = None
    digest: str | None = None
    mask_digest: str | None = None


@dataclass(frozen=True, slots=True)
class Sample:
    """One row, with what has been read and decoded of it.

    Attributes:
        data: the image file's bytes, until it is decoded into `picture`.
        row: the row's cells, by the names of `Manifest.rows`.
        slot: its place in the plan, if it came from one.
        arrays: the bytes of its blobs other than the image and the mask, by name.
        reject: why it cannot become a record. Later stages pass such a sample on untouched.
    """

    data: bytes = b""
    row: Mapping[str, Any] = field(default_factory=dict)
    slot: Slot | None = None
    origin: Origin = field(default_factory=Origin)
    mask_data: bytes | None = None
    picture: Picture | None = None
    arrays: Mapping[str, bytes] = field(default_factory=dict)
    reject: BadRowError | None = None
    has_image: bool = True

    @property
    def place(self) -> str:
        """For a message."""
        return f"row {self.row['row']} ({self.row['id']})" if "row" in self.row else "an image"

    def rejected(self, error: BadRowError | Reject) -> Sample:
        if isinstance(error, Reject):
            error = BadRowError("transform", str(error))
        # A fresh error, since the traceback of a caught one holds on to the pixels.
        reject = BadRowError(error.reason, error.detail)
        return dataclasses.replace(self, data=b"", mask_data=None, picture=None, reject=reject)


class Record(NamedTuple):
    """A serialized Example, or a reject's placeholder, with its entry for the records table."""

    slot: Slot
    entry: dict[str, Any]
    payload: bytes | None
