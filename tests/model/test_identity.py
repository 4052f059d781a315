"""An identity is equal in every process, and changes with whatever can change a result."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from shardmill.model.functions import UserFunction
from shardmill.model.identity import identify

VALUES = """
import abc, collections, dataclasses, enum, functools, logging, pathlib, random, re, threading
import typing
import apache_beam as beam, cv2, numpy as np, pandas as pd, pydantic
import opaque

class Mode(enum.Enum):
    FAST = 1
    SLOW = 2

@dataclasses.dataclass(frozen=True)
class Settings:
    gain: float = 1.5
    tags: frozenset = dataclasses.field(default_factory=lambda: frozenset("abc"))

class Model(pydantic.BaseModel):
    gain: int = 2

T = typing.TypeVar("T")

class Base(abc.ABC, typing.Generic[T]):
    @property
    def size(self): return 1
    @functools.cached_property
    def area(self): return 2
    @staticmethod
    def make(): return 3

class Tensor:
    dtype = "float32"
    def __init__(self, values): self._values = values
    def detach(self): return self
    def cpu(self): return self
    def numpy(self): return np.array(self._values)
    def __reduce__(self): return Tensor, (self._values, id(self))
    __slots__ = ("_values",)

class Node:
    def __init__(self, name, group): self.name, self.group = name, group

group = set()
group.update(Node(name, group) for name in "abcdef")

def member(word): return word in {"ab", "cd", "ef", "gh"}

def scale(value: int, by) -> int: return value * by + 100

@beam.typehints.with_output_types(int)
class Shift(beam.DoFn):
    def process(self, value): yield value + 200

mapped, done = beam.Map(scale, 3), beam.ParDo(Shift().with_input_types(int))
VALUES = dict(
    words={"ab", "cd", "ef", "gh"}, member=member, array=np.arange(6).reshape(2, 3).T,
    frame=pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), pattern=re.compile("a+"),
    logger=logging.getLogger(__name__), lock=threading.Lock(), cycle=group,
    generators=[np.random.default_rng(1), random.Random(1)], settings=Settings(), mode=Mode.FAST,
    model=Model(), base=Base, tensor=Tensor([1, 2]), ufunc=np.sqrt, resize=cv2.resize,
    counts=collections.Counter("aab"), point=collections.namedtuple("Point", "x y")(1, 2),
    opaque=opaque.f, map=[mapped.fn, mapped.args, mapped.kwargs], pardo=done.fn,
)
"""
OPAQUE = """
import cv2, pathlib
HERE = pathlib.Path(__file__).parent
CLAHE = cv2.createCLAHE(2.0)
def f(image, row):
    return CLAHE.apply(image)
