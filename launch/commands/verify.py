"""Check a dataset's sizes, counts, checksums and schema, or any TFRecord file's checksums."""

import argparse
import json

from shardmill.launch.terminal import say, show
from shardmill.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help="a dataset's folder, or TFRecord files or globs"
    )


def run(arguments: argparse.Namespace) -> int:
    from shardmill.format.published import Published
    from shardmill.inspect.survey import find_target, verify_files
    from shardmill.read.verify import verify_dataset

    target = find_target(arguments.paths)
    if isinstance(target, Published):
        problems = list(verify_dataset(target))
        records, files = target.info.records, len(target.info.shards)
    else:
        (records, problems), files = verify_files(target), len(target)
    for problem in problems:
        say(f"error: {problem}")
    if problems and isinstance(target, Published):
        say("Restore those files, or delete them and build again with --overwrite.")
    if arguments.json:
        status = "damaged" if problems else "ok"
        print(
            json.dumps({"status": status, "records": records, "files": files, "problems": problems})
        )
    elif not problems:
        show(f"OK: {counted(records, 'record')} in {counted(files, 'file')}")
    return 1 if problems else 0
