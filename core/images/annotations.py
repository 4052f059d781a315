"""What is drawn on a picture, and has to follow it. A segmentation mask is one such thing."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from shardmill.errors import BadRowError
from shardmill.images.decoders import decode_indexes, pending_orientation
from shardmill.images.geometry import Geometry
from shardmill.images.header import Header, read_header
from shardmill.images.jpeg import decode_jpeg
from shardmill.images.raster import Raster, SourceRaster
from shardmill.images.settings import Size
from shardmill.images.structure import UPRIGHT, swaps_sides

_FIX = "save it as a grey or palette PNG of class numbers from 0 to 255"


class Annotation(Protocol):
    def warped(self, geometry: Geometry) -> Self:
        """Follows its picture through that geometry. May raise BadRowError."""


class ClassMask(NamedTuple):
    """A class number for each pixel, as (height, width, 1)."""

    values: Raster

    def warped(self, geometry: Geometry) -> "ClassMask":
        return ClassMask(geometry.warp(self.values, "nearest"))


def open_mask(data: bytes, image: Geometry) -> ClassMask:
    """Reads a mask's exact values, to lie as its image does after the given turn."""
    try:
        header = read_header(data)
        turn = image._replace(orientation=_orientation(header, image))
        return ClassMask(_class_numbers(_read_values(data, header))).warped(turn)
    except BadRowError as error:
        if error.reason == "bad_mask":
            raise
        raise BadRowError("bad_mask", f"the mask cannot be read: {error.detail}") from None


def _orientation(mask: Header, image: Geometry) -> int:
    size, upright = Size(mask.width, mask.height), image.upright
    stored = upright[::-1] if swaps_sides(image.orientation) else upright
    # Where both fit, the sizes cannot tell, and the mask is turned as its image is.
    if mask.orientation == UPRIGHT and size == stored:
        return image.orientation
    if size == upright:
        return pending_orientation(mask)
    raise BadRowError("bad_mask", f"the mask is {size} and its image is {upright}")


def _read_values(data: bytes, header: Header) -> SourceRaster:
    if header.jpeg:
        return decode_jpeg(data, header.jpeg, channels=3)[0]
    return decode_indexes(data, header).values


def _class_numbers(values: SourceRaster) -> Raster:
    if values.shape[2] in (2, 4):
        if values[..., -1].min() != np.iinfo(values.dtype).max:
            raise BadRowError("bad_mask", f"the mask has transparent pixels; {_FIX}")
        values = values[..., :-1]
    first = values[..., :1]
    if values.shape[2] == 3 and (values != first).any():
        raise BadRowError("bad_mask", f"the mask is in colour; {_FIX}")
    if first.max() > 255:
        raise BadRowError("bad_mask", f"the mask has values outside 0 to 255; {_FIX}")
    return np.ascontiguousarray(first, np.uint8)