"""
REPORT = """
import json
from shardmill.model.identity import identify
print(json.dumps({name: identify(value) for name, value in VALUES.items()}))
"""


def identities(folder, script, opaque, seed):
    folder.mkdir()
    (folder / "script.py").write_text(script + REPORT)
    (folder / "opaque.py").write_text(opaque)
    command = [sys.executable, folder / "script.py"]
    environment = os.environ | {"PYTHONHASHSEED": seed}
    return json.loads(subprocess.check_output(command, env=environment))


def test_only_edits_change_an_identity_in_another_process_and_folder(tmp_path):
    first = identities(tmp_path / "a", VALUES, OPAQUE, "1")
    assert len(set(first.values())) == len(first)
    moved = '"""Prose."""\n\n# A comment.\n'
    assert identities(tmp_path / "b", moved + VALUES, moved + OPAQUE, "2") == first
    edited = VALUES.replace("+ 100", "+ 101").replace("+ 200", "+ 201").replace("[1, 2]", "[1, 3]")
    third = identities(tmp_path / "c", edited, OPAQUE.replace("2.0", "3.0"), "3")
    changed = {name for name in first if third[name] != first[name]}
    assert changed == {"map", "pardo", "frame", "tensor", "opaque"}


def cell(source):
    namespace = {"__name__": "__main__"}
    exec(textwrap.dedent(source), namespace)
    return identify(namespace["f"])


def test_a_class_is_the_same_after_its_annotations_are_read():
    source = "class f:\n    gain: int = 1\n"
    assert cell(source + "f.__annotations__") == cell(source) != cell(source.replace("int", "str"))


@pytest.mark.parametrize(
    ("source", "one", "other"),
    [
        ("f = lambda x: x + @", "1", "1.0"),
        ("f = lambda x: x @ 1", "+", "-"),
        ("f = lambda x: x.@()", "min", "max"),
        ("f = lambda x: g(@=1)", "a", "b"),
        ("f = lambda x, y=@: y", "1", "True"),
        ("f = lambda x, *, y=@: y", "'1'", "b'1'"),
        ("f = lambda @x: x", "*", "**"),
        ("G = @\nf = lambda x: [G for _ in x]", "[1, 2]", "[[1], 2]"),
        ("G = @\nf = lambda: G", "{'a': 1, 'b': 2}", "{'b': 2, 'a': 1}"),
        ("f = (lambda k: lambda: k)(@)", "1", "2"),
        ("from math import @ as g\nf = lambda x: g(x)", "sin", "cos"),
        ("import @ as m\nf = lambda x: m.sqrt(x)", "math", "cmath"),
        ("import functools\nf = functools.partial(max, key=@)", "abs", "len"),
        ("import functools\n@functools.cache\ndef f(): return @", "1", "2"),
        ("import contextlib\n@contextlib.contextmanager\ndef f(): yield @", "1", "2"),
        ("import functools\nf = functools.singledispatch(str)\nf.register(int, @)", "hex", "oct"),
        ("import numpy as np\nf = np.vectorize(lambda x: x + @)", "1", "2"),
        ("import numpy as np\nf = np.zeros(@)", "(2, 3)", "(3, 2)"),
        ("import numpy as np\nf = np.random.default_rng(@)", "1", "2"),
        ("import re\nf = re.compile('a', @)", "re.I", "re.M"),
        ("import enum\nf = enum.Enum('E', {'A': 1, 'B': 2}).@", "A", "B"),
        ("import enum\nf = enum.Enum('E', {'A': @})", "1", "2"),
        ("class A:\n  def m(self): return @\nclass B(A): pass\nf = B().m", "1", "2"),
        ("class A:\n  @property\n  def m(self): return @\nf = A()", "1", "2"),
        ("class A: pass\nf = A()\nf.gain = @", "1", "2"),
        ("def g(): return f() + @\ndef f(): return g()", "1", "2"),
        ("def f(): return f.gain\nf.gain = @", "1", "2"),
        ("import cv2\nf = cv2.createCLAHE(@)", "1", "2"),
    ],
)
def test_an_edit_changes_the_identity_and_a_rerun_does_not(source, one, other):
    before, _, after = source.rpartition("@")
    assert cell(before + one + after) == cell("\n" + before + one + after)
    assert cell(before + one + after) != cell(before + other + after)


def test_a_keras_model_counts_by_its_layers_and_weights_but_not_their_names():
    source = """
        import keras, numpy as np
        GAIN = {}
        inputs = keras.Input((2,))
        dense = keras.layers.Dense(1, activation="{}", use_bias=False)
        f = keras.Model(inputs, keras.layers.Lambda(lambda x: x * GAIN)(dense(inputs)))
        f.set_weights([np.full((2, 1), {})])
    """
    settings = [(1, "relu", 1), (1, "relu", 1), (2, "relu", 1), (1, "tanh", 1), (1, "relu", 2)]
    first, again, *edited = (cell(source.format(*each)) for each in settings)
    assert first == again
    assert first not in edited


def test_prose_and_unused_globals_do_not_count():
    plain = """
        class A:
            def m(self, x):
                if x:
                    return None
                return 2
        def f(x):
            class B:
                'One.'
            return A().m(x)
    """
    explained = """
        UNUSED = 1
        class A:
            'A class.'
            def m(self, x):
                'A method.'
                if x:
                    # Why.

                    return None
                return 2
        def f(x):
            'A function.'
            class B:
                'Another.'
            return A().m(x)
    """
    assert cell(plain) == cell(explained)


@pytest.mark.parametrize(
    "source",
    [
        "import os\nG = os.environ['GAIN']\ndef f(a, b): return G",
        "with open('gain.txt') as file: G = file.read()\ndef f(a, b): return G",
        "from sibling import g\ndef f(a, b): return g()",
        "import sibling\ndef f(a, b): return getattr(sibling, 'g')()",
        "def f(a, b):\n  from sibling import g\n  return g()",
        "import cv2, os\nC = cv2.createCLAHE(int(os.environ['GAIN']))\ndef f(a, b): return C",
        "from sibling import g\nG = (x for x in [g()])\ndef f(a, b): return G",
        "import random, sibling\nrandom.Random(sibling.g())\ndef f(a, b): return 1",
    ],
)
def test_what_a_file_reads_at_import_counts(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prep.py").write_text(source)

    def identity(gain):
        monkeypatch.setenv("GAIN", gain)
        (tmp_path / "gain.txt").write_text(gain)
        (tmp_path / "sibling.py").write_text(f"def g(): return {gain}")
        return UserFunction.of("transform", "prep.py:f").identity

    assert identity("1") == identity("1") != identity("2")


@pytest.mark.parametrize("wrap", ["f = lambda: @", "f = (lambda args: lambda: @)(args)"])
def test_only_the_arguments_that_a_script_reads_count(wrap):
    def with_arguments(use, **values):
        made = f"import argparse\nargs = argparse.Namespace(**{values})\n"
        return cell(made + wrap.replace("@", use))

    first = with_arguments("args.gain", gain=1, append=False)
    assert with_arguments("args.gain", gain=1, append=True) == first
    assert with_arguments("args.gain", gain=2, append=False) != first
    for use in ("vars(args)", "args.__dict__"):
        assert with_arguments(use, gain=1) != with_arguments(use, gain=2)


def test_the_random_name_of_a_shared_model_does_not_count():
    source = "from apache_beam.utils.shared import Shared\nS = Shared()\nf = lambda: S"
    assert cell(source) == cell(source)


def test_a_function_in_an_installed_package_counts_with_its_file(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    found = []
    for text in ("N = 1", "N = 1  # prose", "N = 22"):
        (folder / "installed.py").write_text(f"{text}\ndef f(image, row): return N\n")
        found.append(UserFunction.of("transform", "installed:f").identity)
        sys.modules.pop("installed", None)
    assert found[0] == found[1] != found[2]


def test_an_optional_module_that_cannot_be_imported_counts_by_its_text(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "def f():\n  try: import optional\n  except ImportError: pass"
    found = set()
    for text in ("import absent_library", "import absent_library as other"):
        (tmp_path / "optional.py").write_text(text)
        found.add(cell(source))
    assert len(found) == 2
