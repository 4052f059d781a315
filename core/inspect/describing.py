"""Puts a survey's JSON into short phrases."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardmill.wording import byte_size, counted

Json = Mapping[str, Any]

_KINDS = {
    "Example": "tf.train.Example",
    "SequenceExample": "tf.train.SequenceExample",
    "other": "neither Example nor SequenceExample",
}
_SHOWN_VALUES = 8
_SHOWN_STEPS = 3
_SHOWN_CHARACTERS = 60
_SHOWN_BYTES = 16


def headline(survey: Json) -> Iterator[str]:
    total, read = survey["records"], survey["records_read"]
    count = f"At least {counted(read, 'record')}" if total is None else counted(total, "record")
    names = ("uncompressed" if each == "none" else each.upper() for each in survey["compression"])
    files = counted(survey["files"], "file")
    yield f"{count} in {files}, {byte_size(survey['bytes'])}, {' and '.join(names)}"
    kinds = survey["kinds"]
    subject = "The records" if read == total else f"The {read:,} that were read"
    if len(kinds) == 1:
        yield f"{subject} are {_KINDS[next(iter(kinds))]}"
    elif kinds:
        parts = (f"{number:,} {_KINDS[kind]}" for kind, number in kinds.items())
        yield f"{subject} are {'; '.join(parts)}"


def key_rows(survey: Json) -> list[list[str]]:
    """A table's rows, with their heading."""
    decoded = survey.get("dataset", {}).get("decoded", {})
    rows = [["key", "type", "length", "present", "holds", "decoded as" if decoded else ""]]
    for key, summary in (*survey["features"].items(), *survey["feature_lists"].items()):
        length = _extent(summary.get("length", [0, 0]))
        if "steps" in summary:
            length = f"{_extent(summary['steps'])} steps of {length}"
        always = summary["records"] == survey["records_read"]
        present = "always" if always else f"in {summary['records']:,}"
        types = " or ".join(summary["types"]) or "empty"
        rows.append([_key(key), types, length, present, _contents(summary), decoded.get(key, "")])
    return rows


def record_rows(record: Json) -> list[list[str]]:
    if "features" not in record:
        return [["(raw)", _value(record)]]
    rows = [[_key(key), _values(values)] for key, values in sorted(record["features"].items())]
    for key, steps in sorted(record.get("feature_lists", {}).items()):
        shown = [f"[{_values(values)}]" for values in steps[:_SHOWN_STEPS]]
        rows.append([_key(key), _abridged(shown, len(steps), "step")])
    return rows


def _key(key: str) -> str:
    return key if key.isprintable() and key.strip() else repr(key)


def _extent(bounds: Sequence[int]) -> str:
    return f"{bounds[0]:,}" if bounds[0] == bounds[1] else f"{bounds[0]:,} to {bounds[1]:,}"


def _contents(summary: Json) -> str:
    if "contents" not in summary:
        return ""
    contents = " or ".join(summary["contents"])
    if "width" in summary:
        return f"{contents}, {_extent(summary['width'])} wide, {_extent(summary['height'])} high"
    return f"{contents} of {_extent(summary['size'])} bytes"


def _values(values: Sequence[Any]) -> str:
    return _abridged([_value(each) for each in values[:_SHOWN_VALUES]], len(values), "value")


def _abridged(shown: list[str], total: int, noun: str) -> str:
    return ", ".join(shown) + (f", ... ({counted(total, noun)})" if total > len(shown) else "")


def _value(value: Any) -> str:
    if isinstance(value, str):
        shown = value[:_SHOWN_CHARACTERS]
        return repr(shown) if shown == value else f"{shown!r}..."
    if not isinstance(value, Mapping):
        return str(value)
    size = byte_size(value["bytes"])
    if "image" in value:
        return f"<{value['image']} {value['width']}x{value['height']}, {size}>"
    start = base64.b64decode(value["base64"])[:_SHOWN_BYTES].hex(" ")
    return f"<{size}: {start}{' ...' * (value['bytes'] > _SHOWN_BYTES)}>"
