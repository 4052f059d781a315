"""What a launcher can learn of a source at a cost that does not grow with the rows."""

from collections.abc import Sequence

from shardmill.archives.shelf import Shelf, UnlistedError
from shardmill.format import names
from shardmill.sources.arrays.naming import is_npy
from shardmill.sources.containers.finding import narrowed
from shardmill.sources.folders.masks import check_masks_folder
from shardmill.sources.inheriting import with_inherited_splits
from shardmill.sources.labels.classes import given_classes
from shardmill.sources.loading import check_source, spec_for
from shardmill.sources.locate import ImageNames
from shardmill.sources.source import Source
from shardmill.spec import Spec
from shardmill.storage import allowance, paths, storage_for
from shardmill.tables.table import Remarks

_IMAGES = ImageNames(has_decoder=False)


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


def spec_at_a_glance(source: str, spec: Spec, *, roles: frozenset[str]) -> Spec:
    """Gives what `spec_for` does, without listing a large source that can have no defaults."""
    with allowance.at_a_glance() as spent:
        found = spec_for(source, spec)
    if not spent.is_too_much:
        return found
    lacks_gzip = spec.gzip_level is not None and not spec.gzip
    if lacks_gzip or _may_have_defaults(source, spec, roles):
        return spec_for(source, spec)
    return with_inherited_splits(spec)


def _may_have_defaults(source: str, spec: Spec, roles: frozenset[str]) -> bool:
    """Only a dataset has any, and stacked arrays, which have a file for each key of a record."""
    storage = storage_for(source)
    is_folder = storage.is_folder(source)
    if _is_named_so(source) or (is_folder and storage.stat(paths.join(source, names.INFO))):
        return True
    shelf = Shelf(None, spec.encoding, glance=True)
    try:
        with allowance.at_a_glance(counts_bytes=False) as spent, shelf.opened():
            location, _ = narrowed(Source(source, spec))
            files = storage_for(location).children(location)
            return _is_named_so(location) or any(map(is_npy, files))
    except UnlistedError:
        return True
    # There are far more files than a record has keys. Only a folder could hold those by the way,
    # and with that many images or arrays in it, it is read as a folder of those.
    if not is_folder or len(spent.names) <= allowance.NAMES or spec.wants or "decoder" in roles:
        return False
    seen = map(paths.name, set(spent.names))
    return sum(is_npy(name) or _IMAGES.is_image(name) for name in seen) < allowance.NAMES // 10


def _is_named_so(location: str) -> bool:
    return location.lower().endswith((".npy", ".npz", f"/{names.INFO}"))
