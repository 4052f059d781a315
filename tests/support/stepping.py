"""Runs actors one storage operation at a time, in any order that a test asks for."""

import contextlib
import itertools
import math
import threading
import uuid
from typing import NamedTuple

_here = threading.local()


class Operation(NamedTuple):
    """A path that ends in a slash stands for all that is below it."""

    name: str
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()

    def conflicts_with(self, other):
        """If not, the two give the same results in either order."""
        pairs = [
            *itertools.product(self.writes, other.reads + other.writes),
            *itertools.product(self.reads, other.writes),
        ]
        return any(_covers(a, b) or _covers(b, a) for a, b in pairs)


def _covers(folder, path):
    return folder == path or (folder.endswith("/") and path.startswith(folder))


class Killed(BaseException):
    pass


class Actor:
    """A function in a thread that runs only while the test waits for it."""

    def __init__(self, number, function):
        self.trace, self.next_operation = [], None
        self.result = self.error = None
        self.is_done = self.is_killed = False
        self.ids = (uuid.UUID(int=number << 64 | count) for count in itertools.count())
        self._allowance = 0
        self._go, self._halted = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, args=[function], daemon=True).start()

    def advance(self, operations=math.inf):
        if not self.is_done:
            self._allowance = operations
            self._go.release()
            assert self._halted.acquire(timeout=120), f"stuck after {self.trace[-3:]}"

    def kill(self):
        """No further operation of its reaches the storage."""
        self.is_killed = not self.is_done
        self.advance()

    def wait_for_turn(self, operation):
        while self._allowance <= 0:
            self.next_operation = operation
            self._halted.release()
            self._go.acquire()
        if self.is_killed:
            raise Killed
        self._allowance -= 1
        self.trace.append(operation)

    def _run(self, function):
        self._go.acquire()
        _here.actor = self
        try:
            self.result = function()
        except BaseException as error:
            self.error = error
        self.is_done, self.next_operation = True, None
        self._halted.release()


@contextlib.contextmanager
def step(operation):
    """Surrounds an operation. Those that it is made of are no steps of their own."""
    actor = getattr(_here, "actor", None)
    if actor is None or getattr(_here, "is_inside", False):
        yield
        return
    actor.wait_for_turn(operation)
    _here.is_inside = True
    try:
        yield
    finally:
        _here.is_inside = False


def repeatable_uuid(otherwise=uuid.uuid4):
    actor = getattr(_here, "actor", None)
    return next(actor.ids) if actor else otherwise()


def two_switch_schedules(play):
    """Covers every order "i operations of A, j of B, the rest of A, the rest of B".

    `play(i, j)` runs one, and returns the actors and the operation at which A was stopped. An order
    is passed over only if it differs from one that was played in operations that do not conflict.
    Returns the number played, and the number covered.
    """
    played = covered = i = start = 0
    while True:
        _, second, stopped_at = play(i, math.inf)
        played, covered, j = played + 1, covered + len(second.trace) + 1, start
        if stopped_at is None:
            return played, covered
        while j < len(second.trace):
            first, _, _ = play(i, j)
            played, j = played + 1, _past_conflict(second.trace, j, first.trace[i:])
        i, start = i + 1, _past_conflict(second.trace, 0, [stopped_at])


def _past_conflict(trace, start, others):
    """The position after the first operation from `start` on that conflicts with any other."""
    for position in range(start, len(trace)):
        if any(map(trace[position].conflicts_with, others)):
            return position + 1
    return len(trace)
