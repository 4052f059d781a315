"""The child process that `SupervisedRunner` starts. It imports Beam, then waits for its job."""

import contextlib
import gc
import signal
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from shardmill.pipelines.runners.processes import die_with_parent

# Beam and Arrow import these, slowly, for uses that no job here has, and can do without them.
_UNUSED = {"pymongo", "bson", "pandas"}
# A third of Beam's import, of which a job needs at most a file system, loaded when used. The rest
# of io.aws must load, or Beam's retry filter takes S3's "not found" for a fault that may pass.
_CLOUDS = {"apache_beam.io.gcp", "apache_beam.io.aws.s3filesystem"}


def main() -> None:
    # Ctrl-C reaches the launcher too, and it ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent()
    launcher = Connection(int(sys.argv[1]))
    gc.disable()
    with _hidden(_UNUSED | _CLOUDS):
        from shardmill.pipelines.runners.local import run_locally

        _defer_arrows_use_of_pandas()

    # What is loaded now lives for good. Left alone, its pages stay shared with the workers.
    gc.freeze()
    gc.enable()
    try:
        job, flags = launcher.recv()
    except EOFError:
        return
    run_locally(job, flags, launcher)


class _ImportHook:
    """Calls a function with the name of each module that is about to be looked for."""

    def __init__(self, before_import: Callable[[str], None]) -> None:
        self._before_import = before_import

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        self._before_import(name)


@contextlib.contextmanager
def _hidden(modules: set[str]) -> Iterator[None]:
    def refuse(name: str) -> None:
        if name in modules:
            raise ModuleNotFoundError(f"{name} is hidden while the engine starts", name=name)

    sys.meta_path.insert(0, hook := _ImportHook(refuse))
    try:
        yield
    finally:
        sys.meta_path.remove(hook)


def _defer_arrows_use_of_pandas() -> None:
    """Arrow looks for pandas once, when it makes its first array, and remembers the answer.

    So it looks now, while pandas is hidden, and forgets the answer if anything imports pandas.
    """
    import pyarrow as pa

    pa.array([])
    forget = pa.lib._pandas_api.__init__
    sys.meta_path.insert(0, _ImportHook(lambda name: forget() if name == "pandas" else None))


if __name__ == "__main__":
    main()
