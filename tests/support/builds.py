"""Runs shardmill as users do, and looks at what it wrote without its help."""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from shardmill import Spec, pipelines
from shardmill.launch import cli

# The real graph on Beam's engine, but in this process: no engine has to start.
IN_PROCESS = ["--runner=FnApiRunner", "--direct_running_mode=in_memory"]
COMMAND = [sys.executable, "-m", "shardmill.launch"]

_RUN_KEYS = ("overwrite", "append", "sync", "max_rejects", "max_removed", "strict", "on_progress")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def build(source, out, spec=None, **keys):
    """`pipelines.build`, in this process. Takes spec keys and run options alike."""
    options = {key: keys.pop(key) for key in _RUN_KEYS if key in keys}
    return pipelines.build(source, out, spec or Spec(**keys), beam_options=IN_PROCESS, **options)


def shardmill(*words):
    """The command line, in this process."""
    words = [str(word) for word in words] + (IN_PROCESS if words[0] == "build" else [])
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = cli.main(words)
    return Outcome(status, out.getvalue(), err.getvalue())


def shardmill_process(*words, **popen):
    """The command line in a process of its own, with real workers."""
    command = [*COMMAND, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **popen)
    return Outcome(done.returncode, done.stdout, done.stderr)


def description(out):
    return json.loads((Path(out) / "dataset.json").read_text())


def shard_files(out, split=None):
    splits = description(out)["splits"]
    chosen = [splits[split]] if split else splits.values()
    return [Path(out) / shard["file"] for each in chosen for shard in each["shards"]]


def shard_bytes(out):
    return {str(path.relative_to(out)): path.read_bytes() for path in shard_files(out)}


def tree(folder):
    """Every file below a folder, with its bytes."""
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def records_table(out):
    return pq.read_table(Path(out) / "records").to_pylist()
