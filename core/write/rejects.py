"""Accounts for the rows that did not become records, and decides whether the build stands."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill import hashing
from shardmill.errors import DataError, UsageError
from shardmill.format import names, runs
from shardmill.format.entries import NOT_OF_REJECTS
from shardmill.format.ownership import is_marked
from shardmill.format.published import joined
from shardmill.format.spreadsheet import csv_bytes, rows_of
from shardmill.format.staging import StagedFile, parquet_bytes, stage_file
from shardmill.format.workspace import Workspace
from shardmill.tables import cells
from shardmill.wording import counted, first_few
from shardmill.write.plan import Plan

_SHOWN = 5


@dataclass(frozen=True)
class RejectLimit:
    """A number of rows, or a percentage of them."""

    amount: float = 0
    is_percentage: bool = False

    @classmethod
    def parse(cls, value: int | str, flag: str = "--max-rejects") -> "RejectLimit":
        found = re.fullmatch(r"(\d+)|(\d*\.?\d+) ?%", str(value).strip())
        if not found or float(found[2] or 0) > 100:
            raise UsageError(f"{flag} is {value!r}. Give a number of rows, or one like 0.5%.")
        return cls(float(found[1] or found[2]), is_percentage=found[1] is None)

    def allowed(self, rows: int) -> int:
        return math.floor(self.amount * rows / 100 + 1e-9 if self.is_percentage else self.amount)


def account_for_rejects(
    plan: Plan, found: Iterable[pa.Table], limit: RejectLimit, workspace: Workspace
) -> None:
    """Keeps the rejects for the commit; if there are too many, lists them all and raises.

    Args:
        found: entries of rows that were read; those of records are ignored.
    """
    tables = [plan.rejects, *(each.filter(pc.is_valid(each["reason"])) for each in found)]
    rejects = joined(tables).drop_columns(NOT_OF_REJECTS)
    rejects = rejects.sort_by([("source", "ascending"), ("row", "ascending")]).combine_chunks()
    workspace.post(rejected=len(rejects))
    # Duplicates were dropped on request.
    bad = rejects.filter(pc.not_equal(rejects["reason"], "duplicate"))
    rows = plan.dataset_rows
    if len(bad) <= limit.allowed(rows) and len(rejects) < rows:
        workspace.storage.write(workspace.rejects, hashing.seal(parquet_bytes(rejects)))
        return
    path = _list_failure(_listing(rejects), workspace)
    shown = [
        f"\n  row {r['row']}: {r['path'] or r['id']}: {r['reason']}: {r['detail']}"
        for r in bad.slice(0, _SHOWN).to_pylist()
    ]
    raise DataError(
        f"{len(bad):,} of {counted(rows, 'row')} cannot be used, and --max-rejects allows "
        f"{limit.allowed(rows):,}.{''.join(shown)}\nAll are listed in {path}. "
        + " ".join(_advice(plan, bad, any_left=len(rejects) < rows))
    )


def _advice(plan: Plan, bad: pa.Table, *, any_left: bool) -> Iterator[str]:
    """--max-rejects comes last, and not at all where the rows that are left would be wrong too."""
    if not any_left:
        yield "No row is left to build from."
    remedy = plan.remedy if "bad_label" in pc.unique(bad["reason"]).to_pylist() else None
    if remedy:
        yield remedy.advice
    if not any_left or (remedy and not remedy.others_are_right):
        return
    lost = cells.tally(bad["split"])
    lost.subtract(cells.tally(plan.rejects["split"]))
    kept = plan.published.splits if plan.published else {}
    whole = [n for n, split in plan.splits.items() if lost[n] >= sum(split.parts) and n not in kept]
    if whole:
        yield f"Every row of {first_few(whole)} is among them, so none of it would be left."
    start = "Otherwise fix" if remedy else "Fix"
    yield f"{start} them and run again, or give --max-rejects {len(bad)} to build without them."


def stage_rejects(workspace: Workspace) -> tuple[pa.Table, list[StagedFile]]:
    """Returns the rejects that were accounted for, and their side files."""
    table = hashing.unseal(workspace.storage.read(workspace.rejects))
    if table is None:
        raise DataError(f"{workspace.rejects} was damaged during the run. Run the command again.")
    rejects = pq.ParquetFile(pa.BufferReader(table)).read(use_threads=False)
    if not len(rejects):
        return rejects, []
    files = {names.REJECTS: _listing(rejects), names.REJECTS_TABLE: table}
    return rejects, [stage_file(name, data, workspace) for name, data in files.items()]


def _list_failure(listing: bytes, workspace: Workspace) -> str:
    """Writes where no file of a dataset's, or of anybody else's, is harmed. Returns the path."""
    storage = workspace.storage
    runs.require_ticket(workspace)
    seen = {name: storage.stat(workspace.path(name)) for name in names.FAILURE_LISTINGS}
    # Looked at second, and in this order, so that a commit that has begun cannot be missed.
    has_dataset = storage.stat(workspace.journal) or storage.stat(workspace.path(names.INFO))
    name = names.FAILED_REJECTS if has_dataset else names.REJECTS
    path, found = workspace.path(name), seen[name]
    is_ours = not found or is_marked(name, workspace)
    if not (is_ours and storage.swap(path, listing, found.version if found else None)):
        path = workspace.path(f"{workspace.folder}/{names.REJECTS}")
        storage.write(path, listing)
    return path


def _listing(rejects: pa.Table) -> bytes:
    return csv_bytes(names.REJECTS_COLUMNS, rows_of(rejects.select(names.REJECTS_COLUMNS)))
