"""Finds the work that an earlier run finished and that still holds."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa
from zlib_ng import zlib_ng

from shardmill.format import runs
from shardmill.format.entries import origins_of
from shardmill.format.workspace import Workspace, run_of
from shardmill.model.fetch import contents_differ, stamps_differ
from shardmill.model.rows import DamagedWorkError
from shardmill.model.units import Unit
from shardmill.storage import map_ahead
from shardmill.write import receipts
from shardmill.write.plan import Plan
from shardmill.write.receipts import Receipt


def open_workspace(plan: Plan, workspace: Workspace) -> dict[str, list[str]]:
    """Announces the plan, and returns the names of earlier runs' receipts by their unit's key."""
    runs.require_ticket(workspace)
    found = receipts.names_by_unit(runs.all_runs(workspace))
    earlier = {key: names for key, names in found.items() if key in plan.unit_keys}
    useful = {run_of(name) for names in earlier.values() for name in names}
    disposable = {run.run: run for run in runs.disposable_runs(workspace)}
    runs.discard(run for name, run in disposable.items() if name not in useful)
    thinned, storage = disposable.keys() & useful, workspace.storage
    useless = (
        n for key in found.keys() - earlier.keys() for n in found[key] if run_of(n) in thinned
    )
    list(map_ahead(storage.delete, map(workspace.path, useless), storage.concurrency))
    news = {"notes": plan.notes, "warnings": plan.warnings, "resumed_runs": tuple(sorted(useful))}
    workspace.post(rows=plan.rows, **news)
    return earlier


def resume_unit(
    unit: Unit, names: Sequence[str], workspace: Workspace
) -> tuple[Unit | None, list[Receipt]]:
    """Returns what is left to do of the unit, and receipts for the rest.

    Args:
        names: the receipts that earlier runs left under the unit's key.
    """
    left = set(unit.positions)
    kept = []
    for name in sorted(names, key=lambda name: -receipts.rows_done([name])):
        if left and (found := _load_intact(unit, name, workspace)):
            receipt, entries = found
            good = left & _still_true(unit, receipt, entries)
            if good:
                stale = frozenset(receipt.positions) - good
                kept.append(dataclasses.replace(receipt, stale=stale, reused=len(good)))
                left -= good
    if not kept:
        return unit, []
    todo = sorted(left)
    rest = unit.only(todo) if todo else None
    return rest, kept


def _load_intact(unit: Unit, name: str, workspace: Workspace) -> tuple[Receipt, pa.Table] | None:
    """None if the receipt or its bytes did not survive, as after a power cut."""
    try:
        receipt, entries = receipts.load(unit.head, name, workspace)
        for segment, data in receipts.read_segments(receipt, workspace):
            if (len(data), zlib_ng.crc32(data)) != (segment.size, segment.crc):
                return None
    except (receipts.VanishedWorkError, DamagedWorkError):
        return None
    return receipt, entries


def _still_true(unit: Unit, receipt: Receipt, entries: pa.Table) -> set[int]:
    """The positions that became records, from input that is the same today."""
    rows = unit.rows.slice(receipt.positions.start, len(receipt.positions)).to_pylist()
    origins = origins_of(entries)
    suspects = stamps_differ(rows, origins, unit.blobs)
    changed = set(contents_differ(rows, origins, unit.blobs, suspects))
    return {
        receipt.positions[index]
        for index, reason in enumerate(entries["reason"].to_pylist())
        if reason is None and index not in changed
    }
