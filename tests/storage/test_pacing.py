"""How long a request is repeated, on a clock that only pauses move."""

import contextlib
from unittest import mock

import pytest

from shardmill.storage import pacing
from shardmill.storage.pacing import PassingError, ThrottledError


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(pacing, "time", clock)
    monkeypatch.setattr(pacing, "_paused_until", 0.0)
    return clock


@pytest.mark.parametrize(
    ("fault", "manner", "least", "most"),
    [
        (PassingError, contextlib.nullcontext, 30, 61),
        (ThrottledError, contextlib.nullcontext, 600, 1201),
        (ThrottledError, pacing.impatient, 30, 61),
    ],
)
def test_only_throttling_is_waited_out_and_reported(clock, fault, manner, least, most):
    started, reported = clock.now, []
    with (
        pacing.throttling_reported_to(reported.append),
        manner(),
        pytest.raises(OSError, match="Gave up"),
    ):
        pacing.retried(mock.Mock(side_effect=fault))
    waited = clock.now - started
    assert least <= waited <= most
    assert sum(reported) == pytest.approx(waited if fault is ThrottledError else 0)


def test_a_pause_is_counted_once(clock):
    outer, inner = [], []
    with pacing.throttling_reported_to(outer.append):
        with pacing.throttling_reported_to(inner.append):
            for seconds in (10, 4, 12):
                pacing.note_pause(seconds)
        clock.sleep(100)
        pacing.note_pause(3)
    assert (inner, outer) == ([10, 2], [3])
