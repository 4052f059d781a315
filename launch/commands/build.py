"""Build a dataset, or bring it up to date.

If a build is interrupted, run the same command again to resume it.
"""

import argparse
import contextlib
import dataclasses
import json
import signal
import threading
from collections.abc import Iterator, Mapping

from shardmill import stalls
from shardmill.format import names
from shardmill.launch.parsing import common
from shardmill.launch.progress_bar import ProgressBar
from shardmill.launch.spec_flags import SOURCE_HELP, add_mode_flags, add_spec_flags, spec_from
from shardmill.launch.terminal import say, split_table
from shardmill.pipelines import BuildResult, build
from shardmill.wording import byte_size, counted

EXAMPLES = {
    "A folder with one subfolder per class, resized and split": (
        "shardmill build photos out --resize 224 --splits train=0.8,val=0.2"
    ),
    "A table of image names and labels, in five folds": (
        "shardmill build train.csv folds --images train_images --folds 5"
    ),
    "Bounding boxes from COCO, Pascal VOC, YOLO or LabelMe annotations": (
        "shardmill build coco boxes --preset detection"
    ),
}
_HEADLINES = {
    "built": "Built",
    "overwritten": "Replaced",
    "appended": "Appended to",
    "synced": "Synced",
    "up_to_date": "Up to date in",
    "nothing_new": "Nothing new for",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE OUT [options] [Beam options]"
    parser.add_argument("source_path", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("out", metavar="OUT", help="the dataset's folder: local, gs:// or s3://")
    add_spec_flags(parser)
    group = parser.add_argument_group(
        "Running", "Any other option, such as --runner, is passed to Apache Beam."
    )
    rejects = group.add_argument(
        "--max-rejects",
        metavar="N|P%",
        default="0",
        help="how many bad rows to skip without failing (default: 0)",
    )
    group.add_argument("--strict", action="store_true", help="fail on any warning about the data")
    for flag in (rejects, *add_mode_flags(group)):
        common(flag)
    group.add_argument(
        "--workers",
        metavar="N",
        type=int,
        help="the number of local worker processes (default: one per core)",
    )
    parser.set_defaults(beam_options=[])


def run(arguments: argparse.Namespace) -> int:
    arguments.facts.update(dataclasses.asdict(BuildResult("built", arguments.out)))
    spec = spec_from(arguments)
    if arguments.beam_options:
        from shardmill.pipelines.runners.beam_options import check_flags

        check_flags(arguments.beam_options, arguments.parser._option_string_actions)
    bar = ProgressBar()
    try:
        with _termination_as_interrupt(), stalls.watching_files(bar.said.append):
            result = build(
                arguments.source_path,
                arguments.out,
                spec,
                transform=arguments.transform,
                decoder=arguments.decoder,
                overwrite=arguments.overwrite,
                append=arguments.append,
                sync=arguments.sync,
                max_rejects=arguments.max_rejects,
                max_removed=arguments.max_removed,
                strict=arguments.strict,
                workers=arguments.workers,
                beam_options=arguments.beam_options,
                on_progress=bar,
            )
    finally:
        bar.close()
        arguments.facts.update(rejected=bar.last.rejected if bar.last else 0, warnings=bar.said)
    bar.warn(result.warnings)
    say("\n".join(_summary(result, arguments.out)))
    if arguments.json:
        print(json.dumps(dataclasses.asdict(result)))
    return 0


@contextlib.contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """A scheduler stops a job with SIGTERM. That too should release the lock and print JSON."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _summary(result: BuildResult, out: str) -> Iterator[str]:
    from shardmill.format.info import read_info

    if result.status == "submitted":
        yield f"Submitted as {result.job_id}. The job writes {out}/{names.INFO} when it is done."
        return
    if result.status == "prepared":
        yield f"Prepared the job for {out}, and did not submit it."
        return
    info = read_info(result.out)
    size = byte_size(sum(shard.bytes for shard in info.shards))
    yield (
        f"{_HEADLINES[result.status]} {out}: {counted(info.records, 'record')} in "
        f"{counted(result.files, 'file')}, {size}, {result.rejected:,} rejected "
        f"({result.seconds:.1f} s)"
    )
    if limit := info.spec.get("limit"):
        yield f"This is a trial, made with --limit {limit}. Leave that out for the full dataset."
    if result.status in ("up_to_date", "nothing_new"):
        return
    yield split_table(
        {name: {"records": s.records, "files": len(s.shards)} for name, s in info.splits.items()},
        {name: split.classes for name, split in info.splits.items()},
        [each.name for each in info.classes],
        info.objects.splits if info.objects else None,
    )
    if objects := info.objects:
        listed = f"; listed in {out}/{names.OBJECTS}" if objects.dropped or objects.changed else ""
        yield f"Objects: {objects}{listed}"
    if result.status == "appended":
        yield f"New records: {result.written:,}"
    if result.status == "synced":
        added, changed, removed = result.added, result.changed, result.removed
        yield f"Rows: {added:,} added, {changed:,} changed, {removed:,} removed"
    if result.merged:
        yield f"Merged small files: {result.merged:,} fewer"
    if result.new_classes:
        yield f"New classes: {', '.join(result.new_classes)}"
    if result.reused:
        yield f"Reused from an earlier run: {counted(result.reused, 'row')}"
    if info.reencoded:
        yield f"Re-encoded: {counted(info.reencoded, 'image')}"
    if result.rejected:
        yield f"Rejected: {counted(result.rejected, 'row')}, listed in {out}/{names.REJECTS}"
    identical = _sets(result.duplicates, "identical set", f"{out}/{names.DUPLICATES}")
    yield f"Duplicates: {identical or 'no two records are identical'}"
    if near := result.near_duplicates:
        alike = _sets(near, "set", f"{out}/{names.NEAR_DUPLICATES}")
        scope = f"among the {counted(near['searched'], 'record')} searched"
        yield f"Near-duplicates {scope}: {alike or 'none'}"
    elif info.layout.photos:
        yield "Resized or mirrored copies were not searched for; --near-duplicates does that."


def _sets(counts: Mapping[str, int], noun: str, listing: str) -> str | None:
    if not counts["sets"]:
        return None
    return (
        f"{counted(counts['records'], 'record')} in {counted(counts['sets'], noun)}; "
        f"{counts['conflicting_labels']:,} with conflicting labels, {counts['across_splits']:,} "
        f"across splits; listed in {listing}"
    )
