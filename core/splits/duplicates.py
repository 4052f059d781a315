"""Rows whose source content is identical, or whose images look alike: what becomes of them."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.format import names
from shardmill.format.entries import main_digest
from shardmill.format.info import DuplicateCounts, FileInfo, NearDuplicateCounts
from shardmill.format.published import joined, read_tables
from shardmill.format.spreadsheet import csv_bytes
from shardmill.format.staging import StagedFile, stage_file
from shardmill.format.workspace import Workspace
from shardmill.model.blobs import Blobs
from shardmill.model.columns import LabelKind
from shardmill.model.fetch import load_rows
from shardmill.model.rows import Likeness, reject_rows
from shardmill.model.samples import Origin, Sample
from shardmill.sources.manifest import Manifest
from shardmill.spec import Spec
from shardmill.splits import near_duplicates
from shardmill.splits.known import IS_PINNED, IS_SAME, has_known_rows, pin_known_rows
from shardmill.splits.near_duplicates import LOOKED_AT, LOOKS_SCHEMA
from shardmill.wording import counted

_DIGESTS = [(name, pa.string()) for name in ("mask_digest", "main_digest")]
_CONTENT_SCHEMA = pa.schema([("stamp", pa.uint64()), *_DIGESTS, *LOOKS_SCHEMA])
_COLUMNS = ["digest", "id", "row", "source", "label_name", "split"]
_SHOWN = 10

# A row, with the digest of its set's `leader`.
Copy = dict[str, Any]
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

    listed = rows.to_pylist()
    samples = load_rows([row for row in listed if not row["reason"]], blobs)
    found = [{} if row["reason"] else describe(next(samples)) for row in listed]
    return pa.Table.from_pylist(found, _CONTENT_SCHEMA)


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
    rows, columns = manifest.rows, _columns(manifest.label_type)
    # Published records, and rows that are those with another label, have no position. They stay.
    stays = rows[IS_SAME].to_numpy() if IS_SAME in rows.column_names else None
    everything = rows.select([*columns, *({IS_PINNED} & set(rows.column_names))])
    everything = everything.append_column("position", pa.array(np.arange(len(rows)), mask=stays))
    everything = everything.filter(pc.is_null(rows["reason"]))
    if manifest.published:
        everything = joined([everything, manifest.published.records(columns)])
    sets = _sets([everything], _repeated(_leaders(everything, likeness)), likeness)
    sets = [each for each in sets if any(copy["position"] is not None for copy in each)]
    if policy == "fail" and sets:
        raise DataError(_refusal(sets, is_near=likeness is not None))
    return dataclasses.replace(manifest, rows=reject_rows(rows, "duplicate", dict(_dropped(sets))))


def stage_duplicates(
    tables: Sequence[FileInfo], label_type: LabelKind, workspace: Workspace
) -> tuple[DuplicateCounts, list[StagedFile]]:
    """Counts and lists the identical records among the given records tables."""
    if not len(repeated := _repeated(_digests(tables, workspace))):
        return DuplicateCounts(), []
    sets = _sets(read_tables(workspace.out, tables, _columns(label_type)), repeated, None)
    counts, listing = _listed(sets)
    return counts, [stage_file(names.DUPLICATES, listing, workspace)]


def stage_near_duplicates(
    likeness: Likeness,
    tables: Sequence[FileInfo],
    rejects: pa.Table,
    label_type: LabelKind,
    workspace: Workspace,
) -> tuple[NearDuplicateCounts, list[StagedFile]]:
    """The same for the sets in which not all are identical."""
    records = read_tables(workspace.out, tables, _columns(label_type))
    sets = _sets(records, pc.unique(likeness.sets["leader"]), likeness)
    counts, listing = _listed([each for each in sets if len({c["digest"] for c in each}) > 1])
    digests = _digests(tables, workspace)
    searched, looks = near_duplicates.stage_looks(likeness, digests, rejects["digest"], workspace)
    files = [stage_file(names.NEAR_DUPLICATES, listing, workspace), looks]
    return NearDuplicateCounts(searched=searched, **counts.model_dump()), files


def _digests(tables: Sequence[FileInfo], workspace: Workspace) -> pa.ChunkedArray:
    return joined(read_tables(workspace.out, tables, ["digest"]))["digest"]


def _listed(sets: list[list[Copy]]) -> tuple[DuplicateCounts, bytes]:
    conflicting = [
        len({_label(c) for c in each if c["label_name"] is not None}) > 1 for each in sets
    ]
    crossing = [len({copy["split"] for copy in each}) > 1 for each in sets]
    lines = (
        [index + 1, c["row"], c["id"], c["source"], c["label_name"], c["split"], *flags]
        for index, (each, *flags) in enumerate(zip(sets, conflicting, crossing, strict=True))
        for c in each
    )
    counts = DuplicateCounts(
        sets=len(sets),
        records=sum(map(len, sets)),
        conflicting_labels=sum(conflicting),
        across_splits=sum(crossing),
    )
    return counts, csv_bytes(names.DUPLICATES_COLUMNS, lines)


def _columns(label_type: LabelKind) -> list[str]:
    return [*_COLUMNS, "label"] if label_type == "objects" else _COLUMNS


def _label(copy: Copy) -> tuple[str | None, int]:
    """Its classes, and its number of objects."""
    return copy["label_name"], len(copy.get("label", ()))


def _leaders(table: pa.Table, likeness: Likeness | None) -> pa.ChunkedArray:
    return likeness.leaders_of(table["digest"]) if likeness else table["digest"]


def _repeated(digests: pa.ChunkedArray) -> pa.Array:
    counts = pc.value_counts(digests.drop_null())
    return counts.field("values").filter(pc.greater(counts.field("counts"), 1))


def _sets(
    tables: Iterable[pa.Table], leaders: pa.Array, likeness: Likeness | None
) -> list[list[Copy]]:
    """Groups the rows that have those leaders, in an order that the rows' own does not affect."""
    led = (table.append_column("leader", _leaders(table, likeness)) for table in tables)
    found = joined(table.filter(pc.is_in(table["leader"], leaders)) for table in led)
    if likeness:
        found = found.append_column("pixels", likeness.cells_of(found["digest"], "pixels"))
    copies = found.to_pylist()
    copies.sort(
        key=lambda copy: (copy["leader"], copy["source"], copy["id"], copy["label_name"] or "")
    )
    sets = [list(each) for _, each in itertools.groupby(copies, lambda copy: copy["leader"])]
    return sorted(sets, key=lambda each: (each[0]["source"], each[0]["id"]))


