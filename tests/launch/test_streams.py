"""Standard output and error that are closed, full, or a pipe that nobody reads."""

import contextlib
import json
import os
import subprocess

import pytest

from shardmill.launch import cli

from support.builds import COMMAND, IN_PROCESS, build
from support.photos import class_folders


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("streams")
    build(class_folders(root / "source", 4), root / "out")
    return root / "out"


@contextlib.contextmanager
def spoiled(how):
    """Yields a stream as Python gives it for such a descriptor."""
    if how == "closed":
        yield None
        return
    reader, writer = os.pipe()
    os.close(reader)
    # Closing flushes, as Python's exit does, and must not fail either.
    with open(writer, "w") as pipe, open("/dev/full", "w") as full:
        yield pipe if how == "broken" else full


@pytest.mark.parametrize(("how", "status"), [("closed", 0), ("broken", 141), ("full", 1)])
@pytest.mark.parametrize("command", ["inspect", "verify"])
def test_a_result_that_cannot_be_printed(command, how, status, dataset, capsys):
    with spoiled(how) as stream, contextlib.redirect_stdout(stream):
        assert cli.main([command, str(dataset), "--json"]) == status
    said = capsys.readouterr().err
    assert "Standard output: No space left" in said if how == "full" else not said


@pytest.mark.parametrize("how", ["closed", "broken", "full"])
def test_a_failure_keeps_its_status_with_no_stream_at_all(how):
    with (
        spoiled(how) as stream,
        contextlib.redirect_stdout(stream),
        contextlib.redirect_stderr(stream),
    ):
        assert cli.main(["build", "--json"]) == 2


@pytest.mark.parametrize("how", ["closed", "broken", "full"])
def test_a_build_needs_no_audience(how, dataset, tmp_path, capsys):
    words = ["build", str(dataset.parent / "source"), str(tmp_path), "--json", *IN_PROCESS]
    with spoiled(how) as stream, contextlib.redirect_stderr(stream):
        assert cli.main(words) == 0
    assert json.loads(capsys.readouterr().out)["records"] == 4


def test_help_on_a_full_disk_is_one_message():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "--help"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
