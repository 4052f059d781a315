"""A lock on an object store: a file that its holder keeps rewriting.

A contender never reads a time from the file. It watches the file for a change, by its own
monotonic clock, so the machines' clocks need not agree.
"""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import psutil

from shardmill.storage import pacing
from shardmill.storage.protocol import LockedError, LostLockError, Storage

RENEW_SECONDS = 3.0
# Long enough for a renewal to time out once and still be repeated.
LAPSE_SECONDS = 60.0
_LOOKS_PER_RENEWAL = 6
_LARGEST_CLAIM_BYTES = 1 << 20


class _Claim(NamedTuple):
    holder: str
    machine: str = ""
    pid: int = 0
    token: str = ""
    # S3's versions are digests of the content, so each renewal has to write new bytes.
    renewals: int = 0

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @classmethod
    def decode(cls, data: bytes) -> "_Claim":
        try:
            fields = json.loads(data)
            return cls(*(fields[name] for name in cls._fields))
        except (ValueError, TypeError, KeyError):
            return cls("an unknown run")


class _Sighting(NamedTuple):
    claim: _Claim
    version: str


class Lease:
    """A context manager. Leaving it raises LostLockError if another run took over meanwhile."""

    def __init__(self, files: Storage, path: str, holder: str) -> None:
        self._files = files
        self._path = path
        self._claim = _Claim(holder, _this_machine(), os.getpid(), uuid.uuid4().hex)
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)

    def __enter__(self) -> None:
        version = None
        while not self._files.swap(self._path, self._claim.encode(), version):
            version = self._wait_until_abandoned()
        self._renewer.start()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        is_lost = False
        # A lock that cannot be deleted lapses, which is no reason to fail a finished run.
        with contextlib.suppress(OSError), pacing.impatient():
            if (seen := self._look()) and self._is_mine(seen):
                self._files.delete_version(self._path, seen.version)
            else:
                is_lost = True
        if is_lost and (kind is None or issubclass(kind, Exception)):
            raise LostLockError(seen.claim.holder if seen else "a run that has since ended")

    def _wait_until_abandoned(self) -> str | None:
        """Returns the version to take over, or None once the file is gone."""
        first = seen = self._look()
        deadline = time.monotonic() + LAPSE_SECONDS
        while seen:
            if _has_died(seen.claim):
                return seen.version
            if seen != first:
                raise LockedError(seen.claim.holder)
            if time.monotonic() > deadline:
                return seen.version
            time.sleep(RENEW_SECONDS / _LOOKS_PER_RENEWAL)
            seen = self._look()
        return None

    def _keep_renewing(self) -> None:
        pacing.give_up_at(self._released)
        while not self._released.wait(RENEW_SECONDS):
            # The store may be back before the lease lapses.
            with contextlib.suppress(OSError):
                seen = self._look()
                if not seen or not self._is_mine(seen):
                    return
                renewed = seen.claim._replace(renewals=seen.claim.renewals + 1)
                self._files.swap(self._path, renewed.encode(), seen.version)

    def _look(self) -> _Sighting | None:
        try:
            data, found = self._files.fetch(self._path, _LARGEST_CLAIM_BYTES)
        except FileNotFoundError:
            return None
        return _Sighting(_Claim.decode(data), found.version)

    def _is_mine(self, seen: _Sighting) -> bool:
        return seen.claim.token == self._claim.token


def _this_machine() -> str:
    """Names the space in which a process id has meaning. Containers can share a host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return f"{socket.gethostname()} {uuid.getnode():x}"


def _has_died(claim: _Claim) -> bool:
    if claim.machine != _this_machine():
        return False
    try:
        return psutil.Process(claim.pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
