"""Identifies the user's code by what it does: its instructions and every value that it reaches.

A pickle would not serve. It holds paths, line numbers, addresses and the order of sets, and of
a function that can be imported it holds nothing but the name.
"""

import argparse
import ast
import contextlib
import dis
import functools
import importlib.util
import io
import itertools
import linecache
import logging
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock, threading.local)}
CACHED_FUNCTION = type(functools.cache(len))

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_ATOMS = (type(None), bool, int, float, complex, str)
_INERT = (*LOCKS, logging.Logger, type(os.environ), TypeVar)
_READS_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
# What Python, Beam and pydantic note on an object, often with a line number or an address.
_NOTES = (
    *("__doc__", "__module__", "__firstlineno__", "__slotnames__", "__dict__", "__weakref__"),
    *("_abc_impl", "_type_hints", "__signature__", "__pydantic_parent_namespace__"),
    "__annotations_cache__",
    *(f"__pydantic_{each}__" for each in ("core_schema", "decorators", "serializer", "validator")),
)


def identify(code: object, *arguments: object) -> str:
    """A digest that is equal in every process for equal code and values."""
    return Survey.of(code, *arguments).identity


class Survey:
    """One walk over all that a value reaches, short of installed libraries."""

    def __init__(self, *values: object) -> None:
        self.own = own_modules()
        self.files: set[str] = set()
        self.globals: dict[str, str] = {}  # The digest of each, to tell the user which differs.
        self.used_whole: set[str] = set()  # Modules that are themselves values.
        self.set_up: set[str] = set()  # Modules whose top level does more than define names.
        self.makers: dict[int, tuple[str, str]] = {}  # Module and name of what can't be pickled.
        self.strays: list[str] = []  # What can't be pickled, and no module makes.
        self._homes: set[str] = set()
        self._trail: list[tuple[str, object]] = []
        # Holds each value too, so that its id is not used again.
        self._seen: dict[int, tuple[object, str]] = {}
        digests = list(map(self._digest, [*values, _installed_text(values[0])]))
        # A top level's effects can't be inspected, so all that could bear on them counts.
        counted: set[str] = set()
        while waiting := self.set_up.union(home for home, _ in self.makers.values()) - counted:
            module = self.own[min(waiting)]
            counted.add(min(waiting))
            digests.append(self._digest([ast.dump(_tree(module)), self._contents(module)]))
        self.identity = self._digest(digests)

    @classmethod
    def of(cls, *values: object) -> "Survey":
        survey = cls(*values)
        # The walk runs lazy imports, which add to packages that it may have passed already.
        return survey if survey.own.keys() == own_modules().keys() else cls(*values)

    def _digest(self, value: object, name: str = "") -> str:
        from shardmill.hashing import digest  # It imports NumPy and Arrow, which are slow.

        if type(value) in _ATOMS:
            return digest(ascii(value).encode())
        if type(value) is bytes:
            return digest(b"bytes ", value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"cycle {len(self._trail)}"
            self._trail.append((name, value))
            parts = [type(value).__name__, *self._parts(value)]
            self._trail.pop()
            self._seen[id(value)] = value, digest(" ".join(parts).encode())
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[str]:
        if type(value) in (list, tuple):
            return map(self._digest, value)
        if type(value) is dict:
            return [self._digest(key) + self._digest(value[key], str(key)) for key in list(value)]
        if isinstance(value, set | frozenset):
            state = self._digest([type(value), getattr(value, "__dict__", None)])
            return [state, *sorted(map(self._digest_alone, value))]
        return map(self._digest, self._essence(value))

    def _digest_alone(self, member: object) -> str:
        """Leaves no trace, so that the order in which a set gives its members can't count."""
        known = len(self._seen)
        digest = self._digest(member)
        while len(self._seen) > known:
            self._seen.popitem()
        return digest

    def _essence(self, value: Any) -> Iterable[object]:
        """The values that make this one what it is."""
        kind = type(value)
        if isinstance(value, _INERT) or is_closed_file(value):
            return []
        if kind is CodeType:
            return _instructions(value)
        if kind is FunctionType:
            return self._function(value)
        if kind is CACHED_FUNCTION:
            return [value.__wrapped__, value.cache_parameters()]
        if isinstance(value, ModuleType):
            if is_library(value.__name__):
                return [value.__name__]
            self.used_whole.add(value.__name__)
            return [self._contents(value)]
        if isinstance(value, type):
            if is_library(value.__module__):
                return [value.__module__, value.__qualname__]
            self._visit(value.__module__)
            return [value.__name__, kind, value.__bases__, _without_notes(vars(value))]
        return _essence_in_torch(value) or _essence_in_keras(value) or self._reduced(value)

    def _reduced(self, value: Any) -> Iterable[object]:
        """What pickle would store."""
        reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
        try:
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # Each library refuses with an error of its own choice.
            self._find_maker(value)
            return [type(value), _opencv_settings(value), getattr(value, "__dict__", None)]
        if isinstance(reduced, str):
            home = getattr(value, "__module__", None) or "builtins"
            if is_library(home):
                return [home, reduced]
            return [type(value), reduced, _without_notes(getattr(value, "__dict__", {}))]
        make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        state = _without_notes(state) if type(state) is dict else state
        if type(state) is dict and type(value).__module__.startswith("apache_beam."):
            # Beam's handles for shared models have random names.
            state = {k: v for k, v in state.items() if not (type(v) is str and _UUID.fullmatch(v))}
        return [make, arguments, state, list(items or ()), list(pairs or ())]

    def _function(self, function: FunctionType) -> Iterator[object]:
        code, namespace = function.__code__, function.__globals__
        home = namespace.get("__name__") or "__main__"
        if is_library(home):
            if is_importable(function) and is_library(function.__module__):
                yield function.__module__, function.__qualname__
                return
            yield home, code.co_qualname  # It may wrap the user's code.
        else:
            self._visit(home)
            self.files.add(code.co_filename)
            yield code
            names = {each.argval for each in _walk(code) if each.opname in _READS_GLOBAL}
            names &= namespace.keys() - {"__name__", "__doc__"}
            used = {name: _used_part(namespace[name], name, code) for name in names}
            yield self._values(used | {"__file__": namespace.get("__file__")}, names)
            yield list(_lazy_imports(code, namespace))
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        # From Python 3.14, a class's annotations are a function that holds the class's namespace.
        # The class itself counts that, without its line number.
        yield {
            name: _used_part(cell, name, code) for name, cell in cells if name != "__classdict__"
        }
        yield function.__defaults__, function.__kwdefaults__, _without_notes(vars(function))

    def _contents(self, module: ModuleType) -> dict[str, str]:
        self._visit(module.__name__)
        return self._values(vars(module), contents_of(module))

    def _values(self, namespace: dict[str, Any], names: Iterable[str]) -> dict[str, str]:
        folder = os.path.dirname(namespace.get("__file__") or "")
        digests = {}
        for name in sorted(names):
            value = namespace[name]
            if folder and isinstance(value, str | PurePath) and Path(value).is_relative_to(folder):
                value = ["beside the code", str(value).removeprefix(folder)]
            digests[name] = self._digest(value, name)
            if not callable(value) and not isinstance(value, ModuleType):
                self.globals[name] = digests[name]
        return digests

    def _visit(self, home: str) -> None:
        if home in self.own and home not in self._homes:
            self._homes.add(home)
            if _has_effects(_tree(self.own[home])):
                self.set_up.add(home)

    def _find_maker(self, value: object) -> None:
        """Finds the nearest global that holds the value: running its module makes it again."""
        for _, holder in reversed([*self._trail, ("", value)]):
            # sys.modules lists a module before those that import from it.
            for home, module in self.own.items():
                for name, each in contents_of(module).items():
                    if each is holder and not isinstance(each, ModuleType):
                        self.makers[id(holder)] = home, name
                        return
        place = next((name for name, _ in reversed(self._trail) if name), "a value")
        self.strays.append(f"{place}, a {type(value).__module__}.{type(value).__qualname__}")


def is_library(module: str) -> bool:
    """Whether a module is installed, so that its name is enough to find it on a worker."""
    top = module.partition(".")[0]
    if top in ("shardmill", "__main__", ""):
        return top == "shardmill"
    loaded = sys.modules.get(top)
    spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(top)
    if spec is None:
        return False
    if spec.origin:
        return not spec.origin.endswith(".py") or is_library_path(spec.origin)
    return any(map(is_library_path, spec.submodule_search_locations or ()))


@functools.cache
def is_library_path(place: str) -> bool:
    path = Path(place)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or path.is_relative_to(sysconfig.get_path("stdlib"))


def is_importable(function: Any) -> bool:
    """Whether another process could find a function by its name."""
    module = sys.modules.get(function.__module__) if function.__module__ != "__main__" else None
    return getattr(module, function.__qualname__, None) is function


def is_closed_file(value: object) -> bool:
    """A top level's `with open(...) as file` leaves one behind."""
    return isinstance(value, io.IOBase) and value.closed


def own_modules() -> dict[str, ModuleType]:
    """The user's modules that have been imported. A script or a notebook is not one of them."""
    return {
        name: module
        for name, module in sys.modules.copy().items()
        if name not in ("__main__", "__mp_main__")
        and not is_library(name)
        and (hasattr(module, "__path__") or str(getattr(module, "__file__", "")).endswith(".py"))
    }


def contents_of(module: ModuleType) -> dict[str, Any]:
    """A module's globals, without those that Python puts there."""
    added = ("name", "doc", "file", "cached", "path", "package", "loader", "spec", "builtins")
    annotations = ("annotations", "annotate", "conditional_annotations")
    left_out = {f"__{each}__" for each in (*added, *annotations, "warningregistry", "sources")}
    return {name: value for name, value in vars(module).items() if name not in left_out}


def source_of(file: str, namespace: Mapping[str, Any]) -> str:
    """A file's text: as it was carried, if the namespace is that of carried code."""
    if file in (carried := namespace.get("__sources__", {})):
        return str(carried[file])
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def _without_notes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in _NOTES}


