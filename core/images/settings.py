"""What the image code is asked to do, in types that need no codec to import."""

from typing import Literal, NamedTuple

Fit = Literal["crop", "pad", "stretch", "shorter", "longer"]
Filter = Literal["auto", "nearest", "linear", "cubic", "area", "lanczos"]


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"
