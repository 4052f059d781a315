"""Add the files that TFDS or DALI needs for a dataset.

They are written into the dataset's folder, and later builds keep them up to date.
"""

import argparse
import json

from shardmill.launch.terminal import say, show
from shardmill.wording import first_few

EXAMPLES = {
    "Make a dataset readable by tfds.builder_from_directory": "shardmill export tfds out",
    "Write an index of each shard, for DALI or the tfrecord package": "shardmill export index out",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s tfds|index DATASET [options]"
    parser.add_argument(
        "kind",
        choices=("tfds", "index"),
        help="tfds writes metadata for TensorFlow Datasets, and index an index of each shard",
    )
    parser.add_argument("path", metavar="DATASET", help="a dataset's folder")
    parser.add_argument("--remove", action="store_true", help="delete the exported files instead")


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
