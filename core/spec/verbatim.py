"""Finds the parts of a message that are the user's own text, or a command for a shell."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import get_args

from shardmill.errors import Reason

# As `repr` and `shlex.quote` write text. An apostrophe follows a letter, and so opens nothing.
QUOTED = r"""(?<!\w)(?:'(?:'"'"'|[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_REASONS = "|".join(get_args(Reason))
# In either form, since an error may cross several boundaries.
_FUNCTION = r"^(?:--)?(?:transform|decoder)[ =]"
_PARTS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"({QUOTED}|`[^`\n]*`)",
        # What is indented below a function's name is its traceback.
        rf"{_FUNCTION}.*((?:\n  .*)+)",
        rf"{_FUNCTION}\S+ failed on (.*?)(?:: |$)",
        # A reject's path, and what the user's function said of it.
        rf"^  row \d+: (.*?): (?:{_REASONS}): ",
        r"^  row \d+: .*?: (?:transform|decoder): (.*)",
        r"The choices are: (.*?)(?:\.\s|$)",
        r"\b(shardmill (?:build|plan|inspect|verify|report|export) .*?)(?:[.,;:]\s|$)",
    )
]
_PATH_START = re.compile(r"(?<![^\s(=])/")
_PATH_END = re.compile(r"[\s/#]|[.,;:)](?=\s|$)|$")
_LONGEST_NAME = 255


def verbatim_parts(message: str, given: Iterable[str]) -> Iterator[range]:
    """`given` is text that the caller passed, such as paths, which may have spaces."""
    for part in _PARTS:
        yield from (range(*found.span(1)) for found in part.finditer(message))
    for text in given:
        yield from (range(*found.span()) for found in re.finditer(re.escape(text), message))


def is_in_a_path(message: str, at: int) -> bool:
    """A path with spaces is not quoted, so only the disk can tell where it ends."""
    starts = [found.start() for found in _PATH_START.finditer(message, 0, at)]
    ends = _PATH_END.finditer(message, at + 1, at + _LONGEST_NAME)
    return bool(starts) and any(os.path.lexists(message[starts[-1] : e.start()]) for e in ends)
