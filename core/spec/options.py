"""Every key of a spec, with what it affects, in the sections that --help-all shows."""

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
COMMON = Trait("--help shows its flag, and not only --help-all")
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
    """Source and labels"""

    images: Annotated[Locations, PATH, UNSTORED, IMAGES_ONLY, REPEATS, COMMON] = option(
        (), "the folder that a table's image paths start from (default: the table's folder)", "DIR"
    )
    image_column: Annotated[str | None, IN_ROWS, IMAGES_ONLY, COMMON] = option(
        None, "the column of image paths (default: detected)", "COL"
    )
    image_template: Annotated[str | None, IN_ROWS, IMAGES_ONLY] = option(
        None, "make each image's path from columns, as in '{image_name}.jpg'", "TEMPLATE"
    )
    array_shape: Annotated[ArrayShape | None, UNSTORED] = option(
        None,
        "treat each .npy file as one sample of this shape, such as any,80 (default: detected)",
        "SHAPE",
    )
    label_column: Annotated[Names, IN_ROWS, ADDS_UP, COMMON] = option(
        (), "the column of labels, or several columns for a vector (default: detected)", "COL,..."
    )
    label_type: Annotated[LabelType | None, IN_ROWS] = option(
        None,
        "whether a label is one class, several classes, a vector of numbers, one number, or "
        "absent (default: class)",
    )
    fill: Annotated[Cell | None, IN_ROWS, STORED_IF_GIVEN] = option(
        None, "the value to use for an empty label cell, such as 0 in a vector", "VALUE"
    )
    label: Annotated[int | None, FREE_ON_APPEND, IMAGES_ONLY] = option(
        None, "the label to store when SOURCE is a single image", "N"
    )
    classes: Annotated[Classes | None, PATH, UNSTORED] = option(
        None,
        "a file that lists the class names in order, or maps them to numbers or mask colours",
        "FILE",
    )
    header: Annotated[Names, IN_ROWS, IMAGES_ONLY] = option(
        (), "the column names of a table that has no header line", "COL,..."
    )
    encoding: Annotated[Encoding | None, IN_ROWS] = option(
        None, "the text encoding of tables (default: UTF-8, UTF-16 or Windows-1252)", "NAME"
    )
    delimiter: Annotated[Delimiter | None, UNSTORED, IMAGES_ONLY] = option(
        None, "the column separator of tables: one character, or tab (default: detected)", "CHAR"
    )
    decimal: Annotated[DecimalMark | None, IN_ROWS] = option(
        None, "the decimal separator of numbers in tables (default: detected)"
    )
    columns: Annotated[Names, IN_ROWS, IMAGES_ONLY, ADDS_UP] = option(
        (), "additional columns to store in each record, or 'all'", "COL,..."
    )
    float64: Annotated[Names, UNSTORED, ADDS_UP] = option(
        (), "columns to store exactly, as float64 instead of float32", "COL,..."
    )
    join: Annotated[Locations, PATH, UNSTORED, IMAGES_ONLY, REPEATS] = option(
        (), "add the columns of another table, matching its rows by image name", "FILE"
    )
    source: Annotated[Sources, PATH, UNSTORED, REPEATS] = option(
        {}, "an additional source whose rows all go into one split", "SPLIT=PATH"
    )
    mask_column: Annotated[str | None, IMAGES_ONLY] = option(
        None, "the column of paths to segmentation masks", "COL"
    )
    masks: Annotated[Location | None, PATH, UNSTORED, IMAGES_ONLY, COMMON] = option(
        None, "a folder of segmentation masks, named like the images", "DIR"
    )
    limit: Annotated[Count | None, STORED_IF_GIVEN, COMMON] = option(
        None, "make a quick trial on N rows, sampled from every split and class", "N"
    )

    @model_validator(mode="after")
    def _check_masks(self) -> Self:
        if self.mask_column and self.masks:
            raise ValueError("mask_column and masks both say where the masks are; give one")
        return self


class ObjectOptions(Settings):
    """Boxes and objects"""

    box_columns: Annotated[Names, UNSTORED, IMAGES_ONLY, ADDS_UP] = option(
        (),
        "the four columns that hold a box, or one column with four numbers (default: detected)",
        "COL,...",
    )
    box_format: Annotated[BoxFormat | None, UNSTORED, IMAGES_ONLY] = option(
        None,
        "what a box's four numbers are: xyxy, xywh, center_xywh or yxyx in pixels, or the same "
        "with the prefix rel_ in fractions of the image (default: detected from column names)",
        "FORMAT",
    )
    box_frame: Annotated[BoxFrame | None, STORED_IF_GIVEN, IMAGES_ONLY] = option(
        None,
        "whether objects were drawn on the upright image, or on the stored one before its EXIF "
        "rotation (default: upright)",
    )
    rle_column: Annotated[str | None, UNSTORED, IMAGES_ONLY] = option(
        None, "the column of run-length encoded masks (default: detected)", "COL"
    )
    rle_order: Annotated[Literal["columns", "rows", "relative"] | None, UNSTORED, IMAGES_ONLY] = (
        option(
            None,
            "whether runs go down the columns or along the rows; relative counts each start from "
            "the end of the previous run (default: columns)",
        )
    )
    unannotated: Annotated[Literal["background", "skip"] | None, UNSTORED, IMAGES_ONLY] = option(
        None,
        "whether an image with no annotation file is stored without objects, or skipped "
        "(default: background for YOLO, otherwise skip)",
    )


