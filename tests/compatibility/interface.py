"""Describes the installed shardmill's names, arguments, flags and spec keys as plain data."""

import argparse
import dataclasses
import importlib.util
import inspect
import json
from collections.abc import Sequence
from importlib import metadata
from unittest import mock

import apache_beam as beam
import pydantic
import pytest
import yaml
from compatibility.recordings import present

import shardmill
from shardmill.launch import cli

PACKAGES = ("shardmill", "shardmill.pipelines", "shardmill.transforms")
PRESETS = ("arrays", "celeba", "kaggle", "pixels")
# Each type, with the keys that it cannot do without.
FEATURES = {
    "array": {},
    "attributes": {},
    "image": {},
    "image_size": {"of": "height"},
    "label": {},
    "mask": {},
    "number": {"column": "age"},
    "pixels": {},
    "pyramid": {"levels": {"small": {"size": 8}}},
    "text": {"of": "id"},
}
# The ways to write a value, and the ends of each range.
SPELLINGS = [
    {"resize": 224, "format": "JPG", "channels": "1", "quality": 1, "folds": 2},
    {"resize": "224x160", "quality": 100, "folds": 1000, "seed": 2**63 - 1},
    {"resize": (65_500, 1), "gzip_level": 0, "max_shard_size": "64MiB"},
    {"max_shard_size": "1.5kB", "gzip_level": 9, "encoding": "latin1", "shard_records": 1},
    {"splits": "train=0.9,val=0.1", "shards": "train=3,val=1", "group": "a, b"},
    {"splits": {"train": 1}, "shards": {"train": 3}, "group": ["a", "b"]},
    {"file_name": "{split}{index}", "train_only": "site=b", "classes": ["b", "a"]},
    {"file_name": "val=v{index},*={split}{index}", "classes": {"b": 0, "a": 1}},
    {"images": "/a", "join": ["/b", "/c"], "source": "test=/d,e", "header": "image,label"},
]
_BASES = (
    Exception,
    Sequence,
    tuple,
    pydantic.BaseModel,
    beam.PTransform,
    beam.io.WriteToTFRecord,
    shardmill.ShardmillError,
)
_PROTOCOLS = ("__enter__", "__exit__", "__getitem__", "__iter__", "__len__")


def describe():
    return {**_packages(), **_commands(), **_specs()}


def signature(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    # A list, so that a new argument without a default counts as a change.
    required = [p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
    return {"(required)": required} | {p.name: _parameter(p, at) for at, p in enumerate(parameters)}


def own_names(subject):
    """The public attributes of a class or an object, less those of other libraries' classes."""
    cls = subject if isinstance(subject, type) else type(subject)
    foreign = [base for base in cls.__mro__ if not base.__module__.startswith("shardmill")]
    inherited = {name for base in foreign for name in dir(base)}
    return [name for name in dir(subject) if not name.startswith("_") and name not in inherited] + [
        name
        for name in _PROTOCOLS
        if hasattr(cls, name) and not issubclass(cls, tuple | pydantic.BaseModel)
    ]


def _parameter(parameter, position):
    text = parameter.kind.description
    if "POSITIONAL" in parameter.kind.name:
        text += f" {position}"
    return text if parameter.default is parameter.empty else f"{text} = {parameter.default!r}"


def _packages():
    facts = {}
    for name in PACKAGES:
        package = importlib.import_module(name)
        for public in package.__all__:
            value = getattr(package, public)
            facts[f"{name}.{public}"] = (
                _class(value) if isinstance(value, type) else signature(value)
            )
    [script] = metadata.entry_points(group="console_scripts", name="shardmill")
    # The Flex Template calls the first, and the demo runs the second.
    facts["shardmill.launch.cli.main"] = signature(cli.main) | {
        "(is the script)": script.load() is cli.main
    }
    facts["python -m shardmill.launch"] = bool(
        importlib.util.find_spec("shardmill.launch.__main__")
    )
    return facts


def _class(cls):
    facts = {"(is a)": present(base.__name__ for base in _BASES if issubclass(cls, base))}
    if issubclass(cls, Exception):
        facts["exit_status"] = cls.exit_status
    else:
        facts["(constructor)"] = signature(cls.__init__ if cls is shardmill.Spec else cls)
    if dataclasses.is_dataclass(cls):
        facts["(is a)"]["dataclass"] = True
        for field in dataclasses.fields(cls):
            facts[field.name] = "attribute"
            if field.default_factory is not dataclasses.MISSING:
                default = json.dumps(field.default_factory(), default=dataclasses.astuple)
                facts["(constructor)"][field.name] += f" {default}"
    for name in own_names(cls):
        member = getattr(cls, name)
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        if name in _PROTOCOLS:
            facts[name] = "method"
        elif name not in facts:
            facts[name] = signature(member) if is_method else "attribute"
    return facts


def _commands():
    parser = _parser()
    [commands] = [action for action in parser._actions if action.nargs == argparse.PARSER]
    facts = {f"command {name}": _flags(each) for name, each in commands.choices.items()}
    return facts | {"command": present(parser._option_string_actions)}


def _parser():
    """The parser that `cli.main` uses, wherever it is made."""
    stop = mock.patch.object(
        argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit
    )
    with stop as parse, pytest.raises(SystemExit):
        cli.main(["--help"])
    return parse.call_args.args[0]


def _flags(parser):
    positionals = [action for action in parser._actions if not action.option_strings]
    named = {f"argument {at}": action for at, action in enumerate(positionals)}
    named |= parser._option_string_actions
    facts = {"(required)": [name for name, action in named.items() if action.required]}
    for name, action in named.items():
        facts[name] = {"values": 1 if action.nargs is None else action.nargs}
        if action.default is not argparse.SUPPRESS:
            facts[name]["default"] = str(action.default)
        if isinstance(action, argparse._AppendAction):
            facts[name]["repeats"] = True
        if choices := action.choices or _listed_choices(action.metavar or ""):
            facts[name]["choices"] = present(choices)
    return facts


def _listed_choices(metavar):
    return metavar.split("|") if "|" in metavar and metavar == metavar.lower() else []


def _specs():
    facts = {"spec keys": _keys(shardmill.Spec())}
    for name, keys in FEATURES.items():
        feature = shardmill.Spec(features={"key": {"type": name, **keys}}).features["key"]
        facts[f"feature {name}"] = _keys(feature)
        if name == "pyramid":
            facts["feature pyramid's level"] = _keys(feature.levels["small"])
    for name in PRESETS:
        facts[f"preset {name}"] = yaml.safe_load(shardmill.Spec.from_preset(name).to_yaml())
    facts["spec spellings"] = {
        repr(keys): shardmill.Spec(**keys).model_dump(mode="json", include=set(keys))
        for keys in SPELLINGS
    }
    return facts


def _keys(model):
    schema = type(model).model_json_schema()
    values = model.model_dump(mode="json")
    facts = {"(required)": schema.get("required", [])}
    for key, field in schema["properties"].items():
        facts[key] = {} if key in facts["(required)"] else {"default": json.dumps(values[key])}
        if choices := list(_choices(field)):
            facts[key]["choices"] = present(choices)
    return facts


def _choices(schema):
    yield from schema.get("enum", [])
    for alternative in schema.get("anyOf", []):
        yield from _choices(alternative)
