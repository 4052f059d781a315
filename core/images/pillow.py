"""Reads the formats that TensorFlow is never given: WebP, AVIF, GIF, BMP, TIFF and PPM."""

import contextlib
import ctypes
import io
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageFile, _imaging

from shardmill.errors import BadRowError
from shardmill.images import structure
from shardmill.images.libraries import Borrowed, require_room
from shardmill.images.raster import Raster, SourceRaster, with_channel_axis

_GREY_MODES = ("1", "L", "LA")


def read_size(data: bytes, format: str) -> tuple[int, int, int]:
    """Returns the upright width and height, and the orientation."""
    with _opened(data, format) as image:
        if format == "tiff":  # which Pillow turns upright itself
            return *image.size, _tiff_orientation(image)
        orientation = structure.read_orientation(image.info.get("exif", b""))
        return *structure.upright_size(*image.size, orientation), orientation


def decode_raster(data: bytes, format: str) -> SourceRaster:
    """Returns the first frame as grey or RGB, with alpha if it has any."""
    with _opened(data, format) as image:
        _load(image)
        if image.mode.startswith(("I", "F")):
            return _deep_raster(image)
        mode = "L" if image.mode in _GREY_MODES else "RGB"
        mode += "A" if image.has_transparency_data else ""
        return with_channel_axis(np.array(image if image.mode == mode else image.convert(mode)))


def read_values(data: bytes, format: str) -> SourceRaster:
    """Like `decode_raster`, but a palette gives its indexes and one bit gives 0 or 1."""
    with _opened(data, format) as image:
        _load(image)
        if image.mode in ("P", "L", "1"):
            values = np.array(image)
            return with_channel_axis(
                values.view(np.uint8).clip(0, 1) if image.mode == "1" else values
            )
        if image.mode == "I":
            return _as_16_bit(np.array(image).clip(-1, 0xFFFF))
    return decode_raster(data, format)


def decode_jpeg_leniently(data: bytes, channels: int) -> Raster:
    """Returns RGB or grey, but a CMYK file's four channels as they are stored."""
    mode = "RGB" if channels == 3 else "L"
    with _opened(data, "jpeg") as image:
        if image.mode == "CMYK":
            return ~with_channel_axis(np.array(image))
        image.draft(mode, None)
        return with_channel_axis(np.array(image.convert(mode)))


def _tiff_orientation(image: Image.Image) -> int:
    return structure.known_orientation(image.getexif().get(structure.ORIENTATION_TAG))


def _deep_raster(image: Image.Image) -> SourceRaster:
    # Pillow gives a 16-bit PGM the mode of 32-bit integers.
    if not (image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")):
        raise BadRowError(
            "unsupported",
            "signed, 32-bit and float samples have no set range; save it with 8 or 16 bits",
        )
    return _as_16_bit(np.array(image))


def _as_16_bit(values: SourceRaster) -> SourceRaster:
    return values.astype(np.uint16)[..., np.newaxis]


def _load(image: Image.Image) -> None:
    # Pillow holds a TIFF to its own pixel limit here, unless the memory is there already.
    if image.format == "TIFF" and image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
        stored = structure.upright_size(*image.size, _tiff_orientation(image))  # turned back
        image.im = Image.new(image.mode, stored).im
    image.load()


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
        if "truncated" in str(error).lower() or "not enough" in str(error):
            raise BadRowError("truncated", f"the {name}'s picture data is cut short") from None
        require_room(pixels)
        raise BadRowError("corrupt", f"the {name} cannot be decoded: {error}") from None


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
