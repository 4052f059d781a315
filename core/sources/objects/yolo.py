"""YOLO: a text file of fractions for each image, and perhaps a data.yaml for the rest."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from shardmill.errors import DataError, UsageError
from shardmill.features.targets import to_edges
from shardmill.images.instances import Instance, Keypoint
from shardmill.sources.folders.naming import split_name
from shardmill.sources.labels.classes import given_classes
from shardmill.sources.locate import is_hidden
from shardmill.sources.numbers import whole_number
from shardmill.sources.objects.documents import opening
from shardmill.sources.objects.gathering import Drawn
from shardmill.sources.objects.sidecars import Format, Sighting
from shardmill.sources.source import Category
from shardmill.sources.splitting import SPLITS
from shardmill.storage import paths, storage_for
from shardmill.tables.table import Remarks
from shardmill.tables.text import read_text
from shardmill.wording import excerpt, quoted

SETTINGS_FILE = re.compile(r"(?i)\.ya?ml$")
_NAMES_FILE = re.compile(r"(?i)/(classes\.txt|[^/]*\.names|_darknet\.labels)$")
_LOOKED_AT = 1 << 16
_NOTHING = ("null", "~", "None")
_SETTINGS_MARK = re.compile(rb"(?m)^[\"']?(names|nc)[\"']?\s*:")


@dataclass
class _Schema:
    """What a file's numbers mean. With no `names`, a class is called by its number."""

    names: dict[int, str] = field(default_factory=dict)
    origin: str = ""
    keypoint_shape: tuple[int, int] | None = None
    keypoint_names: Mapping[int, Sequence[str]] = field(default_factory=dict)
    used: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class Yolo(Format):
    schema: _Schema = field(default_factory=_Schema)

    name = "YOLO"
    extension = ".txt"
    mark = re.compile(rb"\A\s*\d+(\.0*)?([ \t,]+[-+.\d][-+.\deE]*){4}")
    unannotated = "background"

    def read(self, images: Sequence[str], files: Sequence[str]) -> None:
        candidates = (file for file in files if SETTINGS_FILE.search(file))
        settings = [each for each in candidates if _SETTINGS_MARK.search(opening(each, _LOOKED_AT))]
        usual = [each for each in settings if paths.name(each) == "data.yaml"]
        if len(settings := usual or settings) > 1:
            raise UsageError(
                f"{self.source.location} has several YOLO settings: "
                f"{quoted([*map(self.tree.name_of, settings)])}. Give the one to use as SOURCE."
            )
        keys = self._settings(settings[0]) if settings else {}
        if settings:
            self.remarks.notes.append(f"{self.source.location}: read {paths.name(settings[0])}")
        if keys.keys() & SPLITS.keys() and not self.source.split:
            self._read_splits(settings[0], keys, images)
        else:
            self._find_names(files)
            super().read(images, [file for file in files if not _NAMES_FILE.search(file)])

    def read_settings(self, location: str) -> None:
        """Reads a data.yaml, and what it names. Its `download` is never looked at."""
        if not (keys := self._settings(location)).keys() & SPLITS.keys():
            raise UsageError(
                f"{location} has no `train`. If it is YOLO's, give its folder as SOURCE; if it is "
                "a spec, give it with --spec."
            )
        self._read_splits(location, keys, ())

    def _read_splits(self, location: str, keys: Mapping[str, Any], images: Sequence[str]) -> None:
        splits: dict[str, list[str]] = defaultdict(list)
        files: set[str] = set()
        taken: dict[str, str] = {}
        for key in (key for key in keys if key in SPLITS and keys[key]):
            split = SPLITS[key]
            for entry in keys[key] if isinstance(keys[key], list) else [keys[key]]:
                if (place := self._resolve(location, keys.get("path"), split, str(entry))) is None:
                    continue
                if place in taken:
                    self.remarks.warnings.append(
                        f"{location} gives {taken[place]} and {split} the same images, at {place}, "
                        f"so they are in {taken[place]} alone. Fix {entry!r}; or remove it, and "
                        "give --splits."
                    )
                    continue
                taken[place] = split
                found, labels = self._images_at(place, paths.parent(location))
                if not found:
                    self.remarks.warnings.append(
                        f"{location}: {place} has no image for {split}. Fill it, or remove {key}."
                    )
                files.update(labels)
                for image in found:
                    splits[image] += [split] * (split not in splits[image])
        if not splits:
            raise DataError(f"{location} names no images. Give it a `train` folder that has some.")
        self._find_names(sorted(files))
        if others := [self.tree.name_of(image) for image in images if image not in splits]:
            self.remarks.notes.append(f"{location} leaves out {quoted(others, 3)}")
        self.read_pairs(splits, sorted(file for file in files if not _NAMES_FILE.search(file)))

    def parse(self, text: bytes, drawn: Drawn) -> Sighting:
        drawn.is_relative, seen, schema = True, set(), self.schema
        for number, line in enumerate(text.decode().split("\n"), 1):
            if not (words := line.split()):
                continue
            place, label = f"line {number}", whole_number(words[0])
            name = schema.names.get(label, "") if schema.names and label is not None else str(label)
            try:
                numbers = _numbers(label, words, line)
                assert label is not None
                if not name:
                    problem = f"the class {label} is not in {schema.origin}; add it there"
                    drawn.add_bad(place, problem, reason="bad_label")
                elif (label, numbers) in seen:
                    drawn.add_omitted(place, name, "repeated")
                else:
                    drawn.add(place, name, self._instance(label, numbers))
                    schema.used.add(label)
                seen.add((label, numbers))
            except ValueError as error:
                drawn.add_bad(place, str(error))
        return Sighting(drawn)

    def read_pairs(self, splits: Mapping[str, Sequence[str]], files: Sequence[str]) -> None:
        schema = self.schema
        if schema.keypoint_shape:
            for label in schema.names or [0]:
                self.gathering.name_keypoints(self._points(label, schema.keypoint_shape[0]))
        super().read_pairs(splits, files)
        self.gathering.categories += [
            Category(name, number, number in schema.used) for number, name in schema.names.items()
        ]
        if not schema.names:
            self.remarks.notes.append(
                f"{self.source.location}: nothing names its classes, so each is called by its "
                "number; --classes names them"
            )

    def _instance(self, label: int, numbers: tuple[float, ...]) -> Instance:
        shape = self.schema.keypoint_shape or self._guess_shape(numbers[4:])
        if len(numbers) == 4:
            return Instance(to_edges("center_xywh", *numbers))
        if shape and len(numbers) == 4 + shape[0] * shape[1]:
            names = self._points(label, shape[0])
            self.gathering.name_keypoints(names)
            points = dict(_keypoints(names, numbers[4:], shape[1]))
            return Instance(to_edges("center_xywh", *numbers[:4]), keypoints=points)
        if not shape and len(numbers) >= 6 and len(numbers) % 2 == 0:
            return Instance(polygons=[numbers])
        wanted = f"{5 + shape[0] * shape[1]} for kpt_shape {list(shape)}" if shape else ""
        raise ValueError(
            f"it has {len(numbers) + 1} numbers; give 5 for a box, or "
            + (wanted or "a class and pairs for a polygon (a prediction's confidence must go)")
        )

    def _guess_shape(self, rest: Sequence[float]) -> tuple[int, int] | None:
        """With no kpt_shape, a line is a pose if it can be no polygon, or the spec asks for one."""
        is_wanted = "keypoints" in self.gathering.wants
        has_flags = rest and len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1, 2}
        if has_flags and (is_wanted or len(rest) % 2 or 2 in rest[2::3]):
            return len(rest) // 3, 3
        return None

    def _points(self, label: int, count: int) -> Sequence[str]:
        names = self.schema.keypoint_names.get(label, ())
        return names if len(set(names)) == count else list(map(str, range(count)))

    def _text(self, location: str) -> str:
        return read_text(location, self.source.spec.encoding, self.remarks, head=False).decode()

    def _find_names(self, files: Sequence[str]) -> None:
        """Takes labelImg's classes.txt or Darknet's names, or else --classes, from 0."""
        if self.schema.names:
            return
        lists = {
            tuple(map(str.strip, self._text(file).strip().split("\n"))): file
            for file in files
            if _NAMES_FILE.search(file)
        }
        if len(lists) > 1:
            raise DataError(
                f"{self.source.location} has lists of classes that differ: "
                f"{quoted([*map(self.tree.name_of, lists.values())])}. Make them agree."
            )
        for names, file in lists.items():
            self.schema.names, self.schema.origin = dict(enumerate(names)), self.tree.name_of(file)
        if not lists and (given := given_classes(self.source.spec, Remarks())):
            # A label map counts from 1, where YOLO's files count from 0.
            start = 1 if str(self.source.spec.classes).endswith(".pbtxt") else 0
            self.schema.names = {number - start: name for name, number in given.items()}
            self.schema.origin = "--classes"

    def _settings(self, location: str) -> dict[str, Any]:
        try:
            # Every value stays text, or a class called "no" would be false.
            keys = yaml.load(self._text(location), yaml.BaseLoader)
            given = keys.items() if isinstance(keys, dict) else ()
            keys = {key.lower(): value for key, value in given if value not in _NOTHING}
            self._take_schema(keys, location)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            place = f"{location}, line {mark.line + 1}" if mark else location
            raise DataError(f"{place}: {getattr(error, 'problem', error)}. Fix it.") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise DataError(
                f"{location}: its names, nc, kpt_shape or kpt_names cannot be read ({error}). "
                "Write them as in `names: [cat, dog]`, `nc: 2` and `kpt_shape: [17, 3]`."
            ) from None
        return keys

    def _take_schema(self, keys: Mapping[str, Any], location: str) -> None:
        schema, names = self.schema, keys.get("names") or []
        if isinstance(names, str):
            raise ValueError(f"names is {names!r}")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        schema.names = {int(number): name.strip() for number, name in pairs}
        schema.origin = f"the names of {paths.name(location)}"
        if isinstance(names, list) and names and int(keys.get("nc") or len(names)) != len(names):
            self.remarks.warnings.append(
                f"{location} has nc: {keys['nc']}, and {len(names)} names. If one is missing, "
                "those after it are off by one. Make them agree."
            )
        if shape := keys.get("kpt_shape"):
            count, numbers = map(int, shape)
            if not 0 < count < 10_000 or numbers not in (2, 3):
                raise ValueError(f"kpt_shape is {shape}")
            schema.keypoint_shape = count, numbers
        named = keys.get("kpt_names") or {}
        by_class = named if isinstance(named, dict) else dict.fromkeys(schema.names or [0], named)
        schema.keypoint_names = {int(n): [name.strip() for name in by_class[n]] for n in by_class}

    def _resolve(self, location: str, root: Any, split: str, entry: str) -> str | None:
        home, entry = paths.parent(location), entry.replace("\\", "/").rstrip("/")
        tried = list(dict.fromkeys(_candidates(home, str(root or ".").replace("\\", "/"), entry)))
        storage = storage_for(home)
        if found := next((p for p in tried if storage.is_folder(p) or storage.stat(p)), None):
            return found
        fault = f"{location}: {split} is {entry!r}, and there is no {quoted(tried, 3)}."
        if split == "train":
            raise DataError(f"{fault} Give a path from the folder of that file.")
        self.remarks.warnings.append(f"{fault} So there is no {split}. Fix or remove that line.")
        return None

    def _images_at(self, place: str, home: str) -> tuple[list[str], list[str]]:
        """The images in a folder or in a list of paths, and the text files that go with them."""
        storage = storage_for(place)
        if storage.stat(place):
            lines = filter(None, map(str.strip, self._text(place).split("\n")))
            images = [_listed(line, (paths.parent(place), home)) for line in lines]
            if images and not any(map(storage.stat, images)):
                raise DataError(
                    f"{place} lists no image that is there. The first would be {images[0]}. Give "
                    "paths from the folder of that list."
                )
            beside = [f"{image.rpartition('.')[0]}.txt" for image in images]
            wanted = {*beside, *map(_in_labels, beside)}
            folders = {paths.parent(file) for file in wanted}
            found = (f"{folder}/{name}" for folder in folders for name in storage.children(folder))
            return images, [file for file in found if file in wanted]
        folders = {place, _in_labels(place + "/")[:-1]}
        files = [f"{f}/{n}" for f in folders for n in self.source.files_in(f) if not is_hidden(n)]
        images = [f for f in files if self.source.names.is_image(f) and f.startswith(place + "/")]
        return sorted(images), [file for file in files if file.lower().endswith(".txt")]


