"""The `shardmill` command. A command imports what it needs only when it runs."""

import argparse
import atexit
import contextlib
import gc
import json
import mmap
import re
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from shardmill import stalls
from shardmill.errors import DataError, ShardmillError, UsageError, keeping_flags
from shardmill.launch.libraries import prepare_for
from shardmill.launch.streams import guarded_streams
from shardmill.launch.terminal import say, saying_warnings
from shardmill.pipelines.descriptors import fill_standard_descriptors
from shardmill.pipelines.runners.supervisor import head_start
from shardmill.shortages import shortage_behind

# Held while a command runs, so that there is room to say that memory ran out.
_SPARE_BYTES = 4 << 20
_BUILD_MODULE, _READ_MODULE = "shardmill.pipelines.launching", "shardmill.format.published"
_NO_ENGINE = ("--runner", "--direct_running_mode", "--help", "-h")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Python before 3.14 takes the value in `--range -1000,400` for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def make_parser() -> argparse.ArgumentParser:
    # Here, so that `main` can report an import that runs out of memory.
    from importlib import metadata

    from shardmill.launch.commands import build, export, inspect, plan, report, verify

    parser = _Parser(
        prog="shardmill",
        description="Turn images and NumPy arrays into sharded TFRecord datasets.",
        epilog="Exit status: 0 done; 1 the data or the run is at fault; 2 the command or spec is.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=metadata.version("shardmill"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (build, plan, inspect, verify, report, export):
        summary = module.__doc__ or ""
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(run=module.run, parser=command, facts={})
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    fill_standard_descriptors()
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        # The process is ours, and its objects need not be searched for cycles as it ends.
        atexit.register(gc.freeze)
    with guarded_streams() as out, saying_warnings(), keeping_flags():
        try:
            status = _run(words, starts_engine=argv is None and _is_local_build(words))
        except SystemExit:  # after --help or --version
            out.flush()
            if out.fault is None:
                raise
            status = 0
        out.flush()
        if isinstance(out.fault, BrokenPipeError):
            # The reader, such as `head`, has seen enough.
            return status or 128 + signal.SIGPIPE
        if out.fault:
            say(
                f"error: Standard output: {out.fault.strerror}. The command has run, but what it "
                "printed is lost. Send the output elsewhere."
            )
            return status or 1
        return status


def _is_local_build(words: list[str]) -> bool:
    """A guess, since the parser is slow to load. A wrong one costs only time."""
    return words[:1] == ["build"] and not any(word.startswith(_NO_ENGINE) for word in words)


def _run(words: list[str], *, starts_engine: bool) -> int:
    started, arguments = time.monotonic(), argparse.Namespace(facts={})
    failure: BaseException
    try:
        with (
            mmap.mmap(-1, _SPARE_BYTES, mmap.MAP_PRIVATE),
            head_start() if starts_engine else contextlib.nullcontext(),
        ):
            arguments, unknown = make_parser().parse_known_args(words)
            builds = hasattr(arguments, "beam_options")
            if unknown and not builds:
                arguments.parser.error(f"unknown argument {unknown[0].partition('=')[0]}")
            arguments.beam_options = unknown
            prepare_for(_BUILD_MODULE if builds else _READ_MODULE)
            with stalls.watching_files():
                status: int = arguments.run(arguments)
        return status
    except KeyboardInterrupt:
        failure, status = DataError("Interrupted. Finished work is kept."), 128 + signal.SIGINT
    except ShardmillError as error:
        failure, status = error, error.exit_status
    except OSError as error:
        failure, status = shortage_behind(error) or DataError.from_os_error(error), 1
    except Exception as error:
        if not (shortage := shortage_behind(error)):
            _report_failure(words, arguments, repr(error), started)
            raise
        failure, status = shortage, 1
    say(f"error: {failure}")
    _report_failure(words, arguments, str(failure), started)
    return status


def _report_failure(
    words: list[str], arguments: argparse.Namespace, error: str, started: float
) -> None:
    if "--json" in words:
        seconds = round(time.monotonic() - started, 2)
        print(
            json.dumps(arguments.facts | {"status": "failed", "error": error, "seconds": seconds})
        )
