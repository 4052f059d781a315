"""The child process that `SupervisedRunner` starts. It imports Beam, then waits for its job."""

import contextlib
import gc
import signal
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection

from shardmill.pipelines.runners.processes import die_with_parent

# Beam and Arrow import these, slowly, for uses that no job here has, and can do without them.
_UNUSED = {"pymongo", "bson", "pandas"}
# A third of Beam's import. Only its stock writer needs anything in them: a file system. The rest
# of io.aws must load, or Beam's retry filter takes S3's "not found" for a fault that may pass.
_CLOUDS = {"apache_beam.io.gcp", "apache_beam.io.aws.s3filesystem"}


def main() -> None:
    # Ctrl-C reaches the launcher too, and it ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent()
    with _hidden(_UNUSED):
        _serve(Connection(int(sys.argv[1])))


def _serve(launcher: Connection) -> None:
    gc.disable()
    with _hidden(_CLOUDS):
        from shardmill.pipelines.runners.local import run_locally

    # What is loaded now lives for good. Left alone, its pages stay shared with the workers.
    gc.freeze()
    gc.enable()
    try:
        job, flags = launcher.recv()
    except EOFError:
        return
    run_locally(job, flags, launcher)


@contextlib.contextmanager
def _hidden(modules: set[str]) -> Iterator[None]:
    class Hider:
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name in modules:
                raise ModuleNotFoundError(f"{name} is hidden from shardmill's engine", name=name)

    sys.meta_path.insert(0, hider := Hider())
    try:
        yield
    finally:
        sys.meta_path.remove(hider)


if __name__ == "__main__":
    main()
