"""What the image code is asked to do, in types that need no codec to import."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Fit = Literal["crop", "pad", "stretch", "shorter", "longer"]
Filter = Literal["auto", "nearest", "linear", "cubic", "area", "lanczos"]
# Those that `antialias` widens. Of the others, two average by themselves, and one must not.
ANTIALIASED: tuple[Filter, ...] = ("linear", "cubic", "lanczos")
Format = Literal["jpeg", "png"]
Depth = Literal[8, 16, "float"]
Channels = int | Literal["all"]
BoxFrame = Literal["upright", "stored"]
BoxFormat = Literal[
    "xyxy", "xywh", "center_xywh", "yxyx", "rel_xyxy", "rel_xywh", "rel_center_xywh", "rel_yxyx"
]


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


class ImageSettings(NamedTuple):
    """The spec's keys of the same names."""

    resize: Size | None
    fit: Fit
    filter: Filter
    format: Format | None
    quality: int
    channels: Channels
    depth: Depth
    range: tuple[float, float] | None
    decode: str
    check: str
    export_images: str | None
    antialias: bool = False


class Form(NamedTuple):
    """What a file's bands are turned into."""

    channels: Channels = 3
    depth: Depth = 8
    range: tuple[float, float] | None = None

    @classmethod
    def of(cls, settings: ImageSettings) -> "Form":
        return cls(settings.channels, settings.depth, settings.range)

    @property
    def is_grey_or_rgb(self) -> bool:
        return self.channels in (1, 3)

    @property
    def is_photo(self) -> bool:
        """Whether a JPEG could hold it."""
        return self.is_grey_or_rgb and self.depth == 8

    @property
    def is_plain(self) -> bool:
        """Whether it leaves an ordinary photo as its decoder gives it."""
        return self.is_photo and self.range is None


class MaskForm(NamedTuple):
    """How a mask's file is read. `colours` gives the class number of each "#rrggbb"."""

    dtype: str = "uint8"
    colours: Mapping[str, int] | None = None


def fits_png(dtype: str, channels: int | None) -> bool:
    """Whether TensorFlow can decode such pixels from one."""
    return dtype in ("uint8", "uint16") and channels in (1, 3, 4)
