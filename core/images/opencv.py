"""Keeps OpenCV to one thread while a build works on an image, and no longer."""

import contextlib
from collections.abc import Iterator

import cv2

from shardmill.images.borrowing import Borrowed


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    before = cv2.getNumThreads()
    if before == 1:
        yield
        return
    # Not 1, which waits for the pool's threads to end. In a forked worker they never do.
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


# Every core has a worker already; a thread pool in each would only make them contend. The setting
# is given back because some runners' workers are threads of the caller's own process.
ONE_THREAD = Borrowed(_one_thread)
