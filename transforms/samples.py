"""The stages that work row by row. They fuse, so pixels never cross a shuffle."""

from collections.abc import Iterator

import apache_beam as beam

from shardmill.model.fetch import load_rows
from shardmill.model.functions import Functions
from shardmill.model.samples import Record, Sample
from shardmill.model.units import Unit
from shardmill.spec import Spec
from shardmill.spec.options import ImageOptions
from shardmill.transforms.arguments import for_workers
from shardmill.transforms.stores import using_stores
from shardmill.transforms.upstream import Stage
from shardmill.write.calls import decode_with
from shardmill.write.records import decode_sample, resize_sample, serialize_sample


@beam.typehints.with_input_types(Unit)
@beam.typehints.with_output_types(Sample)
class ReadImages(Stage):
    """Reads the image and mask files of each `Unit`, several at a time on an object store.

    Returns:
        A PCollection with a `Sample` for each row.
    """

    def expand(self, units: beam.PCollection) -> beam.PCollection:
        return units | beam.FlatMap(using_stores(_load))


@beam.typehints.with_input_types(Unit)
@beam.typehints.with_output_types(Sample)
class ReadArrays(Stage):
    """Reads the rows of the arrays that each `Unit` covers.

    Returns:
        A PCollection with a `Sample` for each row.
    """

    def expand(self, units: beam.PCollection) -> beam.PCollection:
        return units | beam.FlatMap(using_stores(_load))


@beam.typehints.with_input_types(Sample)
@beam.typehints.with_output_types(Sample)
class DecodeImages(Stage):
    """Decodes the `data` of each `Sample` into an upright `picture`, or sets its `reject`.

    Args:
        spec: The spec. Pass the same one to every stage.
        keep_pixels: If false, an image that can be stored unchanged is only checked, and its
            picture has no `pixels`.

    Returns:
        A PCollection of `Sample`s.
    """

    heeds = ImageOptions

    def __init__(self, spec: Spec | None = None, *, keep_pixels: bool = True) -> None:
        super().__init__()
        self.spec, self._keep_pixels = spec or Spec(), keep_pixels

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | beam.Map(
            for_workers(decode_sample), self.spec.image_settings, self._keep_pixels
        )


@beam.typehints.with_input_types(Sample)
@beam.typehints.with_output_types(Sample)
class CallFunctions(Stage):
    """Takes the place of `DecodeImages` in a build that has a decoder or transforms."""

    def __init__(self, spec: Spec, functions: Functions) -> None:
        super().__init__()
        self.spec, self._functions = spec, functions

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | beam.Map(
            for_workers(decode_with), self.spec.image_settings, self._functions
        )


@beam.typehints.with_input_types(Sample)
@beam.typehints.with_output_types(Sample)
class ResizeImages(Stage):
    """Resizes the picture of each `Sample`, with its mask and objects, to `spec.resize`.

    Args:
        spec: The spec. Pass the same one to every stage.

    Returns:
        A PCollection of `Sample`s.
    """

    heeds = ImageOptions

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | beam.Map(for_workers(resize_sample), self.spec.image_settings)


@beam.typehints.with_input_types(Sample)
@beam.typehints.with_output_types(Record)
class SerializeExamples(Stage):
    """Serializes each `Sample` as a `tf.train.Example`.

    Args:
        spec: The spec. Pass the same one to every stage.

    Returns:
        A PCollection with a `Record` for each sample, including the rejected ones.
    """

    heeds = ImageOptions

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | beam.Map(for_workers(serialize_sample), self.spec.image_settings)


def _load(unit: Unit) -> Iterator[Sample]:
    yield from load_rows(unit.rows.to_pylist(), unit.blobs, unit.slots())
