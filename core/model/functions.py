"""The user's function: finding it, loading it on a worker, and showing its faults."""

import contextlib
import functools
import importlib.abc
import importlib.util
import inspect
import os
import sys
import textwrap
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from shardmill.errors import DataError, UsageError, suggest
from shardmill.model import identity
from shardmill.model.identity import Survey, is_library, own_modules, source_of
from shardmill.model.parcel import IMPORTING, Function, Parcel, Unpacker, imports_undone, pack
from shardmill.wording import first_few, printable

Given = Function | str

_loaded: dict[str, Function] = {}


class LoadError(DataError):
    """A worker lacks something that the function needs. No row is at fault."""


@dataclass(frozen=True)
class UserFunction:
    """A function of the user's that can be sent anywhere. It is unpacked at its first call."""

    role: str
    name: str
    identity: str
    parcel: Parcel = field(repr=False, compare=False)

    @classmethod
    def of(cls, role: str, given: Given) -> "UserFunction":
        """Takes a callable, "FILE.py:NAME" or "MODULE:NAME"."""
        named = isinstance(given, str)
        place = f"--{role} {given if named else _name_of(given)}"
        try:
            # Code that is named is read afresh: it may have been edited since it was imported.
            with imports_undone(hidden=own_modules() if named else ()):
                function = _find(given, place) if isinstance(given, str) else given
                _check_call(function, role, place)
                survey = Survey.of(function)
                parcel = pack(function, survey, place)
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"{place}: the code can't be imported.\n{own_frames(error)}\n"
                "Fix it, and put what only a script should do under "
                '`if __name__ == "__main__":`.'
            ) from error
        name = os.path.basename(given) if isinstance(given, str) else _name_of(given)
        return cls(role, name, survey.identity, parcel)

    def __call__(self, *arguments: Any) -> Any:
        if self.parcel.key not in _loaded:
            with IMPORTING:
                if self.parcel.key not in _loaded:
                    _loaded[self.parcel.key] = self._load()
        return _loaded[self.parcel.key](*arguments)

    def _load(self) -> Function:
        place, parcel = f"--{self.role} {self.name}", self.parcel
        try:
            with imports_undone(hidden=parcel.modules):
                function = Unpacker(parcel).unpack()
                survey = Survey.of(function) if parcel.as_source else None
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError):
                raise _missing_library(place, error) from error
            raise LoadError(
                f"{place} can't be loaded on a worker.\n{own_frames(error)}\n"
                "Give the workers the same libraries, and the files and environment variables "
                "that the code reads when it is imported."
            ) from error
        if survey and survey.identity != self.identity:
            changed = sorted(dict(parcel.globals.items() - survey.globals.items()))
            raise LoadError(
                f"{place} holds a value that can't be pickled, so a worker ran its file again, "
                f"and got another {first_few(changed) or 'function'}. Have the file's top level "
                "give the same values every time and everywhere, and reload the module if it "
                "has changed since it was imported. Or make that value inside the function."
            )
        return _naming_missing_libraries(function, place)


@dataclass(frozen=True)
class Functions:
    """All the code that a build is given."""

    decoder: UserFunction | None = None
    transforms: tuple[UserFunction, ...] = ()

    @classmethod
    def of(cls, transform: Given | Sequence[Given] | None, decoder: Given | None) -> "Functions":
        given = [] if transform is None else transform
        return cls(
            None if decoder is None else UserFunction.of("decoder", decoder),
            tuple(
                UserFunction.of("transform", each)  # type: ignore[arg-type]
                for each in (given if isinstance(given, list | tuple) else [given])
            ),
        )

    @property
    def in_order(self) -> list[UserFunction]:
        return [*filter(None, [self.decoder]), *self.transforms]

    @property
    def roles(self) -> frozenset[str]:
        return frozenset(each.role for each in self.in_order)


def own_frames(error: BaseException) -> str:
    """The user's part of a traceback, with its causes, indented to stand inside a message."""
    chain = [error]
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        if any(cause is each for each in chain):
            break
        chain.append(error := cause)
    text = "That led to:\n".join(map(_own_frames_of_one, reversed(chain)))
    return textwrap.indent(printable(text.rstrip()), "  ", lambda line: True)


