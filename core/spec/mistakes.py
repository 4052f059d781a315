"""Turns pydantic's findings into messages that name the key, the value and the nearest choice."""

import re
import reprlib
from typing import Any

import pydantic

from shardmill.errors import suggest
from shardmill.features import TYPES
from shardmill.features.image_files import Level

_SHORT = reprlib.Repr()
_SHORT.maxstring = 200


def explain(error: pydantic.ValidationError, model: type[pydantic.BaseModel]) -> str:
    return "\n".join(_explain_one(finding, model) for finding in error.errors())


def _explain_one(finding: Any, model: type[pydantic.BaseModel]) -> str:
    # Parts in brackets are the names of a union's arms, not keys.
    parts = [str(part) for part in finding["loc"] if not re.search(r"[<\[]", str(part))]
    if parts[:1] == ["features"] and len(parts) > 2 and parts[2] in TYPES:
        model = TYPES[parts.pop(2)]
        model = Level if parts[2:3] == ["levels"] and len(parts) > 3 else model
    key, value = ".".join(parts), _SHORT.repr(finding["input"])
    problem = finding["msg"].removeprefix("Value error, ").rstrip(".")
    match finding["type"]:
        case "extra_forbidden":
            return f"{key} (set to {value}) is not a key. {suggest(parts[-1], model.model_fields)}"
        case "missing":
            return f"{key} is missing. Add it."
        case "literal_error":
            choices = re.findall(r"(?:^|, | or )'?(\w+)", finding["ctx"]["expected"])
            return f"{key} is {value}. {suggest(str(finding['input']), choices)}"
        case "union_tag_invalid":
            tag = finding["ctx"]["tag"]
            return f"{key}.type is {tag!r}. {suggest(tag, sorted(TYPES))}"
        case "union_tag_not_found" | "model_attributes_type":
            return f"{key} is {value}, with no `type` key. {suggest(str(value), sorted(TYPES))}"
        case "string_pattern_mismatch":
            return f"{key}: {value} cannot name a split. Use letters, digits, '_', '.' and '-'."
    return f"{key} is {value}: {problem[0].lower()}{problem[1:]}." if key else f"{problem}."
