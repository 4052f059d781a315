"""Which units go to one worker. A file that one worker writes needs no copy to join its pieces."""

from collections.abc import Iterable, Iterator

from shardmill.model.units import Unit
from shardmill.write.plan import Plan

# With this many files to a worker, one file more or less hardly unbalances them.
_FILES_PER_WORKER = 16


def in_lanes(units: Iterable[Unit], plan: Plan, workers: int | None) -> Iterator[tuple[int, Unit]]:
    """Gives each unit a lane. The runner deals out lanes, and the bytes do not depend on them."""
    largest_file = max((max(split.parts) for split in plan.splits.values()), default=0)
    rows, rows_before = plan.rows, 0
    has_small_files = workers and largest_file * _FILES_PER_WORKER * workers <= rows
    for unit in units:
        head = unit.head
        # Stretches of a manifest's own order may differ widely in cost, so they need the shuffle.
        if workers and plan.spec.shuffle:
            lane = (rows_before + head.size // 2) * workers // rows
        elif has_small_files and head.file is not None:
            lane = head.file
        else:
            lane = head.index
        yield lane, unit
        rows_before += head.size
