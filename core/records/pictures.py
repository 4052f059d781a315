"""The image stages, one sample at a time."""

import contextlib
import dataclasses
from collections.abc import Iterator

from shardmill.errors import BadRowError, DataError, ShardmillError
from shardmill.images.memory import is_memory_fault
from shardmill.images.opencv import ONE_THREAD
from shardmill.images.options import ImageOptions
from shardmill.images.picture import open_picture, resize_picture
from shardmill.records.sample import Sample


def decode_sample(sample: Sample, options: ImageOptions, keep_pixels: bool) -> Sample:
    if sample.reject:
        return sample
    try:
        with working_on(sample):
            picture = open_picture(
                sample.data, options, keep_pixels=keep_pixels, mask=sample.mask_data
            )
    except BadRowError as error:
        return sample.rejected(error)
    return Sample(b"", sample.row, sample.slot, sample.origin, picture=picture)


def resize_sample(sample: Sample, options: ImageOptions) -> Sample:
    if sample.picture is None or options.resize is None:
        return sample
    try:
        with working_on(sample):
            return dataclasses.replace(sample, picture=resize_picture(sample.picture, options))
    except BadRowError as error:
        return sample.rejected(error)


@contextlib.contextmanager
def working_on(sample: Sample) -> Iterator[None]:
    """Surrounds a worker's use of the codecs. A lack of memory fails the run, naming the image."""
    try:
        with ONE_THREAD:
            yield
    except ShardmillError:
        raise
    except Exception as error:
        if not is_memory_fault(error):
            raise
        files = filter(None, map(sample.row.get, ("path", "mask_path")))
        raise DataError(
            f"A worker ran out of memory on {' with its mask '.join(files) or 'an image'}. Give "
            "fewer --workers or more memory, or make the image smaller, and run the same command "
            "again; finished work is kept."
        ) from None
