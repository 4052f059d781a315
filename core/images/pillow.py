"""Reads the formats that Pillow reads in full, and the ordinary kinds of TIFF."""

import contextlib
import ctypes
import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, TiffImagePlugin, _imaging

from shardmill.errors import BadRowError
from shardmill.images import structure
from shardmill.images.formats import Header, unsupported
from shardmill.images.libraries import Borrowed, reject_for, require_room
from shardmill.images.raster import Bands, Raster, with_channel_axis

_GREY_MODES = ("1", "L", "LA")
_ANIMATED = ("gif", "webp", "avif")


def describe(data: bytes, format: str) -> Header:
    if format == "psd" and (bits := int.from_bytes(data[22:24])) in (16, 32):
        raise unsupported(f"a Photoshop file of {bits} bits", "save it as TIFF")
    lossy = format == "avif" or (format == "webp" and is_lossy_webp(data))
    with _opened(data, format) as image:
        orientation = structure.read_orientation(image.info.get("exif", b""))
        mode = _decoded_mode(image)
        return Header(
            format,
            *structure.upright_size(*image.size, orientation),
            orientation,
            lossless=not lossy,
            grey=mode in _GREY_MODES,
            # Photoshop's picture lies on white already, and a further channel may be any selection.
            transparent=mode.endswith("A") and format != "psd",
            pages=_count_frames(image) if format in _ANIMATED else 1,
            channels=len(mode),
            lossy_source=lossy,
        )


def decode(data: bytes, header: Header, *, indexes: bool) -> Bands:
    with _opened(data, header.format) as image:
        image.load()
        if indexes and image.mode == "1":
            return Bands(with_channel_axis(np.array(image.convert("L")) >> 7), 1, False, 1)
        mode = image.mode if indexes and image.mode in ("P", "L") else _decoded_mode(image)
        values = np.array(image if image.mode == mode else image.convert(mode))
    bands = Bands.of(with_channel_axis(values))
    return bands._replace(has_alpha=False) if header.format == "psd" else bands


def decode_tiff(data: bytes, page: int, *, needs_libtiff: bool) -> NDArray[Any]:
    """Returns the upright samples. Grey has 8 or 16 bits from black, and YCbCr has become RGB."""
    reader = _ALL_BY_LIBTIFF if needs_libtiff else contextlib.nullcontext()
    with reader, _opened(data, "tiff") as image:
        image.seek(page)
        # Pillow holds a TIFF to its own pixel limit here, unless the memory is there already.
        if image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
            turn = structure.known_orientation(image.getexif().get(structure.ORIENTATION_TAG))
            image.im = Image.new(image.mode, structure.upright_size(*image.size, turn)).im
        image.load()
        mode = {"1": "L", "YCbCr": "RGB"}.get(image.mode)
        values = np.array(image.convert(mode) if mode else image)
    return with_channel_axis(values.astype(values.dtype.newbyteorder("="), copy=False))


def lab_to_rgb(lab: Raster) -> Raster:
    """Takes a and b as signed bytes."""
    height, width, _ = lab.shape
    return np.array(Image.frombytes("LAB", (width, height), lab.tobytes()).convert("RGB"))


def decode_jpeg_leniently(data: bytes, channels: int) -> Raster:
    """Returns RGB or grey, but a CMYK file's four channels as they are stored."""
    mode = "RGB" if channels == 3 else "L"
    with _opened(data, "jpeg") as image:
        if image.mode == "CMYK":
            return ~with_channel_axis(np.array(image))
        image.draft(mode, None)
        return with_channel_axis(np.array(image.convert(mode)))


def _decoded_mode(image: Image.Image) -> str:
    return ("L" if image.mode in _GREY_MODES else "RGB") + (
        "A" if image.has_transparency_data else ""
    )


def _count_frames(image: Image.Image) -> int:
    try:
        return int(getattr(image, "n_frames", 1))
    except MemoryError:
        raise
    except Exception:  # a GIF is damaged after its first frame, which is all that is read
        return 2


@contextlib.contextmanager
def _opened(data: bytes, format: str) -> Iterator[ImageFile.ImageFile]:
    name = format.upper()
    Image.init()
    if name not in Image.OPEN:
        require_room(0)  # Pillow passes over a plugin that it could not load
        raise BadRowError("unsupported", f"this Pillow cannot read {name}; upgrade it")
    # Not Image.open, which would apply Pillow's pixel limit in place of ours.
    reader, _ = Image.OPEN[name]
    pixels = webp_pixels(data) if format == "webp" else 0
    try:
        with _QUIET, reader(io.BytesIO(data), "") as image:
            pixels = image.width * image.height
            yield image
    except (BadRowError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise BadRowError("too_large", f"a frame of the {name} has too many pixels") from None
    except Exception as error:  # on damaged files, the readers raise nearly every kind
        raise reject_for(error, format, pixels) from None


@contextlib.contextmanager
def _reading_with_libtiff() -> Iterator[None]:
    before, TiffImagePlugin.READ_LIBTIFF = TiffImagePlugin.READ_LIBTIFF, True
    try:
        yield
    finally:
        TiffImagePlugin.READ_LIBTIFF = before


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _silence_libtiff() -> None:
    """libtiff prints each error besides returning it, and Pillow has no switch for that."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler(None)


# `catch_warnings` alone is not thread-safe.
_QUIET = Borrowed(_without_warnings)
_ALL_BY_LIBTIFF = Borrowed(_reading_with_libtiff)
_silence_libtiff()


def is_lossy_webp(data: bytes) -> bool:
    """Pillow does not tell."""
    at = 12
    while (kind := data[at : at + 4]) not in (b"VP8 ", b"VP8L", b""):
        # An animation's frame holds its picture's chunks after 16 bytes of its own.
        length = 16 if kind == b"ANMF" else int.from_bytes(data[at + 4 : at + 8], "little")
        at += 8 + length + length % 2
    return kind == b"VP8 "


def webp_pixels(data: bytes) -> int:
    """The canvas's area. Pillow takes the memory for it before it gives the size."""

    def bits(byte: int, start: int, count: int) -> int:
        return int.from_bytes(data[byte : byte + 6], "little") >> start & (1 << count) - 1

    match data[12:16]:
        case b"VP8X":
            return (bits(24, 0, 24) + 1) * (bits(24, 24, 24) + 1)
        case b"VP8L":
            return (bits(21, 0, 14) + 1) * (bits(21, 14, 14) + 1)
        case b"VP8 ":
            return bits(26, 0, 14) * bits(26, 16, 14)
    return 0
