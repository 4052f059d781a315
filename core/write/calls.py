"""Calls the user's decoder and transforms on a sample."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from shardmill.errors import BadRowError, DataError, Reason, Reject
from shardmill.images.changes import as_pixels
from shardmill.images.conversion import to_channels
from shardmill.images.picture import Picture, in_channels, picture_of, pixels_of
from shardmill.images.raster import Raster
from shardmill.images.settings import Channels, Form, ImageSettings
from shardmill.model.columns import CELL
from shardmill.model.functions import Functions, LoadError, UserFunction, own_frames
from shardmill.model.samples import Sample
from shardmill.write.records import decode_sample, mask_form, open_sample, with_picture, working_on


def decode_with(sample: Sample, options: ImageSettings, functions: Functions) -> Sample:
    """Like `decode_sample`. Transforms get all the pixels, and grey as RGB, whatever is stored."""
    if not functions.in_order:
        return decode_sample(sample, options, keep_pixels=True)
    whole = options._replace(resize=None, channels=3 if options.channels == 1 else options.channels)
    decoded = with_picture(sample, options, lambda: _open(sample, whole, functions.decoder))
    if (picture := decoded.picture) is None:
        return decoded
    try:
        with working_on(sample):
            for function in functions.transforms:
                picture = _transformed(picture, function, sample, whole.channels)
            picture = in_channels(picture, options.channels)
    except BadRowError as error:
        return sample.rejected(error)
    return dataclasses.replace(decoded, picture=picture)


def _open(sample: Sample, options: ImageSettings, decoder: UserFunction | None) -> Picture:
    if decoder is None:
        return open_sample(sample, options, keep_pixels=True)
    form = Form.of(options)
    dtype = "uint8" if form.depth == 8 and not form.range else None
    pixels = _call(decoder, sample.data, sample, form.channels, dtype)
    return picture_of(pixels, form, sample.mask_data, mask_form(sample, options))


def _transformed(
    picture: Picture, function: UserFunction, sample: Sample, channels: Channels
) -> Picture:
    before = to_channels(pixels_of(picture), channels)
    # A copy, so that the function may change it in place, and we can still tell whether it did.
    after = _call(function, before.copy(), sample, channels, before.dtype.name)
    if np.array_equal(after, before):
        return picture
    with _blaming(function, sample):
        return picture.with_pixels(after)


def _call(
    function: UserFunction, given: object, sample: Sample, channels: Channels, dtype: str | None
) -> Raster:
    try:
        image = function(given, _row_for_user(sample))
    except Reject as reject:
        detail = str(reject) or f"rejected by {function.name}"
        raise BadRowError(cast(Reason, function.role), detail) from None
    except (LoadError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise DataError(
            f"--{function.role} {function.name} failed on {sample.place}.\n{own_frames(error)}\n"
            "Fix the function, or raise shardmill.Reject in it to leave such a row out."
        ) from None
    with _blaming(function, sample):
        return as_pixels(image, channels, dtype)


@contextmanager
def _blaming(function: UserFunction, sample: Sample) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        place = f"--{function.role} {function.name} failed on {sample.place}"
        raise DataError(f"{place}: {str(error).rstrip('.')}.") from None


def _row_for_user(sample: Sample) -> dict[str, Any]:
    """The table's own columns win over ours."""
    row = sample.row
    ours = {key: row[key] for key in ("id", "path", "split", "fold")} | {"label": row["label_name"]}
    return ours | {key.removeprefix(CELL): row[key] for key in row if key.startswith(CELL)}
