"""Makes a record of a sample: decode, resize and serialize."""

import contextlib
import dataclasses
from collections.abc import Iterator

from shardmill.errors import BadRowError, DataError, ShardmillError, UsageError
from shardmill.format.entries import make_entry
from shardmill.images.codec import ONE_THREAD
from shardmill.images.export import export_image
from shardmill.images.libraries import is_memory_fault
from shardmill.images.picture import encode_picture, open_picture, resize_picture
from shardmill.images.settings import ImageSettings
from shardmill.limits import MAX_RECORD_BYTES
from shardmill.model.samples import Record, Sample
from shardmill.model.units import RecordLayout
from shardmill.tfrecord.example import Value, encode_example
from shardmill.wording import byte_size


def decode_sample(sample: Sample, options: ImageSettings, keep_pixels: bool) -> Sample:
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


def resize_sample(sample: Sample, options: ImageSettings) -> Sample:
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


def serialize_sample(sample: Sample, options: ImageSettings) -> Record:
    """A reject becomes a record with no payload, which holds its place in the unit."""
    if sample.slot is None:
        raise UsageError("SerializeExamples needs samples that were read from PlanShards' units.")
    if sample.reject is None:
        try:
            payload, converted = serialize(sample, sample.slot.unit.layout, options)
            return Record(sample.slot, make_entry(sample, len(payload), converted), payload)
        except BadRowError as error:
            return Record(sample.slot, make_entry(sample.rejected(error)), None)
    return Record(sample.slot, make_entry(sample), None)


def serialize(sample: Sample, layout: RecordLayout, options: ImageSettings) -> tuple[bytes, bool]:
    """Returns the Example, and whether an image had to be encoded for it."""
    if sample.picture is None:
        return _example(sample, layout, options)[0], False
    with working_on(sample):
        payload, values = _example(sample, layout, options)
        image = values[layout.image_key] if layout.image_key else None
        if options.export_images:
            _export(sample, image, options)
    return payload, image is not None and image is not sample.picture.original


def _example(
    sample: Sample, layout: RecordLayout, options: ImageSettings
) -> tuple[bytes, dict[str, Value]]:
    values = layout.encode(sample.row, options, sample.picture, sample.arrays)
    payload = encode_example(values.items())
    if len(payload) > MAX_RECORD_BYTES:
        size, limit = byte_size(len(payload)), byte_size(MAX_RECORD_BYTES)
        raise BadRowError("too_large", f"the record has {size}, over the limit of {limit}")
    return payload, values


def _export(sample: Sample, image: Value | None, options: ImageSettings) -> None:
    assert sample.picture is not None and options.export_images is not None
    if not isinstance(image, bytes):
        image = encode_picture(sample.picture, options.format, options.quality)
    # Two sources may use one name.
    folder = "/".join(filter(None, [options.export_images, sample.row["source"]]))
    export_image(folder, sample.row["id"], image)
