"""Hands a file to the decoder that reads it rightly."""

from shardmill.images.header import Header
from shardmill.images.png import decode_png, read_png_values
from shardmill.images.raster import Bands
from shardmill.images.structure import UPRIGHT


def decode_bands(data: bytes, header: Header) -> tuple[Bands, bool]:
    """Takes any file but an 8-bit JPEG. Also says whether TensorFlow can read these very bytes."""
    if header.format == "png":
        raster, regular = decode_png(data)
        return Bands.of(raster), regular
    from shardmill.images.pillow import decode_raster

    return Bands.of(decode_raster(data, header.format)), False


def decode_indexes(data: bytes, header: Header) -> Bands:
    """Like `decode_bands`, but a palette gives its indexes, and few bits are not scaled up."""
    if header.format == "png":
        return Bands.of(read_png_values(data))
    from shardmill.images.pillow import read_values

    return Bands.of(read_values(data, header.format))


def pending_orientation(header: Header) -> int:
    """The turn that a decoder's output still needs. Pillow has already turned a TIFF."""
    return UPRIGHT if header.format == "tiff" else header.orientation
