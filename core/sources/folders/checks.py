"""Asks whether anyone could have meant the classes and splits that folders give."""

import re
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.sources.folders import naming
from shardmill.sources.folders.naming import Place
from shardmill.sources.locate import folders_of, is_hidden, is_litter, real_folder
from shardmill.sources.source import Part, Source
from shardmill.sources.splitting import SPLIT_COLUMNS, SPLITS
from shardmill.spec import Spec
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.tables.table import Remarks, Table
from shardmill.wording import folded, quoted

_LIST_THEM = "list the classes with --classes"
_MOST_FOLDERS_TO_LIST = 20


def labels_from_folders(spec: Spec) -> bool:
    return spec.label_type != "none" and spec.label_column in ((), ("label",))


def chooses_splits(spec: Spec) -> bool:
    return bool(spec.splits or spec.has_folds or spec.split_column)


def check_classes(
    source: Source, deep: Cells, places: Mapping[str, Place], remarks: Remarks
) -> None:
    """Makes sure that the folders taken for classes are not splits, or a wrapper.

    Args:
        deep: the images whose place `is_deep`.
    """
    folder, spec = source.location, source.spec
    classes = _classes(places)
    if not labels_from_folders(spec):
        remarks.warnings.extend(_pooled_splits(source, places))
        return
    if _is_unclear(places) and _is_unclear(naming.literal_places(places)):
        place = places[deep[0].as_py().rpartition("/")[0]]
        example = paths.join(folder, place.parent + place.label)
        raise DataError(
            f"{folder} is laid out neither as label/file nor as SPLIT/label/file: it holds "
            f"{quoted(deep.to_pylist(), 1)}, and the classes would be {quoted(classes)}. Give the "
            f"folder that holds the classes as SOURCE, such as {example}, and others with "
            "--source, or give --label-type none."
        )
    if spec.classes is not None or set(classes) <= set(source.known_classes):
        return
    if unlikely := naming.unlikely_classes(classes):
        remarks.warnings.append(
            f"{folder}: the classes are the folders {quoted(classes)}, but {quoted(unlikely)} may "
            "only be how the files are arranged. Give the folder that holds the real classes as "
            "SOURCE and other splits with --source, or give --label-type none if there are none. "
            f"If these are meant, {_LIST_THEM}."
        )
    elif len(deep):
        remarks.warnings.append(
            f"{folder}: the classes are the folders {quoted(classes)}, but there are images in "
            f"folders below them: {quoted(deep.to_pylist(), 2)}. If those are the classes, give "
            f"their parent; if not, {_LIST_THEM}."
        )
    elif len(classes) == 1 and not (spec.source or source.known_classes):
        remarks.warnings.append(
            f"{folder}: the only class is the folder {classes[0]!r}. If that just holds the "
            f"images, give --label-type none; if it is meant, {_LIST_THEM}."
        )


def _pooled_splits(source: Source, places: Mapping[str, Place]) -> Iterator[str]:
    if source.split or chooses_splits(source.spec) or any(each.split for each in places.values()):
        return
    if alike := naming.split_like({name for each in places for name in each.split("/")}):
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
            f"{source.location}: {quoted(empty)} holds no images, so it is not a class here. Keras "
            "and torchvision count every folder, and would number the later classes differently. "
            f"To count it too, {_LIST_THEM}; or else delete it."
        )


def split_folders(ids: Cells) -> Cells | None:
    """Gives the split that each relative path lies in, if the paths span several."""
    # Every path must have a split, so the first one rules out most tables.
    first = re.split(r"[/\\]", "".join(ids[:1].to_pylist()))
    if not any(map(naming.split_name, first[:-1])):
        return None
    folders = cells.Distinct(folders_of(pc.replace_substring(ids, "\\", "/")))
    tidy = {each: "/".join(parts) for each, parts in naming.own_endings(folders.values).items()}
    places = naming.places(tidy.values())
    splits = {place.split for place in places.values()}
    if "" in splits or len(splits) < 2:
        return None
    return folders.map(lambda folder: places[tidy[folder]].split, pa.string())


def has_own_splits(table: Table, spec: Spec) -> bool:
    """Whether a column gives the splits, or has a warning of its own because it might."""
    return bool(
        table.split_column or spec.split_column or SPLIT_COLUMNS & set(map(folded, table.names))
    )


def ignored_split_folders(part: Part, spec: Spec) -> Iterator[str]:
    """Yields a warning if a table's paths span the folders of splits, and nothing heeds that."""
    table = part.table
    if not part.image_column or has_own_splits(table, spec) or chooses_splits(spec):
        return
    if (splits := split_folders(part.ids)) is not None:
        yield (
            f"{table.location}: the images are in the folders of the splits "
            f"{quoted(sorted(pc.unique(splits).to_pylist()))}, but all go into train. To keep them "
            "apart, add a column of splits and give --split-column; to pool them, give "
            "--splits train=1."
        )
