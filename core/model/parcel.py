"""Carries the user's function to workers.

Libraries travel by name, and the user's own code by value, with the globals that it reads. If one
of those can't be pickled, the user's modules travel as source instead. The worker runs them, and
checks that the function it gets has the same identity.
"""

import builtins
import contextlib
import functools
import importlib.abc
import importlib.util
import io
import marshal
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from shardmill.errors import UsageError
from shardmill.model import identity
from shardmill.model.identity import Survey, own_modules, source_of

Function = Callable[..., Any]

IMPORTING = threading.RLock()


@dataclass(frozen=True)
class Parcel:
    pickled: bytes
    as_source: bool
    run: list[str]  # The modules that a worker runs.
    modules: dict[str, tuple[str, list[str]]]  # The file of each, and a package's folders.
    sources: dict[str, str]
    globals: dict[str, str]
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


def pack(function: Function, survey: Survey, place: str) -> Parcel:
    own = survey.own
    whole = sorted(survey.used_whole & own.keys())
    run, as_source = sorted(survey.set_up), False
    try:
        # cloudpickle takes by value whatever it can't find by name.
        with imports_undone(hidden=own):
            contents = {name: identity.contents_of(own[name]) for name in whole}
            pickled = _Packer(own, {}).pack((function, contents))
    except Exception:  # Each library refuses with an error of its own choice.
        as_source = True
        try:
            pickled = _Packer(own, survey.makers).pack((function, {name: {} for name in whole}))
        except Exception as error:
            raise UsageError(
                f"{place} can't be sent to workers, because this can't be pickled: "
                f"{survey.strays[0] if survey.strays else error}. Make it inside the function, "
                "or at the top level of a module that the function is imported from."
            ) from None
    modules = {
        name: (getattr(module, "__file__", None) or "", list(getattr(module, "__path__", ())))
        for name, module in own.items()
    }
    importable = own if run or as_source else whole
    files = survey.files | {modules[name][0] for name in importable}
    sources = {file: source_of(file, {}) for file in files}
    return Parcel(pickled, as_source, run, modules, sources, survey.globals)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the user's modules, and what they must make again, as references."""

    def __init__(self, own: dict[str, ModuleType], makers: dict[int, tuple[str, str]]) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._references = dict(makers)
        for name, module in own.items():
            self._references |= {id(module): (name, ""), id(vars(module)): (name, "__dict__")}
            # Else a module and its functions would each get a copy of its globals.
            self.globals_ref[id(vars(module))] = vars(module)

    def pack(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def persistent_id(self, value: object) -> tuple[str, str] | None:
        return self._references.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if type(value) in identity.LOCKS:
            return identity.LOCKS[type(value)], ()
        if identity.is_closed_file(value):
            return type(None), ()
        if type(value) is CodeType:  # cloudpickle would drop the file's name.
            return marshal.loads, (marshal.dumps(value),)
        if value is os.environ:
            return getattr, (os, "environ")
        if type(value) is identity.CACHED_FUNCTION and not identity.is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # With its tracking id, unpacking in this process would rewrite the user's live class.
            make, (*arguments, _, extra), *rest = reduced
            return make, (*arguments, None, extra), *rest
        return reduced


def _cached(function: Function, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class Unpacker(pickle.Unpickler, importlib.abc.Loader):
    """Gives the function modules of its own, so that two versions can run in one process."""

    def __init__(self, parcel: Parcel) -> None:
        super().__init__(io.BytesIO(parcel.pickled))
        self._parcel = parcel
        self._modules: dict[str, ModuleType] = {}
        self._importable: dict[str, ModuleType] = {}
        self._namespaces: list[dict[str, Any]] = []
        self._additions = {
            "__builtins__": vars(builtins) | {"__import__": self._import},
            "__sources__": parcel.sources,
        }

    def unpack(self) -> Any:
        sys.meta_path.insert(0, self)
        for name in self._parcel.run:
            importlib.import_module(name)
        function, contents = self.load()
        for name, values in contents.items():
            vars(self._module(name)).update(values)
        self._importable = {name: self._module(name) for name in contents}
        for namespace in self._namespaces:  # cloudpickle has put Python's builtins back.
            namespace.update(self._additions)
        return function

    def persistent_load(self, reference: tuple[str, str]) -> Any:
        module, name = reference
        return getattr(self._module(module), name) if name else self._module(module)

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("cloudpickle.cloudpickle", "_make_function"):
            return self._make_function
        return super().find_class(module, name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._parcel.modules:
            return None
        file, folders = self._parcel.modules[name]
        spec = ModuleSpec(name, self, origin=file or None)
        spec.has_location, spec.submodule_search_locations = bool(file), folders[:] or None
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file, _ = self._parcel.modules[module.__name__]
        vars(module).update(self._additions)
        exec(compile(self._parcel.sources[file], file, "exec"), vars(module))

    def _module(self, name: str) -> ModuleType:
        if self._parcel.as_source:
            return importlib.import_module(name)
        if name not in self._modules and (spec := self.find_spec(name)):
            self._modules[name] = importlib.util.module_from_spec(spec)
        return self._modules[name]

    def _make_function(self, code: Any, namespace: dict[str, Any], *rest: Any) -> FunctionType:
        namespace.update(self._additions)
        self._namespaces.append(namespace)
        return FunctionType(code, namespace, *rest)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        package = globals["__package__"] if level else None
        full = importlib.util.resolve_name("." * level + name, package)
        if full not in self._importable:
            return __import__(name, globals, locals, fromlist, level)
        return self._importable[full if fromlist else full.partition(".")[0]]


@contextlib.contextmanager
def imports_undone(hidden: Iterable[str]) -> Iterator[None]:
    """Hides some modules for a while, and then forgets the user's that were imported meanwhile."""
    with IMPORTING:
        before = own_modules()
        settings = sys.path[:], sys.dont_write_bytecode
        for name in before.keys() & hidden:
            del sys.modules[name]
        # Cached bytecode would hide an edit of the same length in the same second.
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            yield
        finally:
            for name in own_modules().keys() - before.keys():
                del sys.modules[name]
            sys.modules.update(before)
            sys.path[:], sys.dont_write_bytecode = settings
            sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, Unpacker)]
