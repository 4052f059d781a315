"""Every kind of PNG and JPEG, and the other usual formats, each with the picture that it shows.

The folders are named as the public samples' are, so that one test can take either.
"""

import itertools
import struct
import zlib
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import Image, ImageCms

from support.image_samples import png_chunk, saved
from support.photos import draw

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
BANDS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
DEPTHS = dict.fromkeys(BANDS, (8, 16)) | {GREY: (1, 2, 4, 8, 16), PALETTE: (1, 2, 4, 8)}
# The pass in which an interlaced PNG holds each pixel of a tile, as the standard draws it.
PASSES = "16462646 77777777 56565656 77777777 36463646 77777777 56565656 77777777"
PICTURE = draw(0, 120, 88)


class Sample(NamedTuple):
    data: bytes
    # Upright RGB of 8 bits, on white.
    shown: np.ndarray


def drawn_formats():
    """Returns the samples by their paths."""
    folders = {
        "pngsuite": _pngs(),
        "jpeg-variants": _jpegs(),
        "exif-orientation": _turned_jpegs(),
        "others": _other_formats(),
    }
    return {f"{folder}/{name}": each for folder in folders for name, each in folders[folder]}


def _pngs():
    # The smaller sizes leave some of the interlace passes empty.
    sizes = (1, 1), (3, 4), (19, 13)
    for colour, size, interlaced in itertools.product(BANDS, sizes, (False, True)):
        transparencies = (False, True) if colour in (GREY, RGB, PALETTE) else (False,)
        for depth, clear in itertools.product(DEPTHS[colour], transparencies):
            name = f"type{colour}-{depth}bit-{size[0]}px{'-adam7' * interlaced}{'-trns' * clear}"
            yield f"{name}.png", _png(colour, depth, *size, interlaced, clear)


def _png(colour, depth, width, height, interlaced, clear):
    """Written byte by byte, because no library here writes all of these."""
    random = np.random.default_rng([colour, depth, width])
    values = random.integers(0, 2**depth, (height, width, BANDS[colour]))
    fields = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    chunks = [(b"IHDR", fields), (b"gAMA", struct.pack(">I", 70_000))]

    levels = values >> 8 if depth == 16 else values * 255 // (2**depth - 1)
    alpha = np.full((height, width, 1), 255)
    if colour == PALETTE:
        palette = random.integers(0, 256, (2**depth, 4), np.uint8)
        levels = palette[values[..., 0], :3]
        chunks.append((b"PLTE", palette[:, :3].tobytes()))
        if clear:
            palette[-1, 3] = 255  # an entry that tRNS leaves out is opaque
            alpha = palette[values, 3]
            chunks.append((b"tRNS", palette[:-1, 3].tobytes()))
    elif colour in (GREY_ALPHA, RGBA):
        levels, alpha = levels[..., :-1], levels[..., -1:]
    elif clear:
        alpha[(values == values[0, 0]).all(axis=2)] = 0
        chunks.append((b"tRNS", values[0, 0].astype(">u2").tobytes()))

    compressed = zlib.compress(b"".join(_png_rows(values, depth, interlaced)))
    chunks += [(b"IDAT", compressed[:5]), (b"IDAT", compressed[5:]), (b"IEND", b"")]
    data = b"\x89PNG\r\n\x1a\n" + b"".join(itertools.starmap(png_chunk, chunks))
    return Sample(data, _on_white(levels, alpha))


def _png_rows(values, depth, interlaced):
    """Every other row is stored as its difference from the one above."""
    height, width, _ = values.shape
    tile = np.array([list(map(int, row)) for row in PASSES.split()]) * interlaced
    passes = tile[np.arange(height) % 8][:, np.arange(width) % 8]
    for number in np.unique(passes):
        chosen = passes == number
        rows = [_packed(values[y][chosen[y]], depth) for y in range(height) if chosen[y].any()]
        for at, row in enumerate(rows):
            yield b"\2" + (row - rows[at - 1]).tobytes() if at % 2 else b"\0" + row.tobytes()


def _packed(values, depth):
    return np.packbits(values.reshape(-1, 1) >> np.arange(depth)[::-1] & 1)


def _on_white(levels, alpha):
    blended = np.round(levels * (alpha / 255) + 255 - alpha).astype(np.uint8)
    return np.broadcast_to(blended, (*blended.shape[:2], 3))


