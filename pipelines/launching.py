"""The launcher's part of a build: check, lock, decide, run, and report."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardmill.commit.decide import Decision, decide
from shardmill.commit.journal import settle
from shardmill.commit.publish import clear_failures, exclusive
from shardmill.errors import DataError, UsageError
from shardmill.format import runs
from shardmill.format.info import DatasetInfo
from shardmill.format.snapshot import Snapshot
from shardmill.format.workspace import News, RunKind, Workspace
from shardmill.pipelines.job import Job
from shardmill.pipelines.progress import watching
from shardmill.pipelines.results import BuildResult, Progress, Status
from shardmill.pipelines.runners import Runner
from shardmill.sources.array_files import holds_arrays
from shardmill.sources.in_memory import save_source
from shardmill.sources.loading import check_source, spec_for
from shardmill.spec import Spec
from shardmill.storage import paths
from shardmill.write.rejects import RejectLimit


@dataclass(frozen=True)
class Request:
    """`build`'s arguments."""

    source: Any
    out: str
    spec: Spec | None
    overwrite: bool
    append: bool
    max_rejects: int | str


def launch(
    request: Request, runner: Runner, on_progress: Callable[[Progress], None] | None
) -> BuildResult:
    RejectLimit.parse(request.max_rejects)
    workspace, spec = Workspace.start(request.out, _kind_of_run(runner)), request.spec or Spec()
    source = (
        paths.absolute(request.source) if isinstance(request.source, str | os.PathLike) else None
    )
    runner.check(source, request.out, spec)
    try:
        if source:
            check_source(source, spec, [request.out])
        with _occupying(workspace) as base:
            if source is None:
                source, spec = save_source(request.source, spec, workspace.source)
            spec = spec_for(source, spec)
            decision = decide(source, spec, base, request.overwrite, request.append)
            if decision.action in ("up_to_date", "nothing_new"):
                clear_failures(base)
                runs.discard([workspace])
                return _result(decision, base, News())
            job = _job(source, spec, request, decision, workspace)
            # This process only waits from here on, and Arrow keeps what the checks have freed.
            pa.default_memory_pool().release_unused()
            if runner.waits:
                with watching(workspace, on_progress):
                    runner.run(job)
                return _result(decision, _outcome(base), workspace.news() or News())
        job_id = runner.run(job)
        status: Status = "submitted" if job_id else "prepared"
        return BuildResult(status, request.out, warnings=decision.warnings, job_id=job_id)
    except OSError as error:
        raise DataError.from_os_error(error) from error


def _kind_of_run(runner: Runner) -> RunKind:
    if not runner.waits:
        return "detached"
    return "cluster" if runner.outlives_launcher else "local"


@contextlib.contextmanager
def _occupying(workspace: Workspace) -> Iterator[Snapshot]:
    """Holds the lock. A failure leaves finished work behind, and otherwise nothing."""
    storage = workspace.storage
    if storage.stat(workspace.out):
        raise UsageError(f"{workspace.out} is a file. Give a folder for OUT.")
    is_new = not storage.is_folder(workspace.out)
    try:
        with exclusive(workspace) as base:
            try:
                yield base
            except Exception as error:
                if not workspace.has_launcher:  # its job was never submitted
                    runs.discard([workspace])
                if not isinstance(error, UsageError) and _was_overtaken(base):
                    raise runs.OvertakenError.at(workspace.out) from error
                raise
    finally:
        if is_new:
            storage.prune(workspace.out)


def _was_overtaken(base: Snapshot) -> bool:
    """The run's own error is then only a symptom, such as a file that the other has deleted."""
    news = base.workspace.news()
    if news and news.is_committing:
        return False
    return runs.has_ended(base.workspace) or not base.is_settled()


def _outcome(base: Snapshot) -> Snapshot:
    now = settle(base.workspace)
    if now.generation <= base.generation:
        raise DataError("The runner ended the job without its commit. Run the command again.")
    return now


def _job(
    source: str, spec: Spec, request: Request, decision: Decision, workspace: Workspace
) -> Job:
    job = Job(
        source,
        request.out,
        spec,
        workspace.run,
        holds_arrays=holds_arrays(source),
        append=decision.action == "appended",
        replaces=decision.old.generation if decision.old else 0,
        compared=decision.compared,
        max_rejects=request.max_rejects,
    )
    if spec.sharding == "planned":
        return job
    # The stock transform takes one prefix and one count, so the graph depends on the splits.
    from shardmill.format.published import Published
    from shardmill.preview import preview

    splits = preview(source, spec, job.out, Published.at(job.out) if job.append else None).splits
    return dataclasses.replace(job, beam_shards={name: each.files for name, each in splits.items()})


def _result(decision: Decision, dataset: Snapshot, news: News) -> BuildResult:
    info = dataset.info
    assert info is not None
    kept: DatasetInfo | None = None if decision.action in ("built", "overwritten") else decision.old
    known = {each.name for each in decision.old.classes} if decision.old else None
    return BuildResult(
        decision.action,
        dataset.workspace.out,
        generation=info.generation,
        records=info.records,
        rejected=info.rejected,
        splits={name: split.records for name, split in info.splits.items()},
        files=len(info.shards),
        written=info.records - (kept.records if kept else 0),
        reused=news.reused,
        vanished=decision.vanished,
        new_classes=tuple(
            c.name for c in info.classes if known is not None and c.name not in known
        ),
        duplicates=info.duplicates.model_dump(),
        warnings=(*decision.warnings, *news.warnings, *news.late_warnings),
    )
