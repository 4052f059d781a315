"""Gives the sizes and times of many local files. It also runs as a program, with no packages."""

import os
import stat
import struct
import sys

# A size, and the times of modification and change.
FACTS = struct.Struct("3q")
UNKNOWN = -1


def describe(names: bytes) -> bytes:
    """Takes names with NULs between them. The size is UNKNOWN for all but a regular file."""
    pack, is_regular, unknown = FACTS.pack, stat.S_ISREG, FACTS.pack(UNKNOWN, 0, 0)
    facts = []
    for name in names.split(b"\0"):
        try:
            found = os.stat(name)
            packed = pack(found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            facts.append(packed if is_regular(found.st_mode) else unknown)
        except (OSError, struct.error):
            facts.append(unknown)
    return b"".join(facts)


if __name__ == "__main__":
    sys.stdout.buffer.write(describe(sys.stdin.buffer.read()))
