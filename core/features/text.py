"""Text, stored as UTF-8."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from shardmill.features.base import Context, Feature, Field, Ingredients
from shardmill.model.columns import COLUMN, PREPARED

if TYPE_CHECKING:
    from shardmill.tfrecord.example import Values


class Text(Feature):
    """One of: a column's cell, a constant, or the row's id, file name or label's name."""

    type: Literal["text"] = "text"
    column: str | None = None
    constant: str | None = None
    of: Literal["id", "filename", "label"] | None = None

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if [self.column, self.constant, self.of].count(None) != 2:
            raise ValueError("give exactly one of column, constant and of")
        return self

    @property
    def columns_read(self) -> tuple[str, ...]:
        return (self.column,) if self.column else ()

    def lay_out(self, key: str, context: Context) -> list[Field]:
        if self.column:
            context.column(self.column, key)
        return [Field(key, self, "string")]

    def prepare(self, field: Field, rows: Any) -> Any:
        if not self.column:
            return rows
        return rows.append_column(PREPARED + field.key, rows[COLUMN + self.column])

    def encode(self, field: Field, ingredients: Ingredients) -> bytes:
        row = ingredients.row
        match self.of:
            case "id":
                text = row["id"]
            case "filename":
                text = row["id"].replace("\\", "/").rpartition("/")[2]
            case "label":
                text = row["label_name"] or ""
            case None:
                text = row[PREPARED + field.key] if self.column else self.constant
        return str(text).encode()

    def decode(self, field: Field, record: Mapping[str, Values]) -> Any:
        return record[field.key][0].decode()
