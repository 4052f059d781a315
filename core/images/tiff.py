"""Reads a TIFF's first picture, and gives its samples the meaning that its tags declare.

tifffile reads the tags, and the samples of any type and number. The ordinary kinds are decoded by
libtiff, through Pillow: it forgives many writers' slips, and knows YCbCr and the old codings.
"""

import contextlib
import dataclasses
import io
import logging
import math
import re
import struct
from collections.abc import Iterator
from typing import Any, Literal, cast

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from shardmill.errors import BadRowError
from shardmill.images import jpeg2000, jpegxl, pillow, structure
from shardmill.images.bands import spread, white_of, without_premultiplication
from shardmill.images.formats import (
    DEVELOP,
    MAX_DECODED_BYTES,
    Header,
    check_size,
    cut_short,
    sniff_format,
    unsupported,
)
from shardmill.images.libraries import Borrowed, decoding, require_room
from shardmill.images.raster import Bands

_WHITE_IS_ZERO, _GREY = PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK
_RGB, _PALETTE, _CMYK = PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED
_YCBCR, _LAB, _ICC_LAB = PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB
# How many samples make a pixel's colour. Any others are extra.
_SAMPLES: dict[int, int] = {_WHITE_IS_ZERO: 1, _GREY: 1, _PALETTE: 1, _CMYK: 4}
_SAMPLES |= dict.fromkeys([_RGB, _YCBCR, _LAB, _ICC_LAB], 3)
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_PREMULTIPLIED = 1
# The last is Corel Draw's.
_ALPHAS = (_PREMULTIPLIED, 2, 999)

_PHOTOMETRIC_TAG, _INK_SET_TAG, _PLANES_TAG = 262, 332, 33629
# Those without which the samples would be taken for something else, or not be found.
_VITAL_TAGS = {256, 257, 258, 259, 262, 273, 277, 279, 284, 317, 320, 324, 325, 338, 339, 347}
_IMAGEJ_SLICES = re.compile(r"ImageJ=.*\nimages=(\d{1,9})")

# Each as its meaning, its samples and their bits.
_ORDINARY = {
    *((meaning, 1, bits) for meaning in (_WHITE_IS_ZERO, _GREY, _PALETTE) for bits in (1, 2, 4, 8)),
    (_GREY, 1, 16),
    (_RGB, 3, 8),
    (_RGB, 4, 8),
    (_CMYK, 4, 8),
    (_YCBCR, 3, 8),
    (_LAB, 3, 8),
}
# None, the fax codings, LZW, both JPEGs, deflate, PackBits and ThunderScan.
_LIBTIFF_CODINGS = {1, 2, 3, 4, 32771, 5, 6, 7, 8, 32946, 32773, 32809}
_JPEGS = {COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY}
_LOSSY_CODINGS = {*_JPEGS, COMPRESSION.JPEG_2000_LOSSY, 33003, 33005}


def describe(data: bytes, format: str) -> Header:
    with _opened(data) as page:
        meaning, bits = _meaning(page), page.bitspersample
        orientation = structure.known_orientation(page.tags.valueof(structure.ORIENTATION_TAG))
        grey = meaning in (_WHITE_IS_ZERO, _GREY)
        header = Header(
            format,
            *structure.upright_size(int(page.imagewidth), int(page.imagelength), orientation),
            orientation,
            grey=grey,
            transparent=_first_extra(page) in _ALPHAS,
            bits=8 if meaning == _PALETTE or not isinstance(bits, int) else max(bits, 8),
            channels=(1 if grey else 3) + page.samplesperpixel - _SAMPLES[meaning],
            lossy_source=_is_lossy(data, page),
        )
        check_size(header)
        _check_readable(page)
        return dataclasses.replace(header, pages=_count_pages(page))


