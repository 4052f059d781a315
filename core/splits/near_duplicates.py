"""Finds the rows whose images look alike, and keeps their looks for later runs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardmill import images
from shardmill.format import names
from shardmill.format.published import Published
from shardmill.format.staging import StagedFile, stage_file
from shardmill.format.workspace import Workspace
from shardmill.model.rows import LargeTable, Likeness
from shardmill.sources.manifest import Manifest
from shardmill.splits.known import BY_ID, match_rows, matched
from shardmill.tables.cells import Flags

# A look is `images.likeness.LOOK`, or null if the file is no image. `pixels` is the image's area.
LOOKS_SCHEMA = pa.schema({"digest": pa.string(), "look": pa.large_binary(), "pixels": pa.int64()})
# The columns that rows gain: the content whose look the dataset has, and whether the row is there
# only to be looked at.
LOOKED_AT, IS_PUBLISHED = "looked_at", "is_published"


def with_unseen_rows(rows: pa.Table, is_wanted: Flags, dataset: Published) -> pa.Table:
    """Keeps the wanted rows, and the published ones that were written without a search."""
    known = dataset.entries(["source", "id", "digest"])
    known = known.filter(pc.is_in(known["digest"], _kept_looks(dataset, ["digest"])["digest"]))
    seen = matched(known, match_rows(rows, known, BY_ID))["digest"]
    rows = rows.append_column(LOOKED_AT, seen).append_column(IS_PUBLISHED, pa.array(~is_wanted))
    return rows.filter(is_wanted | pc.is_null(seen).to_numpy())


def search(manifest: Manifest, looks: pa.Table, folder: str | None) -> Manifest:
    """Groups the images of the rows, which have their digests, and of the published records.

    Args:
        looks: those that the dataset does not have yet.
        folder: where they all wait for the commit.
    """
    rows, digests = manifest.rows, manifest.rows["digest"].chunks
    if dataset := manifest.published:
        looks = pa.concat_tables([looks, _kept_looks(dataset, LOOKS_SCHEMA.names)])
        digests += dataset.records(["digest"])["digest"].chunks
    if IS_PUBLISHED in rows.column_names:
        rows = rows.filter(pc.invert(rows[IS_PUBLISHED])).drop_columns([LOOKED_AT, IS_PUBLISHED])
    # Once each, and in an order that the rows' own does not affect.
    wanted = pc.unique(pa.chunked_array(digests, pa.string())).drop_null().sort()
    looks = looks.take(pc.index_in(wanted, looks["digest"]).drop_null())
    likeness = Likeness(*(LargeTable.of(each).stored_in(folder) for each in (looks, _sets(looks))))
    return dataclasses.replace(manifest, rows=rows, likeness=likeness)


def _sets(looks: pa.Table) -> pa.Table:
    seen, values = _seen(looks)
    leaders = images.likeness.group_alike(values)
    sets = seen.append_column("leader", seen["digest"].take(leaders))
    return sets.filter(np.bincount(leaders)[leaders] > 1)


def _seen(looks: pa.Table) -> tuple[pa.Table, NDArray[Any]]:
    """The rows that have a look, without it, and their looks."""
    seen = looks.filter(pc.is_valid(looks["look"])).combine_chunks()
    cells = seen["look"].combine_chunks().cast(pa.binary(images.likeness.LOOK.itemsize))
    values = np.frombuffer(cells.buffers()[1] or b"", images.likeness.LOOK, len(cells))
    return seen.drop_columns("look"), values


def _kept_looks(dataset: Published, columns: Sequence[str]) -> pa.Table:
    kept = dataset.side_table(names.LOOKS, columns)
    return LOOKS_SCHEMA.empty_table().select(columns) if kept is None else kept


def stage_looks(
    likeness: Likeness, records: pa.ChunkedArray, rejects: pa.ChunkedArray, workspace: Workspace
) -> tuple[int, StagedFile]:
    """Keeps the looks of these digests. Also returns how many of the records were searched."""
    looks = likeness.looks.read()
    in_use = pa.chunked_array([*records.chunks, *rejects.chunks], pa.string())
    looks = looks.filter(pc.is_in(looks["digest"], in_use)).combine_chunks()
    seen, values = _seen(looks)
    searched = seen["digest"].filter(~images.likeness.is_plain(values))
    buffer = pa.BufferOutputStream()
    pq.write_table(looks, buffer, use_dictionary=False, write_statistics=False)
    file = stage_file(names.LOOKS, buffer.getvalue().to_pybytes(), workspace)
    return int(pc.is_in(records, searched).to_numpy().sum()), file
