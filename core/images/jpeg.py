"""Checks and decodes JPEGs, telling damage from harmless oddities."""

import re

import cv2
import numpy as np
import simplejpeg

from shardmill.errors import BadRowError
from shardmill.images import structure
from shardmill.images.libraries import is_memory_fault
from shardmill.images.raster import Raster, with_channel_axis
from shardmill.images.structure import JPEG_END, JPEG_START, Jpeg

_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_CUT_SHORT = "the JPEG's picture data is cut short"


def check_jpeg(data: bytes, jpeg: Jpeg, *, headers_only: bool) -> bool:
    """Raises if the picture is damaged. Returns whether TensorFlow can read these very bytes."""
    if headers_only and data.rfind(JPEG_END, jpeg.scan_offset) >= 0:
        return True
    # Grey at 1/8 scale reads every coded bit and does next to nothing else.
    return decode_jpeg(data, jpeg, channels=1, scale=8)[1]


def decode_jpeg(data: bytes, jpeg: Jpeg, channels: int, scale: int = 1) -> tuple[Raster, bool]:
    """Returns the stored pixels at 1/`scale`, and whether TensorFlow can read these very bytes."""
    if not jpeg.single_scan:
        structure.require_every_scan(data, jpeg)
    try:
        return _decode_strictly(data, jpeg, channels, scale), True
    except ValueError:
        # Strict decoding stops at the first warning, so a harmless one may hide a cut.
        return _decode_tidied(data, jpeg, channels, scale)


def _decode_strictly(data: bytes, jpeg: Jpeg, channels: int, scale: int) -> Raster:
    """Raises ValueError at libjpeg's first warning."""
    if len(jpeg.components) == 4:
        return _from_cmyk(_turbo(data, jpeg, "CMYK", scale), channels)
    return _turbo(data, jpeg, "RGB" if channels == 3 else "GRAY", scale)


def _turbo(data: bytes, jpeg: Jpeg, colorspace: str, scale: int) -> Raster:
    width, height = (-(-jpeg.width // scale), -(-jpeg.height // scale)) if scale > 1 else (0, 0)
    try:
        pixels: Raster = simplejpeg.decode_jpeg(
            data, colorspace, min_width=width, min_height=height, strict=True
        )
    except ValueError as error:
        if is_memory_fault(error):
            raise MemoryError from None
        raise
    return pixels


def _from_cmyk(inks: Raster, channels: int) -> Raster:
    """Converts as OpenCV does. Following Adobe, a JPEG holds 255 for no ink."""
    black = inks[..., 3:]
    rgb = black - (np.multiply(~inks[..., :3], black, dtype=np.uint16) >> 8).astype(np.uint8)
    return with_channel_axis(rgb if channels == 3 else cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))


def _decode_tidied(data: bytes, jpeg: Jpeg, channels: int, scale: int) -> tuple[Raster, bool]:
    ended = structure.has_end_marker(data)
    if jpeg.arithmetic and not ended:  # its decoder reads on past a cut without a warning
        raise BadRowError("truncated", _CUT_SHORT)
    scans = list(structure.tidy_scans(data, jpeg))
    try:
        tidied = _without_stray_bytes(scans, jpeg)
        return _decode_strictly(tidied, jpeg, channels, scale), ended
    except ValueError as error:
        if "subsampling" in str(error):
            return _reduce(_decode_oddly_sampled(scans, jpeg, channels), scale), False
        if "premature end" in str(error).lower() or "0xd9 instead of RST" in str(error):
            raise BadRowError("truncated", _CUT_SHORT) from None
        cause = str(error).rpartition("(): ")[2]
        raise BadRowError("corrupt", f"the JPEG cannot be decoded: {cause}") from None


def _without_stray_bytes(scans: list[bytes], jpeg: Jpeg) -> bytes:
    """Joins the scans into a file. Only decoding a scan shows where its coded data ends."""
    if len(scans) > structure.MAX_SCANS:
        raise ValueError("it has too many scans")
    joined = JPEG_START
    for scan in scans:
        joined += scan
        try:
            _turbo(joined + JPEG_END, jpeg, "CMYK" if len(jpeg.components) == 4 else "GRAY", 8)
        except ValueError as error:
            if not (stray := _STRAY_BYTES.search(str(error))):
                raise
            joined = joined[: -int(stray[1])]
    return joined + JPEG_END


def _decode_oddly_sampled(scans: list[bytes], jpeg: Jpeg, channels: int) -> Raster:
    """Decodes what TurboJPEG has no name for, with Pillow, which keeps warnings to itself."""
    from shardmill.images.pillow import decode_jpeg_leniently

    joined = JPEG_START + b"".join(scans)
    pixels = decode_jpeg_leniently(joined + JPEG_END, channels)
    # A whole picture never reads what follows it; a cut one does, and comes out differently.
    padded = joined + bytes(range(1, 255)) + JPEG_END
    if not jpeg.arithmetic and not np.array_equal(pixels, decode_jpeg_leniently(padded, channels)):
        raise BadRowError("truncated", _CUT_SHORT)
    return _from_cmyk(pixels, channels) if len(jpeg.components) == 4 else pixels


def _reduce(pixels: Raster, scale: int) -> Raster:
    """Does what a scaled decode would have done, for a picture that was decoded in full."""
    if scale == 1:
        return pixels
    height, width, _ = pixels.shape
    whole = cv2.copyMakeBorder(pixels, 0, -height % scale, 0, -width % scale, cv2.BORDER_REPLICATE)
    size = (whole.shape[1] // scale, whole.shape[0] // scale)
    return with_channel_axis(cv2.resize(whole, size, interpolation=cv2.INTER_AREA))
