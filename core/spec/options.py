"""Every key of a spec, in the sections that --help shows."""

import codecs
import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from shardmill.images.settings import Filter, Fit
from shardmill.model.columns import LabelType
from shardmill.model.settings import (
    ByteSize,
    ImageFormat,
    ImageSize,
    Location,
    Locations,
    Names,
    Settings,
    SplitName,
    option,
    parse_pairs,
)
from shardmill.spec.file_names import OTHER_SPLITS, check_template

DecimalMark = Literal["point", "comma"]
Fraction = Annotated[float, Field(gt=0, le=1)]
_SPLIT_AND_EQUALS = r"[\w.*()-]+="


def _parse_sources(value: Any) -> Any:
    # Wrapped, since a path may hold commas.
    return parse_pairs([value] if isinstance(value, str) else value)


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError("give a text encoding, such as utf-8, cp1251 or shift_jis") from None
    return codecs.lookup(name).name


class SourceOptions(Settings):
    """Source"""

    images: Locations = option(
        (), "where relative image paths start (default: the manifest's folder)", "DIR"
    )
    image_column: str | None = option(None, "the column of image paths (default: found)", "C")
    image_template: str | None = option(
        None, "a path made from columns, such as '{image_name}.jpg'", "TEMPLATE"
    )
    label_column: Names = option(
        (), "the column of labels, or a vector's columns (default: found)", "C[,C]"
    )
    label_type: LabelType | None = option(None, "what a label is (default: class)")
    label: int | None = option(None, "the label, when SOURCE is one image", "N")
    classes: Location | tuple[str, ...] | dict[str, int] | None = option(
        None, "class names and their order: a list, or a JSON map", "FILE"
    )
    header: Names = option((), "column names for a table that has none", "A,B")
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = option(
        None, "the tables' text encoding (default: UTF-8, UTF-16 or Windows-1252)", "NAME"
    )
    decimal: DecimalMark | None = option(None, "the tables' decimal mark (default: found)")
    columns: Names = option((), "further columns to store, or 'all'", "A,B")
    float64: Names = option((), "columns to store exactly, as float64 and not float32", "A,B")
    join: Locations = option((), "another table's columns, matched on the image's name", "FILE")
    source: Annotated[dict[SplitName, Location], BeforeValidator(_parse_sources)] = option(
        {}, "a further source that goes whole into one split", "SPLIT=PATH"
    )
    mask_column: str | None = option(None, "the column of segmentation masks' paths", "C")


