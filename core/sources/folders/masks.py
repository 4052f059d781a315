"""--masks, and the masks that a folder holds although nobody has said so."""

import dataclasses
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.sources.folders.mask_names import Pairing, named_as_masks, pair
from shardmill.sources.folders.naming import is_container, split_name
from shardmill.sources.locate import (
    as_paths,
    below,
    folders_of,
    is_hidden,
    real_folder,
    require_utf8,
)
from shardmill.sources.source import Part, Source
from shardmill.storage import paths, storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Distinct, Flags
from shardmill.tables.table import Remarks
from shardmill.wording import counted, flag_with, quoted

_PROBES = 200
_USE_A_TABLE = "or name each image's mask in a table and give --mask-column"


def check_masks_folder(folder: str | None) -> None:
    if folder and not storage_for(folder).is_folder(folder):
        raise UsageError(f"--masks: there is no folder {folder}. Check the path.")


def without_masks(source: Source, images: Cells) -> Cells:
    """Leaves out those of a folder's images that --masks makes masks."""
    if not source.spec.masks:
        return images
    own, masks = real_folder(source.location), real_folder(source.spec.masks)
    if masks.startswith(own):
        inside = masks.removeprefix(own)
        if len(others := images.filter(pc.invert(pc.starts_with(images, inside)))):
            return others
    elif not own.startswith(masks):
        return images
    return images.filter(~named_as_masks(images))


def doubt_of_masks(folder: str, files: Cells, classes: Collection[str]) -> str | None:
    """Gives a warning if some of a folder's images look like the masks of the others."""
    is_mask = named_as_masks(files)
    if is_mask.all() or not is_mask.any():
        return None
    masks, images = files.filter(is_mask), files.filter(~is_mask)
    sample = cells.spread(masks, _PROBES)
    pairs = [
        (mask, image)
        for mask, owner, rival in zip(sample, *pair(images, as_paths(sample)), strict=True)
        if owner >= 0
        and not _may_be_classes(mask, image := images[int(owner)].as_py(), rival >= 0, classes)
    ]
    if len(pairs) * 2 <= len(sample):
        return None
    home, *others = pc.unique(folders_of(masks)).to_pylist()
    is_apart = home and not others and not pc.any(pc.starts_with(images, f"{home}/")).as_py()
    option = flag_with("--masks", paths.join(folder, home) if is_apart else folder)
    return (
        f"{folder}: {counted(len(masks), 'image')} may be the masks of others, as {pairs[0][0]!r} "
        f"of {pairs[0][1]!r}, but each is stored as a photo. To pair them, give {option}. If they "
        "are photos, list the images in a table, and give that as SOURCE."
    )


def _may_be_classes(mask: str, image: str, fits_several: bool, classes: Collection[str]) -> bool:
    """mask/1.jpg and no_mask/1.jpg are faces, numbered in each class."""
    of_mask, of_image = (set(file.split("/")[:-1]) for file in (mask, image))
    if any(name in classes for name in of_mask - of_image):
        return True
    subjects = [name for name in of_image - of_mask if not (is_container(name) or split_name(name))]
    is_twin = paths.name(mask) == paths.name(image)
    is_lossy = bool(re.search(r"(?i)\.jpe?g$", mask))
    return any(
        "mask" in name.casefold() or (is_twin and (is_lossy or fits_several)) for name in subjects
    )


def with_paired_masks(source: Source, parts: list[Part], remarks: Remarks) -> list[Part]:
    """Gives each row its mask from --masks. All sources draw on that folder, so all go together."""
    if not (folder := source.spec.masks):
        return parts
    check_masks_folder(folder)
    rows = [part.paths.cast(pa.large_string()) for part in parts]
    images = pa.chunked_array([pc.unique(cells.chained(rows))])
    images = images.filter(pc.not_equal(images, ""))
    masks = _list_masks(source, folder, images)
    pairing = pair(images, masks, folder)
    _check_pairing(folder, images, masks, pairing)
    is_used = pairing.owners >= 0
    paired, located = images.take(pairing.owners[is_used]), below(folder, masks.filter(is_used))
    remarks.notes.append(
        f"{folder}: masks for {len(paired):,} of {counted(len(images), 'image')}, such as "
        f"{located[0].as_py()} for {paired[0].as_py()}"
    )
    if not is_used.all():
        _report_spare(folder, masks, is_used, all(part.table.listed for part in parts), remarks)
    found = (pc.fill_null(located.take(pc.index_in(each, value_set=paired)), "") for each in rows)
    return [dataclasses.replace(p, mask_paths=each) for p, each in zip(parts, found, strict=True)]


def _list_masks(source: Source, folder: str, images: Cells) -> Cells:
    files = source.files_in(folder)
    found = sorted(file for file in files if source.names.is_image(file) and not is_hidden(file))
    require_utf8(folder, found)
    masks = as_paths(found)
    homes = Distinct(folders_of(images)).map(real_folder, pa.large_string())
    names = pc.replace_substring_regex(images, "(?s)^.*/", "")
    real = pc.binary_join_element_wise(homes, names, pa.scalar("", pa.large_string()))
    is_image = cells.to_flags(pc.is_in(below(real_folder(folder), masks), value_set=real))
    if not is_image.any():
        return masks
    by_name = named_as_masks(masks) & ~is_image
    return masks.filter(by_name if by_name.any() else ~is_image)


def _check_pairing(folder: str, images: Cells, masks: Cells, pairing: Pairing) -> None:
    owners, rivals = pairing
    if not (owners >= 0).any():
        held = f"holds {quoted(cells.spread(masks, 1))}" if len(masks) else "holds no masks"
        raise UsageError(
            f"--masks: no image has a mask in {folder}. That {held}, and the first image is "
            f"{quoted(cells.spread(images, 1))}. Give a folder in which the masks are named as "
            f"their images are, with a suffix such as _mask if they share a folder, {_USE_A_TABLE}."
        )
    if len(shared := np.flatnonzero(rivals >= 0)):
        at = int(shared[0])
        raise DataError(
            f"--masks: {masks[at].as_py()!r} in {folder} could be the mask of either of "
            f"{quoted(images.take([owners[at], rivals[at]]).to_pylist())}. Give a SOURCE that has "
            f"only one of them, or put the masks in folders like the images', {_USE_A_TABLE}."
        )
    if len(twice := np.flatnonzero(np.bincount(owners[owners >= 0]) > 1)):
        raise DataError(
            f"--masks: {folder} has several masks for {counted(len(twice), 'image')}, such as "
            f"{quoted(masks.filter(owners == twice[0]).to_pylist())} for "
            f"{images[int(twice[0])].as_py()}. Give a folder with one mask for each image, "
            f"{_USE_A_TABLE}."
        )


def _report_spare(
    folder: str, masks: Cells, is_used: Flags, is_listed: bool, remarks: Remarks
) -> None:
    """A table may list only some images, and a whole folder of masks may be another split's."""
    homes = folders_of(masks)
    among_used = cells.to_flags(pc.is_in(homes, value_set=pc.unique(homes.filter(is_used))))
    is_loss = is_listed and (among_used & ~is_used).any()
    spare = masks.filter(among_used & ~is_used if is_loss else ~is_used)
    text = f"{folder}: no image for {counted(len(spare), 'mask')}, such as {spare[0].as_py()!r}"
    if is_loss:
        remarks.warnings.append(f"{text}. Add the images, or move those masks away.")
    else:
        remarks.notes.append(text)
