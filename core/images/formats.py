"""Knows a file's format by its first bytes, and holds what every format's header comes down to."""

import re
from dataclasses import dataclass

from shardmill.errors import BadRowError
from shardmill.images.structure import UPRIGHT, Jpeg, Png
from shardmill.limits import MAX_PIXELS

# The longest sides that libjpeg and libpng take, in OpenCV and in TensorFlow alike.
MAX_SIDES = {"jpeg": 65_500, "png": 1_000_000}
# What the largest picture takes in four bands of 16 bits.
MAX_DECODED_BYTES = 8 * MAX_PIXELS

# The first that matches counts.
_READABLE = {
    "jpeg": rb"\xff\xd8",
    "png": rb"\x89PNG\r\n\x1a\n",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "ppm": rb"P[1-6]\s+[#\d]",
    "pfm": rb"P[fF]\s+\d+\s+\d+\s+[-+.\d]",
    "avif": rb"....ftyp(?:m[is]f1(?:....){1,5})?avi[fs]",
    "heic": rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
    "jp2": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "jxl": rb"\0\0\0\x0cJXL |\xff\x0a",
    "psd": rb"8BPS\0\x01",
    "qoi": rb"qoif.{8}[\x03\x04][\0\x01]",
    # These two have no signature, only fields that take few values.
    "pcx": rb"\x0a[\0\x02\x03\x05]\x01[\x01\x02\x04\x08]\0{4}.{56}\0[\x01-\x04]",
    "tga": rb".(?:\0[\x02\x03\x0a\x0b]\0{4}[\0\x18\x20]|\x01[\x01\x09]\0\0..[\x10\x18\x20])"
    rb"\0\0..(?!\0\0)..(?!\0\0)..[\x08\x10\x18\x20][\0\x01\x08\x20\x21\x28]",
}
_MAGIC = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), magic) for name, magic in _READABLE.items()),
    re.DOTALL,
)
_NAMES = {
    "jp2": "JPEG 2000",
    "jxl": "JPEG XL",
    "jls": "JPEG-LS",
    "jpeg12": "12-bit JPEG",
    "ljpeg": "lossless JPEG",
}

CONVERT = "convert it to PNG or TIFF"
DEVELOP = "develop it to TIFF or JPEG, as darktable and rawpy do"
_RENDER = "render it to PNG at the size that you want"
_SLICE = "save its slices as TIFF, or the whole as .npy"
# Each kind of file with its first bytes, and the way out.
_UNREADABLE = {
    "camera RAW": (rb"IIR[OS]|MMOR|IIU\0|FUJIFILM|....ftypcrx |II.{4}HEAPCCDR|FOVb|\0MRM", DEVELOP),
    "DICOM": (rb".{128}DICM", "convert it to 16-bit PNG or TIFF, as dcmtk and pydicom do"),
    "NIfTI": (rb".{344}n\+1\0|....n\+2\0", _SLICE),
    "NRRD": (rb"NRRD000", _SLICE),
    "Zeiss CZI": (rb"ZISRAWFILE", _SLICE),
    "Nikon ND2": (rb"\xda\xce\xbe\x0a", _SLICE),
    "FITS": (rb"SIMPLE  =", "convert it to TIFF"),
    "OpenEXR": (rb"v/1\x01", "convert it to a TIFF of floats"),
    "Radiance HDR": (rb"#\?(?:RADIANCE|RGBE)", "convert it to a TIFF of floats"),
    "Photoshop's large format": (rb"8BPS", CONVERT),
    "GIMP's XCF": (rb"gimp xcf", CONVERT),
    "JPEG XR": (rb"II\xbc\x01", CONVERT),
    "PAM": (rb"P7\n", CONVERT),
    "DDS": (rb"DDS \x7c", CONVERT),
    "SGI": (rb"\x01\xda[\0\x01][\x01\x02]", CONVERT),
    "Sun raster": (rb"\x59\xa6\x6a\x95", CONVERT),
    "a Windows icon": (rb"\0\0\x01\0[\x01-\x20]\0", CONVERT),
    "SVG": (rb"(?:\xef\xbb\xbf)?\s*(?:<[?!][^>]{0,999}>\s*){0,9}<svg\b", _RENDER),
    "PostScript": (rb"%!PS|\xc5\xd0\xd3\xc6", _RENDER),
    "a PDF document": (rb"%PDF-", "render its pages to PNG, as pdftoppm does"),
    "a video": (
        rb"....ftyp(?:iso[m2-6]|mp4[12]|qt  |M4V |3gp)|RIFF....AVI |\x1a\x45\xdf\xa3",
        "save its frames as images, as ffmpeg does",
    ),
}
_MISTAKEN = {
    "a web page, perhaps from a download that failed": rb"\s*<(?i:!doctype html|html)",
    "a Git LFS pointer; run git lfs pull": rb"version https://git-lfs",
}