class ImageOptions(Settings):
    """Images"""

    resize: Annotated[ImageSize | None, IMAGES_ONLY, COMMON] = option(
        None, "resize images, as in 224 or 224x160 (WIDTHxHEIGHT)", "SIZE"
    )
    fit: Annotated[Fit, COMMON] = option(
        "crop", "how --resize handles another aspect ratio; shorter and longer set only that side"
    )
    filter: Filter = option(
        "auto", "the resampling filter; auto is area when shrinking and linear when enlarging"
    )
    antialias: Annotated[bool, STORED_IF_GIVEN, HASHED_IF_GIVEN, IMAGES_ONLY] = option(
        False,
        "shrink without aliasing, as Pillow does; needs the linear, cubic or lanczos filter "
        "(default: off)",
    )
    format: Annotated[ImageFormat | None, IMAGES_ONLY] = option(
        None, "store every image in this format (default: unchanged, or JPEG if resized)"
    )
    quality: int = option(
        95, "the JPEG quality of re-encoded images, from 1 to 100", "N", ge=1, le=100
    )
    channels: ImageChannels = option(
        3, "1 for grey, 3 for RGB, 4 for RGB with alpha, or all to keep every band"
    )
    depth: Annotated[ImageDepth, STORED_IF_GIVEN, IMAGES_ONLY] = option(
        8, "the bit depth of stored images; 16 and float keep a file's values as they are"
    )
    range: Annotated[ValueRange | None, STORED_IF_GIVEN, IMAGES_ONLY] = option(
        None, "scale pixel values so that LO becomes black and HI becomes white", "LO,HI"
    )
    decode: Literal["scaled", "exact"] = option(
        "scaled",
        "scaled decodes a large JPEG at a reduced size before resizing it, which is faster; "
        "exact decodes it at full size",
    )
    check: Annotated[Literal["decode", "header"], FREE_ON_APPEND] = option(
        "decode",
        "how to check images that are stored unchanged; header is faster but can miss damage",
    )
    export_images: Annotated[Location | None, PATH, FREE_ON_APPEND, IMAGES_ONLY] = option(
        None, "also save each processed image as a file in this folder", "DIR"
    )


class SplitOptions(Settings):
    """Splits and duplicates"""

    splits: Annotated[Fractions, ADDS_UP, COMMON] = option(
        {}, "split by fractions, as in train=0.8,val=0.1,test=0.1", "NAME=F,..."
    )
    folds: Annotated[int | None, COMMON] = option(
        None,
        "make K cross-validation folds, named fold0, fold1 and so on; any --splits are held out "
        "first",
        "K",
        ge=2,
        le=1000,
    )
    split_column: str | None = option(None, "the column that gives each row's split", "COL")
    fold_column: str | None = option(None, "the column that gives each row's fold", "COL")
    val_fold: int | None = option(
        None, "write fold N as val, and the other folds as train", "N", ge=0
    )
    stratify: str | None = option(
        None, "the column to balance across splits, or 'none' (default: the label)", "COL"
    )
    group: Annotated[Names, ADDS_UP, COMMON] = option(
        (),
        "keep rows that share a value in any of these columns, such as a patient id, in one split",
        "COL,...",
    )
    seed: int = option(0, "the random seed of the splits and the shuffle", "N", ge=0, lt=2**63)
    train_only: Annotated[Pairs, REPEATS] = option(
        {}, "use matching rows only for training, never for validation or testing", "COL=VALUE"
    )
    splits_from: Annotated[Location | None, PATH, UNSTORED] = option(
        None, "reuse the splits, folds and class numbers of an existing dataset", "DATASET"
    )
    duplicates: Annotated[Policy, FREE_ON_APPEND] = option(
        "report",
        "what to do about identical images: list them, keep them in one split, keep only one, or "
        "fail the build",
    )
    near_duplicates: Annotated[Policy | None, FREE_ON_APPEND, STORED_IF_GIVEN, IMAGES_ONLY] = (
        option(
            None,
            "search for resized, recompressed and mirrored copies, with the same choices as "
            "--duplicates (default: no search)",
        )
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
    """Shards"""

    shards: Annotated[Shards | None, FREE_ON_APPEND, ADDS_UP, COMMON] = option(
        None,
        "the number of output files, in total or as in train=13,val=3 (default: 100-200 MB each)",
        "N",
    )
    shard_records: Annotated[Count | None, FREE_ON_APPEND] = option(
        None, "the maximum number of records in a shard", "N"
    )
    max_shard_size: Annotated[ByteSize | None, FREE_ON_APPEND] = option(
        None, "the maximum size of a shard on disk, such as 100MB or 64MiB", "SIZE"
    )
    shuffle: bool = option(
        True, "shuffle each split by --seed (default: on, but off for arrays with a row per sample)"
    )
    gzip: bool = option(
        False,
        "compress each shard with GZIP (default: off, but on for arrays with a row per sample)",
    )
    gzip_level: Annotated[int | None, FREE_ON_APPEND] = option(
        None, "the compression level, from 0 to 9 (default: 4, or lower for JPEGs)", "N", ge=0, le=9
    )
    file_name: Annotated[Templates, FREE_ON_APPEND, REPEATS] = option(
        {},
        "name the shards from {split}, {index}, {count} and {total}; SPLIT=TEMPLATE names those "
        "of one split (default: {split}-{index:05d}.tfrecord, with .gz if compressed)",
        "TEMPLATE",
    )
    first_index: Annotated[int, FREE_ON_APPEND] = option(
        0, "the index of each split's first shard", "N", ge=0
    )
    sharding: Annotated[Literal["planned", "beam"], FREE_ON_APPEND] = option(
        "planned",
        "planned gives the same shards on every run; beam uses Beam's own WriteToTFRecord, which "
        "is not repeatable and holds records in memory",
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
