"""Tells which files are images, and finds those that a column names.

Plain names cost no look at the storage, and inexact ones one listing for each folder.
"""

import os
import posixpath
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.wording import composed, excerpt, quoted

_IMAGE_FORMATS = "jpe?g|jpe|jfif|png|gif|bmp|webp|tiff?|ppm|pgm|pbm|pnm|avif|heic|heif|jp2|jxl"
# Beside the usual formats, these are mostly depth maps, artwork or a camera's copies.
_RARE_IMAGE = re.compile(r"\.(hif|j2[ck]|jp[fx]|jls|pfm|psd|qoi|pcx|tga)\Z", re.IGNORECASE)
# A decoder may read any file. These are only the ones that mark a table's cell as a path.
_DECODED_FORMATS = (
    r"dcm|dicom|ima|nii|nii\.gz|nrrd|mha|svs|ndpi|czi|nd2|fits?|exr|hdr|pfm|psd|svg"
    "|raw|dng|nef|cr2|cr3|arw|raf|orf|rw2|pef"
)
_DOCUMENT = re.compile(
    r"(\.(txt|md|rst|pdf|docx?|html?|log|ini|cfg|toml|ya?ml|xml|xmp|jsonl?|csv|tsv|parquet|xlsx?"
    r"|ods|db|py|ipynb|sh|md5|sha256)(\.gz)?|(^|/)(readme|licen[cs]e|copying|notice|dicomdir))\Z",
    re.IGNORECASE,
)
# It has a letter, since a DICOM file may be called 1.2.840.5.
_ANY_EXTENSION = re.compile(r"\.[0-9]*[a-z][a-z0-9]*(\.gz)?\Z", re.IGNORECASE)

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_LITTER = re.compile(r"(?i)((^|/)((eh)?thumbs\.db|desktop\.ini|icon\r)|:zone\.identifier)\Z")

_ABSOLUTE = r"^(/|[A-Za-z]:/|[A-Za-z][A-Za-z0-9+.-]+://)"
_STORES = ("gs", "s3")
_PROBES = 200
# Printable ASCII with no part that is empty or starts with a dot.
_PART = r"[ -\-0-9;-\[\]-~][ -.0-9;-\[\]-~]*"


class NoImagesError(UsageError):
    """None of the files that were tried exists."""


class ImageNames:
    """Tells images by their names. `extension` is a pattern for the usual ones."""

    def __init__(self, *, has_decoder: bool, only: str = "") -> None:
        formats = f"{_IMAGE_FORMATS}|{_DECODED_FORMATS}" if has_decoder else _IMAGE_FORMATS
        self.extension = rf"\.(?i:{only or formats})"
        self.plain = rf"^({_PART}/)*{_PART}{self.extension}$"
        self._ending = re.compile(self.extension + r"\Z")
        self._has_decoder = has_decoder

    def has_extension(self, name: str) -> bool:
        return bool(self._ending.search(name))

    def is_image(self, file: str) -> bool:
        return not _DOCUMENT.search(file) if self._has_decoder else self.has_extension(file)

    def is_rare_image(self, file: str) -> bool:
        """Whether it is taken from a folder that has no other images."""
        return bool(_RARE_IMAGE.search(file))

    def stem(self, file: str) -> str:
        """An image's name without its extension. Any other file keeps its name."""
        is_decoded = self._has_decoder and self.is_image(file)
        return (_ANY_EXTENSION if is_decoded else self._ending).sub("", file)


class Search:
    """Looks below `roots` for names that have forward slashes."""

    def __init__(
        self, location: str, roots: Sequence[str], names: ImageNames, roots_given: bool
    ) -> None:
        self.roots = roots
        self.names = names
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
        if not re.match(_ABSOLUTE, name):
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
        if not re.match(_ABSOLUTE, folder):
            return [self._below_roots(folder)]
        own = [[_normalised(folder)]] if self.is_reachable(folder) else []
        # A path from another machine: its longest ending that is a folder here.
        parts = re.sub(_ABSOLUTE, "", folder).split("/")
        endings = (self._below_roots("/".join(parts[at:])) for at in range(len(parts)))
        return [*own, next(filter(None, endings), [])]

    def _below_roots(self, folder: str) -> list[str]:
        found = (_existing_folder(root, folder) for root in self.roots)
        return [place for place in found if place]

    def _files_in(self, folder: str, file: str) -> list[str]:
        if folder not in self._listings:
            self._listings[folder] = _list_by_name(folder, self.names)
        found = self._listings[folder].get(composed(file), [])
        return [paths.join(folder, each) for each in ([file] if file in found else found)]

    def _check_not_merged(self, folder: str, path: str) -> None:
        """Refuses to take two files of another machine, such as a/1.jpg and b/1.jpg, for one."""
        start = re.match(_ABSOLUTE, folder)
        if not start or path.startswith(folder):
            return
        folder = composed(posixpath.normpath(folder))
        # A drive or a scheme, or else the first folder.
        machine = "/".join(folder.split("/")[:2]) if start[0] == "/" else start[0]
        if (other := self._moved.setdefault((machine, path), folder)) != folder:
            raise DataError(
                f"{self._location}: the files called {paths.name(path)!r} in {other!r} and "
                f"{folder!r} would both be {path}. Give --images the folder above both."
            )


