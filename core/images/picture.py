"""An image on its way from a source file to a record, decoded no more than it must be."""

import dataclasses
from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field

from shardmill.images.annotations import Annotation, ClassMask
from shardmill.images.codec import (
    decode,
    decode_pixels,
    encode_pixels,
    encode_tiff,
    require_storable,
)
from shardmill.images.conversion import convert, to_channels
from shardmill.images.geometry import (
    Geometry,
    choose_scale,
    fit_pixels,
    fit_scaled,
    place,
    place_alike,
    size_of,
    turn_upright,
)
from shardmill.images.header import Header, read_header
from shardmill.images.jpeg import check_jpeg
from shardmill.images.losses import Loss
from shardmill.images.masks import open_mask
from shardmill.images.png import check_png
from shardmill.images.raster import Bands, Raster
from shardmill.images.settings import (
    ANTIALIASED,
    Channels,
    Filter,
    Form,
    Format,
    ImageSettings,
    MaskForm,
    Size,
    fits_png,
)
from shardmill.images.structure import UPRIGHT, swaps_sides

_MASK = "(mask)"
_BYTE_MASK = MaskForm()
# Sizes that were rounded apart may differ by this much in their ratio of width to height.
_SHAPE_TOLERANCE = 0.02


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
    # What its file, or its mask's, had and it has not.
    losses: tuple[Loss, ...] = ()

    def __post_init__(self, mask: Raster | None) -> None:
        if mask is not None:
            object.__setattr__(self, "annotations", {**self.annotations, _MASK: ClassMask(mask)})

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)

    @property
    def shape(self) -> tuple[int, ...]:
        """A user's step may have cropped the pixels, and left the stated size."""
        if self.pixels is None:
            return self.height, self.width, self.channels
        return self.pixels.shape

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
    data: bytes,
    options: ImageSettings,
    *,
    keep_pixels: bool,
    mask: bytes | None = None,
    mask_form: MaskForm = _BYTE_MASK,
) -> Picture:
    """Checks an image and its mask. Decodes it if asked to, or if it cannot stay as it is."""
    header, form = read_header(data), Form.of(options)
    size = Size(header.width, header.height)
    geometry = _geometry(size, options)
    values, losses = _open_mask(mask, header.orientation, size, mask_form)
    if header.pages > 1:
        losses += (Loss("pages", header.pages, header.pages),)
    storable = geometry is None and _is_storable_kind(header, form)
    needs_pixels = keep_pixels or header.transparent or not form.is_plain
    needs_pixels |= options.format not in (None, header.format)
    if storable and not needs_pixels:
        storable = _check(data, header, headers_only=options.check == "header")
    pixels, scale = None, 1
    if needs_pixels or not storable:
        if geometry and mask is None and _may_decode_scaled(header, options):
            scale = choose_scale(geometry)
        pixels, still_storable, lost = decode(data, header, form, scale)
        storable, losses = storable and still_storable, losses + lost
    return Picture(
        *size,
        pixels,
        data if storable else None,
        header.format,
        values,
        int(form.channels) if pixels is None else pixels.shape[2],
        header.lossless,
        scale,
        header.orientation,
        as_opened=data if storable else None,
        losses=losses,
    )


def picture_of(pixels: Raster, form: Form, mask: bytes | None, mask_form: MaskForm) -> Picture:
    """For pixels that the user has decoded. They count as those of a PNG, so nothing is lost."""
    size = size_of(pixels)
    values, losses = _open_mask(mask, UPRIGHT, size, mask_form)
    pixels, _, lost = convert(Bands.of(pixels)._replace(has_alpha=False), form)
    return Picture(*size, pixels, None, "png", values, pixels.shape[2], True, losses=losses + lost)


