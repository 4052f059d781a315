"""Local paths and object-store URLs, handled alike."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)

PathLike = str | os.PathLike[str]


def scheme(path: str) -> str:
    """Returns "gs" for gs://bucket/key, and "" for a local path."""
    found = _SCHEME.match(path)
    return found[1].lower() if found else ""


def absolute(path: PathLike) -> str:
    """Returns a path that means the same in any process, with no trailing slash."""
    text = os.fspath(path).removeprefix("file://")
    return text.rstrip("/") if scheme(text) else os.path.abspath(os.path.expanduser(text))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def name(path: str) -> str:
    return path.rpartition("/")[2]


def shared_start(parted: Iterable[Sequence[str]]) -> list[str]:
    """The names with which all of some paths begin. Each path is given as its names."""
    levels = zip(*parted, strict=False)
    return [names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels)]


def shared_folder(one: str, other: str) -> str:
    """The deepest that holds both files, with its slash. It may be empty."""
    return "".join(f"{part}/" for part in shared_start(p.split("/")[:-1] for p in (one, other)))


def stays_inside(relative: str) -> bool:
    """Whether a relative path names something below the folder that it is joined to."""
    parts = relative.split("/")
    return not ({"", ".", ".."} & set(parts) or "\\" in relative or "\0" in relative)