def real_folder(path: str) -> str:
    """Follows links. Ends with a slash, so that whatever is inside starts with it."""
    return paths.join(path if paths.scheme(path) or "\0" in path else os.path.realpath(path), "")


def below(folder: str, relative: pa.Array | Cells) -> pa.Array | Cells:
    large = pa.large_string()
    start, nothing = pa.scalar(paths.join(folder, ""), large), pa.scalar("", large)

    def joined(names: pa.Array | Cells) -> pa.Array | Cells:
        return pc.binary_join_element_wise(start, names.cast(large), nothing)

    return joined(relative) if isinstance(relative, pa.Array) else cells.mapped(joined, relative)


def is_hidden(file: str) -> bool:
    return any(part.startswith(".") or part in _SYSTEM_FOLDERS for part in file.split("/"))


def is_litter(file: str) -> bool:
    """Whether a file is one that a system leaves behind, and nobody has put there."""
    return is_hidden(file) or bool(_LITTER.search(file))


def is_utf8(file: str) -> bool:
    return file.isascii() or file.encode(errors="replace").decode() == file


def require_utf8(folder: str, files: Sequence[str]) -> None:
    if odd := [file for file in files if not is_utf8(file)]:
        raise DataError(f"{folder}: some file names are not UTF-8: {quoted(odd)}. Rename them.")


def as_paths(files: Sequence[str]) -> Cells:
    return pa.chunked_array([files], pa.large_string())


def folders_of(files: Cells) -> Cells:
    return pc.replace_substring_regex(files, r"(^|/)[^/]*$", "", max_replacements=1)


def without_extensions(files: Cells) -> Cells:
    return pc.replace_substring_regex(files, r"(?i)\.[0-9]*[a-z][a-z0-9]*(\.gz)?$", "")


def stems_of(files: Cells) -> Cells:
    return without_extensions(pc.replace_substring_regex(files, "(?s)^.*/", ""))


def locate(location: str, given: Cells, searches: Sequence[Search], flag: str) -> Cells:
    """Gives each name's path, or "" for no name, by the first search that finds any file."""
    sample = [_with_slashes(name) for name in cells.spread(given, _PROBES)]
    search = next((each for each in searches if _finds_any(each, sample)), None)
    if sample and search is None:
        raise NoImagesError(
            f"{location}: found none of the {len(sample):,} files tried. For {excerpt(sample[0])}, "
            f"the path was {searches[0].first_place(sample[0])}. Give the folder where the paths "
            f"start with --images{f', or the right column with {flag}' if flag else ''}."
        )
    search = search or searches[0]
    home = _home_of_absolute_names(search, sample)
    return cells.mapped(lambda batch: _locate_chunk(batch.combine_chunks(), search, home), given)


def _locate_chunk(given: pa.Array, search: Search, home: str | None) -> pa.Array:
    pattern = search.names.plain
    plain = cells.matches(given, pattern)
    if plain.all() and len(search.roots) == 1:
        return below(search.roots[0], given)
    tidied = pc.replace_substring_regex(pc.replace_substring(given, "\\", "/"), r"^(\./)+", "")
    plain = cells.matches(tidied, pattern) & (len(search.roots) == 1)
    located = below(search.roots[0], tidied)
    if home:
        rest = pc.utf8_slice_codeunits(tidied, len(home))
        at_home = cells.to_flags(pc.starts_with(tidied, home)) & cells.matches(rest, pattern)
        located = pc.if_else(at_home, tidied.cast(pa.large_string()), located)
        plain |= at_home
    unusual = (_with_slashes(name) for name in given.filter(~plain).to_pylist())
    found = [name and (search.find(name) or search.first_place(name)) for name in unusual]
    return pc.replace_with_mask(located, np.logical_not(plain), pa.array(found, pa.large_string()))


def _with_slashes(name: str) -> str:
    return name.replace("\\", "/").removeprefix("file://")


def _finds_any(search: Search, sample: list[str]) -> bool:
    # Exact names first, since `find` lists whole folders.
    places = (search.first_place(name) for name in sample)
    return any(map(_is_file, places)) or any(map(search.find, sample))


def _is_file(path: str) -> bool:
    return storage_for(path).stat(path) is not None


def _home_of_absolute_names(search: Search, sample: list[str]) -> str | None:
    """Gives a folder below which absolute names are right as they are, if the sample shows one."""
    absolute = [name for name in sample if re.match(_ABSOLUTE, name) and search.is_reachable(name)]
    common = paths.shared_start(name.split("/")[:-1] for name in absolute)
    shared = "".join(f"{part}/" for part in common)
    tidy = search.first_place(shared + "x") == shared + "x" and not shared.endswith("//")
    return shared if len(shared) > 1 and tidy and all(map(_is_file, absolute[::20])) else None


def _list_by_name(folder: str, names: ImageNames) -> dict[str, list[str]]:
    """Gives a folder's files by their names, with and without the extension."""
    listing: dict[str, list[str]] = {}
    for file in storage_for(folder).children(folder):
        name = composed(file)
        for key in {name, names.stem(name)}:
            listing.setdefault(key, []).append(file)
    return listing


def _existing_folder(root: str, relative: str) -> str | None:
    storage = storage_for(root)
    folder = root
    for part in filter(None, relative.split("/")):
        forms = (part, composed(part), unicodedata.normalize("NFD", part))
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
