"""SIGKILL at random moments. `make test-kills` runs 1,000."""

import contextlib
import os
import random
import time
from collections import Counter

import psutil
import pytest

from shardmill.storage import storage_for

from support.running import is_gone, started, wait_for
from support.scenarios import KINDS, make_array_scenario, make_scenario
from support.servers import s3_server

# Each line is a test, and they are many so that two cores stay busy.
LOTS = [("images", "disk", len(KINDS))]
if os.environ.get("SHARDMILL_MANY_KILLS"):
    LOTS = [("images", "s3", 50), ("arrays", "s3", 50)]
    LOTS += 6 * [("images", "disk", 75), ("arrays", "disk", 75)]
MAKERS = {"images": make_scenario, "arrays": make_array_scenario}


def has_begun(out):
    """Whether a run has written anything in a folder of its own."""
    return storage_for(str(out)).subfolders(f"{out}/.shardmill")


def watch_for(condition, out):
    """A server that is asked without a pause has no time left for the build."""
    wait_for(condition, pause=0.002 if os.path.isabs(out) else 0.04)


def working_seconds(scenario, out):
    """From the first write to the end of an undisturbed run: the stretch worth killing in."""
    with started(*scenario.words(scenario.fresh_copy(out))) as launcher:
        watch_for(lambda: has_begun(out), out)
        begun = time.monotonic()
        watch_for(lambda: not storage_for(str(out)).is_folder(f"{out}/.shardmill"), out)
        ended = time.monotonic()
        assert launcher.wait() == 0
    return ended - begun


def kill_once(scenario, out, delay, chance):
    """Kills one process or all of them. Returns whether any was still there to kill."""
    with started(*scenario.words(scenario.fresh_copy(out))) as launcher:
        watch_for(lambda: has_begun(out) or launcher.poll() is not None, out)
        family = [launcher, *launcher.children(recursive=True)] if launcher.poll() is None else []
        time.sleep(delay)
        alive = [process for process in family if not is_gone(process)]
        for victim in alive if chance.random() < 0.5 else chance.sample(alive, min(len(alive), 1)):
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
        launcher.communicate(timeout=60)
        wait_for(lambda: all(map(is_gone, family)))
    return bool(alive)


@pytest.fixture
def out(request, tmp_path):
    if request.param == "disk":
        yield tmp_path / "out"
        return
    with s3_server(tmp_path / "server") as server, server.in_use():
        yield f"{server.new_bucket()}/out"


@pytest.mark.parametrize(
    ("seed", "rows", "out", "wanted"), [(n, *lot) for n, lot in enumerate(LOTS)], indirect=["out"]
)
def test_the_dataset_is_old_or_new_and_a_rerun_gives_the_right_bytes(
    seed, rows, out, wanted, tmp_path
):
    size = {"rows": 90 if os.path.isabs(out) else 24, "side": 200}
    scenarios = [MAKERS[rows](kind, tmp_path / kind, **size) for kind in KINDS]
    chance, tally = random.Random(seed), Counter()
    seconds = working_seconds(scenarios[1], out)
    while (kills := tally["old or absent"] + tally["new"]) < wanted:
        scenario = scenarios[kills % len(scenarios)]
        if not kill_once(scenario, out, chance.uniform(0, seconds), chance):
            seconds *= 0.9
            continue
        tally[("old or absent", "new")[scenario.check_is_old_or_new(out)]] += 1
        tally["reruns that reused work"] += scenario.check_rerun(out)["reused"] > 0
    print(f"{wanted} kills of {rows} in {out}, every rerun exact: {dict(tally)}")
