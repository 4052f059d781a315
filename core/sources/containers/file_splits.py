"""What the names of a source's files say: their rows' splits, and whether any file is absent."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.sources.containers.ids import per_row
from shardmill.sources.source import Source
from shardmill.sources.split_columns import flag_to_honour
from shardmill.sources.splitting import SPLITS, UNLABELLED_SPLITS
from shardmill.storage import paths
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import SPLIT, Remarks, Table
from shardmill.wording import quoted, words_of

_WORDS = SPLITS | {"trainval": "train", "eval": "val", "dev": "val", "testdev": "test"}
_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)")
_FOLD = re.compile(r"fold\d+")


def train_first(file: str) -> tuple[bool, str]:
    """Sorts so that a test set that comes later takes no id from train."""
    return _named_split(paths.name(file)) in ("val", "test"), file


def with_file_splits(
    source: Source, table: Table, files: Sequence[str], owners: np.ndarray, remarks: Remarks
) -> Table:
    """Gives each row the split that its file is named for. `owners` are the rows' files."""
    names = list(map(source.name_of, files))
    remarks.warnings.extend(f"{source.location}: {text}" for text in _doubt_count(names))
    splits = _splits_of(names)
    if source.split or source.spec.split_column or table.split_column or not any(splits):
        return table
    doubts = _doubt_splits(names, splits, table)
    remarks.warnings.extend(f"{source.location}: {text}" for text in doubts)
    splits = [split or "train" for split in splits]
    remarks.notes.append(
        f"{source.location}: splits from the files' names, {quoted(sorted({*splits}))}"
    )
    return with_splits(source, table, per_row(splits, owners), remarks)


def with_splits(source: Source, table: Table, splits: Cells, remarks: Remarks) -> Table:
    """The splits that the options make anew are pooled as train, which is what gets dealt."""
    spec, given = source.spec, pc.unique(splits).to_pylist()
    remade = {*spec.splits, *(("train", "val") if spec.has_folds else ())}
    pooled = [name for name in given if name in remade or (remade and _FOLD.fullmatch(name))]
    if remade and len(given) == 1:
        pooled = given
    if pooled and pooled != ["train"]:
        remarks.notes.append(f"the rows of {quoted(sorted(pooled))} are reassigned to splits")
        splits = pc.if_else(pc.is_in(splits, pa.array(pooled)), "train", splits)
    if "test" in pooled and len(pooled) > 1:
        remarks.warnings.append(
            f"{source.location} has a test set, which --splits reassigns with the rest, so "
            "old test images will be trained on. To keep it whole, leave test out of --splits."
        )
    is_test = cells.to_flags(pc.is_in(splits, pa.array(UNLABELLED_SPLITS, splits.type)))
    columns = table.columns | {SPLIT: splits}
    return dataclasses.replace(table, columns=columns, split_column=SPLIT, unlabelled=is_test)


def _splits_of(names: Sequence[str]) -> list[str]:
    """A file's folder counts for more than its name. "" is for a file of which neither tells."""
    shards = (_SHARD.match(paths.name(name)) for name in names)
    prefixes = [found[1] if found else "" for found in shards]
    # Beside a plain train-00000-of-00001, Hugging Face has any names: unsupervised, or test_hard.
    has_plain = any(prefix in SPLITS for prefix in prefixes)
    own = [p if has_plain and p not in _WORDS and p.isidentifier() else "" for p in prefixes]
    return [
        _folder_split(name) or prefix or _named_split(paths.name(name))
        for name, prefix in zip(names, own, strict=True)
    ]


def _folder_split(name: str) -> str:
    folders = (_WORDS.get(folder.casefold()) for folder in reversed(name.split("/")[:-1]))
    return next(filter(None, folders), "")


def _named_split(name: str) -> str:
    if found := _FOLD.match(name):
        return found[0]
    said = {_WORDS[word] for word in words_of(name) if word in _WORDS}
    return said.pop() if len(said) == 1 else ""


def _doubt_splits(names: Sequence[str], splits: Sequence[str], table: Table) -> Iterator[str]:
    if nameless := [name for name, split in zip(names, splits, strict=True) if not split]:
        yield (
            f"other files are named for their splits, but not {quoted(nameless, 3)}, whose rows go "
            "into train. Rename them, or use --source."
        )
    pairs = ((name, _folder_split(name), _named_split(paths.name(name))) for name in names)
    if torn := [name for name, folder, own in pairs if folder and own not in ("", folder)]:
        yield (
            f"the folders of {quoted(torn, 3)} give their splits, though their names say others. "
            "If the names are right, move the files."
        )
    for column in table.names:
        if flag_to_honour(table, column) == "--split-column":
            yield (
                f"the files' names give the splits, and not the column {column!r}. To use that, "
                f"give --split-column {column!r}."
            )


def _doubt_count(names: Sequence[str]) -> Iterator[str]:
    present = defaultdict(set)
    for found in filter(None, map(_SHARD.match, names)):
        present[found[1], int(found[3])].add(int(found[2]))
    for (prefix, total), numbers in present.items():
        if len(numbers) < total:
            yield (
                f"the names of {prefix!r} say that there are {total:,} files, and {len(numbers):,} "
                "are read. If you meant them all, fetch the others or widen the glob."
            )
