"""Runs a release's examples, unchanged."""

import contextlib
import io
import runpy
import sys

import pytest
from compatibility.recordings import INPUTS

from support import builds


def runnable(examples):
    files = [*examples.glob("*.py"), *examples.glob("*.yaml")]
    return sorted(file.name for file in files if file.name != "sample_images.py")


def run(example, folder):
    """Returns the lines that a script prints, or the shards that a spec file makes."""
    if example.suffix == ".yaml":
        outcome = builds.shardmill("build", INPUTS / "photos", folder, "--spec", example)
        assert outcome.status == 0, outcome.err
        shards = builds.description(folder)["splits"]["train"]["shards"]
        return [f"{shard['file']} {shard['crc32']}" for shard in shards]
    printed = io.StringIO()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(printed):
        patch.syspath_prepend(example.parent)
        patch.setattr(sys, "argv", [example.name, str(folder)])
        # Today's examples have a module of this name too, and neither may stand in for the other.
        patch.delitem(sys.modules, "sample_images", raising=False)
        try:
            runpy.run_path(str(example), run_name="__main__")
        finally:
            sys.modules.pop("sample_images", None)
    return printed.getvalue().replace(str(folder), "FOLDER").splitlines()
