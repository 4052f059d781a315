"""dataset.json: the one file that says what a dataset is made of."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pydantic

from shardmill import hashing
from shardmill.errors import DataError
from shardmill.features.layout import Layout
from shardmill.format import names
from shardmill.storage import paths, storage_for

if TYPE_CHECKING:
    from shardmill.model.functions import Functions

# The newest that can be read. A dataset says the oldest whose readers get it right.
FORMAT_VERSION = 2
# The roles of steps in the user's own pipeline: after the plan, and before it.
STEP, MANIFEST_STEP = "step", "manifest step"
# In the stored spec, the value of a key that is true of only some of the files.
MIXED = "(mixed)"
_LEFT_OUT_IF_EMPTY = ["conversions", "exports", "functions", "near_duplicates", "objects"]
_LEFT_OUT_IF_EMPTY += ["pending_renames", "syncs"]


class DamagedDescriptionError(DataError):
    """dataset.json is not one that any shardmill could read."""


def _inside(path: str) -> str:
    if not paths.stays_inside(path):
        raise ValueError(f"{path!r} is not inside the dataset's folder")
    return path


RelativePath = Annotated[str, pydantic.AfterValidator(_inside)]


class _Model(pydantic.BaseModel):
    # Unknown keys are a later release's. They mean nothing here, and are written back as they are.
    model_config = pydantic.ConfigDict(frozen=True, extra="allow", defer_build=True)


class FileInfo(_Model):
    file: RelativePath
    bytes: int
    crc32: str


class ShardInfo(FileInfo):
    """`index` is the number in its name, and `table` its part of the records table."""

    records: int
    index: int
    table: FileInfo


class SplitInfo(_Model):
    records: int
    classes: dict[str, int] = {}
    shards: list[ShardInfo]


class ClassInfo(_Model):
    name: str
    number: int
    records: int


class DuplicateCounts(_Model):
    """Sets of records with identical source content, and the records in those sets."""

    sets: int = 0
    records: int = 0
    conflicting_labels: int = 0
    across_splits: int = 0


class NearDuplicateCounts(DuplicateCounts):
    """The same for images that look alike, among the records that could be `searched`."""

    searched: int


class ObjectCounts(_Model):
    """The objects that were `given` are those `written` and those `dropped`.

    Attributes:
        dropped, changed: by reason. The changed ones are among the written.
        splits: the written ones of each split, by class.
    """

    given: int
    written: int
    dropped: dict[str, int]
    changed: dict[str, int]
    splits: dict[str, dict[str, int]]

    def __str__(self) -> str:
        def reasons(counts: Mapping[str, int]) -> str:
            listed = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
            return listed and f" ({listed})"

        return (
            f"{self.given:,} in, {self.written:,} written{reasons(self.changed)}, "
            f"{sum(self.dropped.values()):,} dropped{reasons(self.dropped)}"
        )


class Tally(_Model):
    """The records that one kind of conversion has touched, with the id of one and the evidence."""

    key: str
    kind: str
    records: int
    example: str
    low: float
    high: float


class FunctionInfo(_Model):
    """Code of the user's that the records went through. `name` is only for people."""

    role: str
    name: str
    identity: str

    @property
    def is_step(self) -> bool:
        return self.role in (STEP, MANIFEST_STEP)

    @classmethod
    def of(cls, functions: "Functions") -> tuple[Self, ...]:
        return tuple(cls(role=f.role, name=f.name, identity=f.identity) for f in functions.in_order)


