"""Makes one table of the sources' rows, and lays out their record."""

import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import hashing
from shardmill.errors import UsageError
from shardmill.features.base import Context, Decode
from shardmill.features.copies import Copying
from shardmill.features.layout import Layout
from shardmill.features.precision import flags_as_digits, to_numbers
from shardmill.format.info import FunctionInfo
from shardmill.format.published import Published
from shardmill.format.snapshot import Replaced
from shardmill.model.blobs import LOOSE_FILES
from shardmill.model.columns import CELL, COLUMN, PREPARED
from shardmill.model.rows import ROW_SCHEMA, Likeness, Listing, with_column
from shardmill.sources import numbers, split_columns, splitting
from shardmill.sources.columns import Choices, choose_columns, label_cells
from shardmill.sources.containers.copying import copying_of, require_same_numbers
from shardmill.sources.coordinates import stranded_coordinates
from shardmill.sources.inheriting import with_inherited_numbers
from shardmill.sources.labels.agreement import compare_splits
from shardmill.sources.labels.classes import given_classes
from shardmill.sources.labels.columns import LabelColumns, Labels, Remedy
from shardmill.sources.labels.reading import read_labels
from shardmill.sources.layout import listed_features
from shardmill.sources.lists import list_column
from shardmill.sources.objects.columns import hint_at_boxes
from shardmill.sources.objects.rows import require_objects, with_objects
from shardmill.sources.source import Part, Parts
from shardmill.spec import Spec
from shardmill.tables import cells
from shardmill.tables.cells import Cells, Flags
from shardmill.tables.table import Remarks
from shardmill.wording import composed

# With what the features prepare, these are all that a row says. The stratum is left out, because
# the bins of a continuous column shift as rows are appended.
_TELLING_COLUMNS = ["label_name", "group", "split", "fold", "train_only"]


@dataclass(frozen=True, eq=False)
class Manifest(Listing):
    """All the rows of a source, including the bad ones, in the source's order.

    Attributes:
        rows: An Arrow table with the columns `id`, `path`, `label`, `label_name`, `split` and
            `fold`, among others. A bad row has a `reason`.
        kind: Whether the source holds "images" or "arrays".
        label_type: The kind of label, as in `--label-type`, or "objects".
        classes: Each class's number, by its name.
        stored_columns: The source's additional columns that the records will store.
        spare_columns: The table's columns that are not used for anything.
        arrays: Where the source's arrays are, by name.
        layout: The keys of a record, once they are known.
        published: The existing dataset that the rows are added to, if any.
        notes: What was detected automatically.
        warnings: The warnings about the source.

    Internal:
        published: in a sync, this is the dataset's `Remainder`.
        replaces, functions, strict: for the plan, where one transform does the whole job.
        conflicts: how the rows that an append leaves out differ from their records.
        is_placed: whether the rows have their splits already, as a trial's do.
        remedy: what would give labels to the rows that are rejected for theirs.
        copying: the keys, if the rows are records that are kept.
        likeness: which images look alike, once they have been searched.
        defaults: the source's, for the plan, if the spec could not be given them in time.
    """

    layout: Layout | None = None
    published: Published | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    _: KW_ONLY
    replaces: Replaced | None = None
    functions: tuple[FunctionInfo, ...] = ()
    conflicts: tuple[str, ...] = ()
    strict: bool = False
    is_placed: bool = False
    remedy: Remedy | None = None
    copying: Copying | None = None
    likeness: Likeness | None = None
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def lay_out(
    manifest: Manifest, spec: Spec, decode: Decode | None = None, published: Published | None = None
) -> Manifest:
    """Settles the record's keys, and trades the source's columns for what the features need."""
    copying = manifest.copying
    listed = dict(copying.remade) if copying else listed_features(manifest, spec)
    earlier = published.info.layout.fields if published else ()
    context = Context(manifest, spec.image_settings, listed, decode, earlier=earlier)
    fields = [field for key, each in listed.items() for field in each.lay_out(key, context)]
    keys = [field.key for field in fields]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise UsageError(f"Two features write the key {repeated[0]!r}. Rename one.")

    rows = manifest.rows
    for field in fields:
        rows = field.feature.prepare(field, rows)
    rows = rows.drop_columns([name for name in rows.column_names if name.startswith(COLUMN)])
    digests = cells.collected(map(_row_digests, cells.batches(rows)))
    rows = with_column(rows, "row_digest", digests)
    warnings = [text for key, each in listed.items() for text in each.warnings(key, context)]
    layout = Layout(tuple(fields))
    if copying:
        by_key = {field.key: field for field in (*copying.fields, *fields)}
        layout = Layout(tuple(by_key.values()), tuple(keys), copying.has_places)
    return dataclasses.replace(
        manifest,
        rows=rows,
        layout=layout,
        warnings=(*manifest.warnings, *dict.fromkeys(warnings)),
    )


