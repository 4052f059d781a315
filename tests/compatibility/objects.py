"""Describes real objects that public calls return and that stages pass on.

Objects are known by where they come from and by their attributes, never by their class.
"""

import inspect
import json
import uuid
from collections.abc import Mapping, Sequence, Set

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from compatibility.datasets import arrays
from compatibility.interface import own_names, signature
from compatibility.recordings import INPUTS, present
from compatibility.stages import run_stages

import shardmill
from shardmill import transforms

from support import builds

# The attributes whose own attributes count too. Others, such as a layout, are only passed along.
_OPENED = {
    *("picture", "origin", "reject", "slot", "head", "unit"),
    *("info", "table", "splits", "shards", "classes", "duplicates", "side_files"),
}
# The mappings whose keys are shardmill's and not the data's.
_KEYED = {"row", "entry", "duplicates"}
_KINDS = (bool, int, float, str, bytes, np.ndarray, Mapping, Set, Sequence)


def describe(folder, names=()):
    """`names` are looked for even on objects that do not list them, such as proxies."""
    return _elements(folder, names) | _results(folder, names) | _printed(folder)


def _object(value, names):
    found = {*own_names(value), *(name for name in names if hasattr(value, name))}
    return {name: _attribute(name, getattr(value, name), names) for name in sorted(found)}


def _attribute(name, value, names):
    if name.startswith("__") or value is None:
        return {}
    if inspect.ismethod(value):
        return signature(value)
    if isinstance(value, pa.Table):
        return {"(columns)": present(value.column_names)}
    if _is_ours(value):
        return _object(value, names) if name in _OPENED else {}
    facts = {"(is a)": present([k.__name__ for k in _KINDS if isinstance(value, k)][:1])}
    if name in _KEYED and isinstance(value, Mapping):
        facts["(keys)"] = present(value)
    elif name in _OPENED and isinstance(value, Mapping | Sequence):
        items = value.values() if isinstance(value, Mapping) else value
        if ours := [_object(item, names) for item in items if _is_ours(item)]:
            facts["(each)"] = ours[0]
    return facts


def _is_ours(value):
    return type(value).__module__.startswith("shardmill")


def _elements(folder, names):
    notes = folder / "notes"
    notes.mkdir()

    def watch(stage, elements):
        elements | f"Note {stage}" >> beam.Map(_note, stage, notes, names)

    resizing = shardmill.Spec(folds=2, resize=16, duplicates="together")
    table, out = INPUTS / "faults.csv", folder / "stages"
    # The first run writes its units and fails on its rejects, so that the second has receipts.
    with pytest.raises(Exception, match="max-rejects"):
        run_stages(table, out, resizing, max_rejects=2, watch=watch)
    run_stages(table, out, resizing, max_rejects=4, watch=watch)
    np.savez_compressed(folder / "arrays.npz", **arrays())
    spec = shardmill.Spec.from_preset("arrays")
    run_stages(
        folder / "arrays.npz",
        folder / "array-stages",
        spec,
        arrays=True,
        watch=lambda stage, elements: watch(f"{stage}, of arrays", elements),
    )
    with beam.Pipeline(options=PipelineOptions(builds.IN_PROCESS)) as pipeline:
        bare = beam.Create([transforms.Sample((INPUTS / "photos/cat/00.jpg").read_bytes())])
        samples = pipeline | bare | transforms.DecodeImages() | transforms.ResizeImages(resizing)
        watch("ResizeImages, with no plan", samples)
    facts = {}
    for note in notes.iterdir():
        _merge(facts, json.loads(note.read_text()))
    return _sorted(facts)


def _sorted(facts):
    return {k: _sorted(facts[k]) for k in sorted(facts)} if isinstance(facts, dict) else facts


def _note(element, stage, notes, names):
    # Here and not afterwards, since an attribute may read files that the commit deletes.
    facts = {f"element of {stage}": _object(element, names)}
    (notes / uuid.uuid4().hex).write_text(json.dumps(facts))


def _merge(facts, more):
    for key, value in more.items():
        if isinstance(value, dict):
            _merge(facts.setdefault(key, {}), value)
        else:
            facts[key] = value


def _results(folder, names):
    result = builds.build(INPUTS / "copies.csv", folder / "built")
    with shardmill.RotatingWriter(folder / "rotated", "{index}.tfrecord", "1kB") as writer:
        writer.write(b"record")
    records = shardmill.open(folder / "built")
    return {
        "result of build": _object(result, names),
        "result of open": _object(records, names) | {"(record)": present(records[0])},
        "result of RotatingWriter": _object(writer, names),
        "result of write_arrays": shardmill.write_arrays(folder / "one.tfrecord", arrays()),
    }


def _printed(folder):
    source, out = INPUTS / "copies.csv", folder / "printed"
    commands = [
        ("plan", source),
        ("build", source, out),
        ("inspect", out),
        ("verify", out),
        ("export", "index", out),
        ("report", out),
    ]
    facts = {}
    for words in commands:
        outcome = builds.shardmill(*words, "--json")
        assert outcome.status == 0, outcome.err
        facts[f"keys of {words[0]} --json"] = present(outcome.json)
    return facts
