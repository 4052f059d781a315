"""Runs the examples in the docs, and checks their output, their commands and their links."""

import re
from itertools import takewhile

import pytest

from shardmill.launch import cli, spec_flags
from shardmill.pipelines.runners.beam_options import check_flags

from support.documents import PAGES, blocks, commands, lay_out_files, run_page, steady
from support.public_data import ROOT


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    lay_out_files(folder := tmp_path_factory.mktemp("samples"))
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if {"console", "sh", "python"} & dict(blocks(p)).keys()], ids=name_of
)
def test_the_examples_run_and_print_what_is_shown(page, samples, tmp_path):
    for example in run_page(page, samples, tmp_path / "samples"):
        assert steady(example.actual) == steady(example.shown), "make docs records the output"


def test_a_wrong_count_in_a_page_is_noticed_and_another_time_is_not(samples, tmp_path):
    (page := tmp_path / "page.md").write_text(
        "```console\n$ echo 12 records in 1.5 s\n12 records in 20.1 s\n```\n"
        "```python\nprint(12)\n```\n```output\n13\n```\n"
    )
    examples = run_page(page, samples, tmp_path / "samples")
    assert [example.is_current for example in examples] == [True, False]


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


@pytest.mark.parametrize("page", [*PAGES, ROOT / "benchmarks/README.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name_of(page) for page in PAGES[1:] if f"({name_of(page)})" not in readme] == []


def test_every_flag_is_explained_outside_the_list_of_options(capsys):
    with pytest.raises(SystemExit):
        cli.main(["build", "--help-all"])
    flags = set(re.findall(r"^  (--[a-z0-9-]+)", capsys.readouterr().out, re.MULTILINE))
    text = "\n".join(page.read_text() for page in PAGES if page.name != "command-line.md")
    assert len(flags) > 60
    assert {flag for flag in flags if not re.search(rf"{flag}(?![\w-])", text)} == set()
