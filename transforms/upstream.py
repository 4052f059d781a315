"""What lies between the stages in a user's pipeline.

A dataset depends on every step that its records pass. So the writer looks back along the graph,
and tells the plan of each step that is not one of ours.
"""

import uuid
import weakref
from typing import Any, ClassVar

import apache_beam as beam
import pydantic

from shardmill import hashing
from shardmill.format.info import STEP, FunctionInfo
from shardmill.model.identity import identify, is_library
from shardmill.spec import Spec
from shardmill.transforms import beam_internals

# A transform as it stands in a graph, with its inputs and its label.
Applied = Any


class Stage(beam.PTransform):
    """One of shardmill's own transforms. `heeds` is the part of its spec that it acts on."""

    heeds: ClassVar[type[pydantic.BaseModel] | None] = None
    spec: Spec


class OwnSteps:
    """The user's steps around one plan. Later stages add to it, after Beam has been given it.

    Attributes:
        listed: for dataset.json.
        salt: what else keeps a rerun from reusing this run's work.
    """

    def __init__(self, spec: Spec, key: str = "") -> None:
        self.listed: tuple[FunctionInfo, ...] = ()
        self.salt = ""
        self._spec, self._key = spec, key or uuid.uuid4().hex
        _IN_GRAPHS[self._key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        # Beam copies a step's arguments through pickle at once, and a copy would miss what follows.
        return _revive, (self._spec, self._key, self.listed, self.salt)

    def add(self, step: Applied, *, sees_records: bool) -> None:
        """What a step does to the manifest shows in the rows, so dataset.json need not list it."""
        transform, label = step.transform, step.full_label
        if isinstance(transform, Stage) and transform.heeds:
            keys = set(transform.heeds.model_fields)
            its = transform.spec.model_dump(mode="json", include=keys)
            if its != self._spec.model_dump(mode="json", include=keys):
                self._list(f"{label} with a spec of its own", hashing.fingerprint(its))
        if identity := _identity(transform):
            if sees_records:
                self._list(label, identity)
            # Nobody knows yet what a side input will hold.
            self.salt += uuid.uuid4().hex if step.side_inputs else identity

    def _list(self, name: str, identity: str) -> None:
        self.listed += (FunctionInfo(role=STEP, name=name, identity=identity),)


_IN_GRAPHS: weakref.WeakValueDictionary[str, OwnSteps] = weakref.WeakValueDictionary()


def _revive(spec: Spec, key: str, listed: tuple[FunctionInfo, ...], salt: str) -> OwnSteps:
    if (steps := _IN_GRAPHS.get(key)) is None:
        steps = OwnSteps(spec, key)
        steps.listed, steps.salt = listed, salt
    return steps


def _identity(transform: beam.PTransform) -> str | None:
    """None if it runs no code of the user's."""
    if isinstance(transform, beam.ParDo):
        return identify(beam_internals.code_and_arguments(transform))
    is_subclass = isinstance(transform, Stage) and not is_library(type(transform).__module__)
    return identify(type(transform)) if is_subclass else None


def steps_before(elements: beam.PCollection, start: type[Stage] | tuple[()] = ()) -> list[Applied]:
    """In the order that elements pass them, from a stage of the type `start`, or the beginning."""
    found: dict[int, Applied] = {}

    def visit(each: Any) -> None:
        if each.producer is not None and id(step := _whole(each.producer)) not in found:
            if not isinstance(step.transform, start):
                for earlier in step.inputs:
                    visit(earlier)
            found[id(step)] = step

    visit(elements)
    return list(found.values())


def _whole(part: Applied) -> Applied:
    """The stage or the shuffle that this is a part of, if any."""
    step = part
    while step is not None and not isinstance(step.transform, Stage | beam.Reshuffle):
        step = step.parent
    return step or part
