"""Turns the names in a column into paths. Plain names cost no look at the storage."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import UsageError
from shardmill.sources import names
from shardmill.sources.search import ABSOLUTE, Search
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells
from shardmill.wording import excerpt

_PROBES = 200
# Printable ASCII with an image's extension, and no part that is empty or starts with a dot.
_PART = r"[ -\-0-9;-\[\]-~][ -.0-9;-\[\]-~]*"
_PLAIN = rf"^({_PART}/)*{_PART}{names.IMAGE_EXTENSION}$"


class NoImagesError(UsageError):
    """None of the files that were tried exists."""


def below(folder: str, relative: pa.Array | Cells) -> pa.Array | Cells:
    large = pa.large_string()
    start, nothing = pa.scalar(paths.join(folder, ""), large), pa.scalar("", large)
    return pc.binary_join_element_wise(start, relative.cast(large), nothing)


def locate(location: str, given: Cells, searches: Sequence[Search], flag: str) -> Cells:
    """Gives each name's path, or "" for no name, by the first search that finds any file."""
    sample = [_with_slashes(name) for name in cells.spread(given, _PROBES)]
    search = next((each for each in searches if _finds_any(each, sample)), None)
    if sample and search is None:
        raise NoImagesError(
            f"{location}: found none of the {len(sample):,} files tried. For {excerpt(sample[0])}, "
            f"the path was {searches[0].first_place(sample[0])}. Give the folder where the paths "
            f"start with --images, or the right column with {flag}."
        )
    search = search or searches[0]
    home = _home_of_absolute_names(search, sample)
    located = [_locate_chunk(chunk, search, home) for chunk in given.chunks]
    return pa.chunked_array(located, pa.large_string())


def _locate_chunk(given: pa.Array, search: Search, home: str | None) -> pa.Array:
    plain = cells.matches(given, _PLAIN)
    if plain.all() and len(search.roots) == 1:
        return below(search.roots[0], given)
    tidied = pc.replace_substring_regex(pc.replace_substring(given, "\\", "/"), r"^(\./)+", "")
    plain = cells.matches(tidied, _PLAIN) & (len(search.roots) == 1)
    located = below(search.roots[0], tidied)
    if home:
        rest = pc.utf8_slice_codeunits(tidied, len(home))
        at_home = cells.to_flags(pc.starts_with(tidied, home)) & cells.matches(rest, _PLAIN)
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
    absolute = [name for name in sample if re.match(ABSOLUTE, name) and search.is_reachable(name)]
    folders = zip(*(name.split("/")[:-1] for name in absolute), strict=False)
    common = itertools.takewhile(lambda parts: len(set(parts)) == 1, folders)
    shared = "".join(f"{parts[0]}/" for parts in common)
    tidy = search.first_place(shared + "x") == shared + "x" and not shared.endswith("//")
    return shared if len(shared) > 1 and tidy and all(map(_is_file, absolute[::20])) else None