def _row_digests(rows: pa.Table) -> pa.Array:
    prepared = sorted(name for name in rows.column_names if name.startswith(PREPARED))
    digests = hashing.hash_rows(rows, [*_TELLING_COLUMNS, *prepared])
    if shown := sorted(name for name in rows.column_names if name.startswith(CELL)):
        # The user's function reads cells by name, and can tell 1 from "1".
        columns = repr([(name, str(rows[name].type)) for name in shown])
        digests ^= hashing.draw(hashing.hash_rows(rows, shown), 0, columns)
    return pa.array(digests)


def manifest_of(
    parts: Parts, spec: Spec, published: Published | None, remarks: Remarks, keep_cells: bool
) -> Manifest:
    """Reads the rows' labels, splits and stored columns. `keep_cells` is for a user's function."""
    if spec.wants:
        remarks.warnings.extend(require_objects(parts, spec, is_append=published is not None))
    choices = choose_columns(parts.each[0], spec, remarks)
    copying = copying_of(parts, spec, choices, published, remarks)
    label = _label_columns(parts, spec, choices, published, remarks)
    if had := parts.each[0].labels:
        choices = dataclasses.replace(choices, label_type=had.kind)
        no_faults = cells.repeated(None, len(parts), pa.string())
        labels = Labels(had.values, had.names, had.strata, no_faults, had.classes)
    else:
        labels = read_labels(label, choices.label_type)
    if spec.splits_from:
        labels = with_inherited_numbers(labels, label, choices.label_type)
    rows = _rows(parts, spec, choices, labels, remarks)
    if copying and choices.labels:
        require_same_numbers(parts, choices, rows)
    if spec.wants:
        rows = with_objects(rows, parts, labels.classes, published)
    # What a folder's layout says is no cell of the user's.
    for name in parts.main.names if keep_cells and not parts.main.listed else ():
        if (values := numbers.cell_column(parts, name)) is None:
            remarks.notes.append(f"{name!r} is neither text nor numbers, so no function sees it")
        else:
            rows = rows.append_column(CELL + name, values)
    remarks.warnings.extend(split_columns.hint_at_unused(parts.main, choices.unused, spec))
    if not had:
        compare_splits(rows, label, choices.label_type, labels.classes)
    remarks.warnings.extend(stranded_coordinates(parts, choices.kept_as_numbers, spec))
    remarks.warnings.extend(_doubts(parts, choices))
    remarks.warnings.extend(hint_at_boxes(parts.each[0], choices.unused, spec))
    images = {part.split: {**LOOSE_FILES, **part.images} for part in parts.each}
    images |= {part.split: dict(part.images) for part in parts.each if part.arrays is not None}
    found = [part.objects for part in parts.each if part.objects]
    manifest = Manifest(
        rows,
        label_type=choices.label_type,
        classes=labels.classes,
        label_losses=labels.losses,
        keypoint_names=tuple(dict.fromkeys(name for each in found for name in each.keypoint_names)),
        remedy=labels.remedy,
        copying=copying,
        spare_columns=tuple(choices.spare),
        images=images if any(part.images for part in parts.each) else {},
        arrays={part.split: part.arrays for part in parts.each if part.arrays is not None},
        notes=tuple(dict.fromkeys(remarks.notes)),
        warnings=tuple(dict.fromkeys(remarks.warnings)),
    )
    return dataclasses.replace(manifest, kind="images" if manifest.blobs.has_images else "arrays")


def _label_columns(
    parts: Parts, spec: Spec, choices: Choices, published: Published | None, remarks: Remarks
) -> LabelColumns:
    given, each = given_classes(spec, remarks), parts.each
    is_named = choices.label_type in ("class", "multi") and choices.labels
    declared = each[0].class_names.get(choices.labels[0], {}) if is_named else {}
    if given is None and declared:
        given = {composed(name.strip()): number for number, name in declared.items()}
    elif given and not given.keys() & set(declared.values()):
        # --classes gives other names to the source's numbers.
        each = [dataclasses.replace(part, class_names={}) for part in each]
    columns = {
        name: parts.gather(label_cells(part, name, choices, remarks) for part in each)
        for name in choices.labels
    }
    optional = np.concatenate([_may_be_unlabelled(part) for part in each])
    known = published.info.class_numbers if published else {}
    return LabelColumns(parts, columns, optional, given, known, remarks, spec)


