"""The types of the spec's values. Each takes a flag's text, or the natural Python value."""

import codecs
import os
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from shardmill.model.settings import Colour
from shardmill.spec.file_names import OTHER_SPLITS, check_template
from shardmill.storage import paths

_SPLIT_AND_EQUALS = r"[\w.*()-]+="
_FRACTIONS = "train=0.8,val=0.2"
_BYTE_UNITS = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}


def _parse_sources(value: Any) -> Any:
    # Wrapped, since a path may hold commas.
    return parse_pairs([value] if isinstance(value, str) else value)


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError("give a text encoding, such as utf-8, cp1251 or shift_jis") from None
    return codecs.lookup(name).name


def _check_delimiter(text: str) -> str:
    character = "\t" if text.lower() in ("\\t", "tab") else text
    # A shell makes the letter t of an unquoted \t.
    if len(character) != 1 or character.isalnum() or character in '"\r\n\0':
        raise ValueError(
            "give tab, or one character such as ';' that is no letter, digit, quote or line end"
        )
    return character


def _parse_cell(value: Any) -> Any:
    """Takes a number, or the empty list that YAML makes of [], as a table would hold it."""
    return str(value) if isinstance(value, int | float) or value == [] else value


def _parse_fractions(value: Any) -> Any:
    if isinstance(value, str) and "=" not in value:
        raise ValueError(f"give each split a name and a fraction, as in {_FRACTIONS}")
    return parse_pairs(value)


def _check_fraction(value: float) -> float:
    if not 0 < value <= 1:
        raise ValueError(f"give a fraction above 0 and at most 1, as in {_FRACTIONS}")
    return value


def _parse_shards(value: Any) -> Any:
    return parse_pairs(value) if isinstance(value, str) and "=" in value else value


def _parse_templates(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    items = [
        item if re.match(_SPLIT_AND_EQUALS, item) else f"{OTHER_SPLITS}={item}"
        for text in (value if isinstance(value, list | tuple) else [value])
        for item in re.split(f",(?={_SPLIT_AND_EQUALS})", str(text))
    ]
    return parse_pairs(items)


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


def _parse_location(value: Any) -> Any:
    return paths.absolute(value) if isinstance(value, str | os.PathLike) else value


def _as_tuple(value: Any) -> Any:
    return (value,) if isinstance(value, str | os.PathLike) else value


def parse_bytes(value: Any) -> int:
    """Reads "100MB" (10^6) or "64MiB" (2^20) as a number of bytes."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", str(value).strip().lower())
    size = int(float(found[1]) * _BYTE_UNITS.get(found[2], 0)) if found else 0
    if size < 1:
        raise ValueError("give a size in bytes, or with a unit, as in 100MB or 64MiB")
    return size


DecimalMark = Literal["point", "comma"]
Fraction = Annotated[float, AfterValidator(_check_fraction)]
Count = Annotated[int, Field(ge=1)]
# Split names go into file names.
SplitName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Location = Annotated[str, BeforeValidator(_parse_location)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(_as_tuple)]
ByteSize = Annotated[int, BeforeValidator(parse_bytes)]
Shards = Annotated[
    Annotated[Count, Tag("<count>")] | Annotated[dict[SplitName, Count], Tag("<counts>")],
    Discriminator(lambda value: "<counts>" if isinstance(value, dict) else "<count>"),
    BeforeValidator(_parse_shards),
]
Templates = Annotated[
    dict[str, Annotated[str, AfterValidator(check_template)]], BeforeValidator(_parse_templates)
]
Sources = Annotated[dict[SplitName, Location], BeforeValidator(_parse_sources)]
Classes = Location | tuple[str, ...] | dict[str, int] | dict[str, Colour]
Cell = Annotated[str, BeforeValidator(_parse_cell), Field(pattern=r"\S")]
Encoding = Annotated[str, AfterValidator(_check_encoding)]
Delimiter = Annotated[str, AfterValidator(_check_delimiter)]
Fractions = Annotated[dict[SplitName, Fraction], BeforeValidator(_parse_fractions)]
Pairs = Annotated[dict[str, str], BeforeValidator(parse_pairs)]
