"""The local engine starts without some slow libraries, and anything in it may still use them."""

import os
import textwrap

import psutil
import pytest

from support.builds import shardmill_process
from support.photos import class_folders

# Runs `probe` once in each of the engine's processes in which `moment` comes to pass.
SITECUSTOMIZE = """
import os, sys

def hook(event, arguments):
    if ({moment}) and os.getpid() not in probed:
        probed.add(os.getpid())
        probe()
        open({note!r}, "a").close()

def probe():
{probe}

probed = set()
if "shardmill.pipelines.runners.engine" in sys.orig_argv:
    sys.addaudithook(hook)
"""
BEFORE_THE_WORKERS = "event == 'os.fork'"
IN_A_STAGE = "event == 'open' and str(arguments[0]).endswith('.jpg')"
AT_THE_COMMIT = "event in ('os.link', 'os.rename') and str(arguments[1]).endswith('dataset.json')"

USE_PANDAS = """
import pandas as pd, pyarrow as pa
frame = pd.DataFrame({"n": [1.0, float("nan")], "kind": pd.Categorical(["a", "b"])})
# These three ask Arrow's memory of pandas, where a conversion to pandas would try it again.
assert pa.array(frame["n"]).null_count == 1
assert pa.types.is_dictionary(pa.array(frame["kind"]).type)
assert isinstance(pa.scalar(1, pa.timestamp("ns")).as_py(), pd.Timestamp)
assert pa.table(frame).to_pandas().equals(frame)
"""
LET_ARROW_IMPORT_PANDAS = """
import pyarrow as pa
frame = pa.table({"n": [1.0, None]}).to_pandas()
assert pa.array(frame["n"]).null_count == 1
"""
USE_THE_OTHERS = """
import bson, pymongo
from apache_beam.io.filesystems import FileSystems
assert bson.decode(bson.encode({"n": pymongo.ASCENDING})) == {"n": 1}
assert FileSystems.join("gs://bucket", "a") == "gs://bucket/a"
assert FileSystems.join("s3://bucket", "a") == "s3://bucket/a"
"""


def build_with_probe(folder, moment, probe):
    note = folder / "probed"
    code = SITECUSTOMIZE.format(moment=moment, probe=textwrap.indent(probe, "    "), note=str(note))
    (folder / "sitecustomize.py").write_text(code)
    source, environment = class_folders(folder / "photos", 8), os.environ | {"PYTHONPATH": folder}
    flags = "--workers", 1, "--resize", 8, "--folds", 2
    outcome = shardmill_process("build", source, folder / "out", *flags, env=environment)
    assert outcome.status == 0, outcome.err
    assert note.exists()


@pytest.mark.parametrize(
    ("moment", "probe"),
    [
        pytest.param(BEFORE_THE_WORKERS, USE_PANDAS + USE_THE_OTHERS, id="engine"),
        pytest.param(IN_A_STAGE, USE_PANDAS + USE_THE_OTHERS, id="worker"),
        pytest.param(IN_A_STAGE, LET_ARROW_IMPORT_PANDAS, id="through Arrow"),
    ],
)
def test_hidden_libraries_work_once_the_engine_has_started(moment, probe, tmp_path):
    build_with_probe(tmp_path, moment, probe)


def test_an_ordinary_build_loads_none_of_them(tmp_path):
    """The one worker has all that the engine had loaded, and has run every stage."""
    slow = "pandas", "pymongo", "bson", "apache_beam.io.gcp", "apache_beam.io.aws.s3filesystem"
    probe = f"assert not (loaded := sys.modules.keys() & {slow}), loaded"
    build_with_probe(tmp_path, AT_THE_COMMIT, probe)


@pytest.mark.parametrize(("flag", "status"), [("--workers=1", 0), ("--folds=x", 2)])
def test_one_engine_starts_before_the_parser_loads_and_none_is_left(flag, status, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def hook(event, arguments):\n"
        "    if event == 'subprocess.Popen':\n"
        "        print('pydantic' in sys.modules)\n"
        "sys.addaudithook(hook)"
    )
    source, environment = class_folders(tmp_path / "photos", 4), {"PYTHONPATH": str(tmp_path)}
    outcome = shardmill_process(
        "build", source, tmp_path / "out", flag, env=os.environ | environment
    )
    assert (outcome.status, outcome.out) == (status, "False\n"), outcome.err
    running = (process.info["environ"] or {} for process in psutil.process_iter(["environ"]))
    assert not any(environment.items() <= each.items() for each in running)
