"""Hands a file to the decoder that reads it rightly."""

from shardmill.images.formats import Header, damaged
from shardmill.images.header import reader_of
from shardmill.images.png import decode_png, read_png_values
from shardmill.images.raster import Bands
from shardmill.images.structure import UPRIGHT, upright_size


def decode_bands(data: bytes, header: Header) -> tuple[Bands, bool]:
    """Takes any file but an 8-bit JPEG. Also says whether TensorFlow can read these very bytes.

    Samples of fewer than 8 bits are spread from 0 to 255. All others keep their values.
    """
    if header.png:
        return decode_png(data, header.png)
    return _decode(data, header, indexes=False), False


def decode_indexes(data: bytes, header: Header) -> Bands:
    """Like `decode_bands`, but a palette gives its indexes, and few bits are not scaled up."""
    if header.png:
        return Bands.of(read_png_values(data, header.png))
    return _decode(data, header, indexes=True)


def pending_orientation(header: Header) -> int:
    """The turn that a decoder's output still needs. A TIFF has been turned already."""
    return UPRIGHT if header.format == "tiff" else header.orientation


def _decode(data: bytes, header: Header, *, indexes: bool) -> Bands:
    bands = reader_of(header.format).decode(data, header, indexes=indexes)
    height, width, count = bands.values.shape
    size = upright_size(width, height, pending_orientation(header))
    if size != (header.width, header.height) or count < bands.colours + bands.has_alpha:
        raise damaged(header.format, "its picture is not the one that its header describes")
    return bands
