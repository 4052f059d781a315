"""Gives a manifest's rows their objects, once all sources have been read."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import hashing
from shardmill.errors import DataError
from shardmill.format.published import Published
from shardmill.model.columns import OBJECT_NAMES, OBJECT_PLACES, OBJECTS, SEPARATOR
from shardmill.model.rows import with_column
from shardmill.sources.source import Parts
from shardmill.spec import Spec
from shardmill.tables import cells

_LACKS = {
    "masks": (
        "polygons or run lengths",
        "For boxes alone, give --preset detection; for masks in files, --masks and no preset.",
    ),
    "keypoints": (
        "keypoints",
        "COCO has them in a file of its own, and YOLO's data.yaml in kpt_shape. For boxes alone, "
        "give --preset detection.",
    ),
}
# A number below this is exact in JSON and in a float64.
_EXACT = np.uint64(2**53)


def require_objects(parts: Parts, spec: Spec, is_append: bool) -> Iterator[str]:
    """Stops if the sources lack what the spec stores. Yields a warning for each one that does."""
    found = parts.objects
    if pc.list_flatten(found["names"]).length() == 0 and not is_append:
        fault = next(iter(found["detail"].drop_null().to_pylist()), None)
        raise DataError(
            f"No image of {parts.main.location} has an object. "
            + (f"The first fault is in {fault}." if fault else "Check that it has the annotations.")
        )
    given = [(part, part.objects) for part in parts.each if part.objects]
    filled = [(part, its) for part, its in given if len(pc.list_flatten(its.rows["names"]))]
    for wanted in sorted(spec.wants & _LACKS.keys()):
        what, fix = _LACKS[wanted]
        lacking = [part.table.location for part, its in filled if wanted not in its.has]
        if len(lacking) == len(filled) and not is_append and not found["reason"].drop_null():
            raise DataError(f"No object of {lacking[0]} has {what}. {fix}")
        yield from (f"No object of {location} has {what}. {fix}" for location in lacking)
    crowds = sum(its.crowds for _, its in filled)
    if crowds * 2 > (total := len(pc.list_flatten(found["names"]))) and _stores_crowds(spec):
        yield (
            f"{crowds:,} of {total:,} objects are marked as crowds, which detectors do not learn "
            "from. CVAT marks all masks as crowds. If these are not, leave is_crowd out of the "
            "features."
        )


def _stores_crowds(spec: Spec) -> bool:
    return any(vars(each).get("of") == "is_crowd" for each in (spec.features or {}).values())


def with_objects(
    rows: pa.Table, parts: Parts, classes: Mapping[str, int], published: Published | None
) -> pa.Table:
    found = parts.objects
    # An annotation's own fault says more than that its row has no image.
    for name in ("reason", "detail"):
        rows = with_column(rows, name, pc.coalesce(found[name], rows[name]))
    columns = {
        OBJECTS: found["sheet"],
        OBJECT_NAMES: _names(rows["label"], classes),
        OBJECT_PLACES: found["places"],
        "source_id": pa.array(_source_ids(rows, found["number"], published)),
    }
    for name, values in columns.items():
        rows = rows.append_column(name, values)
    return rows


def _names(labels: cells.Cells, classes: Mapping[str, int]) -> pa.Array:
    lists = labels.combine_chunks()
    positions = pc.index_in(lists.flatten(), pa.array(classes.values(), pa.int64()))
    names = pa.array(list(classes), pa.large_string()).take(positions).fill_null("")
    separator = pa.scalar(SEPARATOR, pa.large_string())
    return pc.binary_join(pa.ListArray.from_arrays(lists.offsets, names), separator)


def _source_ids(rows: pa.Table, given: cells.Cells, published: Published | None) -> np.ndarray:
    """The source's numbers if no two images share one, or else hashes of the rows' ids.

    Those that a dataset has given stay with their images.
    """
    keys = hashing.hash_rows(rows, ["source", "id"])
    hashed = (keys % _EXACT).astype(np.int64)
    own = given.fill_null(-1).to_numpy()
    numbers = np.where(own >= 0, own, hashed)
    if len(np.unique(numbers)) < len(np.unique(keys)):
        numbers = hashed
    if published and published.info.objects:
        known = published.records(["source", "id", "source_id"])
        numbers = np.where(np.isin(numbers, known["source_id"].to_numpy()), hashed, numbers)
        places = pc.index_in(keys, pa.array(hashing.hash_rows(known, ["source", "id"])))
        numbers = pc.coalesce(known["source_id"].take(places), numbers).to_numpy()
    return numbers
