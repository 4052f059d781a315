"""The rules for what a build may do to what is already in its folder."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.commit import compare, refusals
from shardmill.commit.job import Job
from shardmill.commit.journal import settle
from shardmill.commit.publish import clear_failures
from shardmill.commit.refusals import described
from shardmill.errors import DataError, ShardmillError, refuse_warnings
from shardmill.format import runs
from shardmill.format.info import MANIFEST_STEP, DatasetInfo, FunctionInfo
from shardmill.format.losses import loss_warnings
from shardmill.format.ownership import recognize_files, recognize_side_files
from shardmill.format.published import Published, Remainder, UnreadableTableError, damaged_files
from shardmill.format.snapshot import Replaced, Snapshot
from shardmill.model.functions import Functions
from shardmill.model.rows import Rows
from shardmill.sources.containers.gathered import gather_rows
from shardmill.sources.glance import late_defaults
from shardmill.sources.inheriting import with_inherited_splits
from shardmill.sources.loading import load_source, spec_for
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits.near_duplicates import with_unseen_rows
from shardmill.splits.trial import limit_rows
from shardmill.storage import storage_for
from shardmill.storage.listings import keeping_listings
from shardmill.tables import cells
from shardmill.wording import first_few
from shardmill.write.calls import decode_with
from shardmill.write.merging import has_files_to_merge
from shardmill.write.plan import Plan, check_removals, plan_shards

# Up to here, comparing the rows takes less time than starting a job to do it.
_FEW_ROWS = 20_000
_STAY = "Published records stay; --sync removes them."
_MISPLACED = "in another split or fold in --splits-from"


@dataclass(frozen=True)
class Decision:
    """What a run has to do.

    Attributes:
        vanished: the dataset's rows that an append no longer found in the source.
        compared, rows: for an append or a sync, all the source's rows, and how they differ.
    """

    has_work: bool
    replaces: Replaced = field(default_factory=Replaced)
    warnings: tuple[str, ...] = ()
    vanished: int = 0
    compared: Manifest | None = None
    rows: compare.RowChanges | None = None


def start_job(job: Job) -> Manifest | DatasetInfo:
    """A job's first step. Returns the rows to write or, if there are none, the dataset."""
    workspace = job.workspace
    runs.require_ticket(workspace)
    base = settle(workspace)
    defaults = late_defaults(job.source, job.spec) if job.lacks_defaults else {}
    job = job.with_spec(job.spec.model_copy(update=defaults))
    try:
        decision = decide(job, base)
    except (DataError, OSError) as error:
        if base.is_settled():
            raise
        raise runs.OvertakenError.at(job.out) from error
    if decision.has_work:
        workspace.post(vanished=decision.vanished)
        return dataclasses.replace(rows_to_write(job, decision), defaults=defaults)
    clear_failures(base)
    workspace.post(is_idle=True, vanished=decision.vanished, warnings=decision.warnings)
    if not workspace.has_launcher:
        runs.discard([workspace])
    assert base.info is not None
    return base.info


def start_with_rows(job: Job, home: str, stashed: Iterable[Rows]) -> Manifest | DatasetInfo:
    """Like `start_job`, for the rows of a user's pipeline. A night may bring none to append."""
    if gather_rows(stashed, job.source, home):
        return start_job(job)
    if job.append and (info := settle(job.workspace).info):
        return info
    raise DataError("The PCollection has no rows, so there is nothing to write.")


@keeping_listings()
def decide(job: Job, base: Snapshot) -> Decision:
    """Raises DataError, saying what differs, unless the build may go ahead or need not."""
    if base.info is None:
        return Decision(True, _without_dataset(job, base))
    published = Published(job.out, base.info)
    if differences := _evident_differences(job, published):
        return _overwrite(job, base, differences)
    if job.builds_on_dataset:
        decision = _decide_sync(job, published) if job.sync else _decide_append(job, published)
        if decision.compared and decision.compared.conflicts:
            raise refusals.cannot_append_changes(job.out, decision.compared.conflicts)
        return decision if decision.has_work else _idle(job, decision, decision.compared, published)
    # Classes that appends brought are numbered in the order they came, which is no difference.
    manifest = _load(job, None if published.info.is_as_built else published)
    if differences := _row_differences(job, manifest, published):
        return _overwrite(job, base, differences, manifest)
    doubts = described(compare.doubtful_rejects(published), "perhaps rejected for lack of memory")
    if doubts and job.overwrite:
        return _overwrite(job, base, doubts)
    advice = (f"{text}. Give --append or --overwrite to try again." for text in doubts)
    return _idle(job, Decision(False, warnings=tuple(advice)), manifest, published)


