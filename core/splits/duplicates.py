"""Rows whose source content is identical, or whose images look alike: what becomes of them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.errors import DataError, UsageError
from shardmill.format.entries import main_digest
from shardmill.format.published import joined
from shardmill.model.blobs import Blobs
from shardmill.model.fetch import load_rows
from shardmill.model.rows import Likeness, slices_of, with_rejects
from shardmill.model.samples import Origin, Sample
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits import near_duplicates
from shardmill.splits.copies import Copies, columns_of_copies
from shardmill.splits.known import IS_PINNED, IS_SAME, has_known_rows, pin_known_rows
from shardmill.splits.near_duplicates import LOOKED_AT, LOOKS_SCHEMA
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Distinct, to_flags
from shardmill.wording import counted

_DIGESTS = [(name, pa.string()) for name in ("mask_digest", "main_digest")]
_CONTENT_SCHEMA = pa.schema([("stamp", pa.uint64()), *_DIGESTS, *LOOKS_SCHEMA])
_BATCH_ROWS = 4096
_SHOWN = 10

# Gives a sample's cells in the table of looks.
Look = Callable[[Sample], dict[str, Any]]


def asks_for_content(spec: Spec) -> bool:
    return spec.duplicates != "report" or bool(spec.near_duplicates or spec.splits_from)


def needs_content(manifest: Manifest, spec: Spec) -> bool:
    """Whether the rows have to be read before they can be placed."""
    assert manifest.layout is not None
    if spec.near_duplicates and not (manifest.blobs.has_images or manifest.layout.image_key):
        raise UsageError(
            "--near-duplicates compares images, and the source has none. Leave it out."
        )
    return asks_for_content(spec) or has_known_rows(manifest, spec)


def digest_rows(rows: pa.Table, blobs: Blobs, look: Look | None = None) -> pa.Table:
    """Reads the rows' content. Returns a column for each part of its `Origin`, and of its look."""

    def describe(sample: Sample) -> dict[str, Any]:
        is_unseen = sample.origin.digest not in (None, sample.row.get(LOOKED_AT))
        found = sample.origin._asdict() | {"main_digest": main_digest(sample)}
        return found | (look(sample) if look and is_unseen else {})

    def digested(listed: list[dict[str, Any]]) -> pa.Table:
        samples = load_rows([row for row in listed if not row["reason"]], blobs)
        found = [{} if row["reason"] else describe(next(samples)) for row in listed]
        return pa.Table.from_pylist(found, _CONTENT_SCHEMA)

    return pa.concat_tables(digested(each.to_pylist()) for each in slices_of(rows, _BATCH_ROWS))


def handle_duplicates(
    manifest: Manifest, contents: pa.Table, spec: Spec, folder: str | None = None
) -> Manifest:
    """Gives the rows their origins from `digest_rows`, then drops copies or fails on them."""
    rows = manifest.rows
    for name in (*Origin._fields, "main_digest"):
        rows = rows.append_column(name, contents[name])
    manifest = dataclasses.replace(manifest, rows=rows)
    if spec.near_duplicates:
        looks = contents.select(LOOKS_SCHEMA.names).filter(pc.is_valid(contents["pixels"]))
        manifest = near_duplicates.search(manifest, looks, folder)
    manifest = _applied(pin_known_rows(manifest, spec), spec.duplicates, None)
    return _applied(manifest, spec.near_duplicates, manifest.likeness)


def _applied(manifest: Manifest, policy: str | None, likeness: Likeness | None) -> Manifest:
    if policy not in ("drop", "fail"):
        return manifest
    rows, columns = manifest.rows, columns_of_copies(manifest.label_type)
    # Published records, and rows that are those with another label, have no position. They stay.
    stays = rows[IS_SAME].to_numpy() if IS_SAME in rows.column_names else None
    everything = rows.select([*columns, *({IS_PINNED} & set(rows.column_names))])
    everything = everything.append_column("position", pa.array(np.arange(len(rows)), mask=stays))
    everything = cells.kept(everything, cells.marked(pc.is_null, rows["reason"]))
    if manifest.published:
        everything = joined([everything, manifest.published.records(columns)])
    copies = Copies.among(everything, likeness)
    copies = copies.only(copies.have_any(to_flags(pc.is_valid(copies.rows["position"]))))
    if not len(copies):
        return manifest
    if policy == "fail":
        raise DataError(_refusal(copies, is_near=likeness is not None))
    rows = with_rejects(rows, "duplicate", *_dropped(copies, likeness))
    return dataclasses.replace(manifest, rows=rows)


def _dropped(copies: Copies, likeness: Likeness | None) -> tuple[NDArray[Any], Cells]:
    """The positions of the rows that go, and what each is a copy of."""
    rows, kept = copies.rows, copies.by_row(_kept(copies, likeness))
    going = np.flatnonzero(to_flags(pc.is_valid(rows["position"])) & (kept != np.arange(len(rows))))
    details = map(_details, cells.in_order(rows, going), cells.in_order(rows, kept[going]))
    return rows["position"].take(going).to_numpy(), cells.collected(details)


def _kept(copies: Copies, likeness: Likeness | None) -> NDArray[Any]:
    """A known copy stays; failing that a held-out one, so that a given test set stays whole."""
    rows = copies.rows
    keys = [copies.by_row(np.arange(len(copies))), to_flags(pc.is_valid(rows["position"]))]
    if IS_PINNED in rows.column_names:
        keys.append(~to_flags(rows[IS_PINNED]))
    keys += [~to_flags(pc.not_equal(rows["split"], "train")), -copies.object_counts()]
    if likeness:
        keys.append(-likeness.cells_of(rows["digest"], "pixels").fill_null(0).to_numpy())
    return np.asarray(np.lexsort(keys[::-1])[copies.starts])


def _details(going: pa.Table, kept: pa.Table) -> Cells:
    labels = Distinct(kept["label_name"]).map(lambda n: f", which is labelled {n!r}", pa.string())
    agrees = pc.coalesce(
        pc.equal(going["label_name"], kept["label_name"]),
        pc.and_(pc.is_null(going["label_name"]), pc.is_null(kept["label_name"])),
    )
    relation = pc.if_else(pc.equal(going["digest"], kept["digest"]), "identical to ", "looks like ")
    parts = relation, kept["id"].cast(pa.string()), pc.if_else(agrees, "", labels)
    return pc.binary_join_element_wise(*parts, "").cast(pa.large_string())


def _refusal(copies: Copies, *, is_near: bool) -> str:
    flag, rows, sign = "--duplicates", "identical rows", " = "
    if is_near:
        flag, rows, sign = "--near-duplicates", "images that look alike", " ~ "
    shown = "".join(
        "\n  " + sign.join(copies.rows["id"].slice(start, min(size, _SHOWN)).to_pylist())
        for start, size in zip(copies.starts[:_SHOWN], copies.sizes, strict=False)
    )
    return (
        f"{flag} fail: there are {rows}, in {counted(len(copies), 'set')}.{shown}\n"
        f"Remove the copies, or give {flag} drop, together or report (which lists them all)."
    )
