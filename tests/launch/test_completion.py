"""The script of --completion, in a real bash."""

import shlex
import subprocess

import pytest

from support.builds import COMMAND

# Calls the function that the script has registered, as bash does when Tab is pressed.
PRESS_TAB = """
source "$1"; shift
COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
$(complete -p shardmill | sed -E 's/.*-F ([^ ]+).*/\\1/')
printf '%s\\n' "${COMPREPLY[@]}"
"""


def script_for(shell):
    return subprocess.check_output([*COMMAND, "--completion", shell], text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("completion")
    (root / "script").write_text(script_for("bash"))
    (root / "train_images").mkdir()
    (root / "train.csv").touch()
    (root / "my table.csv").touch()
    return root


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("''", ["build", "export", "inspect", "plan", "report", "verify"]),
        ("in", ["inspect"]),
        ("--completion ''", ["bash", "zsh"]),
        ("build a b --res", ["--resize"]),
        ("build a b --near", ["--near-duplicates"]),
        ("build a b --no-g", ["--no-gzip"]),
        ("build a b --fit s", ["shorter", "stretch"]),
        ("build a b --gzip --preset k", ["kaggle", "keypoints"]),
        ("plan a --box-format rel_x", ["rel_xywh", "rel_xyxy"]),
        ("plan a --channels ''", ["1", "3", "4", "all"]),
        ("export ''", ["index", "tfds"]),
        ("build tr", ["train.csv", "train_images"]),
        ("build my", ["my table.csv"]),
        ("build train.csv tr", ["train_images"]),
        ("build a b --images tr", ["train_images"]),
        ("build a b --classes tr", ["train.csv", "train_images"]),
        ("verify a tr", ["train.csv", "train_images"]),
        ("build a b --resize tr", []),
    ],
)
def test_bash_completes(folder, typed, expected):
    command = ["bash", "-c", PRESS_TAB, "bash", "./script", "shardmill", *shlex.split(typed)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    assert (sorted(filter(None, done.stdout.splitlines())), done.stderr) == (expected, "")


def test_zsh_gets_a_script_with_the_choices():
    script = script_for("zsh")
    assert script.startswith("#compdef shardmill")
    assert "(crop pad stretch shorter longer)" in script