def _instructions(code: CodeType) -> list[object]:
    """Has constants in place of their numbers, which a docstring shifts, and no line numbers."""
    steps: list[tuple[str, object]] = []
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME" and step.argval in _NOTES:
            steps.pop()
        elif step.opcode in dis.hasconst:
            steps.append((step.opname, code.co_consts[step.arg or 0]))
        else:
            steps.append((step.opname, step.arg))
    stars = code.co_flags & 0b1100  # Whether it takes *args and **kwargs.
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, stars
    return [steps, arguments, code.co_names, code.co_varnames, code.co_exceptiontable]


def _walk(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk(constant)


def _lazy_imports(code: CodeType, namespace: dict[str, Any]) -> Iterator[ModuleType | str]:
    """Imports those of the user's modules that the code would import when it ran."""
    steps, package = list(_walk(code)), namespace.get("__package__")
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (package or not level.argval):
            name = importlib.util.resolve_name("." * level.argval + step.argval, package)
            top = name.partition(".")[0]
            if not is_library(top) and (top in sys.modules or importlib.util.find_spec(top)):
                try:
                    yield from (__import__(name, fromlist=names.argval), sys.modules[name])
                except ImportError:  # The code may expect that, or have more luck on a worker.
                    found = importlib.util.find_spec(top)
                    yield source_of(found.origin or "", {}) if found else name


def _used_part(value: Any, name: str, code: CodeType) -> object:
    """Of a script's arguments, those that the code reads. The others may hold --append."""
    arguments = value
    with contextlib.suppress(ValueError):  # The cell is empty.
        arguments = value.cell_contents if isinstance(value, CellType) else value
    if type(arguments) is not argparse.Namespace:
        return value
    loads = (*_READS_GLOBAL, "LOAD_DEREF")
    steps = itertools.pairwise(_walk(code))
    uses = [use for step, use in steps if step.opname in loads and step.argval == name]
    if all(use.opname in ("LOAD_ATTR", "LOAD_METHOD") and use.argval in arguments for use in uses):
        return {use.argval: getattr(arguments, use.argval) for use in uses}
    return value


def _installed_text(function: Any) -> str | None:
    """An installed package may be the user's own, so the file that defines the function counts."""
    while isinstance(function, functools.partial):
        function = function.func
    home = getattr(function, "__module__", None) or ""
    module, top = sys.modules.get(home), home.partition(".")[0]
    if top in ("apache_beam", "shardmill", *sys.stdlib_module_names) or not is_library(home):
        return None
    has_text = str(getattr(module, "__file__", "")).endswith(".py")
    return ast.dump(_tree(module)) if module and has_text else None


def _tree(module: ModuleType) -> ast.Module:
    """A module's syntax, without docstrings."""
    file = getattr(module, "__file__", None) or ""
    tree = ast.parse(source_of(file, vars(module)), file)
    for node in ast.walk(tree):
        match node:
            case ast.AST(body=[ast.Expr(ast.Constant()), *_] as body):  # type: ignore[misc]
                del body[0]
    return tree


def _has_effects(tree: ast.Module) -> bool:
    """Whether a top level sets a library up: by a call, a setting or the import of a plugin."""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    tried = [each for node in tree.body if isinstance(node, ast.Try) for each in node.body]
    for statement in (*tree.body, *tried):
        match statement:
            case ast.Expr(ast.Call()) | ast.Assign([ast.Attribute()]):
                return True
            case ast.Import([ast.alias(name, None)]):
                if name.partition(".")[0] not in used | sys.stdlib_module_names:
                    return True
    return False


def _essence_in_torch(value: Any) -> list[object]:
    """The pickle of a tensor holds an address."""
    if hasattr(type(value), "detach") and hasattr(type(value), "numpy"):
        with contextlib.suppress(TypeError):  # NumPy has no such type or layout.
            tensor = value.detach().cpu()
            numbers = (tensor.float() if "bfloat" in str(value.dtype) else tensor).numpy()
            return [type(value), str(value.dtype), numbers, getattr(value, "__dict__", None)]
    return []


def _essence_in_keras(value: Any) -> list[object]:
    """The pickle of a model holds the time, and names that count the layers made before it."""
    if type(value).__name__ == "KerasTensor":
        return [value.shape, value.dtype]
    if hasattr(type(value), "get_config") and hasattr(type(value), "get_weights"):
        with contextlib.suppress(NotImplementedError):
            config = repr(value.get_config())
            for number, name in enumerate(re.findall(r"'name': ('\w+')", config)):
                config = config.replace(name, f"<{number}>")
            parts = [
                each
                for each in vars(value).values()
                if isinstance(each, int | float | FunctionType)
            ]
            return [type(value), config, value.get_weights(), getattr(value, "layers", ()), parts]
    return []


def _opencv_settings(value: object) -> list[object]:
    """OpenCV's objects can't be pickled, but tell their settings."""
    if type(value).__module__.partition(".")[0] != "cv2":
        return []
    getters = {name: getattr(value, name) for name in dir(value) if name.startswith("get")}
    return [get() for name, get in getters.items() if (get.__doc__ or "").startswith(f"{name}()")]
