"""Small images, whole and damaged, and TensorFlow's view of them."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from shardmill.errors import BadRowError
from shardmill.images.picture import encode_picture, open_picture, resize_picture
from shardmill.spec.options import ImageOptions


def texture(width=64, height=48, channels=3):
    """Smooth shapes with some grain, like a photo."""
    random = np.random.default_rng(0)
    coarse = random.uniform(20, 235, (height // 12 + 2, width // 12 + 2, channels))
    shapes = cv2.resize(coarse, (width, height)).reshape(height, width, channels)
    return (shapes + random.uniform(-20, 20, shapes.shape)).astype(np.uint8)


def saved(image, format, orientation=None, **settings):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    if orientation:
        settings["exif"] = Image.Exif()
        settings["exif"][0x0112] = orientation
    file = io.BytesIO()
    image.save(file, format, **settings)
    return file.getvalue()


def png_chunk(kind, fields=b""):
    return struct.pack(">I", len(fields)) + kind + fields + zlib.crc32(kind + fields).to_bytes(4)


def grey_png(width, height, compressed, extra=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    ending = png_chunk(b"IDAT", compressed) + png_chunk(b"IEND")
    return b"\x89PNG\r\n\x1a\n" + header + extra + ending


def processed(data, mask=None, **settings):
    options = ImageOptions(**settings)
    return resize_picture(open_picture(data, options, keep_pixels=False, mask=mask), options)


def stored(data, **settings):
    return encode_picture(processed(data, **settings), settings.get("format"), 95)


def rejection(data, **settings):
    with pytest.raises(BadRowError) as caught:
        stored(data, **settings)
    return caught.value


def tensorflow_pixels(data, channels=3):
    import tensorflow as tf

    if data.startswith(b"\xff\xd8"):
        return tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE").numpy()
    return tf.io.decode_image(data, channels).numpy()


def tiff(values, photometric="minisblack", **settings):
    """Takes (height, width, bands)."""
    file = io.BytesIO()
    if values.shape[2] > 1:
        settings["planarconfig"] = "contig"
    plain = values if values.shape[2] > 1 else values[..., 0]
    tifffile.imwrite(file, plain, photometric=photometric, **settings)
    return file.getvalue()
