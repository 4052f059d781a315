"""Messages as a Python caller gets them."""

import argparse
import pickle

import pytest

from shardmill import DataError, Reject
from shardmill.commit.job import Job
from shardmill.errors import BadRowError, keeping_flags
from shardmill.launch.commands import build as command
from shardmill.pipelines import build
from shardmill.sources.containers.saved_names import naming_the_source
from shardmill.spec.arguments import as_arguments, keyword_defaults, naming_arguments


def translated(message, *given):
    return as_arguments(message, keyword_defaults(build), given)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give --overwrite, or --sync.", "Give overwrite=True, or sync=True."),
        ("Build with --no-gzip.", "Build with gzip=False."),
        ("give --max-rejects 3 to go on", "give max_rejects=3 to go on"),
        ("--max-removed allows 2. Give --max-removed 7.5%.",
         'max_removed allows 2. Give max_removed="7.5%".'),
        ("--fit stretch, shorter or longer", 'fit="stretch", "shorter" or "longer"'),
        ("--resize 9x4 with --fit pad moves it", 'resize="9x4" with fit="pad" moves it'),
        ("--depth 16 or --depth float", 'depth=16 or depth="float"'),
        ("Give --preset detection; or a --preset.",
         'Give Spec.from_preset("detection"); or a preset.'),
        ("give --label-type none --columns 7.", 'give label_type="none", columns="7".'),
        ("""give --group 'Bob'"'"'s id'.""", """give group="Bob's id"."""),
        ("give --images /a --images '/b c'.", 'give images=["/a", "/b c"].'),
        ("give --split-column part; if not", 'give split_column="part"; if not'),
        ("which --label-column names.", "which label_column names."),
        ("give --classes a map, as --header has", "give `classes` a map, as `header` has"),
        ("Give it as SOURCE, with --source test=/t.",
         'Give it as `source`, with Spec(source="test=/t").'),
        ("The images' folder is in OUT. It's --strict.",
         "The images' folder is in `out`. It's strict=True."),
        ("--transform clahe failed on row 1 (a --strict b).\n  OSError: --fit pad\nUse --fit.",
         "transform=clahe failed on row 1 (a --strict b).\n  OSError: --fit pad\nUse `fit`."),
        ("Bad:\n  row 1: a --fit b: bad_mask: give --depth 16",
         "Bad:\n  row 1: a --fit b: bad_mask: give depth=16"),
    ],
)  # fmt: skip
def test_flags_become_arguments(message, expected):
    assert translated(message) == translated(expected) == expected


@pytest.mark.parametrize(
    "message",
    [
        "There is no folder /data/--overwrite, nor /data/OUT or OUT.csv in SOURCE/a.",
        "The labels '--strict', 'in OUT', \"it's --fit pad\" are unknown.",
        "No such class. The choices are: --strict, IN, OUT.",
        "The splits are IN, OUT.",
        "Bad:\n  row 3: a.png: transform: my --resize 3 failed",
        "Run shardmill plan a.csv --resize 8 to see.",
        "Give --runner, --job_endpoint=HOST:PORT or --workers=2, as tar's --dereference does.",
    ],
)
def test_other_text_stays(message):
    assert translated(message) == message


def test_a_path_with_spaces_stays_if_it_was_given_or_is_there(tmp_path):
    (tmp_path / "old --strict run").mkdir()
    for folder, given in ((tmp_path / "old --strict run", ()), ("s3://b/to OUT x", ["b/to OUT x"])):
        said = translated(f"{folder}/a.csv differs. Give --append.", *given)
        assert said == f"{folder}/a.csv differs. Give append=True."


@pytest.mark.parametrize("taker", [build, Job])
def test_every_flag_of_the_command_is_known(taker):
    command.add_arguments(parser := argparse.ArgumentParser(add_help=False))
    flags = list(parser._option_string_actions)
    assert "--max-rejects" in flags
    assert [f for f in flags if "--" in as_arguments(f"Give {f}.", keyword_defaults(taker))] == []


def test_an_error_stays_itself_and_the_command_line_keeps_its_flags():
    def raised(error):
        with pytest.raises(type(error)) as caught, naming_arguments():
            raise error
        assert caught.value is error
        return str(pickle.loads(pickle.dumps(error)))

    assert raised(BadRowError("bad_mask", "give --depth 16")) == "bad_mask: give depth=16"
    assert raised(Reject("my --depth 16")) == "my --depth 16"
    with keeping_flags():
        assert raised(BadRowError("bad_mask", "give --depth 16")) == "bad_mask: give --depth 16"


@pytest.mark.parametrize("out", ["/my data/out", "gs://bucket/out"])
def test_a_saved_source_is_called_by_its_argument_unless_the_file_is_at_fault(out):
    saved = f"{out}/.shardmill/local-0a/source/table.parquet"
    assert naming_the_source(f"/a.png is in {saved}#2.") == "/a.png is in `source`#2."
    full = str(DataError.from_os_error(OSError(28, "No space left on device", saved)))
    assert naming_the_source(full).startswith(f"{saved}: No space")
