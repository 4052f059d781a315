"""Settles which keys of a copied record are made anew, and holds the others to be still true."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import UsageError
from shardmill.features import inferred
from shardmill.features.base import Field
from shardmill.features.copies import Copying
from shardmill.format.published import Published
from shardmill.model.schema import Schema
from shardmill.sources.columns import Choices
from shardmill.sources.containers.record_objects import is_of_objects
from shardmill.sources.coordinates import stranded_coordinates
from shardmill.sources.source import Original, Parts
from shardmill.spec import Spec
from shardmill.tables.table import Remarks
from shardmill.wording import quoted

_ABOUT_PIXELS = re.compile(r"(?i)(^|[/_])(area|shape|colou?rspace)$")
_MAKE_ANEW = "give a --preset or a spec, which makes new records"


def copying_of(
    parts: Parts, spec: Spec, choices: Choices, published: Published | None, remarks: Remarks
) -> Copying | None:
    """None unless SOURCE's records are kept."""
    if (main := parts.each[0].original) is None:
        return None
    schema, label = _schema_of(parts, main), next(iter(choices.labels), None)
    asked = () if spec.columns == ("all",) else choices.stored.values()
    if strays := sorted({*choices.labels, *asked} - schema.features.keys()):
        raise UsageError(
            f"Copied records keep the keys that they have, and {quoted(strays)} is none of them. "
            f"To store it, {_MAKE_ANEW}."
        )
    if label and any(f.key == label and f.feature.role != "target" for f in main.described):
        raise UsageError(
            f"A copy of {parts.main.location} keeps its label, so that cannot be {label!r}. To "
            f"balance the splits on it, give --stratify; to train on it, {_MAKE_ANEW}."
        )
    earlier = published.info.layout.fields if published else ()
    fields = main.described or inferred.fitted_to(
        earlier, inferred.inferred_fields(schema, main.image, label)
    )
    if main.image and main.is_remade:
        return _with_new_image(parts, spec, schema, fields, remarks)
    return Copying(tuple(fields), {})


def _schema_of(parts: Parts, main: Original) -> Schema:
    schema = Schema()
    for part in parts.each:
        if not (part.original and part.original.is_like(main)):
            raise UsageError(
                f"The records of {parts.main.location} are copied, and {part.table.location} holds "
                f"none of their kind. To read both, {_MAKE_ANEW}."
            )
        schema.update(part.original.schema)
    return schema


def _with_new_image(
    parts: Parts, spec: Spec, schema: Schema, fields: Sequence[Field], remarks: Remarks
) -> Copying:
    main, location = parts.each[0].original, parts.main.location
    assert main and main.image
    if main.image not in (field.key for field in fields):
        raise UsageError(
            f"The records of {location} differ in kind, as shardmill inspect shows, so they can "
            f"only be copied. Leave out the options for images, or {_MAKE_ANEW}."
        )
    remade = inferred.remade_features(fields, main.image, main.mask, main.describing)
    remarks.notes.append(f"the records are copied, with new values in {quoted(list(remade), 8)}")
    objects = [key for key in schema.features if is_of_objects(key)]
    pictures = list(inferred.unfollowing_keys(fields, remade))
    if (objects or pictures) and any(each.is_turned for each in schema.features[main.image].forms):
        remarks.warnings.append(
            f"Some images of {location} are turned upright by their EXIF orientation, and "
            f"{quoted([*objects, *pictures], 3)} are kept as they are. Check that those fit."
        )
    if spec.resize:
        _refuse_stranded_objects(location, objects, schema, spec)
        remarks.warnings.extend(_left_behind(parts, schema, spec, pictures))
    return Copying(tuple(fields), remade, has_places=bool(objects or pictures))


def _refuse_stranded_objects(
    location: str, keys: Sequence[str], schema: Schema, spec: Spec
) -> None:
    if masks := [key for key in keys if schema.features[key].images]:
        raise UsageError(
            f"The records of {location} have masks in {masks[0]!r}, which cannot follow --resize. "
            "Build from the annotations again or, for the boxes alone, give --preset detection."
        )
    if any("bbox" in key for key in keys) and spec.fit in ("crop", "pad"):
        raise UsageError(
            f"The records of {location} have boxes, which --resize with --fit {spec.fit} would "
            "leave behind. Give --preset detection, with which they follow their image; or --fit "
            "stretch, shorter or longer, which keep fractions true."
        )


def _left_behind(parts: Parts, schema: Schema, spec: Spec, pictures: list[str]) -> Iterator[str]:
    if keys := sorted({*pictures, *filter(_ABOUT_PIXELS.search, schema.features)}):
        fix = "Give a mask's with --mask-column" if pictures else "Ignore them when you read"
        yield (
            f"The keys {quoted(keys)} are kept as they are, and do not follow --resize "
            f"{spec.resize}. {fix}; or {_MAKE_ANEW}."
        )
    numbers = [name for name in parts.main.names if name in schema.features]
    yield from stranded_coordinates(parts, numbers, spec)


def require_same_numbers(parts: Parts, choices: Choices, rows: pa.Table) -> None:
    """A copy's label is what it was, so the description has to count the classes alike."""
    if choices.label_type != "class" or parts.main.columns[choices.labels[0]].type != pa.int64():
        return
    stored, now = parts.text(choices.labels[0]), rows["label"].cast(pa.string())
    differs = pc.and_(pc.not_equal(stored, now), pc.is_valid(rows["label_name"]))
    if (at := pc.index(differs, True).as_py()) >= 0:
        raise UsageError(
            f"{parts.place(at)}: the class {rows['label_name'][at].as_py()!r} would be {now[at]}, "
            f"and the record, which is copied, has {stored[at]}. Give --classes as JSON with the "
            "records' numbers, or make new records with a --preset or a spec."
        )
