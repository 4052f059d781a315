"""`build`. This file imports little, so that the engine can start while the rest is loading."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from shardmill import stalls
from shardmill.errors import ShardmillError, keeps_flags, reword
from shardmill.pipelines.descriptors import fill_standard_descriptors
from shardmill.pipelines.results import BuildResult, Progress
from shardmill.pipelines.runners import choose_runner
from shardmill.shortages import shortage_behind
from shardmill.sources.containers.saved_names import naming_the_source
from shardmill.storage import paths

if TYPE_CHECKING:
    from shardmill.model.functions import Given
    from shardmill.spec import Spec


def build(
    source: Any,
    out: paths.PathLike,
    spec: Spec | None = None,
    *,
    transform: Given | Sequence[Given] | None = None,
    decoder: Given | None = None,
    overwrite: bool = False,
    append: bool = False,
    sync: bool = False,
    max_rejects: int | str = 0,
    max_removed: int | str | None = None,
    strict: bool = False,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
    on_progress: Callable[[Progress], None] | None = None,
) -> BuildResult:
    """Builds a dataset or brings it up to date, as `shardmill build` does.

    It is safe to kill and to call again, and finished work is kept. If a read or a worker stalls, a
    warning goes to the logger "shardmill", to later progress reports and to the result.

    Args:
        source: A path or a glob, a DataFrame, an Arrow table, or a dict of arrays.
        out: The dataset's folder, which may be local, `gs://` or `s3://`.
        spec: What the dataset contains. By default, it is `Spec()`.
        transform: Your function `f(image, row) -> image`, or a list of them. It gets full-size,
            upright RGB pixels before any resize. You can also name it, as "FILE.py:NAME" or
            "MODULE:NAME".
        decoder: Your function `f(data, row) -> image`, which then decodes every image file.
        overwrite: If true, a different dataset in `out` is replaced. Without `overwrite`, `append`
            or `sync`, a different dataset is an error.
        append: If true, the rows that are not in `out` yet are added.
        sync: If true, rows are added, changed and removed until `out` matches the source.
        max_rejects: How many bad rows to skip without failing, as a number or as a percentage such
            as "0.5%".
        max_removed: How many records a sync may remove, in the same form. By default, it is "50%".
        strict: If true, any warning about the data fails the build before anything is committed.
        workers: The number of local worker processes. By default, there is one for each core that
            this process may use.
        beam_options: Beam's own flags, such as `["--runner=FlinkRunner"]`.
        on_progress: A function that is called with a `Progress`, from another thread, up to a few
            times a second.

    Returns:
        A `BuildResult` with the dataset's counts and what this run did.

    Raises:
        UsageError: There is a mistake in the arguments or the spec.
        DataError: There is a problem with the data, or the run failed. `out` still holds the old
            dataset or, if the failure came during the commit, possibly the new one.
    """
    started = time.monotonic()
    fill_standard_descriptors()
    stalled: list[str] = []

    def report(progress: Progress) -> None:
        assert on_progress
        notes, warnings = _named(progress.notes), (*_named(progress.warnings), *stalled)
        on_progress(dataclasses.replace(progress, notes=notes, warnings=warnings))

    try:
        with choose_runner(beam_options, workers) as runner, stalls.watching_files(stalled.append):
            from shardmill.commit.job import Job
            from shardmill.model.functions import Functions
            from shardmill.pipelines.launching import launch
            from shardmill.spec import Spec

            functions, folder = Functions.of(transform, decoder), paths.absolute(out)
            rules = overwrite, append, max_rejects, strict, sync, max_removed
            job = Job(source, folder, spec or Spec(), functions, *rules)
            result = launch(job, runner, report if on_progress else None)
    except ShardmillError as error:
        _translate(error, spec, source, out, *beam_options)
        raise
    except Exception as error:
        if shortage := shortage_behind(error):
            _translate(shortage, spec)
            raise shortage from error
        raise
    seconds = round(time.monotonic() - started, 2)
    warnings = (*_named(result.warnings), *stalled)
    return dataclasses.replace(result, warnings=warnings, seconds=seconds)


def _named(remarks: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(naming_the_source, remarks))


def _translate(error: ShardmillError, spec: Spec | None, *given: object) -> None:
    if keeps_flags():
        return
    from shardmill.spec.arguments import as_arguments, keyword_defaults, locations_in

    defaults, texts = keyword_defaults(build), (*given, *locations_in(spec))
    reword(error, lambda message: as_arguments(naming_the_source(message), defaults, texts))