def decode(data: bytes, header: Header, *, indexes: bool) -> Bands:
    with _opened(data, header) as page:
        meaning = _meaning(page)
        if _suits_libtiff(page):
            values = _decode_with_libtiff(data, page)
        else:
            values = _upright(_decode_with_tifffile(data, page), header.orientation)
        bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
        bands = Bands(values, _SAMPLES[meaning], header.transparent, white_of(values, bits))
        # One bit has no numbers to keep, only black and white.
        if indexes and meaning in (_PALETTE, _WHITE_IS_ZERO) and (bits > 1 or meaning == _PALETTE):
            return bands
        if _first_extra(page) == _PREMULTIPLIED and meaning != _PALETTE:
            bands = without_premultiplication(bands)
        bands = _as_grey_or_rgb(bands, meaning, page)
        return bands if indexes else spread(bands)


@contextlib.contextmanager
def _opened(data: bytes, header: Header | None = None) -> Iterator[TiffPage]:
    """Yields the first page that is not a thumbnail."""
    # tifffile would walk all pages of these two kinds at once.
    with (
        _QUIET,
        decoding("tiff", header, is_cut=lambda: _lacks_its_tags(data)),
        TiffFile(io.BytesIO(data), is_ndpi=False, is_scanimage=False) as file,
    ):
        first = file.pages.first
        # Its first page is a preview, behind which the sensor's data lies.
        is_raw = data[8:11] == b"CR\2" and first.offset > 8
        if is_raw or first.photometric in _SENSOR_DATA or (first.is_reduced and first.subifds):
            raise unsupported("camera RAW", DEVELOP)
        page = next(filter(_is_picture, _pages(file)), first)
        _require_vital_tags(data, page)
        yield page


def _pages(file: TiffFile) -> Iterator[TiffPage]:
    """Ends at damage, which does the pages before it no harm, and where the pages form a ring."""
    seen = set()
    with contextlib.suppress(tifffile.TiffFileError, struct.error, TypeError, ValueError):
        for page in file.pages:
            if page.offset in seen:
                return
            seen.add(page.offset)
            yield page.aspage()


def _is_picture(page: TiffPage) -> bool:
    return not (page.is_reduced or page.is_mask) and bool(page.imagewidth)


def _count_pages(first: TiffPage) -> int:
    if first.is_svs:  # a slide, which does not mark its overviews
        return 1
    pages = sum(int(page.imagedepth) for page in _pages(first.parent) if _is_picture(page))
    # MetaMorph, and ImageJ in a large file, describe a whole stack in one page.
    planes = first.tags.get(_PLANES_TAG)
    described = _IMAGEJ_SLICES.match(first.description)
    slices = planes.count if planes else int(described[1]) if described else 1
    # A slice that was saved by itself may still have its stack's description.
    is_whole = first.is_contiguous and slices * first.nbytes <= first.parent.filehandle.size
    return max(1, pages, slices if is_whole else 1)


def _lacks_its_tags(data: bytes) -> bool:
    """Whether the file ends before the first page's tags do. Most writers put them last."""
    order: Literal["little", "big"] = "little" if data.startswith(b"II") else "big"
    word, counter, entry = (8, 8, 20) if b"+" in data[:4] else (4, 2, 12)
    start = int.from_bytes(data[word : 2 * word], order)
    count = int.from_bytes(data[start : start + counter], order)
    return len(data) < max(2 * word, start + counter + count * entry)


def _require_vital_tags(data: bytes, page: TiffPage) -> None:
    """tifffile passes over a tag whose values lie past the end, and takes its default."""
    layout = page.parent.tiff
    (count,) = struct.unpack_from(layout.tagnoformat, data, page.offset)
    for index in range(count):
        entry = page.offset + layout.tagnosize + index * layout.tagsize
        code, _ = struct.unpack_from(layout.tagformat1, data, entry)
        if code in _VITAL_TAGS and code not in page.tags:
            raise BadRowError("truncated", f"the TIFF lacks the values of its tag {code}")


