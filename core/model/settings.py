"""The base of every settings model: frozen, strict about keys, and clear about mistakes."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from shardmill.images.settings import Format, Size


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
