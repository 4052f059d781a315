"""The user's function is found, reaches a worker that lacks its files, and explains its faults."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import cv2
import numpy as np
import pytest

from shardmill import DataError, UsageError
from shardmill.model.functions import UserFunction, own_frames

PROJECT = {
    "prep.py": """
        from __future__ import annotations
        import dataclasses, functools, json, os
        import settings
        from kit.steps import double

        OFFSET = int(os.environ.get("OFFSET", 0))

        @dataclasses.dataclass
        class Adder:
            amount: int
            def __call__(self, image, row): return image + self.amount

        def plain(image, row): return double(image) + OFFSET + settings.GAIN

        def lazy(image, row):
            def inner():
                import kit.late
                return kit.late.triple(image)
            return inner()

        @functools.lru_cache
        def cached(image, row): return image + 1

        def stateful(image, row):
            settings.prepare()
            return settings.READY

        def broken(image, row):
            try:
                return json.loads("{")
            except ValueError as error:
                raise KeyError("no\\nTraceback") from error

        adder = Adder(7)
    """,
    "settings.py": """
        import json
        with open("settings.json") as file:
            GAIN = json.load(file)
        READY = False
        def prepare():
            global READY
            READY = True
    """,
    "settings.json": "1000",
    "kit/__init__.py": "",
    "kit/steps.py": "def double(x):\n    from . import late\n    return late.triple(x) - x",
    "kit/late.py": "def triple(x): return 3 * x",
    "kit/relative.py": "from .late import triple\ndef f(image, row): return triple(image)",
    "contrast.py": """
        import enum, os, cv2, numpy as np
        CLIP = float(os.environ.get("CLIP", 40))
        CLAHE = cv2.createCLAHE(CLIP, (2, 2))

        class Mode(enum.Enum):
            ON = 1

        class Step:
            def __init__(self): self.mode, self.clahe = Mode.ON, cv2.createCLAHE()
            def __call__(self, image, row): return self.mode is Mode.ON

        def clahe(image, row):
            from kit.late import triple
            return triple(int(CLAHE.apply(np.arange(64, dtype="uint8").reshape(8, 8)).sum()))

        step = Step()
    """,
    "plugin.py": """
        from PIL import Image
        Image.register_extension("PNG", ".mine")
        def f(data, row): return Image.EXTENSION[".mine"]
    """,
    "script.py": """
        import functools, os, pickle, sys, threading
        import prep
        from contrast import CLAHE
        from shardmill.model.functions import UserFunction

        LOCK = threading.Lock()

        @functools.cache
        def table(): return 50

        def main(image, row, extra=0):
            from kit.late import triple
            with LOCK:
                return triple(image) + table() + extra

        def decorate(function):
            @functools.wraps(function)
            def wrapper(*arguments): return -function(*arguments)
            return wrapper

        class Scale:
            def __init__(self, by): self.by = by
            def apply(self, image, row): return image * self.by

        prep.OFFSET = 30
        given = dict(
            main=main, partial=functools.partial(main, extra=1), decorated=decorate(main),
            method=Scale(4).apply, imported=prep.plain, clip=lambda a, b: CLAHE.getClipLimit(),
            **{name: name for name in sys.argv[2:]},
        )
        functions = {name: UserFunction.of("transform", each) for name, each in given.items()}
        with open(sys.argv[1], "wb") as file:
            pickle.dump(functions, file)
    """,
}
WORKER = """
import json, pickle, sys
from shardmill.model.functions import own_frames
functions = pickle.load(open("functions.pickle", "rb"))
assert not {"cv2", "numpy", "prep"} & sys.modules.keys()
results = {}
for name, function in functions.items():
    try:
        results[name] = function(5, None)
    except Exception as error:
        results[name] = own_frames(error.with_traceback(error.__traceback__.tb_next))
