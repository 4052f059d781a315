"""What the names of files, columns and splits usually mean."""

import re

from shardmill.wording import composed as composed
from shardmill.wording import folded as folded

IMAGE_EXTENSION = (
    r"\.(?i:jpe?g|jpe|jfif|png|gif|bmp|webp|tiff?|ppm|pgm|pbm|pnm|avif|heic|heif|jp2|jxl)"
)
_IMAGE_NAME = re.compile(IMAGE_EXTENSION + r"\Z")

# Folded names. A later set counts only where a table has none of an earlier one.
IMAGE_COLUMNS = (
    {"image", "img", "path", "file", "filename", "filepath", "fname", "imagepath", "imgpath"}
    | {"imagefile", "imagefilename", "imagename", "imgname", "imageid", "imgid"},
    {"images", "files", "paths", "photo", "picture", "name", "id", "idcode", "uri", "url"},
)
LABEL_COLUMNS = (
    {"label", "labels", "class", "target"},
    {"category", "classes", "classname", "classid", "labelname", "labelid", "categoryid"},
)
SPLIT_COLUMNS = {"split", "set", "subset", "partition", "usage", "dataset", "datasplit", "phase"}
FOLD_COLUMNS = {"fold", "folds", "kfold", "foldid", "cvfold"}
GROUP_COLUMN = re.compile(
    "(patient|lesion|subject|person|identity|individual|study|case|video|scene|slide|session"
    "|sequence|group|user|speaker|writer)(id|uid|no|number|name)?"
)

SPLITS = {
    spelling: split
    for split, spellings in {
        "train": ("train", "training"),
        "val": ("val", "valid", "validation", "validate"),
        "test": ("test", "testing"),
    }.items()
    for spelling in spellings
}


def is_image_name(name: str) -> bool:
    return bool(_IMAGE_NAME.search(name))


def without_image_extension(name: str) -> str:
    return _IMAGE_NAME.sub("", name)
