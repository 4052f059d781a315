"""Makes a flag of every spec key, so that flags, YAML and Python cannot drift apart."""

import argparse
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from shardmill.launch.parsing import common
from shardmill.spec import Spec, documents
from shardmill.spec.model import overlay
from shardmill.spec.options import (
    ADDS_UP,
    COMMON,
    REPEATS,
    SECTIONS,
    keys_with,
)

SOURCE_HELP = (
    "a folder of images, a table (such as a CSV file), annotations, arrays, a zip or tar, "
    "Parquet, TFRecords, or a quoted glob"
)
_REPEATABLE = "; can be repeated"


def add_spec_flags(parser: argparse.ArgumentParser) -> None:
    for section in SECTIONS:
        group = parser.add_argument_group(section.__doc__)
        for key, field in section.model_fields.items():
            _add_flag(group, key, field)
    group = parser.add_argument_group(
        "Your own code", "CODE names a Python function, as FILE.py:NAME or MODULE:NAME."
    )
    group.add_argument(
        "--transform",
        metavar="CODE",
        action="append",
        help="call f(image, row) on each full-size RGB image before --resize, and store the image "
        f"that it returns{_REPEATABLE}",
    )
    group.add_argument(
        "--decoder",
        metavar="CODE",
        help="call f(data, row) to turn each file's bytes into an image, for formats that "
        "shardmill cannot read",
    )
    group = parser.add_argument_group(
        "Presets and specs", "Flags override a spec, and a spec overrides a preset."
    )
    presets = ", ".join(choices_for("preset"))
    common(group.add_argument("--preset", metavar="NAME", help=f"a record layout: {presets}"))
    group.add_argument(
        "--spec", metavar="FILE", help="read options, and the record's features, from a YAML file"
    )


def add_mode_flags(group: Any) -> list[argparse.Action]:
    """What to do about an existing dataset. Returns the flags that choose a mode."""
    modes = {
        "--overwrite": "replace the dataset in OUT if it differs",
        "--append": "add the rows that are not in OUT yet",
        "--sync": "add, change and remove rows until OUT matches SOURCE",
    }
    flags = [group.add_argument(mode, action="store_true", help=modes[mode]) for mode in modes]
    group.add_argument(
        "--max-removed",
        metavar="N|P%",
        help="how many records --sync may remove, as a number or a percentage (default: 50%%)",
    )
    return flags


def choices_for(key: str) -> list[str]:
    """The values that a spec's key or --preset can have, if there is a fixed set."""
    if key == "preset":
        return documents.preset_names()
    return _choices(Spec.model_fields[key].annotation) if key in Spec.model_fields else []


def spec_from(arguments: argparse.Namespace) -> Spec:
    keys = documents.read_preset(arguments.preset) if arguments.preset else {}
    if arguments.spec:
        keys = overlay(keys, documents.read_file(arguments.spec))
    flags = {key: value for key, value in vars(arguments).items() if key in Spec.model_fields}
    flags |= {key: ",".join(flags[key]) for key in flags.keys() & keys_with(ADDS_UP)}
    return Spec(**overlay(keys, flags))


def _add_flag(group: Any, key: str, field: FieldInfo) -> None:
    flag, text = "--" + key.replace("_", "-"), field.description or ""
    settings: dict[str, Any] = {"dest": key, "default": argparse.SUPPRESS}
    if field.annotation is bool:
        settings["action"] = argparse.BooleanOptionalAction
    else:
        extra: Any = field.json_schema_extra
        settings["metavar"] = extra["metavar"] or "|".join(_choices(field.annotation))
        if isinstance(field.default, str | int):
            text += f" (default: {field.default})"
    if REPEATS in field.metadata:
        meaning, opening, default = text.partition(" (default: ")
        settings["action"], text = "append", meaning + _REPEATABLE + opening + default
    if ADDS_UP in field.metadata:
        settings["action"] = "append"
    action = group.add_argument(flag, help=text.replace("%", "%%"), **settings)
    if COMMON in field.metadata:
        common(action)


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]