def _dropped(sets: list[list[Copy]]) -> Iterator[tuple[int, str]]:
    for copies in sets:
        kept = min(copies, key=_dispensability)
        for copy in copies:
            if copy is not kept and copy["position"] is not None:
                relation = "identical to" if copy["digest"] == kept["digest"] else "looks like"
                differs = copy["label_name"] != kept["label_name"]
                label = f", which is labelled {kept['label_name']!r}" if differs else ""
                yield copy["position"], f"{relation} {kept['id']}{label}"


def _dispensability(copy: Copy) -> tuple[int, ...]:
    """A known copy stays; failing that a held-out one, so that a given test set stays whole."""
    return (
        copy["position"] is not None,
        not copy.get(IS_PINNED),
        copy["split"] in (None, "train"),
        -_label(copy)[1],
        -(copy.get("pixels") or 0),
    )


def _refusal(sets: list[list[Copy]], *, is_near: bool) -> str:
    flag, rows, sign = "--duplicates", "identical rows", " = "
    if is_near:
        flag, rows, sign = "--near-duplicates", "images that look alike", " ~ "
    shown = "".join(
        "\n  " + sign.join(copy["id"] for copy in each[:_SHOWN]) for each in sets[:_SHOWN]
    )
    return (
        f"{flag} fail: there are {rows}, in {counted(len(sets), 'set')}.{shown}\n"
        f"Remove the copies, or give {flag} drop, together or report (which lists them all)."
    )
