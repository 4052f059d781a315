"""The launcher's part of a build: it fails early, holds the lock, runs the job and reports."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa

from shardmill.commit import compare
from shardmill.commit.decide import Decision, decide, decide_early
from shardmill.commit.job import Job
from shardmill.commit.journal import settle
from shardmill.commit.publish import clear_failures, exclusive
from shardmill.errors import DataError, UsageError
from shardmill.format import runs
from shardmill.format.info import DatasetInfo, FunctionInfo
from shardmill.format.snapshot import Snapshot
from shardmill.format.workspace import News, RunKind, Workspace, new_run
from shardmill.pipelines.progress import watching
from shardmill.pipelines.results import BuildResult, Progress, Status
from shardmill.pipelines.runners import Runner
from shardmill.preview import with_beam_shards
from shardmill.spec.model import with_array_defaults
from shardmill.storage import allowance


def launch(job: Job, runner: Runner, on_progress: Callable[[Progress], None] | None) -> BuildResult:
    job = job.in_run(new_run(_kind_of_run(runner)))
    workspace = job.workspace
    runner.check(job)
    # Such a launcher may be small, far from the data, or cut off after some minutes.
    is_remote = not workspace.is_local
    try:
        job.check_source(at_a_glance=is_remote)
        with _occupying(workspace) as base:
            job = job.prepared(at_a_glance=is_remote)
            early = _decide_unseen(job, base) if is_remote else decide_early(job, base)
            if early and not early.has_work:
                clear_failures(base)
                runs.discard([workspace])
                news = News(vanished=early.vanished, warnings=early.warnings)
                return _result(job, base, base, news)
            job = with_beam_shards(job)
            # This process only waits from here on, and Arrow keeps what the checks have freed.
            pa.default_memory_pool().release_unused()
            if runner.waits:
                with watching(workspace, on_progress):
                    runner.run(job)
                return _outcome(job, base)
        job_id = runner.run(job)
        status: Status = "submitted" if job_id else "prepared"
        return BuildResult(status, job.out, warnings=early.warnings if early else (), job_id=job_id)
    except OSError as error:
        raise DataError.from_os_error(error) from error


def _decide_unseen(job: Job, base: Snapshot) -> Decision | None:
    """Refuses what shows without a look at any row, and leaves all else to the job."""
    if job.spec.sharding == "beam":
        return decide_early(job, base)  # the graph cannot be made without the rows anyway
    if base.info is None:
        with allowance.at_a_glance():
            return decide(job, base)
    elif not job.overwrite:
        specs = [job.spec, with_array_defaults(job.spec)] if job.lacks_defaults else [job.spec]
        nearest = min(map(job.with_spec, specs), key=partial(_differences, info=base.info))
        if _differences(nearest, base.info):
            return decide(nearest, base)
    return None


def _differences(job: Job, info: DatasetInfo) -> int:
    in_spec = compare.spec_differences(info, job.spec, job.builds_on_dataset)
    in_code = compare.function_differences(info.functions, FunctionInfo.of(job.functions))
    return len(in_spec) + len(in_code)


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


def _outcome(job: Job, base: Snapshot) -> BuildResult:
    now, news = settle(job.workspace), job.workspace.news() or News()
    if now.generation <= base.generation and not news.is_idle:
        raise DataError("The runner ended the job without its commit. Run the command again.")
    return _result(job, base, now, news)


def _status(job: Job, base: Snapshot, now: Snapshot) -> Status:
    if now.generation == base.generation:
        return "nothing_new" if job.append else "up_to_date"
    if base.data is None:
        return "built"
    return "appended" if job.append else "synced" if job.sync else "overwritten"


def _result(job: Job, base: Snapshot, now: Snapshot, news: News) -> BuildResult:
    old, info, status = base.info, now.info, _status(job, base, now)
    assert info is not None
    kept = old.records if old and status != "overwritten" else 0
    added = info.records - kept + news.removed
    known = {each.name for each in (old or info).classes}
    return BuildResult(
        status,
        job.out,
        generation=info.generation,
        records=info.records,
        rejected=info.rejected,
        splits={name: split.records for name, split in info.splits.items()},
        files=len(info.shards),
        written=added + news.changed,
        added=added,
        changed=news.changed,
        removed=news.removed,
        merged=news.merged,
        reused=news.reused,
        vanished=news.vanished,
        new_classes=tuple(each.name for each in info.classes if each.name not in known),
        duplicates=info.duplicates.model_dump(),
        near_duplicates=info.near_duplicates.model_dump() if info.near_duplicates else {},
        objects=info.objects.model_dump() if info.objects else {},
        warnings=(*news.warnings, *news.late_warnings),
    )
