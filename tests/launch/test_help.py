"""--help and --help-all."""

import re

import pytest

from shardmill.launch import cli
from shardmill.spec.options import COMMON, keys_with

COMMANDS = cli.make_parser().commands


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("NO_COLOR", "1")

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            cli.main(words)
        assert stop.value.code == 0
        return capsys.readouterr().out

    return run


def flags_in(text):
    names = re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE)
    return set(re.findall(r"(?<!\S)--?[\w-]+", " ".join(names)))


@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_is_short_and_has_an_example_of_its_command(printed, words):
    lines = printed(*words, "--help").splitlines()
    assert len(lines) < 55
    assert max(map(len, lines)) <= 80
    assert any(line.startswith(" ".join(["  shardmill", *words])) for line in lines)


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("build", {"--max-rejects", "--overwrite", "--append", "--sync"}),
        ("plan", {"--print-spec", "--against"}),
    ],
)
def test_help_has_the_common_options_and_help_all_has_every_one(printed, name, own):
    short = printed(name, "--help")
    common = {"--" + key.replace("_", "-") for key in keys_with(COMMON)}
    assert flags_in(short) == common | own | {"--preset"}
    assert short.count(f"\n  shardmill {name} ") == 3
    assert f"shardmill {name} --help-all" in short
    assert flags_in(printed(name, "--help-all")) == set(COMMANDS[name]._option_string_actions)


@pytest.mark.parametrize("name", ["inspect", "verify", "report", "export"])
def test_a_command_with_few_options_shows_them_all(printed, name):
    assert flags_in(printed(name, "--help")) == set(COMMANDS[name]._option_string_actions)


@pytest.mark.parametrize(
    ("last", "starts"), [("out", True), ("-h", False), ("--help", False), ("--help-all", False)]
)
def test_help_starts_no_engine(last, starts):
    assert cli._is_local_build(["build", "photos", last]) is starts


def test_the_bare_command_prints_its_help(printed):
    assert printed() == printed("--help")


@pytest.mark.parametrize(
    ("words", "stray"),
    [
        ("build a.tar b.tar out", "out"),
        ("build photos out --resize 64 48", "48"),
        ("plan a.tar b.tar", "b.tar"),
    ],
)
def test_a_stray_argument_is_not_called_an_option(words, stray, capsys):
    assert cli.main(words.split()) == 2
    assert f"{stray!r} is one too many. Put a glob in quotes" in capsys.readouterr().err