def _meaning(page: TiffPage) -> int:
    meaning, count = page.photometric, page.samplesperpixel
    if _PHOTOMETRIC_TAG not in page.tags and meaning == _WHITE_IS_ZERO:
        return _RGB if count >= 3 else _GREY if page.bitspersample > 8 else meaning
    if meaning in (PHOTOMETRIC.MASK, PHOTOMETRIC.DEPTH_MAP, PHOTOMETRIC.SEMANTIC_MASK):
        return _GREY
    if meaning not in _SAMPLES:
        raise unsupported(f"a TIFF in the colour space {_named(meaning)}")
    if count < 1:
        raise ValueError("it has no samples")
    has_other_inks = meaning == _CMYK and page.tags.valueof(_INK_SET_TAG, 1) != 1
    return _GREY if count < _SAMPLES[meaning] or has_other_inks else meaning


def _first_extra(page: TiffPage) -> int | None:
    """What the band after the colours is declared to be. The tag describes the last bands."""
    extras = page.samplesperpixel - _SAMPLES[_meaning(page)]
    return page.extrasamples[0] if 0 < extras <= len(page.extrasamples) else None


def _is_lossy(data: bytes, page: TiffPage) -> bool:
    if page.compression in _LOSSY_CODINGS:
        return True
    if page.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS:
        return False
    # These codings can be either, and each strip or tile is a file of its own.
    start, size = max(zip(page.dataoffsets, page.databytecounts, strict=False))
    segment = data[start : start + size]
    match sniff_format(segment):
        case "webp":
            return pillow.is_lossy_webp(segment)
        case "jp2":
            return jpeg2000.is_lossy(segment)
        case "jxl":
            return jpegxl.describe(segment, "jxl").lossy_source
    return False


def _check_readable(page: TiffPage) -> None:
    if page.dtype is None or page.dtype.kind == "c":
        kind = f"{_named(page.sampleformat)} samples of {page.bitspersample} bits"
        raise unsupported(f"a TIFF with {kind}", "save it with whole numbers or floats")
    if not _suits_libtiff(page):
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            require_room(0)  # tifffile passes over a codec that it could not load
            kind = f"a TIFF with the compression {_named(page.compression)}"
            raise unsupported(kind, "save it with LZW or deflate")
        is_converted = page.compression in _JPEGS and page.shaped[-1] == 3
        if _meaning(page) == _YCBCR and not is_converted:
            raise unsupported("this kind of TIFF in YCbCr", "save it as RGB")
    # A volume is decoded whole, and a tile may be larger than its picture.
    if max(page.size, math.prod(page.chunks)) * page.dtype.itemsize > MAX_DECODED_BYTES:
        limit = f"{MAX_DECODED_BYTES >> 30} GiB"
        raise BadRowError("too_large", f"the TIFF's volume, or one tile, is more than {limit}")


def _named(code: object) -> str:
    return str(getattr(code, "name", code))


def _suits_libtiff(page: TiffPage) -> bool:
    meaning = _meaning(page)
    if (meaning, page.samplesperpixel, page.bitspersample) not in _ORDINARY:
        return False
    # GDAL leaves out the tiles that are empty.
    is_sparse = 0 in page.dataoffsets
    if is_sparse or page.imagedepth > 1 or page.sampleformat != tifffile.SAMPLEFORMAT.UINT:
        return False
    extras = (2,) if (meaning, page.samplesperpixel) == (_RGB, 4) else ()
    if meaning == _YCBCR:
        return page.compression in {*_LIBTIFF_CODINGS, COMPRESSION.LZMA, COMPRESSION.ZSTD}
    return (
        meaning == page.photometric
        and page.extrasamples == extras
        and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        and page.compression in _LIBTIFF_CODINGS
    )


def _decode_with_libtiff(data: bytes, page: TiffPage) -> NDArray[Any]:
    """Returns the upright samples as the file has them, but YCbCr as RGB."""
    # Pillow reads uncompressed samples itself, but YCbCr only if each pixel has its three in a row.
    is_plain = page.shaped[-1] == 3 and sum(page.databytecounts) >= page.size
    needs_libtiff = page.photometric == _YCBCR and page.compression == 1 and not is_plain
    values = pillow.decode_tiff(data, page.index, needs_libtiff=needs_libtiff)
    if page.photometric == _WHITE_IS_ZERO:
        values = ~values
    if page.bitspersample < 8 and page.photometric != _PALETTE:
        values >>= 8 - page.bitspersample
    return values


