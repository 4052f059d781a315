"""Takes the look of a sample's image, for the search for near-duplicates."""

import dataclasses
from functools import partial
from typing import Any

import pyarrow as pa

from shardmill.features.drawing import viewable
from shardmill.images.likeness import look_of
from shardmill.images.picture import pixels_of, resize_picture
from shardmill.images.settings import ImageSettings, Size
from shardmill.model.fetch import columns_to_load
from shardmill.model.functions import Functions
from shardmill.model.samples import Sample
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits.duplicates import Look
from shardmill.splits.near_duplicates import LOOKED_AT
from shardmill.write.calls import decode_with
from shardmill.write.records import working_on

# Lets a large JPEG be decoded at a fraction of its size.
_ENOUGH = Size(128, 128)


def columns_to_digest(manifest: Manifest, spec: Spec, has_decoder: bool) -> pa.Table:
    rows = manifest.rows
    if spec.near_duplicates and has_decoder:  # which may read any cell
        return rows
    hints = [LOOKED_AT] if LOOKED_AT in rows.column_names else []
    return rows.select([*columns_to_load(rows, manifest.blobs).column_names, *hints])


def look_for(spec: Spec, functions: Functions) -> Look | None:
    """It sees the whole picture, as the source has it: a crop or a transform may hide a copy."""
    if not spec.near_duplicates:
        return None
    options = spec.image_settings._replace(
        resize=_ENOUGH, fit="stretch", filter="auto", decode="scaled", format=None
    )
    return partial(_look_at, options=options, decoding=Functions(functions.decoder))


def _look_at(sample: Sample, options: ImageSettings, decoding: Functions) -> dict[str, Any]:
    """What cannot be decoded has no look. The writer gives it its reason."""
    # A record that is copied as it is has its image's bytes too.
    bare = dataclasses.replace(sample, mask_data=None, has_image=True)
    if (picture := decode_with(bare, options, decoding).picture) is None:
        return {"pixels": 0}
    with working_on(sample):
        pixels = pixels_of(resize_picture(picture, options) if picture.scale > 1 else picture)
        return {
            "look": look_of(viewable(pixels)).tobytes(),
            "pixels": picture.width * picture.height,
        }
