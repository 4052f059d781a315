"""The spec keys that say how to read a source."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from shardmill.settings import Location, Locations, Names, Settings, SplitName, option, parse_pairs

LabelType = Literal["class", "multi", "vector", "float", "none"]
DecimalMark = Literal["point", "comma"]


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


class SourceOptions(Settings):
    """Source"""

    images: Locations = option(
        (), "where relative image paths start (default: the manifest's folder)", "DIR"
    )
    image_column: str | None = option(None, "the column of image paths (default: found)", "C")
    image_template: str | None = option(
        None, "a path made from columns, such as '{image_name}.jpg'", "TEMPLATE"
    )
    label_column: Names = option(
        (), "the column of labels, or a vector's columns (default: found)", "C[,C]"
    )
    label_type: LabelType | None = option(None, "what a label is (default: class)")
    label: int | None = option(None, "the label, when SOURCE is one image", "N")
    classes: Location | tuple[str, ...] | dict[str, int] | None = option(
        None, "class names and their order: a list, or a JSON map", "FILE"
    )
    header: Names = option((), "column names for a table that has none", "A,B")
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = option(
        None, "the tables' text encoding (default: UTF-8, UTF-16 or Windows-1252)", "NAME"
    )
    delimiter: Annotated[str, AfterValidator(_check_delimiter)] | None = option(
        None, "the tables' separator: one character, or tab (default: found)", "CHAR"
    )
    decimal: DecimalMark | None = option(None, "the tables' decimal mark (default: found)")
    columns: Names = option((), "further columns to store, or 'all'", "A,B")
    float64: Names = option((), "columns to store exactly, as float64 and not float32", "A,B")
    join: Locations = option((), "another table's columns, matched on the image's name", "FILE")
    source: Annotated[dict[SplitName, Location], BeforeValidator(_parse_sources)] = option(
        {}, "a further source that goes whole into one split", "SPLIT=PATH"
    )
    mask_column: str | None = option(None, "the column of segmentation masks' paths", "C")
