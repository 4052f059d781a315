"""What a run would do to a dataset that is there, worked out by its rules and without writing."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.commit.compare import compare_rows
from shardmill.commit.decide import decide, load_for, rows_to_write
from shardmill.commit.job import Job
from shardmill.errors import ShardmillError, refuse_warnings
from shardmill.format.published import Published, Remainder, joined
from shardmill.format.snapshot import Snapshot
from shardmill.preview import placed, read_contents
from shardmill.splits.known import BY_CONTENT, BY_ID, PLACE_COLUMNS, Moves, match_rows, matched
from shardmill.write.merging import has_files_to_merge
from shardmill.write.plan import Plan, plan_shards, split_order

_ROW_KEY = ["source", "row"]


@dataclass(frozen=True)
class RowDifferences:
    """Ids. A `changed` row that was renamed is listed as "old -> new".

    Attributes:
        unusable: rows that were rejects and still are what they were, or that cannot be read.
        digests: the content of each of the source's rows.
    """

    new: list[str]
    changed: list[str]
    gone: list[str]
    unusable: list[str]
    unchanged: int
    digests: pa.Table


@dataclass(frozen=True)
class Outcome:
    """`status` is one of a build's, or "refused". Rows that turn out to be bad are counted too.

    Attributes:
        rewritten: the published files that would go or be replaced, apart from any that are merged.
        splits: the dataset's records afterwards.
    """

    status: str
    refusal: str | None = None
    added: int = 0
    changed: int = 0
    removed: int = 0
    rewritten: int = 0
    merges_files: bool = False
    moves: Moves | None = None
    splits: dict[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def row_differences(job: Job, dataset: Published) -> RowDifferences:
    """Reads the files of the rows that differ, so as to recognize those that were only renamed."""
    scratch = job.unpacking_folder
    manifest = load_for(job.source, job.spec, job.functions, scratch, [job.out], dataset)
    changes = compare_rows(manifest, dataset, job.spec, scratch)
    is_fresh, records = changes.records < 0, dataset.records(PLACE_COLUMNS)
    fresh = dataclasses.replace(manifest, rows=manifest.rows.filter(is_fresh))
    unsearched = job.spec.model_copy(update={"near_duplicates": None})
    contents = read_contents(fresh, unsearched, job.functions)
    rows = _with_digests(fresh.rows, contents)
    departing = records.take(np.setdiff1d(np.arange(len(records)), changes.records))

    is_usable = pc.is_valid(rows["digest"]).to_numpy()
    if (rejects := dataset.rejects(BY_ID[0])) is not None:
        is_mended = pc.is_in(rows["id"], manifest.rows["id"].filter(changes.is_mended)).to_numpy()
        # A copy that was dropped gets in once its twin is gone.
        is_heir = pc.is_in(rows["digest"], departing["digest"]).to_numpy()
        is_usable &= (match_rows(rows, rejects, BY_ID) < 0) | is_mended | is_heir
    usable = rows.filter(is_usable)
    matches = match_rows(usable, departing, BY_CONTENT)
    pairs = zip(
        matched(departing, matches)["id"].to_pylist(), usable["id"].to_pylist(), strict=True
    )
    known = _with_digests(manifest.rows.filter(~is_fresh), records.take(changes.records[~is_fresh]))
    return RowDifferences(
        new=usable["id"].filter(matches < 0).to_pylist(),
        changed=[now if was == now else f"{was} -> {now}" for was, now in pairs if was is not None],
        gone=departing["id"].filter(~np.isin(np.arange(len(departing)), matches)).to_pylist(),
        unusable=rows["id"].filter(~is_usable).to_pylist(),
        unchanged=len(known),
        digests=joined([known, rows]),
    )


def _with_digests(rows: pa.Table, contents: pa.Table) -> pa.Table:
    rows = rows.select([*_ROW_KEY, "id", "split"])
    for name in (name for name in ("digest", "main_digest") if name in contents.column_names):
        rows = rows.append_column(name, contents[name])
    return rows


def foresee(job: Job, differences: RowDifferences | None) -> Outcome:
    try:
        return _outcome(job, Snapshot.take(job.workspace), differences)
    except ShardmillError as error:
        return Outcome("refused", str(error))


def _outcome(job: Job, base: Snapshot, differences: RowDifferences | None) -> Outcome:
    decision, old = decide(job, base), base.info
    if not decision.has_work:
        return Outcome("nothing_new" if job.append else "up_to_date", warnings=decision.warnings)
    manifest = placed(rows_to_write(job, decision), job.spec, job.functions)
    plan = plan_shards(manifest, job.spec)
    if job.strict:
        refuse_warnings(plan.warnings)
    splits = Counter({name: sum(split.parts) for name, split in plan.splits.items()})
    if manifest.published:
        splits.update(manifest.published.records(["split"])["split"].to_pylist())
    sizes = {name: splits[name] for name in sorted(splits, key=split_order)}
    outcome = Outcome("built", added=plan.rows, splits=sizes, warnings=plan.warnings)
    if plan.sync:
        return _of_sync(outcome, plan, plan.sync.dataset, len(plan.sync.successors))
    if old is None or job.append:
        return dataclasses.replace(outcome, status="appended" if old else "built")
    moves = None
    if differences:
        rows = manifest.rows.filter(pc.is_null(manifest.rows["reason"]))
        known = matched(differences.digests, match_rows(rows, differences.digests, [_ROW_KEY]))
        records = Published(job.out, old).records(PLACE_COLUMNS)
        moves = Moves.between(records, _with_digests(rows, known))
    return dataclasses.replace(
        outcome, status="overwritten", rewritten=len(old.shards), moves=moves
    )


def _of_sync(outcome: Outcome, plan: Plan, dataset: Remainder, changed: int) -> Outcome:
    return dataclasses.replace(
        outcome,
        status="synced",
        added=plan.rows - changed,
        changed=changed,
        removed=len(dataset.leaving) - changed,
        rewritten=len(pc.unique(dataset.departing(["file"])["file"])),
        merges_files=has_files_to_merge(dataset.info, plan.spec),
    )
