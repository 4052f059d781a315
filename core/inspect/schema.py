"""Tells what records hold: their keys, types and lengths, and their values as JSON."""

import base64
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from shardmill.errors import BadRowError
from shardmill.images.header import Header, read_header, sniff_format
from shardmill.tfrecord.example import Message, Values, kind_of


@dataclass
class _KeySummary:
    """What one key held. `length` is of its lists of values, and `size` of each bytes value."""

    records: int = 0
    types: set[str] = field(default_factory=set)
    contents: Counter[str] = field(default_factory=Counter)
    # The least and the greatest of each measure.
    extents: dict[str, list[int]] = field(default_factory=dict)

    def note(self, measure: str, number: int) -> None:
        bounds = self.extents.get(measure)
        if bounds is None:
            self.extents[measure] = [number, number]
        elif number < bounds[0]:
            bounds[0] = number
        elif number > bounds[1]:
            bounds[1] = number

    def add(self, values: Values) -> None:
        self.note("length", len(values))
        if not isinstance(values, list):
            self.types.add(kind_of(values))
            return
        # An empty list of bytes says nothing: writers also leave a missing value without a type.
        for value in values:
            self.types.add("bytes")
            self.note("size", len(value))
            if image := as_image(value):
                self.contents[image.format] += 1
                self.note("width", image.width)
                self.note("height", image.height)
            else:
                self.contents["binary" if _as_text(value) is None else "text"] += 1

    def to_json(self) -> dict[str, Any]:
        summary = {"records": self.records, "types": sorted(self.types)}
        contents = {"contents": dict(self.contents.most_common())} if self.contents else {}
        return summary | self.extents | contents


class Schema:
    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        self.features: dict[str, _KeySummary] = defaultdict(_KeySummary)
        self.lists: dict[str, _KeySummary] = defaultdict(_KeySummary)

    def add(self, message: Message | None) -> None:
        if message is None:
            self.kinds["other"] += 1
            return
        self.kinds["Example" if message.lists is None else "SequenceExample"] += 1
        for key, values in message.features.items():
            self.features[key].records += 1
            self.features[key].add(values)
        for key, steps in (message.lists or {}).items():
            summary = self.lists[key]
            summary.records += 1
            summary.note("steps", len(steps))
            for values in steps:
                summary.add(values)

    def to_json(self) -> dict[str, Any]:
        return {
            "kinds": dict(self.kinds),
            "features": {key: self.features[key].to_json() for key in sorted(self.features)},
            "feature_lists": {key: self.lists[key].to_json() for key in sorted(self.lists)},
        }


def as_image(value: bytes) -> Header | None:
    try:
        return read_header(value) if sniff_format(value) else None
    except BadRowError:  # other data may start as an image does
        return None


def _as_text(value: bytes) -> str | None:
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return None
    return text if "".join(text.split()).isprintable() else None


def record_json(payload: bytes, message: Message | None) -> dict[str, Any]:
    if message is None:
        return _binary_json(payload)
    features = {key: _values_json(values) for key, values in message.features.items()}
    if message.lists is None:
        return {"features": features}
    lists = {key: list(map(_values_json, steps)) for key, steps in message.lists.items()}
    return {"features": features, "feature_lists": lists}


def _values_json(values: Values) -> list[Any]:
    if isinstance(values, list):
        return list(map(_bytes_json, values))
    if values.dtype.kind != "f":
        return list(values.tolist())
    # By way of text, for a float32's shortest digits. JSON has no NaN and no infinity.
    return [float(str(each)) if math.isfinite(each) else str(each) for each in values]


def _bytes_json(value: bytes) -> str | dict[str, Any]:
    if image := as_image(value):
        size = {"width": image.width, "height": image.height}
        return {"bytes": len(value), "image": image.format, **size}
    text = _as_text(value)
    return _binary_json(value) if text is None else text


def _binary_json(value: bytes) -> dict[str, Any]:
    return {"bytes": len(value), "base64": base64.b64encode(value).decode()}
