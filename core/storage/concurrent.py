"""Keeps many requests in flight where the storage rewards it."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from shardmill.storage import retry

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], concurrency: int
) -> Iterator[Result]:
    """Like `map`, in order, with at most `concurrency` results running or waiting."""
    if concurrency <= 1:
        yield from map(function, items)
        return
    is_over = threading.Event()
    with ThreadPoolExecutor(concurrency, initializer=retry.give_up_at, initargs=(is_over,)) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                if len(pending) == concurrency:
                    yield pending.popleft().result()
                pending.append(pool.submit(function, item))
            while pending:
                yield pending.popleft().result()
        finally:
            # After an error or Ctrl-C, nobody wants to wait out the others' retries.
            is_over.set()
