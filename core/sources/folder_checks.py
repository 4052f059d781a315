"""Asks whether anyone could have meant the classes and splits that folders give."""

import dataclasses
import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.sources import folder_names
from shardmill.sources.folder_names import UNLABELLED_SPLITS, Place
from shardmill.sources.locate import folders_of, is_hidden, is_litter, real_folder
from shardmill.sources.manifest import Manifest
from shardmill.sources.source import Part, Source
from shardmill.sources.splitting import SPLIT_COLUMNS, SPLITS
from shardmill.spec import Spec
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks, Table
from shardmill.wording import counted, first_few, folded, quoted

_LIST_THEM = "list the classes with --classes"
_MOST_FOLDERS_TO_LIST = 20
_MOST_HINTS = 5


def labels_from_folders(spec: Spec) -> bool:
    return spec.label_type != "none" and spec.label_column in ((), ("label",))


def chooses_splits(spec: Spec) -> bool:
    return bool(spec.splits or spec.has_folds or spec.split_column)


def check_classes(
    source: Source, images: Sequence[str], places: Mapping[str, Place], remarks: Remarks
) -> None:
    """Makes sure that the folders taken for classes are not splits, or a wrapper."""
    folder, spec = source.location, source.spec
    classes = _classes(places)
    if not labels_from_folders(spec):
        remarks.warnings.extend(_pooled_splits(source, places))
        return
    deep = [file for file in images if places[file.rpartition("/")[0]].is_deep]
    if _is_unclear(places) and _is_unclear(folder_names.literal_places(places)):
        place = places[deep[0].rpartition("/")[0]]
        example = paths.join(folder, place.parent + place.label)
        raise DataError(
            f"{folder} is laid out neither as label/file nor as SPLIT/label/file: it holds "
            f"{quoted(deep, 1)}, and the classes would be {quoted(classes)}. Give the folder that "
            f"holds the classes as SOURCE, such as {example}, and others with --source, or give "
            "--label-type none."
        )
    if spec.classes is not None or set(classes) <= set(source.known_classes):
        return
    if unlikely := folder_names.unlikely_classes(classes):
        remarks.warnings.append(
            f"{folder}: the classes are the folders {quoted(classes)}, but {quoted(unlikely)} may "
            "only be how the files are arranged. Give the folder that holds the real classes as "
            "SOURCE and other splits with --source, or give --label-type none if there are none. "
            f"If these are meant, {_LIST_THEM}."
        )
    elif deep:
        remarks.warnings.append(
            f"{folder}: the classes are the folders {quoted(classes)}, but images lie in further "
            f"folders below them: {quoted(deep, 2)}. If those are the classes, give their parent; "
            f"if not, {_LIST_THEM}."
        )
    elif len(classes) == 1 and not (spec.source or source.known_classes):
        remarks.warnings.append(
            f"{folder}: the only class is the folder {classes[0]!r}. If that just holds the "
            f"images, give --label-type none; if it is meant, {_LIST_THEM}."
        )


def _pooled_splits(source: Source, places: Mapping[str, Place]) -> Iterator[str]:
    if source.split or chooses_splits(source.spec) or any(each.split for each in places.values()):
        return
    if alike := folder_names.split_like({name for each in places for name in each.split("/")}):
        yield (
            f"{source.location}: the folders {quoted(alike)} look like splits, but all go into "
            "train. Give the one for training as SOURCE and others with --source, or pool them "
            "with --splits train=1."
        )


def _classes(places: Mapping[str, Place]) -> list[str]:
    return sorted({place.label for place in places.values()} - {""})


def _is_unclear(places: Mapping[str, Place]) -> bool:
    classes = _classes(places)
    is_odd = len(classes) == 1 or any(name.casefold() in SPLITS for name in classes)
    return is_odd and any(place.is_deep for place in places.values())


def warn_of_empty_classes(source: Source, places: Mapping[str, Place], remarks: Remarks) -> None:
    """A folder with files of any other kind, such as annotations, was never meant as a class."""
    spec = source.spec
    if spec.classes is not None or not labels_from_folders(spec):
        return
    parents = sorted({place.parent for place in places.values() if place.label})
    classes = {*_classes(places), *source.known_classes}
    storage, own = storage_for(source.location), real_folder(source.location)
    used = (*source.exclude, *filter(None, [spec.masks]), *spec.source.values())
    taken = [own, *map(real_folder, used)]
    unused = [
        f"{parent}{name}/"
        for parent in parents[:_MOST_FOLDERS_TO_LIST]
        for name in sorted(storage.subfolders(own + parent))
        if not (name in classes or is_hidden(name))
        and not any(each.startswith(real_folder(own + parent + name)) for each in taken)
    ]
    empty = [each[:-1] for each in unused if all(map(is_litter, storage.walk(own + each)))]
    if empty:
        remarks.warnings.append(
            f"{source.location}: {quoted(empty)} holds no images, so it is no class here. Keras "
            "and torchvision count every folder, and would number the classes after it otherwise. "
            f"To count it too, {_LIST_THEM}; or else delete it."
        )


