"""Reads image sources into a `Manifest`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import UsageError
from shardmill.model.columns import COLUMN
from shardmill.model.rows import ROW_SCHEMA
from shardmill.sources import splitting
from shardmill.sources.choices import Choices, choose_columns, label_cells
from shardmill.sources.classes import given_classes
from shardmill.sources.combined import Combined
from shardmill.sources.folders import check_not_empty
from shardmill.sources.labels import LabelReader, Labels
from shardmill.sources.locate import NoImagesError
from shardmill.sources.manifest import Manifest
from shardmill.sources.request import Request
from shardmill.sources.source import Source, open_source
from shardmill.sources.stored import float64_column, stored_column
from shardmill.sources.strata import column_strata
from shardmill.storage import storage_for
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags
from shardmill.tables.formats import declared_rows
from shardmill.tables.table import Remarks, check_rows

if TYPE_CHECKING:
    from shardmill.spec import Spec


def read_manifest(
    source: str,
    spec: "Spec",
    *,
    known_classes: Mapping[str, int] = MappingProxyType({}),
    head: bool = False,
    exclude: Sequence[str] = (),
) -> Manifest:
    """Reads a table, a folder or one image, and the spec's further sources.

    Args:
        source: an absolute path or a URL.
        known_classes: the classes of the dataset that is being appended to.
        head: only check the start of each source, and return no rows.
        exclude: folders that are never read as input.
    """
    _check_image_folders(spec)
    requests = {"": Request(source, spec, "main", head)}
    requests |= {split: Request(path, spec, "further", head) for split, path in spec.source.items()}
    remarks = Remarks()
    counts = {split: declared_rows(request.location) for split, request in requests.items()}
    place = " and ".join(request.location for request in requests.values())
    check_rows(sum(counts.values()), place, planned_here=not head)
    if head:
        given_classes(spec, remarks)
        for split, request in requests.items():
            _check_head(request, split, spec, exclude)
        return Manifest(ROW_SCHEMA.empty_table())
    parts = []
    for split, request in requests.items():
        parts.append(open_source(request, split, exclude, remarks))
        counts[split] = len(parts[-1].table)
        check_rows(sum(counts.values()), place)
    return manifest_of(parts, spec, known_classes, remarks)


def manifest_of(
    parts: Sequence[Source], spec: "Spec", known_classes: Mapping[str, int], remarks: Remarks
) -> Manifest:
    """Reads the labels, splits and stored columns of opened sources. SOURCE comes first."""
    given = given_classes(spec, remarks)
    sources = Combined(parts, spec.decimal)
    choices = choose_columns(parts[0], spec, remarks)
    label_columns = {
        name: sources.gather(
            functools.partial(label_cells, name=name, choices=choices, remarks=remarks), ""
        )
        for name in choices.labels
    }
    optional = sources.mark(_may_be_unlabelled)
    reader = LabelReader(sources, label_columns, optional, given, known_classes, remarks)
    labels = reader.read(choices.label_type, chosen_by_user=spec.label_type is not None)
    rows = _rows(sources, spec, choices, labels, remarks)
    remarks.warnings.extend(splitting.hint_at_unused(sources.main, choices.unused, spec))
    return Manifest(
        rows,
        label_type=choices.label_type,
        classes=labels.classes,
        label_losses=labels.losses,
        spare_columns=tuple(choices.spare),
        notes=tuple(dict.fromkeys(remarks.notes)),
        warnings=tuple(dict.fromkeys(remarks.warnings)),
    )


def _check_image_folders(spec: "Spec") -> None:
    for folder in spec.images:
        if not storage_for(folder).is_folder(folder):
            raise UsageError(f"--images: there is no folder {folder}. Check the path.")


def _check_head(request: Request, split: str, spec: "Spec", exclude: Sequence[str]) -> None:
    if storage_for(request.location).is_folder(request.location):
        check_not_empty(request.location, exclude)
        return
    whole = dataclasses.replace(request, head=False)
    try:
        opened = open_source(request, split, exclude, Remarks())
    except NoImagesError:
        # The images may start further down, which only the whole table can tell.
        opened = open_source(whole, split, exclude, Remarks())
    if split:
        return
    try:
        choose_columns(opened, spec, Remarks())
    except UsageError:
        if not opened.table.sparse:
            raise
        choose_columns(open_source(whole, split, exclude, Remarks()), spec, Remarks())


def _may_be_unlabelled(source: Source) -> Flags | bool:
    by_layout = source.table.unlabelled
    return bool(source.split) or (by_layout if by_layout is not None else False)


def _rows(
    sources: Combined, spec: "Spec", choices: Choices, labels: Labels, remarks: Remarks
) -> pa.Table:
    ids = sources.gather(lambda part: part.ids.cast(pa.large_string()), None)
    masks = sources.gather(lambda part: part.mask_paths, None)
    splits = splitting.read_splits(sources, spec, remarks)
    train_only = splitting.read_train_only(sources, spec)
    reasons, details = _rejects(ids, masks, labels.faults)
    columns = {
        "row": pa.chunked_array([np.arange(1, len(part.table) + 1) for part in sources.parts]),
        "source": sources.gather(
            lambda part: cells.repeated(part.split, len(part.table), pa.string()), None
        ),
        "id": ids,
        "path": sources.gather(lambda part: part.paths, None),
        "mask_path": masks if spec.mask_column else cells.repeated(None, len(ids), ids.type),
        "label_name": labels.names,
        "stratum": _strata(sources, spec, choices, labels, remarks),
        "group": splitting.read_groups(sources, spec),
        "split": splits,
        "fold": splitting.read_folds(sources, spec, splits, train_only),
        "train_only": train_only,
        "reason": reasons,
        "detail": details,
    }
    rows = pa.table(columns, schema=ROW_SCHEMA).append_column("label", labels.values)
    exact = set(map(sources.main.find, spec.float64_columns))
    for key, name in choices.stored.items():
        if key in spec.text_columns:
            values = sources.text(name)
        elif name in exact:
            values = float64_column(sources, name)
        else:
            values = stored_column(sources, name, remarks)
        rows = rows.append_column(COLUMN + key, values)
    return rows


def _strata(
    sources: Combined, spec: "Spec", choices: Choices, labels: Labels, remarks: Remarks
) -> Cells:
    if spec.stratify == "none":
        return cells.repeated(None, len(sources), pa.string())
    column = sources.main.require(spec.stratify, "--stratify") if spec.stratify else None
    if column is None or (column,) == choices.labels:
        return labels.strata
    return column_strata(sources, column, remarks)


def _rejects(ids: Cells, masks: Cells, label_faults: Cells) -> tuple[Cells, Cells]:
    """Gives each row's reason and detail. Of several faults, the last one here is named."""
    reasons = details = cells.repeated(None, len(ids), pa.string())
    for faulty, reason, detail in (
        (cells.is_empty(masks), "bad_mask", "the row names no mask"),
        (cells.to_flags(pc.is_valid(label_faults)), "bad_label", label_faults),
        (cells.is_empty(ids), "missing", "the row names no image"),
    ):
        if faulty.any():
            reasons = pc.if_else(faulty, reason, reasons)
            details = pc.if_else(faulty, detail, details)
    return reasons, details
