"""Makes a flag of every spec key, so that flags, YAML and Python cannot drift apart."""

import argparse
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from shardmill.spec import Spec, documents
from shardmill.spec.model import overlay
from shardmill.spec.options import (
    ADDS_UP,
    REPEATS,
    SECTIONS,
    keys_with,
)

SOURCE_HELP = (
    "a table, a folder, a zip or tar, annotations, Parquet, TFRecords, arrays, or a glob of files"
)


def add_spec_flags(parser: argparse.ArgumentParser) -> None:
    for section in SECTIONS:
        group = parser.add_argument_group(section.__doc__)
        for key, field in section.model_fields.items():
            _add_flag(group, key, field)
    group = parser.add_argument_group("Your own code", "CODE is FILE.py:NAME or MODULE:NAME.")
    group.add_argument(
        "--transform",
        metavar="CODE",
        action="append",
        help="f(image, row) -> image, on full-size RGB pixels before --resize; may repeat",
    )
    group.add_argument(
        "--decoder",
        metavar="CODE",
        help="f(data, row) -> image, for files that shardmill can't read",
    )
    group = parser.add_argument_group("Spec", "Flags override a spec, and a spec a preset.")
    group.add_argument("--preset", metavar="NAME", help=", ".join(documents.preset_names()))
    group.add_argument("--spec", metavar="FILE", help="a YAML file of these options and `features`")


def add_mode_flags(group: Any) -> None:
    """What to do about a dataset that is there."""
    group.add_argument("--overwrite", action="store_true", help="replace a different dataset")
    group.add_argument("--append", action="store_true", help="add the rows that OUT lacks")
    group.add_argument(
        "--sync", action="store_true", help="add, change and remove rows until OUT matches SOURCE"
    )
    group.add_argument(
        "--max-removed", metavar="N|P%", help="records that --sync may remove (default: 50%%)"
    )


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
        settings["action"], text = "append", f"{text}; may repeat"
    if ADDS_UP in field.metadata:
        settings["action"] = "append"
    group.add_argument(flag, help=text.replace("%", "%%"), **settings)


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]
