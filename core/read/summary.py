"""What a training script asks about a dataset before it reads a record."""

from dataclasses import dataclass
from typing import NamedTuple

from shardmill.errors import UsageError
from shardmill.features.base import Shape
from shardmill.format.published import Published
from shardmill.spec.arguments import naming_arguments
from shardmill.storage import paths
from shardmill.wording import first_few

# As for a multi-hot label. Past this, the numbers are ids and not positions.
_MOST_CLASS_NAMES = 1_000_000


class _Decoded(NamedTuple):
    """A key's value as the readers give it. A length that varies is None."""

    dtype: str
    shape: Shape

    def __repr__(self) -> str:
        return f"(dtype={self.dtype!r}, shape={self.shape})"


@dataclass(frozen=True)
class Summary:
    """A dataset as it was when `info` was called.

    Attributes:
        splits: the records of each.
        class_numbers: each class's label, by its name.
        class_counts: for each split, the records of each class.
        features: each key's `dtype` and `shape`.
    """

    records: int
    splits: dict[str, int]
    class_numbers: dict[str, int]
    class_counts: dict[str, dict[str, int]]
    features: dict[str, _Decoded]

    @property
    def class_names(self) -> list[str]:
        """`class_names[label]` is that class's name. A number that no class has gets ""."""
        for name, number in self.class_numbers.items():
            if not 0 <= number < _MOST_CLASS_NAMES:
                raise UsageError(
                    f"The class {name!r} has the number {number}, which is not a position in a "
                    "list of names. Use class_numbers, which maps each name to its number."
                )
        names = [""] * (max(self.class_numbers.values(), default=-1) + 1)
        for name, number in self.class_numbers.items():
            names[number] = names[number] or name
        return names

    def __repr__(self) -> str:
        splits = (f"{name} {records:,}" for name, records in self.splits.items())
        classes = (f"{name!r} {number}" for name, number in self.class_numbers.items())
        features = (f"{key} {each.dtype}{list(each.shape)}" for key, each in self.features.items())
        return (
            f"<shardmill info\n  records: {self.records:,}\n  splits: {first_few(splits, 12)}\n"
            f"  class_numbers: {first_few(classes, 12) or 'none'}\n"
            f"  features: {first_few(features, 30)}>"
        )


def info(path: paths.PathLike) -> Summary:
    """Returns a dataset's class names, splits, counts and features. It reads no shard."""
    with naming_arguments(path):
        published = Published.at(path)
        with published.unless_changed():
            found = published.recounted()
    numbers = dict(sorted(found.class_numbers.items(), key=lambda pair: pair[1]))
    return Summary(
        found.records,
        {name: split.records for name, split in found.splits.items()},
        numbers,
        {
            name: {each: split.classes.get(each, 0) for each in numbers}
            for name, split in found.splits.items()
        },
        {field.key: _Decoded(field.dtype, field.shape) for field in found.layout.fields},
    )
