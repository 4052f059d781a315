"""Reads a dataset or loose files, and describes or checks what it finds."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from shardmill.errors import DataError
from shardmill.features.layout import Layout
from shardmill.format import names
from shardmill.format.published import Published
from shardmill.inspect.boxes import with_boxes
from shardmill.inspect.values import record_json
from shardmill.model.schema import Schema, as_image
from shardmill.storage import find_files, map_ahead, paths, storage_for
from shardmill.tfrecord.example import Message, recognise
from shardmill.tfrecord.framing import FRAME_OVERHEAD, DamageError, compression_of, read_file

# dataset.json has the counts, so a look at a dataset need not read it all.
_DATASET_SAMPLE = 1000

_MAX_KEY_CHARACTERS = 60


def find_target(given: Sequence[str]) -> Published | list[str]:
    """A folder must hold a dataset: the files of an unfinished build are never passed as whole."""
    path = paths.absolute(given[0])
    storage = storage_for(path)
    if len(given) == 1 and paths.name(path) == names.INFO:
        return Published.at(paths.parent(path))
    if len(given) > 1 or storage.stat(path):
        return list(dict.fromkeys(find_files(given)))
    if storage.stat(paths.join(path, names.INFO)):
        return Published.at(path)
    if re.search(r"[*?[]", given[0]) and not storage.is_folder(path):
        return find_files(given)
    raise DataError(
        f"{path} has no {names.INFO}, so it holds no finished dataset. Check the path, which "
        "should be the OUT of a build, or run that build again. If it holds another program's "
        f"TFRecord files, give their names or a glob: '{path}/*'."
    )


class _File(NamedTuple):
    path: str
    size: int
    compression: str


def survey(
    target: Published | Sequence[str], show: int, limit: int | None, image_folder: str | None
) -> dict[str, Any]:
    """Gives the JSON that docs/guides/tfrecords.md describes."""
    if isinstance(target, Published):
        info = target.info
        files = [_File(target.path(s.file), s.bytes, info.compression) for s in info.shards]
        known = {"records": info.records, "dataset": _dataset_json(target)}
        if limit is None and image_folder is None:
            limit = max(show, _DATASET_SAMPLE)
    else:
        files = list(map_ahead(_look_at, target, storage_for(target[0]).concurrency))
        known = {}

    layout = target.info.layout if isinstance(target, Published) else None
    problems: list[str] = []
    schema, first, read, saved = Schema(), [], 0, 0
    payloads = _payloads(files, problems)
    for position, payload in enumerate(itertools.islice(payloads, limit)):
        message = recognise(payload)
        schema.add(message)
        if position < show:
            first.append(record_json(payload, message and _as_shown(message, target)))
        if message and image_folder is not None:
            saved += _save_images(message, position, paths.absolute(image_folder), layout)
        read += 1
    is_all = next(payloads, None) is None and not problems
    return {
        "status": "damaged" if problems else "ok",
        "files": len(files),
        "bytes": sum(file.size for file in files),
        "compression": sorted({file.compression for file in files}),
        "records": read if is_all else None,
        "records_read": read,
        **known,
        **schema.to_json(),
        "first": first,
        "images_saved": saved,
        "problems": problems,
    }


def _as_shown(message: Message, target: Published | Sequence[str]) -> Message:
    fields = target.info.layout.fields if isinstance(target, Published) else ()
    stored = message.features
    shown = {f.key: f.feature.shown(f, stored[f.key]) for f in fields if f.key in stored}
    return message._replace(features=stored | shown)


def _look_at(path: str) -> _File:
    storage = storage_for(path)
    found, start = storage.stat(path), storage.read(path, 0, FRAME_OVERHEAD)
    return _File(path, found.size if found else 0, compression_of(start))


def _payloads(files: Sequence[_File], problems: list[str]) -> Iterator[bytes]:
    """Damage ends a file, since nothing tells where its next record starts, but not the survey."""
    for file in files:
        try:
            yield from read_file(file.path, file.compression != "none", storage_for(file.path).open)
        except DamageError as error:
            problems.append(str(error))
        except FileNotFoundError:
            problems.append(f"{file.path} is missing")


def _dataset_json(dataset: Published) -> dict[str, Any]:
    info = dataset.info
    return {
        "generation": info.generation,
        "rejected": info.rejected,
        "splits": {
            name: {"records": split.records, "files": len(split.shards), "classes": split.classes}
            for name, split in info.splits.items()
        },
        "classes": info.class_numbers,
        "decoded": {field.key: field.describe_type() for field in info.layout.fields},
        "exports": list(info.exports),
        **({"objects": info.objects.model_dump()} if info.objects else {}),
    }


def _save_images(message: Message, position: int, folder: str, layout: Layout | None) -> int:
    """Writes each as POSITION-N-KEY.FORMAT, untouched, and returns how many there were.

    An image that has boxes gets a copy with those drawn on it, whose name ends in -boxes.png.
    """
    storage, saved = storage_for(folder), 0
    drawn_key, drawn = with_boxes(message.features, layout) or (None, b"")
    for key, value in _bytes_values(message):
        if not (image := as_image(value)):
            continue
        # A key is the file's word, and may be "../x". The number keeps the names apart.
        word = re.sub(r"[^A-Za-z0-9_]+", "_", key)[:_MAX_KEY_CHARACTERS]
        ending = image.format.replace("jpeg", "jpg")
        stem = paths.join(folder, f"{position:06d}-{saved}-{word}")
        files = {f"{stem}.{ending}": value} | (
            {f"{stem}-boxes.png": drawn} if key == drawn_key else {}
        )
        for path, data in files.items():
            if storage.stat(path) and storage.read(path) != data:
                raise DataError(f"{path} exists, and is another image. Give an empty folder.")
            storage.write(path, data, durable=False)
        saved += 1
    return saved


def _bytes_values(message: Message) -> Iterator[tuple[str, bytes]]:
    lists = message.lists or {}
    steps = [(key, values) for key in sorted(lists) for values in lists[key]]
    for key, values in (*sorted(message.features.items()), *steps):
        if isinstance(values, list):
            yield from ((key, value) for value in values)


def verify_files(files: Sequence[str]) -> tuple[int, list[str]]:
    """Counts sound records, and gives each file's first problem. Only checksums can tell."""

    def check(path: str) -> tuple[int, list[str]]:
        problems: list[str] = []
        return sum(1 for _ in _payloads([_look_at(path)], problems)), problems

    results = list(map_ahead(check, files, 4))
    return sum(records for records, _ in results), [each for _, found in results for each in found]
