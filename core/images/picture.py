"""An image on its way from a source file to a record, decoded no more than it must be."""

import dataclasses
from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field
from typing import Any

import numpy as np

from shardmill.images.annotations import Annotation, ClassMask, open_mask
from shardmill.images.codec import (
    decode,
    decode_pixels,
    encode_pixels,
    require_storable,
    to_channels,
)
from shardmill.images.geometry import Geometry, choose_scale, fit_scaled, place, size_of
from shardmill.images.header import Header, read_header
from shardmill.images.jpeg import check_jpeg
from shardmill.images.png import check_png
from shardmill.images.raster import Raster, with_channel_axis
from shardmill.images.settings import Format, ImageSettings, Size
from shardmill.images.structure import UPRIGHT

_MASK = "(mask)"


@dataclass(frozen=True)
class Picture:
    """A checked, upright image. It has `pixels`, `original` or both."""

    width: int
    height: int
    pixels: Raster | None
    # The source's bytes, for as long as they may be stored untouched.
    original: bytes | None
    # The source's format.
    format: str
    # The values of the annotation that came from the row's mask file.
    mask: InitVar[Raster | None] = None
    channels: int = 3
    # Whether the pixels are still those of a lossless source.
    lossless: bool = False
    # Above 1, `pixels` is this many times smaller than the picture and awaits `resize_picture`.
    scale: int = 1
    # The source's EXIF orientation, which has been applied.
    orientation: int = UPRIGHT
    annotations: Mapping[str, Annotation] = field(default_factory=dict)
    is_resized: bool = False
    # What `original` was at first, to tell whether somebody has put other bytes there.
    as_opened: bytes | None = field(default=None, repr=False)

    def __post_init__(self, mask: Raster | None) -> None:
        if mask is not None:
            object.__setattr__(self, "annotations", {**self.annotations, _MASK: ClassMask(mask)})

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)

    @property
    def turn(self) -> Geometry:
        """Brings what was drawn on the file as it is stored onto this picture, before a resize."""
        return Geometry.turn(self.orientation, self.size)

    def with_pixels(self, pixels: Raster) -> "Picture":
        """Raises ValueError if they have a size that the annotations were not made for."""
        size, mask = size_of(pixels), self.mask_values()
        # A mask has a size of its own, and whoever changed the pixels may have changed it too.
        sizes = [self.size] * len(self.annotations.keys() - {_MASK})
        for drawn in sizes if mask is None else [*sizes, size_of(mask)]:
            if drawn != size:
                raise ValueError(
                    f"it made the image {size}, and its mask or other annotations, which are "
                    f"for {drawn}, cannot follow that. Keep the size, and use --resize and --fit"
                )
        return dataclasses.replace(
            self, width=size.width, height=size.height, pixels=pixels, original=None, scale=1
        )

    def mask_values(self) -> Raster | None:
        mask = self.annotations.get(_MASK)
        return mask.values if isinstance(mask, ClassMask) else None


# Users' steps read `picture.mask`, and set it with `dataclasses.replace`, as if it were a field.
Picture.mask = property(Picture.mask_values)  # type: ignore[attr-defined]


def open_picture(
    data: bytes, options: ImageSettings, *, keep_pixels: bool, mask: bytes | None = None
) -> Picture:
    """Checks an image and its mask. Decodes it if asked to, or if it cannot stay as it is."""
    header = read_header(data)
    size = Size(header.width, header.height)
    geometry = _geometry(size, options)
    values = None if mask is None else open_mask(mask, Geometry.turn(header.orientation, size))[0]
    storable = geometry is None and _is_storable_kind(header, options.channels)
    needs_pixels = keep_pixels or header.transparent or options.format not in (None, header.format)
    if storable and not needs_pixels:
        storable = _check(data, header, headers_only=options.check == "header")
    pixels, scale = None, 1
    if needs_pixels or not storable:
        if geometry and mask is None and _may_decode_scaled(header, options):
            scale = choose_scale(geometry)
        pixels, still_storable = decode(data, header, options.channels, scale)
        storable &= still_storable
    return Picture(
        *size,
        pixels,
        data if storable else None,
        header.format,
        values,
        options.channels,
        header.lossless,
        scale,
        header.orientation,
        as_opened=data if storable else None,
    )


def picture_of(pixels: Raster, mask: bytes | None) -> Picture:
    """For pixels that the user has decoded. They count as those of a PNG, so nothing is lost."""
    size = size_of(pixels)
    values = None if mask is None else open_mask(mask, Geometry.turn(UPRIGHT, size)).values
    return Picture(*size, pixels, None, "png", values, lossless=True)