def _idle(
    job: Job, decision: Decision, manifest: Manifest | None, published: Published
) -> Decision:
    """A dataset that was built with warnings does not pass --strict by being there already."""
    if job.strict and manifest:
        info = published.info
        losses = () if job.builds_on_dataset else loss_warnings(info.conversions, info.records)
        refuse_warnings([*decision.warnings, *manifest.warnings, *losses])
    return decision


def decide_early(job: Job, base: Snapshot) -> Decision | None:
    """For a launcher: refuses what the job would, as far as that is quick. None if it is not."""
    if base.info is None or base.info.records <= _FEW_ROWS:
        return dataclasses.replace(decide(job, base), compared=None, rows=None)
    differences = _evident_differences(job, Published(job.out, base.info))
    return _overwrite(job, base, differences) if differences else None


def rows_to_write(job: Job, decision: Decision) -> Manifest:
    manifest = decision.compared or _load(job, None)
    if manifest.published:
        rows = _unwritten_rows(job, manifest.rows, manifest.published, decision)
        manifest = dataclasses.replace(manifest, rows=rows)
    return dataclasses.replace(
        manifest,
        replaces=decision.replaces,
        functions=FunctionInfo.of(job.functions),
        warnings=(*decision.warnings, *manifest.warnings),
        strict=job.strict,
    )


def _unwritten_rows(job: Job, rows: pa.Table, dataset: Published, decision: Decision) -> pa.Table:
    """Earlier rejects are among them."""
    assert decision.rows is not None
    is_wanted = decision.rows.records < 0 if job.sync else ~decision.rows.has_record
    if job.spec.near_duplicates:
        return with_unseen_rows(rows, is_wanted, dataset)
    return cells.kept(rows, is_wanted)


@keeping_listings()
def rows_to_append(job: Job) -> Manifest:
    """For a pipeline that chains the stages itself. It commits even if there are none."""
    published = Published.at(job.out)
    if damage := _damage(published):
        raise refusals.cannot_append(job.out, damage, refusals.RESTORE)
    decision = _decide_append(job, published)
    return dataclasses.replace(rows_to_write(job, decision), replaces=None)


def _decide_append(job: Job, published: Published) -> Decision:
    manifest, rows = _compared(job, published)
    changed = (*described(rows.changed, "changed"), *described(rows.misplaced, _MISPLACED))
    gone = described(rows.vanished, "gone from the source")
    return Decision(
        has_work=_has_more(job, rows, published),
        replaces=Replaced(published.info.generation),
        warnings=(
            *(f"{text}. {_STAY}" for text in gone),
            *refusals.lapsed_policies(job, published.info),
        ),
        vanished=len(rows.vanished),
        compared=dataclasses.replace(manifest, published=published, conflicts=changed),
        rows=rows,
    )


def _decide_sync(job: Job, published: Published) -> Decision:
    manifest, rows = _compared(job, published)
    info = published.info
    is_leaving = np.ones(info.records, np.bool_)
    is_leaving[rows.records[rows.records >= 0]] = False
    leaving = np.flatnonzero(is_leaving)
    remainder = Remainder.of(published, leaving, job.allowed_removals(info.records))
    # Whatever the new rows turn out to be, they cannot stand in for more than their number.
    check_removals(remainder, len(leaving) - int((rows.records < 0).sum()))
    warnings = refusals.check_exported_images(job, info) if len(leaving) else []
    has_less = bool(len(leaving) or rows.vanished) or has_files_to_merge(info, job.spec)
    return Decision(
        has_work=has_less or _has_more(job, rows, published),
        replaces=Replaced(info.generation),
        warnings=(*warnings, *refusals.lapsed_policies(job, info)),
        compared=dataclasses.replace(manifest, published=remainder),
        rows=rows,
    )


