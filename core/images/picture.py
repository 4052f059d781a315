"""An image on its way from a source file to a record, decoded no more than it must be."""

from dataclasses import dataclass

from shardmill.images.arrays import Pixels
from shardmill.images.decode import decode, decode_pixels
from shardmill.images.encode import encode_pixels, require_storable
from shardmill.images.exif import UPRIGHT
from shardmill.images.geometry import Placement, fit_pixels, place
from shardmill.images.header import Header, read_header
from shardmill.images.jpeg import check_jpeg
from shardmill.images.masks import open_mask
from shardmill.images.png import check_png
from shardmill.images.scaled import choose_scale, fit_scaled
from shardmill.images.settings import Size
from shardmill.model.settings import Format
from shardmill.spec.options import ImageOptions


@dataclass(frozen=True, slots=True)
class Picture:
    """A checked, upright image. It has `pixels`, `original` or both."""

    width: int
    height: int
    pixels: Pixels | None
    # The source's bytes, for as long as they may be stored untouched.
    original: bytes | None
    # The source's format.
    format: str
    mask: Pixels | None = None
    channels: int = 3
    # Whether the pixels are still those of a lossless source.
    lossless: bool = False
    # Above 1, `pixels` is this many times smaller than the picture and awaits `resize_picture`.
    scale: int = 1
    # The source's EXIF orientation, which has been applied.
    orientation: int = UPRIGHT


def open_picture(
    data: bytes, options: ImageOptions, *, keep_pixels: bool, mask: bytes | None = None
) -> Picture:
    """Checks an image and its mask. Decodes it if asked to, or if it cannot stay as it is."""
    header = read_header(data)
    placement = _placement(Size(header.width, header.height), options)
    mask_values = None if mask is None else open_mask(mask, header)
    storable = placement is None and _is_storable_kind(header, options.channels)
    needs_pixels = keep_pixels or header.transparent or options.format not in (None, header.format)
    if storable and not needs_pixels:
        storable = _check(data, header, headers_only=options.check == "header")
    pixels, scale = None, 1
    if needs_pixels or not storable:
        if placement and mask is None and _may_decode_scaled(header, options):
            scale = choose_scale(placement)
        pixels, still_storable = decode(data, header, options.channels, scale)
        storable &= still_storable
    return Picture(
        header.width,
        header.height,
        pixels,
        data if storable else None,
        header.format,
        mask_values,
        options.channels,
        header.lossless,
        scale,
        header.orientation,
    )


def resize_picture(picture: Picture, options: ImageOptions) -> Picture:
    """Brings a picture and its mask to `options.resize`, unless they have that size."""
    source = Size(picture.width, picture.height)
    placement = _placement(source, options)
    if options.resize is None or placement is None:
        return picture
    pixels, mask = pixels_of(picture), picture.mask
    if picture.scale > 1:
        pixels = fit_scaled(pixels, picture.scale, source, picture.orientation, placement)
    else:
        pixels = fit_pixels(pixels, options.resize, options.fit, options.filter)
    if mask is not None:
        mask = fit_pixels(mask, options.resize, options.fit, "nearest")
    return Picture(*placement.canvas, pixels, None, picture.format, mask, picture.channels)


def encode_picture(picture: Picture, format: Format | None, quality: int) -> bytes:
    """Returns `picture.original` itself where it will do, and otherwise encodes the pixels."""
    if picture.original is not None and format in (None, picture.format):
        require_storable(picture.width, picture.height, picture.channels, picture.format)
        return picture.original
    format = format or ("png" if picture.lossless else "jpeg")
    return encode_pixels(pixels_of(picture), format, quality)


def pixels_of(picture: Picture) -> Pixels:
    """Returns a picture's pixels, decoding them now if they were not kept."""
    if picture.pixels is not None:
        return picture.pixels
    assert picture.original is not None
    return decode_pixels(picture.original, picture.channels)


def _placement(source: Size, options: ImageOptions) -> Placement | None:
    """None if the image keeps its size."""
    if options.resize is None:
        return None
    placement = place(source, options.resize, options.fit)
    return None if placement.canvas == source else placement


def _check(data: bytes, header: Header, *, headers_only: bool) -> bool:
    if header.jpeg:
        return check_jpeg(data, header.jpeg, headers_only=headers_only)
    return check_png(data, headers_only=headers_only)


def _is_storable_kind(header: Header, channels: int) -> bool:
    return header.native and header.orientation == UPRIGHT and (channels == 3 or header.grey)


def _may_decode_scaled(header: Header, options: ImageOptions) -> bool:
    # A scaled decode averages, so it can stand in only for a filter that averages too.
    averages = options.filter in ("auto", "area")
    return header.format == "jpeg" and options.decode == "scaled" and averages
