"""Chooses the shards that a reader asked for."""

import re

from shardmill.errors import UsageError, suggest
from shardmill.format.info import DatasetInfo
from shardmill.wording import first_few


def select_splits(info: DatasetInfo, split: str, fold: int | None = None) -> list[str]:
    """With `fold`, "val" is that fold, and "train" is the others and any train-only rows."""
    folds = [name for name in info.splits if re.fullmatch(r"fold\d+", name)]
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
