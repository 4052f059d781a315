"""Finds out what the tables in a folder of images say about them, from a sample of their rows."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.sources.folders.naming import split_name
from shardmill.sources.locate import as_paths, folders_of, stems_of
from shardmill.sources.splitting import SPLITS
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.table import Remarks, Table
from shardmill.tables.text import read_text
from shardmill.wording import flag_with

TABLE_NAME = r"(?i)\.(csv|tsv|txt|lst|jsonl?|xml|parquet|xlsx?|mat)(\.gz)?$"
_BINARY_TABLE = re.compile(r"(?i)\.(parquet|xlsx?)$")
_DOCUMENT = re.compile(r"(?i)\.(json|xml|mat)(\.gz)?$")
_ANNOTATIONS = re.compile(r"(?i)anno|instances|captions|keypoints|truth|labels?\.mat")
_BOXES = re.compile(r"(?i)(^|[-_ ])b?box(es)?[-_. ]")
_CELL = re.compile(r'[^,;|\t"<>]+')
_MOST_TABLES = 20
_MOST_LINES = 200
_MOST_CHARACTERS_A_LINE = 1 << 18

Row = list[str]


class LabelTable(NamedTuple):
    """`roots` are the folders in which its paths start, as far as is known."""

    roots: set[str]
    is_multi_hot: bool = False


class Tables(NamedTuple):
    labels: dict[str, LabelTable]
    annotations: list[str]
    split_lists: list[str]


class _Mention(NamedTuple):
    """A row that names an image. `root` is where its path starts, and `rest` is what it says."""

    image: str
    label: str
    root: str
    rest: Row
    has_extension: bool


def sort_tables(folder: str, listing: Table, files: Sequence[str]) -> Tables:
    """Leaves out those that name no images, and those that only repeat what the folders say."""
    nearest = sorted(files, key=lambda file: file.count("/"))[:_MOST_TABLES]
    samples = {file: _sample(paths.join(folder, file)) for file in nearest}
    named = _images_named(listing, (cell for rows in samples.values() for r in rows for cell in r))
    found = Tables({}, [], [])
    for file, rows in samples.items():
        mentions = [each for row in rows if (each := _mention(row, named, file))]
        roots = {each.root for each in mentions}
        if _BINARY_TABLE.search(file):
            found.labels[file] = LabelTable(roots)
        elif _DOCUMENT.search(file):
            names_files = any(each.has_extension for each in mentions)
            if names_files and rows[0][0].startswith("["):
                found.labels[file] = LabelTable(roots)
            elif names_files or _ANNOTATIONS.search(file):
                found.annotations.append(file)
        elif not mentions or len(mentions) * 2 < len(rows):
            continue
        elif _BOXES.search(paths.name(file)):
            # Sets for classification, such as Tiny ImageNet, come with boxes as an extra.
            found.annotations.extend([] if mentions[0].label else [file])
        elif _add_to_the_folders(mentions):
            found.labels[file] = LabelTable(roots, all(_is_multi_hot(m.rest) for m in mentions))
        elif _split_in(file) or any(_has_split(each.rest) for each in mentions):
            found.split_lists.append(file)
    return found


def how_to_use(folder: str, listing: Table, tables: Mapping[str, LabelTable]) -> str:
    """Says what to type so that the tables give the labels, and the splits stay as they are."""
    homes = _split_homes(listing)
    chosen: dict[str, str] = {}
    for file, (roots, _) in tables.items():
        split = _split_in(min(roots, default=file) if homes else file)
        if len(roots) > 1 or (homes and split not in homes):
            option = flag_with("--join", paths.join(folder, file))
            return f"give {option}, and name its column of labels with --label-column"
        chosen.setdefault(split, file)
    sources = {split: paths.join(folder, each) for split, each in (homes | chosen).items()}
    main = next((split for split in ("train", "") if split in sources), min(sources))
    source = shlex.quote(sources.pop(main))
    options = [flag_with("--source", f"{split}={each}") for split, each in sources.items() if split]
    for file in chosen.values():
        elsewhere = tables[file].roots - {file.rpartition("/")[0]}
        options += [flag_with("--images", paths.join(folder, r).rstrip("/")) for r in elsewhere]
    if main in chosen and tables[chosen[main]].is_multi_hot:
        options.append("--label-type vector")
    return f"give {source} as SOURCE" + (
        f", with {' '.join(dict.fromkeys(options))}" if options else ""
    )


def _sample(path: str) -> list[Row]:
    if _BINARY_TABLE.search(path) or not storage_for(path).stat(path):
        return []
    try:
        lines = read_text(path, None, Remarks(), head=True).decode().split("\n")
    except (DataError, OSError):  # nobody has asked for this file
        return []
    spread = lines[:: len(lines) // _MOST_LINES + 1]
    return [row for line in spread if (row := _cells(line[:_MOST_CHARACTERS_A_LINE]))]


def _cells(line: str) -> Row:
    found = [cell.strip() for cell in _CELL.findall(line.replace("\\", "/"))]
    return found[0].split() if len(found) == 1 else list(filter(None, found))


def _images_named(listing: Table, texts: Iterable[str]) -> dict[str, list[tuple[str, str]]]:
    """Gives the images, with their classes, by those of their names and stems that are in use."""
    images = listing.columns["image"]
    labels = listing.columns.get("label", cells.repeated("", len(images), images.type))
    wanted = as_paths(list({paths.name(text) for text in texts}))
    named = defaultdict(list)
    for names in (pc.replace_substring_regex(images, "(?s)^.*/", ""), stems_of(images)):
        is_wanted = pc.is_in(names, value_set=wanted)
        columns = (each.filter(is_wanted).to_pylist() for each in (names, images, labels))
        for name, image, label in zip(*columns, strict=True):
            named[name].append((image, label))
    return named


def _mention(row: Row, named: Mapping[str, list[tuple[str, str]]], table: str) -> _Mention | None:
    # A whole file name says more than a number that happens to be a file's stem.
    for cell in sorted((c for c in row if paths.name(c) in named), key=lambda c: "." not in c):
        image, label = max(named[paths.name(cell)], key=lambda each: _fit(each, row, cell, table))
        folder, own = image.rpartition("/")[0], cell.removeprefix("./").rpartition("/")[0]
        rest = [each for each in row if each is not cell]
        root = folder.removesuffix(own).rstrip("/")
        return _Mention(image, label, root, rest, paths.name(cell) == paths.name(image))
    return None


def _fit(found: tuple[str, str], row: Row, cell: str, table: str) -> tuple[bool, bool, bool]:
    """Ranks the images that have one name, as numbered ones do in each class or split."""
    folder, own = found[0].rpartition("/")[0], cell.removeprefix("./").rpartition("/")[0]
    return folder.endswith(own), _split_in(folder) == _split_in(table), found[1] in row


def _add_to_the_folders(mentions: Sequence[_Mention]) -> bool:
    """Whether the rows say more than a split, or the class that the folder gives too."""
    said = [(each.label, [c for c in each.rest if not _has_split([c])]) for each in mentions]
    if all(label in rest or not rest for label, rest in said):
        return False
    pairs = {(label, " ".join(rest)) for label, rest in said}
    labels, numbers = (set(each) for each in zip(*pairs, strict=True))
    are_class_numbers = "" not in labels and all(map(str.isdecimal, numbers))
    return not (are_class_numbers and len(pairs) == len(labels) == len(numbers))


def _is_multi_hot(row: Row) -> bool:
    return len(row) > 1 and set(row) <= {"0", "1", "0.0", "1.0"}


def _has_split(row: Row) -> bool:
    return any(cell.casefold() in SPLITS for cell in row)


def _split_in(path: str) -> str:
    return next((each.split for each in map(split_name, path.split("/")) if each), "")


def _split_homes(listing: Table) -> dict[str, str]:
    """Gives each split's own folder."""
    homes: dict[str, str] = {}
    folders = pc.unique(folders_of(listing.columns["image"])) if listing.split_column else None
    for folder in folders.to_pylist() if folders else ():
        parts = folder.split("/")
        if ends := [at + 1 for at, name in enumerate(parts) if split_name(name)]:
            homes.setdefault(_split_in(folder), "/".join(parts[: ends[0]]))
    return homes
