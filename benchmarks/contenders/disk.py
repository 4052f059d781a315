"""The disk's limit: copies bytes unparsed, and flushes them. disk.py SOURCE OUT [--no-fsync].

SOURCE is a pattern, or a manifest whose images are copied.
"""

import os
import shutil
import sys
from pathlib import Path

from rows import in_shards, labelled


def main(source: Path, out: Path, flushes: bool) -> None:
    out.mkdir()
    if source.suffix == ".csv":
        groups = in_shards([source.parent / name for name, _ in labelled(source)])
    else:
        groups = [[path] for path in source.parent.glob(source.name)]
    for number, paths in enumerate(groups):
        with (out / str(number)).open("wb") as new:
            for path in paths:
                # Not `copyfile`, which may only share the blocks where the file system can.
                with path.open("rb") as old:
                    shutil.copyfileobj(old, new, 1 << 20)
    for path in out.iterdir() if flushes else ():
        with path.open("rb") as file:
            os.fsync(file.fileno())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), "--no-fsync" not in sys.argv)
