"""Reads datasets, describes them with a `Spec`, and writes TFRecord files without a pipeline.

`shardmill.pipelines` builds datasets, and `shardmill.transforms` has the stages of that pipeline.
"""

import importlib
from typing import TYPE_CHECKING, Any

from shardmill.errors import DataError, Reject, ShardmillError, UsageError

if TYPE_CHECKING:
    from shardmill.read.numpy import open
    from shardmill.read.summary import info
    from shardmill.read.tensorflow import load, mirror
    from shardmill.spec import Spec
    from shardmill.write.files import RotatingWriter, write_arrays

__all__ = [
    "DataError",
    "Reject",
    "RotatingWriter",
    "ShardmillError",
    "Spec",
    "UsageError",
    "info",
    "load",
    "mirror",
    "open",
    "write_arrays",
]

# Imported on first use, so that `import shardmill` is quick.
_HOMES = {
    "RotatingWriter": "write.files",
    "Spec": "spec",
    "info": "read.summary",
    "load": "read.tensorflow",
    "mirror": "read.tensorflow",
    "open": "read.numpy",
    "write_arrays": "write.files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shardmill.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