class DatasetInfo(_Model):
    """docs/reference/format.md describes every key."""

    format_version: int = 1
    generation: int
    compression: Literal["none", "gzip"]
    records: int
    rejected: int
    reencoded: int
    features: dict[str, dict[str, Any]]
    label_type: str
    classes: list[ClassInfo]
    splits: dict[str, SplitInfo]
    duplicates: DuplicateCounts = DuplicateCounts()
    near_duplicates: NearDuplicateCounts | None = None
    objects: ObjectCounts | None = None
    conversions: list[Tally] = []
    side_files: list[FileInfo] = []
    # The exports that are on, each with the names of its side files.
    exports: dict[str, list[RelativePath]] = {}
    appends: int = 0
    syncs: int = 0
    spec: dict[str, Any]
    functions: list[FunctionInfo] = []
    fingerprints: dict[str, str]
    versions: dict[str, str]
    pending_renames: dict[RelativePath, RelativePath] = {}

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_description(self.features)

    @property
    def class_numbers(self) -> dict[str, int]:
        return {each.name: each.number for each in self.classes}

    @property
    def gzip(self) -> bool:
        return self.compression == "gzip"

    @property
    def is_from_first_release(self) -> bool:
        return "description" not in self.fingerprints

    @property
    def is_as_built(self) -> bool:
        """Whether one run wrote all of it."""
        return not (self.appends or self.syncs)

    @property
    def shards(self) -> list[ShardInfo]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def files(self) -> list[FileInfo]:
        """Every file that this names."""
        return [*self.shards, *(shard.table for shard in self.shards), *self.side_files]

    @property
    def file_names(self) -> set[str]:
        """Where its files lie, and where they are going to."""
        return {each.file for each in self.files} | set(self.pending_renames.values())

    @property
    def checksum(self) -> str:
        """Covers a fixed list of values, so that a later release's keys leave it as it is."""

        def of_file(file: FileInfo) -> list[object]:
            return [self.final_name(file), file.bytes, file.crc32]

        copies = self.duplicates
        return hashing.fingerprint(
            [
                [self.generation, self.appends, self.compression, self.fingerprints.get("source")],
                [self.records, self.rejected, self.reencoded, self.label_type],
                [copies.sets, copies.records, copies.conflicting_labels, copies.across_splits],
                [[each.name, each.number, each.records] for each in self.classes],
                [[name, each.records, each.classes] for name, each in self.splits.items()],
                [[*of_file(s), s.records, s.index, *of_file(s.table)] for s in self.shards],
            ]
        )

    def faults(self) -> Iterator[str]:
        """Yields the ways in which the description contradicts itself."""
        for name, split in self.splits.items():
            given, total = split.records, sum(shard.records for shard in split.shards)
            if total != given:
                yield f"{names.INFO} gives {name} {given:,} records, and its shards {total:,}"
        if (total := sum(split.records for split in self.splits.values())) != self.records:
            yield f"{names.INFO} gives {self.records:,} records in all, and its splits {total:,}"
        if objects := self.objects:
            by_split = sum(sum(each.values()) for each in objects.splits.values())
            if not objects.given - sum(objects.dropped.values()) == objects.written == by_split:
                yield f"{names.INFO} has counts of objects that do not add up"
        if self.fingerprints.get("description", self.checksum) != self.checksum:
            yield f"{names.INFO} does not match its own checksum, so it was edited or damaged"

    def side_file(self, name: str) -> FileInfo | None:
        """Finds a side file by its lasting name."""
        return next((each for each in self.side_files if self.final_name(each) == name), None)

    def final_name(self, file: FileInfo) -> str:
        return self.pending_renames.get(file.file, file.file)

    def renamed(self, renames: Mapping[str, str], pending: Mapping[str, str]) -> Self:
        """The same dataset with some of its files under other names."""
        keys = self.model_dump()
        shards = [shard for split in keys["splits"].values() for shard in split["shards"]]
        for each in (*shards, *(shard["table"] for shard in shards), *keys["side_files"]):
            each["file"] = renames.get(each["file"], each["file"])
        return self.model_validate(keys | {"pending_renames": pending})

    def to_bytes(self) -> bytes:
        keys = self.model_dump(mode="json")
        for key in _LEFT_OUT_IF_EMPTY:
            if not keys[key]:
                del keys[key]
        return json.dumps(keys, indent=1, ensure_ascii=False).encode() + b"\n"


def find_info(folder: str) -> DatasetInfo | None:
    """Reads a folder's dataset.json, if it has one."""
    path = paths.join(folder, names.INFO)
    storage = storage_for(path)
    return parse_info(storage.read(path), path) if storage.stat(path) else None


def read_info(folder: str) -> DatasetInfo:
    info = find_info(folder)
    if info is None and storage_for(folder).stat(folder):
        raise DataError(
            f"{folder} is a file, and a dataset is a folder with a {names.INFO}. Give that folder, "
            "or make one of TFRecord files with shardmill build."
        )
    if info is None:
        raise DataError(
            f"{folder} has no {names.INFO}, so it holds no finished dataset. "
            "Check the path, or run the build again."
        )
    return info


def parse_info(data: bytes, path: str) -> DatasetInfo:
    try:
        keys = json.loads(data)
        version = keys.get("format_version") if isinstance(keys, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise DataError(
                f"{path} has format_version {version}, and this shardmill reads up to "
                f"{FORMAT_VERSION}. Upgrade shardmill."
            )
        return DatasetInfo.model_validate(keys)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise DamagedDescriptionError(
        f"{path} is damaged, or is not shardmill's ({problem}). Restore it, or build again with "
        "--overwrite. If it is another program's, move it away."
    )