def _doubts(parts: Parts, choices: Choices) -> list[str]:
    """What the tables' readers hold against the columns that are used."""
    ignored = set(choices.unused) - set(choices.stored.values())
    doubts = (each for part in parts.each for each in part.table.doubts.items())
    return [text for name, text in doubts if name not in ignored]


def _may_be_unlabelled(part: Part) -> Flags:
    by_layout = None if part.split else part.table.unlabelled
    return np.full(len(part.table), bool(part.split)) if by_layout is None else by_layout


def _rows(parts: Parts, spec: Spec, choices: Choices, labels: Labels, remarks: Remarks) -> pa.Table:
    ids = parts.gather(cells.as_type(part.ids, pa.large_string()) for part in parts.each)
    masks = parts.gather((part.mask_paths for part in parts.each), pa.large_string())
    splits = split_columns.read_splits(parts, spec, remarks)
    train_only = splitting.read_train_only(parts, spec)
    reasons, details = _rejects(ids, masks, labels.faults, parts, spec)
    columns = {
        "row": parts.gather(cells.counting(len(part.table)) for part in parts.each),
        "source": parts.gather(part.split for part in parts.each),
        "id": ids,
        "path": parts.gather(part.paths for part in parts.each),
        "mask_path": masks,
        "label_name": labels.names,
        "stratum": _strata(parts, spec, choices, labels, remarks),
        "group": splitting.read_groups(parts, spec),
        "split": splits,
        "fold": splitting.read_folds(parts, spec, splits, train_only),
        "train_only": train_only,
        "reason": reasons,
        "detail": details,
    }
    rows = pa.table(columns, schema=ROW_SCHEMA).append_column("label", labels.values)
    for name in dict.fromkeys(name for part in parts.each for name in part.places):
        rows = rows.append_column(name, parts.gather(part.places.get(name) for part in parts.each))
    for key, name in choices.stored.items():
        rows = rows.append_column(COLUMN + key, _stored(parts, spec, key, name, remarks))
    return rows


def _stored(parts: Parts, spec: Spec, key: str, name: str, remarks: Remarks) -> Cells:
    """Gives the column `name`, which the spec calls `key`, in the form that its features take."""
    features = (spec.features or {}).values()
    readers = [each for each in features if key in each.columns_read]
    readers = readers or [each for each in features if each.wants_spare_columns]
    if parts.main.is_list(name) and all(each.takes_lists for each in readers):
        return list_column(parts, name, remarks, as_text=key in spec.text_columns)
    if key in spec.text_columns:
        return parts.text(name)
    if name not in map(parts.main.find, spec.float64_columns):
        return numbers.stored_column(parts, name, remarks)
    digits = flags_as_digits(parts.text(name))
    if digits is not None and numbers.are_numbers(digits).all():
        return pa.chunked_array([to_numbers(digits)])
    return numbers.float64_column(parts, name)


def _strata(parts: Parts, spec: Spec, choices: Choices, labels: Labels, remarks: Remarks) -> Cells:
    if spec.stratify == "none":
        return cells.repeated(None, len(parts), pa.string())
    column = parts.main.require(spec.stratify, "--stratify") if spec.stratify else None
    if column is None or (column,) == choices.labels:
        return labels.strata
    return splitting.column_strata(parts, column, remarks)


def _rejects(
    ids: Cells, masks: Cells, label_faults: Cells, parts: Parts, spec: Spec
) -> tuple[Cells, Cells]:
    """Gives each row's reason and detail. Of several faults, the last one here is named."""
    reasons = details = cells.repeated(None, len(ids), pa.string())
    unread = parts.gather(part.faults for part in parts.each)
    no_mask = "no mask in --masks has its name" if spec.masks else "the row names no mask"
    for faulty, reason, detail in (
        (cells.is_empty(masks), "bad_mask", no_mask),
        (cells.to_flags(pc.is_valid(label_faults)), "bad_label", label_faults),
        (cells.is_empty(ids), "missing", "the row names no image"),
        (cells.to_flags(pc.is_valid(unread)), "bad_value", unread),
    ):
        if faulty.any():
            reasons = cells.replaced(reasons, faulty, reason)
            details = cells.replaced(details, faulty, detail)
    return reasons, details
