"""Reports throttling to the runner, so that it does not answer slow progress with more workers."""

import contextlib
import math
from collections.abc import Iterator

from apache_beam.metrics.execution import MetricsEnvironment
from apache_beam.metrics.metricbase import MetricName

from shardmill.storage import throttling

# The name under which Beam's own Cloud Storage client reports to Dataflow.
_COUNTER = MetricName("gcsio", "cumulativeThrottlingSeconds")


@contextlib.contextmanager
def counting_throttling() -> Iterator[None]:
    """Counts the process's pauses for the running stage. Also decorates a plain function."""
    # Requests run in threads where a `Metrics.counter` would find no container, and count nothing.
    container = MetricsEnvironment.current_container()
    total = 0.0

    def count(seconds: float) -> None:
        nonlocal total
        counted, total = math.ceil(total), total + seconds
        if container is not None:
            container.get_counter(_COUNTER).inc(math.ceil(total) - counted)

    with throttling.reported_to(count):
        yield