def _jpegs():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    settings = {
        "444": {"subsampling": 0},
        "422": {"subsampling": 1},
        "420": {"subsampling": 2},
        "progressive": {"progressive": True},
        "restarts": {"restart_marker_blocks": 3},
        "rgb": {"keep_rgb": True, "subsampling": 0},
        "profile": {"icc_profile": profile},
    }
    for name, each in settings.items():
        yield f"{name}.jpg", Sample(saved(PICTURE, "JPEG", quality=95, **each), PICTURE)
    for name, pixels in ("grey", PICTURE[..., :1]), ("1x1", PICTURE[:1, :1]):
        yield f"{name}.jpg", Sample(saved(pixels, "JPEG", quality=95), _on_white(pixels, 255))
    yield "non-interleaved.jpg", Sample(_with_a_scan_for_each_band(PICTURE), PICTURE)

    inks = np.dstack([255 - PICTURE, draw(1, 120, 88)[..., 0] // 2])
    shown = _on_white(PICTURE * (1 - inks[..., 3:] / 255), 255)
    cmyk = Image.frombytes("CMYK", (120, 88), inks.tobytes())
    yield "cmyk.jpg", Sample(saved(cmyk, "JPEG", quality=95), shown)
    yield "cmyk-progressive.jpg", Sample(saved(cmyk, "JPEG", quality=95, progressive=True), shown)
    # libjpeg-turbo stores inks as YCCK. In a JPEG, 255 means no ink.
    ycck = simplejpeg.encode_jpeg(255 - inks, 95, "CMYK")
    assert ycck[ycck.index(b"Adobe") + 11] == 2
    yield "ycck.jpg", Sample(ycck, shown)


def _with_a_scan_for_each_band(pixels):
    """Joins three grey JPEGs, which have the same tables."""
    bands = Image.fromarray(pixels).convert("YCbCr").split()
    greys = [saved(band, "JPEG", quality=95) for band in bands]
    frame, scan = greys[0].index(b"\xff\xc0"), greys[0].index(b"\xff\xda")
    size, components = greys[0][frame + 4 : frame + 9], b"\3\1\x11\0\2\x11\0\3\x11\0"
    head = greys[0][:frame] + b"\xff\xc0\0\x11" + size + components + greys[0][frame + 13 : scan]
    scans = (
        grey[scan : scan + 5] + bytes([number]) + grey[scan + 6 : -2]
        for number, grey in enumerate(greys, 1)
    )
    return head + b"".join(scans) + b"\xff\xd9"


def _turned_jpegs():
    """The EXIF standard names the sides of the picture at which the first row and column lie."""
    by_rows = [PICTURE, PICTURE[:, ::-1], PICTURE[::-1, ::-1], PICTURE[::-1]]
    by_columns = [each.swapaxes(0, 1) for each in by_rows]
    # Some cameras write 0, which means nothing.
    for orientation, pixels in enumerate([PICTURE, *by_rows, *by_columns]):
        exif = Image.Exif()
        exif[0x0112] = orientation
        yield f"{orientation}.jpg", Sample(saved(pixels, "JPEG", quality=95, exif=exif), PICTURE)


def _other_formats():
    indexed, alpha = Image.fromarray(PICTURE).quantize(16), draw(1, 120, 88)[..., :1]
    indexes = np.array(indexed)[..., np.newaxis]
    colours = np.reshape(indexed.getpalette(), (-1, 3)).astype(np.uint8)[indexes[..., 0]]
    is_light = PICTURE[..., :1] > 127
    kinds = {
        "rgb": (PICTURE, PICTURE, "bmp tiff webp ppm"),
        "grey": (PICTURE[..., :1], _on_white(PICTURE[..., :1], 255), "bmp tiff gif ppm"),
        "1bit": (is_light, _on_white(is_light * 255, 255), "bmp tiff ppm"),
        "palette": (indexed, colours, "bmp tiff gif"),
        "alpha": (np.dstack([PICTURE, alpha]), _on_white(PICTURE, alpha.astype(int)), "tiff webp"),
        "cmyk": (Image.fromarray(PICTURE).convert("CMYK"), PICTURE, "tiff"),
    }
    for kind, (image, shown, formats) in kinds.items():
        for format in formats.split():
            yield f"{kind}.{format}", Sample(saved(image, format, lossless=True), shown)
    clear = _on_white(colours, (indexes != 3) * 255)
    yield "clear.gif", Sample(saved(indexed, "GIF", transparency=3), clear)
    deep = cv2.imencode(".tiff", PICTURE[..., ::-1].astype(np.uint16) * 257)[1]
    yield "16bit.tiff", Sample(deep.tobytes(), PICTURE)