@dataclass(frozen=True, slots=True)
class Header:
    """What a file says of itself. The size is the upright one."""

    format: str
    width: int
    height: int
    orientation: int = UPRIGHT
    # Whether the pixels are stored as PNG, and not as JPEG, unless they are resized.
    lossless: bool = True
    # Whether TensorFlow decodes this kind of file to the right colours, if it is opaque.
    native: bool = False
    grey: bool = False
    transparent: bool = False
    # The bits of a decoded sample, which are at least 8.
    bits: int = 8
    # The pictures in the file without thumbnails. Only the first is read.
    pages: int = 1
    # Kept so that an 8-bit JPEG's markers are read once.
    jpeg: Jpeg | None = None
    # The bands of the decoded picture, alpha among them. A palette and CMYK count as RGB.
    channels: int = 3
    # Whether the file's own coding loses detail.
    lossy_source: bool = False
    # Kept so that a PNG's chunks are read once.
    png: Png | None = None


def sniff_format(data: bytes) -> str | None:
    """Names the format that the first bytes announce, if it is one that can be read."""
    found = _MAGIC.match(data)
    return found.lastgroup if found else None


def name_of(format: str) -> str:
    return _NAMES.get(format, format.upper())


def unsupported(kind: str, way_out: str = CONVERT) -> BadRowError:
    return BadRowError("unsupported", f"{kind} cannot be read; {way_out}")


def cut_short(format: str) -> BadRowError:
    return BadRowError("truncated", f"the {name_of(format)}'s picture data is cut short")


def damaged(format: str, cause: object) -> BadRowError:
    return BadRowError("corrupt", f"the {name_of(format)} cannot be decoded: {cause}")


def unreadable(data: bytes) -> BadRowError:
    """Says what a file is that `sniff_format` has no name for."""
    if not data:
        return BadRowError("empty", "the file has no bytes")
    for kind, (magic, way_out) in _UNREADABLE.items():
        if re.match(magic, data, re.DOTALL):
            return unsupported(kind, way_out)
    for description, magic in _MISTAKEN.items():
        if re.match(magic, data):
            return BadRowError("not_an_image", f"the file is {description}")
    return BadRowError("not_an_image", f"no known image format starts with {data[:12]!r}")


def check_size(header: Header) -> None:
    width, height = header.width, header.height
    if width < 1 or height < 1:
        raise BadRowError("corrupt", f"the header gives a size of {width}x{height}")
    if width * height > MAX_PIXELS:
        raise BadRowError("too_large", f"{width}x{height} is more than {MAX_PIXELS:,} pixels")
    if max(width, height) > (side := MAX_SIDES.get(header.format, MAX_PIXELS)):
        raise BadRowError("too_large", f"{width}x{height} has a side of more than {side:,}")
    if decoded_bytes(header) > MAX_DECODED_BYTES:
        raise BadRowError(
            "too_large",
            f"{width}x{height} in {header.channels:,} bands of {header.bits} bits is more than "
            f"{MAX_DECODED_BYTES >> 30} GiB; cut it into tiles",
        )


def decoded_bytes(header: Header) -> int:
    sample = 1 << ((header.bits - 1) // 8).bit_length()
    return header.width * header.height * header.channels * sample