def _numbers(label: int | None, words: Sequence[str], line: str) -> tuple[float, ...]:
    try:
        if label is not None and label >= 0:
            return tuple(map(float, words[1:]))
    except ValueError:
        pass
    raise ValueError(
        f"it is {excerpt(line.strip())}; give a class's number from 0 and then fractions such as "
        "0.25, with spaces between"
    )


def _keypoints(
    names: Sequence[str], numbers: Sequence[float], each: int
) -> Iterator[tuple[str, Keypoint]]:
    for at, name in enumerate(names):
        x, y, *flag = numbers[at * each : (at + 1) * each]
        if flag and flag[0] not in (0, 1, 2):
            raise ValueError(f"a keypoint's visibility is {flag[0]:g}; give 0, 1 or 2")
        if visibility := int(flag[0]) if flag else 2 * (min(x, y) >= 0 and max(x, y) > 0):
            yield name, (x, y, visibility)


def _in_labels(path: str) -> str:
    return "/labels/".join(path.rsplit("/images/", 1))


def _candidates(home: str, root: str, entry: str) -> list[str]:
    """Exports seldom have paths that resolve as they are written, so their endings are tried too.

    An ending keeps the split's name, or every split could come to the same `images`.
    """
    written = [_joined(home, root, entry), _joined(home, entry)]
    parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
    last = max((at for at, part in enumerate(parts) if split_name(part)), default=len(parts) - 1)
    endings = [paths.join(home, *parts[at:]) for at in range(last + 1)]
    # Roboflow writes ../train for a folder beside the file.
    return [*endings[: ".." in entry], *written, *endings]


def _joined(home: str, *names: str) -> str:
    scheme = f"{paths.scheme(home)}://" if paths.scheme(home) else ""
    return scheme + posixpath.normpath(posixpath.join(home.removeprefix(scheme), *names))


def _listed(line: str, homes: Sequence[str]) -> str:
    """The path in a list of images, which may start anywhere above the list."""
    line = line.replace("\\", "/")
    tried = [each for home in dict.fromkeys(homes) for each in _candidates(home, ".", line)]
    return next((path for path in tried if storage_for(path).stat(path)), tried[0])
