"""What a build takes over from the dataset of --splits-from, other than each row's place."""

import dataclasses
from typing import Any

import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.format.info import DatasetInfo
from shardmill.format.published import Published
from shardmill.model.columns import LabelKind
from shardmill.sources.labels.columns import LabelColumns, Labels
from shardmill.sources.labels.reading import read_labels
from shardmill.spec import Spec


def model_dataset(spec: Spec) -> Published:
    assert spec.splits_from
    try:
        return Published.at(spec.splits_from)
    except DataError as error:
        raise UsageError(f"--splits-from: {error}") from None


def with_inherited_splits(spec: Spec) -> Spec:
    """Unless the spec deals rows in a way of its own, new ones are dealt as they were there."""
    if not spec.splits_from:
        return spec
    dataset = model_dataset(spec)
    was = dataset.info.spec
    inherited: dict[str, Any] = {}
    if not spec.folds and spec.val_fold is None:
        inherited["val_fold"] = was["val_fold"]
    if not (spec.splits or spec.folds) and bool(spec.fold_column) == bool(was["fold_column"]):
        inherited |= {"splits": was["splits"], "folds": was["folds"]}
    spec = spec.model_copy(update=inherited)
    _check_folds(spec, dataset)
    return spec


def _check_folds(spec: Spec, dataset: Published) -> None:
    was, place = dataset.info.spec, f"--splits-from {dataset.folder}"
    if was["folds"] and spec.folds != was["folds"] and not spec.fold_column:
        raise UsageError(
            f"{place} has {was['folds']} folds, which its rows keep. Give --folds {was['folds']}, "
            "or leave out --folds and --splits."
        )
    if spec.val_fold is not None and not spec.fold_column:
        in_use = range(spec.folds) if spec.folds else _folds_of(dataset)
        if spec.val_fold not in in_use:
            raise UsageError(f"--val-fold is {spec.val_fold}, and {place} has no such fold.")


def _folds_of(dataset: Published) -> list[int]:
    return list(pc.unique(dataset.records(["fold"])["fold"]).drop_null().to_pylist())


def with_inherited_numbers(labels: Labels, label: LabelColumns, label_type: LabelKind) -> Labels:
    """Reads the labels again if that gives them the dataset's numbers. Other labels keep theirs."""
    info = model_dataset(label.spec).info
    theirs = info.class_numbers
    if not _are_its_labels(labels, label.spec, label_type, info):
        return labels
    if not label.parts.each[0].labels:
        taken = set(theirs.values())
        own = {name: number for name, number in label.known.items() if number not in taken}
        labels = read_labels(dataclasses.replace(label, known=own | theirs), label_type)
    if moved := _numbered_otherwise(labels, info):
        raise UsageError(
            f"The class {moved[0]!r} is {labels.classes[moved[0]]} in the source's records, and "
            f"{theirs[moved[0]]} in --splits-from {label.spec.splits_from}. Build from the images."
        )
    return labels


def _are_its_labels(labels: Labels, spec: Spec, label_type: LabelKind, info: DatasetInfo) -> bool:
    ours, theirs = labels.classes.keys(), info.class_numbers.keys()
    if label_type == "vector":
        return ours == theirs
    # Two columns of numbers have names in common, whatever they mean.
    is_same_column = list(spec.label_column) == info.spec["label_column"]
    return bool(_numbered_otherwise(labels, info) or (is_same_column and ours & theirs))


def _numbered_otherwise(labels: Labels, info: DatasetInfo) -> list[str]:
    theirs = info.class_numbers
    return [name for name, number in labels.classes.items() if theirs.get(name, number) != number]
