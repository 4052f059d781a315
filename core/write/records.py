"""Makes a record of a sample: decode, resize and serialize."""

import dataclasses
from collections.abc import Callable

from shardmill.errors import BadRowError, DataError, ShardmillError, UsageError
from shardmill.features.objects import objects_on
from shardmill.format.entries import make_entry
from shardmill.format.losses import Losses, losses_cell
from shardmill.images.changes import follow_changes
from shardmill.images.codec import ONE_THREAD
from shardmill.images.export import export_image
from shardmill.images.libraries import is_memory_fault
from shardmill.images.picture import Picture, file_of, open_picture, resize_picture
from shardmill.images.settings import ImageSettings, MaskForm
from shardmill.limits import MAX_RECORD_BYTES
from shardmill.model.samples import Record, Sample
from shardmill.model.units import RecordLayout
from shardmill.tfrecord.example import Value
from shardmill.wording import byte_size


def decode_sample(sample: Sample, options: ImageSettings, keep_pixels: bool) -> Sample:
    return with_picture(sample, options, lambda: open_sample(sample, options, keep_pixels))


def open_sample(sample: Sample, options: ImageSettings, keep_pixels: bool) -> Picture:
    mask, form = sample.mask_data, mask_form(sample, options)
    return open_picture(sample.data, options, keep_pixels=keep_pixels, mask=mask, mask_form=form)


def mask_form(sample: Sample, options: ImageSettings) -> MaskForm:
    if sample.slot:
        return sample.slot.unit.layout.mask_form
    return MaskForm("uint8" if options.depth == 8 else "uint16")


def with_picture(sample: Sample, options: ImageSettings, make: Callable[[], Picture]) -> Sample:
    """Trades a sample's files for a picture, with all that its row draws on it, or rejects it."""
    if sample.reject or not sample.has_image:
        return sample
    try:
        with working_on(sample):
            picture = make()
            layout = sample.slot and sample.slot.unit.layout
            if drawn := layout and layout.annotations(sample, options, picture):
                picture = dataclasses.replace(picture, annotations={**picture.annotations, **drawn})
    except BadRowError as error:
        return sample.rejected(error)
    return Sample(b"", sample.row, sample.slot, sample.origin, None, picture, sample.arrays)


def resize_sample(sample: Sample, options: ImageSettings) -> Sample:
    if sample.picture is None or options.resize is None:
        return sample
    return _mended(sample, options, resize=True)


def _mended(sample: Sample, options: ImageSettings, resize: bool) -> Sample:
    """Takes up whatever a step of the user's has done to the picture, and perhaps resizes it."""
    picture = sample.picture
    assert picture is not None
    try:
        with working_on(sample):
            if sample.slot is None or sample.slot.unit.has_own_steps:
                picture = _follow(picture, sample, options)
            picture = resize_picture(picture, options) if resize else picture
    except BadRowError as error:
        return sample.rejected(error)
    return dataclasses.replace(sample, picture=picture)


def _follow(picture: Picture, sample: Sample, options: ImageSettings) -> Picture:
    try:
        return follow_changes(picture, options)
    except ValueError as error:
        raise UsageError(f"A step of your own changed {sample.place}: {error}.") from None


class working_on:  # noqa: N801  # reads as a function, and is a third of a generator's cost
    """Surrounds a worker's use of the codecs. A lack of memory fails the run, naming the image."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample

    def __enter__(self) -> None:
        ONE_THREAD.__enter__()

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        ONE_THREAD.__exit__()
        if not isinstance(error, Exception) or isinstance(error, ShardmillError):
            return
        if is_memory_fault(error):
            files = filter(None, map(self._sample.row.get, ("path", "mask_path")))
            raise DataError(
                f"A worker ran out of memory on {' with its mask '.join(files) or 'an image'}. "
                "Give fewer --workers or more memory, or make the image smaller, and run the same "
                "command again; finished work is kept."
            ) from None


def serialize_sample(sample: Sample, options: ImageSettings) -> Record:
    """A reject becomes a record with no payload, which holds its place in the unit."""
    if (slot := sample.slot) is None:
        raise UsageError("SerializeExamples needs samples that were read from PlanShards' units.")
    if sample.picture:
        # A pipeline of the user's own may have no ResizeImages.
        awaits_resize = options.resize is not None and not sample.picture.is_resized
        if awaits_resize or slot.unit.has_own_steps:
            sample = _mended(sample, options, awaits_resize)
    if sample.reject is None:
        try:
            payload, converted, losses = _serialize(sample, slot.unit.layout, options)
            entry = make_entry(
                sample, len(payload), converted, losses_cell(losses) if losses else None
            )
            return Record(slot, entry, payload)
        except BadRowError as error:
            return Record(slot, make_entry(sample.rejected(error)), None)
    return Record(slot, make_entry(sample), None)


def _serialize(
    sample: Sample, layout: RecordLayout, options: ImageSettings
) -> tuple[bytes, bool, Losses]:
    """Returns the Example, whether an image had to be encoded for it, and what was lost."""
    if (picture := sample.picture) is None:
        return _within_limit(layout.serialize(layout.encode(sample, options)[0], sample)), False, {}
    with working_on(sample):
        values, losses = layout.encode(sample, options)
        payload = _within_limit(layout.serialize(values, sample))
        image = values[layout.image_key] if layout.image_key else None
        if options.export_images:
            _export(sample, image, options)
    objects = objects_on(picture)
    if own := picture.losses + (objects.losses if objects else ()):
        losses = {"": own, **losses}
    return payload, image is not None and image is not picture.original, losses


def _within_limit(payload: bytes) -> bytes:
    if len(payload) > MAX_RECORD_BYTES:
        size, limit = byte_size(len(payload)), byte_size(MAX_RECORD_BYTES)
        raise BadRowError("too_large", f"the record has {size}, over the limit of {limit}")
    return payload


def _export(sample: Sample, image: Value | None, options: ImageSettings) -> None:
    assert sample.picture is not None and options.export_images is not None
    if not isinstance(image, bytes):
        image = file_of(sample.picture, options)
    # Two sources may use one name.
    folder = "/".join(filter(None, [options.export_images, sample.row["source"]]))
    export_image(folder, sample.row["id"], image)