def _compared(job: Job, published: Published) -> tuple[Manifest, compare.RowChanges]:
    """Refuses if the source's rows would get another kind of record."""
    manifest = _load(job, published)
    if found := compare.layout_differences(published.info, manifest, appending=True):
        raise refusals.cannot_build_on(job, found)
    return manifest, compare.compare_rows(manifest, published, job.spec, job.unpacking_folder)


def _has_more(job: Job, rows: compare.RowChanges, published: Published) -> bool:
    is_unsearched = job.spec.near_duplicates and not published.info.near_duplicates
    return bool(rows.added or rows.mended or is_unsearched or compare.doubtful_rejects(published))


def plan_records(
    manifest: Manifest, spec: Spec, source: str | None, steps: Sequence[FunctionInfo] = ()
) -> Plan:
    """Plans the shards, unless they would join records that were made in another way.

    Args:
        source: for its defaults, if the spec has not been given them yet.
        steps: the user's own, which the records will pass.
    """
    old = manifest.published.info if manifest.published else None
    spec = spec.model_copy(update=manifest.defaults)
    spec = with_inherited_splits(with_defaults(spec, source, old) if source else spec)
    manifest = dataclasses.replace(manifest, functions=(*manifest.functions, *steps))
    warnings = _check_append(manifest, manifest.published, spec) if manifest.published else []
    manifest = dataclasses.replace(manifest, warnings=(*manifest.warnings, *warnings))
    plan = plan_shards(manifest, spec)
    if plan.strict:
        refuse_warnings(plan.warnings)
    return plan


def _check_append(manifest: Manifest, published: Published, spec: Spec) -> list[str]:
    """Refuses what is known to differ, and returns warnings of what cannot be known."""
    old, functions, doubts = published.info, list(manifest.functions), []
    conflicts = list(manifest.conflicts)
    if any(each.role == MANIFEST_STEP for each in functions):
        # Rows were compared before those steps, and a filter for new rows may differ every night.
        doubts, conflicts = conflicts, []
        pairs = zip(old.functions, functions, strict=False)
        for at, (was, now) in enumerate(pairs):
            if was.role == now.role == MANIFEST_STEP:
                doubts += compare.function_differences([was], [now])
                functions[at] = was
    if old.is_from_first_release and (names := [f.name for f in functions if f.is_step]):
        doubts.append(f"it does not say which steps made it, and these do now: {first_few(names)}")
        functions = [each for each in functions if not each.is_step]
    if found := _other_making(old, spec, functions, appending=True):
        raise refusals.cannot_append(published.folder, found)
    if conflicts:
        raise refusals.cannot_append_changes(published.folder, conflicts)
    return [f"Make sure that the new records fit the dataset: {doubt}." for doubt in doubts]


def with_defaults(spec: Spec, source: str, old: DatasetInfo | None = None) -> Spec:
    """Adds the source's defaults, except those that the dataset to append to was made without."""
    defaults, was = spec_for(source, Spec()), old.spec if old else {}
    unset = defaults.model_fields_set - spec.model_fields_set
    wanted = (key for key in unset if key not in was or was[key] != getattr(spec, key))
    return spec.model_copy(update={key: getattr(defaults, key) for key in wanted})


def _load(job: Job, published: Published | None) -> Manifest:
    return load_for(job.source, job.spec, job.functions, job.unpacking_folder, [job.out], published)


def load_for(
    source: str,
    spec: Spec,
    functions: Functions,
    scratch: str,
    exclude: Sequence[str] = (),
    published: Published | None = None,
) -> Manifest:
    """Like `load_source`. The user's functions may decide what type the stored images have."""
    decode = partial(decode_with, options=spec.image_settings, functions=functions)
    roles, own = functions.roles, decode if functions.in_order else None
    manifest = load_source(
        source, spec, exclude, published, roles=roles, scratch=scratch, decode=own
    )
    return limit_rows(manifest, spec)


