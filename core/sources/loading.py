"""Reads any source into a manifest whose records are laid out."""

from collections.abc import Sequence

from shardmill.errors import UsageError
from shardmill.format.published import Published
from shardmill.sources.array_files import holds_arrays
from shardmill.sources.arrays import check_array_sources, read_array_manifest
from shardmill.sources.export_guard import guard_export_folder
from shardmill.sources.manifest import Manifest, lay_out
from shardmill.sources.read import read_manifest
from shardmill.spec import Spec
from shardmill.spec.model import with_array_defaults


def load_source(
    source: str, spec: Spec, exclude: Sequence[str] = (), published: Published | None = None
) -> Manifest:
    """Like `read_source`, with the spec's features laid out."""
    return lay_out(read_source(source, spec, exclude, published), spec)


def read_source(
    source: str, spec: Spec, exclude: Sequence[str] = (), published: Published | None = None
) -> Manifest:
    """Classes of the `published` dataset keep their numbers. `exclude` are folders to pass over."""
    known = {each.name: each.number for each in published.info.classes} if published else {}
    if holds_arrays(source):
        return read_array_manifest(source, spec, known)
    manifest = read_manifest(source, spec, known_classes=known, exclude=_skipped(spec, exclude))
    if spec.export_images:
        return guard_export_folder(manifest, source, spec.export_images)
    return manifest


def spec_for(source: str, spec: Spec) -> Spec:
    """For an array source, fills in what the spec leaves unsaid from the arrays preset."""
    spec = with_array_defaults(spec) if holds_arrays(source) else spec
    if spec.gzip_level is not None and not spec.gzip:
        raise UsageError(f"--gzip-level {spec.gzip_level} does nothing by itself. Add --gzip.")
    return spec


def check_source(source: str, spec: Spec, exclude: Sequence[str] = ()) -> None:
    """Reads just enough of the source to fail early."""
    if holds_arrays(source):
        check_array_sources(source, spec)
        return
    read_manifest(source, spec, head=True, exclude=_skipped(spec, exclude))


def _skipped(spec: Spec, exclude: Sequence[str]) -> list[str]:
    return [*exclude, *filter(None, [spec.export_images])]
