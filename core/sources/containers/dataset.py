"""A dataset of shardmill's own, whose description says what its records cannot."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError, UsageError
from shardmill.features.base import Field
from shardmill.format import names
from shardmill.format.info import MIXED
from shardmill.format.published import Published
from shardmill.model.columns import LabelKind
from shardmill.model.rows import GROUP_SEPARATOR
from shardmill.model.schema import Schema
from shardmill.sources.containers.file_splits import with_splits
from shardmill.sources.containers.finding import is_dataset
from shardmill.sources.containers.records import RecordSource
from shardmill.sources.locate import real_folder
from shardmill.sources.source import GivenLabels, Part
from shardmill.spec import Spec
from shardmill.storage import paths
from shardmill.tables import cells
from shardmill.tables.table import ID, TRAIN_ONLY, Remarks, Table

_INHERITED = ("gzip", "shuffle", "channels", "depth")
_FOLD = "fold"


class DatasetSource(RecordSource):
    def claims(self) -> bool:
        return paths.name(self.location) == names.INFO and is_dataset(paths.parent(self.location))

    @cached_property
    def _dataset(self) -> Published:
        if real_folder(self.folder) in map(real_folder, self.exclude):
            raise UsageError(f"{self.folder} is both SOURCE and OUT. Give another folder for OUT.")
        return Published.at(self.folder)

    @cached_property
    def containers(self) -> Sequence[str]:
        return [self._dataset.path(shard.file) for shard in self._dataset.info.shards]

    def spec_with_defaults(self) -> Spec:
        was, spec = self._dataset.info.spec, self.spec
        inherited = {key: was[key] for key in _INHERITED if was.get(key, MIXED) != MIXED}
        if was.get("group"):
            inherited["group"] = tuple(was["group"])
        unset = {key: value for key, value in inherited.items() if key not in spec.model_fields_set}
        return spec.model_copy(update=unset)

    def usual(self, key: str) -> Any:
        default = super().usual(key)
        is_inherited = key in _INHERITED and key in self.spec.model_fields_set
        return self._dataset.info.spec.get(key, default) if is_inherited else default

    def check(self) -> None:
        if fault := next(self._dataset.info.faults(), None):
            raise DataError(f"{self.folder}: {fault}. Restore it, or give its files as a glob.")

    def read(self, remarks: Remarks) -> Part:
        self.check()
        with self._dataset.unless_changed():
            part = super().read(remarks)
        if self._rows["train_only"].fill_null(False).to_numpy().any() and not self.spec.train_only:
            part = dataclasses.replace(
                part, implied={**part.implied, "train_only": {TRAIN_ONLY: "true"}}
            )
        if self._dataset.info.spec.get("group") and "group" not in self.spec.model_fields_set:
            remarks.warnings.append(
                f"{self.folder} has groups, which this pipeline's spec does not keep. Give it "
                f"group={self._dataset.info.spec['group']}, or use BuildDataset."
            )
        return part

    @cached_property
    def _rows(self) -> pa.Table:
        return self._dataset.records()

    def identified(self, table: Table, counts: Sequence[int], remarks: Remarks) -> Table:
        info, rows = self._dataset.info, self._rows
        for shard, count in zip(info.shards, counts, strict=True):
            if count != shard.records:
                raise DataError(
                    f"{self._dataset.path(shard.file)} has {count:,} records, and {names.INFO} "
                    f"says {shard.records:,}. Restore it; shardmill verify checks the rest."
                )
        columns = {**table.columns, ID: rows["id"], TRAIN_ONLY: rows["train_only"]}
        if grouped := info.spec.get("group"):
            values = pc.split_pattern(rows["group"], GROUP_SEPARATOR, max_splits=len(grouped) - 1)
            columns |= {name: pc.list_element(values, at) for at, name in enumerate(grouped)}
        if self.spec.fold_column == _FOLD:
            folds = pc.struct_field(pc.extract_regex(rows["split"], r"^fold(?P<n>\d+)$"), "n")
            columns.setdefault(_FOLD, pc.coalesce(folds, rows["fold"].cast(pa.string())))
        table = dataclasses.replace(table, columns=columns)
        if self.split or self.spec.split_column:
            return table
        return with_splits(self, table, rows["split"], remarks)

    def labelled(self, part: Part, schema: Schema, remarks: Remarks) -> Part:
        spec, info = self.spec, self._dataset.info
        if not (spec.label_column or spec.label_type or spec.classes or spec.source):
            return self._with_its_labels(part)
        if spec.label_column or "none" in (spec.label_type, info.label_type):
            return super().labelled(part, schema, remarks)
        targets = (field.key for field in self.described if field.feature.role == "target")
        key = next((key for key in targets if key in part.table.columns), None)
        if info.label_type != "class" or key is None:
            raise UsageError(
                f"The labels of {self.folder} are of the type {info.label_type}, and can only stay "
                "as they are. Leave out --classes, --label-type and --source."
            )
        unlabelled = cells.to_flags(self._rows["label_name"].is_null())
        return dataclasses.replace(
            part,
            table=dataclasses.replace(part.table, unlabelled=unlabelled),
            class_names={key: self.class_names}
            if part.table.columns[key].type == pa.int64()
            else {},
            implied={"label_column": (key,)},
        )

    def _with_its_labels(self, part: Part) -> Part:
        info, rows = self._dataset.info, self._rows
        kind = cast(LabelKind, info.label_type)
        labels = GivenLabels(
            kind, rows["label"], rows["label_name"], rows["stratum"], info.class_numbers
        )
        numbers = {"source_id": rows["source_id"]} if info.objects and part.original else {}
        places = {**part.places, **numbers}
        return dataclasses.replace(
            part, labels=labels, implied={"label_type": "none"}, places=places
        )

    @property
    def described(self) -> Sequence[Field]:
        return self._dataset.info.layout.fields

    @property
    def class_names(self) -> dict[int, str]:
        return {each.number: each.name for each in self._dataset.info.classes}

    def image_among(self, keys: Sequence[str]) -> str:
        own = self._dataset.info.layout.image_key
        if own is not None and own in keys and not self.spec.image_column:
            return own
        return super().image_among(keys)