print(json.dumps(results))
"""
RAMP = np.arange(64, dtype="uint8").reshape(8, 8)
FROM_SCRIPT = {
    "main": 65,
    "partial": 66,
    "decorated": -65,
    "method": 20,
    "imported": 1040,
    "clip": 40,
}
NAMED = {
    "prep.py:plain": 1030,
    "prep:plain": 1030,
    "prep.py:lazy": 15,
    "prep.py:cached": 6,
    "prep.py:stateful": True,
    "prep.py:adder": 12,
    "kit/relative.py:f": 15,
    "kit.relative:f": 15,
    "contrast.py:clahe": 3 * int(cv2.createCLAHE(40, (2, 2)).apply(RAMP).sum()),
    "contrast.py:step": True,
    "plugin.py:f": "PNG",
    "operator:is_not": True,
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    project, worker = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("worker")
    write(project, PROJECT)
    command = [sys.executable, "script.py", worker / "functions.pickle", *NAMED, "prep.py:broken"]
    subprocess.run(command, cwd=project, env=os.environ | {"OFFSET": "20"}, check=True)
    shutil.rmtree(project)
    return json.loads(subprocess.check_output([sys.executable, "-P", "-c", WORKER], cwd=worker))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def of(given):
    return UserFunction.of("transform", given)


def notebook(source):
    namespace = {"__name__": "__main__"}
    exec(textwrap.dedent(source), namespace)
    return namespace


@pytest.mark.parametrize(("name", "expected"), (FROM_SCRIPT | NAMED).items())
def test_a_function_runs_on_a_worker_without_the_users_files(results, name, expected):
    assert results[name] == expected


def test_a_fault_on_a_worker_shows_the_users_lines_and_no_others(results):
    lines = results["prep.py:broken"].splitlines()
    assert all(line.startswith("  ") for line in lines)
    assert [line.strip().rpartition(os.sep)[2].partition(":")[0] for line in lines] == [
        'prep.py", line 31, in broken',
        'return json.loads("{")',
        "json.decoder.JSONDecodeError",
        "That led to",
        'prep.py", line 33, in broken',
        'raise KeyError("no\\nTraceback") from error',
        "KeyError",
    ]


def test_every_line_of_an_error_is_indented_and_a_cycle_of_causes_ends():
    error = ValueError("one\n\nTraceback")
    error.__cause__ = error
    assert own_frames(error) == "  ValueError: one\n  \n  Traceback"


@pytest.mark.parametrize("top", ["", "import cv2\nC = cv2.createCLAHE()\n"])
def test_each_version_of_a_file_keeps_its_own_code(folder, top):
    source = f"C = 0\n{top}def f(a, b):\n  import late\n  return C is None or late.N"
    versions = []
    for number in "12":
        write(folder, {"prep.py": source, "late.py": f"N = {number}"})
        versions.append(cloudpickle.loads(cloudpickle.dumps(of("prep.py:f"))))
    write(folder, {"prep.py": "", "late.py": ""})
    assert [each(0, 0) for each in versions * 2] == [1, 2, 1, 2]
    assert not {"prep", "late"} & sys.modules.keys()
    assert str(folder) not in sys.path


def test_a_call_leaves_a_notebook_as_it_was():
    cells = notebook("""
        GAIN = 1
        class Count:
            calls = 0
            def __call__(self, image, row):
                self.calls += 1
                return self.calls * GAIN
        count = Count()
    """)
    first = of(cells["count"])
    assert [first(0, 0), first(0, 0)] == [1, 2]
    assert of(cells["count"]) == first
    cells["GAIN"] = 5
    assert of(cells["count"])(0, 0) == 5


def test_threads_share_one_load(folder):
    source = "import os\nos.mkdir(str(len(os.listdir())))\ndef f(a, b): return a"
    write(folder, {"prep.py": source})
    function = of("prep.py:f")
    copies = [pickle.loads(pickle.dumps(function)) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda each: each(1, 2), copies)) == [1] * 8
    assert sorted(os.listdir()) == ["1", "2", "prep.py"]


@pytest.mark.parametrize(
    ("head", "encoding"), [("", "utf-8-sig"), ("# coding: latin-1\r\n", "latin-1")]
)
def test_a_file_as_editors_save_it(folder, head, encoding):
    source = "G = (x for x in 'é')\ndef f(a, b):\n    raise ValueError('é', next(G))\n"
    (folder / "saved.py").write_bytes((head + source.replace("\n", "\r\n")).encode(encoding))
    (folder / "clean.py").write_bytes(source.encode())
    function = of("saved.py:f")
    assert function.identity == of("clean.py:f").identity
    with pytest.raises(ValueError, match="'é', 'é'") as caught:
        function(0, 0)
    assert "    raise ValueError('é', next(G))\n" in own_frames(caught.value)


def test_the_users_files_shadow_no_library(folder):
    source = "import colorsys\ndef f(a, b): return colorsys.ONE_THIRD"
    write(folder, {"colorsys.py": source})
    assert of("colorsys.py:f")(0, 0) == 1 / 3


def test_names_hold_no_paths(folder):
    write(folder, {"prep.py": "def f(a, b): pass"})
    assert of(f"{folder}/prep.py:f").name == "prep.py:f"
    assert of(lambda image, row: image).name == "<lambda>"


@pytest.mark.parametrize(
    ("given", "source", "expected"),
    [
        ("prep.py", "", "write FILE.py:NAME"),
        ("perp.py:f", "", "no file perp.py. Did you mean 'prep.py'"),
        ("perp:f", "", "no module 'perp'"),
        ("prep.py:clahe", "def clahe2(a, b): pass", "no 'clahe'. Did you mean 'clahe2'"),
        ("prep.py:f", "f = 3", "of type int"),
        ("prep.py:f", "def f(image): pass", r"takes \(image\), but is called as f\(image, row\)"),
        ("prep.py:f", "\ndef f(:", r"line 2\n.*def f\(:\n.*\n  SyntaxError"),
        ("prep.py:f", "x = 1 / 0", r'imported.\n  File ".*prep.py", line 1.*\n    x = 1 / 0\n  Z'),
        ("prep:f", "import absent_library", "No module named 'absent_library'"),
        ("prep.py:f", "raise SystemExit(2)", "__main__"),
    ],
)
def test_a_function_that_cannot_be_used_is_refused(folder, given, source, expected):
    write(folder, {"prep.py": source})
    with pytest.raises(UsageError, match=expected) as caught:
        of(given)
    assert str(caught.value).startswith(f"--transform {given}")


def test_a_notebooks_value_that_cannot_be_carried_is_named():
    cells = notebook("import cv2\nEQUALIZER = cv2.createCLAHE()\nf = lambda a, b: EQUALIZER")
    with pytest.raises(UsageError, match=r"EQUALIZER, a cv2\.CLAHE\. Make it inside the function"):
        of(cells["f"])


@pytest.mark.parametrize(
    "source", ["import rare\ndef f(a, b): return rare.N", "def f(a, b): import rare"]
)
def test_a_library_that_a_worker_lacks_is_named(folder, monkeypatch, source):
    write(folder, {"prep.py": source, "site-packages/rare.py": "N = 1"})
    with monkeypatch.context() as patch:
        patch.syspath_prepend(folder / "site-packages")
        function = of("prep.py:f")
    sys.modules.pop("rare", None)
    with pytest.raises(DataError, match=r"(?s)prep.py:f needs rare.*--requirements_file"):
        function(0, 0)


def test_a_worker_that_would_run_other_values_refuses(folder, monkeypatch):
    write(folder, PROJECT)
    monkeypatch.setenv("CLIP", "3")
    function = of("contrast.py:clahe")
    monkeypatch.delenv("CLIP")
    with pytest.raises(DataError, match="got another CLAHE, CLIP"):
        function(0, 0)
