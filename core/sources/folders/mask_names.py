"""Tells masks from images, and which belongs to which, by their paths alone."""

import functools
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.sources.folders.naming import is_container, own_endings, split_name
from shardmill.sources.locate import folders_of, stems_of, without_extensions
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Distinct, Flags
from shardmill.wording import composed, words_of

Positions = npt.NDArray[np.int64]

_MASK = (
    "masks?|labels?|labelids|annotations?|annot|anno|ann|gt|gtfine|gtcoarse|groundtruths?"
    "|segmentations?|segmentationclass|segmentationobject|segs?|trimaps?|manual"
)
_MASK_WORD = re.compile(rf"(train|val|test|)({_MASK})")
_MARK = "[-_. ]"
_SUFFIX = rf"{_MARK}((?i:{_MASK})[0-9]*|L)$"
# As in _mask_2 and _gtFine_color.
_LONG_SUFFIX = rf"{_MARK}(?i:{_MASK}){_MARK}.*$"
_PREFIX = rf"^(?i:{_MASK}){_MARK}"
_IMAGE = "images?|img|sat|rgb|leftimg8bit|training|test"
_IMAGE_AFFIX = rf"^(?i:{_IMAGE}){_MARK}|{_MARK}(?i:{_IMAGE})$"
_ANY_SUFFIX = rf"{_MARK}[0-9]*[A-Za-z][A-Za-z0-9]*$"
_MOST_SUFFIX_WORDS = 3


class Pairing(NamedTuple):
    """For each mask, the positions of its image and of another that fits as well; -1 for none."""

    owners: Positions
    rivals: Positions


class _Names(NamedTuple):
    """Files, each by the folder in which its partner has to be, and by its stem."""

    folders: Cells
    stems: Cells

    def without(self, pattern: str) -> "_Names":
        return _Names(self.folders, pc.replace_substring_regex(self.stems, pattern, ""))

    def keys(self) -> Cells:
        return pc.binary_join_element_wise(*self, pa.scalar("/", pa.large_string()))


def named_as_masks(files: Cells) -> Flags:
    """Finds the masks among images by the first sign that any has: folder, name or format."""
    folders = Distinct(folders_of(files))
    endings = own_endings(folders.values)
    in_mask_folder = folders.map(lambda each: any(map(_is_mask_folder, endings[each])), pa.bool_())
    if (found := cells.to_flags(in_mask_folder)).any():
        return found
    stems = stems_of(files)
    for pattern in (_SUFFIX, f"{_LONG_SUFFIX}|{_PREFIX}"):
        if (found := cells.matches(stems, pattern)).any():
            # a_mask_2 is a mask wherever a_mask is one.
            return found | cells.matches(stems, rf"{_MARK}(?i:{_MASK}){_MARK}[0-9]+$")
    is_png = cells.matches(files, r"(?i)\.png$")
    if is_png.all() or not is_png.any():
        return found
    bare = without_extensions(files)
    twins = is_png & cells.to_flags(pc.is_in(bare, value_set=bare.filter(~is_png)))
    # A few are rather copies that somebody converted.
    return twins if twins.sum() * 2 > (~twins).sum() else found


def pair(images: Cells, masks: Cells, masks_folder: str = "") -> Pairing:
    """Pairs by the names, and by as much of the folders as both sides have.

    The masks' paths start in `masks_folder`. The images' may start anywhere above.
    """
    ours, theirs = _comparable(images, masks, masks_folder)
    found = _look_up(theirs, ours)
    for affix in ("", _IMAGE_AFFIX):
        for pattern in (_SUFFIX, _LONG_SUFFIX, _PREFIX):
            if (found.owners < 0).any():
                among = ours.without(affix) if affix else ours
                found = _either(found, _look_up(theirs.without(pattern), among))
    if (found.owners >= 0).all():
        return found
    guessed = found
    for _ in range(_MOST_SUFFIX_WORDS):
        theirs = theirs.without(_ANY_SUFFIX)
        guessed = _either(guessed, _look_up(theirs, ours))
    # Any other suffix counts only as the rule, since a stray a_left.png is not a.jpg's mask.
    return guessed if (guessed.owners >= 0).sum() > 2 * (found.owners >= 0).sum() else found


