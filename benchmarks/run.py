"""Measures shardmill against its peers and judges its targets. Needs Linux and 45 GB of disk.

    make bench PHOTOS=folder ARGS="--jobs faces --contenders shardmill,pool --scale 0.2"

The exit status is 1 if anything failed or disagreed. A missed target is only printed.
"""

import argparse
import os
import sys
import traceback
from pathlib import Path

from harness import results, tables
from harness.inputs import Inputs
from harness.jobs import SPEED_JOBS, Bench, Job
from harness.running import run_job
from harness.scale import SCALE_JOBS

JOBS = SPEED_JOBS | SCALE_JOBS
ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("SHARDMILL_TEST_DATA", ROOT.parent / "shared" / "data"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--photos", type=Path, default=DATA / "flowers", help="a folder of real JPEGs")
    add("--jobs", type=_names, default=list(JOBS), help=f"some of {','.join(JOBS)}")
    add("--contenders", type=_names, help="as the tables name them; the rest keep their figures")
    add("--extras", action="store_true", help="add one-shard to resize and large, and more pools")
    add("--runs", type=int, default=3, help="of each contender (default: 3)")
    add("--slow-runs", type=int, help="of loop, stock-beam, img2dataset and tfds (default: --runs)")
    add("--scale", type=float, default=1.0, help="the share of each input to use (default: 1)")
    add("--cache", type=Path, default=ROOT / "build" / "bench", help="for inputs and results")
    add("--results", type=Path, help="default: results.json, or results-SCALE.json, in the cache")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"there is no job {min(unknown)!r}; choose from {', '.join(JOBS)}")
    if options.slow_runs is None:
        options.slow_runs = options.runs
    if options.runs < 1 or options.slow_runs < 0 or options.scale <= 0:
        parser.error("--runs and --scale must be above 0, and --slow-runs at least 0")
    name = "results.json" if options.scale == 1 else f"results-{options.scale:g}.json"
    options.results = options.results or options.cache / name
    return options


def chosen_runs(job: Job, options: argparse.Namespace) -> dict[str, int]:
    runs = {}
    for name, contender in job.contenders.items():
        if (
            name in options.contenders
            if options.contenders
            else options.extras or not contender.extra
        ):
            count = options.slow_runs if contender.slow else options.runs
            runs[name] = count if job.repeated else 1
    return {name: count for name, count in runs.items() if count}


def measure_job(name: str, bench: Bench, options: argparse.Namespace) -> dict:
    try:
        job = JOBS[name](bench)
        if not (runs := chosen_runs(job, options)):
            raise SystemExit(f"Choose some of {name}'s contenders: {', '.join(job.contenders)}.")
        contenders = run_job(job, runs, bench)
    except Exception as error:  # saved and counted as a failure, while the other jobs go on
        traceback.print_exc()
        return {"title": name, "agreement": "", "contenders": {}, "error": repr(error)}
    return {"title": job.title, "agreement": job.agreement, "contenders": contenders}


def main() -> int:
    options = parse_arguments()
    cache = options.cache.resolve()
    bench = Bench(Inputs(options.photos, cache / "inputs"), cache, options.scale)
    bench.log.parent.mkdir(exist_ok=True)
    jobs, has_failed = {}, False
    for name in options.jobs:
        print(f"Running {name}", flush=True)
        job = measure_job(name, bench, options) | {"scale": options.scale}
        has_failed |= any("error" in each for each in (job, *job["contenders"].values()))
        jobs[name] = results.merge(options.results, name, job)
        tables_so_far = tables.job_table(jobs[name]), tables.target_table({name: jobs[name]})
        print("", *tables_so_far, "", sep="\n\n", flush=True)
    if len(jobs) > 1:
        print(tables.target_table(jobs), end="\n\n")
    print(tables.METHOD, tables.machines(jobs), f"Saved in {options.results}", sep="\n\n")
    return int(has_failed)


def _names(text: str) -> list[str]:
    return text.split(",")


if __name__ == "__main__":
    sys.exit(main())
