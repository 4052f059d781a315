"""Reads HEIC, with the library that the extra of that name installs."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill.images.bands import bands_of, without_premultiplication
from shardmill.images.boxes import ends_inside_a_box, find_boxes
from shardmill.images.formats import Header, unsupported
from shardmill.images.libraries import decoding
from shardmill.images.raster import Bands


def describe(data: bytes, format: str) -> Header:
    """libheif turns the picture as the container says. EXIF only repeats that, and is ignored."""
    with _opened(data) as file:
        grey = not file.mode.startswith("RGB")
        return Header(
            format,
            *file.size,
            lossless=False,
            grey=grey,
            transparent=file.has_alpha,
            bits=max(file.info["bit_depth"], 8),
            pages=len(file),
            channels=(1 if grey else 3) + file.has_alpha,
            lossy_source=True,
        )


def decode(data: bytes, header: Header, *, indexes: bool) -> Bands:
    with _opened(data, header) as file:
        bands = bands_of(np.array(file)[:, : file.size[0]], header)
        return without_premultiplication(bands) if file.premultiplied_alpha else bands


@contextlib.contextmanager
def _opened(data: bytes, header: Header | None = None) -> Iterator[Any]:
    try:
        import pi_heif
    except ModuleNotFoundError:
        raise unsupported(
            "HEIC", "install its decoder with pip install 'shardmill[heic]'"
        ) from None
    with decoding("heic", header, is_cut=lambda: ends_inside_a_box(data)):
        _check_item_names(data)
        yield pi_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)


def _check_item_names(data: bytes) -> None:
    """pi-heif crashes on an item whose type is not UTF-8."""
    for meta, meta_end in find_boxes(data, b"meta"):
        for items, items_end in find_boxes(data, b"iinf", meta + 4, meta_end):
            # Each box starts with its version, on which the size of its numbers depends.
            first = items + (8 if data[items] else 6)
            for item, end in find_boxes(data, b"infe", first, items_end):
                if not _is_text(data[item + (10 if data[item] > 2 else 8) : end]):
                    raise ValueError("the type of one of its items is damaged")


def _is_text(field: bytes) -> bool:
    return field.decode(errors="ignore").encode() == field