def _own_frames_of_one(error: BaseException) -> str:
    frames = traceback.StackSummary()
    for frame, number in traceback.walk_tb(error.__traceback__):
        file, namespace = frame.f_code.co_filename, frame.f_globals
        carried = file in namespace.get("__sources__", ())
        if carried or not is_library(namespace.get("__name__") or ""):
            line = "".join(source_of(file, namespace).split("\n")[number - 1 : number])
            frames.append(traceback.FrameSummary(file, number, frame.f_code.co_name, line=line))
    shown = textwrap.dedent("".join(frames.format()))
    return shown + "".join(traceback.format_exception_only(error))


def _naming_missing_libraries(function: Function, place: str) -> Function:
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except ModuleNotFoundError as error:
            raise _missing_library(place, error) from error

    return call


def _missing_library(place: str, error: ModuleNotFoundError) -> LoadError:
    return LoadError(
        f"{place} needs {error.name or 'a library'}, which a worker lacks.\n{own_frames(error)}\n"
        "Install it there. On a cluster, list it in a file and give that to Beam as "
        "--requirements_file."
    )


# Finding


def _name_of(given: Any) -> str:
    if isinstance(given, functools.partial):
        return _name_of(given.func)
    return str(getattr(given, "__qualname__", type(given).__name__)).rpartition("<locals>.")[2]


def _find(given: str, place: str) -> Any:
    home, _, names = given.rpartition(":")
    is_file = home.endswith(".py")
    if not names or not (is_file or all(map(str.isidentifier, home.split(".")))):
        raise UsageError(f"{place}: write FILE.py:NAME or MODULE:NAME, such as prep.py:clahe.")
    found = _import_file(Path(home).expanduser(), place) if is_file else _import(home, place)
    for name in names.split("."):
        if not hasattr(found, name):
            choices = [k for k, v in inspect.getmembers_static(found, callable) if k[0] != "_"]
            fix = suggest(name, choices) if choices else "Define that function in it."
            raise UsageError(f"{place}: {home} has no {name!r}. {fix}")
        found = getattr(found, name)
    return found


def _import(name: str, place: str) -> ModuleType:
    _search(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"{place}: there is no module {error.name!r}, installed or in the working folder. "
            "Install it, or name its file as FILE.py:NAME."
        ) from None


def _import_file(file: Path, place: str) -> ModuleType:
    if not file.is_file():
        others = sorted(each.name for each in file.parent.glob("*.py"))
        fix = suggest(file.name, others) if others else "Give its path from the working folder."
        raise UsageError(f"{place}: there is no file {file}. {fix}")
    file = file.resolve()
    root = next((up for up in file.parents if not (up / "__init__.py").exists()), file.parent)
    _search(root, file.parent, Path.cwd())
    if root != file.parent:  # It is part of a package, and may have relative imports.
        return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
    name = file.stem.replace(".", "_")
    if is_library(name) or name == "__main__":
        name += "_of_the_user"
    spec = ModuleSpec(name, loader := SourceFileLoader(name, str(file)), origin=str(file))
    spec.has_location = True
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    sys.modules[name] = sys.modules.pop(name)  # As after an import, it follows what it imported.
    return module


def _search(*folders: Path) -> None:
    """Puts folders on the path: after the libraries, so as to shadow none, and before the rest."""
    libraries = filter(identity.is_library_path, sys.path)
    sys.path[:] = dict.fromkeys([*libraries, *map(str, folders), *sys.path])


def _check_call(function: Any, role: str, place: str) -> None:
    form = f"f({'data' if role == 'decoder' else 'image'}, row)"
    if not callable(function):
        kind = type(function).__name__
        raise UsageError(f"{place} is of type {kind}, and can't be called. Give a function {form}.")
    with contextlib.suppress(ValueError):  # Compiled functions may have no signature.
        signature = inspect.signature(function, follow_wrapped=False)
        try:
            signature.bind(None, None)
        except TypeError:
            raise UsageError(
                f"{place} takes {signature}, but is called as {form}. "
                "Have it take those two, and give any other argument a default."
            ) from None
