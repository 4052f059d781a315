"""Recognizes a lack of memory, threads or open files, in whatever words a library reports it."""

import re
import resource

from shardmill.errors import DataError

_SIGNS = {
    "open files": "Too many open files|File descriptor limit reached|wakeup fd is not supported",
    "threads": "can't start new thread|pthread_create failed|Failed to launch worker thread",
    # With no file's name after it, this is how a fork is refused.
    "processes": r"(?<=BlockingIOError: \[Errno 11\] )Resource temporarily unavailable$",
    "memory": "MemoryError|[Cc]annot allocate memory|failed to map segment|can't allocate lock"
    "|cannot map zero-fill pages|Memory allocation still failed",
}
# Each limit's flag for `ulimit`, and the size of that flag's unit.
_MEMORY = {resource.RLIMIT_AS: ("-v", 1024), resource.RLIMIT_DATA: ("-d", 1024)}
_LIMITS = {
    "open files": {resource.RLIMIT_NOFILE: ("-n", 1)},
    # A thread's stack counts as memory.
    "threads": _MEMORY | {resource.RLIMIT_NPROC: ("-u", 1)},
    "processes": {resource.RLIMIT_NPROC: ("-u", 1)},
    "memory": _MEMORY,
}


def find_shortage(report: str, who: str = "A worker") -> DataError | None:
    """Takes a traceback or a log."""
    for lacking, signs in _SIGNS.items():
        if sign := re.search(signs, report, re.MULTILINE):
            return _error(f"{who} ran out of {lacking} ({sign[0]})", lacking)
    return None


def shortage_behind(error: BaseException, who: str = "The command") -> DataError | None:
    """Goes through the causes too, since an import hides its own behind long advice."""
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    # What Python makes of an extension's failed allocation.
    if isinstance(error, SystemError) and memory_limit():
        return blame_memory_limit(f"{who} failed with {error!r}")
    return find_shortage("\n".join(f"{type(each).__name__}: {each}" for each in causes), who)


def blame_memory_limit(event: str) -> DataError:
    """For a crash, which is how many libraries meet that limit."""
    return _error(f"{event}, probably for lack of memory", "memory")


def memory_limit() -> int | None:
    limits = (resource.getrlimit(limit)[0] for limit in _MEMORY)
    return min((soft for soft in limits if soft != resource.RLIM_INFINITY), default=None)


def _in_force(lacking: str) -> list[str]:
    return [
        f"ulimit {flag} {soft // unit}"
        for limit, (flag, unit) in _LIMITS[lacking].items()
        if (soft := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY
    ]


def _error(event: str, lacking: str) -> DataError:
    limits = ", ".join(_in_force(lacking)) or "the machine's or the container's"
    return DataError(
        f"{event}. Raise the limit ({limits}) or give a build fewer --workers. Then run the same "
        "command again; finished work is kept."
    )
