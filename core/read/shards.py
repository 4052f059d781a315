"""Chooses shards, and reads them as they were at one moment or says that they are gone.

An overwrite puts other records under the same names, and they pass every checksum. But a file is
replaced only after dataset.json has stopped naming it. So a file is the right one if dataset.json
still lists it after its version was noted, and for as long as it keeps that version.
"""

import contextlib
import io
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import pyarrow as pa

from shardmill.errors import DataError, UsageError, suggest
from shardmill.format import names
from shardmill.format.info import DatasetInfo, FileInfo, read_info
from shardmill.format.published import parse_table
from shardmill.spec.arguments import as_arguments, naming_arguments
from shardmill.storage import Stat, paths, storage_for
from shardmill.tfrecord.framing import DamageError, read_frames, read_opened
from shardmill.wording import first_few

Result = TypeVar("Result")

# A commit moves a file once, so a second attempt finds it.
_ATTEMPTS = 3


def select_splits(
    info: DatasetInfo, split: str | Sequence[str], fold: int | None = None
) -> list[str]:
    """The stored splits that a reader's `split` and `fold` stand for, in the order given."""
    given = [split] if isinstance(split, str) else split
    if not (isinstance(given, list | tuple) and given and all(isinstance(n, str) for n in given)):
        raise UsageError(
            f"split is {split!r}. Give a split's name, or a list of one or more. "
            f"This dataset has {first_few(info.splits, 20)}."
        )
    folds = [name for name in info.splits if re.fullmatch(r"fold\d+", name)]
    # Whoever lists folds has chosen among them, so "train" can only be the train-only rows.
    lists_folds = fold is None and any(name in folds for name in given)
    chosen: dict[str, str] = {}
    for name in given:
        is_train_only = lists_folds and name == "train"
        for each in [_existing(name, info)] if is_train_only else _meant(info, name, folds, fold):
            if each in chosen:
                both = f": with fold={fold}, {chosen[each]!r} and {name!r} both have it"
                raise UsageError(
                    f"split names {each!r} twice{'' if chosen[each] == name else both}. "
                    "Name each split once."
                )
            chosen[each] = name
    return list(chosen)


def _meant(info: DatasetInfo, split: str, folds: list[str], fold: int | None) -> list[str]:
    """With `fold`, "val" is that fold, and "train" is the others and any train-only rows."""
    if fold is None:
        if folds and (split == "train" or (split == "val" and split not in info.splits)):
            raise UsageError(
                f"This dataset has the folds {first_few(folds, 20)}. "
                f"Say which is for validation: {split!r} with fold=0, for example."
            )
        return [_existing(split, info)]
    if f"fold{fold}" not in folds:
        known = f"Its folds are {first_few(folds, 20)}" if folds else "It has none; leave fold out"
        raise UsageError(f"This dataset has no fold {fold}. {known}.")
    if split == "val":
        return [f"fold{fold}"]
    if split != "train":
        return [_existing(split, info)]
    if others := [
        name for name in info.splits if name in ("train", *folds) and name != f"fold{fold}"
    ]:
        return others
    raise UsageError(f"fold{fold} is this dataset's only fold, so nothing is left to train on.")


def _existing(split: str, info: DatasetInfo) -> str:
    if split not in info.splits:
        raise UsageError(f"This dataset has no split {split!r}. {suggest(split, info.splits)}")
    return split


class ListedFile(NamedTuple):
    """A file by its lasting name and its content."""

    name: str
    size: int
    crc32: str


def as_listed(file: FileInfo, info: DatasetInfo) -> ListedFile:
    return ListedFile(info.final_name(file), file.bytes, file.crc32)


class OverwrittenError(DataError):
    """dataset.json no longer lists a file that the reader needs."""


class _Pin(NamedTuple):
    path: str
    version: Stat

    def holds(self) -> bool:
        return _version_of(self.path) == self.version


def _version_of(path: str) -> Stat | None:
    """On disk, size and time are not enough: some file systems keep time only to the second."""
    if paths.scheme(path):
        return storage_for(path).stat(path)
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stat(found.st_size, found.st_mtime_ns, str(found.st_ino))


class PinnedShards:
    """Keeps no file open between calls, so it is safe across a fork and among threads."""

    def __init__(self, folder: str) -> None:
        self._folder, self._storage = folder, storage_for(folder)
        self._listing: tuple[Stat | None, dict[ListedFile, str]] = None, {}
        self._pins: dict[ListedFile, _Pin] = {}

    def read_record(self, shard: ListedFile, offset: int, length: int) -> bytes:
        frame, _ = self._use(shard, lambda path: self._storage.read(path, offset, length))
        path = paths.join(self._folder, shard.name)
        payloads = list(read_frames(io.BytesIO(frame), path, offset))
        if len(payloads) != 1:
            raise DamageError(path, offset, "the records table disagrees with it")
        return payloads[0]

    def read_records(self, shard: ListedFile, gzip: bool) -> Iterator[bytes]:
        """If the file is moved meanwhile, goes on from the same record at its new place."""
        done = 0
        for _ in range(_ATTEMPTS):
            with contextlib.ExitStack() as stack:
                file, pin = self._use(shard, lambda p: stack.enter_context(self._storage.open(p)))
                payloads = read_opened(file, pin.path, gzip, self._storage.open)
                try:
                    for payload in itertools.islice(payloads, done, None):
                        done += 1
                        yield payload
                    return
                except (OSError, DamageError):
                    if pin.holds():
                        raise
        raise self._damaged(shard)

    def read_table(self, table: ListedFile, columns: Sequence[str]) -> pa.Table:
        data, _ = self._use(table, self._storage.read)
        if (found := parse_table(data, table.size, table.crc32, columns)) is None:
            raise self._damaged(table)
        return found

    def _use(self, file: ListedFile, action: Callable[[str], Result]) -> tuple[Result, _Pin]:
        for _ in range(_ATTEMPTS):
            if pin := self._pins.get(file) or self._pin(file):
                with contextlib.suppress(FileNotFoundError):
                    result = action(pin.path)
                    if pin.holds():
                        return result, pin
                self._pins.pop(file, None)
        self._place(file)  # an overwrite is the likelier cause, and says so itself
        raise self._damaged(file)

    def _pin(self, file: ListedFile) -> _Pin | None:
        path = self._place(file)
        version = _version_of(path)
        if self._place(file) != path or version is None or version.size != file.size:
            return None
        self._pins[file] = pin = _Pin(path, version)
        return pin

    def _place(self, file: ListedFile) -> str:
        """Where the present dataset.json says that the file lies."""
        version = _version_of(paths.join(self._folder, names.INFO))
        known, places = self._listing
        if version is None or version != known:
            with naming_arguments(self._folder):
                info = read_info(self._folder)
            places = {as_listed(each, info): each.file for each in info.files}
            self._listing = version, places
        if file not in places:
            raise OverwrittenError(
                f"The dataset in {self._folder} was overwritten after it was opened, and "
                f"{file.name} is not what it was. Call shardmill.open again."
            )
        return paths.join(self._folder, places[file])

    def _damaged(self, file: ListedFile) -> DataError:
        message = (
            f"{paths.join(self._folder, file.name)} is missing or damaged. "
            f"Run shardmill verify {self._folder}. Restore what it names, or delete that and "
            "build again with --overwrite."
        )
        return DataError(as_arguments(message, given=[self._folder]))
