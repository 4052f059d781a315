"""The stages that work row by row. They fuse, so pixels never cross a shuffle."""

from collections.abc import Iterator

import apache_beam as beam

from shardmill.model.fetch import load_rows
from shardmill.model.samples import Record, Sample
from shardmill.model.units import Unit
from shardmill.spec import Spec
from shardmill.transforms.stores import using_stores
from shardmill.write.records import decode_sample, resize_sample, serialize_sample


@beam.typehints.with_input_types(Unit)
@beam.typehints.with_output_types(Sample)
class ReadImages(beam.PTransform):
    """Reads each row's image and mask, keeping reads in flight on object stores."""

    def expand(self, units: beam.PCollection) -> beam.PCollection:
        return units | beam.FlatMap(using_stores(_load))


@beam.typehints.with_input_types(Unit)
@beam.typehints.with_output_types(Sample)
class ReadArrays(beam.PTransform):
    """Reads each row of each array."""

    def expand(self, units: beam.PCollection) -> beam.PCollection:
        return units | beam.FlatMap(using_stores(_load))


@beam.typehints.with_input_types(Sample)
@beam.typehints.with_output_types(Sample)
class DecodeImages(beam.PTransform):
    """Turns each sample's `data` into an upright `picture`, or sets its `reject`.

    Args:
        keep_pixels: if false, an image that can be stored untouched is only checked.
    """

    def __init__(self, spec: Spec | None = None, *, keep_pixels: bool = True) -> None:
        super().__init__()
        self._spec, self._keep_pixels = (spec or Spec()).image_settings, keep_pixels

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | beam.Map(decode_sample, self._spec, self._keep_pixels)


@beam.typehints.with_input_types(Sample)
@beam.typehints.with_output_types(Sample)
class ResizeImages(beam.PTransform):
    """Brings each picture, and its mask, to `spec.resize`."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._spec = spec.image_settings

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | beam.Map(resize_sample, self._spec)


@beam.typehints.with_input_types(Sample)
@beam.typehints.with_output_types(Record)
class SerializeExamples(beam.PTransform):
    """Makes each sample a serialized `tf.train.Example`, or a reject's placeholder."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._spec = spec.image_settings

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | beam.Map(serialize_sample, self._spec)


def _load(unit: Unit) -> Iterator[Sample]:
    yield from load_rows(unit.rows.to_pylist(), unit.blobs, unit.slots())
