"""Runs the examples in the docs among the sample data, and compares what they print.

CONTRIBUTING.md says what each kind of block means.
"""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from shardmill.launch import cli
from shardmill.pipelines import building
from shardmill.pipelines.runners import choose_runner

from support.builds import IN_PROCESS
from support.photos import draw, write_image
from support.public_data import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A block that imports one of these is left to tests/interop.
OTHER_FRAMEWORKS = re.compile(r"^(import|from) (grain|torch|tensorflow_datasets|tfrecord)", re.M)

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_PROMPT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
_SHELL_SYNTAX = re.compile(r"[|>&;$]")
# On a terminal these lines are one bar.
_PROGRESS = re.compile(r"^[\d,]+ of [\d,]+ rows(, .* s left)?\n", re.MULTILINE)
# What differs by machine or by codec.
_UNSTEADY = re.compile(
    r"""~?[\d.,]+\ (s|[kMG]?B)\b          # times and sizes
    | "(seconds|bytes)":\ [\d.]+
    | \d{4}-\d\d-\d\dT[\d:.+Z]+           # dates
    | \b[0-9a-f]{12,}\b                   # digests
    | accuracy:\ ([89]\d|100)%            # that of a model which has learned
    """,
    re.VERBOSE,
)
_SHOWN_FOLDER = "/home/you/samples"


class Example(NamedTuple):
    """Where a block's text lies in its page, and the text that running it gave."""

    span: tuple[int, int]
    shown: str
    actual: str

    @property
    def is_current(self):
        return steady(self.shown) == steady(self.actual)


def blocks(page):
    return _BLOCK.findall(page.read_text())


def commands(block):
    return [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]


def steady(text):
    """The lines, without what varies and without the padding of columns."""
    return [" ".join(line.split()) for line in _UNSTEADY.sub("_", text).splitlines()]


def lay_out_files(folder):
    """The sample data that readers have, and a few files that only the reference pages name."""
    subprocess.run([sys.executable, ROOT / "examples/samples.py", folder], check=True)
    write_image(folder / "img_align_celeba/000001.jpg", draw(2, 178, 218))
    files = {
        "list_attr_celeba.txt": "1\nBangs Young\n000001.jpg -1  1\n",
        "list_eval_partition.txt": "000001.jpg 0\n",
        "wheat.csv": 'image_id,bbox\n000,"[4, 3, 10, 12]"\n',
        "ships.csv": "ImageId,EncodedPixels\n000.jpg,5 10 235 10\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)


def run_page(page, samples, folder, *, in_process=True):
    """Runs its blocks in a copy of the samples, and gives those that show output."""
    shutil.copytree(samples, folder)
    names, printed, examples = {"__name__": "example"}, "", []
    with contextlib.chdir(folder), _builds_in_this_process():
        for match in _BLOCK.finditer(page.read_text()):
            language, block = match.groups()
            if file := re.match(r"# (\w+\.(py|yaml))\n", block):
                Path(file[1]).write_text(block)
            elif language == "sh":
                run_commands(block)
            elif language == "console":
                transcript = "".join(
                    f"$ {line}\n{_run(line, in_process)}" for line in _PROMPT.findall(block)
                )
                examples.append(Example(match.span(2), block, _as_shown(transcript)))
            elif language == "python" and not OTHER_FRAMEWORKS.search(block):
                with contextlib.redirect_stdout(out := io.StringIO()):
                    exec(block, names)
                printed = out.getvalue()
            elif language == "output":
                examples.append(Example(match.span(2), block, _as_shown(printed)))
    return examples


def run_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        _run(line, in_process=True)


def _run(line, in_process):
    """Gives both streams as a terminal would. A line that ends in `# fails` has to."""
    words = shlex.split(line.replace("\\\n", " "), comments=True)
    if in_process and words[0] == "shardmill" and not _SHELL_SYNTAX.search(line):
        out = io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(out):
            status = cli.main(words[1:] + IN_PROCESS * (words[1] == "build"))
        text = out.getvalue()
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1", "LC_ALL": "C.UTF-8"}
        done = subprocess.run(
            ["bash", "-c", f"exec 2>&1; {line}"], capture_output=True, text=True, env=environment
        )
        status, text = done.returncode, done.stdout
    assert bool(status) == line.endswith("# fails"), f"{line}\n{text}"
    return _PROGRESS.sub("", text)


def _as_shown(text):
    return text.replace(os.getcwd(), _SHOWN_FOLDER)


def _builds_in_this_process():
    return mock.patch.object(building, "choose_runner", lambda *_: choose_runner(IN_PROCESS, None))