def with_splits_compared(source: Source, main: Part, manifest: Manifest) -> Manifest:
    """Looks at the rows of SOURCE and of the further sources together."""
    remarks = Remarks()
    if source.folder != source.location:
        remarks.warnings.extend(_ignored_split_folders(main, source.spec))
    elif manifest.classes and manifest.rows["split"].null_count < len(manifest.rows):
        _compare_splits(source, manifest, remarks)
    notes, warnings = (*manifest.notes, *remarks.notes), (*manifest.warnings, *remarks.warnings)
    return dataclasses.replace(manifest, notes=notes, warnings=warnings)


def _compare_splits(source: Source, manifest: Manifest, remarks: Remarks) -> None:
    spec, found = source.spec, _labels_by_split(manifest)
    trained = found.get("train", set())
    if trained and manifest.label_type == "class" and spec.classes is None:
        for split, labels in sorted(found.items()):
            if untrained := sorted(labels - trained - set(source.known_classes)):
                remarks.warnings.append(_untrained(split, untrained, trained))
    # A split that is given with --source has had its note.
    unlabelled = [split for split, labels in found.items() if not (labels or split in spec.source)]
    for split in sorted(unlabelled) if any(found.values()) else ():
        text = f"{source.location}: the split {split!r} is unlabelled"
        if split in UNLABELLED_SPLITS or spec.label_type:
            remarks.notes.append(text)
        else:
            remarks.warnings.append(
                f"{text}, so its label is -1. Sort its images into class folders, or give a table "
                "of their labels with --source. If that is meant, give --label-type class."
            )


def _labels_by_split(manifest: Manifest) -> dict[str, set[str]]:
    """Of labels that are no classes, only tells whether a split has any."""
    rows = manifest.rows
    names = rows["label_name"]
    labels = (
        names if manifest.label_type == "class" else pc.if_else(pc.is_valid(names), "any", None)
    )
    pairs = pa.table({"split": pc.fill_null(rows["split"], "train"), "label": labels})
    usable = pairs.filter(pc.is_null(rows["reason"]))
    found: dict[str, set[str]] = {}
    for row in usable.group_by(["split", "label"], use_threads=False).aggregate([]).to_pylist():
        found.setdefault(row["split"], set()).update(filter(None, [row["label"]]))
    return found


def _untrained(split: str, names: Sequence[str], trained: Collection[str]) -> str:
    spelled = {folded(name): name for name in sorted(trained)}

    def with_hint(name: str) -> str:
        near = difflib.get_close_matches(folded(name), spelled, n=1, cutoff=0.8)
        return f"{name!r} (train has {spelled[near[0]]!r})" if near else repr(name)

    shown = first_few([*map(with_hint, names[:_MOST_HINTS]), *names[_MOST_HINTS:]], _MOST_HINTS)
    return (
        f"The split {split!r} has {counted(len(names), 'class', 'classes')} that train lacks: "
        f"{shown}. Each takes a number, which can shift those of the others. Name the folders as "
        f"in train or, if they are meant, {_LIST_THEM}."
    )


def split_folders(ids: Cells) -> Cells | None:
    """Gives the split that each relative path lies in, if the paths span several."""
    # Every path must have a split, so the first one rules out most tables.
    first = re.split(r"[/\\]", "".join(ids[:1].to_pylist()))
    if not any(map(folder_names.split_name, first[:-1])):
        return None
    folders = cells.Distinct(folders_of(pc.replace_substring(ids, "\\", "/")))
    tidy = {
        each: "/".join(parts) for each, parts in folder_names.own_endings(folders.values).items()
    }
    places = folder_names.places(tidy.values())
    splits = {place.split for place in places.values()}
    if "" in splits or len(splits) < 2:
        return None
    return folders.map(lambda folder: places[tidy[folder]].split, pa.string())


def has_own_splits(table: Table, spec: Spec) -> bool:
    """Whether a column gives the splits, or has a warning of its own because it might."""
    return bool(
        table.split_column or spec.split_column or SPLIT_COLUMNS & set(map(folded, table.names))
    )


def _ignored_split_folders(part: Part, spec: Spec) -> Iterator[str]:
    table = part.table
    if not part.image_column or has_own_splits(table, spec) or chooses_splits(spec):
        return
    if (splits := split_folders(part.ids)) is not None:
        yield (
            f"{table.location}: the images lie in the folders of the splits "
            f"{quoted(sorted(pc.unique(splits).to_pylist()))}, but all go into train. To keep them "
            "apart, add a column of splits and give --split-column; to pool them, give "
            "--splits train=1."
        )
