"""Write the files with which TFDS, DALI or the tfrecord package read a dataset."""

import argparse
import json

from shardmill.launch.terminal import say, show
from shardmill.wording import first_few


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "kind",
        choices=("tfds", "index"),
        help="metadata for tfds.builder_from_directory, or an index of each shard",
    )
    parser.add_argument("path", metavar="DATASET", help="a dataset's folder")
    parser.add_argument(
        "--remove", action="store_true", help="delete the export, which builds otherwise keep true"
    )


def run(arguments: argparse.Namespace) -> int:
    from shardmill.commit.exports import export, remove_export

    path, kind = arguments.path, arguments.kind
    files, caveats = (remove_export(path, kind), []) if arguments.remove else export(path, kind)
    status = "removed" if arguments.remove else "exported"
    for caveat in caveats:
        say(f"warning: {caveat}")
    if arguments.json:
        print(json.dumps({"status": status, "files": files, "warnings": caveats}))
    elif files:
        show(f"{status.capitalize()} in {path}: {first_few(files, 3)}")
    else:
        show(f"{path} has no {kind} export")
    return 0
