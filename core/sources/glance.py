"""What a launcher can learn of a source at a cost that does not grow with the rows."""

from collections.abc import Sequence
from typing import Any

from shardmill.errors import UsageError
from shardmill.format import names
from shardmill.sources.folders.masks import check_masks_folder
from shardmill.sources.labels.classes import given_classes
from shardmill.sources.loading import check_source, spec_for
from shardmill.spec import Spec
from shardmill.spec.model import with_array_defaults
from shardmill.storage import allowance, paths, storage_for
from shardmill.tables.table import Remarks
from shardmill.wording import first_few


def check_at_a_glance(
    source: str, spec: Spec, exclude: Sequence[str], *, roles: frozenset[str]
) -> None:
    """Like `check_source`, but leaves to the job whatever would take long."""
    with allowance.at_a_glance() as spent:
        check_source(source, spec, exclude, roles=roles)
    if spent.is_too_much:
        with allowance.at_a_glance():
            given_classes(spec, Remarks())
            check_masks_folder(spec.masks)


def spec_at_a_glance(source: str, spec: Spec) -> Spec | None:
    """Gives what `spec_for` does, or None if the source is too large and its defaults can wait."""
    with allowance.at_a_glance() as spent:
        found = spec_for(source, spec)
    if not spent.is_too_much:
        return found
    # A dataset's defaults shape the graph. Those of arrays only order and compress the records.
    is_dataset = names.INFO in map(paths.name, [source, *spent.names])
    is_dataset = is_dataset or bool(storage_for(source).stat(paths.join(source, names.INFO)))
    lacks_gzip = spec.gzip_level is not None and not spec.gzip
    return spec_for(source, spec) if is_dataset or lacks_gzip else None


def late_defaults(source: str, spec: Spec) -> dict[str, Any]:
    """For a job whose graph has been made without them."""
    found, of_arrays = spec_for(source, spec), with_array_defaults(spec)
    defaults = {key: value for key, value in found if value != getattr(spec, key)}
    if late := [key for key in defaults if defaults[key] != getattr(of_arrays, key)]:
        raise UsageError(
            f"{source} is a dataset among too many other files to look up its {first_few(late)} "
            "before a remote job is submitted. Unpack it into a folder of its own."
        )
    return defaults
