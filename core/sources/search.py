"""Finds the file that an inexact name means, with one listing for each folder."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Sequence

from shardmill.errors import DataError
from shardmill.sources import names
from shardmill.storage import paths, storage_for
from shardmill.wording import quoted

ABSOLUTE = r"^(/|[A-Za-z]:/|[A-Za-z][A-Za-z0-9+.-]+://)"
_STORES = ("gs", "s3")


class Search:
    """Looks below `roots` for names that have forward slashes."""

    def __init__(self, location: str, roots: Sequence[str], *, roots_given: bool) -> None:
        self.roots = roots
        self._location = location
        self._roots_given = roots_given
        self._places: dict[str, list[list[str]]] = {}
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._moved: dict[tuple[str, str], str] = {}

    def is_reachable(self, name: str) -> bool:
        """Whether an absolute name can be tried as it is."""
        if not paths.scheme(name):
            return name.startswith("/")
        # With --images, a URL elsewhere says only where the files once were.
        inside = name.startswith(tuple(paths.join(root, "") for root in self.roots))
        return inside or (paths.scheme(name) in _STORES and not self._roots_given)

    def first_place(self, name: str) -> str:
        if not re.match(ABSOLUTE, name):
            return _normalised(paths.join(self.roots[0], name))
        if self.is_reachable(name):
            return _normalised(name)
        return paths.join(self.roots[0], paths.name(name))

    def find(self, name: str) -> str | None:
        folder, slash, file = name.rpartition("/")
        folder += slash
        if folder not in self._places:
            self._places[folder] = self._folders_for(folder)
        for places in self._places[folder]:
            found = sorted({path for place in places for path in self._files_in(place, file)})
            if len(found) > 1:
                raise DataError(
                    f"{self._location}: {name!r} matches several files: {quoted(found)}. Give "
                    "fewer --images folders, or say more of the path with --image-template."
                )
            if found:
                self._check_not_merged(folder, found[0])
                return found[0]
        return None

    def _folders_for(self, folder: str) -> list[list[str]]:
        """Gives sets of folders. A set is searched only if those before it have no match."""
        if not re.match(ABSOLUTE, folder):
            return [self._below_roots(folder)]
        own = [[_normalised(folder)]] if self.is_reachable(folder) else []
        # A path from another machine: its longest ending that is a folder here.
        parts = re.sub(ABSOLUTE, "", folder).split("/")
        endings = (self._below_roots("/".join(parts[at:])) for at in range(len(parts)))
        return [*own, next(filter(None, endings), [])]

    def _below_roots(self, folder: str) -> list[str]:
        found = (_existing_folder(root, folder) for root in self.roots)
        return [place for place in found if place]

    def _files_in(self, folder: str, file: str) -> list[str]:
        if folder not in self._listings:
            self._listings[folder] = _list_by_name(folder)
        found = self._listings[folder].get(names.composed(file), [])
        return [paths.join(folder, each) for each in ([file] if file in found else found)]

    def _check_not_merged(self, folder: str, path: str) -> None:
        """Refuses to take two files of another machine, such as a/1.jpg and b/1.jpg, for one."""
        start = re.match(ABSOLUTE, folder)
        if not start or path.startswith(folder):
            return
        folder = names.composed(posixpath.normpath(folder))
        # A drive or a scheme, or else the first folder.
        machine = "/".join(folder.split("/")[:2]) if start[0] == "/" else start[0]
        if (other := self._moved.setdefault((machine, path), folder)) != folder:
            raise DataError(
                f"{self._location}: the files called {paths.name(path)!r} in {other!r} and "
                f"{folder!r} would both be {path}. Give --images the folder above both."
            )


def _list_by_name(folder: str) -> dict[str, list[str]]:
    """Gives a folder's files by their names, with and without the extension."""
    listing: dict[str, list[str]] = {}
    for file in storage_for(folder).children(folder):
        name = names.composed(file)
        for key in {name, names.without_image_extension(name)}:
            listing.setdefault(key, []).append(file)
    return listing


def _existing_folder(root: str, relative: str) -> str | None:
    storage = storage_for(root)
    folder = root
    for part in filter(None, relative.split("/")):
        forms = (part, names.composed(part), unicodedata.normalize("NFD", part))
        tried = (_normalised(paths.join(folder, form)) for form in dict.fromkeys(forms))
        if (found := next(filter(storage.is_folder, tried), None)) is None:
            return None
        folder = found
    return folder


def _normalised(path: str) -> str:
    if scheme := paths.scheme(path):
        return f"{scheme}://{posixpath.normpath(path[len(scheme) + 3 :])}"
    plain = posixpath.normpath("/" + path.lstrip("/"))
    # After a link, ".." leads to the parent of the link's target.
    if "/.." in path and "\0" not in path and os.path.realpath(path) != os.path.realpath(plain):
        return os.path.realpath(path)
    return plain
