"""Check a dataset or any TFRecord files for damage.

It reads every record. A dataset's sizes, counts, checksums and schema are compared with its
dataset.json; other files have only their checksums checked. Damage gives exit status 1.
"""

import argparse
import json

from shardmill.launch.terminal import say, show
from shardmill.wording import counted

EXAMPLES = {
    "Check a dataset, for example after copying it": "shardmill verify out",
    "Check files that another program wrote": "shardmill verify 'old/*.tfrec'",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PATH [PATH ...] [options]"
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