def _without_dataset(job: Job, base: Snapshot) -> Replaced:
    first_index = job.spec.first_index
    # With --first-index, the files that are there are meant to stay.
    may_salvage = job.overwrite and (base.is_damaged or not first_index)
    if may_salvage and (files := recognize_files(base.workspace, first_index, base.data)):
        return Replaced.at(base, files)
    base.require_legible()
    if not (job.overwrite or first_index):
        refusals.refuse_loose_files(base.workspace)
    return Replaced()


def _overwrite(
    job: Job, base: Snapshot, differences: list[str], manifest: Manifest | None = None
) -> Decision:
    """The one way on from a dataset that differs. Raises unless the user has asked for it."""
    if base.info and base.info.spec.get("limit") and not job.overwrite:
        raise refusals.holds_a_trial(job.out, differences)
    assert base.info is not None
    published = Published(job.out, base.info)
    is_damaged = bool(_damage(published))
    if job.builds_on_dataset:
        raise refusals.cannot_build_on(job, differences, is_damaged=is_damaged)
    if not job.overwrite:
        can_build_on = not is_damaged and _can_build_on(job, published, manifest)
        raise refusals.holds_another(
            job.out, differences, is_damaged=is_damaged, can_build_on=can_build_on
        )
    if is_damaged:
        strays = recognize_files(base.workspace, base.first_index, base.data)
    else:
        strays = set(recognize_side_files(base.workspace))
    return Decision(True, Replaced.at(base, strays - base.file_names))


def _can_build_on(job: Job, published: Published, manifest: Manifest | None) -> bool:
    """Whether to advise --sync and --append, judged by the source only if it was read anyway."""
    info = published.info
    if _other_making(info, job.spec, FunctionInfo.of(job.functions), appending=True):
        return False
    if not (manifest and compare.layout_differences(info, manifest, appending=True)):
        return True
    # An update numbers the classes as the dataset does, which may leave no difference.
    try:
        return not compare.layout_differences(info, _load(job, published), appending=True)
    except ShardmillError:
        return False


def _evident_differences(job: Job, published: Published) -> list[str]:
    """Those that show without a look at any row."""
    functions, exports = FunctionInfo.of(job.functions), job.spec.export_images
    appending = job.builds_on_dataset
    found = _damage(published) or _other_making(published.info, job.spec, functions, appending)
    if exports and not appending and not storage_for(exports).is_folder(exports):
        found.append(f"no images have been exported to {exports}")
    return found


def _other_making(
    info: DatasetInfo, spec: Spec, functions: Sequence[FunctionInfo], appending: bool
) -> list[str]:
    in_spec = compare.spec_differences(info, spec, appending)
    return in_spec + compare.function_differences(info.functions, functions)


def _row_differences(job: Job, manifest: Manifest, published: Published) -> list[str]:
    found = compare.layout_differences(published.info, manifest, appending=False)
    if found and job.overwrite:
        return found
    try:
        rows = compare.compare_rows(manifest, published, job.spec, job.unpacking_folder)
    except UnreadableTableError as error:
        return [str(error)]
    found += described(rows.added, "new")
    found += described(rows.changed + rows.mended, "changed")
    found += described(rows.vanished, "gone from the source")
    found += described(rows.misplaced, _MISPLACED)
    if rows.reordered and not (rows.added or rows.vanished):
        found.append("the rows are in another order")
    # Last, since it reads the whole dataset.
    return found or (_damage(published, look_inside=True) if job.overwrite else [])


def _damage(published: Published, look_inside: bool = False) -> list[str]:
    info = published.info
    # Renames stay pending only if their files are damaged.
    files = damaged_files(published.folder, info.files, look_inside or bool(info.pending_renames))
    found = [f"files are missing or damaged: {first_few(files)}"] if files else []
    try:
        _ = info.layout
    except DataError as error:
        found.append(str(error))
    return [*info.faults(), *found]
