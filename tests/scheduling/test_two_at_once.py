"""Runs that overlap for real, or that outlive their launchers. test_races.py has every order."""

import contextlib
import functools
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState

from shardmill import DataError, Spec, pipelines
from shardmill.commit import revise
from shardmill.format.runs import OvertakenError
from shardmill.pipelines.runners import submitting
from shardmill.write import pieces

from support.builds import build, shard_bytes, tree
from support.photos import class_folders
from support.plain_runner import PlainRunner

SPEC = Spec(resize=8, shards=8)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("source"), 16)


@pytest.fixture(scope="module")
def undisturbed(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    build(source, out, SPEC)
    return tree(out)


def orphaned_job(source, out, spec=SPEC, *, waits=True, on_cluster=True, **options):
    """Leaves `out` as it is when a launcher is killed just before its job's commit."""
    commits, aside = [], out.with_name("aside")

    def stop(*arguments):
        commits.append(functools.partial(revise.commit, *arguments))
        shutil.copytree(out, aside)
        raise KeyboardInterrupt

    runner = PlainRunner(stop, outlives_launcher=on_cluster)
    runner.waits = waits
    with pytest.raises(KeyboardInterrupt):
        runner.build(source, out, spec, **options)
    shutil.rmtree(out)
    aside.rename(out)
    (out / ".shardmill/lock").unlink(missing_ok=True)
    return commits[0]


def test_two_threads_that_commit_moments_apart_both_succeed(source, undisturbed, tmp_path):
    for trial in range(12):
        out = tmp_path / str(trial)
        commit = orphaned_job(source, out, waits=False)
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(commit)
            time.sleep(trial * 0.0025)
            assert commit() == other.result()
        assert tree(out) == undisturbed


@pytest.mark.parametrize("waits", [True, False], ids=["killed launcher", "submitted"])
@pytest.mark.parametrize("meanwhile", ["up to date", "refused", "already exists"])
def test_a_job_that_may_be_alive_keeps_its_work(meanwhile, waits, source, undisturbed, tmp_path):
    out = tmp_path / "out"
    PlainRunner().build(source, out, Spec(resize=4))
    commit = orphaned_job(source, out, waits=waits, overwrite=True)

    class Refusing(PlainRunner):
        def run(self, job):
            raise DataError("The job is still running")

    with pytest.raises(DataError) if meanwhile != "up to date" else contextlib.nullcontext():
        spec = Spec(resize=4) if meanwhile == "up to date" else SPEC
        Refusing().build(source, out, spec, overwrite=meanwhile == "already exists")
    assert commit().generation == 2
    assert shard_bytes(out).items() <= undisturbed.items()


def test_a_local_job_whose_launcher_is_gone_is_overtaken(source, tmp_path):
    out = tmp_path / "out"
    PlainRunner().build(source, out, Spec(resize=4))
    before = tree(out)
    commit = orphaned_job(source, out, on_cluster=False, overwrite=True)
    assert PlainRunner().build(source, out, Spec(resize=4)).status == "up_to_date"
    assert tree(out) == before
    with pytest.raises(OvertakenError):
        commit()
    assert {name: data for name, data in tree(out).items() if name[0] != "."} == before


def test_a_run_whose_work_another_commit_cleared_says_it_was_overtaken(
    source, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    commit, settle = orphaned_job(source, out), pieces.receipts.load
    monkeypatch.setattr(pieces.receipts, "load", lambda *a: commit() and settle(*a))
    with pytest.raises(DataError, match="This run was overtaken by another"):
        build(source, out, resize=6)
    assert PlainRunner().build(source, out, SPEC).status == "up_to_date"


def test_an_append_is_not_committed_onto_a_dataset_that_was_built_anew(tmp_path):
    source, out = class_folders(tmp_path / "source", 3), tmp_path / "out"
    PlainRunner().build(source, out, Spec())
    commit = orphaned_job(class_folders(source, 6), out, Spec(), waits=False, append=True)
    PlainRunner().build(source, tmp_path / "other", Spec(resize=4))
    shutil.copytree(tmp_path / "other", out, dirs_exist_ok=True)
    with pytest.raises(OvertakenError):
        commit()


def test_a_worker_that_wakes_after_the_rerun_cannot_write_into_the_dataset(
    source, undisturbed, tmp_path
):
    out = tmp_path / "out"
    (broken := shutil.copytree(source, tmp_path / "source") / "cat/new.jpg").write_bytes(b"")
    with pytest.raises(DataError):
        build(broken.parents[1], out, SPEC)
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(path.open("ab")) for path in out.glob(".shardmill/*/pieces/*")]
        assert build(broken.parents[1], out, SPEC, max_rejects=1).reused == 16
        finished = tree(out)
        for piece in held:
            piece.write(b"one more record")
    assert len(held) >= 8
    assert tree(out) == finished


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ConnectionError, SystemExit, RuntimeError])
def test_a_job_is_cancelled_however_the_wait_for_it_ends(fault, source, tmp_path, monkeypatch):
    class Lost(PipelineResult):
        def wait_until_finish(self, duration=None):
            raise fault

        def cancel(self):
            cancelled.append(self)
            raise ConnectionError("the service is out of reach")

    class Remote(PipelineRunner):
        def run_pipeline(self, pipeline, options):
            return Lost(PipelineState.RUNNING)

    cancelled = []
    monkeypatch.setattr(submitting.beam_internals, "runner_named", lambda _: Remote())
    with pytest.raises(DataError if fault is ConnectionError else fault):
        pipelines.build(source, tmp_path / "out", beam_options=["--runner=Remote"])
    assert len(cancelled) == 1
    assert not (tmp_path / "out").exists()
