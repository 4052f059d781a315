"""The base of every settings model: frozen, strict about keys, and clear about mistakes."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from shardmill.images.settings import Depth, Format, Size


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def parse_names(value: Any) -> Any:
    """Reads "a,b" as a tuple."""
    return tuple(name.strip() for name in value.split(",")) if isinstance(value, str) else value


def _parse_size(value: Any) -> Size:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    found = re.fullmatch(r"(\d+)(?:x(\d+))?", text.strip().lower())
    size = Size(int(found[1]), int(found[2] or found[1])) if found else Size(0, 0)
    if not all(0 < side <= 65_500 for side in size):
        raise ValueError("give a side from 1 to 65500, as in 224, or WIDTHxHEIGHT, as in 224x160")
    return size


def _parse_shape(value: Any) -> Any:
    lengths = re.split("[,x]", str(value)) if isinstance(value, str | int) else value
    if not isinstance(lengths, list | tuple):
        return value
    words = [str(length).strip().lower() for length in lengths]
    if not all(word.isdecimal() or word in ("any", "?", "none", "-1") for word in words):
        raise ValueError("give each axis a length, or 'any' where it varies, as in any,80")
    return tuple(int(word) if word.isdecimal() else None for word in words)


ArrayShape = Annotated[tuple[int | None, ...], BeforeValidator(_parse_shape)]
Names = Annotated[tuple[str, ...], BeforeValidator(parse_names)]
ImageSize = Annotated[Size, BeforeValidator(_parse_size), PlainSerializer(str)]


def _parse_format(value: Any) -> Any:
    return value.lower().replace("jpg", "jpeg") if isinstance(value, str) else value


ImageFormat = Annotated[Format, BeforeValidator(_parse_format)]


def _parse_whole(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _parse_range(value: Any) -> tuple[float, float]:
    try:
        low, high = map(float, parse_names(value))
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise ValueError("give the value of black and then a higher one of white, as in 0,4095")
    return low, high


def parse_colour(value: Any) -> str:
    """Reads "#804080", "128,64,128", "128 64 128" or three numbers, and gives the first form."""
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return text.lower()
    levels = re.split(r"[\s,]+", text.strip("()[] "))
    if len(levels) != 3 or not all(each.isdecimal() and int(each) < 256 for each in levels):
        raise ValueError("give a colour as '#804080' or as 128,64,128")
    return "#" + bytes(map(int, levels)).hex()


Colour = Annotated[str, BeforeValidator(parse_colour)]
ImageChannels = Annotated[Literal[1, 3, 4, "all"], BeforeValidator(_parse_whole)]
ImageDepth = Annotated[Depth, BeforeValidator(_parse_whole)]
ValueRange = Annotated[tuple[float, float], BeforeValidator(_parse_range)]
