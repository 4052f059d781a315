"""The codec libraries' versions, memory faults and settings. It imports none of them."""

import contextlib
import mmap
import re
import threading
from collections.abc import Callable, Iterator
from importlib import metadata

from shardmill.errors import BadRowError
from shardmill.images.formats import Header, cut_short, damaged, decoded_bytes, name_of, unsupported
from shardmill.limits import MAX_PIXELS

# OpenCV comes under four names.
_DISTRIBUTIONS = (
    "opencv-python-headless",
    "opencv-python",
    "opencv-contrib-python-headless",
    "opencv-contrib-python",
    "pillow",
    "simplejpeg",
    "tifffile",
    "imagecodecs",
    "pi-heif",
    "pycocotools",
)
_ANTIALIASING = ("cykooz-resizer",)

# The words of libjpeg, TurboJPEG, OpenCV, C++, zlib and the loader of shared libraries.
_MEMORY_WORDS = re.compile(
    r"Insufficient memory|Memory allocation fail|bad_alloc|^Error -4 while|failed to map segment"
)
# How Pillow, libjxl and libheif speak of a file that ends too soon, and of one that is beyond them.
_CUT_WORDS = re.compile(
    r"truncated|not enough|NEED_MORE_INPUT|unexpected end of file", re.IGNORECASE
)
_UNSUPPORTED_WORDS = re.compile(r"^Unsupported (feature|BMP)|No decoding plugin")
# More than any decoder takes, with its copies of the picture, its tables and its threads' stacks.
_BYTES_A_PIXEL = 24
_FIXED_BYTES = 64 << 20


def codec_versions(*, antialias: bool = False) -> dict[str, str]:
    """Maps each installed codec package to its version, without importing any.

    The kernel of `antialias` counts only where that is given, since it bears on no other bytes.
    """
    versions = {}
    for name in _DISTRIBUTIONS + (_ANTIALIASING if antialias else ()):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def is_memory_fault(error: Exception) -> bool:
    """Tells a lack of memory, which may pass, from damage, which makes a reject."""
    return isinstance(error, MemoryError) or bool(_MEMORY_WORDS.search(str(error)))


def require_room(pixels: int) -> None:
    """Raises MemoryError unless a picture of this size could be decoded now.

    Some decoders report a failed allocation as they do damage, so their word counts only if there
    was room. The memory is asked for and never touched.
    """
    require_bytes(_BYTES_A_PIXEL * (pixels if 0 < pixels <= MAX_PIXELS else 0))


def require_bytes(size: int) -> None:
    """Raises MemoryError unless so many could be had now, with a margin."""
    try:
        mmap.mmap(-1, _FIXED_BYTES + size, mmap.MAP_PRIVATE).close()
    except OSError:
        raise MemoryError from None


@contextlib.contextmanager
def decoding(
    format: str, header: Header | None = None, is_cut: Callable[[], bool] = bool
) -> Iterator[None]:
    """Makes a reject of what a decoder raises. On damaged files, that is nearly every kind.

    Even a MemoryError is damage if there is room for the picture that the header describes.
    """
    try:
        yield
    except (BadRowError, ImportError):
        raise
    except Exception as error:
        if is_cut():
            raise cut_short(format) from None
        if header is None and is_memory_fault(error):
            raise MemoryError from None
        # A picture of many bands or bits takes the room of more pixels.
        pixels = max(header.width * header.height, decoded_bytes(header) // 4) if header else 0
        raise reject_for(error, format, min(pixels, MAX_PIXELS)) from None


def reject_for(error: Exception, format: str, pixels: int) -> BadRowError:
    """Goes by a decoder's words. Raises MemoryError if they may come from a lack of memory."""
    cause = " ".join(str(error).split()) or type(error).__name__
    if _CUT_WORDS.search(cause):
        return cut_short(format)
    require_room(pixels)
    if isinstance(error, NotImplementedError) or _UNSUPPORTED_WORDS.search(cause):
        return unsupported(f"this kind of {name_of(format)} ({cause})")
    return damaged(format, cause)


class Borrowed:
    """A change to the whole process, made by the first thread to enter and undone by the last."""

    _made: contextlib.AbstractContextManager[object]

    def __init__(self, change: Callable[[], contextlib.AbstractContextManager[object]]) -> None:
        self._change = change
        self._lock = threading.Lock()
        self._inside = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._made = self._change()
                self._made.__enter__()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._made.__exit__(None, None, None)
