"""Prints the benchmark's results as Markdown, and draws their chart.

python benchmarks/report.py build/bench/results.json --chart benchmarks/times.svg
"""

import argparse
from pathlib import Path

from harness import results, tables
from harness.chart import chart
from harness.jobs import SPEED_JOBS
from harness.scale import SCALE_JOBS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    saved = results.read(options.results)
    if not saved:
        parser.error(f"{options.results} has no results; run make bench")
    jobs = {name: saved[name] for name in SPEED_JOBS | SCALE_JOBS if name in saved}
    parts = [tables.METHOD, tables.machines(jobs), tables.target_table(jobs)]
    print(*parts, *map(tables.job_table, jobs.values()), sep="\n\n")
    if options.chart:
        options.chart.write_text(chart(jobs))


if __name__ == "__main__":
    main()
