"""Compares a source and a spec with the dataset that is already there."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.features.inferred import covering
from shardmill.format.entries import origins_of
from shardmill.format.info import DatasetInfo, FunctionInfo
from shardmill.format.published import Positions, Published
from shardmill.model.fetch import (
    columns_to_load,
    contents_differ,
    stamps_differ,
    unpacked,
    with_copies,
)
from shardmill.model.samples import Origin
from shardmill.sources.inheriting import model_dataset
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.spec.model import default_of, stored_form
from shardmill.spec.options import FREE_ON_APPEND, IN_ROWS, STORED_IF_GIVEN, keys_with
from shardmill.splits.known import BY_CELLS, PLACE_COLUMNS, match_rows, placed_otherwise
from shardmill.wording import first_few

_BATCH_ROWS = 1 << 16
_MAYBE_OUT_OF_MEMORY = (
    "Insufficient memory|Out of memory|decoder error -[29]|could not create decoder object"
    "|failed to read next frame|Decoding of color planes failed"
)


@dataclass(frozen=True)
class RowChanges:
    """The ids of the rows that differ.

    Attributes:
        mended: were rejects, and are not what they were.
        misplaced: are in another split or fold than --splits-from has them in.
        records: for each row, the position of the record that is still true to it, or -1.
    """

    added: list[str]
    changed: list[str]
    mended: list[str]
    vanished: list[str]
    misplaced: list[str]
    reordered: bool
    records: Positions


def spec_differences(info: DatasetInfo, spec: Spec, appending: bool) -> list[str]:
    ignored = keys_with(IN_ROWS, FREE_ON_APPEND) if appending else keys_with(IN_ROWS)
    # A key that a later release added counts as having had its default.
    defaults = stored_form(Spec()) | {key: default_of(key) for key in keys_with(STORED_IF_GIVEN)}
    was, now = defaults | info.spec, defaults | stored_form(spec)
    return [
        f"{key} was {was[key]!r} and is now {value!r}"
        for key, value in now.items()
        if key not in ignored and was[key] != value
    ]


def function_differences(was: Sequence[FunctionInfo], now: Sequence[FunctionInfo]) -> list[str]:
    if [(f.role, f.identity) for f in was] == [(f.role, f.identity) for f in now]:
        return []
    before, after = ([f"the {each.role} {each.name}" for each in side] for side in (was, now))
    if before != after:
        before_text, after_text = (", ".join(s) or "no code of your own" for s in (before, after))
        return [f"its records went through {before_text}, and would now go through {after_text}"]
    return [
        f"{name} has changed: its code, or a value that it uses"
        for name, old, new in zip(after, was, now, strict=True)
        if old.identity != new.identity
    ]


def layout_differences(info: DatasetInfo, manifest: Manifest, appending: bool) -> list[str]:
    assert manifest.layout is not None
    was, now = info.layout.describe(), manifest.layout.describe()
    if appending and manifest.copying:
        # A description that was inferred may loosen, as long as it fits the old records.
        old = {field.key: field for field in info.layout.fields}
        looser = (
            f for f in manifest.layout.fields if f.key in old and covering(old[f.key], f) == f
        )
        was |= {field.key: now[field.key] for field in looser}
    differences = [
        f"the feature {key!r} was {was.get(key, 'absent')} and is now {now.get(key, 'absent')}"
        for key in was | now
        if was.get(key) != now.get(key)
    ]
    if info.label_type != manifest.label_type:
        differences.append(
            f"labels were of type {info.label_type} and are now {manifest.label_type}"
        )
    numbers = info.class_numbers
    names = numbers if appending else numbers | manifest.classes
    if moved := [name for name in names if numbers.get(name) != manifest.classes.get(name)]:
        differences.append(f"classes are new, gone or numbered otherwise: {first_few(moved)}")
    return differences


def compare_rows(manifest: Manifest, published: Published, spec: Spec, scratch: str) -> RowChanges:
    """Looks at sizes and times first, and reads only the files where those differ."""
    columns = [*BY_CELLS[0], "row", "stratum", *Origin._fields]
    rows, known, record_count = manifest.rows, published.entries(columns), published.info.records
    matches = match_rows(rows, known, BY_CELLS)
    matched = np.flatnonzero(matches >= 0)
    ours, theirs = rows.take(matched), known.take(matches[matched])
    differs = _differ(ours, theirs, "row_digest")
    first_build = published.info.is_as_built
    if first_build and len(ours) == len(rows) == len(known):
        differs |= _differ(ours, theirs, "stratum") & ~differs.any()
        if manifest.label_type == "objects":
            # Tools number their images anew in each export, which must not hinder an append.
            numbers = published.records(["source_id"])["source_id"].to_numpy()
            is_record = matches[matched] < record_count
            now = ours["source_id"].to_numpy()[is_record]
            differs[is_record] |= now != numbers[matches[matched][is_record]]
    differs[list(_changed_files(ours, theirs, manifest, scratch))] = True
    was_record = matches[matched] < record_count
    is_misplaced = np.zeros(len(known), bool)
    if spec.splits_from:
        places = published.records(PLACE_COLUMNS)
        is_misplaced[:record_count] = placed_otherwise(places, model_dataset(spec))
    is_misplaced = is_misplaced[matches[matched]] & ~differs
    is_true = was_record & ~differs & ~is_misplaced & pc.is_null(ours["reason"]).to_numpy()
    records = np.full(len(rows), -1)
    records[matched[is_true]] = matches[matched[is_true]]
    return RowChanges(
        added=rows["id"].filter(matches < 0).to_pylist(),
        changed=ours["id"].filter(differs & was_record).to_pylist(),
        mended=ours["id"].filter(differs & ~was_record).to_pylist(),
        vanished=known["id"].filter(~np.isin(np.arange(len(known)), matches)).to_pylist(),
        misplaced=ours["id"].filter(is_misplaced).to_pylist(),
        reordered=first_build and not spec.shuffle and bool(_differ(ours, theirs, "row").any()),
        records=records,
    )


def doubtful_rejects(published: Published) -> list[str]:
    """The ids of images that the first release may have called corrupt when memory ran out."""
    if not published.info.is_from_first_release:
        return []
    if (rejects := published.rejects(["id", "detail"])) is None:
        return []
    doubtful = pc.match_substring_regex(rejects["detail"], _MAYBE_OUT_OF_MEMORY)
    return list(rejects["id"].filter(doubtful).to_pylist())


def _differ(ours: pa.Table, theirs: pa.Table, column: str) -> NDArray[Any]:
    left, right = ours[column], theirs[column]
    one_is_null = pc.not_equal(pc.is_null(left), pc.is_null(right))
    return np.array(pc.coalesce(pc.not_equal(left, right), one_is_null).to_numpy(), bool)


def _changed_files(
    ours: pa.Table, theirs: pa.Table, manifest: Manifest, folder: str
) -> Iterator[int]:
    blobs = manifest.blobs
    readable = functools.cache(lambda: unpacked(blobs, folder))
    for start in range(0, len(ours), _BATCH_ROWS):
        rows = columns_to_load(ours.slice(start, _BATCH_ROWS), blobs)
        origins = origins_of(theirs.slice(start, _BATCH_ROWS))
        if suspects := stamps_differ(rows.to_pylist(), origins, blobs):
            doubted = with_copies(rows.take(suspects), blobs, folder).to_pylist()
            were, every = [origins[index] for index in suspects], range(len(suspects))
            yield from (
                start + suspects[at] for at in contents_differ(doubted, were, readable(), every)
            )
