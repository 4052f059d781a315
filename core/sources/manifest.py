"""A source's rows with their record laid out."""

import dataclasses
from dataclasses import dataclass

import pyarrow as pa

from shardmill import hashing
from shardmill.errors import UsageError
from shardmill.features.base import Context
from shardmill.features.layout import Layout
from shardmill.format.published import Published
from shardmill.model.columns import COLUMN, PREPARED
from shardmill.model.rows import Listing, with_column
from shardmill.sources.layout import listed_features
from shardmill.spec import Spec

# With what the features prepare, these are all that a row says. The stratum is left out, because
# the bins of a continuous column shift as rows are appended.
_TELLING_COLUMNS = ["label_name", "group", "split", "fold", "train_only"]


@dataclass(frozen=True, eq=False)
class Manifest(Listing):
    """A source's rows, with all that planning needs to know about them.

    Attributes:
        layout: the record's keys, once the spec's features are laid out.
        published: the dataset that the rows are appended to.
        notes: what was chosen unaided.
    """

    layout: Layout | None = None
    published: Published | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def lay_out(manifest: Manifest, spec: Spec) -> Manifest:
    """Settles the record's keys, and trades the source's columns for what the features need."""
    listed = listed_features(manifest, spec)
    context = Context(manifest, spec.image_settings, listed)
    fields = [field for key, each in listed.items() for field in each.lay_out(key, context)]
    keys = [field.key for field in fields]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise UsageError(f"Two features write the key {repeated[0]!r}. Rename one.")

    rows = manifest.rows
    for field in fields:
        rows = field.feature.prepare(field, rows)
    rows = rows.drop_columns([name for name in rows.column_names if name.startswith(COLUMN)])
    prepared = sorted(name for name in rows.column_names if name.startswith(PREPARED))
    digests = hashing.hash_rows(rows, [*_TELLING_COLUMNS, *prepared])
    rows = with_column(rows, "row_digest", pa.array(digests))
    warnings = [text for key, each in listed.items() for text in each.warnings(key, context)]
    return dataclasses.replace(
        manifest,
        rows=rows,
        layout=Layout(tuple(fields)),
        warnings=(*manifest.warnings, *dict.fromkeys(warnings)),
    )
