"""What `shardmill plan --against` prints."""

import dataclasses
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from shardmill.commit.job import MODES, Job
from shardmill.errors import ShardmillError
from shardmill.forecast import Outcome, RowDifferences, foresee, row_differences
from shardmill.format.published import Published
from shardmill.format.snapshot import Snapshot
from shardmill.launch.terminal import say, show, table
from shardmill.wording import counted, first_few

_KINDS = ("new", "changed", "gone", "unusable")
_JSON_EXAMPLES = 20


def show_forecast(job: Job, as_json: bool) -> int:
    """Returns the exit status, which is 1 if every run that is shown would be refused."""
    info, differences, warnings = Snapshot.take(job.workspace).info, None, []
    try:
        differences = row_differences(job, Published(job.out, info)) if info else None
    except ShardmillError as error:
        warnings.append(f"The rows cannot be compared: {error}")
    outcomes = {mode: foresee(each, differences) for mode, each in _by_mode(job).items()}
    warnings += (warning for each in outcomes.values() for warning in each.warnings)
    if as_json:
        facts = {mode: _facts(outcome) for mode, outcome in outcomes.items()}
        rows = differences and _row_facts(differences)
        print(json.dumps({"against": job.out, "rows": rows, "outcomes": facts}))
    else:
        held = info and f"{counted(info.records, 'record')} in {counted(len(info.shards), 'file')}"
        show(f"{job.out} holds {held or 'no dataset'}.")
        if differences:
            show(_row_table(differences))
        for mode, outcome in outcomes.items():
            show(f"{'A plain build' if mode == 'build' else f'--{mode}'} {_sentence(outcome)}")
    for warning in dict.fromkeys(warnings):
        say(f"warning: {warning}")
    return int(all(outcome.refusal for outcome in outcomes.values()))


def _by_mode(job: Job) -> dict[str, Job]:
    """The job itself if it has a mode, and otherwise one of each."""
    if asked := [mode for mode in MODES if getattr(job, mode)]:
        return {asked[0]: job}
    jobs = {"build": job}
    if not job.spec.limit:
        jobs["append"] = dataclasses.replace(job, append=True)
        jobs["sync"] = dataclasses.replace(job, sync=True)
    return jobs | {"overwrite": dataclasses.replace(job, overwrite=True)}


def _row_table(differences: RowDifferences) -> str:
    listed = {kind: getattr(differences, kind) for kind in _KINDS}
    counts = [[f"  {kind}", len(ids)] for kind, ids in listed.items()]
    lines = table([*counts, ["  unchanged", differences.unchanged]]).split("\n")
    examples = [*(first_few(ids, 3) for ids in listed.values()), ""]
    return "\n".join(f"{line}  {ids}".rstrip() for line, ids in zip(lines, examples, strict=True))


def _sentence(outcome: Outcome) -> str:
    if outcome.refusal:
        return f"would be refused:\n{textwrap.indent(outcome.refusal, '    ')}"
    if not outcome.splits:
        return "would have nothing to do."
    sizes = ", ".join(f"{name} {count:,}" for name, count in outcome.splits.items())
    return f"would {', '.join(_deeds(outcome))}.\n    The splits would be {sizes}."


def _deeds(outcome: Outcome) -> Iterator[str]:
    if outcome.status in ("built", "overwritten"):
        yield f"write {counted(outcome.added, 'row')}"
    else:
        yield f"add {counted(outcome.added, 'row')}"
    if outcome.status == "synced":
        yield f"change {outcome.changed:,}, remove {outcome.removed:,}"
        merging = ", and merge small ones" if outcome.merges_files else ""
        yield f"and rewrite {counted(outcome.rewritten, 'file')}{merging}"
    if outcome.moves:
        yield f"and move {outcome.moves}"


def _row_facts(differences: RowDifferences) -> dict[str, Any]:
    listed = {kind: getattr(differences, kind) for kind in _KINDS}
    counts = {kind: len(ids) for kind, ids in listed.items()}
    examples = {kind: ids[:_JSON_EXAMPLES] for kind, ids in listed.items()}
    return counts | {"unchanged": differences.unchanged, "examples": examples}


def _facts(outcome: Outcome) -> dict[str, Any]:
    facts = {key: value for key, value in vars(outcome).items() if key != "moves"}
    return facts | {"moved": outcome.moves.ways.total() if outcome.moves else 0}
