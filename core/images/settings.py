"""What the image code is asked to do, in types that need no codec to import."""

from typing import Literal, NamedTuple

Fit = Literal["crop", "pad", "stretch", "shorter", "longer"]
Filter = Literal["auto", "nearest", "linear", "cubic", "area", "lanczos"]
Format = Literal["jpeg", "png"]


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
    channels: int
    decode: str
    check: str
    export_images: str | None
