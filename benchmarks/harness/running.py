"""Runs one job's contenders in turn, and checks the first output of each."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from harness import peers
from harness.agreement import DisagreementError, by_id, compare, record_files, require_same_ids
from harness.inputs import files_of
from harness.jobs import Bench, Job
from harness.measuring import RunError, measure


def run_job(job: Job, runs: Mapping[str, int], bench: Bench) -> dict[str, dict]:
    """Gives each contender's measurements, or its `error`. `runs` says who runs how often."""
    date = datetime.now(UTC).isoformat(timespec="minutes")
    results = {name: {"date": date, "runs": []} for name in runs}
    checker = _Checker(job)
    for turn in range(max(runs.values())):
        for name, result in results.items():
            if turn >= runs[name] or "error" in result:
                continue
            try:
                run = _run_once(name, job, bench)
                if turn == 0:
                    result |= checker.check(name, bench)
            except (RunError, DisagreementError, subprocess.CalledProcessError) as error:
                result["error"] = str(error)
                print(f"  {name} FAILED: {error}", flush=True)
                continue
            result["runs"].append(run)
            print(f"  {name}, run {turn + 1}: {run['seconds']:.2f} s", flush=True)
    _clear(bench)
    return results


def _run_once(name: str, job: Job, bench: Bench) -> dict:
    if name in peers.REQUIREMENTS:
        peers.install(name, bench.cache)
    if not job.contenders[name].follows:
        _clear(bench)
    elif not bench.out.exists():
        raise RunError("it needs the output of the contender before it")
    if prepare := job.contenders[name].prepare:
        prepare()
    os.sync()
    _warm(job.contenders[name].source)
    try:
        run = measure(job.contenders[name].command, bench.log)._asdict()
    except RunError as error:
        kept = shutil.copy(bench.log.with_suffix(".err"), bench.log.with_name(f"{name}.err"))
        raise RunError(f"{error} (see {kept})") from None
    if (own_timing := bench.out / "seconds.txt").exists():
        run["seconds"] = float(own_timing.read_text())
    return run


def _clear(bench: Bench) -> None:
    for folder in (bench.out, bench.scratch):
        shutil.rmtree(folder, ignore_errors=True)


class _Checker:
    """Holds the first output of each filter, for the later ones to be compared with."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._firsts: dict[str, tuple[str, dict]] = {}

    def check(self, name: str, bench: Bench) -> dict:
        job, contender = self._job, self._job.contenders[name]
        if not contender.writes:
            return _heavy_imports(bench.log.with_suffix(".err").read_text())
        labels = job.labels(contender.source)
        records, files = by_id(job.read(bench.out), labels), record_files(bench.out)
        facts = {"files": len(files), "bytes": sum(file.stat().st_size for file in files)}
        if (own_facts := bench.out / "facts.json").exists():
            facts |= json.loads(own_facts.read_text())
        if contender.filter not in self._firsts:
            # Not a part of the input, which the whole would then have to match.
            if job.compared and contender.source == next(iter(job.contenders.values())).source:
                self._firsts[contender.filter] = name, records
            return facts
        other, reference = self._firsts[contender.filter]
        try:
            if labels is None:
                require_same_ids(records, reference)
            psnr = compare(records, reference, job.least_psnr)
        except DisagreementError as error:
            raise DisagreementError(f"it differs from {other}: {error}") from None
        # JSON has no infinity, and 100 dB is beyond what 8-bit pictures of this size can tell.
        return facts | {"agrees_with": other, "worst_psnr": min(psnr, 100)}


def _heavy_imports(import_times: str) -> dict:
    """Reads the report of `python -X importtime`, if there is one."""
    modules = set(re.findall(r"^import time:.*\| +(\w+)", import_times, re.MULTILINE))
    return {"heavy_imports": len(modules & {"apache_beam", "tensorflow"})} if modules else {}


def _warm(source: Path) -> None:
    """Reads a source and its images, which the run before may have pushed out of the page cache."""
    for path in files_of(source):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 18):
                pass