def _parse_channels(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class ImageOptions(Settings):
    """Images"""

    resize: ImageSize | None = option(None, "a square's side, or WIDTHxHEIGHT", "SIZE")
    fit: Fit = option("crop", "how to reach that size; shorter and longer keep the shape")
    filter: Filter = option("auto", "the resampling filter; auto is area when shrinking")
    format: ImageFormat | None = option(
        None, "store every image in this format (default: as it is, or JPEG if resized)"
    )
    quality: int = option(95, "JPEG quality of re-encoded images", "Q", ge=1, le=100)
    channels: Annotated[Literal[1, 3], BeforeValidator(_parse_channels)] = option(
        3, "3 for RGB, 1 for grey"
    )
    decode: Literal["scaled", "exact"] = option(
        "scaled", "scaled decodes a large JPEG at a fraction of its size before shrinking it"
    )
    check: Literal["decode", "header"] = option(
        "decode", "how untouched images are checked; header is faster and can miss damage"
    )
    export_images: Location | None = option(None, "also save each processed image here", "DIR")


class SplitOptions(Settings):
    """Splits"""

    splits: Annotated[dict[SplitName, Fraction], BeforeValidator(parse_pairs)] = option(
        {}, "fractions, such as train=0.8,val=0.1,test=0.1", "NAME=F,..."
    )
    folds: int | None = option(
        None, "make splits fold0, fold1...; any --splits are held out first", "K", ge=2, le=1000
    )
    split_column: str | None = option(None, "the column that gives each row's split", "C")
    fold_column: str | None = option(None, "the column that gives each row's fold", "C")
    val_fold: int | None = option(None, "write fold I as val and the others as train", "I", ge=0)
    stratify: str | None = option(
        None, "the column to balance across splits, or 'none' (default: the class)", "C"
    )
    group: Names = option(
        (), "rows that share a value in any of these columns share a split", "C[,C]"
    )
    seed: int = option(0, "seeds the splits and the shuffle", "N", ge=0, lt=2**63)
    train_only: Annotated[dict[str, str], BeforeValidator(parse_pairs)] = option(
        {}, "matching rows are never validated or tested on", "C=VALUE"
    )
    duplicates: Literal["report", "together", "drop", "fail"] = option(
        "report", "what to do about images with the same content"
    )

    @property
    def has_folds(self) -> bool:
        return bool(self.folds or self.fold_column)

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        total = sum(self.splits.values())
        if self.folds and self.fold_column:
            raise ValueError("folds and fold_column both say what the folds are; give one")
        if self.val_fold is not None and not self.has_folds:
            raise ValueError(f"val_fold {self.val_fold} needs folds or fold_column")
        if self.folds and (self.val_fold or 0) >= self.folds:
            raise ValueError(f"val_fold is {self.val_fold}; give 0 to {self.folds - 1}")
        if self.has_folds and (total > 1 - 1e-9 or {"train", "val"} & set(self.splits)):
            raise ValueError(
                f"splits is {self.splits}, but the folds take the place of train and val; "
                "give only what to hold out, such as test=0.1"
            )
        if self.splits and not self.has_folds and not math.isclose(total, 1, abs_tol=0.0011):
            raise ValueError(f"splits add up to {total:g}; make them add up to 1")
        return self


def _parse_shards(value: Any) -> Any:
    return parse_pairs(value) if isinstance(value, str) and "=" in value else value


def _parse_templates(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    items = [
        item if re.match(_SPLIT_AND_EQUALS, item) else f"{OTHER_SPLITS}={item}"
        for text in (value if isinstance(value, list | tuple) else [value])
        for item in re.split(f",(?={_SPLIT_AND_EQUALS})", str(text))
    ]
    return parse_pairs(items)


Count = Annotated[int, Field(ge=1)]
Shards = Annotated[
    Annotated[Count, Tag("<count>")] | Annotated[dict[SplitName, Count], Tag("<counts>")],
    Discriminator(lambda value: "<counts>" if isinstance(value, dict) else "<count>"),
    BeforeValidator(_parse_shards),
]
Templates = Annotated[
    dict[str, Annotated[str, AfterValidator(check_template)]], BeforeValidator(_parse_templates)
]


class FileOptions(Settings):
    """Files"""

    shards: Shards | None = option(
        None, "files in all, or per split as train=13,val=3 (default: 100-200 MB a file)", "N"
    )
    shard_records: Count | None = option(None, "at most this many records a file", "N")
    max_shard_size: ByteSize | None = option(
        None, "at most this many bytes a file on disk, such as 100MB or 64MiB", "SIZE"
    )
    shuffle: bool = option(True, "shuffle each split by the seed (default: yes, but not arrays)")
    gzip: bool = option(False, "compress each file (default: only arrays)")
    gzip_level: int | None = option(None, "0 to 9 (default: 4, less for JPEGs)", "N", ge=0, le=9)
    file_name: Templates = option(
        {}, "made of {split}, {index}, {count} and {total}; SPLIT=TEMPLATE for one", "TEMPLATE"
    )
    first_index: int = option(0, "the number of each split's first file", "N", ge=0)
    sharding: Literal["planned", "beam"] = option(
        "planned", "beam leaves it to WriteToTFRecord: not repeatable, and holds records in memory"
    )

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        caps = [key for key in ("shard_records", "max_shard_size") if getattr(self, key)]
        if caps and self.shards:
            raise ValueError(f"shards and {caps[0]} both set the number of files; give one")
        if caps and self.sharding == "beam":
            raise ValueError(f"sharding 'beam' cannot keep to {caps[0]}; give shards instead")
        if self.gzip_level is not None and self.sharding == "beam":
            raise ValueError("sharding 'beam' cannot set gzip_level; leave it out")
        return self
