"""SIGKILL at random moments. `make test-kills` runs 200."""

import contextlib
import os
import random
import time
from collections import Counter

import psutil
import pytest

from support.running import is_gone, started, wait_for
from support.scenarios import KINDS, make_scenario

SEEDS, KILLS = (2, 100) if os.environ.get("SHARDMILL_MANY_KILLS") else (1, 3)


def has_begun(out):
    return (out / ".shardmill/*/pieces").exists()


def working_seconds(scenario, out):
    """From the first piece to the end of an undisturbed run: the stretch worth killing in."""
    with started(*scenario.words(scenario.fresh_copy(out))) as launcher:
        wait_for(lambda: has_begun(out))
        begun = time.monotonic()
        wait_for(lambda: not (out / ".shardmill").exists())
        assert launcher.wait() == 0
    return time.monotonic() - begun


def kill_once(scenario, out, delay, chance):
    """Kills one process or all of them. Returns whether any was still there to kill."""
    with started(*scenario.words(scenario.fresh_copy(out))) as launcher:
        wait_for(lambda: has_begun(out) or launcher.poll() is not None)
        family = [launcher, *launcher.children(recursive=True)] if launcher.poll() is None else []
        time.sleep(delay)
        alive = [process for process in family if not is_gone(process)]
        for victim in alive if chance.random() < 0.5 else chance.sample(alive, min(len(alive), 1)):
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
        launcher.communicate(timeout=60)
        wait_for(lambda: all(map(is_gone, family)))
    return bool(alive)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_dataset_is_old_or_new_and_a_rerun_gives_the_right_bytes(seed, tmp_path):
    scenarios = [make_scenario(kind, tmp_path / kind, rows=90, side=200) for kind in KINDS]
    out, chance, tally = tmp_path / "out", random.Random(seed), Counter()
    seconds = working_seconds(scenarios[1], out)
    while (kills := tally["old or absent"] + tally["new"]) < KILLS:
        scenario = scenarios[kills % len(scenarios)]
        if not kill_once(scenario, out, chance.uniform(0, seconds), chance):
            seconds *= 0.9
            continue
        tally[("old or absent", "new")[scenario.check_is_old_or_new(out)]] += 1
        tally["reruns that reused work"] += scenario.check_rerun(out)["reused"] > 0
    print(f"{KILLS} kills, every rerun exact: {dict(tally)}")
