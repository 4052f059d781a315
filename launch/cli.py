"""The `shardmill` command. A command imports what it needs only when it runs."""

import argparse
import atexit
import contextlib
import gc
import json
import mmap
import signal
import sys
import time
from collections.abc import Sequence

from shardmill import stalls
from shardmill.errors import DataError, ShardmillError, keeping_flags
from shardmill.launch.libraries import prepare_for
from shardmill.launch.parsing import Parser, examples_text
from shardmill.launch.streams import guarded_streams
from shardmill.launch.terminal import say, saying_warnings
from shardmill.pipelines.descriptors import fill_standard_descriptors
from shardmill.pipelines.runners.supervisor import head_start
from shardmill.shortages import shortage_behind

# Held while a command runs, so that there is room to say that memory ran out.
_SPARE_BYTES = 4 << 20
_BUILD_MODULE, _READ_MODULE = "shardmill.pipelines.launching", "shardmill.format.published"
# As prefixes, so "--help" stands for --help-all too.
_NO_ENGINE = ("--runner", "--direct_running_mode", "--help", "-h")
_EXAMPLES = {
    "Build a dataset from photos/CLASS/*.jpg": "shardmill build photos out",
    "Look at the result": "shardmill inspect out",
}
EXIT_STATUSES = {
    0: "The command succeeded.",
    1: "There is a problem with the data, or the run failed.",
    2: "There is a mistake in the command or the spec.",
    130: "The command was interrupted. A build keeps its finished work.",
    141: "The command ran, but its standard output was a broken pipe.",
}


def make_parser() -> argparse.ArgumentParser:
    # Here, so that `main` can report an import that runs out of memory.
    from importlib import metadata

    from shardmill.launch.commands import build, export, inspect, plan, report, verify
    from shardmill.launch.completion import SHELLS, PrintCompletion

    statuses = "".join(f"\n  {status:<5}{text}" for status, text in EXIT_STATUSES.items())
    parser = Parser(
        prog="shardmill",
        usage="%(prog)s COMMAND [options]",
        description="Turn images and NumPy arrays into sharded TFRecord datasets.",
        epilog=f"{examples_text(_EXAMPLES)}\n\nExit status:{statuses}\n\n"
        "Run `shardmill COMMAND --help` for a command's options and examples.",
    )
    commands = parser.add_subparsers(
        title="Commands", prog="shardmill", metavar="COMMAND", required=True
    )
    for module in (build, plan, inspect, verify, report, export):
        description = module.__doc__ or ""
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=description.partition("\n")[0],
            description=description.replace("\n\n", " ").strip(),
            epilog=examples_text(module.EXAMPLES),
        )
        module.add_arguments(command)
        command.add_argument(
            "--json", action="store_true", help="print the result as one JSON object"
        )
        command.add_help_flags()
        command.set_defaults(run=module.run, parser=command, facts={})
    parser.add_argument(
        "--completion",
        action=PrintCompletion,
        choices=SHELLS,
        metavar="|".join(SHELLS),
        default=argparse.SUPPRESS,
        help="print a script that turns on tab completion in that shell",
    )
    version = metadata.version("shardmill")
    parser.add_argument("--version", action="version", version=version, help="print the version")
    parser.add_help_flags()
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
        except SystemExit:  # after --help, --version or --completion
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
            arguments, unknown = make_parser().parse_known_args(words or ["--help"])
            builds = hasattr(arguments, "beam_options")
            if unknown and not unknown[0].startswith("-"):
                arguments.parser.error(
                    f"the argument {unknown[0].partition('=')[0]!r} is one too many. Put a glob in "
                    "quotes, and write an option's value without spaces, as in 64x48 or a,b"
                )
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