def _look_up(masks: _Names, images: _Names) -> Pairing:
    wanted, keys = masks.keys(), images.keys()

    def first_in(among: Cells) -> Positions:
        found = pc.index_in(wanted, value_set=among)
        return np.asarray(pc.fill_null(found, -1), np.int64)

    first = first_in(keys)
    last = len(keys) - 1 - first_in(keys[::-1])
    return Pairing(first, np.where((first >= 0) & (last != first), last, -1))


def _either(first: Pairing, second: Pairing) -> Pairing:
    return Pairing(*(np.where(first.owners < 0, b, a) for a, b in zip(first, second, strict=True)))


def _comparable(images: Cells, masks: Cells, masks_folder: str) -> tuple[_Names, _Names]:
    """Spells train/images/cat and train_masks/cat alike."""
    ours, theirs = Distinct(folders_of(images)), Distinct(folders_of(masks))
    gist = functools.cache(_gist)
    image_gists = {gist(name) for folder in ours.values for name in folder.split("/")}

    def mask_home(folder: str) -> str:
        # cat_masks mirrors cat_images, but lung_masks mirrors nothing.
        kept = (
            gist(name)
            for name in folder.split("/")
            if not _is_mask_folder(name) or gist(name) in image_gists or split_name(gist(name))
        )
        return "/".join(filter(None, kept))

    homes = {folder: mask_home(folder) for folder in theirs.values}
    known = set(homes.values())
    mask_gists = {each for home in known for each in home.split("/")} - {""}

    def image_home(folder: str) -> str | None:
        gists = map(gist, folder.split("/"))
        kept = [each for each in gists if each in mask_gists or split_name(each)]
        return _longest_ending(kept, known, _in_other_splits(folder, masks_folder))

    return _names(images, ours, image_home), _names(masks, theirs, homes.get)


def _longest_ending(parts: list[str], known: Collection[str], must_have_one: bool) -> str | None:
    endings = ("/".join(parts[at:]) for at in range(len(parts) + (not must_have_one)))
    return next((ending for ending in endings if ending in known), None)


def _in_other_splits(*folders: str) -> bool:
    """Whether the folders part ways as test/images and train/masks do."""
    endings = own_endings(folders).values()
    splits = [{each.split for each in map(split_name, parts) if each} for parts in endings]
    return all(splits) and not set.intersection(*splits)


def _names(files: Cells, folders: Distinct, home: Callable[[str], str | None]) -> _Names:
    stems = stems_of(files)
    if not pc.all(pc.string_is_ascii(stems)).as_py():
        stems = Distinct(stems).map(composed, pa.large_string())
    return _Names(folders.map(home, pa.large_string()), stems)


def _gist(name: str) -> str:
    """What a folder's name says, apart from whether it holds images or masks."""
    parts = words_of(composed(name))
    if whole := _MASK_WORD.fullmatch("".join(parts)):
        return whole[1]
    kept = (word for word in parts if not (is_container(word) or _MASK_WORD.fullmatch(word)))
    plain = " ".join(named.split if (named := split_name(word)) else word for word in kept)
    return "" if is_container(name) and not name[-1].isdecimal() else plain


def _is_mask_folder(name: str) -> bool:
    parts = [word for word in words_of(name) if not word.isdecimal()]
    # mask_on is a class, and seg_train a split.
    is_first = parts[:1] in (["masks"], ["labels"], ["annotations"], ["ann"], ["gt"])
    endings = ("".join(parts[at:]) for at in range(len(parts)))
    return is_first or any(map(_MASK_WORD.fullmatch, endings))
