"""Show what is in a dataset or in any TFRecord files.

It prints the counts, each key's type and shape, and the first records.
"""

import argparse
import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from shardmill.launch.terminal import say, show, split_table, table
from shardmill.wording import counted

EXAMPLES = {
    "Describe a dataset": "shardmill inspect out",
    "Save the first ten images of files that another program wrote": (
        "shardmill inspect 'old/*.tfrec' --limit 10 --save-images pictures"
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PATH [PATH ...] [options]"
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help="a dataset's folder, or TFRecord files or globs"
    )
    parser.add_argument(
        "--show", metavar="N", type=_count, default=2, help="how many records to print (default: 2)"
    )
    parser.add_argument(
        "--limit",
        metavar="N",
        type=_count,
        help="how many records to read (default: all, but 1,000 of a dataset's folder unless "
        "--save-images is given)",
    )
    parser.add_argument(
        "--save-images",
        metavar="DIR",
        help="save the images of the records that are read, and copies with any boxes drawn",
    )


def run(arguments: argparse.Namespace) -> int:
    from shardmill.inspect.survey import find_target, survey

    target = find_target(arguments.paths)
    found = survey(target, arguments.show, arguments.limit, arguments.save_images)
    if arguments.json:
        print(json.dumps(found))
    else:
        show("\n\n".join(_paragraphs(found)))
    if arguments.save_images is not None:
        say(f"Saved {counted(found['images_saved'], 'image')} in {arguments.save_images}")
    for problem in found["problems"]:
        say(f"error: {problem}")
    return 1 if found["problems"] else 0


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count; give 0 or more")
    return int(text)


def _paragraphs(found: Mapping[str, Any]) -> Iterator[str]:
    from shardmill.inspect.describing import headline, key_rows, record_rows

    yield "\n".join(headline(found))
    if dataset := found.get("dataset"):
        splits = dataset["splits"]
        yield split_table(
            {name: {"records": s["records"], "files": s["files"]} for name, s in splits.items()},
            {name: split["classes"] for name, split in splits.items()},
            list(dataset["classes"]),
            dataset.get("objects", {}).get("splits"),
        )
    if len(rows := key_rows(found)) > 1:
        yield table(rows, text_columns=len(rows[0]))
    for position, record in enumerate(found["first"]):
        yield f"Record {position}\n" + textwrap.indent(table(record_rows(record), 2), "  ")
