"""What the paths in a download say: the splits, and which annotation file is for which image."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from shardmill.sources.folders.naming import is_container, split_like, split_name
from shardmill.sources.source import Source
from shardmill.storage import paths
from shardmill.wording import composed, words_of

_HOLDS_ANNOTATIONS = re.compile(r"(labels?|annotations?|annots?|anns?|xmls?|jsons?|txts?)")


class Tree:
    """`files` are all of the source's: cars_train is a split only beside the likes of cars_test."""

    def __init__(self, source: Source, files: Iterable[str] = ()) -> None:
        given = (each.rstrip("/").split("/") for each in source.spec.images)
        above_all = "/".join(paths.shared_start(given))
        roots = source.folder, above_all or source.folder, paths.parent(source.folder)
        self._roots = [paths.join(root, "") for root in roots]
        siblings = defaultdict(set)
        for folder in set(map(paths.parent, files)):
            parts = self.name_of(folder + "/").split("/")
            for depth, part in enumerate(parts):
                siblings[*parts[:depth]].add(part)
        self._split_folders = {name for names in siblings.values() for name in split_like(names)}
        self._splits: dict[str, str] = {}
        self._pairs: dict[tuple[tuple[str, ...], ...], Pairs] = {}

    def name_of(self, path: str) -> str:
        """A path from the source's folder, or from that of --images."""
        return path.removeprefix(next(filter(path.startswith, self._roots), ""))

    def split_of(self, path: str) -> str:
        """The split that its innermost folder names, as train2017 and valid do, or ""."""
        folder = self.name_of(path).rpartition("/")[0]
        if folder not in self._splits:
            self._splits[folder] = next(filter(None, map(self._split, folder.split("/")[::-1])), "")
        return self._splits[folder]

    def pair(self, images: Iterable[str], files: Iterable[str]) -> "Pairs":
        """A file's images are those of its stem, in the folder that is most like its own.

        labels/train is like images/train. Failing that, a stem that only one image and one file
        have pairs them.
        """
        # The same files are paired to choose a format, and again to be read.
        if (both := (tuple(images), tuple(files))) not in self._pairs:
            self._pairs[both] = self._paired(*both)
        return self._pairs[both]

    def _paired(self, images: Iterable[str], files: Iterable[str]) -> "Pairs":
        pairs, free, left = Pairs(self), list(images), list(files)
        for place in (str, _telling, None):

            def key(path: str, place: Callable[[str], object] | None = place) -> object:
                folder, _, name = path.rpartition("/")
                return place and place(folder), composed(name.rpartition(".")[0])

            alike, rivals = defaultdict(list), Counter(map(key, left))
            for image in free:
                alike[key(image)].append(image)
            found = {
                file: its
                for file in left
                if len(set(map(paths.parent, its := alike.get(key(file), [])))) == 1
                and rivals[key(file)] == 1
                and (place or pairs.allows(file, its[0]))
            }
            pairs.settle(found)
            taken = {image for each in found.values() for image in each}
            free = [image for image in free if image not in taken]
            left = [file for file in left if file not in found]
        return pairs

    def _split(self, folder: str) -> str:
        named = split_name(folder)
        # CVAT has obj_train_data.
        is_split = named and (set(named.subject) <= {"obj"} or folder in self._split_folders)
        return named.split if named and is_split else ""


class Pairs(dict[str, Sequence[str]]):
    """The images of each file that has any."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._served_by = tree, defaultdict[str, set[str]](set)

    def settle(self, found: dict[str, list[str]]) -> None:
        self.update(found)
        for file, images in found.items():
            self._served_by[paths.parent(images[0])].add(paths.parent(file))

    def allows(self, file: str, image: str) -> bool:
        """A name alone does not pair across splits, nor with a folder whose files lie elsewhere."""
        servers = self._served_by.get(paths.parent(image))
        splits = {self._tree.split_of(file), self._tree.split_of(image)} - {""}
        return len(splits) < 2 and (not servers or paths.parent(file) in servers)


def file_name(path: str) -> str:
    """The last part of a path from any system, in the form in which names are compared."""
    return composed(re.split(r"[/\\]", path)[-1])


@functools.lru_cache(maxsize=1024)
def _telling(folder: str) -> tuple[str, ...]:
    parts = ("".join(words_of(part)) for part in folder.split("/"))
    return tuple(p for p in parts if not (is_container(p) or _HOLDS_ANNOTATIONS.fullmatch(p)))
