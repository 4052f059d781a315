"""Every key of a spec, with what it affects, in the sections that --help shows."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from shardmill.images.settings import BoxFormat, BoxFrame, Filter, Fit
from shardmill.model.columns import LabelType
from shardmill.model.settings import (
    ArrayShape,
    ImageChannels,
    ImageDepth,
    ImageFormat,
    ImageSize,
    Names,
    Settings,
    ValueRange,
)
from shardmill.spec.values import (
    ByteSize,
    Cell,
    Classes,
    Count,
    DecimalMark,
    Delimiter,
    Encoding,
    Fractions,
    Location,
    Locations,
    Pairs,
    Shards,
    Sources,
    Templates,
)

Policy = Literal["report", "together", "drop", "fail"]


class Trait(NamedTuple):
    """Said of a key. One with no trait is stored with the dataset, and must stay as it was."""

    meaning: str


IN_ROWS = Trait("what it does shows in the rows, which are compared themselves")
UNSTORED = Trait("dataset.json leaves it out: it is a place, or shows in the rows or the features")
STORED_IF_GIVEN = Trait("dataset.json leaves out its default, as it did before the key existed")
HASHED_IF_GIVEN = Trait("so do the digests of settings, which then stay what they were")
FREE_ON_APPEND = Trait("it bears only on a run's own files, and on how its own rows are read")
PATH = Trait("it names files or folders, which the workers have to reach")
IMAGES_ONLY = Trait("it is refused for a source of arrays")
REPEATS = Trait("its flag may be given several times")
# Keeping only the last --group would leak without a word.
ADDS_UP = Trait("its flag takes a list, and given twice takes both")


def option(default: Any, description: str, metavar: str = "", **constraints: Any) -> Any:
    """Declares a spec key. The command line makes a flag of it, with this help and metavar."""
    extra: Any = {"metavar": metavar}
    return Field(default, description=description, json_schema_extra=extra, **constraints)


def keys_with(*traits: Trait) -> list[str]:
    """The keys that have any of them."""
    fields = (each for section in SECTIONS for each in section.model_fields.items())
    return [key for key, field in fields if any(trait in field.metadata for trait in traits)]


class SourceOptions(Settings):
    """Source"""

    images: Annotated[Locations, PATH, UNSTORED, IMAGES_ONLY, REPEATS] = option(
        (), "where relative image paths start (default: the manifest's folder)", "DIR"
    )
    image_column: Annotated[str | None, IN_ROWS, IMAGES_ONLY] = option(
        None, "the column of image paths (default: found)", "C"
    )
    image_template: Annotated[str | None, IN_ROWS, IMAGES_ONLY] = option(
        None, "a path made from columns, such as '{image_name}.jpg'", "TEMPLATE"
    )
    array_shape: Annotated[ArrayShape | None, UNSTORED] = option(
        None, "each .npy file is one sample of this shape, such as any,80 (default: found)", "SHAPE"
    )
    label_column: Annotated[Names, IN_ROWS, ADDS_UP] = option(
        (), "the column of labels, or a vector's columns (default: found)", "C[,C]"
    )
    label_type: Annotated[LabelType | None, IN_ROWS] = option(
        None, "what a label is (default: class)"
    )
    fill: Annotated[Cell | None, IN_ROWS, STORED_IF_GIVEN] = option(
        None, "what an empty cell of the label means, such as 0 in a vector", "VALUE"
    )
    label: Annotated[int | None, FREE_ON_APPEND, IMAGES_ONLY] = option(
        None, "the label, when SOURCE is one image", "N"
    )
    classes: Annotated[Classes | None, PATH, UNSTORED] = option(
        None, "class names and their order, or masks' colours: a list, or a JSON map", "FILE"
    )
    header: Annotated[Names, IN_ROWS, IMAGES_ONLY] = option(
        (), "column names for a table that has none", "A,B"
    )
    encoding: Annotated[Encoding | None, IN_ROWS] = option(
        None, "the tables' text encoding (default: UTF-8, UTF-16 or Windows-1252)", "NAME"
    )
    delimiter: Annotated[Delimiter | None, UNSTORED, IMAGES_ONLY] = option(
        None, "the tables' separator: one character, or tab (default: found)", "CHAR"
    )
    decimal: Annotated[DecimalMark | None, IN_ROWS] = option(
        None, "the tables' decimal mark (default: found)"
    )
    columns: Annotated[Names, IN_ROWS, IMAGES_ONLY, ADDS_UP] = option(
        (), "further columns to store, or 'all'", "A,B"
    )
    float64: Annotated[Names, UNSTORED, ADDS_UP] = option(
        (), "columns to store exactly, as float64 and not float32", "A,B"
    )
    join: Annotated[Locations, PATH, UNSTORED, IMAGES_ONLY, REPEATS] = option(
        (), "another table's columns, matched on the image's name", "FILE"
    )
    source: Annotated[Sources, PATH, UNSTORED, REPEATS] = option(
        {}, "a further source that goes whole into one split", "SPLIT=PATH"
    )
    mask_column: Annotated[str | None, IMAGES_ONLY] = option(
        None, "the column of segmentation masks' paths", "C"
    )
    masks: Annotated[Location | None, PATH, UNSTORED, IMAGES_ONLY] = option(
        None, "a folder of segmentation masks that are named after their images", "DIR"
    )
    limit: Annotated[Count | None, STORED_IF_GIVEN] = option(
        None, "make a quick trial on this many rows, drawn from every split and class", "N"
    )

    @model_validator(mode="after")
    def _check_masks(self) -> Self:
        if self.mask_column and self.masks:
            raise ValueError("mask_column and masks both say where the masks are; give one")
        return self


class ObjectOptions(Settings):
    """Objects"""

    box_columns: Annotated[Names, UNSTORED, IMAGES_ONLY, ADDS_UP] = option(
        (), "a table's four columns of a box, or one column of four (default: found)", "A,B,C,D"
    )
    box_format: Annotated[BoxFormat | None, UNSTORED, IMAGES_ONLY] = option(
        None, "what they are: xyxy, xywh, center_xywh or yxyx; with rel_ in fractions", "FORMAT"
    )
    box_frame: Annotated[BoxFrame | None, STORED_IF_GIVEN, IMAGES_ONLY] = option(
        None, "whether objects were drawn after or before the EXIF rotation (default: upright)"
    )
    rle_column: Annotated[str | None, UNSTORED, IMAGES_ONLY] = option(
        None, "a table's column of run-length masks (default: found)", "C"
    )
    rle_order: Annotated[Literal["columns", "rows", "relative"] | None, UNSTORED, IMAGES_ONLY] = (
        option(None, "how its runs go; relative counts from the last run's end (default: columns)")
    )
    unannotated: Annotated[Literal["background", "skip"] | None, UNSTORED, IMAGES_ONLY] = option(
        None, "what an image with no annotation file is (default: background in YOLO, else skip)"
    )


class ImageOptions(Settings):
    """Images"""

    resize: Annotated[ImageSize | None, IMAGES_ONLY] = option(
        None, "a square's side, or WIDTHxHEIGHT", "SIZE"
    )
    fit: Fit = option("crop", "how to reach that size; shorter and longer keep the shape")
    filter: Filter = option("auto", "the resampling filter; auto is area when shrinking")
    antialias: Annotated[bool, STORED_IF_GIVEN, HASHED_IF_GIVEN, IMAGES_ONLY] = option(
        False, "with linear, cubic or lanczos: shrink without aliasing, as Pillow does"
    )
    format: Annotated[ImageFormat | None, IMAGES_ONLY] = option(
        None, "store every image in this format (default: as it is, or JPEG if resized)"
    )
    quality: int = option(95, "JPEG quality of re-encoded images", "Q", ge=1, le=100)
    channels: ImageChannels = option(3, "1 for grey, 3 for RGB, 4 with alpha, or all bands")
    depth: Annotated[ImageDepth, STORED_IF_GIVEN, IMAGES_ONLY] = option(
        8, "the bits of a stored value; 16 and float keep a file's values as they are"
    )
    range: Annotated[ValueRange | None, STORED_IF_GIVEN, IMAGES_ONLY] = option(
        None, "the source values that become black and white", "LO,HI"
    )
    decode: Literal["scaled", "exact"] = option(
        "scaled", "scaled decodes a large JPEG at a fraction of its size before shrinking it"
    )
    check: Annotated[Literal["decode", "header"], FREE_ON_APPEND] = option(
        "decode", "how untouched images are checked; header is faster and can miss damage"
    )
    export_images: Annotated[Location | None, PATH, FREE_ON_APPEND, IMAGES_ONLY] = option(
        None, "also save each processed image here", "DIR"
    )


class SplitOptions(Settings):
    """Splits"""

    splits: Annotated[Fractions, ADDS_UP] = option(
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
    group: Annotated[Names, ADDS_UP] = option(
        (), "rows that share a value in any of these columns share a split", "C[,C]"
    )
    seed: int = option(0, "seeds the splits and the shuffle", "N", ge=0, lt=2**63)
    train_only: Annotated[Pairs, REPEATS] = option(
        {}, "matching rows are never validated or tested on", "C=VALUE"
    )
    splits_from: Annotated[Location | None, PATH, UNSTORED] = option(
        None, "the rows that this dataset has keep its splits, folds and class numbers", "DATASET"
    )
    duplicates: Annotated[Policy, FREE_ON_APPEND] = option(
        "report", "what to do about images with the same content"
    )
    near_duplicates: Annotated[Policy | None, FREE_ON_APPEND, STORED_IF_GIVEN, IMAGES_ONLY] = (
        option(None, "the same for resized, recompressed and mirrored copies (default: no search)")
    )

    @property
    def has_folds(self) -> bool:
        return bool(self.folds or self.fold_column)

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        total = sum(self.splits.values())
        if self.folds and self.fold_column:
            raise ValueError("folds and fold_column both say what the folds are; give one")
        if self.val_fold is not None and not (self.has_folds or self.splits_from):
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


class FileOptions(Settings):
    """Files"""

    shards: Annotated[Shards | None, FREE_ON_APPEND, ADDS_UP] = option(
        None, "files in all, or per split as train=13,val=3 (default: 100-200 MB a file)", "N"
    )
    shard_records: Annotated[Count | None, FREE_ON_APPEND] = option(
        None, "at most this many records a file", "N"
    )
    max_shard_size: Annotated[ByteSize | None, FREE_ON_APPEND] = option(
        None, "at most this many bytes a file on disk, such as 100MB or 64MiB", "SIZE"
    )
    shuffle: bool = option(True, "shuffle each split by the seed (default: yes, but not arrays)")
    gzip: bool = option(False, "compress each file (default: only arrays)")
    gzip_level: Annotated[int | None, FREE_ON_APPEND] = option(
        None, "0 to 9 (default: 4, less for JPEGs)", "N", ge=0, le=9
    )
    file_name: Annotated[Templates, FREE_ON_APPEND, REPEATS] = option(
        {}, "made of {split}, {index}, {count} and {total}; SPLIT=TEMPLATE for one", "TEMPLATE"
    )
    first_index: Annotated[int, FREE_ON_APPEND] = option(
        0, "the number of each split's first file", "N", ge=0
    )
    sharding: Annotated[Literal["planned", "beam"], FREE_ON_APPEND] = option(
        "planned", "beam leaves it to WriteToTFRecord: not repeatable, and holds records in memory"
    )

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        caps = [key for key in ("shard_records", "max_shard_size") if getattr(self, key)]
        if caps and self.shards:
            raise ValueError(f"shards and {caps[0]} both set the number of files; give one")
        if caps and self.sharding == "beam":
            raise ValueError(f"sharding 'beam' cannot respect {caps[0]}; give shards instead")
        if self.gzip_level is not None and self.sharding == "beam":
            raise ValueError("sharding 'beam' cannot set gzip_level; leave it out")
        return self


SECTIONS = (SourceOptions, ObjectOptions, ImageOptions, SplitOptions, FileOptions)
