"""Tells a lack of memory, which may pass, from damage, which makes a reject."""

import mmap
import re

from shardmill.limits import MAX_PIXELS

# The words of libjpeg, TurboJPEG, OpenCV, C++, zlib and the loader of shared libraries.
_WORDS = re.compile(
    r"Insufficient memory|Memory allocation fail|bad_alloc|^Error -4 while|failed to map segment"
)
# More than any decoder takes, with its copies of the picture, its tables and its threads' stacks.
_BYTES_A_PIXEL = 24
_FIXED_BYTES = 64 << 20


def is_memory_fault(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_WORDS.search(str(error)))


def require_room(pixels: int) -> None:
    """Raises MemoryError unless a picture of this size could be decoded now.

    Some decoders report a failed allocation as they do damage, so their word counts only if there
    was room. The memory is asked for and never touched.
    """
    size = _FIXED_BYTES + _BYTES_A_PIXEL * (pixels if 0 < pixels <= MAX_PIXELS else 0)
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except OSError:
        raise MemoryError from None
