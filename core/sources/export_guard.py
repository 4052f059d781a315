"""Keeps exported images from replacing the images that they are made from."""

import dataclasses
import os

import pyarrow.compute as pc

from shardmill.errors import UsageError
from shardmill.sources.manifest import Manifest
from shardmill.storage import paths


def guard_export_folder(manifest: Manifest, source: str, folder: str) -> Manifest:
    """Refuses a folder that holds any row's image or mask, also by way of a link."""
    inside = _real(folder) + "/"
    for column in ("path", "mask_path"):
        homes = pc.replace_substring_regex(manifest.rows[column].drop_null(), "/[^/]*$", "")
        for home in filter(None, pc.unique(homes).to_pylist()):
            if (_real(home) + "/").startswith(inside):
                raise UsageError(
                    f"--export-images {folder} holds the source's images in {home}, and could "
                    "write over them. Give another folder."
                )
    if not folder.startswith(source + "/"):
        return manifest
    note = f"{folder} is for --export-images, so nothing in it is read as input"
    return dataclasses.replace(manifest, notes=(*manifest.notes, note))


def _real(folder: str) -> str:
    return folder if paths.scheme(folder) or "\0" in folder else os.path.realpath(folder)
