"""What a stage needs around its requests to a storage."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

from shardmill import stalls
from shardmill.storage import pacing
from shardmill.storage.store import Access
from shardmill.transforms import beam_internals
from shardmill.transforms.arguments import for_workers

# The name under which Beam's own Cloud Storage client reports to Dataflow.
_COUNTER = "gcsio", "cumulativeThrottlingSeconds"


def using_stores(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a stage's function, when the graph is made, in `stores_in_use` and `for_workers`."""
    access = Access.here()

    def call(*arguments: Any) -> Any:
        with stores_in_use(access):
            return function(*arguments)

    def iterate(*arguments: Any) -> Iterator[Any]:
        with stores_in_use(access):
            yield from function(*arguments)

    wrapper = iterate if inspect.isgeneratorfunction(function) else call
    return for_workers(functools.wraps(function)(wrapper))


@contextlib.contextmanager
def stores_in_use(access: Access) -> Iterator[None]:
    """Takes on the launcher's settings, names a read that stalls, and reports throttling.

    Unless it hears of throttling, Dataflow answers the slow progress with more workers.
    """
    access.adopt()
    add = beam_internals.counter_for_any_thread(*_COUNTER)
    total = 0.0

    def count(seconds: float) -> None:
        nonlocal total
        counted, total = math.ceil(total), total + seconds
        add(math.ceil(total) - counted)

    with pacing.throttling_reported_to(count), stalls.watching_files():
        yield
