"""Beam's own flags, checked. Beam itself drops a flag that it does not know."""

import argparse
import difflib
from collections.abc import Iterable, Sequence
from typing import NoReturn

from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, StandardOptions

from shardmill.errors import UsageError
from shardmill.transforms import beam_internals

# Beam's flags for S3, without "--s3_" or "--aws_", and the variables that take their place.
_AWS_VARIABLES = {
    "access_key_id": "AWS_ACCESS_KEY_ID",
    "secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
    "endpoint_url": "AWS_ENDPOINT_URL",
    "disable_ssl": "AWS_ENDPOINT_URL",
    "region_name": "AWS_DEFAULT_REGION",
    "verify": "AWS_CA_BUNDLE",
}


class JobServerExtras(PipelineOptions):
    """A way past `check_flags` for the options that only a Flink or Spark job server knows."""

    @classmethod
    def _add_argparse_args(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--job_server_option", action="append", metavar="NAME=VALUE")


def parse_options(flags: Sequence[str]) -> PipelineOptions:
    check_flags(flags)
    return PipelineOptions(list(flags))


def check_flags(flags: Sequence[str], own_flags: Iterable[str] = ()) -> None:
    """Raises for the first flag that Beam does not know. `own_flags` may be what was meant.

    No message quotes a flag's value, which may be a secret.
    """
    _refuse_aws_flags(flags)
    parser = beam_internals.flag_parser()
    parser.error = _refuse  # type: ignore[method-assign]
    given, unknown = parser.parse_known_args(flags)
    if unknown:
        name = unknown[0].partition("=")[0]
        known = [*own_flags, *parser._option_string_actions]
        advice = "".join(f" Did you mean {m}?" for m in difflib.get_close_matches(name, known, n=1))
        if _short_name(given.runner) in ("flink", "spark", "portable"):
            advice += f" If it is the job server's, write --job_server_option={name[2:]}=VALUE."
        raise UsageError(
            f"{name} is an option of neither shardmill nor Beam.{advice} "
            "See `shardmill build --help-all`."
        )


def _refuse(message: str) -> NoReturn:
    raise UsageError(f"Beam's options: {message}.")


def _refuse_aws_flags(flags: Sequence[str]) -> None:
    """Only Beam's own file system would heed them, and a runner shows a job's options to all."""
    for name in (flag.partition("=")[0] for flag in flags):
        if name.startswith(("--s3_", "--aws_")):
            variable = _AWS_VARIABLES.get(name.partition("_")[2], "AWS_PROFILE")
            raise UsageError(
                f"{name} is not used: S3's settings come from the environment, which keeps them "
                f"out of a job's description. Set {variable}, here and on every worker."
            )


def runner_name(options: PipelineOptions) -> str:
    """Gives "flink" for FlinkRunner, however that is spelled, and "" if none is named."""
    return _short_name(options.view_as(StandardOptions).runner)


def _short_name(runner: str | None) -> str:
    return (runner or "").rpartition(".")[2].lower().removesuffix("runner")


def was_given(options: PipelineOptions, *names: str) -> bool:
    """Whether any of these flags was typed, even with its default value."""
    flags = beam_internals.typed_flags(options)
    return any(flag.partition("=")[0].removeprefix("--") in names for flag in flags)


def wants_own_process(options: PipelineOptions) -> bool:
    """Whether the local engine is told to stay in the caller's process, unsupervised."""
    mode = options.view_as(DirectOptions).direct_running_mode
    return was_given(options, "direct_running_mode") and mode == "in_memory"
