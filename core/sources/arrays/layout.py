"""The features that a source's arrays get, when the spec lists none or leaves their shape open."""

from collections.abc import Collection, Iterator

from shardmill import features
from shardmill.errors import UsageError
from shardmill.features import Feature
from shardmill.model.blobs import ARRAY
from shardmill.model.rows import Listing
from shardmill.sources.arrays.naming import UNNAMED, is_label
from shardmill.sources.arrays.splits import SplitRows
from shardmill.spec import Spec


def default_arrays(listing: Listing, taken: Collection[str]) -> Iterator[tuple[str, Feature]]:
    """Yields each with the key that it should have."""
    arrays, has_label = listing.blobs.arrays.get("", {}), listing.label_type != "none"
    if ARRAY in listing.blobs.of(""):
        yield UNNAMED, features.ArrayFeature()
        yield "id", features.TextFeature(of="id")
        if has_label:
            yield "label", features.LabelFeature()
    elif has_label and any(isinstance(each, SplitRows) for each in arrays.values()):
        largest = max(arrays, key=lambda name: (not is_label(name), arrays[name].row_bytes))
        for name in (name for name in arrays if name != "label"):
            yield name, features.ArrayFeature(supervised="input" if name == largest else None)
        yield "label", features.LabelFeature()
    else:
        for name in arrays:
            yield name, features.ArrayFeature(array=name if name in taken else None)


def with_array_shape(
    listed: dict[str, Feature], listing: Listing, spec: Spec
) -> dict[str, Feature]:
    if spec.array_shape is None:
        return listed
    own = [key for key, each in listed.items() if each.reads_own_array]
    if not own or ARRAY not in listing.blobs.of(""):
        raise UsageError(
            "--array-shape is for a source with one .npy file per sample. Leave it out; for the "
            "files that a feature's `column` names, give that feature a `shape`."
        )
    return listed | {key: listed[key].model_copy(update={"shape": spec.array_shape}) for key in own}
