"""Decodes any readable image to upright pixels of one form, and encodes JPEG and PNG."""

import io

import cv2

from shardmill.errors import BadRowError
from shardmill.images.conversion import Converted, convert
from shardmill.images.decoders import decode_bands, pending_orientation
from shardmill.images.geometry import turn_upright
from shardmill.images.header import MAX_SIDES, Header, read_header
from shardmill.images.jpeg import decode_jpeg
from shardmill.images.libraries import Borrowed
from shardmill.images.raster import Bands, Raster
from shardmill.images.settings import Channels, Depth, Form, Format

# TensorFlow refuses a JPEG that decodes to this many values. PNGs are held to the same limit.
_TENSORFLOW_VALUES = 2**29
_OPENCV_ORDER = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}


def decode_pixels(data: bytes, channels: Channels = 3, depth: Depth = 8) -> Raster:
    """Returns an image's upright pixels."""
    return decode(data, read_header(data), Form(channels, depth)).pixels


def decode(data: bytes, header: Header, form: Form, scale: int = 1) -> Converted:
    """Decodes an image whose header has been read. Only a JPEG takes a `scale`: 2, 4 or 8."""
    if header.jpeg:
        is_grey = form.channels == 1 or (form.channels == "all" and header.grey)
        pixels, regular = decode_jpeg(data, header.jpeg, 1 if is_grey else 3, scale)
        if form.is_plain:  # which the decoder has seen to
            return Converted(turn_upright(pixels, header.orientation), regular)
        bands, orientation = Bands.of(pixels), header.orientation
    else:
        (bands, regular), orientation = decode_bands(data, header), pending_orientation(header)
    pixels, is_as_stored, losses = convert(bands, form)
    return Converted(turn_upright(pixels, orientation), regular and is_as_stored, losses)


def encode_pixels(pixels: Raster, format: Format, quality: int) -> bytes:
    """A JPEG has the very bytes that OpenCV's `imencode` gives at this quality."""
    height, width, channels = pixels.shape
    require_storable(width, height, channels, format)
    # Not simplejpeg, which takes a less accurate DCT below quality 96.
    settings = [cv2.IMWRITE_JPEG_QUALITY, quality] if format == "jpeg" else []
    stored = cv2.cvtColor(pixels, _OPENCV_ORDER[channels]) if channels > 1 else pixels
    is_whole, encoded = cv2.imencode(f".{format}", stored, settings)
    if not is_whole:  # the size is allowed, which leaves one cause
        raise MemoryError
    return encoded.tobytes()


def encode_tiff(pixels: Raster) -> bytes:
    import tifffile

    file = io.BytesIO()
    if pixels.shape[2] == 1:
        tifffile.imwrite(file, pixels[..., 0])
    else:
        tifffile.imwrite(file, pixels, photometric="minisblack", planarconfig="contig")
    return file.getvalue()


def encode_mask(mask: Raster) -> bytes:
    """Returns a grey PNG, which decodes to the mask's exact values."""
    return encode_pixels(mask, "png", quality=100)


def require_storable(width: int, height: int, channels: int, format: str) -> None:
    """Refuses a size that the format cannot hold, or that TensorFlow would not decode."""
    if width > MAX_SIDES[format] or height > MAX_SIDES[format]:
        limit = f"a {format.upper()}'s side is at most {MAX_SIDES[format]:,}"
    elif width * height * channels >= _TENSORFLOW_VALUES:
        limit = f"the limit for TensorFlow is {(_TENSORFLOW_VALUES - 1) // channels:,} pixels"
    else:
        return
    raise BadRowError("too_large", f"it is {width}x{height}, and {limit}; shrink it with --resize")


class _OneThread:
    """No generator, which for every image would cost more than the change itself."""

    def __enter__(self) -> None:
        self._before = cv2.getNumThreads()
        if self._before != 1:
            # Not 1, which waits for the pool's threads to end. In a forked worker they never do.
            cv2.setNumThreads(0)

    def __exit__(self, *_: object) -> None:
        if self._before != 1:
            cv2.setNumThreads(self._before)


# Every core has a worker already; a thread pool in each would only make them contend. The setting
# is given back because some runners' workers are threads of the caller's own process.
ONE_THREAD = Borrowed(_OneThread)
