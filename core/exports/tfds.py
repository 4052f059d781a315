"""The metadata with which `tfds.builder_from_directory` opens a dataset's shards."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from shardmill.errors import UsageError
from shardmill.exports import CannotExportError, Rendering
from shardmill.features.base import Field, Shape
from shardmill.features.layout import supervised_view
from shardmill.format.info import DatasetInfo
from shardmill.format.published import Published
from shardmill.storage import paths
from shardmill.wording import first_few

Json = dict[str, Any]

_MAX_CLASSES = 1_000_000
_DIGITS = 5  # TFDS pads a shard's number to this many, while there are fewer than 10**5


def render_tfds(dataset: Published) -> Rendering:
    info = dataset.info
    if info.gzip:
        raise CannotExportError(
            "TFDS reads only uncompressed shards, and these are GZIP. Build with --no-gzip."
        )
    description = {
        "name": "shardmill",
        "version": f"{info.generation}.0.0",
        "fileFormat": "tfrecord",
        "splits": [_split(name, info) for name in info.splits],
        **_supervised_keys(info),
    }
    connectors = _Connectors(info)
    described = {field.key: connectors.describe(field) for field in info.layout.fields}
    record = _connector("features_dict.FeaturesDict", featuresDict={"features": described})
    files = {"features.json": _json(record), "dataset_info.json": _json(description)}
    return Rendering((connectors.name_files | files).items(), connectors.caveats)


def _split(name: str, info: DatasetInfo) -> Json:
    check_split_name(name)
    shards = {info.final_name(shard): shard for shard in info.splits[name].shards}
    template, files = fit_template({shard.index: file for file, shard in shards.items()})
    return {
        "name": name,
        "filepathTemplate": template,
        "shardLengths": [str(shards[file].records if file else 0) for file in files],
        "numBytes": str(sum(shard.bytes for shard in shards.values())),
    }


def _supervised_keys(info: DatasetInfo) -> Json:
    """Makes `as_supervised=True` pair what `supervised=True` does."""
    try:
        layout, arrange = supervised_view(info.layout)
    except UsageError:  # there are no labels
        return {}
    items = [
        {"dict": {"dict": {key: {"featureKey": key} for key in part}}}
        if isinstance(part, Mapping)
        else {"featureKey": part}
        for part in arrange({field.key: field.key for field in layout.fields})
    ]
    return {"supervisedKeys": {"tuple": {"items": items}}} if len(items) == 2 else {}


class _Connectors:
    """Describes fields as TFDS's feature connectors, and gathers what goes with them."""

    def __init__(self, info: DatasetInfo) -> None:
        self._info = info
        self.name_files: dict[str, bytes] = {}
        self.caveats: list[str] = []

    def describe(self, field: Field) -> Json:
        kind, caveat = field.feature.tfds_form(field)
        if kind == "none":
            raise CannotExportError(f"{caveat} Build records with a --preset or a spec.")
        if caveat:
            self.caveats.append(caveat)
        match kind:
            case "image":
                image = {"shape": _shape(field.shape), "dtype": field.dtype}
                return _connector("image_feature.Image", image=image)
            case "text":
                return _connector("text_feature.Text", text={})
            case "class" if self._info.label_type == "class" and self._info.classes:
                return self._class_label(field)
            case "bytes":
                return _tensor("string", ())
            case "files":
                return _tensor("string", (None,))
            case "rows":
                return _tensor(field.dtype, field.shape)
        shape = field.shape
        if None in shape and len(shape) > 1:
            self.caveats.append(f"TFDS gives {field.key!r} flat, since its shape varies.")
            shape = (None,)
        is_raw = field.feature.stored_as(field).kind == "bytes" and field.dtype != "string"
        return _tensor(field.dtype, shape, "bytes" if is_raw else "none")

    def _class_label(self, field: Field) -> Json:
        by_number = {each.number: each.name for each in self._info.classes}
        if min(by_number) < 0 or max(by_number) >= _MAX_CLASSES:
            self.caveats.append(
                f"TFDS gives {field.key!r} as a plain number: it numbers classes from 0."
            )
            return _tensor(field.dtype, ())
        names = [by_number.get(n, f"(unused {n})") for n in range(max(by_number) + 1)]
        file = f"{field.key.replace('/', '.')}.labels.txt"
        # TFDS strips each line, skips empty ones and refuses repeats.
        survive = all(name.strip().splitlines() == [name] for name in names)
        if survive and len(set(names)) == len(names) and paths.stays_inside(file):
            self.name_files[file] = "".join(f"{name}\n" for name in names).encode()
        else:
            self.caveats.append(
                f"TFDS has numbers for the classes of {field.key!r} and no names: "
                "it cannot hold a name with a line break, or a space at either end."
            )
        label = {"numClasses": str(len(names))}
        return _connector("class_label_feature.ClassLabel", classLabel=label)


def _tensor(dtype: str, shape: Shape, encoding: str = "none") -> Json:
    tensor = {"shape": _shape(shape), "dtype": dtype, "encoding": encoding}
    return _connector("tensor_feature.Tensor", tensor=tensor)


def _connector(name: str, **content: Json) -> Json:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{name}", **content}


def _shape(shape: Shape) -> Json:
    return {"dimensions": [str(-1 if length is None else length) for length in shape]}


def _json(content: Json) -> bytes:
    return json.dumps(content, indent=1).encode() + b"\n"


def check_split_name(name: str) -> None:
    if name == "all" or not re.fullmatch(r"[\w-]*[^\W_][\w-]*", name):
        raise CannotExportError(
            f"TFDS cannot have a split named {name!r}: it keeps 'all' for itself, and takes only "
            "letters, digits, '_' and '-'. Build with another name."
        )


def fit_template(files: Mapping[int, str]) -> tuple[str, list[str | None]]:
    """Takes each file's name by its number. Returns a template, and the names that TFDS will try.

    TFDS counts from 0 and never opens a shard of no records, so an unused number is a None.
    """
    names = list(files.values())
    if len(names) == 1:
        return _literal(names[0]), [names[0]]
    if max(files) + 1 < 10**_DIGITS:
        for template in _candidates(names[0]):
            if all(template.format(SHARD_INDEX=f"{n:0{_DIGITS}d}") == files[n] for n in files):
                return template, [files.get(number) for number in range(max(files) + 1)]
    raise CannotExportError(
        f"TFDS cannot find files named {first_few(names, 3)}: a split's names may differ only in "
        f"one number of a fixed width, below {10**_DIGITS - 1:,}, and not in a count of records. "
        "Build with --file-name '{split}-{index:05d}.tfrecord', or with one file per split."
    )


def _candidates(name: str) -> Iterator[str]:
    """Puts the number in place of each run of digits in turn."""
    # TFDS fills a template with str.format, so a narrower number can be had digit by digit.
    digits = [f"{{SHARD_INDEX[{at}]}}" for at in range(_DIGITS)]
    for width in range(_DIGITS, 0, -1):
        number = "{SHARD_INDEX}" if width == _DIGITS else "".join(digits[-width:])
        for start in range(len(name) - width + 1):
            if name[start : start + width].isdecimal():
                yield _literal(name[:start]) + number + _literal(name[start + width :])


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
