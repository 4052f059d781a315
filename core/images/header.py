"""Describes an image from its header, and finds the module that reads its format."""

import importlib
from typing import Protocol, cast

from shardmill.images import structure
from shardmill.images.formats import MAX_SIDES, Header, check_size, sniff_format, unreadable
from shardmill.images.raster import Bands
from shardmill.images.structure import upright_size

__all__ = ["MAX_SIDES", "Header", "read_header", "reader_of", "sniff_format"]

# Each is imported for the first file that needs it.
_READERS = {
    "tiff": "tiff",
    "heic": "heic",
    "jp2": "jpeg2000",
    "jxl": "jpegxl",
    **dict.fromkeys(["jpeg12", "ljpeg", "jls"], "deep_jpeg"),
    **dict.fromkeys(["ppm", "pfm"], "netpbm"),
    **dict.fromkeys(["webp", "avif", "gif", "bmp", "psd", "qoi", "pcx", "tga"], "pillow"),
}


class Reader(Protocol):
    """A module that reads some formats."""

    def describe(self, data: bytes, format: str) -> Header: ...

    def decode(self, data: bytes, header: Header, *, indexes: bool) -> Bands:
        """With `indexes`, gives the numbers in the file and not the colours that they stand for."""


def reader_of(format: str) -> Reader:
    """Takes any format but JPEG and PNG, which may be stored untouched and have their own ways."""
    return cast(Reader, importlib.import_module(f"shardmill.images.{_READERS[format]}"))


def read_header(data: bytes) -> Header:
    """Describes an image, or refuses it before any memory is taken for its pixels."""
    match sniff_format(data):
        case "jpeg":
            header = _jpeg_header(data)
        case "png":
            header = _png_header(data)
        case None:
            raise unreadable(data)
        case format:
            header = reader_of(format).describe(data, format)
    check_size(header)
    return header


def _jpeg_header(data: bytes) -> Header:
    jpeg = structure.read_jpeg(data)
    if jpeg.format != "jpeg":
        return reader_of(jpeg.format).describe(data, jpeg.format)
    count = len(jpeg.components)
    return Header(
        "jpeg",
        *upright_size(jpeg.width, jpeg.height, jpeg.orientation),
        jpeg.orientation,
        lossless=False,
        # TensorFlow knows a JPEG by its first three bytes.
        native=count != 4 and not jpeg.arithmetic and data[2] == 0xFF,
        grey=count == 1,
        pages=jpeg.views,
        jpeg=jpeg,
        channels=1 if count == 1 else 3,
        lossy_source=True,
    )


def _png_header(data: bytes) -> Header:
    png = structure.read_png(data)
    grey = png.colour in (structure.GREY, structure.GREY_ALPHA)
    has_alpha = png.colour in (structure.GREY_ALPHA, structure.RGBA)
    return Header(
        "png",
        *upright_size(png.width, png.height, png.orientation),
        png.orientation,
        native=png.depth <= 8,
        grey=grey,
        transparent=has_alpha or bool(png.transparency),
        bits=max(png.depth, 8),
        pages=png.frames,
        channels=(1 if grey else 3) + (has_alpha or png.has_clear_colours),
        png=png,
    )
