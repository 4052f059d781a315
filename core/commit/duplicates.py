"""Counts and lists the records that are identical, or that look alike, for the commit."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardmill.format import names
from shardmill.format.info import DuplicateCounts, FileInfo, NearDuplicateCounts
from shardmill.format.published import joined, read_tables
from shardmill.format.spreadsheet import csv_bytes, rows_of
from shardmill.format.staging import StagedFile, stage_file
from shardmill.format.workspace import Workspace
from shardmill.model.columns import LabelKind
from shardmill.model.rows import Likeness
from shardmill.spill import spilled
from shardmill.splits.copies import Copies, columns_of_copies, suspects
from shardmill.splits.near_duplicates import stage_looks


def stage_duplicates(
    tables: Sequence[FileInfo], label_type: LabelKind, workspace: Workspace
) -> tuple[DuplicateCounts, list[StagedFile]]:
    """Of the given records tables, only the rows that may be copies are ever held together."""
    flags = suspects(table["digest"] for table in read_tables(workspace.out, tables, ["digest"]))
    if not (wanted := [pair for pair in zip(tables, flags, strict=True) if pair[1].any()]):
        return DuplicateCounts(), []
    files, chosen = zip(*wanted, strict=True)
    records = read_tables(workspace.out, files, columns_of_copies(label_type))
    if not len(copies := Copies.among(joined(spilled(map(pa.Table.filter, records, chosen))))):
        return DuplicateCounts(), []
    counts, listing = _listed(copies)
    return counts, [stage_file(names.DUPLICATES, listing, workspace)]


def stage_near_duplicates(
    likeness: Likeness,
    tables: Sequence[FileInfo],
    rejects: pa.Table,
    label_type: LabelKind,
    workspace: Workspace,
) -> tuple[NearDuplicateCounts, list[StagedFile]]:
    """The same for the sets in which not all are identical."""
    records = joined(read_tables(workspace.out, tables, columns_of_copies(label_type)))
    copies = Copies.among(records, likeness)
    counts, listing = _listed(copies.only(copies.differ_in("digest")))
    searched, looks = stage_looks(likeness, records["digest"], rejects["digest"], workspace)
    files = [stage_file(names.NEAR_DUPLICATES, listing, workspace), looks]
    return NearDuplicateCounts(searched=searched, **counts.model_dump()), files


def _listed(copies: Copies) -> tuple[DuplicateCounts, bytes]:
    conflicting, crossing = copies.differ_in_labels(), copies.differ_in("split")
    columns = [
        copies.by_row(np.arange(1, len(copies) + 1, dtype=np.int32)),
        *copies.rows.select(["row", "id", "source", "label_name", "split"]).columns,
        *map(copies.by_row, (conflicting, crossing)),
    ]
    counts = DuplicateCounts(
        sets=len(copies),
        records=len(copies.rows),
        conflicting_labels=int(conflicting.sum()),
        across_splits=int(crossing.sum()),
    )
    lines = rows_of(pa.table(columns, names.DUPLICATES_COLUMNS))
    return counts, csv_bytes(names.DUPLICATES_COLUMNS, lines)