def open_alike(data: bytes, options: ImageSettings, other: Geometry, *, own_size: bool) -> Picture:
    """Opens and resizes a further image of a row whose picture went through `other`."""
    picture = open_picture(data, options._replace(resize=None), keep_pixels=True)
    is_on_its_side = picture.size != other.upright and other.upright == picture.size[::-1]
    if is_on_its_side and picture.orientation == UPRIGHT and swaps_sides(other.orientation):
        picture = picture.with_pixels(turn_upright(pixels_of(picture), other.orientation))
    if options.resize is None:
        return picture
    ratio = picture.width * other.upright.height / (picture.height * other.upright.width)
    if abs(ratio - 1) > _SHAPE_TOLERANCE and not own_size and options.fit != "stretch":
        picture = dataclasses.replace(picture, losses=(*picture.losses, Loss("unaligned")))
    geometry = place_alike(picture.size, options.resize, options.fit, other)
    return picture if geometry.canvas == picture.size else _warped(picture, geometry, options)


def _open_mask(
    data: bytes | None, orientation: int, size: Size, form: MaskForm
) -> tuple[Raster | None, tuple[Loss, ...]]:
    return (None, ()) if data is None else open_mask(data, Geometry.turn(orientation, size), form)


def resize_picture(picture: Picture, options: ImageSettings) -> Picture:
    """Brings a picture and its annotations to `options.resize`, unless they have that size."""
    if (geometry := _geometry(picture.size, options)) is None:
        return dataclasses.replace(picture, is_resized=True)
    return _warped(picture, geometry, options)


def fitted(picture: Picture, size: Size, filter: Filter, options: ImageSettings) -> Picture:
    """A copy of just the pixels, with a size and a filter of its own."""
    pixels = fit_pixels(pixels_of(picture), size, options.fit, filter, options.antialias)
    height, width, _ = pixels.shape
    return Picture(width, height, pixels, None, picture.format, None, picture.channels)


def _warped(picture: Picture, geometry: Geometry, options: ImageSettings) -> Picture:
    if picture.scale > 1:
        pixels = fit_scaled(
            pixels_of(picture), picture.scale, picture.orientation, geometry, options.filter
        )
    else:
        pixels = geometry.warp(pixels_of(picture), options.filter, options.antialias)
    return Picture(
        *geometry.canvas,
        pixels,
        None,
        picture.format,
        channels=picture.channels,
        annotations={key: each.warped(geometry) for key, each in picture.annotations.items()},
        is_resized=True,
        losses=picture.losses,
    )


def in_channels(picture: Picture, channels: Channels) -> Picture:
    """Takes one with all its pixels. A grey file stays fit to be stored as it is."""
    pixels = to_channels(pixels_of(picture), channels)
    stays = channels != 1 or (picture.original and read_header(picture.original).grey)
    original = picture.original if stays else None
    return dataclasses.replace(picture, pixels=pixels, original=original, channels=pixels.shape[2])


def encode_picture(picture: Picture, format: Format | None, quality: int) -> bytes:
    """Returns `picture.original` itself where it will do, and otherwise encodes the pixels."""
    if picture.original is not None and format in (None, picture.format):
        require_storable(picture.width, picture.height, picture.channels, picture.format)
        return picture.original
    format = format or ("png" if picture.lossless else "jpeg")
    return encode_pixels(pixels_of(picture), format, quality)


def file_of(picture: Picture, options: ImageSettings) -> bytes:
    """Encodes a picture that no record holds as a file. A TIFF takes what a PNG cannot."""
    form = Form.of(options)
    if form.is_photo:
        return encode_picture(picture, options.format, options.quality)
    if fits_png((pixels := pixels_of(picture)).dtype.name, pixels.shape[2]):
        return encode_picture(picture, "png", options.quality)
    return encode_tiff(pixels)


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
    return check_png(data, header.png, headers_only=headers_only)


def _is_storable_kind(header: Header, form: Form) -> bool:
    is_native = header.native or (header.format == "png" and form.depth == 16)
    return is_native and header.orientation == UPRIGHT and (form.channels != 1 or header.grey)


def _may_decode_scaled(header: Header, options: ImageSettings) -> bool:
    # A scaled decode averages, so it can stand in only for a filter that averages too.
    averages = options.antialias if options.filter in ANTIALIASED else options.filter != "nearest"
    is_wanted = options.decode == "scaled" and Form.of(options).is_plain
    return bool(header.jpeg) and is_wanted and averages