def _decode_with_tifffile(data: bytes, page: TiffPage) -> NDArray[Any]:
    # tifffile leaves blank what it finds no data for, and some codecs make the best of a cut.
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if page.is_contiguous:
        segments = [(page.dataoffsets[0], page.nbytes)]
    elif len(segments) < math.prod(page.chunked) or any(bool(a) != bool(b) for a, b in segments):
        raise ValueError("some of its strips or tiles are missing")
    if any(start + size > len(data) for start, size in segments):
        raise cut_short("tiff")
    # Planes, slices, rows, columns and samples, of which the first or the last is one.
    values = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    values = np.moveaxis(values, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    return values.astype(np.uint8) if values.dtype == bool else values


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """OpenCV would not turn every type, or that many bands."""
    if structure.swaps_sides(orientation):
        values = values.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(values[::down, ::across])


def _as_grey_or_rgb(bands: Bands, meaning: int, page: TiffPage) -> Bands:
    """Takes bands whose colours are still the file's own."""
    values, count, _, white = bands
    colours, extras = values[..., :count], values[..., count:]
    if meaning == _WHITE_IS_ZERO:
        colours = _inverted(colours, white)
    elif meaning == _PALETTE:
        colours = _palette(page).take(colours[..., 0], axis=0, mode="clip")
        extras = (extras * (255 / (white or 255))).round().astype(np.uint8)
        white = 255
    elif meaning == _CMYK:
        colours = _from_cmyk(colours, white)
    elif meaning in (_LAB, _ICC_LAB):
        colours = _from_lab(colours, is_signed=meaning == _LAB)
    else:
        return bands
    values = np.dstack([colours, extras]) if extras.size else np.ascontiguousarray(colours)
    return Bands(values, colours.shape[2], bands.has_alpha, white)


def _inverted(values: NDArray[Any], white: int | None) -> NDArray[Any]:
    if white is None and values.dtype.kind != "f":
        return ~values
    return (white or 1) - values


def _palette(page: TiffPage) -> NDArray[np.uint8]:
    if page.colormap is None:
        raise ValueError("its palette is missing")
    colours = page.colormap.reshape(3, -1).T
    # As in libtiff: some writers put 8-bit colours where 16 bits belong.
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)


def _from_cmyk(inks: NDArray[Any], white: int | None) -> NDArray[Any]:
    if white is None:
        raise unsupported("a TIFF in CMYK with signed, 32-bit or float samples", "save it as RGB")
    light = np.multiply(white - inks[..., :3], white - inks[..., 3:], dtype=np.uint32)
    return cast(NDArray[Any], ((light + white // 2) // white).astype(inks.dtype))


def _from_lab(values: NDArray[Any], *, is_signed: bool) -> NDArray[Any]:
    if values.dtype not in (np.uint8, np.uint16):
        raise unsupported("a TIFF in Lab with signed, 32-bit or float samples", "save it as RGB")
    if values.dtype == np.uint8:
        return pillow.lab_to_rgb(
            values if is_signed else values ^ np.array([0, 128, 128], np.uint8)
        )
    lab = values.astype(np.float32)
    lab[..., 0] *= 100 / (0xFFFF if is_signed else 0xFF00)
    lab[..., 1:] = values[..., 1:].astype(np.int16) / 256 if is_signed else lab[..., 1:] / 256 - 128
    profiles = imagecodecs.cms_profile("lab4"), imagecodecs.cms_profile("srgb")
    return imagecodecs.cms_transform(
        lab, *profiles, colorspace="lab", outcolorspace="rgb", outdtype=values.dtype
    )


@contextlib.contextmanager
def _without_logging() -> Iterator[None]:
    """tifffile logs each oddity that it meets, and Python would print that."""
    logger = logging.getLogger("tifffile")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


_QUIET = Borrowed(_without_logging)