def resize_picture(picture: Picture, options: ImageSettings) -> Picture:
    """Brings a picture and its annotations to `options.resize`, unless they have that size."""
    if (geometry := _geometry(picture.size, options)) is None:
        return dataclasses.replace(picture, is_resized=True)
    if picture.scale > 1:
        pixels = fit_scaled(pixels_of(picture), picture.scale, picture.orientation, geometry)
    else:
        pixels = geometry.warp(pixels_of(picture), options.filter)
    return Picture(
        *geometry.canvas,
        pixels,
        None,
        picture.format,
        channels=picture.channels,
        annotations={key: each.warped(geometry) for key, each in picture.annotations.items()},
        is_resized=True,
    )


def in_channels(picture: Picture, channels: int) -> Picture:
    """Takes one with all its pixels. A grey file stays fit to be stored as it is."""
    pixels = to_channels(pixels_of(picture), channels)
    stays = channels == 3 or (picture.original and read_header(picture.original).grey)
    original = picture.original if stays else None
    return dataclasses.replace(picture, pixels=pixels, original=original, channels=channels)


def follow_changes(picture: Picture, options: ImageSettings) -> Picture:
    """Makes the rest of a picture true of pixels or bytes that somebody may have changed.

    Raises ValueError, with the fix, where that cannot be done.
    """
    if picture.original is not None and picture.original != picture.as_opened:
        return _follow_original(picture)
    if picture.pixels is None:
        return picture
    pixels = as_pixels(_rounded(np.asarray(picture.pixels)))
    size, scale = size_of(pixels), picture.scale
    if scale > 1 and size == (-(-picture.width // scale), -(-picture.height // scale)):
        return dataclasses.replace(picture, pixels=pixels)
    if scale > 1 and not size == picture.size == options.resize:
        raise ValueError(
            f"it changed the size of pixels that were decoded at 1/{scale} of the image's. "
            'Give decode="exact" in the spec, to get them all'
        )
    if (original := picture.original) and np.array_equal(
        pixels, decode_pixels(original, picture.channels)
    ):
        return picture
    return picture.with_pixels(pixels)


def _rounded(values: Any) -> Any:
    """Other types than uint8 will do for a step, if they are clearly on its scale."""
    if values.dtype == np.uint8 or not values.size:
        return values
    on_scale = values.min() >= 0 and (values.max() == 0 or 1 < values.max() <= 255)
    return np.rint(values).astype(np.uint8) if on_scale else values


def _follow_original(picture: Picture) -> Picture:
    assert picture.original is not None
    header = read_header(picture.original)
    if (header.width, header.height) == picture.size:
        return picture
    resized = picture.with_pixels(decode_pixels(picture.original, picture.channels))
    return dataclasses.replace(resized, original=picture.original, format=header.format)


def as_pixels(image: Any) -> Raster:
    """Takes what the user's code calls an image. Raises ValueError, with the fix, for all else."""
    if isinstance(mode := getattr(image, "mode", None), str) and mode not in ("RGB", "L"):
        raise ValueError(f'it gave an image of mode {mode}. Call its convert("RGB")')
    if not (hasattr(image, "__array__") or hasattr(image, "__array_interface__")):
        kind = "None" if image is None else f"a {type(image).__name__}"
        raise ValueError(f"it gave {kind}. Return the image, as a NumPy array or a PIL image")
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8:
        raise ValueError(
            f"it gave pixels of type {pixels.dtype}. Scale them to 0-255, and convert them to uint8"
        )
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(
            f"it gave an array of shape {pixels.shape}. Give (height, width, 3) for RGB or "
            "(height, width) for grey, with at least one pixel"
        )
    return with_channel_axis(np.ascontiguousarray(pixels))


def encode_picture(picture: Picture, format: Format | None, quality: int) -> bytes:
    """Returns `picture.original` itself where it will do, and otherwise encodes the pixels."""
    if picture.original is not None and format in (None, picture.format):
        require_storable(picture.width, picture.height, picture.channels, picture.format)
        return picture.original
    format = format or ("png" if picture.lossless else "jpeg")
    return encode_pixels(pixels_of(picture), format, quality)


def pixels_of(picture: Picture) -> Raster:
    """Returns a picture's pixels, decoding them now if they were not kept."""
    if picture.pixels is not None:
        return picture.pixels
    assert picture.original is not None
    return decode_pixels(picture.original, picture.channels)


def _geometry(source: Size, options: ImageSettings) -> Geometry | None:
    """None if the image keeps its size."""
    if options.resize is None:
        return None
    geometry = place(source, options.resize, options.fit)
    return None if geometry.canvas == source else geometry


def _check(data: bytes, header: Header, *, headers_only: bool) -> bool:
    if header.jpeg:
        return check_jpeg(data, header.jpeg, headers_only=headers_only)
    return check_png(data, headers_only=headers_only)


def _is_storable_kind(header: Header, channels: int) -> bool:
    return header.native and header.orientation == UPRIGHT and (channels == 3 or header.grey)


def _may_decode_scaled(header: Header, options: ImageSettings) -> bool:
    # A scaled decode averages, so it can stand in only for a filter that averages too.
    averages = options.filter in ("auto", "area")
    return header.format == "jpeg" and options.decode == "scaled" and averages
