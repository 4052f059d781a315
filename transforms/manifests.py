"""The stages that work on a whole manifest. It is one element, and they fuse."""

import apache_beam as beam

from shardmill.commit.compare import skip_known_rows
from shardmill.format.published import Published
from shardmill.format.workspace import Workspace
from shardmill.model.fetch import unpack
from shardmill.sources.loading import load_source
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits.assign import assign_splits
from shardmill.storage import paths
from shardmill.transforms.plumbing import workspace_for
from shardmill.transforms.stores import using_stores


@beam.typehints.with_output_types(Manifest)
class ReadManifest(beam.PTransform):
    """Reads a table, a folder or arrays, on a worker, into one `Manifest`.

    Args:
        out: the dataset's folder, which is never read as input.
        append: leave out the rows that the dataset in `out` has, and keep its class numbers.
    """

    def __init__(
        self,
        source: paths.PathLike,
        spec: Spec,
        out: paths.PathLike | None = None,
        *,
        append: bool = False,
    ) -> None:
        super().__init__()
        self._source, self._spec, self._append = paths.absolute(source), spec, append
        self._out = [paths.absolute(out)] if out else []

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return (
            begin
            | beam.Impulse()
            | beam.Map(using_stores(_read), self._source, self._spec, self._out, self._append)
        )


@beam.typehints.with_input_types(Manifest)
@beam.typehints.with_output_types(Manifest)
class UnpackArrays(beam.PTransform):
    """Streams compressed and Fortran-order arrays into files that workers can read by row."""

    def __init__(self, out: paths.PathLike) -> None:
        super().__init__()
        self._out = paths.absolute(out)

    def expand(self, manifests: beam.PCollection) -> beam.PCollection:
        return manifests | beam.Map(
            using_stores(_unpack), workspace_for(manifests.pipeline, self._out)
        )


@beam.typehints.with_input_types(Manifest)
@beam.typehints.with_output_types(Manifest)
class AssignSplits(beam.PTransform):
    """Sets each row's `split` and `fold`."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._spec = spec

    def expand(self, manifests: beam.PCollection) -> beam.PCollection:
        return manifests | beam.Map(assign_splits, self._spec)


def _read(_: bytes, source: str, spec: Spec, out: list[str], append: bool) -> Manifest:
    if not (append and out):
        return load_source(source, spec, out)
    published = Published.at(out[0])
    return skip_known_rows(load_source(source, spec, out, published), published)


def _unpack(manifest: Manifest, workspace: Workspace) -> Manifest:
    return unpack(manifest, workspace.arrays)
