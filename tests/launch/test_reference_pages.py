"""The reference pages that docs/generate.py writes."""

import ast
import importlib
import inspect
import re
import runpy

import pytest

from shardmill.launch import cli
from shardmill.pipelines import BuildResult, Progress

from support.public_data import ROOT


@pytest.fixture(scope="module")
def pages():
    generated = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    return {path.name: text for path, text in generated.items()}


@pytest.mark.parametrize("name", ["command-line.md", "python.md"])
def test_the_page_is_up_to_date(pages, name):
    written = (ROOT / "docs/reference" / name).read_text()
    assert written == pages[name], "Run `make docs`, or `python docs/generate.py`, and commit it."


def test_every_flag_has_a_row(pages):
    commands = cli.make_parser()._get_positional_actions()[0].choices.values()
    flags = {flag for command in commands for flag in command._option_string_actions}
    names = " ".join(re.findall(r"^\| `(.*?)` \|", pages["command-line.md"], re.MULTILINE))
    assert flags - set(re.findall(r"--[\w-]+", names)) == {"-h", "--help", "--help-all"}


@pytest.mark.parametrize("name", ["shardmill", "shardmill.pipelines", "shardmill.transforms"])
def test_every_public_name_has_a_section(pages, name):
    for public in importlib.import_module(name).__all__:
        assert f"\n### {public}\n" in pages["python.md"]


def test_every_argument_is_described(pages):
    checked = 0
    for section in re.split(r"\n#{3,4} ", pages["python.md"]):
        if found := re.search(r"```py\n(.*?def .*?)```", section, re.DOTALL):
            [function] = (
                n for n in ast.walk(ast.parse(found[1])) if isinstance(n, ast.FunctionDef)
            )
            taken = {n.arg for n in ast.walk(function) if isinstance(n, ast.arg)} - {"self", "cls"}
            listed = section.partition("**Arguments:**\n\n")[2].partition("\n\n")[0]
            described = re.findall(r"\w+", " ".join(re.findall(r"^- (.*?):", listed, re.MULTILINE)))
            assert set(described) == taken, section.partition("\n")[0]
            checked += 1
    assert checked > 25


def test_every_field_of_a_result_is_described(pages):
    for result in (BuildResult, Progress):
        section = pages["python.md"].split(f"\n### {result.__name__}\n")[1].split("\n#")[0]
        described = re.findall(r"^- `(\w+)`:", section, re.MULTILINE)
        assert sorted(described) == sorted(inspect.signature(result).parameters)
