"""Units: the small, even lots of rows in which work is dealt, written and resumed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import pyarrow as pa

from shardmill.images.settings import ImageSettings, MaskForm
from shardmill.model.blobs import ArrayLocators, Blobs, Locators
from shardmill.model.columns import LabelKind
from shardmill.model.rows import Rows, fetch_rows
from shardmill.tfrecord.example import Value
from shardmill.tfrecord.segments import Compression

if TYPE_CHECKING:
    from shardmill.images.annotations import Annotation
    from shardmill.images.losses import Loss
    from shardmill.images.picture import Picture
    from shardmill.model.samples import Sample


class RecordLayout(Protocol):
    """What making a record takes of `features.layout.Layout`."""

    @property
    def image_key(self) -> str | None: ...

    @property
    def mask_form(self) -> MaskForm: ...

    def annotations(
        self, sample: "Sample", images: ImageSettings, picture: "Picture"
    ) -> dict[str, "Annotation"]: ...

    def encode(
        self, sample: "Sample", images: ImageSettings
    ) -> tuple[dict[str, Value], dict[str, tuple["Loss", ...]]]: ...

    def serialize(self, values: Mapping[str, Value], sample: "Sample") -> bytes: ...


@dataclass(frozen=True)
class UnitHead:
    """All that a worker needs to write a unit's records, wherever they turn up.

    Attributes:
        key: a fingerprint of everything but the source files that decides the unit's bytes.
        index: its place among all of the plan's units.
        file: the index of the first unit of its file, if the plan fixes that file's rows.
        segment_bytes: how finely its records can be cut apart later.
        has_own_steps: whether its samples pass through steps of the user's own.
    """

    key: str
    index: int
    size: int
    split: str
    file: int | None
    layout: RecordLayout
    label_type: LabelKind
    compression: Compression
    segment_bytes: int
    has_own_steps: bool = False


class Slot(NamedTuple):
    unit: UnitHead
    position: int


@dataclass(frozen=True, eq=False)
class Unit:
    """A small batch of rows that one worker reads and writes. A build resumes batch by batch.

    Attributes:
        head: What a worker needs to write these rows, such as their `split`.
        rows: The rows to read. They stay in a file until you read this attribute, so the runner
            never holds them. The commit deletes that file.
        positions: The position of each row in the batch. Those that are already written are absent.
        arrays: Where the source's arrays are, by name.
    """

    head: UnitHead
    rows: pa.Table
    positions: Sequence[int]
    arrays: ArrayLocators
    _: KW_ONLY
    images: Locators = field(default_factory=dict)

    if TYPE_CHECKING:
        given_rows: Rows = field(init=False)

    @property
    def blobs(self) -> Blobs:
        return Blobs(self.images, self.arrays)

    def slots(self) -> Iterator[Slot]:
        """Yields each row's place in the plan."""
        return (Slot(self.head, position) for position in self.positions)

    def only(self, positions: Sequence[int]) -> "Unit":
        """Takes a whole unit."""
        rows = self.given_rows.take(positions)
        return Unit(self.head, rows, positions, self.arrays, images=self.images)


# The field is given `Rows`, is pickled as it was given, and reads as a table.
Unit.rows = property(
    lambda unit: fetch_rows(unit.given_rows), lambda unit, rows: vars(unit).update(given_rows=rows)
)
