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
    """A description of a dataset, as it was when `info` was called.

    Attributes:
        records: The total number of records.
        splits: The number of records in each split.
        class_names: A list in which `class_names[label]` is the name of that label's class. A
            number that no class has gets "". Reading it raises `UsageError` if a class's number is
            negative, or a million or more.
        class_numbers: Each class's number, by its name.
        class_counts: For each split, the number of records of each class.
        features: The `dtype` and `shape` of each key, as `load` and `open` return it. A length that
            varies is None.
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
    """Describes a dataset without reading its shards or importing TensorFlow.

    Args:
        path: The dataset's folder, which may be local, `gs://` or `s3://`.

    Returns:
        A `Summary` of its class names, splits, counts and features.

    Raises:
        DataError: The folder holds no finished dataset, or its description is damaged.
    """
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
