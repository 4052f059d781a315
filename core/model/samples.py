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
    """One row, with what has been read and decoded of it so far.

    It is a frozen dataclass, so change it with `dataclasses.replace`. `Sample(data)` makes one from
    an image file's bytes.

    Attributes:
        data: The image file's bytes, until they are decoded into `picture`.
        row: The row's cells, by the column names of `Manifest.rows`.
        slot: The row's place in the plan, if it came from one.
        origin: Digests of the files that it was read from.
        mask_data: The mask file's bytes, until they are decoded.
        picture: The decoded image, with its `pixels`, `width`, `height` and `mask`. It is None
            before decoding, and for a rejected row.
        arrays: The bytes of the row's arrays and additional files, by name.
        reject: Why the row cannot become a record. Later stages pass such a sample on unchanged.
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
        """Returns a copy that is marked as a bad row. Return it from a step to leave the row out.

        Args:
            error: The reason, such as `shardmill.Reject("too dark")`.
        """
        if isinstance(error, Reject):
            error = BadRowError("transform", str(error))
        # A fresh error, since the traceback of a caught one holds on to the pixels.
        reject = BadRowError(error.reason, error.detail)
        return dataclasses.replace(self, data=b"", mask_data=None, picture=None, reject=reject)


class Record(NamedTuple):
    """A serialized record, or the placeholder of a rejected row. It is a named tuple.

    Attributes:
        slot: The row's place in the plan.
        entry: The row's line in the records table, or in the list of rejects.
        payload: The serialized `tf.train.Example`, or None for a rejected row.
    """

    slot: Slot
    entry: dict[str, Any]
    payload: bytes | None
