"""What lies between the stages in a user's pipeline.

A dataset depends on every step that its rows pass. So the writer looks back along the graph, and
tells the plan of each step that is not one of ours.
"""

import uuid
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar

import apache_beam as beam
import pydantic

from shardmill import hashing
from shardmill.format.info import MANIFEST_STEP, STEP, FunctionInfo
from shardmill.model.identity import identify
from shardmill.spec import Spec
from shardmill.spec.model import hashed_keys
from shardmill.transforms import beam_internals
from shardmill.transforms.arguments import for_callers

# A transform as it stands in a graph, with its inputs and its label.
Applied = Any


class Stage(beam.PTransform):
    """One of shardmill's own transforms. `heeds` is the part of its spec that it acts on."""

    heeds: ClassVar[type[pydantic.BaseModel] | None] = None
    spec: Spec

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name in ("__init__", "expand"):
            if _is_ours(cls) and name in vars(cls):
                setattr(cls, name, for_callers(vars(cls)[name]))


class OwnSteps:
    """The user's steps around one plan. Writers add to it, after Beam has been given it.

    Attributes:
        by_folder: those that lead to each dataset.
        salt: keeps a rerun from reusing work that went through side inputs.
    """

    def __init__(self, key: str = "") -> None:
        self.by_folder: dict[str, tuple[FunctionInfo, ...]] = {}
        self.salt = ""
        self._key = key or uuid.uuid4().hex
        _IN_GRAPHS[self._key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        # Beam copies a step's arguments through pickle at once, and a copy would miss what follows.
        return _revive, (self._key, self.by_folder, self.salt)

    def leading_to(self, folder: str | None) -> tuple[FunctionInfo, ...]:
        """Those of that dataset, if it is one of them, and otherwise all."""
        return self.by_folder.get(folder or "", sum(self.by_folder.values(), ()))

    def declare(self, out: str, before: list[Applied], after: list[Applied], spec: Spec) -> None:
        """Takes the steps before the plan and those from there on, and the plan's spec."""
        found: list[FunctionInfo] = []
        for role, steps in ((MANIFEST_STEP, before), (STEP, after)):
            for step in steps:
                if settings := _other_settings(step.transform, spec):
                    name = f"{step.full_label} with a spec of its own"
                    found.append(FunctionInfo(role=STEP, name=name, identity=settings))
                for part in _users_parts(step):
                    code = identify(*beam_internals.code_and_arguments(part.transform))
                    identity = hashing.fingerprint([code, *map(_outlet, part.inputs)])
                    found.append(FunctionInfo(role=role, name=part.full_label, identity=identity))
                    if part.side_inputs:  # Nobody knows yet what they will hold.
                        self.salt = uuid.uuid4().hex
        self.by_folder[out] = tuple(found)


_IN_GRAPHS: weakref.WeakValueDictionary[str, OwnSteps] = weakref.WeakValueDictionary()


def _revive(key: str, by_folder: dict[str, tuple[FunctionInfo, ...]], salt: str) -> OwnSteps:
    if (steps := _IN_GRAPHS.get(key)) is None:
        steps = OwnSteps(key)
        steps.by_folder, steps.salt = by_folder, salt
    return steps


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


def _users_parts(step: Applied) -> Iterator[Applied]:
    """The step, if it runs the user's code, or what a subclass has put inside a stage."""
    transform = step.transform
    if isinstance(transform, beam.ParDo):
        if not _is_ours(beam_internals.code_and_arguments(transform)[0]):
            yield step
    elif not (_is_ours(transform) or isinstance(transform, beam.Reshuffle)):
        for part in step.parts:
            yield from _users_parts(part)


def _is_ours(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith("shardmill.")


def _outlet(elements: Any) -> str | None:
    """Which output of an earlier step, such as a `Partition`, these come from."""
    while elements.producer is not None:
        step = _whole(elements.producer)
        if isinstance(step.transform, beam.ParDo):
            return None if elements.tag is None else str(elements.tag)
        if len(step.inputs) != 1:
            break
        elements = step.inputs[0]
    return None


def _other_settings(transform: beam.PTransform, spec: Spec) -> str | None:
    """Their fingerprint, if this is a stage that was given other settings than the plan."""
    if not (isinstance(transform, Stage) and transform.heeds):
        return None
    its, plans = (hashed_keys(each, transform.heeds) for each in (transform.spec, spec))
    return None if its == plans else hashing.fingerprint(its)
