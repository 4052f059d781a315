"""Runs the docs' `sh` and `python` blocks, in order, among small look-alike files.

A plain block needs something that only a user has, such as a cluster. Its commands are parsed.
A block that starts with a comment such as `# prep.py` is saved under that name.
"""

import re
from itertools import takewhile

import pytest

from shardmill.launch import cli, spec_flags
from shardmill.pipelines import building
from shardmill.pipelines.runners import choose_runner
from shardmill.pipelines.runners.beam_options import check_flags

from support.builds import IN_PROCESS
from support.documents import OTHER_FRAMEWORKS, blocks, commands, lay_out_files, run_commands
from support.public_data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if {"sh", "python"} & dict(blocks(p)).keys()],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    lay_out_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(building, "choose_runner", lambda *_: choose_runner(IN_PROCESS, None))
    names = {}
    for language, block in blocks(page):
        if language == "sh":
            run_commands(block)
        elif file := re.match(r"# (\w+\.(py|yaml))\n", block):
            (tmp_path / file[1]).write_text(block)
        elif language == "python" and not OTHER_FRAMEWORKS.search(block):
            exec(block, names)


def test_every_documented_command_parses():
    found = [
        words[1:]
        for page in PAGES
        for language, block in blocks(page)
        if not language and "shardmill " in block
        for words in commands(block)
        if words[:1] == ["shardmill"]
    ]
    assert found
    for words in found:
        arguments, unknown = cli.make_parser().parse_known_args(takewhile("|".__ne__, words))
        check_flags(unknown)
        if words[0] in ("build", "plan") and not arguments.spec:
            spec_flags.spec_from(arguments)


@every_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_page_and_flag_is_mentioned(capsys):
    with pytest.raises(SystemExit):
        cli.main(["build", "--help"])
    flags = set(re.findall(r"^  (--[a-z0-9-]+)", capsys.readouterr().out, re.MULTILINE))
    text = "\n".join(page.read_text() for page in PAGES)
    assert {flag for flag in flags if not re.search(rf"{flag}(?![\w-])", text)} == set()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text] == []
