"""Write an HTML report on a dataset.

The page shows the class balance, sample images, rejected rows and duplicates.
"""

from __future__ import annotations

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

from shardmill.launch.terminal import show
from shardmill.wording import byte_size, counted

if TYPE_CHECKING:
    from shardmill.report.copies import CopySet

EXAMPLES = {"Write out/report.html, to open in a browser": "shardmill report out"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATASET [options]"
    parser.add_argument("path", metavar="DATASET", help="a dataset's folder")
    parser.add_argument(
        "--out", metavar="FILE", help="where to write the page (default: DATASET/report.html)"
    )
    parser.add_argument(
        "--sample",
        type=_sample_size,
        default=25_000,
        metavar="N|all",
        help="how many records to measure and to search for near-duplicates (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from shardmill.format.published import Published
    from shardmill.report.page import write_report

    dataset = Published.at(arguments.path)
    records = dataset.info.records
    sample = min(arguments.sample, records)
    with tqdm(total=sample, unit=" records", leave=False, disable=None) as bar:
        report = write_report(dataset, arguments.out, sample, bar.update)
    identical, near = report.copies.identical, report.copies.near
    if arguments.json:
        facts = {
            "status": "ok",
            "report": report.path,
            "bytes": report.size,
            "records": records,
            "sampled": sample,
            "searched": report.searched,
            "identical": [_describe(each) for each in identical],
            "near_duplicates": [_describe(each) for each in near],
        }
        print(json.dumps(facts))
        return 0
    show(f"Identical records: {_summary(identical)}")
    if report.searched:
        show(f"Near-duplicates among {counted(report.searched, 'image')}: {_summary(near)}")
    if sample < records:
        show(f"Sampled {sample:,} of {records:,} records. --sample all reads every one.")
    show(f"Wrote {report.path} ({byte_size(report.size)})")
    return 0


def _sample_size(text: str) -> int:
    if text == "all":
        return sys.maxsize
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number above 0 nor 'all'")
    return int(text)


def _summary(sets: list[CopySet]) -> str:
    if not sets:
        return "none"
    return (
        f"{counted(len(sets), 'set')}, {sum(each.across_splits for each in sets):,} across splits, "
        f"{sum(each.conflicting_labels for each in sets):,} with conflicting labels"
    )


def _describe(copies: CopySet) -> dict[str, Any]:
    return {
        "across_splits": copies.across_splits,
        "conflicting_labels": copies.conflicting_labels,
        "records": [copy.entry._asdict() for copy in copies.copies],
    }
