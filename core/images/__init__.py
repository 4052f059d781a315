"""Checks, decodes, resizes and encodes images."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardmill.images import (
        annotations,
        antialias,
        codec,
        conversion,
        geometry,
        instances,
        likeness,
        masks,
        objects,
        picture,
        sparse_png,
    )

__all__ = [
    "annotations",
    "antialias",
    "codec",
    "conversion",
    "geometry",
    "instances",
    "likeness",
    "masks",
    "objects",
    "picture",
    "sparse_png",
]


def __getattr__(name: str) -> ModuleType:
    """Lets a feature use `images.codec` without loading OpenCV to describe itself."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
