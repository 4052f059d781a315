"""Tells an image's format and size from its first bytes."""

import re
from dataclasses import dataclass

from shardmill.errors import BadRowError
from shardmill.images import structure
from shardmill.images.structure import UPRIGHT, upright_size
from shardmill.limits import MAX_PIXELS

# The longest sides that libjpeg and libpng take, in OpenCV and in TensorFlow alike.
MAX_SIDES = {"jpeg": 65_500, "png": 1_000_000}

_READABLE = {
    "jpeg": rb"\xff\xd8",
    "png": rb"\x89PNG\r\n\x1a\n",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "ppm": rb"P[1-6]\s+[#\d]",
    "avif": rb"....ftypavi[fs]",
}
_UNREADABLE = {
    "HEIC": rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL |\xff\x0a",
    "DICOM": rb".{128}DICM",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
}
_MISTAKEN = {
    "a web page, perhaps from a download that failed": rb"\s*<(?i:!doctype html|html)",
    "a Git LFS pointer; run git lfs pull": rb"version https://git-lfs",
    "a PDF document": rb"%PDF-",
}
_MAGIC = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), magic) for name, magic in _READABLE.items()),
    re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Header:
    """What a file says of itself. The size is the upright one."""

    format: str
    width: int
    height: int
    orientation: int = UPRIGHT
    lossless: bool = True
    # Whether TensorFlow decodes this kind of file to the right colours, if it is opaque.
    native: bool = False
    grey: bool = False
    transparent: bool = False
    # The bits of a sample, and the pictures in the file without thumbnails. Only the first is read.
    bits: int = 8
    pages: int = 1
    lossy_source: bool = False
    # Kept so that a JPEG's markers are read once.
    jpeg: structure.Jpeg | None = None


def sniff_format(data: bytes) -> str | None:
    """Names the format that the first bytes announce, if it is one that can be read."""
    found = _MAGIC.match(data)
    return found.lastgroup if found else None


def read_header(data: bytes) -> Header:
    """Describes an image, or refuses it before any memory is taken for its pixels."""
    match sniff_format(data):
        case "jpeg":
            header = _jpeg_header(data)
        case "png":
            header = _png_header(data)
        case None:
            raise _unreadable(data)
        case format:
            header = _other_header(data, format)
    _check_size(header)
    return header


def _jpeg_header(data: bytes) -> Header:
    jpeg = structure.read_jpeg(data)
    width, height = upright_size(jpeg.width, jpeg.height, jpeg.orientation)
    count = len(jpeg.components)
    # TensorFlow knows a JPEG by its first three bytes.
    native = count != 4 and not jpeg.arithmetic and data[2] == 0xFF
    return Header(
        "jpeg",
        width,
        height,
        jpeg.orientation,
        lossless=False,
        lossy_source=True,
        native=native,
        grey=count == 1,
        jpeg=jpeg,
    )


def _png_header(data: bytes) -> Header:
    png = structure.read_png(data, check_sums=False)
    has_alpha = png.colour in (structure.GREY_ALPHA, structure.RGBA)
    return Header(
        "png",
        *upright_size(png.width, png.height, png.orientation),
        png.orientation,
        native=png.depth <= 8,
        grey=png.colour in (structure.GREY, structure.GREY_ALPHA),
        transparent=has_alpha or bool(png.transparency),
        bits=max(png.depth, 8),
    )


def _other_header(data: bytes, format: str) -> Header:
    from shardmill.images.pillow import is_lossy_webp, read_size

    lossy = format == "avif" or (format == "webp" and is_lossy_webp(data))
    return Header(format, *read_size(data, format), lossless=not lossy)


def _check_size(header: Header) -> None:
    width, height = header.width, header.height
    if width < 1 or height < 1:
        raise BadRowError("corrupt", f"the header gives a size of {width}x{height}")
    if width * height > MAX_PIXELS:
        raise BadRowError("too_large", f"{width}x{height} is more than {MAX_PIXELS:,} pixels")
    if max(width, height) > (side := MAX_SIDES.get(header.format, MAX_PIXELS)):
        raise BadRowError("too_large", f"{width}x{height} has a side of more than {side:,}")


def _unreadable(data: bytes) -> BadRowError:
    if not data:
        return BadRowError("empty", "the file has no bytes")
    for name, magic in _UNREADABLE.items():
        if re.match(magic, data, re.DOTALL):
            return BadRowError("unsupported", f"{name} cannot be read; convert it to JPEG or PNG")
    for description, magic in _MISTAKEN.items():
        if re.match(magic, data):
            return BadRowError("not_an_image", f"the file is {description}")
    return BadRowError("not_an_image", f"no known image format starts with {data[:12]!r}")
