"""Reads the kinds of JPEG that medical images come in: 12-bit, lossless and JPEG-LS."""

import imagecodecs
import numpy as np

from shardmill.images import structure
from shardmill.images.bands import bands_of, spread, white_of
from shardmill.images.formats import Header, cut_short
from shardmill.images.libraries import decoding
from shardmill.images.raster import Bands
from shardmill.images.structure import JPEG_END


def describe(data: bytes, format: str) -> Header:
    jpeg = structure.read_jpeg(data)
    # A scan of JPEG-LS says by how much a sample may be off.
    lossy = format == "jpeg12" or (format == "jls" and data[jpeg.scan_offset - 3] > 0)
    return Header(
        format,
        *structure.upright_size(jpeg.width, jpeg.height, jpeg.orientation),
        jpeg.orientation,
        lossless=not lossy,
        grey=len(jpeg.components) == 1,
        bits=max(jpeg.bits, 8),
        channels=len(jpeg.components),
        lossy_source=lossy,
    )


def decode(data: bytes, header: Header, *, indexes: bool) -> Bands:
    jpeg = structure.read_jpeg(data)
    if jpeg.progressive:
        structure.require_every_scan(data, jpeg)
    if (end := data.rfind(JPEG_END, jpeg.scan_offset)) < 0:
        raise cut_short(header.format)
    with decoding(header.format, header):
        if header.format == "jls":
            values = imagecodecs.jpegls_decode(data)
        else:
            values = imagecodecs.jpeg8_decode(data)
            # A whole picture never reads what follows it; a cut one comes out differently.
            padded = data[:end] + bytes(range(1, 255)) + JPEG_END
            if not jpeg.arithmetic and not np.array_equal(values, imagecodecs.jpeg8_decode(padded)):
                raise cut_short(header.format)
    bands = bands_of(values, header)._replace(white=white_of(values, jpeg.bits))
    return bands if indexes else spread(bands)
