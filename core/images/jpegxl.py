"""Reads JPEG XL, and its header too, of which imagecodecs tells nothing."""

import imagecodecs

from shardmill.images.bands import bands_of, spread, without_premultiplication
from shardmill.images.boxes import boxes, find_boxes
from shardmill.images.formats import Header, unsupported
from shardmill.images.libraries import decoding
from shardmill.images.raster import Bands
from shardmill.images.structure import UPRIGHT, upright_size

_START = b"\xff\x0a"
# More than the fields that are read can take, with the longest name of a channel.
_HEADER_BYTES = 1200
# The ratios of width to height that have a number, from 1.
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_ALPHA, _GREY = 0, 1


class _Fields:
    """The codestream's first bits, which are taken from the low end of each byte."""

    def __init__(self, data: bytes) -> None:
        if not data.startswith(_START):
            pieces = (
                data[start + 4 * (kind == b"jxlp") : min(end, start + _HEADER_BYTES)]
                for kind, start, end in boxes(data)
                if kind in (b"jxlc", b"jxlp")
            )
            data = b"".join(pieces)
        fields = data[len(_START) : _HEADER_BYTES]
        self._rest, self._left = int.from_bytes(fields, "little"), 8 * len(fields)

    def take(self, count: int = 1) -> int:
        if count > self._left:
            raise EOFError("it is truncated")
        value = self._rest & (1 << count) - 1
        self._rest, self._left = self._rest >> count, self._left - count
        return value

    def number(self, *forms: tuple[int, int]) -> int:
        """Two bits choose one of four forms: a least value, and the bits that add to it."""
        least, count = forms[self.take(2)]
        return least + self.take(count)

    def choice(self) -> int:
        return self.number((0, 0), (1, 0), (2, 4), (18, 6))

    def size(self) -> tuple[int, int]:
        is_small = self.take()

        def side() -> int:
            return (
                8 * self.take(5) + 8 if is_small else self.number((1, 9), (1, 13), (1, 18), (1, 30))
            )

        height = side()
        if not (ratio := self.take(3)):
            return side(), height
        across, down = _RATIOS[ratio - 1]
        return height * across // down, height

    def bits(self) -> int:
        if not self.take():
            return self.number((8, 0), (10, 0), (12, 0), (1, 6))
        bits = self.number((32, 0), (16, 0), (24, 0), (1, 6))
        self.take(4)  # those of a float's exponent
        return bits


def describe(data: bytes, format: str) -> Header:
    with decoding(format):
        return _read_header(data)[0]


def decode(data: bytes, header: Header, *, indexes: bool) -> Bands:
    _, bits, is_premultiplied = _read_header(data)
    with decoding(header.format, header):
        values = imagecodecs.jpegxl_decode(data, keeporientation=True, numthreads=1)
    bands = bands_of(values, header)
    bands = bands._replace(white=2**bits - 1) if bits < 8 else bands
    bands = without_premultiplication(bands) if is_premultiplied else bands
    return bands if indexes else spread(bands)


def _read_header(data: bytes) -> tuple[Header, int, bool]:
    """Also returns the true bits of a sample, and whether the colours are multiplied by alpha."""
    fields = _Fields(data)
    size = fields.size()
    if fields.take():  # all is as by default
        return Header("jxl", *size, lossless=False, lossy_source=True), 8, False
    orientation = _read_presentation(fields) if fields.take() else UPRIGHT
    bits = fields.bits()
    fields.take()
    extra_channels = fields.number((0, 0), (1, 0), (2, 4), (1, 12))
    if extra_channels > 1:
        raise unsupported("a JPEG XL with extra bands")
    is_premultiplied = bool(extra_channels) and _read_alpha(fields)
    # Lossy coding has a colour space of its own, except where it keeps a JPEG's coefficients.
    lossy = bool(fields.take()) or bool(find_boxes(data, b"jbrd"))
    grey = False
    if not fields.take():  # the colours are not sRGB
        fields.take()
        grey = fields.choice() == _GREY
    header = Header(
        "jxl",
        *upright_size(*size, orientation),
        orientation,
        lossless=not lossy,
        grey=grey,
        transparent=bool(extra_channels),
        bits=max(bits, 8),
        channels=(1 if grey else 3) + extra_channels,
        lossy_source=lossy,
    )
    return header, bits, is_premultiplied


def _read_presentation(fields: _Fields) -> int:
    """Returns the orientation."""
    orientation = fields.take(3) + 1
    if fields.take():  # a size to show it at
        fields.size()
    if fields.take():
        raise unsupported("a JPEG XL with a preview")
    if fields.take():
        raise unsupported("an animated JPEG XL")
    return orientation


def _read_alpha(fields: _Fields) -> bool:
    """Returns whether it is multiplied into the colours."""
    if fields.take():  # all is as by default
        return False
    if fields.choice() != _ALPHA:
        raise unsupported("a JPEG XL with extra bands")
    fields.bits()
    fields.number((0, 0), (3, 0), (4, 0), (1, 3))  # its scale
    fields.take(8 * fields.number((0, 0), (0, 4), (16, 5), (48, 10)))  # its name
    return bool(fields.take())
