"""The base of every settings model: frozen, strict about keys, and clear about mistakes."""

import os
import re
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
)

from shardmill.images.settings import Format, Size
from shardmill.storage import paths

_BYTE_UNITS = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def option(default: Any, description: str, metavar: str = "", **constraints: Any) -> Any:
    """Declares a spec key. The command line makes a flag of it, with this help and metavar."""
    extra: Any = {"metavar": metavar}
    return Field(default, description=description, json_schema_extra=extra, **constraints)


def parse_pairs(value: Any) -> Any:
    """Reads "a=1,b=2", or a list of "a=1" from a repeated flag, as a dict."""
    if not isinstance(value, str | list | tuple):
        return value
    pairs: dict[str, str] = {}
    for item in value.split(",") if isinstance(value, str) else value:
        key, equals, text = (part.strip() for part in str(item).partition("="))
        if not (key and equals):
            raise ValueError(f"write {item!r} as NAME=VALUE")
        if key in pairs:
            raise ValueError(f"{key!r} is given twice; give it once")
        pairs[key] = text
    return pairs


def parse_names(value: Any) -> Any:
    """Reads "a,b" as a tuple."""
    return tuple(name.strip() for name in value.split(",")) if isinstance(value, str) else value


def _parse_location(value: Any) -> Any:
    return paths.absolute(value) if isinstance(value, str | os.PathLike) else value


def _as_tuple(value: Any) -> Any:
    return (value,) if isinstance(value, str | os.PathLike) else value


def _parse_size(value: Any) -> Size:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    found = re.fullmatch(r"(\d+)(?:x(\d+))?", text.strip().lower())
    size = Size(int(found[1]), int(found[2] or found[1])) if found else Size(0, 0)
    if not all(0 < side <= 65_500 for side in size):
        raise ValueError("give a side from 1 to 65500, as in 224, or WIDTHxHEIGHT, as in 224x160")
    return size


def parse_bytes(value: Any) -> int:
    """Reads "100MB" (10^6) or "64MiB" (2^20) as a number of bytes."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", str(value).strip().lower())
    size = int(float(found[1]) * _BYTE_UNITS.get(found[2], 0)) if found else 0
    if size < 1:
        raise ValueError("give a size in bytes, or with a unit, as in 100MB or 64MiB")
    return size


Names = Annotated[tuple[str, ...], BeforeValidator(parse_names)]
Location = Annotated[str, BeforeValidator(_parse_location)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(_as_tuple)]
ImageSize = Annotated[Size, BeforeValidator(_parse_size), PlainSerializer(str)]
ByteSize = Annotated[int, BeforeValidator(parse_bytes)]
# Split names go into file names.
SplitName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


def _parse_format(value: Any) -> Any:
    return value.lower().replace("jpg", "jpeg") if isinstance(value, str) else value


ImageFormat = Annotated[Format, BeforeValidator(_parse_format)]
