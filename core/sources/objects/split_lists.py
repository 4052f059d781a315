"""The lists of each split's images: VOC's in ImageSets, and Darknet's train.txt and test.txt."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from shardmill.errors import DataError
from shardmill.sources.folders.naming import split_name
from shardmill.sources.objects.gathering import Drawn, Gathering
from shardmill.sources.objects.tree import Tree, file_name
from shardmill.sources.source import Source
from shardmill.storage import paths
from shardmill.tables.table import Remarks
from shardmill.tables.text import read_text
from shardmill.wording import composed, counted, quoted

_IN_IMAGE_SETS = re.compile(r"(?i)(.*)/ImageSets(/Main)?")
_OF_ANOTHER_TASK = re.compile(r"(?i)/ImageSets/(?!Main/)[^/]+/")


class _Listed(NamedTuple):
    """What the lists say.

    Attributes:
        splits: of each image, and so none for one that no list names.
        strays: the list, the line and the split of each that names no image.
    """

    lists: list[str]
    splits: dict[str, list[str]]
    strays: list[tuple[str, str, str]]


def splits_from_lists(
    images: Sequence[str],
    files: Sequence[str],
    annotations: Sequence[str],
    format_name: str,
    gathering: Gathering,
    tree: Tree,
    remarks: Remarks,
) -> dict[str, list[str]] | None:
    """Each image's splits, if `files` have such lists. A line that names no image is a reject."""
    source = gathering.source
    if source.split or not (lists := list(filter(_is_list, files))):
        return None
    if not (found := _read(source, lists, images, remarks)).lists:
        return None
    # An annotation file without an image is a reject already.
    known = {file_name(file).rpartition(".")[0] for file in annotations}
    for file, line, split in found.strays:
        if file_name(line) not in known:
            known.add(file_name(line))
            drawn = Drawn(tree.name_of(file))
            drawn.fail(f"no image is called {line!r}; add it, or remove the line", "", "missing")
            gathering.add(line, "", drawn, split=split)
    remarks.notes.append(
        f"{source.location}: splits from {quoted(sorted(map(paths.name, found.lists)))}"
    )
    # A folder of a split that has no list keeps its images.
    listed = {"", *(split for its in found.splits.values() for split in its)}
    for image, its in found.splits.items():
        if not its and (split := tree.split_of(image)) not in listed:
            its.append(split)
    if unlisted := [tree.name_of(image) for image, its in found.splits.items() if not its]:
        remarks.warnings.append(
            f"{source.location}: left out {counted(len(unlisted), 'image')} that no split's list "
            f"names, such as {unlisted[0]!r}. List them; or to take every image and no lists, "
            f"give the folder of {format_name} files as SOURCE, and --images."
        )
    return found.splits


def _is_list(file: str) -> bool:
    """VOC's CLASS_train.txt is none, and nor are its lists in ImageSets/Layout and the like."""
    return (
        file.lower().endswith(".txt") and bool(_split(file)) and not _OF_ANOTHER_TASK.search(file)
    )


def _read(source: Source, files: Sequence[str], images: Sequence[str], remarks: Remarks) -> _Listed:
    """Outside ImageSets, a file counts only if most of its lines name images."""
    by_stem = defaultdict(list)
    for image in images:
        by_stem[composed(paths.name(image).rpartition(".")[0])].append(image)
    listed = _Listed([], {image: [] for image in images}, [])
    official = [file for file in files if _IN_IMAGE_SETS.fullmatch(paths.parent(file))]
    # trainval counts only for the images that train and val lack.
    for file in sorted(official or files, key=_is_trainval):
        text = read_text(file, source.spec.encoding, remarks, head=False).decode()
        names = (source.names.stem(line.strip()).removesuffix(".xml") for line in text.split("\n"))
        root = _IN_IMAGE_SETS.sub(r"\1", paths.parent(file)) if official else paths.parent(file)
        found = {name: _named(name, root, by_stem) for name in filter(None, names)}
        if not official and sum(map(bool, found.values())) * 2 <= len(found):
            continue
        listed.lists.append(file)
        split = _split(file)
        listed.strays.extend((file, name, split) for name, its in found.items() if not its)
        for its in (listed.splits[image] for each in found.values() for image in each):
            if not ({"train", "val"} if _is_trainval(file) else {split}) & set(its):
                its.append(split)
    if official and not any(listed.splits.values()):
        raise DataError(f"{official[0]} names no image that is there. Fix it, or give --images.")
    return listed


def _split(file: str) -> str:
    named = split_name(paths.name(file)[: -len(".txt")])
    return named.split if named and not named.subject else ""


def _is_trainval(file: str) -> bool:
    return "trainval" in paths.name(file).lower()


def _named(line: str, root: str, by_stem: dict[str, list[str]]) -> list[str]:
    """The images below the list's folder, or else anywhere, whose paths end most like the line."""
    *folders, stem = re.split(r"[/\\]", composed(line))

    def likeness(image: str) -> tuple[bool, list[bool]]:
        own = composed(image).split("/")[-2::-1]
        return image.startswith(root + "/"), [*map(str.__eq__, own, folders[::-1])]

    candidates = by_stem.get(stem, [])
    best = max(map(likeness, candidates), default=None)
    return [image for image in candidates if likeness(image) == best]
