"""Records what a release does, in releases/VERSION. Never edit or redo an earlier recording.

For a new release, add what it introduced to the lists in interface.py and datasets.py, install a
checkout of it with its dev extra in an environment of its own, and run this from tests/:

    CHECKOUT/.venv/bin/python -m compatibility.record CHECKOUT
"""

import json
import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from compatibility import datasets, example_runs, interface, objects
from compatibility.recordings import RELEASES

import shardmill

_WIDTH = 100


def main(checkout, scratch):
    if not Path(shardmill.__file__).is_relative_to(checkout):
        sys.exit(f"This Python has {shardmill.__file__}. Use the one that has {checkout}.")
    release = RELEASES / metadata.version("shardmill")
    examples = release / "examples"
    release.mkdir(parents=True)
    shutil.copytree(checkout / "examples", examples, ignore=shutil.ignore_patterns("__pycache__"))

    def fresh():
        return Path(tempfile.mkdtemp(dir=scratch))

    def save(name, facts):
        (release / f"{name}.json").write_text(_json(facts) + "\n")

    save("interface", interface.describe())
    save("objects", objects.describe(fresh()))
    cases = [*datasets.COMMANDS, *datasets.PROGRAMS]
    save("datasets", {case: datasets.describe(case, fresh()) for case in cases})
    names = example_runs.runnable(examples)
    save("examples", {name: example_runs.run(examples / name, fresh()) for name in names})


def _json(value, indent=""):
    """JSON with a line for each fact, where `json.dumps` would take one for each value."""
    text = json.dumps(value)
    if not isinstance(value, dict) or len(indent + text) <= _WIDTH:
        return text
    inner = indent + " "
    lines = [f"{inner}{json.dumps(key)}: {_json(each, inner)}" for key, each in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), folder)
