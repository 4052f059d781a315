"""A `--transform` that sleeps and records its process, and what those records show."""

from pathlib import Path
from typing import NamedTuple

_CODE = """
import os
import time

FOLDER, SECONDS, COMPANY, GIVING_UP = {folder!r}, {seconds}, {company}, 120

def sleep():
    started = time.time()
    time.sleep(SECONDS)
    with open(f"{{FOLDER}}/{{os.getpid()}}", "a") as record:
        print(started, time.time(), file=record)

def others_are_in_it():
    lately = time.time() - 5 * SECONDS
    return sum(each.stat().st_mtime > lately for each in os.scandir(FOLDER)) >= COMPANY

def nap(image, row):
    sleep()
    deadline, done, rounds = time.time() + GIVING_UP, FOLDER + ".done", 0
    while COMPANY and not os.path.exists(done):
        sleep()
        rounds = rounds + 1 if others_are_in_it() else 0
        if rounds > 10 or time.time() > deadline:
            open(done, "w").close()
    return image
"""


class Naps(NamedTuple):
    folder: Path

    def flags(self, seconds: float, company: int = 0) -> list[str]:
        """With `company`, processes sleep on until so many do, however slowly the others start."""
        self.folder.mkdir()
        code = self.folder.with_suffix(".py")
        code.write_text(_CODE.format(folder=str(self.folder), seconds=seconds, company=company))
        return ["--transform", f"{code}:nap"]

    def by_process(self) -> dict[str, list[tuple[float, float]]]:
        """When each nap began and ended."""
        lines = {record.name: record.read_text().splitlines() for record in self.folder.iterdir()}
        return {
            process: [(float(start), float(end)) for start, end in map(str.split, its_lines)]
            for process, its_lines in lines.items()
        }

    def most_processes_at_once(self) -> int:
        naps = self.by_process().values()
        moments = (start for its_naps in naps for start, _ in its_naps)
        return max(
            sum(any(start <= moment < end for start, end in its_naps) for its_naps in naps)
            for moment in moments
        )
